"""A tag for each token: parts of speech, or entities as spans."""

import logging
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from typing_extensions import TypeVar

from ...data import ConllTable, InputError, Table, Text, Vocabulary, schemes
from ...data.formats.annotations import (
    making_way,
    marks_columns,
    read_marks,
    with_text,
)
from ...data.formats.cells import Item
from ...data.formats.conll import sentence_parts
from ...data.formats.exports import Tool
from ...data.formats.writing import Output
from ...data.hashing import hashed
from ...data.options import PerCall, Rate
from ...data.tagging.features import commonest_features
from ...data.tokenizer import Tokens
from .. import metrics, pretraining
from ..base import Answers, B, Example, Examples, Row, Schema
from ..pictures import Picture
from ..running_text import RunningOptions, cuts_of, joined
from ..task import Task
from .answers import Tagged
from .documents import Taggable, from_marks, sentences_to_learn
from .output import described, export, pictures, spans_of, token_notes

_MOST_WEIGHTS = 8_000_000  # of features and tags
_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class TaggingOptions(RunningOptions):
    # Where the tags are: a CoNLL-U field (upos by default), a CoNLL column's number (the last)
    # or a table's column (tags, or wherever an annotation tool has put offsets).
    tag_column: PerCall[str | None] = None
    export: PerCall[Tool | None] = None  # write predicted entities in this tool's import format


@dataclass(frozen=True, kw_only=True)
class FeatureOptions(TaggingOptions):
    # The weight of the linear CRF over word shapes, affixes and neighbours; 0 leaves it out.
    # By default 0.4, or 0 with --encoder or --word-vectors.
    feature_share: Rate | None = None

    @property
    def share(self) -> float:
        if self.feature_share is None:
            return 0.0 if pretraining.roles(self) else 0.4
        return self.feature_share


@dataclass(frozen=True)
class Sentences:
    text: Text
    tags: Tensor | None  # [B, N]

    def __len__(self) -> int:
        return len(self.text)


class Comparison(NamedTuple):
    true: Sequence[schemes.Span]
    found: Sequence[schemes.Span]
    tags: dict[int, tuple[str, str]]  # the true and the predicted, of each token that counts


C = TypeVar("C", bound=TaggingOptions, default=TaggingOptions)


