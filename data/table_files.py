"""Reading tables from CSV, TSV, JSON Lines, workbooks, Parquet, plain text and folders.

Here and in the other readers, a ``size`` gives the file in parts of that many rows.
"""

import csv
import json
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from .errors import InputError
from .files import LONGEST_LINE, numbered_lines, read_lines, read_text, suffix
from .tables import FORMULA, JSON_SUFFIXES, TEXT_SUFFIXES, Table
from .workbooks import Rows, parquet_frames, sheets

T = TypeVar("T")
_USUAL = "text", "tokens", "source", "question", "tree", "mentions"  # A header has one of these.
_MOST_ABOVE = 30  # rows above a header
_QUOTED = re.compile(r'"(?:[^"]|"")*"')
_log = logging.getLogger(__name__)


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


def read_table(path: Path) -> Table:
    return next(table_parts(path))


def table_parts(path: Path, size: int | None = None, names: Sequence[str] = ()) -> Iterator[Table]:
    """Read by suffix. Cells of CSV and TSV files stay text, exactly as typed.

    :param names: of columns, beside the usual ones, by which a header below a title is known.
    """
    kind, wanted = suffix(path), {name.lower() for name in (*_USUAL, *names)}
    if path.is_dir():
        yield from _folder(path, size)
    elif kind == ".xlsx":
        yield from _workbook(path, size, wanted)
    elif kind == ".parquet":
        start = 0
        for frame in parquet_frames(path, size):
            yield Table(frame.set_axis(frame.index + start), str(path), start=start)
            start += len(frame)
    elif kind not in (".csv", ".tsv", *JSON_SUFFIXES, *TEXT_SUFFIXES):
        raise InputError(
            f"{path}: cannot read {kind} as a table. Use .csv, .tsv, .jsonl, .xlsx, .parquet or "
            ".txt."
        )
    elif not any(line.strip() for line in read_lines(path)):
        raise InputError(f"{path} is empty. Give a file with at least one row.")
    elif kind in (".csv", ".tsv"):
        rows, delimiter = delimited_rows(path, wanted)
        yield from _under_header(path, rows, size, delimiter)
    else:
        lines = ((n, line) for n, line in numbered_lines(path) if line.strip())
        if kind in JSON_SUFFIXES:
            records = ((n, _record(f"{path}, line {n}", line)) for n, line in lines)
            yield from tables_of(records, size, None, path)
        else:
            yield from tables_of(
                ((n, [x]) for n, x in lines), size, ["text"], path, fixed_columns=True
            )


def _folder(folder: Path, size: int | None) -> Iterator[Table]:
    """A row for each text file: its ``file`` name, its ``text``, and as its ``label`` the first
    folder that it lies in, if any file lies in one."""
    found = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    names = sorted(n for n in found if not any(part.startswith(".") for part in n.parts))
    texts = [name for name in names if suffix(name) in (*TEXT_SUFFIXES, ".md")]
    if not texts:
        raise InputError(f"{folder} holds no .txt or .md file. Give a folder of those, or a table.")
    if len(texts) < len(names):
        _log.warning("%s: left out %d files that are not text.", folder, len(names) - len(texts))
    columns = ["file", "text", "label"][: 2 + any(len(name.parts) > 1 for name in texts)]
    for start, part in in_parts(texts, size):
        rows = [(x.as_posix(), read_text(folder / x), "".join(x.parts[:-1][:1])) for x in part]
        index = pd.RangeIndex(start, start + len(rows))
        frame = pd.DataFrame([row[: len(columns)] for row in rows], index, columns)
        yield Table(frame, str(folder), fixed_columns=True, start=start)


def _record(where: str, line: str) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", "a number is too long, or lists nest too deeply")
        raise InputError(f"{where}: {cause}. Put one JSON object on each line.") from None
    if not isinstance(record, dict):
        raise InputError(f'{where}: not an object. Write each row as {{"text": ...}}.')
    return record


