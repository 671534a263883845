"""Tables: rows that know where they came from."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd

from .errors import InputError
from .files import suffix
from .formats.cells import LISTS, as_item, as_list, plain, whole
from .formats.headers import filled, heading
from .tokenizer import Split, tokenize

T = TypeVar("T")
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet", *JSON_SUFFIXES)
TEXT_SUFFIXES = (".txt", ".text", "")


@dataclass(frozen=True)
class Table:
    """Rows, and where they came from."""

    frame: pd.DataFrame
    name: str = "the DataFrame"
    lines: Sequence[int] | None = None  # each row's first line in the file
    delimiter: str = ","
    unit: str = field(default="line", kw_only=True)  # what `lines` count: a JSON list has items
    fixed_columns: bool = field(default=False, kw_only=True)  # named by us, not by the user
    prepared: bool = field(default=False, kw_only=True)  # whose makers chose its tokens and words
    start: int = field(default=0, kw_only=True)  # the rows before it, if it is a part of a file
    # Its rows' index with that of the blank rows before and among them, if there are such rows.
    span: range | None = field(default=None, kw_only=True)
    gaps: Mapping[int, int] = field(default_factory=dict, kw_only=True)  # empty lines above a row
    # Who gave each row, if a text's answers by different annotators are to be kept apart.
    annotators: Sequence[str | None] | None = field(default=None, kw_only=True)

    @property
    def by_file(self) -> bool:
        """Whether it was read from a folder, with a row for each ``file``."""
        return self.fixed_columns and "file" in self.frame

    @property
    def names(self) -> pd.Index:
        """What each row is called: its file, if it was read from a folder, or else its index."""
        return pd.Index(self.frame["file"]) if self.by_file else self.frame.index

    @property
    def has_own_index(self) -> bool:
        """Whether the index is the user's data, which a format with no index keeps as columns."""
        return any(name is not None and name not in self.frame for name in self.frame.index.names)

    def take(self, rows: list[int]) -> Self:
        """These rows, in this order and with no blank row between them."""
        lines = None if self.lines is None else [self.lines[row] for row in rows]
        return replace(self, frame=self.frame.iloc[rows], lines=lines, span=None, gaps={})

    def where(self, row: int) -> str:
        return f"{self.name}, {self.frame['file'].iloc[row] if self.by_file else self.place(row)}"

    def place(self, row: int) -> str:
        if self.lines is None:
            return f"row {self.frame.index[row]}"
        return f"{self.unit} {self.lines[row]}"

    def find(self, column: str, usual: str | None = None) -> list[Any] | None:
        """A column's cells, None where empty. Case and outer spaces in a header do not matter.

        A table whose columns we named has ``column`` under its ``usual`` name.
        """
        column = usual if self.fixed_columns and usual else column
        headers = [str(header) for header in self.frame.columns]
        found = [i for i, header in enumerate(headers) if header == column] or [
            i for i, header in enumerate(headers) if heading(header) == heading(column)
        ]
        if len(found) > 1:
            raise InputError(f"{self.name} has {len(found)} columns named {column!r}. Keep one.")
        if not found:
            return None
        return list(map(plain, self.frame.iloc[:, found[0]].array))

    def require(self, column: str, usual: str) -> list[Any]:
        if (cells := self.find(column, usual)) is None:
            if self.lines is None and self.fixed_columns and list(self.frame) == ["text"]:
                raise InputError(
                    f"{self.name} has texts alone. Give a table that has a column {column!r}."
                )
            option = usual.removesuffix("s")
            raise InputError(
                f"{self.name} has no column {column!r}, only {list(self.frame.columns)}. Rename "
                f"one in the header, or name it with --{option}-column ({option}_column in Python)."
            )
        return cells

    def beside(self, answers: pd.DataFrame) -> pd.DataFrame:
        """The rows with more columns, which must be new."""
        self.refuse_taken(answers.columns)
        return pd.concat([self.frame, answers.set_axis(self.frame.index)], axis=1)

    def refuse_taken(self, columns: Iterable[Any]) -> None:
        own = [*self.frame.columns, *self.frame.index.names]
        if taken := [column for column in columns if column in own]:
            raise InputError(f"{self.name} already has the columns {taken}. Rename or drop them.")

    def aligned(self, answers: pd.DataFrame) -> pd.DataFrame:
        """A frame with a row for each of its own, and a blank one wherever the file has one."""
        if self.span is None:
            return answers
        exact = answers.set_axis(self.frame.index)
        for place in (n for n, kind in enumerate(answers.dtypes) if kind.kind in "biu"):
            exact.isetitem(place, exact.iloc[:, place].to_numpy(object))  # NaN would make floats.
        return exact.reindex(pd.RangeIndex(self.span.start, self.span.stop))

    def listed(self, cell: Any, row: int) -> list[Any] | None:
        """The list that a cell holds, if any: as such, or as JSON, Python or numpy writes one."""
        try:
            return as_list(cell)
        except ValueError:
            raise InputError(
                f"{self.where(row)}: {cell[:40]!r} looks like a list, but cannot be read as "
                'one. Write a list whole and in JSON, as ["a", "b"].'
            ) from None

    def items(self, cell: Any, row: int) -> list[str]:
        """A cell that holds a list, or items between spaces."""
        if (found := self.listed(cell, row)) is None:
            if isinstance(cell, str):
                return cell.split()
            found = [] if cell is None else [cell]
        if any(isinstance(item, (*LISTS, dict, bytes)) for item in found):
            raise InputError(f"{self.where(row)}: give a flat list of strings or numbers.")
        return list(map(as_item, found))

    def sentences(self, split: Split = tokenize) -> list[list[str]]:
        """Each row's ``tokens``, or else its ``text``, tokenised."""
        if (cells := self._token_cells()) is not None:
            return [self.items(cell, row) for row, cell in enumerate(cells)]
        if self.find("text") is None:
            raise InputError(f"{self.name} needs a column named tokens or text. Rename one.")
        return [tokens for tokens, _ in self.tokenized("text", split=split)]

    def _token_cells(self) -> list[Any] | None:
        """Annotation tools have objects under that name, beside the text."""
        cells = self.find("tokens")
        for cell in cells or ():
            if isinstance(cell, LISTS) and len(cell):
                return None if isinstance(next(iter(cell)), dict) else cells
            if isinstance(cell, str) and cell != "[]":
                return None if re.match(r"""\[\{["']\w+["']:""", cell) else cells
        return cells

    def tokenized(
        self, column: str, usual: str = "text", split: Split = tokenize
    ) -> Iterator[tuple[list[str], str]]:
        """Each row's tokens and text. Lists, there or else under ``tokens``, are kept as given."""
        cells = self._token_cells() if column == "text" and self.find(column) is None else None
        if cells is None:
            cells = self.require(column, usual)
            if not _holds_lists(cells):
                return ((split(text), text) for text in self._strings(cells, usual))
        rows = (self.items(cell, row) for row, cell in enumerate(cells))
        return ((tokens, " ".join(tokens)) for tokens in rows)

    def some_texts(self) -> Iterator[str]:
        """Of any column, from rows throughout. A list's items have spaces between them."""
        for cell in self.frame.iloc[:: 1 + len(self.frame) // 500].to_numpy().flat:
            if isinstance(cell, str):
                yield cell[:500]
            elif isinstance(cell, list | tuple | np.ndarray):
                yield " ".join(item for item in cell[:100] if isinstance(item, str))

    def texts(self, column: str, usual: str = "text") -> list[str]:
        """A required column of strings or numbers."""
        cells = self.require(column, usual)
        return self._strings(cells, usual, _holds_lists(cells))

    def _strings(self, cells: list[Any], usual: str, written_out: bool = False) -> list[str]:
        """:param written_out: whether the cells are lists, which is an error."""
        for row, cell in enumerate(cells):
            if cell is not None and (written_out or not isinstance(cell, str | int | float)):
                kind = "list" if written_out else type(cell).__name__
                hint = ' pandas writes rows with orient="records".' * (kind == "dict")
                raise InputError(
                    f"{self.where(row)}: the {usual} is a {kind}. Give one string.{hint}"
                )
        return ["" if cell is None else str(whole(cell)) for cell in cells]


def _holds_lists(cells: Sequence[Any]) -> bool:
    """Whether a column is mostly lists of words. Among other texts, "[1]" is a text."""

    def has_words(cell: Any) -> bool:
        try:
            return (found := as_list(cell)) == [] or any(isinstance(x, str) for x in found or ())
        except ValueError:
            return bool(re.match(r"""(array\()?\[["']""", cell))

    found = [has_words(cell) for cell in cells if cell is not None]
    return 2 * sum(found) >= max(len(found), 1)


def is_table(path: Path) -> bool:
    """Whether a file's name says that it is a table."""
    return suffix(path) in TABLE_SUFFIXES


def in_parts(items: Iterable[T], size: int | None) -> Iterator[tuple[int, list[T]]]:
    """Lists of ``size`` items, each after the number of its first. There is at least one."""
    remaining, start = iter(items), 0
    while (part := list(islice(remaining, size))) or not start:
        yield start, part
        if not part:
            return
        start += len(part)


def tables_of(
    rows: Iterable[tuple[int, Any]], size: int | None, columns: Any, name: Any, **rest: Any
) -> Iterator[Table]:
    """From rows that follow their line numbers."""
    for start, part in in_parts(rows, size):
        index = pd.RangeIndex(start, start + len(part))
        frame = pd.DataFrame([row for _, row in part], index, columns, dtype=object)
        yield Table(frame, str(name), [number for number, _ in part], start=start, **rest)


def sheet_parts(
    rows: Iterable[tuple[int, list[Any]]], size: int | None
) -> Iterator[tuple[pd.Index, list[list[Any]], dict[str, Any]]]:
    """Each part's index and filled rows, and the fields of a ``Table`` that say where they lie.

    A blank row is no example, but the index counts it. A row with no cell is an empty line.
    """

    def placed() -> Iterator[tuple[int, int, int, list[Any]]]:
        place = gap = 0
        for line, row in rows:
            if filled(row):
                yield place, gap, line, row
            place, gap = (place + 1, 0) if row else (place, gap + 1)

    end = 0
    for start, part in in_parts(placed(), size):
        places = [place for place, *_ in part]
        span = range(end, end := places[-1] + 1 if part else 0)
        has_blanks = len(span) > len(part)
        fields = {
            "lines": [line for *_, line, _ in part],
            "start": start,
            "span": span if has_blanks else None,
            "gaps": {place: gap for place, gap, *_ in part if gap},
        }
        index = pd.Index(places) if has_blanks else pd.RangeIndex(span.start, span.stop)
        yield index, [row for *_, row in part], fields
