"""Tables and texts as output files, which are written a part at a time and appear whole."""

import csv
import gzip
import io
import json
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..errors import InputError
from ..files import BYTE_ORDER_MARK, current_reading, marked_as, opened, suffix
from ..outputs import new_folder, replacing
from ..tables import JSON_SUFFIXES, TABLE_SUFFIXES, Table
from .cells import absent
from .delimited import defused
from .parquet import ParquetWriter
from .workbooks import WorkbookWriter

_BINARY: dict[str, Any] = {".xlsx": WorkbookWriter, ".parquet": ParquetWriter}
_log = logging.getLogger(__name__)


class Output:
    """Takes either text, or rows of one table.

    :param like: the input, whose byte-order mark and line ends are kept.
    """

    def __init__(self, path: Path, stream: Any, like: Path | None) -> None:
        self.path, self.suffix, self._stream = path, suffix(path), stream
        self.tabular = self.suffix in TABLE_SUFFIXES
        self.lines = 0  # of text, so far
        self.notes = Counter[str]()  # what the format could not hold
        self._ending = ""
        self._columns: list[str] | None = None
        self._binary = _BINARY[self.suffix](path, stream) if self.suffix in _BINARY else None
        self._mark, self._encoding, self._newline = "", "utf-8", "\r\n"
        if like is not None and like.is_file() and suffix(like) not in _BINARY:
            self._follow(like)

    def _follow(self, like: Path) -> None:
        # Many readers of JSON refuse a mark, so it gets none that it did not have.
        keeps_mark = self.suffix not in JSON_SUFFIXES or suffix(like) in JSON_SUFFIXES
        if keeps_mark and (encoding := marked_as(like)):
            self._mark, self._encoding = BYTE_ORDER_MARK, encoding
        with opened(like) as stream:
            self._newline = "\r\n" if b"\r" in stream.readline(2**16) else "\n"

    def text(self, text: str) -> None:
        self.lines += text.count("\n")
        # JSON reads the escape of a lone surrogate back as it was. No other format would.
        errors = "backslashreplace" if self.suffix in JSON_SUFFIXES else "strict"
        try:
            self._stream.write((self._mark + text).encode(self._encoding, errors))
        except UnicodeEncodeError as error:
            raise InputError(
                f"{self.path} cannot hold half of a character (a lone surrogate), as in "
                f"{error.object[max(error.start - 20, 0) : error.end]!a}. Write .jsonl."
            ) from None
        self._mark = ""

    def rows(self, frame: pd.DataFrame, source: Table | None = None, listed: bool = False) -> None:
        """In the format that the suffix names. Outside JSON Lines, lists become JSON.

        :param source: the table whose columns come first, and keep their types. Its blank rows
            and empty lines stay where they were.
        :param listed: whether a .json file is one list, even if the source was none.
        """
        if not (self.tabular or self.suffix == ".txt"):
            raise InputError(
                f"Cannot write a table to {self.path}. End its name in .csv, .tsv, .jsonl, .xlsx "
                "or .parquet."
            )
        if source is not None and source.has_own_index and self.suffix != ".parquet":
            frame = frame.reset_index(allow_duplicates=True)
        frame = _widened(frame if source is None else source.aligned(frame))
        if self.suffix == ".json" and (listed or (source is not None and source.unit == "item")):
            self.text(("," if self._ending else "[") + ",".join(f"\n{x}" for x in _objects(frame)))
            self._ending = "\n]\n"
            return
        if self.suffix in JSON_SUFFIXES:
            self.text("".join(f"{row}\n" for row in _objects(frame)))
            return
        first, header = self._columns is None, list(map(str, frame.columns))
        frame = self._aligned(frame.set_axis(_distinct(header), axis=1))
        rows = [list(map(_cell, row)) for row in frame.itertuples(index=False, name=None)]
        if self._binary is not None:
            self._binary.add(list(frame) if self.suffix == ".parquet" else header, rows, source)
            return
        delimiter = "\t" if self.suffix != ".csv" else source.delimiter if source else ","
        gaps = source.gaps if source else {}
        lines = (
            self._newline * gaps.get(place, 0) + self._line(row, delimiter)
            for place, row in zip(frame.index, rows, strict=True)
        )
        self.text(self._line(header, delimiter) * first + "".join(lines))

    def _line(self, row: Sequence[object], delimiter: str) -> str:
        if delimiter == "\t" and current_reading().quoting == "none":
            cells = ["" if cell is None else str(defused(cell)) for cell in row]
            # A spreadsheet would take the quotation marks off, and then compute what is left.
            inner = [cell[1:] for cell in cells if cell[:1] == '"']
            if re.search("[\t\r\n]", "".join(cells)) or inner != list(map(defused, inner)):
                raise InputError(f"{self.path} needs quotation marks around a cell. Write .csv.")
            return "\t".join(cells) + self._newline
        line = io.StringIO()  # With any other ending, csv leaves a carriage return unquoted.
        csv.writer(line, delimiter=delimiter, lineterminator="\r\n").writerow(map(defused, row))
        return line.getvalue()[:-2] + self._newline

    def _aligned(self, frame: pd.DataFrame) -> pd.DataFrame:
        self._columns = self._columns or list(frame.columns)
        if late := [column for column in frame if column not in self._columns]:
            raise InputError(
                f"The field {late[0]!r} is not in the header of {self.path}. Write .jsonl."
            )
        return frame if list(frame) == self._columns else frame.reindex(columns=self._columns)


