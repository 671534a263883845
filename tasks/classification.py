"""A class for each document."""

import logging
import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from ..data import InputError, Table, Text, Vocabulary, tokenize
from ..data.errors import suggestion
from ..data.options import Count, Options
from ..data.tokenizer import is_content, normalize
from . import metrics
from .base import Example, Row, Task

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class DocumentOptions(Options):
    text_column: str = "text"  # the column that holds the text
    label_column: str = "label"  # the column that holds the label; an empty cell has none
    vocabulary_size: Count = 10_000  # keep this many of the commonest words
    labels_per_class: Count | None = None  # for experiments: hide all but this many labels a class

    @property
    def content_words_only(self) -> bool:
        """Whether the vocabulary leaves out punctuation, numbers and English function words."""
        return False


@dataclass(frozen=True)
class Documents:
    text: Text
    labels: Tensor | None  # [B], class numbers or standardised ratings

    def __len__(self) -> int:
        return len(self.text)


class Classification(Task):
    """An entry's ``predict`` gives class probabilities ``[B, C]``."""

    name = corpus_task = "classification"
    min_labels_for_dev = 300

    def __init__(self, config: DocumentOptions, schema: dict[str, Any]) -> None:
        super().__init__(config, schema)
        self.labels: list[Any] = schema["labels"]
        self.numbers = {str(label): number for number, label in enumerate(self.labels)}

    @classmethod
    def parse(cls, config: Any, table: Table, labels: bool) -> list[Example]:
        rows = zip(table.texts(config.text_column), read_labels(config, table, labels), strict=True)
        return [Example(tokenize(text), label, text) for text, label in rows]

    @classmethod
    def hide_labels(cls, config: Any, examples: list[Example]) -> list[Example]:
        if getattr(config, "labels_per_class", None) is None:
            return examples
        members = defaultdict(list)
        for i, example in enumerate(examples):
            if example.label is not None:
                members[str(example.label)].append(i)
        draw, kept = random.Random(config.seed), set()
        for label, rows in sorted(members.items()):
            if len(rows) < config.labels_per_class:
                raise InputError(
                    f"The class {label!r} has {len(rows)} labelled texts. "
                    f"Lower --labels-per-class from {config.labels_per_class}."
                )
            kept.update(draw.sample(rows, config.labels_per_class))
        return [e if i in kept else replace(e, label=None) for i, e in enumerate(examples)]

    @classmethod
    def classes(cls, config: Any, example: Example) -> Iterable[Hashable]:
        return [str(example.label)]

    @classmethod
    def fit(cls, config: Any, examples: Sequence[Example]) -> Self:
        texts = [[normalize(token) for token in example.tokens] for example in examples]
        if getattr(config, "content_words_only", False):
            texts = [list(filter(is_content, text)) for text in texts]
        words = Vocabulary.fit((word for text in texts for word in text), config.vocabulary_size)
        if not words.counts:
            raise InputError("The training texts hold no usable word. Check --text-column.")
        spread = Counter(word for text in texts for word in set(text))
        schema = {
            "words": words.counts,
            "documents_with_word": [spread[word] for word in words.symbols],
            "documents": len(texts),
        }
        labels = [example.label for example in examples if example.label is not None]
        return cls(config, schema | cls._fit_labels(config, labels))

    @classmethod
    def _fit_labels(cls, config: Any, labels: list[Any]) -> dict[str, Any]:
        distinct = {str(label): label for label in labels}
        if len(distinct) < 2:
            raise InputError(f"Every label is {labels[0]!r}. Label texts of at least two classes.")
        if len(distinct) > max(100, len(labels) // 2):
            raise InputError(
                f"{len(labels)} texts have {len(distinct)} different labels, which cannot be "
                "classes. Check --label-column."
            )
        counts = Counter(map(str, labels))
        return {
            "labels": [distinct[name] for name in sorted(distinct)],
            "label_counts": [counts[name] for name in sorted(distinct)],
        }

    def number(self, label: Any) -> int:
        if str(label) not in self.numbers:
            raise InputError(f"There is no class {label!r}. {suggestion(str(label), self.numbers)}")
        return self.numbers[str(label)]

    def idf(self) -> Tensor:
        """``[V]`` smoothed inverse document frequencies."""
        spread = torch.tensor(self.schema["documents_with_word"])
        return ((1 + self.schema["documents"]) / (1 + spread)).log() + 1

    def collate(self, examples: Sequence[Example]) -> Documents:
        return Documents(self.text(examples), self.targets(examples))

    def targets(self, examples: Sequence[Example]) -> Tensor | None:
        targets = [None if e.label is None else self._target(e.label) for e in examples]
        return None if None in targets else torch.tensor(targets, device=self.config.device)

    def _target(self, label: Any) -> float | None:
        return self.numbers.get(str(label))

    def decode(self, output: Any, examples: Sequence[Example]) -> list[Row]:
        confidences, numbers = output.max(-1)
        pairs = zip(numbers.tolist(), confidences.tolist(), strict=True)
        return [{"prediction": self.labels[n], "confidence": round(p, 6)} for n, p in pairs]

    def measure(self, examples: Sequence[Example], rows: Sequence[Row]) -> dict[str, float]:
        gold, predicted = [str(e.label) for e in examples], [str(r["prediction"]) for r in rows]
        if unseen := sorted(set(gold) - self.numbers.keys()):
            _log.warning("Labels that training never saw count as errors: %s", unseen[:10])
        return {
            "accuracy": metrics.accuracy(gold, predicted),
            "macro_f1": metrics.macro_f1(gold, predicted),
        }

    def score(self, figures: dict[str, float]) -> float:
        return figures["accuracy"]


def read_labels(config: Any, table: Table, labels: bool) -> list[Any]:
    """Each row's label or None. Unless ``labels``, none is read."""
    if not labels:
        return [None] * len(table.frame)
    return [_label(cell) for cell in table.scalars(config.label_column, "label")]


def _label(cell: Any) -> Any:
    """pandas turns whole numbers into floats when a cell is empty; this turns them back."""
    if isinstance(cell, float) and cell.is_integer():
        return int(cell)
    return cell.strip() if isinstance(cell, str) else cell
