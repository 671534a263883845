"""The base class of the tasks that model unlabelled text."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

from typing_extensions import TypeVar

from ..data.options import PerCall
from .base import B, Example, TokenOptions
from .task import Task


@dataclass(frozen=True, kw_only=True)
class TextOptions(TokenOptions):
    text_column: PerCall[str] = "text"  # the column that holds the text


@dataclass(frozen=True)
class Texts:
    text: Any  # `Bags` for a topic model, `Text` for a sentence model

    def __len__(self) -> int:
        return len(self.text)


C = TypeVar("C", bound=TextOptions, default=TextOptions)


class TextModelling(Task[C, B]):
    """A task without labels, whose metrics come from the entry's ``Figures`` ability."""

    corpus_task, other_corpus_tasks = "text", ("classification",)
    min_labels_for_dev, needs_labels = 300, False

    @classmethod
    def classes(cls, config: C, example: Example) -> Iterable[Hashable]:
        return ()

    def score(self, figures: dict[str, float]) -> float:
        return figures["elbo"]

    def blank(self, count: int) -> B:
        """A batch of empty texts, for a model to fill in."""
        raise NotImplementedError
