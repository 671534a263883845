from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

from .errors import InputError
from .files import numbered_lines, suffix
from .formats.delimited import delimited_rows
from .formats.headers import filled, heading
from .formats.reading import table_parts
from .tables import Table, is_table, tables_of
from .tokenizer import tokenize

Numbered = Iterable[tuple[int, Sequence[str]]]


def read_aligned(sources: Path, targets: Path) -> Table:
    return next(aligned_parts(sources, targets))


def aligned_parts(sources: Path, targets: Path, size: int | None = None) -> Iterator[Table]:
    """Line i of each file makes pair i. An empty target line leaves its source unlabelled."""

    def rows() -> Numbered:
        for first, second in zip_longest(numbered_lines(sources), numbered_lines(targets)):
            if first and second:
                yield first[0], (first[1], second[1])
            elif (first or second)[1].strip():
                counts = [sum(1 for _ in numbered_lines(path)) for path in (sources, targets)]
                raise InputError(
                    f"{sources} has {counts[0]} lines, but {targets} has {counts[1]}. Give each "
                    "source a line in both, and leave that line empty where there is no target."
                )

    return _named(rows(), size, f"{sources} and {targets}")


def read_pairs(path: Path, source_column: str = "source") -> Table:
    return next(pair_parts(path, None, source_column))


def pair_parts(path: Path, size: int | None, source_column: str) -> Iterator[Table]:
    """A table whose header names ``source_column``, or else two columns with no header.

    In a plain-text file, a tab separates the source from its optional target.
    """
    if not (is_table(path) or path.is_dir()):
        return _named(_plain(path, source_column), size, path)
    tables = table_parts(path, size, [source_column, "source", "text"])
    first = next(tables)
    header = [str(cell) for cell in first.frame.columns]
    # A first row of single words is taken for a header, lest it be learned as a pair.
    named = all(_is_name(cell.strip()) for cell in header if cell.strip())
    named = named or any(map(str.strip, header[2:])) or first.find(source_column) is not None
    if named or suffix(path) not in (".csv", ".tsv"):
        return chain([first], tables)
    start = next(n for n, row in delimited_rows(path, set())[0] if filled(row))
    rest: Any = (
        x for t in chain([first], tables) for x in zip(t.lines or (), t.frame.values, strict=True)
    )
    rows: Any = ((n, (*row, "")[:2]) for n, row in chain[Any]([(start, header)], rest))
    return _named(rows, size, path, delimiter=first.delimiter)


def _is_name(cell: str) -> bool:
    """Return whether a cell looks like a column name, rather than a sentence without spaces."""
    return cell.isidentifier() and len(tokenize(cell)) <= 4


def _plain(path: Path, source_column: str) -> Numbered:
    for n, line in numbered_lines(path):
        source, _, target = line.rstrip("\t").partition("\t")
        if "\t" in target:
            raise InputError(f"{path}, line {n}: more than one tab. Write source, tab, target.")
        if n > 1 or heading(source) != heading(source_column):
            yield n, (source, target)


def _named(rows: Numbered, size: int | None, name: object, **rest: Any) -> Iterator[Table]:
    kept = ((n, row) for n, row in rows if filled(row))
    return tables_of(kept, size, ["source", "target"], name, fixed_columns=True, **rest)
