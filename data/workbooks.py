"""Excel workbooks and Parquet files, through the libraries of the tables extra."""

import datetime
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd

from .errors import InputError, optional

Rows = Iterator[tuple[int, list[str]]]
_MOST_ROWS, _LONGEST_CELL = 1_048_576, 32_767  # Excel's limits


@contextmanager
def _blaming(path: Path, kind: str) -> Iterator[None]:
    """These libraries raise errors of many classes for a damaged file."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{path} cannot be read as {kind} ({error}). Save it again.") from None


@contextmanager
def sheets(path: Path) -> Iterator[dict[str, Rows]]:
    """Each visible sheet's numbered rows, with every cell as text."""
    openpyxl = optional("openpyxl", "tables", f"Reading {path}")
    with _blaming(path, "a workbook"), warnings.catch_warnings(action="ignore"):
        book = openpyxl.load_workbook(path, read_only=True, data_only=True)

    def rows(sheet: Any) -> Rows:
        sheet.reset_dimensions()  # Some programs record wrong ones.
        with _blaming(path, "a workbook"):
            yield from enumerate(([_shown(cell) for cell in row] for row in sheet.iter_rows()), 1)

    try:
        yield {x.title: rows(x) for x in book.worksheets if x.sheet_state == "visible"}
    finally:
        book.close()


def _shown(cell: Any) -> str:
    """What was most likely typed: 007 keeps its zeros, and a day has no time."""
    value = cell.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float) and value == int(value):
        padded = re.fullmatch("0+", cell.number_format or "")
        return str(int(value)).zfill(len(padded[0]) if padded else 0)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    if isinstance(value, str):  # Excel escapes a carriage return.
        return value.replace("_x000D_", "\r")
    return "" if value is None else str(value)


def parquet_frames(path: Path, size: int | None) -> Iterator[pd.DataFrame]:
    parquet = optional("pyarrow.parquet", "tables", f"Reading {path}")
    with _blaming(path, "Parquet"), parquet.ParquetFile(path) as opened:
        names = [x for x in opened.schema_arrow.names if not x.startswith("__index_level_")]
        whole = size is None or not opened.metadata.num_rows
        for part in [opened.read(names)] if whole else opened.iter_batches(size, columns=names):
            yield pd.DataFrame(part.to_pydict(), dtype=object)


class WorkbookWriter:
    """Text goes in as text, even if it looks like a formula or a number."""

    def __init__(self, path: Path, stream: BinaryIO) -> None:
        self.path, self.stream, self.count = path, stream, 0
        self.library = optional("openpyxl", "tables", f"Writing {path}")
        self.book = self.library.Workbook(write_only=True)
        self.sheet = self.book.create_sheet()

    def add(self, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        for row in rows if self.count else [columns, *rows]:
            self.count += 1
            self.sheet.append([self._cell(value) for value in row])

    def _cell(self, value: Any) -> Any:
        if self.count <= _MOST_ROWS and (value is None or isinstance(value, int | float)):
            return value
        text, illegal = str(value), self.library.cell.cell.ILLEGAL_CHARACTERS_RE
        if self.count > _MOST_ROWS or len(text) > _LONGEST_CELL or illegal.search(text):
            self.sheet.close()
            raise InputError(
                f"{self.path}, row {self.count}: a workbook holds no control character, and at "
                f"most {_MOST_ROWS:,} rows and {_LONGEST_CELL:,} characters a cell. Write .csv."
            )
        cell = self.library.cell.WriteOnlyCell(self.sheet, text)
        cell.data_type, cell.number_format = "s", "@"
        return cell

    def close(self) -> None:
        self.book.save(self.stream)


class ParquetWriter:
    """The first rows settle each column's type. One that is not all numbers or truths is text."""

    def __init__(self, path: Path, stream: BinaryIO) -> None:
        self.path, self.stream = path, stream
        self.arrow = optional("pyarrow", "tables", f"Writing {path}")
        self.writer: Any = None

    def add(self, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        arrow, cells = self.arrow, [[row[i] for row in rows] for i in range(len(columns))]
        if self.writer is None:
            kinds: Any = {(bool,): arrow.bool_(), (int,): arrow.int64(), (float,): arrow.float64()}
            found = (tuple({type(x) for x in column if x is not None}) for column in cells)
            types = [kinds.get(kind, arrow.string()) for kind in found]
            schema = arrow.schema(zip(columns, types, strict=True))
            self.writer = optional("pyarrow.parquet", "tables", "").ParquetWriter(
                self.stream, schema
            )
        schema, arrays = self.writer.schema, []
        for field, column in zip(schema, cells, strict=True):
            if field.type == arrow.string():
                column = [None if x is None else str(x) for x in column]
            try:
                arrays.append(arrow.array(column).cast(field.type))
            except (arrow.ArrowException, OverflowError, UnicodeError):
                self.close()
                raise InputError(
                    f"{self.path}: the column {field.name!r} mixes types. Write .jsonl."
                ) from None
        self.writer.write_table(arrow.table(arrays, schema=schema))

    def close(self) -> None:
        self.writer.close()
