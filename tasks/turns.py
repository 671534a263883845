"""Dialogues and their turns, as examples and as batches."""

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
    sizes: Sequence[int]  # which a newer database may have raised since training
    stated: Tensor  # [B, slots]: the value that the user's turn plainly gives, or else unsaid


class Outlook(NamedTuple):
    """What trackers and database make of a dialogue so far."""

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
    """A recorded dialogue, as its success is judged."""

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
    """``label`` is an ``Annotation``."""

    said: Sequence[tuple[str, str | None]]  # the user's turns and their replies, as written
    where: str = "the dialogue"
    domain: Domain | None = None  # a corpus's own
    turns: Sequence[Turn] = ()  # set by `encode`


@dataclass(frozen=True)
class Turns:
    """Whole dialogues, a row for each turn, or else single turns that have their outlooks."""

    turns: Sequence[Turn]
    num_words: int
    device: str
    domain: Domain
    dialogues: Sequence[Dialogue] = ()
    intention: Tensor | None = None  # [B]
    values: Tensor | None = None  # [B, slots], labels for the trackers
    flags: Tensor | None = None  # [B, details + 1]: each is asked for; another entity is

    def __len__(self) -> int:
        return len(self.turns)

    @cached_property
    def text(self) -> Text:
        """The user's turns."""
        return self._text([turn.user.ids for turn in self.turns])

    @cached_property
    def reply(self) -> Text:
        return self._text([turn.ids for turn in self.turns])

    @property
    def answered(self) -> bool:
        return all(turn.ids for turn in self.turns)

    def heard(self) -> tuple[Utterances, Utterances, Tensor]:
        """What the trackers read. It holds no turn's own reply, and no label."""
        depths = [turn.position if self.dialogues else 0 for turn in self.turns]
        return (
            self._utterances([turn.user for turn in self.turns]),
            self._utterances([turn.before for turn in self.turns]),
            torch.tensor(depths, device=self.device),
        )

    def slots(self) -> Slots:
        number, slots = self.domain.number, self.domain.informable
        # Beside a name, a value describes that entity, and may be no wish.
        said = [{} if t.reference.owners.known else t.reference.stated for t in self.turns]
        stated = [[number(slot, values.get(slot)) for slot in slots] for values in said]
        return Slots(self.domain.sizes, torch.tensor(stated, device=self.device))

    def _text(self, rows: Sequence[Sequence[int]]) -> Text:
        return Text.of(rows, self.num_words, self.device)

    def _utterances(self, rows: Sequence[Utterance]) -> Utterances:
        cells = [(row, *mention) for row, each in enumerate(rows) for mention in each.mentions]
        mentions = torch.tensor(cells, dtype=torch.long, device=self.device).view(-1, 4)
        return Utterances(self._text([each.ids for each in rows]), mentions)