class FolderOutput(Output):
    """Takes whole files. Its stream is the folder's draft."""

    def file(self, name: Path, text: str) -> None:
        (path := self._stream / name).parent.mkdir(parents=True, exist_ok=True)
        if path.exists():
            raise InputError(f"Two texts would be written to {self.path / name}. Rename one.")
        path.write_text(text, "utf-8", "replace", newline="")


@contextmanager
def writing(path: Path, like: Path | None = None, *, folder: bool = False) -> Iterator[Output]:
    if folder:
        with new_folder(path) as draft:
            yield FolderOutput(path.with_suffix(""), draft, None)
        return
    with ExitStack() as stack:
        stream: Any = stack.enter_context(replacing(path))
        if path.suffix.lower() == ".gz":
            if suffix(path) in _BINARY:
                raise InputError(f"{path}: that format is compressed already. Leave out .gz.")
            stream = stack.enter_context(gzip.GzipFile("", "wb", 6, stream, 0))
        output = Output(path, stream, like)
        if output._binary is not None:
            stack.enter_context(output._binary)
        yield output
        if output._ending:
            output.text(output._ending)
    for note, count in (+output.notes).items():
        _log.warning("%s: %d %s.", path, count, note)


def write_table(frame: pd.DataFrame, path: Path, delimiter: str = ",") -> None:
    with writing(path) as output:
        output.rows(frame, Table(frame, delimiter=delimiter))


def _objects(frame: pd.DataFrame) -> Iterator[str]:
    """Each row as a JSON object, without its missing cells."""
    keys = _distinct(map(str, frame.columns))
    for row in frame.itertuples(index=False, name=None):
        yield _json({key: cell for key, cell in zip(keys, row, strict=True) if not absent(cell)})


def _distinct(names: Iterable[str]) -> list[str]:
    """For formats that cannot repeat a name: the second n is n.1, as pandas has it."""
    given, found = list(names), dict[str, None]()
    for name in given:
        own, copies = name, 0
        while own in found or (copies and own in given):
            own = f"{name}.{(copies := copies + 1)}"
        found[own] = None
    return list(found)


def _widened(frame: pd.DataFrame) -> pd.DataFrame:
    """Made a Python float, 0.1 in 32 bits would gain digits."""
    frame = frame.copy(deep=False)
    for place in (n for n, kind in enumerate(frame.dtypes) if kind == np.float32):
        frame.isetitem(place, frame.iloc[:, place].to_numpy().astype(str).astype(float))
    return frame


def _cell(cell: object) -> Any:
    if isinstance(cell, list | tuple | dict | np.ndarray):
        return _json(cell)
    return None if absent(cell) else cell.item() if isinstance(cell, np.number | np.bool_) else cell


def _json(value: object) -> str:
    def convert(part: Any) -> Any:
        return part.tolist() if isinstance(part, np.ndarray | np.generic) else str(part)

    return json.dumps(value, ensure_ascii=False, default=convert)
