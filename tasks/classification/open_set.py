"""Classes as people have them: a text may have none of them, or several."""

import logging
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple, Self

import pandas as pd
import torch
from torch import Tensor

from ...data import InputError, Table
from ...data.formats.choices import chosen, with_tools_text
from ...data.formats.exports import Tool
from ...data.options import PerCall, Rate
from ...data.tokenizer import gist
from .. import metrics
from ..base import Answers, Example, Examples, Row, Schema
from ..labels import has_lists, identity, label_sets, single_labels
from ..pictures import Answer, Passage, Picture, excerpt
from .documents import Classification, DocumentOptions

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class OpenOptions(DocumentOptions):
    none_label: str | int | None = None  # the label of texts that belong to no class, as "other"
    reject: PerCall[Rate] = 0.0  # give no class to texts as novel as this share of the known ones
    allow_foreign: PerCall[bool] = True  # whether confidences allow for texts of no known class
    label_separator: PerCall[str | None] = None  # what stands between a cell's labels, as ";"
    # Whether a text may have any number of labels. By default, if one in the training data does.
    multi_label: bool | None = None
    export: PerCall[Tool | None] = None  # write predictions in this tool's import format

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.export == "brat":
            raise InputError("brat has no classes of texts. Give --export another tool.")
        if self.label_separator == "":
            raise InputError('label_separator (--label-separator) is empty. Give one, as ";".')


class Classified(NamedTuple):
    """What the entry's ``predict`` returns."""

    probs: Tensor  # [B, C]
    novelty: Tensor  # [B]: the share of known texts that look more familiar; NaN if it is unknown
    if_known: Tensor  # [B, C]: the probabilities, were the text sure to be of a known class


