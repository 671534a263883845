from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from ...data import InputError, Table, Text
from ...data.options import Count, PerCall
from ..base import Example
from ..classification.documents import ClassOptions, ClassTask
from ..labels import read_labels

_MOST_TOKENS = 500  # A tree over the words takes time in the cube of their number.


@dataclass(frozen=True, kw_only=True)
class EntailmentOptions(ClassOptions):
    source_column: PerCall[str] = "source"  # the column that holds the premise
    target_column: PerCall[str] = "target"  # the column that holds the hypothesis
    vocabulary_size: Count = 20_000  # keep this many of the commonest words


@dataclass(frozen=True, slots=True)
class Statements(Example):
    """A pair of texts: ``tokens[:cut]`` is the premise, and the rest is the hypothesis."""

    cut: int = 0

    def sides(self) -> tuple[Example, Example]:
        first, second = slice(self.cut), slice(self.cut, None)
        return (
            Example(self.tokens[first], ids=self.ids[first]),
            Example(self.tokens[second], ids=self.ids[second]),
        )


@dataclass(frozen=True)
class Compared:
    text: Text  # the premises
    target: Text  # the hypotheses
    labels: Tensor | None  # [B]

    def __len__(self) -> int:
        return len(self.text)


class Entailment(ClassTask[EntailmentOptions, Compared]):
    name = corpus_task = "entailment"
    made_up_row = {"source": "a b", "target": "a"}

    @classmethod
    def parse(cls, config: EntailmentOptions, table: Table, labels: bool) -> list[Example]:
        columns = {"source": config.source_column, "target": config.target_column}
        sides = [table.tokenized(name, x, config.tokenize) for x, name in columns.items()]
        examples: list[Example] = []
        for row, label in enumerate(read_labels(config, table, labels)):
            first, second = (next(side)[0] for side in sides)
            if max(len(first), len(second)) > _MOST_TOKENS:
                raise InputError(
                    f"{table.where(row)} has a text of over {_MOST_TOKENS} tokens. Shorten it."
                )
            examples.append(Statements(first + second, label, cut=len(first)))
        return examples

    def identity(self, example: Statements) -> tuple[object, ...]:
        return *super().identity(example), example.cut

    def shown(self, example: Statements) -> str:
        return "\n".join(" ".join(side.tokens) for side in example.sides())

    def collate(self, examples: Sequence[Statements]) -> Compared:
        first, second = zip(*(example.sides() for example in examples), strict=True)
        return Compared(self.text(first), self.text(second), self.targets(examples))
