"""Descriptions of predictions for the report to draw."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple, Self

_EXCERPT = 240  # characters
_LONGEST = 2000  # characters of a text that nothing is marked in

Mark = tuple[int, int, float, str]  # start, end, confidence and label


def excerpt(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _EXCERPT else f"{line[:_EXCERPT].rstrip()} …"


class Answer(NamedTuple):
    """A predicted value, which the report shades by its confidence."""

    text: object
    confidence: float
    label: str = ""


class Passage(NamedTuple):
    parts: Sequence[str | Answer]

    @classmethod
    def cut(cls, text: str) -> Self:
        return cls([text[:_LONGEST] + " …" * (len(text) > _LONGEST)])

    @classmethod
    def marked(cls, text: str, marks: Iterable[Mark]) -> Self:
        parts, done = list[str | Answer](), 0
        for start, end, confidence, label in marks:
            parts += [text[done:start], Answer(text[start:end], confidence, label)]
            done = end
        return cls([*parts, text[done:]])

    @classmethod
    def of_tokens(cls, tokens: Sequence[str], marks: Iterable[Mark]) -> Self:
        starts = list(accumulate((len(token) + 1 for token in tokens), initial=0))
        spans = ((starts[a], starts[b] - 1, sure, label) for a, b, sure, label in marks)
        return cls.marked(" ".join(tokens), spans)


class Grid(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[object]]


class Arrows(NamedTuple):
    """A dependency tree. An unsure arc is faint, and each word's relation lies below it."""

    words: Sequence[str]
    heads: Sequence[int]
    labels: Sequence[str]
    confidence: Sequence[float]


class Bars(NamedTuple):
    """A constituency tree, each span as a bar over its words. The outer come first."""

    words: Sequence[str]
    spans: Sequence[Mark]

    def levels(self) -> list[list[tuple[int, Answer | None]]]:
        """The rows of bars from the top down, as (width in words, label or None) cells."""
        depths, levels = [0] * len(self.words), list[list[tuple[int, Answer | None]]]()
        for start, end, confidence, label in self.spans:
            depth = max(depths[start:end])
            depths[start:end] = [depth + 1] * (end - start)
            levels += [[]] * (depth == len(levels))
            if gap := start - sum(width for width, _ in levels[depth]):
                levels[depth].append((gap, None))
            levels[depth].append((end - start, Answer(label, confidence)))
        return levels


Picture = Answer | Passage | Grid | Arrows | Bars
