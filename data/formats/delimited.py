"""CSV and TSV files: their separator, their quoting, and cells that a spreadsheet would compute."""

import csv
import math
import re
from contextlib import suppress
from functools import partial
from itertools import accumulate, islice
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..files import LONGEST_LINE, current_reading, numbered_lines, read_lines, split_lines, suffix
from .headers import MOST_ABOVE, Rows, filled, header_place, heading, naming

_SEPARATORS = ",;\t|"
# Text that a spreadsheet would evaluate: = and more, a sign before anything but a number, or @
# before a call, a cell, a link or a sum. An extra leading apostrophe marks such a cell as text.
_FORMULA = re.compile(
    r"""(?sx) '* \s* (?:
        [=＝] .
      | [-+－＋] (?! (?: [\d.,]* (?: (?<=\d) [eE] [-+]? \d+ )? %? | [-+]+ ) \s* $ )
      | [@＠] (?: .*? (?: \w\( | \| | !\$?[A-Z]+\$?\d ) | [\d(][\d.()]* \s* [-+*/^&]
                | \$?[A-Z]{1,3}\$?\d+ \s* (?: [-+*/^&:] | $ ) )
    )"""
)


def defused(cell: object) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def delimited_rows(path: Path, wanted: set[str]) -> tuple[Rows, str]:
    """Return the rows, starting at the header if one is found, and their separator."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    top = [line[:10_000] for _, line in islice(numbered_lines(path), MOST_ABOVE)]
    own = [_separator(line, suffix(path), wanted) for line in top]
    # Only a line that opens outside a quoted cell may be the header.
    inside = list(accumulate(top, _ends_in_quotes, initial=False))
    cells = [[] if inside[i] else _cells(line, own[i]) for i, line in enumerate(top)]
    if (named := naming(cells, wanted)) is not None:
        cells[:named] = (_as_title(line, top[named], own[named]) for line in top[:named])
    if (place := header_place(path, cells, wanted)) is None:
        place = next((i for i, line in enumerate(top) if line.strip()), 0)
    quoting = _quoting(path, place) if own[place] == "\t" else "csv"
    rows = _rows(path, own[place], place, quoting, blanks=True)
    return ((n, list(map(_as_typed, row))) for n, row in rows), own[place]


def _as_title(line: str, header: str, separator: str) -> list[str]:
    """Split a title line by the header's separator, treating ", " as prose, as in a date."""
    return _cells(line if ", " in header else line.replace(", ", " "), separator)


def _ends_in_quotes(inside: bool, line: str) -> bool:
    return inside != bool(line.count('"') % 2 and (inside or re.search('(^|[,;\t|])"', line)))


def _as_typed(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator))


def _separator(line: str, kind: str, wanted: set[str]) -> str:
    """Choose the separator that isolates a wanted column name, or else gives the most cells."""

    def merit(separator: str) -> tuple[bool, bool, int]:
        cells = _cells(line, separator)
        named = not wanted.isdisjoint(map(heading, cells))
        # A first line with no known name may be text, whose commas mean nothing in a .tsv file.
        possible = named or separator == "\t" or (kind == ".csv" and separator != "|")
        whole = _is_well_quoted(line, separator)
        return named, possible and whole, len(cells) * possible

    return max(("\t" if kind == ".tsv" else ",") + _SEPARATORS, key=merit)


def _is_well_quoted(line: str, separator: str) -> bool:
    """Return whether splitting at ``separator`` leaves every quoted cell whole."""
    return not any(cell.count('"') % 2 for cell in _cells(line, separator))


def _rows(path: Path, separator: str, skipped: int, quoting: str, blanks: bool = False) -> Rows:
    reader = csv.reader(
        islice(read_lines(path), skipped, None),
        delimiter=separator,
        quoting=csv.QUOTE_NONE if quoting == "none" else csv.QUOTE_MINIMAL,
        strict=True,
    )
    start = skipped + 1
    try:
        for row in reader:
            if blanks or filled(row):
                yield start, [] if len(row) == 1 and row[0].isspace() else row
            start = skipped + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {start}: {error}. Close each quoted field, and double the quotation "
            "marks inside it."
        ) from None


def _quoting(path: Path, skipped: int) -> str:
    """Detect whether a TSV file's quotation marks enclose cells ("csv") or are text ("none")."""
    if given := current_reading().quoting:
        return given
    if not any('"' in line for line in read_lines(path)):
        return "csv"
    quoted, plain = (partial(_rows, path, "\t", skipped, quoting) for quoting in ("csv", "none"))
    reach, plain_reach = _reach(quoted()), _reach(plain())
    if reach < math.inf:
        return "csv" if reach >= plain_reach else "none"
    _refuse_merged_rows(path, quoted(), plain())
    return "none" if plain_reach == math.inf and _needless(quoted(), plain()) else "csv"


def _fits(cells: list[str], width: int) -> bool:
    return len(cells) >= width and not filled(cells[width:])


def _reach(rows: Rows) -> float:
    """The last line up to which the rows fit their header."""
    width, reached = 0, 0
    with suppress(InputError):
        for line, cells in rows:
            if not _fits(cells, width := width or len(cells)):
                return reached
            reached = line
        return math.inf
    return reached


def _refuse_merged_rows(path: Path, quoted: Rows, plain: Rows) -> None:
    """Raise if a multi-line quoted cell could equally be read as several unquoted rows."""
    for line, cells in quoted:
        if breaks := sum(len(split_lines(cell)) - 1 for cell in cells):
            own = (x for n, x in plain if n >= line)
            first, last = next(own), next((x for n, x in plain if n >= line + breaks), [])
            if _fits(first, len(cells)) and _fits(last, len(cells)):
                raise InputError(
                    f"{path}, line {line}: a quotation mark either is text, or opens a cell that "
                    f"runs on to line {line + breaks}. Both readings fit. Say which with --quoting "
                    "none or --quoting csv (quoting= in Python)."
                )


def _needless(quoted: Rows, plain: Rows) -> bool:
    """Return whether quotes look like text: writers quote only where needed, or in every row."""
    needless = bare_row = False
    plain = (row for row in plain if filled(cell.replace('""', "") for cell in row[1]))
    for number, ((_, cells), (_, raws)) in enumerate(zip(quoted, plain, strict=False)):
        enclosed = [cell for cell, raw in zip(cells, raws, strict=False) if cell != raw]
        if (enclosed and not number) or re.search('["\t\r\n]', "".join(enclosed)):
            return False
        bare_row |= bool(number) and not enclosed
        needless |= any(cell and "," not in cell for cell in enclosed)
    return needless and bare_row
