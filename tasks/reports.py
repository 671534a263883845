"""Tasks whose labels may come from annotators who disagree, and from rules."""

import logging
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import pandas as pd
import torch
from torch import Tensor

from ..data import InputError, Table
from ..data.formats.annotators import NAMING, by_annotator
from ..data.rules import Match, Matcher, Rule
from .base import B, C, Example, Examples, Report, Row, Schema, Source
from .task import Task

_MOST_SOURCES = 100  # of rules
_MOST_PHRASES = 20
_REMEMBERED = 50_000  # texts' matches
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reports:
    """What the sources say of a batch. Each of the R reports is one source's, on one row."""

    rows: Tensor  # [R]
    sources: Tensor  # [R]
    answers: Tensor  # [R, ...]
    real: Tensor  # [R] or [R, N]: false in padding, and for an answer that counts for nothing


class Distinct(NamedTuple):
    """A table's distinct texts, in order."""

    examples: list[Example]  # with the annotators' reports, and any trusted label
    rows: list[list[int]]  # each one's rows in the table
    repeats: list[Example]  # later trusted rows of those texts


def is_witnessed(example: Example) -> bool:
    """Whether its label is trusted or rests on an annotator, and not on rules alone."""
    trusted = example.label is not None and example.trust is None
    return trusted or any(report.is_annotated for report in example.reports)


