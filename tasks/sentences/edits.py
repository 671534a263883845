import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from ...data import Text, Words
from ...data.options import Count, Share
from ...data.sentences.neighbours import NeighbourIndex
from ..base import Example, Schema
from .modelling import SentenceOptions, SentenceTask

UNEDITED = -1  # in place of a prototype's number: the sentence is written from scratch


@dataclass(frozen=True, kw_only=True)
class EditOptions(SentenceOptions):
    max_distance: Share = 0.5  # neighbours' sets of words are within this Jaccard distance
    neighbours: Count = 4  # prototypes that each sentence is trained with, at most


@dataclass(frozen=True, slots=True)
class Edit(Example):
    prototype: int = UNEDITED


@dataclass(frozen=True)
class Edits:
    text: Text
    prototypes: Tensor | None  # [B] numbers of training sentences; None if written from scratch

    def __len__(self) -> int:
        return len(self.text)


class Candidates(NamedTuple):
    """The prototypes that a search finds for a sentence, nearest first."""

    related: list[int]  # those that share a word with it
    neighbours: list[int]  # those within ``max_distance``


class SentenceEditing(SentenceTask[EditOptions, Edits]):
    """Models sentences as edits of prototypes, which are stored in the schema."""

    name = "edits"

    def __init__(self, config: EditOptions, schema: Schema) -> None:
        super().__init__(config, schema)
        self.prototypes: list[list[int]] = schema["prototypes"]

    @classmethod
    def _schema(cls, config: EditOptions, examples: Sequence[Example]) -> Schema:
        schema = super()._schema(config, examples)
        words = Words(schema["words"])
        texts = (words.encode(e.tokens[: config.max_words]) for e in examples)
        return schema | {"prototypes": list(texts)}

    def is_rare(self, word: str) -> bool:
        return False

    def disclosure(self) -> str:
        return f"the {len(self.prototypes):,} training sentences, which are its prototypes"

    @cached_property
    def _index(self) -> NeighbourIndex:
        return NeighbourIndex(self.prototypes, len(self.words))

    def candidates(self, examples: Sequence[Example]) -> list[Candidates]:
        return [
            Candidates(*(numbers[far < limit].tolist() for limit in (1, self.config.max_distance)))
            for numbers, far in self._index.search([example.ids for example in examples])
        ]

    def pairs(self, training: Sequence[Example]) -> list[Example]:
        """Builds training pairs of a sentence and a prototype, which is a neighbour or itself."""
        draw, pairs = random.Random(self.config.seed), []
        for own, (example, found) in enumerate(
            zip(training, self.candidates(training), strict=True)
        ):
            others = [number for number in found.neighbours if number != own]
            chosen = draw.sample(others, min(len(others), self.config.neighbours))
            pairs += [edit_of(number, example) for number in chosen]
        # As in the paper, a tenth of the pairs edit a sentence into itself.
        count = round(len(pairs) / 9) if pairs else len(training)
        return pairs + [
            edit_of(i, training[i]) for i in draw.choices(range(len(training)), k=count)
        ]

    def collate(self, examples: Sequence[Example]) -> Edits:
        """A sentence that is not yet an ``Edit`` gets the nearest prototype that can be found."""
        if not (numbers := [e.prototype for e in examples if isinstance(e, Edit)]):
            numbers = self._index.nearest([example.ids for example in examples])
        prototypes = torch.tensor(numbers, device=self.config.device)
        return Edits(self.text(examples), None if numbers[0] == UNEDITED else prototypes)


def edit_of(prototype: int, example: Example) -> Example:
    return Edit(example.tokens, ids=example.ids, prototype=prototype)
