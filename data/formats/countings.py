"""Converting annotation tools' offsets, in UTF-16 units or graphemes, to code points."""

import logging
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

import regex

from ..errors import InputError
from ..tables import Table
from ..tokenizer import offsets

# doccano's grapheme rules predate the one that makes an Indic conjunct a single grapheme.
_CONJUNCT = regex.compile(r"(?V1)(?<=\p{InCB=Linker}\p{InCB=Extend}*)(?=\p{InCB=Consonant})")
_log = logging.getLogger(__name__)


class Mark(NamedTuple):
    start: int
    end: int
    label: str
    quoted: str | None = None  # its text, if the tool repeats that


Counting = Callable[[str], list[int]]  # maps a text to the tool's offset at each code point


def _by_width(width: Callable[[str, str], int]) -> Counting:
    """Build a ``Counting`` from ``width(previous, character)``."""
    return lambda text: list(accumulate(map(width, f" {text}", text), initial=0))


def in_graphemes(text: str) -> list[int]:
    graphemes = (own for part in _CONJUNCT.split(text) for own in regex.findall(r"\X", part))
    return [0, *(count for count, own in enumerate(graphemes, 1) for _ in own)]


in_utf16 = _by_width(lambda _, x: 1 + (x > "\uffff"))
_CODE_POINTS, _UTF_16 = "code points", "UTF-16 units"
_COUNTINGS: dict[str, Counting] = {
    _CODE_POINTS: lambda text: list(range(len(text) + 1)),
    _UTF_16: in_utf16,
    "code points, with CR LF as one": _by_width(lambda before, x: before + x != "\r\n"),
    "UTF-16 units, with CR LF as one": _by_width(lambda b, x: (b + x != "\r\n") + (x > "\uffff")),
    "graphemes": in_graphemes,
}


class _Reading(NamedTuple):
    """A row's spans, with their offsets interpreted in one unit."""

    marks: list[Mark]
    fits: list[int]  # how many of each one's ends are a token's, or -10 if it cannot be there
    whole: list[bool]  # whether each is whole tokens, once spaces at its ends are trimmed


def in_code_points(table: Table, rows: Sequence[list[Mark]]) -> list[list[Mark]]:
    """Convert spans to code points, using the one unit that best fits the whole file's tokens."""
    texts = table.texts("text")
    odd = [i for i, x in enumerate(texts) if rows[i] and (not x.isascii() or "\r\n" in x)]
    readings = {i: _readings(texts[i], rows[i]) for i in odd}
    # Where tokens cannot tell, as in Chinese, doccano's own export is known by this column.
    usual = _UTF_16 if table.find("Comments") is not None else _CODE_POINTS

    def merit(name: str) -> tuple[int, int, bool]:
        breaks = sum(
            "\n" in texts[i][x.start : x.end] for i in odd for x in readings[i][name].marks
        )
        return sum(sum(own[name].fits) for own in readings.values()), -breaks, name == usual

    best = max(_COUNTINGS, key=merit)
    for row, own in readings.items():
        others = [name for name, reading in own.items() if set(reading.fits) == {2}]
        if others and not all(own[best].whole):
            raise InputError(
                f"{table.where(row)}: these offsets count {others[0]}, but other rows' count "
                f"{best}. Export the whole file from one tool and project, or convert its offsets."
            )
    found = [readings[i][best].marks if i in readings else x for i, x in enumerate(rows)]
    for row, (text, given) in enumerate(zip(texts, rows, strict=True)):
        for mark in (x for x, y in zip(given, found[row], strict=True) if not _holds(text, y)):
            said = f"is {mark.quoted!r}" if mark.quoted else f"is a {mark.label}"
            raise InputError(
                f"{table.where(row)}: the entity at {mark.start} to {mark.end} {said}, but the "
                f"text, of {len(text)} characters, has {text[mark.start : mark.end][:60]!r} "
                "there. Export the texts as they were annotated."
            )
    _refuse_shifted(table, texts, {row: own[best] for row, own in readings.items()})
    if any(found[row] != rows[row] for row in odd):
        _log.warning("%s: its offsets count %s, and are read so.", table.name, best)
    return found


def _readings(text: str, marks: list[Mark]) -> dict[str, _Reading]:
    spans = offsets(text)
    starts, ends = {start for start, _ in spans}, {end for _, end in spans}

    def fit(start: int, end: int) -> int:
        return (start in starts) + (end in ends)

    def read(counting: Counting) -> _Reading:
        places = {count: place for place, count in enumerate(counting(text))}
        own = [x._replace(start=places.get(x.start, -1), end=places.get(x.end, -1)) for x in marks]
        fits = [fit(*x[:2]) if _holds(text, x) else -10 for x in own]
        whole = [a >= 0 and fit(*_trimmed(text, x)) == 2 for x, a in zip(own, fits, strict=True)]
        return _Reading(own, fits, whole)

    return {name: read(counting) for name, counting in _COUNTINGS.items()}


def _trimmed(text: str, mark: Mark) -> tuple[int, int]:
    part = text[mark.start : mark.end]
    return mark.end - len(part.lstrip()), mark.start + len(part.rstrip())


def _refuse_shifted(table: Table, texts: list[str], readings: dict[int, _Reading]) -> None:
    """Raise if the offsets seem to use an unknown unit, in which case most spans after a non-ASCII
    character miss token boundaries at both ends."""
    late = [
        (row, mark, fit or whole)
        for row, reading in readings.items()
        for mark, fit, whole in zip(*reading, strict=True)
        if not (mark.quoted or texts[row][: mark.start].isascii())
    ]
    if 2 * len(shifted := [x for x in late if not x[2]]) > len(late):
        row, mark, _ = shifted[0]
        raise InputError(
            f"{table.where(row)}: the {mark.label} would be {texts[row][mark.start : mark.end]!r}. "
            "The offsets fit the words neither as code points, UTF-16 units nor graphemes. Convert "
            "them to code points."
        )


def _holds(text: str, mark: Mark) -> bool:
    def squeezed(part: str) -> str:  # Label Studio writes a line's end as \n.
        return "".join(part.replace("\\n", "").split())

    within = 0 <= mark.start <= mark.end <= len(text)
    return within and (
        not mark.quoted or squeezed(mark.quoted) == squeezed(text[mark.start : mark.end])
    )
