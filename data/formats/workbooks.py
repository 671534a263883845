import datetime
import math
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

import pandas as pd

from ..errors import InputError, optional, unreadable
from ..tables import Table, sheet_parts
from .cells import plain, whole
from .headers import MOST_ABOVE, Rows, filled, header_place, under_header

_MOST_ROWS, _MOST_COLUMNS, _LONGEST_CELL, _DIGITS = 1_048_576, 16_384, 32_767, 15  # Excel's limits
# The format (ECMA-376, ST_Xstring) writes _xHHHH_ for a character that XML cannot hold, and for an
# underscore that would seem to open such an escape. openpyxl does neither.
_ESCAPED = re.compile("_x([0-9A-Fa-f]{4})_")
_TO_ESCAPE = re.compile("[\0-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}[_\0-\x1f\ufffe\uffff])")
_SURROGATE = re.compile("[\ud800-\udfff]")


class Cell(NamedTuple):
    value: Any = None
    number_format: str | None = None
    uncomputed: str | None = None  # the place of a formula that has no stored value

    def __str__(self) -> str:
        shown = self.uncomputed or plain(self.typed)
        return "" if shown is None else str(shown)

    @property
    def typed(self) -> Any:
        """What was most likely typed: under the format 000, 7 is 007."""
        number = whole(self.value)
        if type(number) is int and re.fullmatch("00+", self.number_format or ""):
            return str(number).zfill(len(self.number_format or ""))
        return self.value


@dataclass(frozen=True, kw_only=True)
class Sheet(Table):
    cells: list[list[Cell]] = field(repr=False)  # as stored, to be written back

    def take(self, rows: list[int]) -> Self:
        return replace(super().take(rows), cells=[self.cells[row] for row in rows])


def workbook_tables(path: Path, size: int | None, wanted: set[str]) -> Iterator[Table]:
    """Read the only visible sheet that has a ``wanted`` column, or else that has any cells."""
    with closing(_load(path, True)) as values, closing(_load(path, False)) as formulas:
        others, named = dict[str, Rows](), dict[str, Rows]()
        for sheet in (x for x in values.worksheets if x.sheet_state == "visible"):
            top = list(islice(rows := _rows(path, sheet, formulas[sheet.title]), MOST_ABOVE))
            place = header_place(path, [cells for _, cells in top], wanted)
            if any(filled(cells) for _, cells in top):
                (others if place is None else named)[sheet.title] = chain(top[place:], rows)
        if len(found := named or others) != 1:
            raise InputError(f"{path} has tables on the sheets {list(found)}. Keep exactly one.")
        header, rows = under_header(path, _computed(path, *found.values()), None)
        for index, part, fields in sheet_parts(rows, size):
            cells = [row + [Cell()] * (len(header) - len(row)) for row in part]
            frame = pd.DataFrame([[x.typed for x in row] for row in cells], index, header, object)
            yield Sheet(frame, str(path), cells=cells, **fields)


def _load(path: Path, values: bool) -> Any:
    library = optional("openpyxl", "tables", f"Reading {path}")
    names = library.xml.constants

    def read_strings() -> None:
        """Replace openpyxl's reader, which deletes x005F_ and so makes escapes ambiguous."""
        if part := reader.package.find(names.SHARED_STRINGS):
            with reader.archive.open(part.PartName[1:]) as source:
                for _, node in library.xml.functions.iterparse(source):
                    if node.tag == f"{{{names.SHEET_MAIN_NS}}}si":
                        reader.shared_strings.append(library.cell.text.Text.from_tree(node).content)
                        node.clear()

    with unreadable(path, "a workbook"), warnings.catch_warnings(action="ignore"):
        reader = library.reader.excel.ExcelReader(path, read_only=True, data_only=values)
        reader.read_strings = read_strings
        reader.read()
    return reader.wb


def _rows(path: Path, values: Any, formulas: Any) -> Rows:
    for sheet in values, formulas:
        sheet.reset_dimensions()  # Some programs record wrong ones.
    with unreadable(path, "a workbook"):
        for number, rows in enumerate(zip(values.rows, formulas.rows, strict=True), 1):
            yield number, list(map(_read, *rows))


