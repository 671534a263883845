"""Tables: DataFrames, and CSV, TSV, JSON Lines and plain-text files."""

import csv
import io
import json
import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .errors import InputError
from .files import read_text, split_lines, write_file
from .tokenizer import tokenize

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_TEXT_SUFFIXES = (".txt", ".text", ".md", "")
_log = logging.getLogger(__name__)
_QUOTED = re.compile(r'"(?:[^"]|"")*"')


@dataclass(frozen=True)
class Table:
    """Rows, and where they came from."""

    frame: pd.DataFrame
    name: str = "the DataFrame"
    lines: Sequence[int] | None = None  # each row's first line in the file
    delimiter: str = ","
    fixed_columns: bool = field(default=False, kw_only=True)  # named by us, not by the user
    prepared: bool = field(default=False, kw_only=True)  # whose makers chose its tokens and words

    @property
    def names(self) -> pd.Index:
        """What each row is called: its file, if it was read from a folder, or else its index."""
        by_file = self.fixed_columns and "file" in self.frame
        return pd.Index(self.frame["file"]) if by_file else self.frame.index

    def where(self, row: int) -> str:
        if self.lines is None:
            return f"{self.name}, row {self.frame.index[row]}"
        return f"{self.name}, line {self.lines[row]}"

    def find(self, column: str, usual: str | None = None) -> list[Any] | None:
        """A column's cells, None where empty. Case and outer spaces in a header do not matter.

        A table whose columns we named has ``column`` under its ``usual`` name.
        """
        column = usual if self.fixed_columns and usual else column
        headers = [str(header) for header in self.frame.columns]
        found = [i for i, header in enumerate(headers) if header == column] or [
            i for i, header in enumerate(headers) if header.strip().lower() == column.lower()
        ]
        if len(found) > 1:
            raise InputError(f"{self.name} has {len(found)} columns named {column!r}. Keep one.")
        if not found:
            return None
        return [_plain(cell) for cell in self.frame.iloc[:, found[0]].tolist()]

    def require(self, column: str, usual: str) -> list[Any]:
        if (cells := self.find(column, usual)) is None:
            option = usual.removesuffix("s")
            raise InputError(
                f"{self.name} has no column {column!r}, only {list(self.frame.columns)}. Rename "
                f"one in the header, or name it with --{option}-column ({option}_column in Python)."
            )
        return cells

    def scalars(self, column: str, usual: str) -> list[Any]:
        """A required column whose cells are strings, numbers or empty."""
        cells = self.require(column, usual)
        for row, cell in enumerate(cells):
            if cell is not None and not isinstance(cell, str | int | float):
                raise InputError(
                    f"{self.where(row)}: the {usual} is a {type(cell).__name__}. "
                    "Give one string or number."
                )
        return cells

    def beside(self, answers: pd.DataFrame) -> pd.DataFrame:
        """The rows with more columns, which must be new."""
        if taken := [column for column in answers if column in self.frame]:
            raise InputError(f"{self.name} already has the columns {taken}. Rename or drop them.")
        return pd.concat([self.frame, answers.set_axis(self.frame.index)], axis=1)

    def items(self, cell: Any, row: int) -> list[str]:
        """A cell that holds a list, a JSON list, or items between spaces."""
        if isinstance(cell, str):
            if not (cell.startswith(('["', "['", "[]")) and cell.endswith("]")):
                return cell.split()
            try:
                cell = json.loads(cell)
            except ValueError:
                raise InputError(
                    f'{self.where(row)}: write a list in JSON, as ["a", "b"], or between spaces.'
                ) from None
        if cell is not None and not isinstance(cell, list | tuple | np.ndarray):
            return [str(cell)]
        return [] if cell is None else ["_" if item is None else str(item) for item in cell]

    def sentences(self) -> list[list[str]]:
        """Each row's ``tokens``, or else its ``text``, tokenised."""
        if (cells := self.find("tokens")) is not None:
            return [self.items(cell, row) for row, cell in enumerate(cells)]
        if (cells := self.find("text")) is not None:
            return [[] if cell is None else tokenize(str(cell)) for cell in cells]
        raise InputError(f"{self.name} needs a column named tokens or text. Rename one.")

    def texts(self, column: str, usual: str = "text") -> list[str]:
        return ["" if cell is None else str(cell) for cell in self.scalars(column, usual)]


def _absent(cell: Any) -> bool:
    """Whether this is pandas' mark for a missing cell. None is JSON's null, and is kept."""
    return cell is not None and pd.api.types.is_scalar(cell) and pd.isna(cell)


def _plain(cell: Any) -> Any:
    if _absent(cell) or (isinstance(cell, str) and not cell.strip()):
        return None
    return cell.item() if isinstance(cell, np.generic) else cell


def is_table(path: Path) -> bool:
    """Whether a file's name says that it is a table."""
    return path.suffix.lower() in (".csv", ".tsv", *JSON_SUFFIXES)


