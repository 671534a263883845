"""A class for each document."""

import logging
import math
import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import pandas as pd
import torch
from torch import Tensor
from typing_extensions import TypeVar

from ...data import InputError, Table, Words
from ...data.errors import suggestion
from ...data.formats.choices import chosen
from ...data.ngrams import Ngrams, idf
from ...data.options import Count, PerCall
from ...data.stop_words import StopWords
from ...data.tokenizer import gist, is_word, normalize
from .. import metrics
from ..base import Answers, B, Example, Examples, Row, Schema
from ..labels import Classes, LabelOptions, identity, read_labels, spellings
from ..pictures import Answer, Passage, Picture, excerpt
from ..task import Task
from .batches import MOST_UNLABELLED, Documents, FeaturizedDocuments, pool

_MOST_NGRAMS = 300_000
_NGRAM_WEIGHTS, _WORD_WEIGHTS = 16_000_000, 8_000_000  # With many classes, fewer are kept.
_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ClassOptions(LabelOptions):
    vocabulary_size: Count = 10_000  # keep this many of the commonest words

    # Whether batches are ``FeaturizedDocuments``. Such a model cross-validates, with no dev data.
    reads_features: ClassVar[bool] = False

    @property
    def content_words_only(self) -> bool:
        """Whether the vocabulary leaves out punctuation, numbers and the texts' stop words."""
        return self.reads_features

    @property
    def decoded_words(self) -> float:
        """How many of a text's words a decoder trains on."""
        return math.inf


@dataclass(frozen=True, kw_only=True)
class DocumentOptions(ClassOptions):
    text_column: PerCall[str] = "text"  # the column that holds the text
    labels_per_class: Count | None = None  # for experiments: hide all but this many labels a class


C = TypeVar("C", bound=ClassOptions, default=ClassOptions)


