"""The part of a task that turns a model's output into predictions and metrics."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import pandas as pd

from ..data import InputError
from .base import Answers, Example, Examples, Row


class Scoring:
    """Predicts and evaluates. A new task writes ``decode``, ``measure`` and ``score``."""

    classifies_texts: ClassVar[bool] = False  # whether a row is one text, with one class

    def decode(self, output: Any, examples: Examples) -> list[Row]:
        """Converts the result of an entry's ``predict`` into a row for each example."""
        raise NotImplementedError

    def measure(self, examples: Examples, rows: Sequence[Row]) -> dict[str, float]:
        raise NotImplementedError

    def score(self, figures: dict[str, float]) -> float:
        """The number that early stopping maximises, computed from the metrics."""
        raise NotImplementedError

    def joined(self, example: Any, rows: Sequence[Row]) -> Row:
        """Merges the predictions for an example's ``pieces``."""
        return rows[0]

    def unanswered(self, examples: Examples) -> list[Example]:
        """Returns the examples without their labels."""
        return [replace(example, label=None) for example in examples]

    def unread(self, example: Any) -> str:
        """If prediction cannot read all of an example, a warning that completes "Rows ..."."""
        return ""

    @property
    def has_classes(self) -> bool:
        """Whether each row gets a class, so that ``chances`` works."""
        return False

    def is_none(self, label: Any) -> bool:
        """Whether a label says that a text has no class."""
        return False

    def chances(self, output: Any) -> pd.DataFrame:
        """Each row's probability of each class, from what ``decode`` takes."""
        raise InputError("This model gives no row a class. Use predict.")

    def doubts(self, output: Any, examples: Examples) -> list[Row]:
        """For each example, how much a label would teach as "worth", from what ``decode`` takes.

        Any "classes" are those that the model wavers between, and "novelty" is as in predictions.
        """
        raise InputError("This model suggests nothing to label. Train classifier or tagger.")

    def answers(self, examples: Examples, rows: Sequence[Row]) -> tuple[Answers, Answers]:
        """The true classes and the predicted classes, of each row, token or span."""
        raise InputError("This model predicts no classes, tags or entities. Use evaluate.")
