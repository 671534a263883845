"""Examples and batches for the dialogue task."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from ..data import Text
from ..data.dialogues import Wish
from ..data.domain import Domain, Entity
from ..data.language.references import Reference
from .base import Example
from .language.lookup import Focus


class Utterance(NamedTuple):
    ids: Sequence[int]  # ending with the end symbol, so never empty
    mentions: Sequence[tuple[int, int, int]]  # position, slot and value


class Utterances(NamedTuple):
    """Delexicalised texts, and the values that their placeholders stand for."""

    text: Text
    mentions: Tensor  # [M, 4]: row, position, slot and value


class Slots(NamedTuple):
    sizes: Sequence[int]  # values per slot; a newer database may have added some
    stated: Tensor  # [B, slots]: the value that the user's turn plainly gives, or else unsaid


class Outlook(NamedTuple):
    """The dialogue state after a turn: the trackers' beliefs and the database result."""

    belief: Tensor  # [slots, values], probabilities
    situation: Tensor  # the beliefs' summary and the binned number of matches
    wish: Wish  # the likeliest value of each slot, and the details just asked for
    focus: Focus

    @property
    def matches(self) -> Sequence[Entity]:
        return self.focus.matches

    @property
    def entity(self) -> Entity | None:
        return self.focus.entity


class Episode(NamedTuple):
    """The parts of a dialogue that are needed to judge its success."""

    goal: Wish
    replies: Sequence[Sequence[str]]  # delexicalised
    entities: Sequence[Entity | None]  # under discussion at each turn


@dataclass(frozen=True, slots=True, kw_only=True)
class Turn(Example):
    """``tokens`` and ``ids`` are the delexicalised reply's, and ``label`` is its intention."""

    user: Utterance
    before: Utterance  # the reply to the turn before
    reference: Reference = Reference()  # of the user's turn
    position: int = 0
    dialogue: int = 0  # its number among those trained on
    outlook: Outlook | None = None  # kept once the trackers are frozen
    episode: Episode | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Dialogue(Example):
    said: Sequence[tuple[str, str | None]]  # the user's turns and their replies, as written
    where: str = "the dialogue"
    domain: Domain | None = None  # a corpus's own
    turns: Sequence[Turn] = ()  # set by `encode`


@dataclass(frozen=True)
class Turns:
    """A batch with a row for each turn, from whole dialogues or from already tracked turns."""

    turns: Sequence[Turn]
    num_words: int
    device: str
    domain: Domain
    dialogues: Sequence[Dialogue] = ()
    intention: Tensor | None = None  # [B]
    values: Tensor | None = None  # [B, slots], labels for the trackers
    flags: Tensor | None = None  # [B, details + 1]: requests for each detail, or another entity

    def __len__(self) -> int:
        return len(self.turns)

    @cached_property
    def text(self) -> Text:
        return self._text([turn.user.ids for turn in self.turns])

    @cached_property
    def reply(self) -> Text:
        return self._text([turn.ids for turn in self.turns])

    @property
    def answered(self) -> bool:
        return all(turn.ids for turn in self.turns)

    def heard(self) -> tuple[Utterances, Utterances, Tensor]:
        """The trackers' input: each user turn, the reply before it, and its position."""
        depths = [turn.position if self.dialogues else 0 for turn in self.turns]
        return (
            self._utterances([turn.user for turn in self.turns]),
            self._utterances([turn.before for turn in self.turns]),
            torch.tensor(depths, device=self.device),
        )

    def slots(self) -> Slots:
        number, slots = self.domain.number, self.domain.informable
        # Next to a name, a value may describe that entity instead of being a constraint.
        said = [{} if t.reference.owners.known else t.reference.stated for t in self.turns]
        stated = [[number(slot, values.get(slot)) for slot in slots] for values in said]
        return Slots(self.domain.sizes, torch.tensor(stated, device=self.device))

    def _text(self, rows: Sequence[Sequence[int]]) -> Text:
        return Text.of(rows, self.num_words, self.device)

    def _utterances(self, rows: Sequence[Utterance]) -> Utterances:
        cells = [(row, *mention) for row, each in enumerate(rows) for mention in each.mentions]
        mentions = torch.tensor(cells, dtype=torch.long, device=self.device).view(-1, 4)
        return Utterances(self._text([each.ids for each in rows]), mentions)
