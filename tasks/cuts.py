"""Warnings about predictions that a length limit has truncated."""

import logging
from collections import Counter
from collections.abc import Iterable

from .base import Row

TRUNCATED = "reached the limit on the output's length, and are cut short"
_log = logging.getLogger(__name__)


def truncations(rows: Iterable[Row]) -> Counter[str]:
    return Counter(TRUNCATED for row in rows if row.get("truncated"))


def warn_of_cuts(cuts: Counter[str], total: int) -> None:
    for statement, count in cuts.items():
        _log.warning("%d of %d rows %s.", count, total, statement)
