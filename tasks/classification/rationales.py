"""A class or a rating for each document, and the words that it rests on."""

import math
import statistics
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from torch import Tensor

from ...data import InputError, Table
from ...data.formats.cells import as_list
from ...data.tokenizer import locate
from ..base import Answers, Example, Row, Schema
from ..labels import with_decimal_point
from ..metrics import share
from ..pictures import Answer, Passage, Picture
from .documents import Classification, DocumentOptions

_NEAR = 0.5  # A rating's confidence is the model's probability that the truth is this close.


@dataclass(frozen=True, kw_only=True)
class RationaleOptions(DocumentOptions):
    target: Literal["class", "rating"] = "class"  # whether labels are classes or numbers


class Explanation(NamedTuple):
    outcome: Any  # a Categorical over classes, or a Normal over the standardised rating
    gates: Tensor  # [B, N], 1 for each selected word


class Rationales(Classification[RationaleOptions]):
    """An entry's ``predict`` gives an ``Explanation``."""

    name, shows_words = "rationales", False

    @classmethod
    def parse(cls, config: RationaleOptions, table: Table, labels: bool) -> list[Example]:
        examples = super().parse(config, table, labels)
        marks = (table.find("highlights") if labels else None) or [None] * len(examples)
        for row, (example, mark) in enumerate(zip(examples, marks, strict=True)):
            if config.target == "rating" and example.label is not None:
                example = replace(example, label=_rating(example.label, table.where(row)))
            if mark is not None:
                example = replace(example, highlights=_spans(mark, example.text, table.where(row)))
            examples[row] = example
        return examples

    @classmethod
    def classes(cls, config: RationaleOptions, example: Example) -> Iterable[Hashable]:
        return [] if config.target == "rating" else super().classes(config, example)

    @classmethod
    def _fit_labels(cls, config: RationaleOptions, labels: list[Any]) -> Schema:
        if config.target == "class":
            return super()._fit_labels(config, labels)
        mean, spread = statistics.fmean(labels), statistics.pstdev(labels)
        if not spread:
            raise InputError(f"Every rating is {mean}. Give texts with different ratings.")
        return {"labels": [], "rating_mean": mean, "rating_spread": spread}

    def _target(self, label: Any) -> float | None:
        if self.labels:
            return super()._target(label)
        return (label - self.schema["rating_mean"]) / self.schema["rating_spread"]

    def probabilities(self, output: Explanation) -> Tensor:
        self._require_classes()
        return output.outcome.probs

    def answers(self, examples: Sequence[Example], rows: Sequence[Row]) -> tuple[Answers, Answers]:
        self._require_classes()
        return super().answers(examples, rows)

    def _require_classes(self) -> None:
        if not self.has_classes:
            raise InputError("This run predicts ratings, not classes. Use predict or evaluate.")

    def decode(self, output: Explanation, examples: Sequence[Example]) -> list[Row]:
        if self.labels:
            rows = super().decode(output, examples)
        else:
            mean, spread = self.schema["rating_mean"], self.schema["rating_spread"]
            near = 2 * output.outcome.cdf(output.outcome.loc + _NEAR / spread) - 1
            pairs = zip(output.outcome.loc.tolist(), near.tolist(), strict=True)
            rows = [{"prediction": mean + spread * x, "confidence": round(p, 6)} for x, p in pairs]
        for row, example, gates in zip(rows, examples, output.gates.tolist(), strict=True):
            places = zip(locate(example.text, example.tokens), gates, strict=False)
            row["rationale"] = [
                {"text": example.text[a:b], "start": a, "end": b, "start_char": a, "end_char": b}
                for (a, b), gate in places
                if gate
            ]
        return rows

    @staticmethod
    def picture(row: Row) -> list[Picture]:
        marks = ((word["start"], word["end"], 0.8, "") for word in row["rationale"])
        return [Passage.marked(row["text"], marks), Answer(row["prediction"], row["confidence"])]

    def measure(self, examples: Sequence[Example], rows: Sequence[Row]) -> dict[str, float]:
        pairs = list(zip(examples, rows, strict=True))
        if self.labels:
            figures = super().measure(examples, rows)
        else:
            figures = {"mse": statistics.fmean((e.label - r["prediction"]) ** 2 for e, r in pairs)}
        chosen = sum(len(row["rationale"]) for row in rows)
        figures["selected"] = share(chosen, sum(map(len, examples)))
        marked = [(e, row["rationale"]) for e, row in pairs if e.highlights is not None]
        if marked:
            chosen = sum(len(words) for _, words in marked)
            hits = sum(_hits(e, ((w["start"], w["end"]) for w in words)) for e, words in marked)
            luck = sum(
                share(_hits(e, locate(e.text, e.tokens)), len(e)) * len(words)
                for e, words in marked
            )
            figures["highlight_precision"] = share(hits, chosen)
            figures["random_precision"] = share(luck, chosen)
        return figures

    def score(self, figures: dict[str, float]) -> float:
        return figures["accuracy"] if self.labels else -figures["mse"]


def _hits(example: Example, words: Iterable[tuple[int, int]]) -> int:
    spans = example.highlights or ()
    return sum(any(start < last and first < end for first, last in spans) for start, end in words)


def _rating(label: Any, where: str) -> float:
    try:
        if math.isfinite(rating := float(with_decimal_point(label))):
            return rating
    except ValueError:
        pass
    raise InputError(f"{where}: {label!r} is not a rating. Write a number such as 3.5.")


def _spans(cell: Any, text: str, where: str) -> list[tuple[int, int]]:
    try:
        listed = as_list(cell)
        spans = [(int(a), int(b)) for a, b in listed or ()]
        if listed is not None and all(0 <= start <= end <= len(text) for start, end in spans):
            return spans
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(
        f"{where}: highlights must list [start, end] characters within the text, as in "
        "[[0, 4], [10, 16]]. Correct the cell, or rename the column."
    )