def _read(cell: Any, formula: Any) -> Cell:
    # A formula whose stored value is the empty text has the type "str".
    if cell.value is None and formula.data_type == "f" and cell.data_type != "str":
        return Cell(uncomputed=formula.coordinate)
    if isinstance(cell.value, str):
        text = _ESCAPED.sub(lambda code: chr(int(code[1], 16)), cell.value)
        return Cell(text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass"))
    return Cell(cell.value, cell.number_format)


def _computed(path: Path, rows: Rows) -> Rows:
    for number, cells in rows:
        for place in (cell.uncomputed for cell in cells if cell.uncomputed):
            raise InputError(
                f"{path}, line {number}: {place} is a formula with no stored value. Open and save "
                "the workbook in a spreadsheet program, which computes it, or store it as text."
            )
        yield number, cells


class WorkbookWriter:
    """Writes a workbook in parts. Strings are stored as text even if they look like formulas or
    numbers, and so are values that Excel would alter, such as long ids."""

    def __init__(self, path: Path, stream: IO[bytes]) -> None:
        self.path, self.stream, self.count = path, stream, 0
        self.library = optional("openpyxl", "tables", f"Writing {path}")
        self.book = self.library.Workbook(write_only=True)
        self.sheet = self.book.create_sheet()

    def add(self, columns: Sequence[str], rows: list[list[Any]], source: Table | None) -> None:
        if isinstance(source, Sheet):
            stored = dict(zip(source.frame.index, source.cells, strict=True))
            each = (stored.get(place, ()) for place in source.span or source.frame.index)
            rows = [[*own, *row[len(own) :]] for own, row in zip(each, rows, strict=True)]
        for row in rows if self.count else [columns, *rows]:
            self.count += 1
            if self.count > _MOST_ROWS or len(row) > _MOST_COLUMNS:
                raise self._refusal(f"over {_MOST_ROWS:,} rows or {_MOST_COLUMNS:,} columns")
            self.sheet.append([self._cell(value) for value in row])

    def _cell(self, value: Any) -> Any:
        stored = value if isinstance(value, Cell) else None
        value, cell = stored.value if stored else value, self.library.cell.WriteOnlyCell(self.sheet)
        if value is None or _survives(value) or (stored and not isinstance(value, str)):
            cell.value = value
            if type(value) in (int, float):  # openpyxl would keep only 16 digits.
                cell.value, cell.data_type = repr(value), "n"
            if stored and stored.number_format:
                cell.number_format = stored.number_format
            return cell
        if _SURROGATE.search(str(value)):
            raise self._refusal("half of a character (a lone surrogate)")
        text = _TO_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", str(value))
        if len(text) > _LONGEST_CELL:
            raise self._refusal(f"over {_LONGEST_CELL:,} characters in a cell")
        cell.value = text
        cell.data_type, cell.number_format = "s", "@"
        return cell

    def _refusal(self, what: str) -> InputError:
        return InputError(
            f"{self.path}, row {self.count}: a workbook cannot hold {what}. Write .jsonl."
        )

    def __enter__(self) -> None:
        pass

    def __exit__(self, failed: Any, error: Any, _: Any) -> None:
        """lxml reports a full disk with an error of its own."""
        try:
            if not failed:
                self.book.save(self.stream)
        except Exception as late:
            error = late
        if error is not None:
            with suppress(Exception):
                self.sheet.close()
            if type(error).__name__ == "SerialisationError":
                raise OSError(None, str(error))
            raise error


def _survives(value: Any) -> bool:
    """Whether Excel's own types hold this value as it is."""
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, int | Decimal):
        number = Decimal(value)
        return number.is_finite() and len(number.as_tuple().digits) <= _DIGITS
    if isinstance(value, datetime.date) and value.year < 1900:
        return False
    dated = isinstance(value, datetime.date | datetime.time | datetime.timedelta)
    return dated and getattr(value, "tzinfo", None) is None
