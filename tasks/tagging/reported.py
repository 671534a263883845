"""Tags from annotators and rules, and entities within entities."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from ...data import InputError, Table, Text, schemes
from ...data.formats.annotations import marks_columns, with_text
from ...data.formats.cells import as_item
from ...data.rules import Match, Rule
from ...data.schemes import Span
from ...data.tagging.features import commonest_features
from ...data.tokenizer import normalize
from ..base import Example, Examples, Report, Row, Schema, Source
from ..reports import Reporting, Reports, is_witnessed
from .documents import Taggable, cut_at, in_layers
from .output import spans_of
from .partial import PartialSentences
from .tokens import FeatureOptions, Sentences, Tagging, TaggingOptions

_MOST_LISTED = 20_000  # features
_ACRONYM = 4  # A name in capitals with at most this many characters matches only capitals.


@dataclass(frozen=True)
class ReportedSentences(PartialSentences):
    """Where entities nest, ``tags`` is a value of the model's distribution over those."""

    reports: Reports | None = None
    # [B, sources of rules, N]: 1 + 4 * a match's feature + its place as B, I, E or S. The next
    # number is no match, and 0 says nothing.
    matches: Tensor | None = None


class ReportedTagging(Reporting[TaggingOptions, Sentences], Tagging):
    """If entities nest, the schema has the length of the "longest"."""

    learns_nested = True

    @classmethod
    def fit(cls, config: TaggingOptions, examples: Sequence[Any]) -> Self:
        """Nothing trains on untagged text, so it adds no word."""
        tagged = [e for e in examples if e.label is not None]
        inner = {f"B-{span.label}" for e in tagged for span in e.inner}
        task = super().fit(config, [*tagged, *(Taggable((), [tag]) for tag in sorted(inner))])
        if inner:
            spans = (span for e in tagged for span in schemes.find_spans(e.label))
            task.schema["longest"] = max(end - start for start, end, _ in spans)
        return task

    def with_schema(self, more: Schema) -> Self:
        """The linear CRF also gets the features of the rules' phrases."""
        if more.get("rules") and "features" in self.schema:
            phrases = (pattern for pattern, _, is_regex, _ in more["rules"] if not is_regex)
            theirs = commonest_features(
                chain.from_iterable(map(self.config.tokenize, phrases)), _MOST_LISTED
            )
            more = more | {"features": list(dict.fromkeys(self.schema["features"] + theirs))}
        return super().with_schema(more)

    @property
    def source_labels(self) -> list[Any]:
        return [None, *(tag[2:] for tag in self.tags[1::4])] if self.scheme else self.tags

    def marks(self, answer: Any) -> Iterable[Any]:
        return schemes.find_spans(answer) if self.scheme else enumerate(answer)

    def spoken(self, example: Any, report: Report) -> str:
        if not self.scheme:
            return super().spoken(example, report)
        spans = sorted([*self.marks(report.answer), *report.inner])
        return "; ".join(f"{' '.join(example.tokens[a:b])} ({label})" for a, b, label in spans)

    @staticmethod
    def says_something(answer: Any) -> bool:
        return any(tag != "O" for tag in answer)

    @classmethod
    def as_whole(cls, example: Any, notes: Counter[str]) -> Any:
        if example.entities is not None:
            example = in_layers(example, example.entities, notes)
        return example.uncut(_taggings(example))

    @classmethod
    def answer_columns(cls, config: TaggingOptions, table: Table) -> list[str]:
        marks = marks_columns(with_text(table), config.tag_column)
        return marks or [cls.tags_column(config, table)]

    @classmethod
    def has_answers(cls, config: TaggingOptions, table: Table) -> bool:
        named = config.tag_column or marks_columns(with_text(table), None)
        return bool(named) or super().has_answers(config, table)

    @classmethod
    def rules_answers(cls, config: Any, example: Example, matches: Sequence[Match]) -> list[str]:
        return schemes.write_tags(_found(example.tokens, matches), len(example), "bio")

    @classmethod
    def respelled(cls, config: Any, rules: list[Rule], examples: Examples) -> list[Rule]:
        tags = {tag for e in examples for own in _taggings(e) for tag in own}
        for tag in sorted(tag for tag in tags if not schemes.is_span_tag(tag)):
            raise InputError(
                f"Rules mark entities, but the tag {tag!r} marks none. Leave them out."
            )
        types = {normalize(tag[2:]): tag[2:] for tag in sorted(tags, reverse=True)}
        names = (str(rule.label) for rule in rules)
        bare = (x[2:] if x[1:2] == "-" and schemes.is_span_tag(x) else x for x in names)
        own = (types.setdefault(normalize(name), name) for name in bare)
        return [rule._replace(label=label) for rule, label in zip(rules, own, strict=True)]

    def from_phrase(self, rule: Rule) -> Example | None:
        tokens = self.config.tokenize(rule.pattern)
        tags = schemes.write_tags(
            [Span(0, len(tokens), rule.label)], len(tokens), self.scheme or "bio"
        )
        return Taggable(tokens, tags, tokens.text, trust=1.0) if rule.label != "O" else None

    @classmethod
    def aligned(
        cls, config: Any, examples: Examples, annotators: Sequence[str | None], notes: Counter[str]
    ) -> Examples:
        """A token is cut where a trusted row's entity ends, or where half of the annotators' do."""
        marked = [x for x in zip(examples, annotators, strict=True) if x[0].entities is not None]
        votes = Counter[int]()
        for example, name in marked:
            ends = {end for span in example.entities for end in span[:2]}
            votes.update(dict.fromkeys(ends, 1 if name else len(marked)))
        if not (agreed := sorted(end for end, count in votes.items() if 2 * count >= len(marked))):
            return examples
        first = cut_at(config, examples[0], agreed, notes)
        return [replace(e, tokens=first.tokens, cuts=first.cuts) for e in examples]

    @classmethod
    def as_report(cls, example: Any, source: Source, place: str, notes: Counter[str]) -> Report:
        """Its entities take in whole tokens."""
        notes.update(example.notes)
        if example.entities is not None:
            example = in_layers(example, example.entities, notes)
        return Report(source, example.label, place, example.inner)

    @classmethod
    def with_reports(cls, example: Any, reports: Sequence[Report], trusted: Report | None) -> Any:
        if not reports and trusted:  # It keeps its offsets, as it would with no annotators.
            return replace(example, notes=())
        example = super().with_reports(example, reports, trusted)
        inner = trusted.inner if trusted else ()
        example = replace(example, inner=inner, entities=None, broken=(), notes=())
        return example.uncut(_taggings(example))

    @classmethod
    def fit_to_all(cls, config: Any, examples: Examples) -> Self:
        assert isinstance(config, FeatureOptions)
        texts = [replace(e, label=next(iter(_taggings(e)), None)) for e in examples]
        others = [Taggable((), own) for e in examples for own in _taggings(e)[1:]]
        inner = {f"B-{x.label}" for e in examples for own in e.reports for x in own.inner}
        others += [Taggable((), [tag]) for tag in sorted(inner)]
        return cls.fit(replace(config, feature_share=0.5, device="cpu"), texts + others)

    def settled(self, example: Any, row: Row) -> Example:
        inner = sorted({*spans_of(row)} - {*schemes.outermost(spans_of(row))})
        tags = list(map(as_item, row["prediction"]))
        return replace(example, label=tags, inner=inner, trust=1.0)

    def numbered_answers(self, reports: Sequence[Report]) -> tuple[Tensor, Tensor]:
        """For entities, as ``Marks`` has them; and otherwise each tag as a one-hot vector."""
        numbers = {label: number for number, label in enumerate(self.source_labels, 1)}
        rows = [[0 if self.scheme else numbers.get(tag, 0) for tag in x.answer] for x in reports]
        for row, report in zip(rows, reports if self.scheme else (), strict=False):
            for start, end, label in schemes.find_spans(report.answer):
                if label in numbers:
                    row[start:end] = [numbers[label], *[1] * (end - start - 1)]
        answers = Text.of(rows, len(numbers) + 1)
        if self.scheme:
            return answers.ids, answers.real
        return F.one_hot(answers.ids, len(numbers) + 1)[..., 1:].float(), answers.ids > 0

    def identity(self, example: Any) -> tuple[object, ...]:
        return *super().identity(example), *(example.inner if example.trust is None else ())

    def collate(self, examples: Sequence[Any]) -> ReportedSentences:
        plain = self.sentences(examples)
        shape, tags = plain.text.real.shape, plain.tags
        if tags is not None and "longest" in self.schema:
            tags = self._entities(examples, nested_width(shape[1])).to(tags.device)
        matches = self._matched(examples, shape[1]).to(self.config.device) if self.rules else None
        return ReportedSentences(plain.text, tags, None, self.unsettled(examples), matches)

    def _entities(self, examples: Sequence[Taggable], width: int) -> Tensor:
        """The outermost and the inner ones, by first token, length - 1 and type."""
        numbers = {label: number for number, label in enumerate(self.source_labels[1:])}
        found = torch.zeros(
            len(examples), 2, width, min(self.schema["longest"], width), len(numbers)
        )
        for row, example in enumerate(examples):
            for side, spans in enumerate([schemes.find_spans(example.label), example.inner]):
                for start, end, label in spans:
                    if end - start > found.size(3) or label not in numbers:
                        raise InputError(
                            f"Training never saw a {label} of {end - start} tokens or more. Leave "
                            "its sentence out."
                        )
                    found[row, side, start, end - start - 1, numbers[label]] = 1
        return found.flatten(1)

    def _matched(self, examples: Sequence[Example], width: int) -> Tensor:
        names = {name: n for n, name in enumerate(dict.fromkeys(x for x, _ in self.features))}
        found = torch.zeros(len(examples), len(names), width, dtype=torch.long).numpy()
        for row, example in enumerate(examples):
            if is_witnessed(example) or example.trust is None:  # Else it shows few of the gaps.
                found[row] = 1 + 4 * len(self.features)
            matches = self.matches(example)
            for name in {match.rule.source for match in matches}:
                own = [match for match in matches if match.rule.source == name]
                for start, end, label in _found(example.tokens, own):
                    places = [0, *[1] * (end - start - 2), 2] if end - start > 1 else [3]
                    found[row, names[name], start:end] = places
                    found[row, names[name], start:end] += 1 + 4 * self.features[name, label]
        return torch.from_numpy(found)


def nested_width(width: int) -> int:
    """A batch's width in a value of nested entities. Each different one has to be traced."""
    step = 8 * (1 + width // 64)
    return -(-width // step) * step


def _taggings(example: Example) -> list[Sequence[str]]:
    return [x for x in (example.label, *(x.answer for x in example.reports)) if x is not None]


def _found(tokens: Sequence[str], matches: Sequence[Match]) -> list[Span]:
    """The longest of those that overlap. One whose label is O hides the shorter ones."""

    def fits(start: int, end: int, rule: Rule) -> bool:
        is_acronym = not rule.regex and len(rule.pattern) <= _ACRONYM and rule.pattern.isupper()
        return not is_acronym or "".join(tokens[start:end]).isupper()

    spans = (Span(x.start, x.end, x.rule.label) for x in matches if fits(*x))
    return [span for span in schemes.outermost(spans) if span.label != "O"]
