"""Grouping a table's rows by a column: by its values or, if they are dates, by period."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from datetime import date
from typing import Any, Literal

import pandas as pd

from .dates import UNIX, YEAR, YEAR_LAST, read_date, without_time
from .errors import InputError, suggestion
from .formats.cells import whole
from .tables import Table
from .tokenizer import normalize

Period = Literal["day", "week", "month", "quarter", "year", "none"]
_FREQUENCIES = {"day": "D", "week": "W", "month": "M", "quarter": "Q", "year": "Y"}
_MOST_PERIODS = 30  # The period is the shortest that gives no more.
_MOST_GROUPS = 5000
_FEW_YEARS = 5
_TRIED = 30  # values, to see whether a column holds dates


def groups_of(
    table: Table, column: str, period: Period | None, day_first: bool | None
) -> list[Any]:
    """Each row's group or ``pd.Period``, or None if its cell is empty."""
    cells = _cells(table, column)
    texts = list(dict.fromkeys(str(cell) for cell in cells if cell is not None))
    if not texts:
        raise InputError(f"The column {column!r} of {table.name} is empty. Give --by another.")
    if period != "none" and (period or _are_dates(texts, column)):
        found: list[Any] = _periods(table, column, cells, period, day_first)
    else:
        found = _merged(cells)
    if (count := len(set(found))) > _MOST_GROUPS:
        raise InputError(
            f"The column {column!r} makes {count:,} groups, and the limit is {_MOST_GROUPS:,}. "
            "Give --by a column of categories or of dates written out, or a longer --period."
        )
    return found


def elapsed(groups: Sequence[Any]) -> list[int | None]:
    """For periods or years in order, how many have passed since the first. Otherwise None."""
    if all(isinstance(group, pd.Period) for group in groups):
        return [group.ordinal - groups[0].ordinal for group in groups]
    are_years = all(re.fullmatch(YEAR, str(group)) for group in groups)
    return [int(group) - int(groups[0]) if are_years else None for group in groups]


def _are_dates(texts: Sequence[str], column: str) -> bool:
    some = list(map(without_time, texts[:: 1 + len(texts) // _TRIED]))
    if all(map(UNIX.fullmatch, some)):  # Such numbers may also be identifiers.
        return bool(re.search("(?i)time|date|creat|utc", column))
    terms = (re.fullmatch(rf"{YEAR}[-/](\d\d)", text) for text in texts)
    if all(x and (int(x[1]) + 1) % 100 == int(x[2]) for x in terms):  # They are school years.
        return False
    return 2 * sum(bool(read_date(x, True) or read_date(x, False)) for x in some) > len(some)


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
    texts = [None if cell is None else without_time(str(cell)) for cell in cells]
    if period == "year":
        texts = [f"{x}-01" if x and re.fullmatch(YEAR, x) else x for x in texts]
    rows = {text: row for row, text in reversed([*enumerate(texts)]) if text is not None}
    if day_first is None:
        day_first = _is_day_first(table, rows)
    dates = {text: read_date(text, day_first) for text in rows}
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
    found = {row: x for text, row in rows.items() if (x := YEAR_LAST.fullmatch(text))}
    if found and _may_start_with_years([*found.values()]):
        raise InputError(
            f"{table.where(min(found))}: {found[min(found)][0]} may have the year first. If so, "
            "write the years with four digits. If not, say whether the day is first with "
            "--day-first True or False (day_first in Python)."
        )
    first, second = (sum(int(x[n]) > 12 for x in found.values()) for n in (1, 3))
    unclear = [row for row, x in found.items() if x[2] != "." and int(x[1]) != int(x[3])]
    if unclear and not (first or second):
        raise InputError(
            f"{table.where(min(unclear))}: {found[min(unclear)][0]} may have the day or the month "
            "first. Say which with --day-first True or False (day_first in Python)."
        )
    return first >= second


def _may_start_with_years(dates: Sequence[re.Match[str]]) -> bool:
    """Whether 25/03/04 may be in 2025: the first numbers vary little, or less than the last."""
    if not all(len(x[1]) == 2 and int(x[3]) <= 12 and 1 <= int(x[5] or 0) <= 31 for x in dates):
        return False
    first, last = ([int(x[n]) for x in dates] for n in (1, 5))
    return max(first) - min(first) <= max(max(last) - min(last), _FEW_YEARS)


def _shortest(days: Sequence[date]) -> str:
    """Dates that all start a week, a month or a quarter stand for those."""
    starts = {
        "week": all(day.weekday() == 0 for day in days),
        "month": all(day.day == 1 for day in days),
        "quarter": all(day.day == day.month % 3 == 1 for day in days),
    }
    names, finest = list(_FREQUENCIES), ["day", *filter(starts.get, starts)][-1]
    for name in names[names.index(finest) :]:
        first, last = (pd.Period(day, _FREQUENCIES[name]) for day in (min(days), max(days)))
        if last.ordinal - first.ordinal < _MOST_PERIODS:
            return name
    return "year"