class OpenClassification(Classification[OpenOptions]):
    """With ``multi_label``, an example's label is a tuple, and a batch's labels are ``[B, C]``."""

    other_corpus_tasks = ("multi-label",)

    @property
    def multi_label(self) -> bool:
        return bool(self.config.multi_label)

    @classmethod
    def adapted(cls, config: OpenOptions, table: Table) -> OpenOptions:
        if config.multi_label is None:
            cells = chosen(table, config.label_column) or []
            several = bool(config.label_separator) or has_lists(config, table, cells)
            config = replace(config, multi_label=several)
        if config.multi_label and config.labels_per_class:
            raise InputError("--labels-per-class needs one label a text. Empty some cells instead.")
        return super().adapted(config, with_tools_text(table))

    @classmethod
    def parse(cls, config: OpenOptions, table: Table, labels: bool) -> list[Example]:
        examples = super().parse(config, with_tools_text(table), False)
        if not labels:
            return examples
        cells = chosen(table, config.label_column, warn=config.multi_label is True)
        cells = cells or table.require(config.label_column, "label")
        if config.multi_label:
            found: list[Any] = [
                own and tuple(x for x in own if not _is_none(config, x))
                for own in label_sets(config, table, cells, config.label_separator)
            ]
        else:
            found = single_labels(config, table, cells)
        return [replace(e, label=label) for e, label in zip(examples, found, strict=True)]

    @classmethod
    def have_labels(cls, config: OpenOptions, table: Table) -> list[bool]:
        cells = chosen(table, config.label_column) or [None] * len(table.frame)
        filled = [cell is not None and str(cell) != "[]" for cell in cells]
        # If every list is empty, nobody has read the texts.
        return [x is not None for x in cells] if config.multi_label and any(filled) else filled

    @classmethod
    def fit(cls, config: OpenOptions, examples: Sequence[Example]) -> Self:
        task = super().fit(config, examples)
        labels = [e.label for e in examples if e.label is not None]
        texts = (gist(e.tokens) for e in examples if e.label is not None)
        if all(a == b for a, b in pairwise(texts)):
            raise InputError("Every labelled text is the same. Check --text-column.")
        nones = labels.count(()) if config.multi_label else sum(map(task.is_none, labels))
        if config.multi_label:
            _log.info("Texts have any number of labels: %d labelled ones have none.", nones)
        elif config.none_label is not None and not nones:
            _log.warning("No text has the label %r, which --none-label names.", config.none_label)
        task.schema |= {"none_count": nones, "labelled": len(labels)}
        return task

    @classmethod
    def _fit_labels(cls, config: OpenOptions, labels: list[Any]) -> Schema:
        each = [x for own in labels for x in own] if config.multi_label else labels
        if not (each := [label for label in each if not _is_none(config, label)]):
            raise InputError("No text has a class. Label texts of at least two classes.")
        return super()._fit_labels(config, each)

    def is_none(self, label: Any) -> bool:
        return _is_none(self.config, label)

    def knows(self, label: Any) -> bool:
        """Whether training saw this label, or all of these."""
        each = label if isinstance(label, tuple) else [label]
        return all(self.is_none(x) or self._classes.number(x) is not None for x in each)

    def _as_trained(self, label: Any) -> Any:
        if label is not None and self.is_none(label):
            return self.config.none_label
        spell = super()._as_trained
        return tuple(map(spell, label)) if isinstance(label, tuple) else spell(label)

    def targets(self, examples: Sequence[Example]) -> Tensor | None:
        if not self.multi_label or any(e.label is None for e in examples):
            return super().targets(examples) if not self.multi_label else None
        found = torch.zeros(len(examples), len(self.labels))
        for row, example in enumerate(examples):
            found[row, [n for n in map(self._classes.number, example.label) if n is not None]] = 1
        return found.to(self.config.device)

    def probabilities(self, output: Classified) -> Tensor:
        return output.probs

    def chances(self, output: Classified) -> pd.DataFrame:
        if self.multi_label:
            return pd.DataFrame(output.probs.cpu().double().numpy(), columns=self.labels)
        return super().chances(output)

    def doubts(self, output: Classified, examples: Examples) -> list[Row]:
        if not self.multi_label:
            rows = super().doubts(output._replace(probs=output.if_known), examples)
        else:  # A text is worth the number of its labels that the model expects to get wrong.
            errors = torch.minimum(output.probs, 1 - output.probs)
            rows = self._closest(errors.sum(1), output.probs, errors.topk(2).indices)
        return [x | {"novelty": y} for x, y in zip(rows, output.novelty.tolist(), strict=True)]

    def decode(self, output: Classified, examples: Examples) -> list[Row]:
        if not self.multi_label:
            rows = super().decode(output, examples)
        else:
            whole = torch.maximum(output.probs, 1 - output.probs).double().prod(1).tolist()
            rows = [
                {"prediction": self.above_half(probs), "confidence": round(sure, 6)}
                for probs, sure in zip(output.probs, whole, strict=True)
            ]
        for row, novelty in zip(rows, output.novelty.tolist(), strict=True):
            row["novelty"] = None if math.isnan(novelty) else round(novelty, 9)
            if self.config.reject and row["novelty"] is None:
                raise InputError(
                    "--reject needs to know how familiar known texts look, and this run does not. "
                    "Train it again, with five labelled texts or more that share their classes."
                )
            if self.config.reject and novelty > 1 - self.config.reject:
                row |= {"prediction": [] if self.multi_label else None, "confidence": None}
        return rows

    def above_half(self, probs: Tensor) -> list[Any]:
        """A multi-label prediction, with the likeliest label first."""
        order = probs.argsort(descending=True, stable=True)[: int((probs > 0.5).sum())]
        return [self.labels[number] for number in order.tolist()]

    def answers(self, examples: Examples, rows: Sequence[Row]) -> tuple[Answers, Answers]:
        """A rejected text, or one that is labelled as of no class, is missing from its side."""
        guesses: Answers
        if self.multi_label:
            flat = [replace(e, label=x) for e in examples for x in e.label]
            places = [row for row, e in enumerate(examples) for _ in e.label]
            guesses = {(i, x): x for i, row in enumerate(rows) for x in row["prediction"]}
        else:
            places = [row for row, e in enumerate(examples) if not self.is_none(e.label)]
            flat = [examples[row] for row in places]
            guesses = {
                i: x["prediction"] for i, x in enumerate(rows) if x["prediction"] is not None
            }
        gold = super().answers(flat, [])[0].values()
        pairs = zip(places, gold, strict=True)
        return {(row, x) if self.multi_label else row: x for row, x in pairs}, guesses

    def measure(self, examples: Examples, rows: Sequence[Row]) -> dict[str, float]:
        gold, guesses = self.answers(examples, rows)
        counted = range(len(rows)) if self.multi_label or self.config.reject else gold
        if not self.multi_label:
            guesses = {row: guesses[row] for row in counted if row in guesses}
        right = Counter(x for place, x in gold.items() if guesses.get(place) == x)
        both = Counter([*gold.values(), *guesses.values()])
        wrong = {x[0] if isinstance(x, tuple) else x for x, _ in gold.items() ^ guesses.items()}
        figures = {
            "accuracy": metrics.share(len(counted) - len(wrong), len(counted)),
            "macro_f1": metrics.share(sum(2 * right[x] / n for x, n in both.items()), len(both)),
        }
        if self.multi_label:
            figures["micro_f1"] = metrics.share(2 * right.total(), both.total())
        elif 0 < len(gold) < len(rows) and rows[0]["novelty"] is not None:
            foreign = [row not in gold for row in range(len(rows))]
            figures["novelty_auc"] = metrics.auc(foreign, [row["novelty"] for row in rows])
        if self.config.reject:
            figures["rejected"] = sum(row["confidence"] is None for row in rows) / len(rows)
        return figures

    def score(self, figures: dict[str, float]) -> float:
        return figures["micro_f1" if self.multi_label else "accuracy"]

    def beside(self, table: Table, answers: pd.DataFrame) -> pd.DataFrame:
        """Numbered classes stay whole numbers beside a rejected text."""
        if self.config.reject and not self.multi_label:
            own = {label: label for label in self.labels}
            answers["prediction"] = pd.Series(
                [own.get(x) for x in answers.prediction], dtype=object
            )
        numbers = {name: float for name in ("confidence", "novelty") if name in answers}
        return super().beside(table, answers.astype(numbers))

    @staticmethod
    def picture(row: Row) -> list[Picture]:
        said = row["prediction"]
        said = ", ".join(map(str, said)) or None if isinstance(said, list) else said
        answer = Answer("no class" if said is None else said, row["confidence"] or 0.0)
        return [Passage([excerpt(row["text"])]), answer]


def _is_none(config: OpenOptions, label: Any) -> bool:
    named = config.none_label
    exact = config.exact_labels
    return named is not None and identity(label, exact) == identity(named, exact)