class ClassTask(Task[C, B]):
    """An entry's ``predict`` gives class probabilities ``[B, C]``."""

    min_labels_for_dev, shows_words = 300, False

    def __init__(self, config: C, schema: Schema) -> None:
        super().__init__(config, schema)
        self.labels: list[Any] = schema["labels"]
        self._classes = Classes(self.labels, config.exact_labels)

    @classmethod
    def classes(cls, config: C, example: Example) -> Iterable[Hashable]:
        return [identity(example.label, config.exact_labels)]

    @classmethod
    def fit(cls, config: C, examples: Sequence[Example]) -> Self:
        labels = cls._fit_labels(config, [e.label for e in examples if e.label is not None])
        schema = cls.vocabulary(config, examples, len(labels["labels"]))
        if config.reads_features:
            labelled = (e.tokens for e in examples if e.label is not None)
            others = (e.tokens for e in pool([e for e in examples if e.label is None]))
            size = min(_MOST_NGRAMS, _NGRAM_WEIGHTS // len(labels["labels"]))
            schema["ngrams"] = Ngrams.of(labelled, others, size).counts
        return cls(config, schema | labels)

    @staticmethod
    def vocabulary(config: C, examples: Sequence[Example], classes: int) -> Schema:
        texts, size = [example.tokens for example in examples], config.vocabulary_size
        if config.reads_features:
            size = min(size, _WORD_WEIGHTS // classes)
        if config.content_words_only:
            stop_words, tokens = StopWords.of(texts), set[str]().union(*texts)
            kept = {x for x in tokens if is_word(x) and not stop_words.holds(normalize(x))}
            content: list[Sequence[str]] = [[x for x in text if x in kept] for text in texts]
            texts = content if any(content) else texts
        words = Words.fit((word for text in texts for word in text), size)
        if not words.counts:
            raise InputError("The training texts hold no usable word. Check --text-column.")
        spread = Counter(word for text in texts for word in set(words.encode(text)))
        return {
            "words": words.counts,
            "documents_with_word": [0, 0, *(spread[i] for i in range(2, len(words)))],
            "documents": len(texts),
        }

    @classmethod
    def fewest_for_dev(cls, config: C) -> float:
        return math.inf if config.reads_features else super().fewest_for_dev(config)

    @classmethod
    def _fit_labels(cls, config: C, labels: list[Any]) -> Schema:
        distinct = spellings(labels, config.exact_labels)
        if len(distinct) < 2:
            raise InputError(f"Every label is {labels[0]!r}. Label texts of at least two classes.")
        if len(distinct) > max(100, len(labels) // 2):
            raise InputError(
                f"{len(labels)} texts have {len(distinct)} different labels, which cannot be "
                "classes. Check --label-column, or label two texts in each class."
            )
        if merged := [" = ".join(repr(x) for x, _ in own) for own in distinct if len(own) > 1]:
            _log.warning(
                "These labels are one class each, under the first spelling: %s. --exact-labels "
                "keeps them apart.",
                "; ".join(merged),
            )
        return {
            "labels": [own[0][0] for own in distinct],
            "label_counts": [sum(count for _, count in own) for own in distinct],
        }

    @classmethod
    def have_labels(cls, config: C, table: Table) -> list[bool]:
        cells = table.find(config.label_column, "label") or [None] * len(table.frame)
        return [cell is not None for cell in cells]

    @property
    def has_classes(self) -> bool:
        return bool(self.labels)

    def number(self, label: Any) -> int:
        if (number := self._classes.number(label)) is None:
            hint = suggestion(str(label), map(str, self.labels))
            raise InputError(f"There is no class {label!r}. {hint}")
        return number

    def idf(self) -> Tensor:
        """``[V]`` smoothed inverse document frequencies."""
        return idf(torch.tensor(self.schema["documents_with_word"]), self.schema["documents"])

    def targets(self, examples: Sequence[Example]) -> Tensor | None:
        targets = [None if e.label is None else self._target(e.label) for e in examples]
        return None if None in targets else torch.tensor(targets, device=self.config.device)

    def _target(self, label: Any) -> float | None:
        return self._classes.number(label)

    def _as_trained(self, label: Any) -> Any:
        """A known class as training spelled it."""
        number = None if label is None else self._classes.number(label)
        return label if number is None else self.labels[number]

    def encode(self, examples: Iterable[Example]) -> list[Example]:
        return super().encode(replace(e, label=self._as_trained(e.label)) for e in examples)

    def probabilities(self, output: Any) -> Tensor:
        return output

    def chances(self, output: Any) -> pd.DataFrame:
        found = self.probabilities(output).cpu().double()
        return pd.DataFrame((found / found.sum(1, keepdim=True)).numpy(), columns=self.labels)

    def doubts(self, output: Any, examples: Examples) -> list[Row]:
        """A text is worth more the closer its two likeliest classes are."""
        probs = self.probabilities(output)
        best = probs.topk(2)
        return self._closest(1 - best.values[:, 0] + best.values[:, 1], probs, best.indices)

    def _closest(self, worth: Tensor, probs: Tensor, pairs: Tensor) -> list[Row]:
        parts = worth.tolist(), pairs.tolist(), probs.gather(1, pairs).tolist()
        return [
            {
                "worth": x,
                "classes": [self.labels[n] for n in pair],
                "chances": [round(p, 6) for p in own],
            }
            for x, pair, own in zip(*parts, strict=True)
        ]

    def decode(self, output: Any, examples: Examples) -> list[Row]:
        confidences, numbers = self.probabilities(output).max(-1)
        pairs = zip(numbers.tolist(), confidences.tolist(), strict=True)
        return [{"prediction": self.labels[n], "confidence": round(p, 6)} for n, p in pairs]

    def answers(self, examples: Examples, rows: Sequence[Row]) -> tuple[Answers, Answers]:
        known = set(map(str, self.labels))
        if unseen := sorted({str(e.label) for e in examples} - known):
            if known.isdisjoint(str(e.label) for e in examples):
                raise InputError(
                    f"Training saw none of the labels {unseen[:10]}, but {self.labels[:10]}. Check "
                    "--label-column, or spell the labels as in training."
                )
            _log.warning("Labels that training never saw count as errors: %s", unseen[:10])
        exact = self.config.exact_labels
        names = {identity(label, exact): label for label in self.labels}
        gold = (names.setdefault(identity(e.label, exact), e.label) for e in examples)
        return dict(enumerate(gold)), dict(enumerate(row["prediction"] for row in rows))

    def measure(self, examples: Examples, rows: Sequence[Row]) -> dict[str, float]:
        gold, predicted = (list(map(str, x.values())) for x in self.answers(examples, rows))
        return {
            "accuracy": metrics.accuracy(gold, predicted),
            "macro_f1": metrics.macro_f1(gold, predicted),
        }

    def score(self, figures: dict[str, float]) -> float:
        return figures["accuracy"]


D = TypeVar("D", bound=DocumentOptions, default=DocumentOptions)


class Classification(ClassTask[D, Documents]):
    name = corpus_task = "classification"
    classifies_texts = shows_words = True

    def __init__(self, config: D, schema: Schema) -> None:
        super().__init__(config, schema)
        self.ngrams = Ngrams(schema["ngrams"]) if config.reads_features else None
        self._idf = self.idf()

    def stored(self) -> Schema:
        ngrams = {"ngrams": self.ngrams.stored(self.is_rare)} if self.ngrams else {}
        return super().stored() | ngrams

    @classmethod
    def parse(cls, config: D, table: Table, labels: bool) -> list[Example]:
        found = read_labels(config, table, labels, joined=getattr(config, "target", "") == "rating")
        rows = zip(table.tokenized(config.text_column, split=config.tokenize), found, strict=True)
        examples, one_copy = [], dict[str, str]().setdefault  # of each word, to save memory
        for (tokens, text), label in rows:
            tokens[:] = map(one_copy, tokens, tokens)
            examples.append(Example(tokens, label, text))
        return examples

    @classmethod
    def screen(cls, config: D, example: Example) -> tuple[Example | None, str]:
        cut = f"the decoder trains on their first --max-words {config.decoded_words}"
        return example, cut if len(example) > config.decoded_words else ""

    @classmethod
    def surplus(cls, config: D, unlabeled: Examples) -> dict[str, int]:
        if not config.reads_features or len(unlabeled) <= MOST_UNLABELLED:
            return {}
        count = len({gist(example.tokens) for example in unlabeled}) - MOST_UNLABELLED
        note = f"unlabelled examples left out: EM fits at most {MOST_UNLABELLED:,} different texts"
        return {note: count} if count > 0 else {}

    @classmethod
    def hide_labels(cls, config: D, examples: list[Example]) -> list[Example]:
        if config.labels_per_class is None:
            return examples
        members = defaultdict(list)
        for i, example in enumerate(examples):
            if example.label is not None:
                members[identity(example.label, config.exact_labels)].append(i)
        draw, kept = random.Random(config.seed), set()
        for rows in sorted(members.values(), key=lambda rows: str(examples[rows[0]].label)):
            if len(rows) < config.labels_per_class:
                raise InputError(
                    f"The class {examples[rows[0]].label!r} has {len(rows)} labelled texts. "
                    f"Lower --labels-per-class from {config.labels_per_class}."
                )
            kept.update(draw.sample(rows, config.labels_per_class))
        return [e if i in kept else replace(e, label=None) for i, e in enumerate(examples)]

    def to_fill_in(self, table: Table) -> pd.DataFrame:
        rows, column = (
            table.frame.copy(),
            "label" if table.fixed_columns else self.config.label_column,
        )
        if chosen(table, column) is None:
            rows[column] = None
        elif column in rows and rows[column].dtype == object:  # JSON would leave NaN out.
            rows[column] = rows[column].where(rows[column].notna(), None)
        return rows

    @staticmethod
    def picture(row: Row) -> list[Picture]:
        return [Passage([excerpt(row["text"])]), Answer(row["prediction"], row["confidence"])]

    def collate(self, examples: Sequence[Example]) -> Documents:
        text, labels = self.text(examples), self.targets(examples)
        if self.ngrams is None:
            return Documents(text, labels)
        return FeaturizedDocuments(text, labels, self._idf, self.ngrams, self.pretrained)