def read_table(path: Path) -> Table:
    """Read by suffix. Cells of CSV and TSV files stay text, exactly as typed."""
    suffix, text = path.suffix.lower(), read_text(path)
    if not text.strip():
        raise InputError(f"{path} is empty. Give a file with at least one row.")
    if suffix in (".csv", ".tsv"):
        return _delimited(path, text)
    if suffix not in (*JSON_SUFFIXES, ".txt", ".text", ""):
        raise InputError(
            f"{path}: cannot read {suffix} as a table. Use .csv, .tsv, .jsonl or .txt."
        )
    lines = {n: line for n, line in enumerate(split_lines(text), 1) if line.strip()}
    if suffix in JSON_SUFFIXES:
        records = [_record(f"{path}, line {n}", line) for n, line in lines.items()]
        return Table(pd.DataFrame(records, dtype=object), str(path), list(lines))
    frame = pd.DataFrame({"text": list(lines.values())})
    return Table(frame, str(path), list(lines), fixed_columns=True)


def read_folder(folder: Path) -> Table:
    """A row for each text file in or below ``folder``: its ``file`` name and its ``text``."""
    found = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    names = sorted(n for n in found if not any(part.startswith(".") for part in n.parts))
    rows, legacy = [], []
    for name in (name for name in names if name.suffix.lower() in _TEXT_SUFFIXES):
        try:
            text = read_text(folder / name)
        except InputError:
            text = read_text(folder / name, legacy=True)
            legacy.append(name)
        rows.append((name.as_posix(), text))
    if not rows:
        raise InputError(f"{folder} holds no .txt or .md file. Give a folder of those, or a table.")
    if legacy:
        _log.warning("%s: read %d files as Latin-1, such as %s.", folder, len(legacy), legacy[0])
    if len(rows) < len(names):
        _log.warning("%s: left out %d files that are not text.", folder, len(names) - len(rows))
    return Table(pd.DataFrame(rows, columns=["file", "text"]), str(folder), fixed_columns=True)


def _record(where: str, line: str) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except json.JSONDecodeError as error:
        raise InputError(f"{where}: {error.msg}. Put one JSON object on each line.") from None
    if not isinstance(record, dict):
        raise InputError(f'{where}: not an object. Write each row as {{"text": ...}}.')
    return record


def _delimited(path: Path, text: str) -> Table:
    first = split_lines(text.lstrip("\r\n"))[0]
    delimiter = "\t" if path.suffix.lower() == ".tsv" else max(",;\t", key=first.count)
    rows = {n: row for n, row in _rows(path, text, delimiter) if row}
    header = rows.pop(next(iter(rows), 0), [])
    if len(header) > 1:  # A line of spaces is then no row.
        rows = {n: row for n, row in rows.items() if len(row) > 1 or row[0].strip()}
    for n, row in rows.items():
        if len(row) != len(header):
            raise InputError(
                f"{path}, line {n}: {len(row)} fields, but the header has {len(header)}. "
                f"Give every row the same fields, and quote any text that holds {delimiter!r}."
            )
    frame = pd.DataFrame(list(rows.values()), columns=header, dtype=object)
    return Table(frame, str(path), list(rows), delimiter)


def _rows(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    if delimiter == "\t":
        # Many TSV files quote nothing, and a stray quotation mark must not swallow their rows.
        lines = {n: line.split("\t") for n, line in enumerate(split_lines(text), 1) if line}
        if len({len(cells) for cells in lines.values()}) == 1:
            for n, cells in lines.items():
                yield n, [c[1:-1].replace('""', '"') if _QUOTED.fullmatch(c) else c for c in cells]
            return
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True)
    start = 1
    try:
        for row in reader:
            yield start, row
            start = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {start}: {error}. Close each quoted field, and double the quotation "
            "marks inside it."
        ) from None


def write_table(frame: pd.DataFrame, path: Path, delimiter: str = ",") -> None:
    """Write JSON Lines, TSV or CSV, by suffix. In the last two, lists become JSON."""
    suffix, out = path.suffix.lower(), io.StringIO()
    if suffix in JSON_SUFFIXES:
        out.writelines(f"{row}\n" for row in json_rows(frame))
    elif suffix in (".csv", ".tsv", ".txt"):
        writer = csv.writer(out, delimiter=delimiter if suffix == ".csv" else "\t")
        writer.writerow(frame.columns)
        writer.writerows(map(_cell, row) for row in frame.itertuples(index=False, name=None))
    else:
        raise InputError(f"Cannot write a table to {path}. End its name in .csv, .tsv or .jsonl.")
    write_file(path, out.getvalue().encode("utf-8", "backslashreplace"))


def json_rows(frame: pd.DataFrame) -> Iterator[str]:
    """Each row as a JSON object, without its missing cells."""
    for row in frame.itertuples(index=False, name=None):
        cells = zip(frame.columns, row, strict=True)
        yield _json({key: cell for key, cell in cells if not _absent(cell)})


def _cell(cell: Any) -> Any:
    return _json(cell) if isinstance(cell, list | dict) else None if _absent(cell) else cell


def _json(value: Any) -> str:
    def convert(part: Any) -> Any:
        return part.tolist() if isinstance(part, np.ndarray | np.generic) else str(part)

    return json.dumps(value, ensure_ascii=False, default=convert)