def _filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _header_place(name: Any, top: Sequence[Sequence[str]], wanted: set[str]) -> int | None:
    """The first of these rows that names a wanted column. Those above it must look like titles."""
    named = (i for i, row in enumerate(top) if wanted & {x.strip().lower() for x in row})
    if (place := next(named, None)) and any(map(_filled, top[:place])):
        if max(map(_filled, top[:place])) >= max(_filled(top[place]), 2):
            raise InputError(
                f"{name}, line {place + 1} looks like a header, and the lines above it like rows. "
                "Delete those, or name the columns of the first with options such as --text-column."
            )
        _log.warning("%s: the header is line %d. The lines above it are skipped.", name, place + 1)
    return place


def _workbook(path: Path, size: int | None, wanted: set[str]) -> Iterator[Table]:
    with sheets(path) as opened:
        filled, named = dict[str, Any](), dict[str, Any]()
        for title, rows in opened.items():
            top = list(islice(rows, _MOST_ABOVE))
            place = _header_place(path, [cells for _, cells in top], wanted)
            if any(_filled(cells) for _, cells in top):
                (filled if place is None else named)[title] = chain(top[place:], rows)
        if len(found := named or filled) != 1:
            raise InputError(f"{path} has tables on the sheets {list(found)}. Keep exactly one.")
        yield from _under_header(path, next(iter(found.values())), size, None)


def delimited_rows(path: Path, wanted: set[str]) -> tuple[Rows, str]:
    """The rows from the header on, if one can be told, and their delimiter."""
    top = [line[:10_000] for _, line in islice(numbered_lines(path), _MOST_ABOVE)]
    marks = "\t" if suffix(path) == ".tsv" else ",;\t"
    # Only a line that opens outside a quoted cell may be the header.
    open_quotes = [sum(x.count('"') for x in top[:i]) % 2 for i in range(len(top))]
    own = [max(marks, key=line.count) for line in top]
    cells = [
        [] if inside else next(csv.reader([line], delimiter=mark))
        for line, mark, inside in zip(top, own, open_quotes, strict=True)
    ]
    place = _header_place(path, cells, wanted)
    if place is None:
        place = next((i for i, line in enumerate(top) if line.strip()), 0)
    rows = _rows(path, own[place], place)
    return ((n, [_as_typed(x) for x in row]) for n, row in rows if _filled(row)), own[place]


def _as_typed(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and FORMULA.match(cell) else cell


def _rows(path: Path, delimiter: str, skipped: int) -> Rows:
    def lines() -> Iterator[tuple[int, str]]:
        return (
            (n, line) for n, line in islice(numbered_lines(path), skipped, None) if line.strip()
        )

    # Many TSV files quote nothing, and a stray quotation mark must not swallow their rows.
    if delimiter == "\t" and len({line.count("\t") for _, line in lines()}) == 1:
        for n, line in lines():
            cells = line.split("\t")
            yield n, [c[1:-1].replace('""', '"') if _QUOTED.fullmatch(c) else c for c in cells]
        return
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    reader = csv.reader(islice(read_lines(path), skipped, None), delimiter=delimiter, strict=True)
    start = skipped + 1
    try:
        for row in reader:
            yield start, row
            start = skipped + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {start}: {error}. Close each quoted field, and double the quotation "
            "marks inside it."
        ) from None


def _under_header(
    path: Path, rows: Iterable[tuple[int, list[str]]], size: int | None, delimiter: str | None
) -> Iterator[Table]:
    """A workbook has no ``delimiter``, and leaves out the empty cells that end a row."""
    remaining = ((n, row) for n, row in rows if _filled(row))
    _, header = next(remaining, (0, []))
    width = len(header)

    def fitted(n: int, row: list[str]) -> tuple[int, list[str]]:
        if _filled(row[width:]) or (delimiter and len(row) < width):
            advice = f", and quote any text that holds {delimiter!r}" if delimiter else ""
            raise InputError(
                f"{path}, line {n}: {len(row)} fields, but the header has {width}. "
                f"Give every row the same fields{advice}."
            )
        return n, (row + [""] * width)[:width]

    numbered = (fitted(n, row) for n, row in remaining)
    return tables_of(numbered, size, header, path, delimiter=delimiter or ",")
