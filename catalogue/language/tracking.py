import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...data.dialogues import Wish
from ...data.domain import UNSAID
from ...inference import Stream
from ...tasks.dialogue import Dialogues
from ...tasks.language.lookup import Focus, look_up
from ...tasks.turns import Dialogue, Episode, Outlook, Turn, Turns
from .trackers import BeliefTrackers

_BINS = (0, 1, 2, 3, 4, 4, 5)  # the bin for 0, 1, 2, 3, 4, 5 and more matches
_DIALOGUES_AT_ONCE = 64


class Tracking(nn.Module):
    """Runs the trackers without dropout or gradients. A separate Pyro model trains them."""

    def __init__(self, task: Dialogues, size: int, dropout: float) -> None:
        super().__init__()
        sizes, flags = task.domain.sizes, len(task.domain.details) + 1
        self.trackers = BeliefTrackers(task.words, sizes, flags, size, dropout)
        self.size = self.trackers.summary_size + _BINS[-1] + 1

    def forward(self, batch: Turns) -> Tensor:
        """Each turn's situation ``[B, size]``: its belief summary and binned number of matches."""
        return torch.stack([outlook.situation for outlook in self.outlooks(batch)])

    @torch.no_grad()
    def outlooks(self, batch: Turns, earlier: Sequence[Outlook | None] = ()) -> list[Outlook]:
        """Tracks whole dialogues, or single turns that continue from the states ``earlier``."""
        if kept := [turn.outlook for turn in batch.turns if turn.outlook]:
            return kept
        domain, training = batch.domain, self.trackers.training
        before = [last.belief if last else self.trackers.start(domain.sizes) for last in earlier]
        carried = torch.stack(before) if before else None
        beliefs = self.trackers.eval()(*batch.heard(), carried, batch.slots())
        self.trackers.train(training)
        best, flags = beliefs.values.argmax(-1).tolist(), (beliefs.flags > 0).tolist()
        probs, summaries, found = beliefs.values.exp(), beliefs.summary(), list[Outlook]()
        bins = F.one_hot(torch.tensor(_BINS)).to(summaries)
        for row, turn in enumerate(batch.turns):
            last = earlier[row] if earlier else found[-1] if turn.position else None
            numbers = zip(domain.informable, best[row], strict=True)
            state = {slot: domain.value(slot, n) for slot, n in numbers if n != UNSAID}
            *asked, another = flags[row]
            wish = Wish(state, tuple(x for x, on in zip(domain.details, asked, strict=True) if on))
            focus = look_up(domain, wish, turn.reference, another, last.focus if last else Focus())
            situation = torch.cat([summaries[row], bins[min(len(focus.matches), len(bins) - 1)]])
            found.append(Outlook(probs[row], situation, wish, focus))
        return found


def tracked(task: Dialogues, tracking: Tracking, dialogues: Sequence[Dialogue]) -> list[list[Turn]]:
    """Attaches the tracked state to each turn, and an ``Episode`` if the dialogue has a goal."""
    outlooks = (
        outlook
        for start in range(0, len(dialogues), _DIALOGUES_AT_ONCE)
        for outlook in tracking.outlooks(task.collate(dialogues[start:][:_DIALOGUES_AT_ONCE]))
    )
    result = []
    for number, dialogue in enumerate(dialogues):
        pairs = list(zip(dialogue.turns, outlooks, strict=False))
        replies, entities = [t.tokens for t, _ in pairs], [outlook.entity for _, outlook in pairs]
        episode = Episode(dialogue.label.goal, replies, entities) if dialogue.label else None
        result.append([replace(t, dialogue=number, outlook=o, episode=episode) for t, o in pairs])
    return result


class TrackedTurns:
    """The training turns that have a reply. Their streams attach the frozen trackers' outputs.

    :ivar inside: those of a large cluster, whose intention is labelled.
    :ivar outside: the others.
    """

    def __init__(self, task: Dialogues, tracking: Tracking, dialogues: Sequence[Dialogue]) -> None:
        turns = [
            replace(t, dialogue=n) for n, d in enumerate(dialogues) for t in d.turns if t.tokens
        ]
        self.inside = [turn for turn in turns if turn.label is not None]
        self.outside = [turn for turn in turns if turn.label is None]
        self._tracked = cache(lambda: tracked(task, tracking, dialogues))

    def stream(self, turns: Sequence[Turn], batch_size: int, weight: float = 1.0) -> Stream:
        return Stream(turns, batch_size, weight, bucketed=False, prepare=self._with_outlooks)

    def shared(self, turns: Sequence[Turn], batch_size: int, weight: float = 1.0) -> list[Stream]:
        """A stream whose batch size and weight are proportional to its number of turns."""
        share = len(turns) / (len(self.inside) + len(self.outside))
        size = math.ceil(2 * batch_size * share)
        return [self.stream(turns, size, weight * share)] if turns else []

    def _with_outlooks(self, turns: Sequence[Turn]) -> list[Turn]:
        return [self._tracked()[turn.dialogue][turn.position] for turn in turns]
