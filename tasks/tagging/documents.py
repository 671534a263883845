"""A row to tag, and entities that are given as offsets in its text."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

from ...data.formats.annotations import Annotated
from ...data.schemes import Span, find_spans, write_tags
from ...data.tokenizer import Tokens
from ..running_text import Running, RunningOptions, cuts_of


@dataclass(frozen=True, slots=True)
class Taggable(Running):
    """Its ``label`` is a tag for each token."""

    entities: Sequence[Span] | None = None  # in characters, if they were given so
    notes: Sequence[str] = ()  # one for each thing that reading it changed or left out
    types: frozenset[str] | None = None  # the entity types that its file annotates; None for all
    given: Sequence[str] = ()  # at prediction, the tags to keep, with ? for the others
    place: str = ""  # of the row that gave those

    def part(self, start: int, end: int) -> Self:
        tags = self.label and self.label[start:end]
        sentence = Running.part(self, start, end)
        return replace(sentence, label=tags, entities=None, given=self.given[start:end])


def from_marks(config: RunningOptions, text: str, given: Annotated) -> Taggable:
    """Its tokens and sentences are those of any text. So a score owes nothing to the answers."""
    tokens, notes = config.tokenize(text), [given.left_out] * bool(given.left_out)
    example = Taggable(tokens, text=text, cuts=cuts_of(config, tokens), notes=notes)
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
    spans = _apart(Span(*_covered(tokens, a, b), label) for a, b, label in entities)
    return replace(example, label=write_tags(spans, len(tokens), "bio"), entities=list(entities))


def sentences_to_learn(
    config: RunningOptions, example: Taggable, notes: Counter[str]
) -> Sequence[Taggable]:
    """An entity's end cuts a token, and no sentence ends within an entity."""
    notes.update(example.notes)
    if example.notes and example.label is None:
        return []
    if example.entities is not None:
        assert isinstance(example.tokens, Tokens)
        entities = _apart(example.entities)
        tokens = _cut(example.tokens, sorted({end for span in entities for end in span[:2]}))
        counts = {
            "entities left out: they overlap a longer or earlier one": len(example.entities)
            - len(entities),
            "tokens cut: an entity starts or ends within them": len(tokens) - len(example.tokens),
        }
        notes += Counter(counts)
        spans = [Span(*_covered(tokens, start, end), label) for start, end, label in entities]
        tags, cuts = write_tags(spans, len(tokens), "bio"), cuts_of(config, tokens)
        example = replace(example, tokens=tokens, label=tags, cuts=cuts, entities=None)
    if example.cuts and example.label and any(tag[1:2] == "-" for tag in example.label):
        inside = {i for span in find_spans(example.label) for i in range(span.start + 1, span.end)}
        example = replace(example, cuts=[cut for cut in example.cuts if cut not in inside])
    return replace(example, notes=()).pieces()


def _covered(tokens: Tokens, start: int, end: int) -> tuple[int, int]:
    """The tokens that overlap these characters."""
    first = bisect_right(tokens.offsets, start, key=lambda span: span[1])
    return first, bisect_left(tokens.offsets, end, key=lambda span: span[0])


def _apart(spans: Iterable[Span]) -> list[Span]:
    """Of spans that overlap, the longest is kept, and of equals the first."""
    kept, taken = [], set[int]()
    for span in sorted(spans, key=lambda span: (span.start - span.end, span.start)):
        if taken.isdisjoint(own := range(span.start, span.end)):
            kept.append(span)
            taken.update(own)
    return sorted(kept)


def _cut(tokens: Tokens, ends: Sequence[int]) -> Tokens:
    places: list[tuple[int, int]] = []
    for start, end in tokens.offsets:
        within = ends[bisect_right(ends, start) : bisect_left(ends, end)]
        places += pairwise([start, *within, end])
    return Tokens.at(tokens.text, places)
