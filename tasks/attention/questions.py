import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from ...data import InputError, Table, Text
from ...data.attention.stories import story_parts
from ...data.options import Count, Size
from .. import metrics
from ..base import Example, Row
from ..classification.documents import ClassOptions, ClassTask
from ..labels import read_labels
from .lengths import covering

_MOST_FACTS = 1000  # A chain over them takes memory in the square of their number.
_USUAL_FACTS = 50
_BETWEEN_FACTS = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|[\r\n]+")


@dataclass(frozen=True, kw_only=True)
class QuestionOptions(ClassOptions):
    vocabulary_size: Count = 20_000  # keep this many of the commonest words
    # Training reads this many of a story's last facts, and older ones share the oldest age. By
    # default 50, or as many as hold 95% of the training stories whole.
    max_facts: Size | None = None

    @property
    def ages(self) -> int:
        return self.max_facts or _USUAL_FACTS


@dataclass(frozen=True, slots=True)
class Question(Example):
    """A question and its story. ``tokens`` holds the question followed by each fact."""

    sizes: Sequence[int] = ()  # the lengths of the question and of each fact
    support: Sequence[int] = ()  # the gold supporting facts, used only in evaluation

    def latest(self, count: int) -> "Question":
        question, *facts = self.parts()
        parts = [question.tokens, *(fact.tokens for fact in facts[-count:])]
        return Question([x for part in parts for x in part], self.label, sizes=[*map(len, parts)])

    def parts(self) -> list[Example]:
        places = pairwise(accumulate(self.sizes, initial=0))
        return [Example(self.tokens[a:b], ids=self.ids[a:b]) for a, b in places]


@dataclass(frozen=True)
class Stories:
    sentences: Text  # the batch's distinct questions and facts
    questions: Tensor  # [B], rows of `sentences`
    facts: Text  # likewise, the latest first
    labels: Tensor | None  # [B]

    def __len__(self) -> int:
        return len(self.facts)


class Answered(NamedTuple):
    probabilities: Tensor  # [B, C]
    facts: Tensor  # [B, hops], counted from the latest


class QuestionAnswering(ClassTask[QuestionOptions, Stories]):
    """An entry's ``predict`` gives an ``Answered``."""

    name = corpus_task = "question-answering"
    made_up_row = {"facts": ["a b", "b a"], "question": "a"}

    @classmethod
    def read(cls, config: QuestionOptions, path: Path, size: int | None = None) -> Iterator[Table]:
        return story_parts(path, size)

    @classmethod
    def adapted(cls, config: QuestionOptions, table: Table) -> QuestionOptions:
        stories = enumerate(table.find("facts") or ())
        sizes = (min(len(_facts(table, cell, row)), _MOST_FACTS) for row, cell in stories)
        config = replace(config, max_facts=config.max_facts or covering(sizes, _USUAL_FACTS))
        return super().adapted(config, table)

    @classmethod
    def parse(cls, config: QuestionOptions, table: Table, labels: bool) -> list[Example]:
        stories, questions = table.find("facts"), table.find("question")
        if stories is None or questions is None:
            raise InputError(f"{table.name} needs the columns facts and question. Rename two.")
        questions = table.texts("question", "question")
        supports = labels and table.find("support") or [None] * len(stories)
        examples = []
        for row, label in enumerate(read_labels(config, table, labels, joined=True)):
            facts = _facts(table, stories[row], row)
            support = " ".join(table.items(supports[row], row)).replace(",", " ").split()
            if not set(support) <= set(map(str, range(len(facts)))):
                raise InputError(
                    f"{table.where(row)}: the support is {' '.join(support)}, but there are "
                    f"{len(facts)} facts. Number them from 0."
                )
            if len(facts) > _MOST_FACTS:
                raise InputError(
                    f"{table.where(row)} has {len(facts):,} facts, and the limit is "
                    f"{_MOST_FACTS:,}. Shorten the story."
                )
            parts = list(map(config.tokenize, [questions[row], *facts]))
            tokens, sizes = [token for part in parts for token in part], list(map(len, parts))
            examples.append(Question(tokens, label, sizes=sizes, support=list(map(int, support))))
        return list(examples)

    @classmethod
    def screen(cls, config: QuestionOptions, example: Question) -> tuple[Example | None, str]:
        if len(example.sizes) - 1 > config.ages:
            reason = f"the story is cut to its last --max-facts {config.ages}"
            return example.latest(config.ages), reason
        return example, ""

    def unread(self, example: Question) -> str:
        if len(example.sizes) - 1 <= (ages := self.config.ages):
            return ""
        return f"have facts before the last --max-facts {ages}, whose order the model cannot tell"

    def identity(self, example: Question) -> tuple[object, ...]:
        read = example.latest(self.config.ages)
        return *super().identity(read), read.sizes

    def shown(self, example: Question) -> str:
        question, *facts = (" ".join(part.tokens) for part in example.parts())
        return f"{' '.join(facts)}\n{question}"

    def collate(self, examples: Sequence[Question]) -> Stories:
        distinct: dict[tuple[str, ...], tuple[int, Example]] = {}
        rows = [
            [distinct.setdefault(tuple(x.tokens), (len(distinct), x))[0] for x in e.parts()]
            for e in examples
        ]
        sentences, device = self.text([x for _, x in distinct.values()]), self.config.device
        # A story with no facts has its question for one, so that there is something to attend to.
        facts = Text.of([row[:0:-1] or row for row in rows], len(distinct), device)
        questions = facts.flat.new_tensor([row[0] for row in rows])
        return Stories(sentences, questions, facts, self.targets(examples))

    def probabilities(self, output: Answered) -> Tensor:
        return output.probabilities

    def decode(self, output: Answered, examples: Sequence[Question]) -> list[Row]:
        rows = super().decode(output, examples)
        for row, example, ages in zip(rows, examples, output.facts.tolist(), strict=True):
            last = len(example.sizes) - 2
            row["attended"] = [last - age for age in ages if last >= 0]
        return rows

    def measure(self, examples: Sequence[Question], rows: Sequence[Row]) -> dict[str, float]:
        figures = {"accuracy": super().measure(examples, rows)["accuracy"]}
        pairs = zip(examples, rows, strict=True)
        if found := [fact in row["attended"] for e, row in pairs for fact in e.support]:
            figures["support_recall"] = metrics.share(sum(found), len(found))
        return figures


def _facts(table: Table, cell: Any, row: int) -> list[str]:
    if isinstance(cell, str) and table.listed(cell, row) is None:
        return [fact for fact in _BETWEEN_FACTS.split(cell) if fact.strip()]
    return table.items(cell, row)
