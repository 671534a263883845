"""Grouping a table's rows by a column: by its values or, if they are dates, by period."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from datetime import date
from functools import cache
from typing import Any, Literal

import pandas as pd

from .errors import InputError, suggestion
from .formats.cells import whole
from .tables import Table
from .tokenizer import normalize

Period = Literal["day", "week", "month", "quarter", "year", "none"]
_FREQUENCIES = {"day": "D", "week": "W", "month": "M", "quarter": "Q", "year": "Y"}
_MOST_PERIODS = 30  # The period is the shortest that gives no more.
_MOST_GROUPS = 5000
_TRIED = 30  # values, to see whether a column holds dates
_CLOCK = re.compile(
    r"(?i)(?:T|\b(?:at|um|à|a las)\s|(?<!\d))\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?:\s?[ap]\.?m\b\.?)?"
    r"(?:\s?(?:Z|UTC|GMT|Uhr))?(?:\s?[+-]\d\d(?::?\d\d)?)?"
)
_YEAR = r"((?:1[6-9]|2[01])\d\d)"
_YEAR_FIRST = re.compile(rf"{_YEAR}(?:[-/.] ?(\d\d?)(?:[-/.] ?(\d\d?)\.?)?|(\d\d)(\d\d))")
_YEAR_LAST = re.compile(rf"(\d\d?)([-/.]) ?(\d\d?)\2 ?(?:{_YEAR}|(\d\d))")
_LIKE_A_DATE = re.compile(rf"(?<!\d){_YEAR}(?!\d)|^\d\d?[- ][^\W\d]{{3,9}}[- ]\d\d$")


def groups_of(
    table: Table, column: str, period: Period | None, day_first: bool | None
) -> list[Any]:
    """Each row's group or ``pd.Period``, or None if its cell is empty."""
    cells = _cells(table, column)
    texts = list(dict.fromkeys(str(cell) for cell in cells if cell is not None))
    if not texts:
        raise InputError(f"The column {column!r} of {table.name} is empty. Give --by another.")
    some = texts[:: 1 + len(texts) // _TRIED]
    dated = 2 * sum(any(_date(x, first) for first in (True, False)) for x in some) > len(some)
    if period != "none" and (dated or period):
        found: list[Any] = _periods(table, column, cells, period, day_first)
    else:
        found = _merged(cells)
    if (count := len(set(found))) > _MOST_GROUPS:
        raise InputError(
            f"The column {column!r} makes {count:,} groups, and the limit is {_MOST_GROUPS:,}. "
            "Give --by a column of categories or of dates written out, or a longer --period."
        )
    return found


def _cells(table: Table, column: str) -> list[Any]:
    if table.by_file and column == "folder":
        return [str(name).rpartition("/")[0] or "." for name in table.frame["file"]]
    frame = table.frame.reset_index() if table.has_own_index else table.frame
    if (cells := Table(frame, table.name).find(column)) is None:
        names = [*map(str, frame.columns), *["folder"] * table.by_file]
        raise InputError(f"{table.name} has no column {column!r}. {suggestion(column, names)}")
    for row in (i for i, x in enumerate(cells) if not isinstance(x, str | int | float | None)):
        raise InputError(
            f"{table.where(row)}: the {column} is not one value. Give one in each row."
        )
    return list(map(whole, cells))


def _merged(cells: Sequence[Any]) -> list[Hashable]:
    """Values that differ in case or spacing are one group, under their commonest spelling."""

    def key(cell: Any) -> str:
        return normalize(" ".join(str(cell).split()))

    names = {
        key(x): x for x, _ in reversed(Counter(x for x in cells if x is not None).most_common())
    }
    names = {own: x.strip() if isinstance(x, str) else x for own, x in names.items()}
    return [None if cell is None else names[key(cell)] for cell in cells]


def _periods(
    table: Table, column: str, cells: list[Any], period: str | None, day_first: bool | None
) -> list[pd.Period | None]:
    texts = [None if x is None else _CLOCK.sub(" ", str(x)).strip(" ,") for x in cells]
    rows = {text: row for row, text in reversed([*enumerate(texts)]) if text is not None}
    if day_first is None:
        day_first = _is_day_first(table, rows)
    dates = {text: _date(text, day_first) for text in rows}
    if wrong := [row for text, row in rows.items() if dates[text] is None]:
        raise InputError(
            f"{table.where(min(wrong))}: the {column} {cells[min(wrong)]!r} is not a date like the "
            "others. Mend or empty that cell, or take the values as groups with --period none."
        )
    days = [day for day in dates.values() if day]
    frequency = _FREQUENCIES[period or _shortest(days)]
    periods = {text: pd.Period(day, frequency) for text, day in dates.items()}
    return [None if text is None else periods[text] for text in texts]


def _is_day_first(table: Table, rows: dict[str, int]) -> bool:
    """Whether 03/04/2025 is in April. A number over 12 decides it, or else full stops do."""
    found = {row: x for text, row in rows.items() if (x := _YEAR_LAST.fullmatch(text))}
    first, second = (sum(int(x[n]) > 12 for x in found.values()) for n in (1, 3))
    unclear = [row for row, x in found.items() if x[2] != "." and int(x[1]) != int(x[3])]
    if unclear and not (first or second):
        raise InputError(
            f"{table.where(min(unclear))}: {found[min(unclear)][0]} may have the day or the month "
            "first. Say which with --day-first True or False (day_first in Python)."
        )
    return first >= second


def _shortest(days: Sequence[date]) -> str:
    names = list(_FREQUENCIES)[2 if all(day.day == 1 for day in days) else 0 :]
    for name in names:
        first, last = (pd.Period(day, _FREQUENCIES[name]) for day in (min(days), max(days)))
        if last.ordinal - first.ordinal < _MOST_PERIODS:
            return name
    return "year"


def _date(text: str, day_first: bool) -> date | None:
    text = _CLOCK.sub(" ", text).strip(" ,")
    try:
        if found := _YEAR_FIRST.fullmatch(text):
            year, month, day = [*map(int, filter(None, found.groups())), 1][:3]
            return date(year, month, day)
        if found := _YEAR_LAST.fullmatch(text):
            day, month = map(int, found.group(1, 3) if day_first else found.group(3, 1))
            if not found[4] and found[2] == "." and len(text) < 8:  # A version, such as 1.2.10.
                return None
            return date(int(found[4] or 1969 + (int(found[5]) - 69) % 100), month, day)
    except ValueError:
        return None
    if len(text) > 60 or text.isdigit() or not _LIKE_A_DATE.search(text):
        return None
    found = _parser().get_date_data(text).date_obj
    return found and found.date()


@cache
def _parser() -> Any:
    """Reads the names of months, in any language."""
    from dateparser.date import DateDataParser  # It is slow to import.

    settings = {"PARSERS": ["absolute-time"], "REQUIRE_PARTS": ["month", "year"]}
    return DateDataParser(settings=settings | {"PREFER_DAY_OF_MONTH": "first"})
