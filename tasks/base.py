"""The examples and options that all tasks share."""

import random
from collections.abc import Hashable, Sequence, Sized
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, NamedTuple, Self

from typing_extensions import TypeVar

from ..data import InputError
from ..data.options import Natural, OnResume, Options
from ..data.segmentation import segmented
from ..data.tokenizer import Tokens, tokenize

Schema = dict[str, Any]  # JSON
Examples = Sequence[Any]  # of a task's own subclass of `Example`
Row = dict[str, Any]  # one example's predictions, by column
NO_TOPIC, NO_TOPIC_NAME = -1, "No topic"  # the prediction for a text that fits none
WordBreaks = Literal["characters", "dictionary", "spaces"]
Answers = dict[Hashable, Hashable]  # the class of each row, token or span that has one


@dataclass(frozen=True, kw_only=True)
class TaskOptions(Options):
    seed: Natural = 0  # the same seed, data and thread count give the same run
    device: OnResume[str] = "cpu"  # a torch device


@dataclass(frozen=True, kw_only=True)
class ElisionOptions(TaskOptions):
    split_elisions: bool = True  # read l'école as l' and école

    def tokenize(self, text: str) -> Tokens:
        return tokenize(text, split_elisions=self.split_elisions)


@dataclass(frozen=True, kw_only=True)
class TokenOptions(ElisionOptions):
    # How to split scripts such as Chinese and Thai. By default at the spaces if the texts have
    # them, and otherwise by the dictionary for topics, and into characters for other tasks.
    word_breaks: WordBreaks | None = None

    unspaced_breaks: ClassVar[WordBreaks] = "characters"

    def tokenize(self, text: str) -> Tokens:
        if self.word_breaks == "dictionary":
            return Tokens(tokenize(segmented(text), True, self.split_elisions), text)
        return tokenize(text, self.word_breaks == "spaces", self.split_elisions)


C = TypeVar("C", bound=TaskOptions, default=Any)
B = TypeVar("B", bound=Sized, default=Any, covariant=True)


class Source(NamedTuple):
    """An annotator, or some rules."""

    name: str
    is_rules: bool = False


class Report(NamedTuple):
    """What a source says of an example."""

    source: Source
    answer: Any  # in the form of a label
    place: str = ""  # of the row that gave it
    inner: Sequence[Any] = ()  # the entities that it marks within others

    @property
    def is_annotated(self) -> bool:
        return not self.source.is_rules


@dataclass(frozen=True, slots=True)
class Example:
    tokens: Sequence[str]
    label: Any = None  # None if unlabelled
    text: str = ""
    highlights: Sequence[Sequence[int]] | None = None  # gold rationales, as character offsets
    ids: Sequence[int] = ()  # set by `Task.encode`
    reports: Sequence[Report] = field(default=(), kw_only=True)
    trust: float | None = field(default=None, kw_only=True)  # 0 to 1, if the label is a consensus

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def size(self) -> int:
        """The number of tokens that counts towards the task's length limit."""
        return len(self.tokens)

    def pieces(self) -> Sequence[Self]:
        """The units that a model processes separately, such as a document's sentences."""
        return [self]


def keep_labels(examples: list[Example], count: int | None, seed: int) -> list[Example]:
    """Hides the labels of all but ``count`` randomly chosen examples."""
    if count is None:
        return examples
    rows = [i for i, example in enumerate(examples) if example.label is not None]
    if len(rows) < count:
        raise InputError(f"There are {len(rows)} labelled examples. Lower --labels from {count}.")
    kept = set(random.Random(seed).sample(rows, count))
    return [e if i in kept else replace(e, label=None) for i, e in enumerate(examples)]
