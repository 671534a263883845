"""An answer, from a closed set, to each question about a story."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from ..data import InputError, Table, Text, tokenize
from ..data.options import Count, Options
from ..data.stories import story_parts
from . import metrics
from .base import Example, Row
from .classification import Classification, read_labels

_log = logging.getLogger(__name__)
_BETWEEN_FACTS = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|[\r\n]+")


@dataclass(frozen=True, kw_only=True)
class QuestionOptions(Options):
    label_column: str = "label"  # the column that holds the answer; an empty cell has none
    vocabulary_size: Count = 20_000  # keep this many of the commonest words
    max_facts: Count = 50  # only this many facts before a question are read


@dataclass(frozen=True, slots=True)
class Question(Example):
    """Its ``tokens`` are the question's, and then each fact's."""

    sizes: Sequence[int] = ()  # of those parts
    skipped: int = 0  # the facts before those
    support: Sequence[int] = ()  # people's, which only evaluation reads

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


class QuestionAnswering(Classification):
    """An entry's ``predict`` gives an ``Answered``."""

    name = corpus_task = "question-answering"

    @classmethod
    def read(cls, config: Any, path: Path, size: int | None = None) -> Iterator[Table]:
        return story_parts(path, size)

    @classmethod
    def parse(cls, config: Any, table: Table, labels: bool) -> list[Example]:
        stories, questions = table.find("facts"), table.find("question")
        if stories is None or questions is None:
            raise InputError(f"{table.name} needs the columns facts and question. Rename two.")
        supports = labels and table.find("support") or [None] * len(stories)
        examples = []
        for row, label in enumerate(read_labels(config, table, labels)):
            facts = _facts(table, stories[row], row)
            support = re.sub(r"[][,]", " ", " ".join(table.items(supports[row], row))).split()
            if not set(support) <= set(map(str, range(len(facts)))):
                raise InputError(
                    f"{table.where(row)}: the support is {' '.join(support)}, but there are "
                    f"{len(facts)} facts. Number them from 0."
                )
            texts = [str(questions[row] or ""), *facts[-config.max_facts :]]
            parts = list(map(tokenize, texts))
            question = Question(sum(parts, []), label, sizes=list(map(len, parts)))
            skipped = max(len(facts) - config.max_facts, 0)
            examples.append(replace(question, skipped=skipped, support=list(map(int, support))))
        if cut := sum(example.skipped > 0 for example in examples):
            notice = "%s: %d stories are longer than --max-facts %d. Only their ends are read."
            _log.warning(notice, table.name, cut, config.max_facts)
        return list(examples)

    @classmethod
    def identity(cls, example: Any) -> Any:
        return example.tokens, example.label, example.sizes

    def shown(self, example: Any) -> str:
        question, *facts = (" ".join(part.tokens) for part in example.parts())
        return f"{' '.join(facts)}\n{question}"

    def collate(self, examples: Sequence[Any]) -> Any:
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

    def decode(self, output: Answered, examples: Sequence[Any]) -> list[Row]:
        rows = super().decode(output.probabilities, examples)
        for row, example, ages in zip(rows, examples, output.facts.tolist(), strict=True):
            last = example.skipped + len(example.sizes) - 2
            row["attended"] = [last - age for age in ages if last >= 0]
        return rows

    def measure(self, examples: Sequence[Any], rows: Sequence[Row]) -> dict[str, float]:
        figures = {"accuracy": super().measure(examples, rows)["accuracy"]}
        pairs = zip(examples, rows, strict=True)
        if found := [fact in row["attended"] for e, row in pairs for fact in e.support]:
            figures["support_recall"] = metrics.share(sum(found), len(found))
        return figures


def _facts(table: Table, cell: Any, row: int) -> list[str]:
    """A list, or text that is cut after each sentence and line."""
    if isinstance(cell, str) and not cell.startswith(('["', "['", "[]")):
        return [fact for fact in _BETWEEN_FACTS.split(cell) if fact.strip()]
    return table.items(cell, row)
