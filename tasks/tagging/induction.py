"""Tagging with no tags: each token gets one of some numbered states."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import pandas as pd
from torch import Tensor

from ...data import InputError, Table, Words
from ...data.options import Count, Size
from ...data.vocabulary import UNKNOWN
from ..base import Answers, Example, Examples, Row, Schema
from .tokens import Sentences, TaggingOptions, TokenTask


@dataclass(frozen=True, kw_only=True)
class InductionOptions(TaggingOptions):
    states: Size = 17  # how many the model has
    min_count: Count = 2  # rarer words are unknown, so that the model learns where such words go


class TagInduction(TokenTask[InductionOptions, Sentences]):
    """An entry's ``predict`` gives a ``Tagged`` over the states, which ``tags`` numbers from 0.

    No batch has tags. Those of the data serve only to score the states, and stop training early
    only if they are given as development data.
    """

    name, needs_labels = "tag-induction", False

    @classmethod
    def to_learn(
        cls, config: InductionOptions, table: Table, labels: bool, notes: Counter[str]
    ) -> list[Example]:
        return super().to_learn(config, table, False, notes)

    @classmethod
    def hide_labels(cls, config: InductionOptions, examples: list[Example]) -> list[Example]:
        return list(examples)  # Another list says that a corpus's development tags are hidden too.

    @classmethod
    def fewest_for_dev(cls, config: InductionOptions) -> float:
        return math.inf

    @classmethod
    def classes(cls, config: InductionOptions, example: Example) -> Iterable[Hashable]:
        return ()

    @classmethod
    def fit(cls, config: InductionOptions, examples: Sequence[Example]) -> Self:
        words = Words.fit((x for e in examples for x in e.tokens), min_count=config.min_count)
        if not words.counts:
            raise InputError(f"No word occurs {config.min_count} times. Lower --min-count.")
        states = list(range(config.states))
        own: Schema = {"words": words.counts, "tags": list(map(str, states)), "values": states}
        own["unknown"] = sum(map(len, examples)) - sum(words.counts.values())
        return cls(config, cls.vocabularies(examples) | own | {"scheme": None})

    def frequencies(self) -> Tensor:
        """``[V]``: each word's count in training, the unknown word's too."""
        found = self.words.frequencies()
        found[UNKNOWN] = self.schema["unknown"]
        return found

    def collate(self, examples: Sequence[Example]) -> Sentences:
        return Sentences(self.spelled(examples, self.characters), None)

    def answers(self, examples: Examples, rows: Sequence[Row]) -> tuple[Answers, Answers]:
        """Each state stands for the tag that it meets most often in these very examples."""
        tokens = _tokens(examples, rows)
        commonest = pd.crosstab(tokens.state, tokens.tag).idxmax(axis=1)
        return dict(enumerate(tokens.tag)), dict(enumerate(tokens.state.map(commonest)))

    def measure(self, examples: Examples, rows: Sequence[Row]) -> dict[str, float]:
        from sklearn.metrics import v_measure_score

        tokens = _tokens(examples, rows)
        return {
            "many_to_one": float(pd.crosstab(tokens.state, tokens.tag).max(axis=1).sum())
            / len(tokens),
            "v_measure": float(v_measure_score(tokens.tag, tokens.state)),
        }

    def score(self, figures: dict[str, float]) -> float:
        return figures["v_measure"]


def _tokens(examples: Examples, rows: Sequence[Row]) -> pd.DataFrame:
    """The tag and the state of each token that has a tag."""
    tagged = (
        (e.label, row["prediction"]) for e, row in zip(examples, rows, strict=True) if e.label
    )
    pairs = [(str(tag), state) for both in tagged for tag, state in zip(*both, strict=True)]
    if not pairs:
        raise InputError("States are scored against tags, and no sentence has any. Give some.")
    return pd.DataFrame(pairs, columns=["tag", "state"])