class TokenTask(Task[C, B]):
    """An entry's ``predict`` gives a ``Tagged``, which numbers ``tags``.

    Entities are modelled in IOBES, and predicted in the scheme of the training data.
    """

    corpus_task = "tagging"
    other_corpus_tasks = ("treebank",)
    min_labels_for_dev, most_tokens, shows_words = 200, 100_000, False
    unknown_tag: ClassVar[str | None] = None  # marks a token whose tag nobody knows
    learns_nested: ClassVar[bool] = False  # whether examples keep the entities within others

    def __init__(self, config: C, schema: Schema) -> None:
        super().__init__(config, schema)
        self.characters = Vocabulary(schema["characters"])
        self.tags: list[str] = schema["tags"]
        self.scheme: str | None = schema["scheme"]
        self.numbers = {tag: number for number, tag in enumerate(self.tags)}

    @classmethod
    def read(cls, config: C, path: Path, size: int | None = None) -> Iterator[Table]:
        return sentence_parts(path, size, config.tag_column)

    @classmethod
    def parse(cls, config: C, table: Table, labels: bool) -> list[Any]:
        table = with_text(table)
        if labels and (columns := marks_columns(table, config.tag_column)):
            marked = enumerate(zip(table.texts("text"), read_marks(table, columns), strict=True))
            return [from_marks(config, text, x, table.where(row)) for row, (text, x) in marked]
        examples = [
            Taggable(x, text=x.text if isinstance(x, Tokens) else "", cuts=cuts_of(config, x))
            for x in table.sentences(config.tokenize)
        ]
        cells = table.require(cls.tags_column(config, table), "tags") if labels else ()
        for row, cell in enumerate(cells):
            count, tags = len(examples[row]), table.items(cell, row)
            missing = sum(tag in ("", "_") for tag in tags)
            if missing < len(tags) and (missing or len(tags) != count):
                raise InputError(
                    f"{table.where(row)}: this sentence has {count} tokens and "
                    f"{len(tags) - missing} tags. Tag every token, or none."
                )
            if not missing and any(tag != cls.unknown_tag for tag in tags):
                examples[row] = replace(examples[row], label=tags)
        _check_scheme(table, examples, cls.unknown_tag)
        return examples

    @staticmethod
    def tags_column(config: C, table: Table) -> str:
        theirs = table.find("tags") is None and table.find("ner_tags")
        return config.tag_column or ("ner_tags" if theirs else "tags")

    @classmethod
    def training_examples(cls, config: C, example: Taggable, notes: Counter[str]) -> list[Example]:
        return [*sentences_to_learn(config, example, notes, cls.learns_nested)]

    @classmethod
    def scorable(cls, examples: Iterable[Any]) -> list[Example]:
        examples = list(examples)
        own = (e.notes for e in examples if isinstance(e, Taggable))
        for note, count in Counter(chain.from_iterable(own)).items():
            _log.warning("%d %s.", count, note)
        return super().scorable(examples)

    @classmethod
    def classes(cls, config: C, example: Example) -> Iterable[Hashable]:
        return example.label

    @classmethod
    def fit(cls, config: C, examples: Sequence[Example]) -> Self:
        taggings = [example.label for example in examples if example.label is not None]
        tags = sorted({tag for tagging in taggings for tag in tagging})
        if len(tags) < 2:
            raise InputError(
                f"Every tag is {tags[0]!r}. Mark some entities, or check --tag-column."
            )
        if len(tags) > 1000:
            raise InputError(f"There are {len(tags)} tags; the limit is 1000. Check --tag-column.")
        if scheme := schemes.detect_scheme(taggings):
            suffixes = sorted({tag[1:] for tag in tags if tag != "O"})
            tags = ["O", *(prefix + suffix for suffix in suffixes for prefix in "BIES")]
        given = [tag.value for tag in tags if isinstance(tag, Item)]
        values = given if len(given) == len(tags) else tags  # which predictions have
        schema = {"tags": tags, "scheme": scheme, "values": values}
        return cls(config, cls.vocabularies(examples) | schema)

    def allowed(self) -> Tensor:
        """Which transitions can occur, ``[C+1, C+1]``. Index 0 stands for a sentence's edge."""
        tags = ["O", *self.tags]
        return torch.tensor(
            [[not self.scheme or schemes.may_follow(a, b) for b in tags] for a in tags]
        )

    def sentences(self, examples: Sequence[Example]) -> Sentences:
        text, device = self.spelled(examples, self.characters), self.config.device
        if any(example.label is None for example in examples):
            return Sentences(text, None)
        tags = [self.numbered(example.label) for example in examples]
        return Sentences(text, Text.of(tags, len(self.tags), device).ids)

    def numbered(self, tags: Sequence[str]) -> list[int]:
        if self.scheme:
            tags = _in_iobes(tuple(tags))
        if unseen := set(tags) - self.numbers.keys():
            raise InputError(f"Training never saw the tag {min(unseen)!r}. Leave its sentence out.")
        return [self.numbers[tag] for tag in tags]

    def decode(self, output: Tagged, examples: Sequence[Example]) -> list[Row]:
        best, marginals = output.best, output.marginals
        written = [schemes.rename(tag, self.scheme) if self.scheme else tag for tag in self.tags]
        same = torch.as_tensor(np.equal.outer(written, written), device=best.device)
        confidences = (marginals * same[best]).sum(-1).clamp(max=1).tolist()
        rows = []
        for i, example in enumerate(examples):
            tags = [self.schema["values"][number] for number in best[i, : len(example)].tolist()]
            row: Row = {"tokens": list(example.tokens), "prediction": tags}
            row["confidence"] = [round(p, 6) for p in confidences[i][: len(example)]]
            if self.scheme:
                found = schemes.find_spans(tags)
                row["prediction"] = schemes.write_tags(found, len(tags), self.scheme)
                sure = {span: output.probability(i, span.start, span.end) for span in found}
                for start, end, kind, p in output.inner[i] if output.inner else ():
                    sure[schemes.Span(start, end, self.tags[1 + 4 * kind][2:])] = p
                row["spans"] = described(example.tokens, sure)
            rows.append(row)
        return rows

    def joined(self, example: Example, rows: Sequence[Row]) -> Row:
        row = joined(example, rows) if isinstance(example, Taggable) else rows[0]
        if self.scheme and len(rows) > 1:  # In IOB1, a sentence's first entity may touch another.
            spans = schemes.outermost(spans_of(row))
            row["prediction"] = schemes.write_tags(spans, len(example), self.scheme)
        return row

    def beside(self, table: Table, answers: pd.DataFrame) -> pd.DataFrame:
        return super().beside(making_way(table, answers), answers)

    @staticmethod
    def picture(row: Row) -> list[Picture]:
        return pictures(row)

    def compared(self, example: Any, tags: list[str]) -> Comparison:
        """What is scored of one sentence."""
        if not self.scheme:
            return Comparison([], [], dict(enumerate(zip(example.label, tags, strict=True))))
        self._require_entities([example.label])
        true, found = schemes.find_spans(example.label), schemes.find_spans(tags)
        given = schemes.write_tags(true, len(tags), self.scheme)
        return Comparison(true, found, dict(enumerate(zip(given, tags, strict=True))))

    def comparison(self, example: Any, row: Row) -> Comparison:
        """Every entity of a row counts, even if no tagging could have it."""
        entities = example.entities if isinstance(example, Taggable) else None
        if entities is not None and not self.scheme:
            raise InputError("This model gives each token a tag, and finds no entities to score.")
        true, found, tags = self.compared(example, _texts(row["prediction"]))
        if self.learns_nested and self.scheme:
            true, found = [*true, *example.inner], spans_of(row)
        if entities is not None:
            places = example.tokens.offsets
            found = [x._replace(start=places[x.start][0], end=places[x.end - 1][1]) for x in found]
            true = [*entities, *example.broken]
        return Comparison(true, found, tags)

    def answers(self, examples: Examples, rows: Sequence[Row]) -> tuple[Answers, Answers]:
        gold, predicted = Answers(), Answers()
        values = dict(zip(self.tags, self.schema["values"], strict=False))
        for row, (true, found, tags) in enumerate(map(self.comparison, examples, rows)):
            for side, (answers, spans) in enumerate([(gold, true), (predicted, found)]):
                if self.scheme:
                    # Of two labels for the same characters, the one that is right takes the place.
                    for span in sorted(spans, key=lambda span: span not in found):
                        place = row, span.start, span.end
                        answers[(*place, span.label) if place in answers else place] = span.label
                else:
                    answers |= {(row, i): values.get(x[side], x[side]) for i, x in tags.items()}
        return gold, predicted

    def measure(self, examples: Examples, rows: Sequence[Row]) -> dict[str, float]:
        parts = list(map(self.comparison, examples, rows))
        sides = ({(i, span) for i, x in enumerate(parts) for span in x[side]} for side in (0, 1))
        right = [a == b for part in parts for a, b in part.tags.values()]
        figures = metrics.overlap(*sides) if self.scheme else {}
        inner = [(x, span) for x in parts for span in {*x.true} - {*schemes.outermost(x.true)}]
        if inner:
            figures["inner_recall"] = sum(span in x.found for x, span in inner) / len(inner)
        return figures | {"accuracy": metrics.share(sum(right), len(right))}

    @staticmethod
    def _require_entities(taggings: Iterable[Sequence[str]]) -> None:
        if odd := {tag for tags in taggings for tag in tags if not schemes.is_span_tag(tag)}:
            raise InputError(f"This model finds entities, but {min(odd)!r} marks none.")

    def score(self, figures: dict[str, float]) -> float:
        return figures["f1" if self.scheme else "accuracy"]

    @property
    def writes_folder(self) -> bool:
        return self.config.export == "brat"

    def write(
        self, table: Table, predicted: pd.DataFrame, output: Output, confidence: bool
    ) -> None:
        if self.config.export:
            return export(
                self.config.export, with_text(table), predicted, output, self.config.tokenize
            )
        if (output.tabular and output.suffix != ".tsv") or not isinstance(table, ConllTable):
            return super().write(table, predicted, output, confidence)
        rows: list[Any] = predicted.to_dict("records")
        notes = list(map(token_notes, rows)) if confidence else None
        inner = sum(len(own) - len(schemes.outermost(own)) for own in map(spans_of, rows))
        output.notes["entities within others are left out, since only tables hold them"] += inner
        tags = list(map(_texts, predicted["prediction"]))
        return output.text(table.filled({table.tag_field: tags}, notes))


