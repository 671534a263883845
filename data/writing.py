"""Output files, which are written a part at a time and appear whole."""

import csv
import gzip
import io
import json
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .errors import InputError
from .files import replacing, suffix
from .tables import FORMULA, JSON_SUFFIXES, TABLE_SUFFIXES, absent
from .workbooks import ParquetWriter, WorkbookWriter

_BINARY: dict[str, Any] = {".xlsx": WorkbookWriter, ".parquet": ParquetWriter}


class Output:
    """Takes either text, or rows of one table."""

    def __init__(self, path: Path, stream: Any) -> None:
        self.path, self.suffix, self._stream = path, suffix(path), stream
        self.tabular = self.suffix in TABLE_SUFFIXES
        self.lines = 0  # of text, so far
        self._columns: list[Any] | None = None
        self._binary: Any = None

    def text(self, text: str) -> None:
        self.lines += text.count("\n")
        self._stream.write(text.encode("utf-8", "backslashreplace"))

    def rows(self, frame: pd.DataFrame, delimiter: str = ",") -> None:
        """In the format that the suffix names. Outside JSON Lines, lists become JSON."""
        if self.suffix in JSON_SUFFIXES:
            self.text("".join(f"{row}\n" for row in json_rows(frame)))
            return
        if not (self.tabular or self.suffix == ".txt"):
            raise InputError(
                f"Cannot write a table to {self.path}. End its name in .csv, .tsv, .jsonl, .xlsx "
                "or .parquet."
            )
        first = self._columns is None
        frame = self._aligned(frame)
        columns = list(map(str, frame.columns))
        rows = [list(map(_cell, row)) for row in frame.itertuples(index=False, name=None)]
        if self.suffix in _BINARY:
            self._binary = self._binary or _BINARY[self.suffix](self.path, self._stream)
            self._binary.add(columns, rows)
            return
        out = io.StringIO()
        writer = csv.writer(out, delimiter=delimiter if self.suffix == ".csv" else "\t")
        writer.writerows(map(_defused, row) for row in [columns] * first + rows)
        self.text(out.getvalue())

    def _aligned(self, frame: pd.DataFrame) -> pd.DataFrame:
        self._columns = self._columns or list(frame.columns)
        if late := [column for column in frame if column not in self._columns]:
            raise InputError(
                f"The field {late[0]!r} is not in the header of {self.path}. Write .jsonl."
            )
        return frame if list(frame) == self._columns else frame.reindex(columns=self._columns)


@contextmanager
def writing(path: Path) -> Iterator[Output]:
    with replacing(path) as stream:
        zipped = path.suffix.lower() == ".gz"
        if zipped and suffix(path) in _BINARY:
            raise InputError(f"{path}: that format is compressed already. Leave out .gz.")
        with gzip.GzipFile("", "wb", 6, stream, 0) if zipped else nullcontext(stream) as inner:
            output = Output(path, inner)
            yield output
            if output._binary is not None:
                output._binary.close()


def write_table(frame: pd.DataFrame, path: Path, delimiter: str = ",") -> None:
    with writing(path) as output:
        output.rows(frame, delimiter)


def json_rows(frame: pd.DataFrame) -> Iterator[str]:
    """Each row as a JSON object, without its missing cells."""
    for row in frame.itertuples(index=False, name=None):
        cells = zip(frame.columns, row, strict=True)
        yield _json({key: cell for key, cell in cells if not absent(cell)})


def _cell(cell: Any) -> Any:
    if isinstance(cell, list | tuple | dict | np.ndarray):
        return _json(cell)
    return None if absent(cell) else cell.item() if isinstance(cell, np.number) else cell


def _defused(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell


def _json(value: Any) -> str:
    def convert(part: Any) -> Any:
        return part.tolist() if isinstance(part, np.ndarray | np.generic) else str(part)

    return json.dumps(value, ensure_ascii=False, default=convert)