class Reporting(Task[C, B]):
    """The schema may have "rules", and "sources" with their "names" and what training counted."""

    def __init__(self, config: C, schema: Schema) -> None:
        super().__init__(config, schema)
        self.rules = [Rule(*rule) for rule in schema.get("rules", ())]
        self.sources = [Source(*x) for x in schema.get("sources", {}).get("names", ())]
        # A source of rules and one of its labels make a feature.
        self.features = {x: n for n, x in enumerate({(x.source, x.label): 0 for x in self.rules})}
        self._matcher, self._matches = Matcher(self.rules), dict[Hashable, list[Match]]()

    @classmethod
    def answer_columns(cls, config: C, table: Table) -> list[str]:
        """The names of those that may hold labels."""
        raise NotImplementedError

    @classmethod
    def rules_answers(cls, config: C, example: Example, matches: Sequence[Match]) -> Any:
        """The answer of a source of rules that has these matches."""
        raise NotImplementedError

    @classmethod
    def respelled(cls, config: C, rules: list[Rule], examples: Examples) -> list[Rule]:
        """The rules, with their labels as the examples spell them."""
        raise NotImplementedError

    @classmethod
    def fit_to_all(cls, config: C, examples: Examples) -> Self:
        """A task on the CPU that knows every label that any source has given."""
        raise NotImplementedError

    @property
    def source_labels(self) -> list[Any]:
        """The labels that the sources' error rates are kept by."""
        raise NotImplementedError

    def marks(self, answer: Any) -> Iterable[Any]:
        """What an answer says, as tuples that each end with one of ``source_labels``."""
        raise NotImplementedError

    def spoken(self, example: Any, report: Report) -> str:
        return ", ".join(str(mark[-1]) for mark in self.marks(report.answer))

    def settled(self, example: Any, row: Row) -> Example:
        """The example, with the label of its consensus ``row``."""
        raise NotImplementedError

    def numbered_answers(self, reports: Sequence[Report]) -> tuple[Tensor, Tensor]:
        """A ``Reports``'s answers, and which of them are real."""
        raise NotImplementedError

    @classmethod
    def provisional(cls, config: C, examples: Examples, rules: Sequence[Rule]) -> Self:
        """The task under which the consensus is found."""
        answers = (x.answer for e in examples for x in e.reports)
        if all(e.label is None for e in examples) and not any(map(cls.says_something, answers)):
            raise InputError(
                "Nothing is labelled or marked, and no rule matches any text."
                " Label some rows, or check any rules."
            )
        task = cls.fit_to_all(config, examples)
        return cls(task.config, task.schema | {"rules": rules})

    @staticmethod
    def says_something(answer: Any) -> bool:
        return answer != ()

    def _labels_of(self, answers: Iterable[Any]) -> set[Any]:
        return {mark[-1] for answer in answers if answer is not None for mark in self.marks(answer)}

    def unmatched(self, settled: Examples) -> list[Example]:
        """If no text has matched a label of the rules, some of its phrases serve as texts."""
        heard = self._labels_of(x.answer for e in settled for x in e.reports)
        learned, found = self._labels_of(e.label for e in settled), list[Example]()
        for label in dict.fromkeys(x.label for x in self.rules if x.label not in learned):
            own = [x for x in self.rules if x.label == label and not x.regex and label not in heard]
            found += filter(None, map(self.from_phrase, own[:_MOST_PHRASES]))
            if not own and label != "O":
                _log.warning(
                    "No text is taken to have the rules' label %r, so it is left out.", label
                )
        return found

    def from_phrase(self, rule: Rule) -> Example | None:
        """An example whose whole text is the rule's phrase."""
        raise NotImplementedError

    def warn_of_new_labels(self, examples: Examples) -> None:
        said = self._labels_of(x.answer for e in examples for x in e.reports)
        if new := sorted(map(str, said - set(self.source_labels))):
            _log.warning("Answers with labels that the model lacks count for nothing: %s", new[:10])

    @classmethod
    def as_whole(cls, example: Any, notes: Counter[str]) -> Any:
        """A distinct text, whose ``pieces`` each have their part of its label."""
        return example

    @classmethod
    def aligned(
        cls, config: C, examples: Examples, annotators: Sequence[str | None], notes: Counter[str]
    ) -> Examples:
        """One text's rows, with tokens that serve all of their answers."""
        return examples

    @classmethod
    def as_report(cls, example: Any, source: Source, place: str, notes: Counter[str]) -> Report:
        return Report(source, example.label, place)

    @classmethod
    def with_reports(cls, example: Any, reports: Sequence[Report], trusted: Report | None) -> Any:
        return replace(example, label=trusted and trusted.answer, reports=tuple(reports))

    @classmethod
    def has_annotators(cls, config: C, table: Table, has_rules: bool) -> bool:
        """The labels of one annotator are trusted, unless there is something to judge them by."""
        names = set(by_annotator(table).table.annotators or ())
        is_named = len(names) > 1 or (has_rules and any(names))
        return is_named and "annotator" not in map(str.lower, cls.answer_columns(config, table))

    @classmethod
    def to_learn_with(
        cls, config: C, table: Table, has_rules: bool, notes: Counter[str]
    ) -> list[Example]:
        if not cls.has_annotators(config, table, has_rules):
            return cls.to_learn(
                config, table, not has_rules or cls.has_answers(config, table), notes
            )
        examples, _, repeats = cls.by_text(config, table, notes)
        return [x for e in examples + repeats for x in cls.training_examples(config, e, notes)]

    @classmethod
    def by_text(cls, config: C, table: Table, notes: Counter[str]) -> Distinct:
        """If an annotator has answered a text twice, the later answer counts."""
        table, origins = by_annotator(table)
        names = table.annotators or ()
        examples = cls.examples(config, table, cls.has_answers(config, table))
        groups = dict[Hashable, list[int]]()
        for row, example in enumerate(examples):
            groups.setdefault((example.text, *example.tokens), []).append(row)
        found = Distinct([], [], [])

        def place(row: int) -> str:
            """A run keeps some of these, and must not name a document."""
            numbered = table.lines is not None or table.frame.index.dtype.kind in "iu"
            return table.place(row) if numbered else f"position {origins[row]}"

        for rows in groups.values():
            own = cls.aligned(config, [examples[x] for x in rows], [names[x] for x in rows], notes)
            for row, example in zip(rows, own, strict=True):
                examples[row] = example
            said = [
                cls.as_report(examples[x], Source(names[x] or ""), place(x), notes) for x in rows
            ]
            given = [(row, x) for row, x in zip(rows, said, strict=True) if x.answer is not None]
            trusted = [(row, x) for row, x in given if not x.source.name]
            reports = {x.source: x for _, x in given if x.source.name}
            later = len(given) - len(trusted) - len(reports)
            notes.update(["answers left out for a later one by the same annotator"] * later)
            first, label = trusted[0] if trusted else (rows[0], None)
            found.examples.append(cls.with_reports(examples[first], [*reports.values()], label))
            found.rows.append([origins[row] for row in rows])
            found.repeats.extend(cls.with_reports(examples[row], (), x) for row, x in trusted[1:])
        return found

    @classmethod
    def has_answers(cls, config: C, table: Table) -> bool:
        return any(table.find(name) is not None for name in cls.answer_columns(config, table))

    def once_each(self, table: Table, rows: Sequence[Sequence[int]]) -> Table:
        """The first of each text's ``rows``, without the columns that belong to one answer."""
        own = {name.lower() for name in (*NAMING, *self.answer_columns(self.config, table))}
        first = table.take([group[0] for group in rows])

        def is_shared(place: int) -> bool:
            cells = list(map(repr, table.frame.iloc[:, place].array))
            return all(cells[row] == cells[group[0]] for group in rows for row in group)

        names = (str(name).strip().lower() for name in table.frame.columns)
        kept = [place for place, name in enumerate(names) if name not in own and is_shared(place)]
        return replace(first, frame=pd.DataFrame(first.frame.iloc[:, kept]))

    @classmethod
    def with_rules(cls, config: C, examples: Examples, rules: Sequence[Rule]) -> list[Example]:
        """Each source of rules reports on every example, even if nothing matches."""
        matcher, names = Matcher(rules), list(dict.fromkeys(rule.source for rule in rules))
        if len(names) > _MOST_SOURCES:
            raise InputError(
                f"The rules have {len(names):,} sources, and the limit is {_MOST_SOURCES}. Give "
                "rules of one origin the same source, or leave that column out."
            )
        found = []
        for example in examples:
            matches = matcher(example.tokens)
            own = ([x for x in matches if x.rule.source == name] for name in names)
            answers = (cls.rules_answers(config, example, x) for x in own)
            reports = map(Report, (Source(name, True) for name in names), answers)
            found.append(replace(example, reports=(*example.reports, *reports)))
        return found

    def matches(self, example: Example) -> list[Match]:
        if (key := (example.text, *example.tokens)) not in self._matches:
            if len(self._matches) >= _REMEMBERED:
                self._matches.clear()
            self._matches[key] = self._matcher(example.tokens)
        return self._matches[key]

    def reports(self, examples: Examples, sources: Sequence[Source]) -> Reports | None:
        """Those of these ``sources``, if there are any."""
        numbers = {source: number for number, source in enumerate(sources)}
        found = [(i, x) for i, e in enumerate(examples) for x in e.reports if x.source in numbers]
        if not found:
            return None
        answers, real = self.numbered_answers([report for _, report in found])
        rows, own = torch.tensor([(row, numbers[x.source]) for row, x in found]).T
        return Reports(*(x.to(self.config.device) for x in (rows, own, answers, real)))

    def unsettled(self, examples: Examples) -> Reports | None:
        """For a batch with no labels, the annotators' reports. Rules are features there."""
        if any(e.reports for e in examples) and any(e.label is None for e in examples):
            people = [
                replace(e, reports=[x for x in e.reports if x.is_annotated]) for e in examples
            ]
            return self.reports(people, self.sources)
        return None

    def identity(self, example: Any) -> tuple[object, ...]:
        """A consensus may round otherwise on another machine, so its reports stand for it."""
        if not example.reports:
            return super().identity(example)
        said = [x._replace(place="") for x in example.reports]
        return example.tokens, example.label if example.trust is None else None, said

    def disclosure(self) -> str:
        people = not all(source.is_rules for source in self.sources)
        return " and ".join(["the rules"] * bool(self.rules) + ["the annotators' names"] * people)
