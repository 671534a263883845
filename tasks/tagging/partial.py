"""Tagging from files that each annotate some entity types, or some tokens."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ...data import InputError, Table, schemes
from ..base import Example
from .documents import Taggable
from .tokens import Comparison, Sentences, TaggingOptions, TokenTask

UNKNOWN_TAG = "?"


@dataclass(frozen=True, kw_only=True)
class PartialOptions(TaggingOptions):
    rename: str = ""  # entity types that files spell differently, as Gene=GENE,Drug=Chemical
    pool: bool = False  # for comparison: read O as ruling out every type, annotated or not

    def __post_init__(self) -> None:
        super().__post_init__()
        self.renamed()

    def renamed(self) -> dict[str, str]:
        pairs = [[x.strip() for x in part.split("=")] for part in self.rename.split(",") if part]
        if any(len(pair) != 2 or not all(pair) for pair in pairs):
            raise InputError(f"rename (--rename) is {self.rename!r}; write OLD=NEW,OLD=NEW.")
        return {pair[0]: pair[1] for pair in pairs}


@dataclass(frozen=True)
class PartialSentences(Sentences):
    allowed: Tensor | None = None  # [B, N, C]; true throughout the padding


@dataclass(frozen=True, kw_only=True)
class _Several(Table):
    parts: Sequence[Table]


class PartialTagging(TokenTask[PartialOptions, PartialSentences]):
    """A file annotates the types that occur in it, and is scored on those alone."""

    name = "partial-tagging"
    takes_several = True
    unknown_tag = UNKNOWN_TAG

    @classmethod
    def combine(cls, tables: Sequence[Table]) -> Table:
        frame = pd.concat([table.frame for table in tables], ignore_index=True)
        return _Several(frame, ", ".join(table.name for table in tables), parts=tables)

    @classmethod
    def parse(cls, config: PartialOptions, table: Table, labels: bool) -> list[Example]:
        if isinstance(table, _Several):
            parts = [cls.parse(config, part, labels) for part in table.parts]
            _check_kinds(table.parts, parts)
            return [example for part in parts for example in part]
        examples, names = super().parse(config, table, labels), config.renamed()

        def renamed(tag: str) -> str:
            return tag[:2] + names.get(tag[2:], tag[2:]) if schemes.is_span_tag(tag) else tag

        taggings = [e.label and [renamed(tag) for tag in e.label] for e in examples]
        tags = {tag for tagging in taggings for tag in tagging or ()}
        # A file with no entity at all would otherwise rule out nothing.
        types = frozenset(tag[2:] for tag in tags - {"O", UNKNOWN_TAG}) or None
        for row, (example, tagging) in enumerate(zip(examples, taggings, strict=True)):
            own = example.entities
            own = own and [span._replace(label=names.get(span.label, span.label)) for span in own]
            examples[row] = replace(example, label=tagging, types=types, entities=own)
        return examples

    def collate(self, examples: Sequence[Taggable]) -> PartialSentences:
        text = self.spelled(examples, self.characters)
        if any(example.label is None for example in examples):
            return PartialSentences(text, None)
        allowed = np.ones((*text.real.shape, len(self.tags)), bool)
        for row, example in enumerate(examples):
            allowed[row, : len(example)] = allowed_tags(
                self, example.label, None if self.config.pool else example.types
            )
        return PartialSentences(text, None, torch.from_numpy(allowed).to(self.config.device))

    def compared(self, example: Taggable, tags: list[str]) -> Comparison:
        """Tokens tagged ``?`` do not count, nor do spans that hold or may run into one."""
        given, true, own = example.label, list[schemes.Span](), list[schemes.Span]()
        unsure = {i for i, tag in enumerate(given) if tag == UNKNOWN_TAG}
        if self.scheme:
            self._require_entities([[tag for tag in given if tag != UNKNOWN_TAG]])
            true = schemes.find_spans(_filled(given, "O"))
            unsure |= {i for s in true if _open_ends(s, given) for i in range(s.start, s.end)}
            own = [s for s in schemes.find_spans(tags) if s.label in (example.types or [s.label])]
            given, tags = (schemes.write_tags(s, len(given), self.scheme) for s in (true, own))
        true, own = (
            [s for s in x if unsure.isdisjoint(range(s.start, s.end))] for x in (true, own)
        )
        pairs = enumerate(zip(given, tags, strict=True))
        return Comparison(true, own, {i: pair for i, pair in pairs if i not in unsure})

    def identity(self, example: Taggable) -> tuple[object, ...]:
        return super().identity(example), sorted(example.types or ())

    @classmethod
    def fit(cls, config: PartialOptions, examples: Sequence[Example]) -> Self:
        known = [e.label and [tag for tag in e.label if tag != UNKNOWN_TAG] for e in examples]
        pairs = zip(examples, known, strict=True)
        return super().fit(config, [replace(e, label=tags) for e, tags in pairs])


def allowed_tags(
    task: TokenTask[Any, Any], given: Sequence[str], types: frozenset[str] | None = None
) -> np.ndarray:
    """``[N, C]``: the tags that each token may have. An O rules out ``types``, or else all."""
    known = np.array([tag != UNKNOWN_TAG for tag in given])
    filled = _filled(given, task.tags[0])
    allowed = np.eye(len(task.tags), dtype=bool)[task.numbered(filled)]
    if task.scheme:
        if types is not None:
            others = [tag != "O" and tag[2:] not in types for tag in task.tags]
            allowed[allowed[:, 0]] |= np.array(others)
        for span in schemes.find_spans(filled):
            for place, tags in _open_ends(span, given).items():
                allowed[place] = [tag in tags for tag in task.tags]
    return allowed | ~known[:, None]


def _filled(tags: Sequence[str], filler: str) -> list[str]:
    return [filler if tag == UNKNOWN_TAG else tag for tag in tags]


def _open_ends(span: schemes.Span, given: Sequence[str]) -> dict[int, set[str]]:
    """The IOBES tags possible at each end of a span that may run on into a ``?``."""
    first, last = span.start, span.end - 1
    before = first > 0 and given[first - 1] == UNKNOWN_TAG and given[first][0] in "IEL"
    after = span.end < len(given) and given[span.end] == UNKNOWN_TAG and given[last][0] in "BI"
    suffix, ends = f"-{span.label}" if span.label else "", {}
    for place in {first, last} if before or after else ():
        starts = {place == first} | ({False} if before else set())
        stops = {place == last} | ({False} if after else set())
        ends[place] = {"IEBS"[2 * a + b] + suffix for a in starts for b in stops}
    return ends


def _check_kinds(tables: Sequence[Table], parts: Sequence[Sequence[Example]]) -> None:
    kinds = {}
    for table, examples in zip(tables, parts, strict=True):
        if tags := {tag for e in examples for tag in e.label or ()} - {UNKNOWN_TAG}:
            kinds[all(map(schemes.is_span_tag, tags))] = table.name
    if len(kinds) == 2:
        raise InputError(
            f"{kinds[True]} marks entities, but {kinds[False]} has other tags. Give files of one "
            "kind, or check --tag-column."
        )
