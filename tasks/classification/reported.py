"""Classes from annotators and rules."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Self

import pandas as pd
import torch
from torch import Tensor

from ...data import Table
from ...data.formats.annotators import by_annotator
from ...data.formats.choices import THEIRS, chosen, with_tools_text
from ...data.formats.exports import classes_for_tool, own_columns
from ...data.formats.writing import Output
from ...data.rules import Match, Rule
from ..base import Example, Examples, Report, Row
from ..labels import Classes, identity
from ..reports import Reporting
from .batches import Documents, FeaturizedDocuments
from .open_set import OpenClassification, OpenOptions


class ReportedClassification(Reporting[OpenOptions, Documents], OpenClassification):
    """A source of rules answers with a tuple of all the labels that it matches."""

    @classmethod
    def adapted(cls, config: OpenOptions, table: Table) -> OpenOptions:
        return super().adapted(config, by_annotator(table).table)

    @property
    def source_labels(self) -> list[Any]:
        has_none = self.schema["none_count"] and not self.multi_label
        return [*self.labels, *[self.config.none_label] * bool(has_none)]

    def marks(self, answer: Any) -> Iterable[Any]:
        return [(self._as_trained(label),) for label in _each(answer)]

    @classmethod
    def answer_columns(cls, config: OpenOptions, table: Table) -> list[str]:
        return [config.label_column, *THEIRS]

    @classmethod
    def has_answers(cls, config: OpenOptions, table: Table) -> bool:
        return chosen(table, config.label_column) is not None

    @classmethod
    def to_learn_with(
        cls, config: OpenOptions, table: Table, has_rules: bool, notes: Counter[str]
    ) -> list[Example]:
        if config.label_column != "label" and not table.fixed_columns:
            table.require(config.label_column, "label")
        return super().to_learn_with(config, table, has_rules, notes)

    @classmethod
    def rules_answers(cls, config: Any, example: Example, matches: Sequence[Match]) -> Any:
        return tuple(dict.fromkeys(match.rule.label for match in matches))

    @classmethod
    def respelled(cls, config: OpenOptions, rules: list[Rule], examples: Examples) -> list[Rule]:
        names = dict[str, Any]()
        for label, _ in Counter(x for e in examples for x in _labels(e)).most_common():
            names.setdefault(identity(label, config.exact_labels), label)
        own = (names.setdefault(identity(x.label, config.exact_labels), x.label) for x in rules)
        return [rule._replace(label=label) for rule, label in zip(rules, own, strict=True)]

    @classmethod
    def fit_to_all(cls, config: OpenOptions, examples: Examples) -> Self:
        """To it, the label of no class is one more class. It has words, and no n-grams."""
        config = replace(config, device="cpu", none_label=None)
        given = [label for e in examples for label in _labels(e)]
        labels = cls._fit_labels(config, [tuple(given)] if config.multi_label else given)
        schema = cls.vocabulary(config, examples, len(labels["labels"])) | labels
        return cls(config, schema | {"ngrams": {"1": 1}, "none_count": 0})

    def settled(self, example: Any, row: Row) -> Example:
        label = tuple(row["prediction"]) if self.multi_label else row["prediction"]
        return replace(example, label=label if row["trust"] else None, trust=row["trust"])

    def from_phrase(self, rule: Rule) -> Example:
        label = (rule.label,) if self.multi_label else rule.label
        return Example(self.config.tokenize(rule.pattern), label, rule.pattern, trust=1.0)

    def numbered_answers(self, reports: Sequence[Report]) -> tuple[Tensor, Tensor]:
        """``[R, labels]``, with 1 for each that is given."""
        classes = Classes(self.source_labels, self.config.exact_labels)
        cells = [
            (row, number)
            for row, report in enumerate(reports)
            for number in map(classes.number, _each(report.answer))
            if number is not None
        ]
        answers = torch.zeros(len(reports), len(self.source_labels))
        answers[tuple(torch.tensor(cells, dtype=torch.long).view(-1, 2).T)] = 1
        return answers, answers.any(1) | torch.tensor(
            [isinstance(x.answer, tuple) for x in reports]
        )

    def collate(self, examples: Sequence[Example]) -> Documents:
        batch, matches = super().collate(examples), None
        assert isinstance(batch, FeaturizedDocuments)
        if self.rules:
            matches = torch.zeros(len(examples), len(self.features))
            for row, example in enumerate(examples):
                own = [self.features[x.rule.source, x.rule.label] for x in self.matches(example)]
                matches[row, own] = 1
            matches = matches.to(self.config.device)
        return replace(batch, matches=matches, reports=self.unsettled(examples))

    def write(
        self, table: Table, predicted: pd.DataFrame, output: Output, confidence: bool
    ) -> None:
        if (tool := self.config.export) is None:
            return super().write(table, predicted, output, confidence)
        texts = with_tools_text(table).texts(self.config.text_column)
        answers: list[Any] = predicted[["prediction", "confidence"]].to_dict("records")
        said = (x for row in answers for x in _each(row["prediction"]))
        classes = list(dict.fromkeys([*self.source_labels, *said]))
        parts = zip(texts, answers, own_columns(tool, table, texts, output), strict=True)
        rows = [classes_for_tool(tool, text, row, classes, x) for text, row, x in parts]
        return output.rows(pd.DataFrame(rows, dtype=object), listed=True)

    def write_to_label(
        self, table: Table, rows: pd.DataFrame, answers: pd.DataFrame, output: Output
    ) -> None:
        if self.config.export:
            return self.write(table, answers, output, False)
        return super().write_to_label(table, rows, answers, output)


def _each(answer: Any) -> Sequence[Any]:
    return answer if isinstance(answer, tuple | list) else [answer] * (answer is not None)


def _labels(example: Example) -> list[Any]:
    return [x for own in (example.label, *(x.answer for x in example.reports)) for x in _each(own)]
