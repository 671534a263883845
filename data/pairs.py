"""Pairs of texts: a table, with or without a header, or two aligned files."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from .errors import InputError
from .files import read_text, split_lines
from .tables import JSON_SUFFIXES, Table, read_table

_COLUMNS = ["source", "target"]


def read_aligned(sources: Path, targets: Path) -> Table:
    """Line i of each file makes pair i. An empty target line leaves its source unlabelled."""
    sides = [split_lines(read_text(path)) for path in (sources, targets)]
    sides = [lines[:-1] if not lines[-1] else lines for lines in sides]
    count = min(map(len, sides))
    if any(line.strip() for lines in sides for line in lines[count:]):
        raise InputError(
            f"{sources} has {len(sides[0])} lines, but {targets} has {len(sides[1])}. Give each "
            "source a line in both, and leave that line empty where there is no target."
        )
    rows = dict(enumerate(zip(*sides, strict=False), 1))
    return _named(rows, f"{sources} and {targets}")


def read_pairs(path: Path, source_column: str = "source") -> Table:
    """A table whose header names ``source_column``, or else two columns with no header.

    In a plain-text file, a tab parts a source from its target, if it has one.
    """
    suffix = path.suffix.lower()
    if suffix in JSON_SUFFIXES:
        return read_table(path)
    if suffix not in (".csv", ".tsv"):
        return _plain(path, source_column)
    table = read_table(path)
    header = [str(cell) for cell in table.frame.columns]
    # A first row of single words is taken for a header, lest it be learned as a pair.
    named = all(cell.strip().isidentifier() or not cell.strip() for cell in header)
    if named or len(header) > 2 or table.find(source_column) is not None:
        return table
    first = next(n for n, line in enumerate(split_lines(read_text(path)), 1) if line)
    cells = [header, *table.frame.to_numpy().tolist()]
    numbered = zip([first, *(table.lines or ())], cells, strict=True)
    found = _named({n: (*row, "")[:2] for n, row in numbered}, str(path))
    for row, source in enumerate(found.frame.source):
        if source.strip().lower() == source_column.lower():
            raise InputError(f"{found.where(row)} looks like a header. Delete the lines above it.")
    return replace(found, delimiter=table.delimiter)


def _plain(path: Path, source_column: str) -> Table:
    rows: dict[int, tuple[str, str]] = {}
    for n, line in enumerate(split_lines(read_text(path)), 1):
        source, _, target = line.rstrip("\t").partition("\t")
        if "\t" in target:
            raise InputError(f"{path}, line {n}: more than one tab. Write source, tab, target.")
        if rows or source.strip().lower() != source_column.lower():
            rows[n] = source, target
    return _named(rows, str(path))


def _named(rows: Mapping[int, Sequence[str]], name: str) -> Table:
    rows = {n: row for n, row in rows.items() if any(cell.strip() for cell in row)}
    frame = pd.DataFrame(list(rows.values()), columns=_COLUMNS, dtype=object)
    return Table(frame, name, list(rows), fixed_columns=True)
