"""A row to tag, and entities that are given as offsets in its text."""

import logging
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

from ...data.formats.annotations import Annotated
from ...data.schemes import Span, find_spans, outermost, uncrossed, write_tags
from ...data.tokenizer import Tokens
from ..running_text import Running, RunningOptions, cuts_of

_NAMED = 10  # of each kind of entity that is left out
_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Taggable(Running):
    """Its ``label`` is a tag for each token. Where entities nest, those are of the outermost."""

    entities: Sequence[Span] | None = None  # in characters, if they were given so
    broken: Sequence[Span] = ()  # the discontinuous ones, which no model finds
    inner: Sequence[Span] = ()  # in tokens, the entities within others that a model learns
    notes: Sequence[str] = ()  # one for each thing that reading it changed or left out
    types: frozenset[str] | None = None  # the entity types that its file annotates; None for all
    given: Sequence[str] = ()  # at prediction, the tags to keep, with ? for the others
    place: str = ""  # of its row

    def part(self, start: int, end: int) -> Self:
        def within(spans: Sequence[Span]) -> list[Span]:
            return [Span(a - start, b - start, x) for a, b, x in spans if start <= a < b <= end]

        reports = (
            x._replace(answer=x.answer[start:end], inner=within(x.inner)) for x in self.reports
        )
        return replace(
            Running.part(self, start, end),
            label=self.label and self.label[start:end],
            entities=None,
            inner=within(self.inner),
            given=self.given[start:end],
            reports=tuple(reports),
        )

    def uncut(self, taggings: Iterable[Sequence[str]]) -> Self:
        """With no end of a sentence within an entity of these."""
        own = (x for x in taggings if self.cuts and any(tag[1:2] == "-" for tag in x))
        inside = {i for x in own for start, end, _ in find_spans(x) for i in range(start + 1, end)}
        return replace(self, cuts=[cut for cut in self.cuts if cut not in inside])


def from_marks(config: RunningOptions, text: str, given: Annotated, place: str) -> Taggable:
    """Its tokens and sentences are those of any text. So a score owes nothing to the answers."""
    tokens, notes = config.tokenize(text), [given.left_out] * bool(given.left_out)
    example = Taggable(tokens, text=text, cuts=cuts_of(config, tokens), notes=notes, place=place)
    if given.marks is None or not tokens:
        return example
    notes += ["answers of other annotators, or rejected entities, left out"] * given.passed_over
    notes += ["entities left out: they have no label"] * given.nameless
    entities = dict[Span, None]()
    for start, end, label, _ in given.marks:
        first, last = _covered(tokens, start, end)
        if first >= last or start == end:
            notes.append("entities left out: they hold no token")
            continue
        span = Span(
            max(start, tokens.offsets[first][0]), min(end, tokens.offsets[last - 1][1]), label
        )
        notes += ["entities changed: spaces at their ends were trimmed"] * (
            span[:2] != (start, end)
        )
        notes += ["entities left out: they repeat another"] * (span in entities)
        entities[span] = None
    tags = write_tags(outermost(_in_tokens(tokens, entities)), len(tokens), "bio")
    broken = [Span(*mark[:3]) for mark in given.broken]
    return replace(example, label=tags, entities=list(entities), broken=broken)


def sentences_to_learn(
    config: RunningOptions, example: Taggable, notes: Counter[str], nested: bool
) -> Sequence[Taggable]:
    """An entity's end cuts a token, and no sentence ends within an entity."""
    notes.update(example.notes)
    if example.notes and example.label is None:
        return []
    if example.entities is not None:
        kept = (uncrossed if nested else outermost)(example.entities)
        ends = sorted({end for span in kept for end in span[:2]})
        example = in_layers(cut_at(config, example, ends, notes), kept, notes)
    return replace(example, notes=()).uncut([example.label or ()]).pieces()


def in_layers(example: Taggable, entities: Sequence[Span], notes: Counter[str]) -> Taggable:
    """With tags and inner entities in place of offsets. Its other entities are counted and named.

    :param entities: those of its own to keep, if they cross no other in its tokens.
    """
    assert isinstance(example.tokens, Tokens)
    placed = dict(zip(_in_tokens(example.tokens, entities), entities, strict=True))
    spans = uncrossed(placed)
    outer, kept = outermost(spans), {placed[span] for span in spans}
    others = [span for span in example.entities or () if span not in kept]
    whole = set(uncrossed(example.entities or ())) if others else ()
    reasons = [(span, "they are discontinuous") for span in example.broken]
    for span in others:
        inside = "they lie within another, which only the recipe tagger can learn"
        crossing = "they cross another, or have the same ends"
        reasons.append((span, inside if span in whole and span not in entities else crossing))
    for span, reason in reasons:
        notes[note := f"entities left out: {reason}"] += 1
        if notes[note] <= _NAMED:
            text = example.text[span.start : span.end][:80]
            _log.warning("%s: %r (%s) is one of the %s.", example.place, text, span.label, note)
    tags, inner = write_tags(outer, len(example), "bio"), sorted(set(spans) - set(outer))
    return replace(example, label=tags, inner=inner, entities=None, broken=())


def _in_tokens(tokens: Tokens, entities: Iterable[Span]) -> list[Span]:
    return [Span(*_covered(tokens, start, end), label) for start, end, label in entities]


def _covered(tokens: Tokens, start: int, end: int) -> tuple[int, int]:
    """The tokens that overlap these characters."""
    first = bisect_right(tokens.offsets, start, key=lambda span: span[1])
    return first, bisect_left(tokens.offsets, end, key=lambda span: span[0])


def cut_at(
    config: RunningOptions, example: Taggable, ends: Sequence[int], notes: Counter[str]
) -> Taggable:
    """With its tokens cut at these characters. Its tags then have to be made again."""
    assert isinstance(example.tokens, Tokens)
    places: list[tuple[int, int]] = []
    for start, end in example.tokens.offsets:
        within = ends[bisect_right(ends, start) : bisect_left(ends, end)]
        places += pairwise([start, *within, end])
    if len(places) == len(example):
        return example
    notes["tokens cut: an entity starts or ends within them"] += len(places) - len(example)
    tokens = Tokens.at(example.tokens.text, places)
    return replace(example, tokens=tokens, cuts=cuts_of(config, tokens))