class Tagging(TokenTask[TaggingOptions, Sentences]):
    name = "tagging"

    @classmethod
    def fewest_for_dev(cls, config: TaggingOptions) -> float:
        """With features, a small corpus loses more by a tenth than it gains by stopping early."""
        return 2000 if _has_features(config) else super().fewest_for_dev(config)

    @classmethod
    def fit(cls, config: TaggingOptions, examples: Sequence[Example]) -> Self:
        task = super().fit(config, examples)
        if _has_features(config):
            tokens = (token for example in examples for token in example.tokens)
            task.schema["features"] = commonest_features(tokens, _MOST_WEIGHTS // len(task.tags))
        return task

    def stored(self) -> Schema:
        found = super().stored()
        if "features" in found:
            found["features"] = list(map(hashed, found["features"]))
        return found

    def collate(self, examples: Sequence[Example]) -> Sentences:
        return self.sentences(examples)


@lru_cache(2**16)
def _in_iobes(tags: tuple[str, ...]) -> Sequence[str]:
    return schemes.write_tags(schemes.find_spans(tags), len(tags), "iobes")


def _has_features(config: TaggingOptions) -> bool:
    return isinstance(config, FeatureOptions) and config.share > 0


def _texts(tags: Iterable[Any]) -> list[str]:
    return list(map(str, tags))


def _check_scheme(table: Table, examples: Sequence[Example], unknown: str | None) -> None:
    """One mistyped entity tag must not turn a file of spans into one of plain tags."""
    counts = Counter(tag for example in examples for tag in example.label or () if tag != unknown)
    odd = {tag for tag in counts if not schemes.is_span_tag(tag)}
    prefixed = any(tag[:2] in ("B-", "I-") for tag in counts)
    if (
        odd
        and prefixed
        and (odd == {"?"} or sum(map(counts.__getitem__, odd)) < 0.05 * counts.total())
    ):
        row = next(i for i, example in enumerate(examples) if odd & set(example.label or ()))
        hint = " For tags that are unknown, use partial-crf." if "?" in odd else ""
        raise InputError(
            f"{table.where(row)}: this sentence has the tag {min(odd & set(examples[row].label))!r}"
            f", but the others mark entities. Write O, or a prefix and a type as in B-PER.{hint}"
        )
