"""Dates as people write them. Any time of day is ignored."""

import re
from datetime import UTC, date, datetime
from functools import cache
from typing import Any

YEAR = r"((?:1[6-9]|2[01])\d\d)"
UNIX = re.compile(r"(1\d{9})(?:\d{3}|\.\d+)?")
# A date in figures may have a weekday before it, and anything after it.
_WEEKDAY, _REST = r"(?:[^\W\d]{2,12}\.?,?\s+)?", r"(?:(?![-/.]?\d).*)?"
YEAR_LAST = re.compile(rf"{_WEEKDAY}(\d\d?)([-/.]) ?(\d\d?)\2 ?(?:{YEAR}|(\d\d)){_REST}")
_YEAR_FIRST = re.compile(
    rf"{_WEEKDAY}{YEAR}(?:(?:[-/.年년] ?(\d\d?)[-/.月월] ?(\d\d?)|(\d\d)(\d\d)){_REST}"
    r"|[-/年년] ?(\d\d?)[月월]?)"
)
_MONTH_YEAR = re.compile(rf"(\d\d?)[-/]{YEAR}")
_WEEK = re.compile(rf"(?i){YEAR}-?W(\d\d)")
_QUARTER = re.compile(rf"(?i){YEAR}[- ]?Q([1-4])|Q([1-4])[-/ ]{YEAR}")
_SHORT_YEAR = re.compile(r"^((?:\d\d?[- ])?[^\W\d]{3,9})-(\d\d)$")  # as Excel writes Mar-25
_WITH_NAME = re.compile(rf"(?=.*[^\W\d]{{3}}).*(?<!\d){YEAR}(?!\d)")
_CLOCK = re.compile(
    r"(?:\b(?:at|um|à|a las) )?\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?i:\s?[ap]\.?m\b\.?)?"
    r"(?:\s?(?:[A-Z]{1,3}T|UTC|Z|Uhr)\b)?(?:\s?[+-]\d\d:?\d\d)?"
)
_LONGEST = 60


def without_time(text: str) -> str:
    return _CLOCK.sub(" ", text).strip(" ,")


def read_date(text: str, day_first: bool) -> date | None:
    """The day, or the first one of a week, month or quarter. It is None if this is no date."""
    try:
        return _in_figures(text, day_first) or _in_words(text)
    except ValueError:
        return None


def _in_figures(text: str, day_first: bool) -> date | None:
    if found := _YEAR_FIRST.fullmatch(text):
        year, month, day = [*map(int, filter(None, found.groups())), 1][:3]
        return date(year, month, day)
    if found := YEAR_LAST.fullmatch(text):
        day, month = map(int, found.group(1, 3) if day_first else found.group(3, 1))
        is_version = not found[4] and found[2] == "." and len(found[1] + found[3]) < 4
        return None if is_version else date(_full_year(found[4] or found[5]), month, day)
    if found := _MONTH_YEAR.fullmatch(text):
        return date(int(found[2]), int(found[1]), 1)
    if found := _WEEK.fullmatch(text):
        return date.fromisocalendar(int(found[1]), int(found[2]), 1)
    if found := _QUARTER.fullmatch(text):
        return date(int(found[1] or found[4]), 3 * int(found[2] or found[3]) - 2, 1)
    found = UNIX.fullmatch(text)
    return datetime.fromtimestamp(int(found[1]), UTC).date() if found else None


def _in_words(text: str) -> date | None:
    """dateparser would guess the order of figures cell by cell, so it gets only named months."""
    text = _SHORT_YEAR.sub(lambda x: f"{x[1]} {_full_year(x[2])}", text)
    if len(text) > _LONGEST or not _WITH_NAME.match(text) or re.search(r"\d[-/.]\d+[-/.]\d", text):
        return None
    found = _parser().get_date_data(text).date_obj
    return found and found.date()


def _full_year(digits: str) -> int:
    return int(digits) if len(digits) > 2 else 1969 + (int(digits) - 69) % 100


@cache
def _parser() -> Any:
    from dateparser.date import DateDataParser  # It is slow to import.

    settings = {"PARSERS": ["absolute-time"], "REQUIRE_PARTS": ["month", "year"]}
    return DateDataParser(settings=settings | {"PREFER_DAY_OF_MONTH": "first"})
