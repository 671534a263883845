"""Rows of raw text, which taggers and parsers take a sentence at a time."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Self

from ..data.languages import language_code, sentence_starts
from ..data.options import PerCall
from ..data.tokenizer import Tokens
from .base import Example, Row, TokenOptions


@dataclass(frozen=True, kw_only=True)
class RunningOptions(TokenOptions):
    split_sentences: PerCall[bool] = True  # cut raw text into sentences; otherwise a row is one
    language: PerCall[str] = "en"  # whose rules find the ends of sentences; a code or a name

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "language", language_code(self.language))


@dataclass(frozen=True, slots=True)
class Running(Example):
    """An example that may hold several sentences. In raw text, ``tokens`` is a ``Tokens``."""

    cuts: Sequence[int] = ()  # the tokens that start its second sentence, its third and so on

    @property
    def size(self) -> int:
        return max(end - start for start, end in self.bounds())

    def bounds(self) -> list[tuple[int, int]]:
        return list(pairwise([0, *self.cuts, len(self.tokens)]))

    def part(self, start: int, end: int) -> Self:
        assert isinstance(self.tokens, Tokens)
        tokens, ids = self.tokens.part(start, end), self.ids[start:end]
        return replace(self, tokens=tokens, text=tokens.text, ids=ids, label=None, cuts=())

    def pieces(self) -> Sequence[Self]:
        return [self.part(*ends) for ends in self.bounds()] if self.cuts else [self]


def cuts_of(config: RunningOptions, tokens: Sequence[str]) -> list[int]:
    """The token indices at which later sentences start. Pre-tokenised input is not split."""
    if not (config.split_sentences and isinstance(tokens, Tokens)):
        return []
    starts = [start for start, _ in tokens.offsets]
    found = {bisect_left(starts, x) for x in sentence_starts(tokens.text, config.language)}
    return sorted(found - {0, len(tokens)})


def joined(example: Running, rows: Sequence[Row]) -> Row:
    """Concatenates the sentences' predictions, shifting spans and adding character offsets."""
    whole = {
        key: [x for row in rows for x in row[key]]
        for key, first in rows[0].items()
        if isinstance(first, list)
    }
    if "spans" in whole:
        starts = accumulate((len(row["tokens"]) for row in rows), initial=0)
        shifts = [start for row, start in zip(rows, starts, strict=False) for _ in row["spans"]]
        for span, shift in zip(whole["spans"], shifts, strict=True):
            span |= {"start": span["start"] + shift, "end": span["end"] + shift}
            if isinstance(example.tokens, Tokens):
                span |= placed(example.tokens, span["start"], span["end"])
    return rows[0] | whole


def placed(tokens: Tokens, start: int, end: int) -> Row:
    first, last = tokens.offsets[start][0], tokens.offsets[end - 1][1]
    return {"start_char": first, "end_char": last, "text": tokens.text[first:last]}
