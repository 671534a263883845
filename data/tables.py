"""Tables: rows that know where they came from."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .errors import InputError
from .files import suffix
from .tokenizer import tokenize

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet", *JSON_SUFFIXES)
TEXT_SUFFIXES = (".txt", ".text", "")
# What a spreadsheet would compute: = and more; or a sign or @ before a call, a link to another
# program or sheet, or a sum. In CSV and TSV, one more apostrophe than it has marks it as text.
FORMULA = re.compile(
    r"'*\s*(?:=.|[-+@](?:.*?(?:\w\(|\||!\$?[A-Z]+\$?\d)|[\d(][\d.()]*[-+*/^&]))", re.DOTALL
)


@dataclass(frozen=True)
class Table:
    """Rows, and where they came from."""

    frame: pd.DataFrame
    name: str = "the DataFrame"
    lines: Sequence[int] | None = None  # each row's first line in the file
    delimiter: str = ","
    fixed_columns: bool = field(default=False, kw_only=True)  # named by us, not by the user
    prepared: bool = field(default=False, kw_only=True)  # whose makers chose its tokens and words
    start: int = field(default=0, kw_only=True)  # the rows before it, if it is a part of a file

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
            except (ValueError, RecursionError):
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


def absent(cell: Any) -> bool:
    """Whether this is pandas' mark for a missing cell. None is JSON's null, and is kept."""
    return cell is not None and pd.api.types.is_scalar(cell) and pd.isna(cell)


def _plain(cell: Any) -> Any:
    if absent(cell) or (isinstance(cell, str) and not cell.strip()):
        return None
    return cell.item() if isinstance(cell, np.generic) else cell


def is_table(path: Path) -> bool:
    """Whether a file's name says that it is a table."""
    return suffix(path) in TABLE_SUFFIXES
