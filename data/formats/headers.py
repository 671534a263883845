"""Finding a table's header below its titles, and fitting the rows to it."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ..errors import InputError
from ..tokenizer import normalize

Rows = Iterator[tuple[int, list[Any]]]  # each after its line's number
MOST_ABOVE = 30  # rows above a header
_MOST_NOTES = 3  # of those, as wide as the table, if a blank row sets them apart
_log = logging.getLogger(__name__)


def heading(cell: Any) -> str:
    return normalize(str(cell).strip())


def filled(cells: Iterable[Any]) -> int:
    return sum(bool(str(cell).strip()) for cell in cells)


def naming(top: Sequence[Sequence[Any]], wanted: set[str]) -> int | None:
    """Return the index of the first row that names a wanted column."""
    return next((i for i, row in enumerate(top) if wanted & set(map(heading, row))), None)


def header_place(name: Any, top: Sequence[Sequence[Any]], wanted: set[str]) -> int | None:
    """Return the header's index, and raise if the rows above it look like data, not titles."""
    if (place := naming(top, wanted)) and any(map(filled, top[:place])):
        full = sum(filled(row) >= max(filled(top[place]), 2) for row in top[:place])
        if full > _MOST_NOTES * (not filled(top[place - 1])):
            raise InputError(
                f"{name}, line {place + 1} looks like a header, and the lines above it like rows. "
                "Delete those, or name the columns of the first with options such as --text-column."
            )
        _log.warning("%s: the header is line %d. The lines above it are skipped.", name, place + 1)
    return place


def under_header(name: Any, rows: Rows, delimiter: str | None) -> tuple[list[str], Rows]:
    """Split off the header, and check each row's width against it.

    A workbook has no ``delimiter``, and omits trailing empty cells. A blank row is padded to the
    header's width, but an empty line of text is not a row and gets no cells.
    """
    header: list[Any] = next((row for _, row in rows if filled(row)), [])
    width = len(header)

    def fitted(n: int, row: list[Any]) -> tuple[int, list[Any]]:
        if not filled(row):
            return n, [] if delimiter and not row else [""] * width
        if filled(row[width:]) or (delimiter and len(row) < width):
            advice = f", and quote any text that holds {delimiter!r}" if delimiter else ""
            raise InputError(
                f"{name}, line {n}: {len(row)} fields, but the header has {width}. "
                f"Give every row the same fields{advice}."
            )
        return n, row[:width]

    return list(map(str, header)), (fitted(n, row) for n, row in rows)
