from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ...data.domain import UNSAID
from ...data.vocabulary import Vocabulary
from ...networks.encoders import ConvEncoder, WordEmbedding
from ...networks.layers import Dropout
from ...tasks.turns import Slots, Utterances

_NEVER = -1e4


class Beliefs(NamedTuple):
    values: Tensor  # [B, slots, values], log-probabilities
    flags: Tensor  # [B, flags], logits

    def summary(self) -> Tensor:
        """Each slot's probabilities of unsaid, don't care and any value, followed by the flags."""
        special = self.values[..., : UNSAID + 2].exp()
        slots = torch.cat([special, 1 - special.sum(-1, keepdim=True)], -1)
        return torch.cat([slots.flatten(1), self.flags.sigmoid()], -1)


class BeliefTrackers(nn.Module):
    """A recurrent distribution over each slot's values, and binary flags for the current turn.

    A CNN reads the user's turn and the reply before it. A value's score adds the evidence of each
    mention to a share of its last probability. Those weights are tied across a slot's values, so
    values that training never saw are tracked too. A lexical term learns unlisted paraphrases.

    :param sizes: each slot's number of values, counting unsaid and don't care.
    """

    def __init__(
        self, words: Vocabulary, sizes: Sequence[int], flags: int, size: int, dropout: float
    ) -> None:
        super().__init__()
        slots, self.summary_size = len(sizes), 3 * len(sizes) + flags
        embedding = WordEmbedding(words, size, dropout, rarity=0.5)
        self.encoders = nn.ModuleList(ConvEncoder(embedding) for _ in range(2))
        self.turn = nn.Sequential(
            Dropout(dropout), nn.Linear(2 * size, 2 * size), nn.ReLU(), Dropout(dropout)
        )
        self.mentions = nn.ModuleList(
            nn.Sequential(nn.Linear(3 * size, size), nn.ReLU(), nn.Linear(size, slots))
            for _ in range(2)
        )
        self.lexical = nn.Linear(size, slots * max(sizes), bias=False)
        self.controls = nn.Linear(2 * size, 3 * slots)  # unsaid, don't care, and what is kept
        self.flags = nn.Linear(3 * size, flags)
        nn.init.zeros_(self.lexical.weight)
        self.sizes = list(sizes)

    def start(self, sizes: Sequence[int]) -> Tensor:
        """``[slots, values]``: the belief before a dialogue."""
        belief = self.flags.weight.new_zeros(len(sizes), max(sizes))
        belief[:, UNSAID] = 1
        return belief

    def forward(
        self,
        user: Utterances,
        before: Utterances,
        depths: Tensor,
        carried: Tensor | None = None,
        given: Slots | None = None,
    ) -> Beliefs:
        """Updates the beliefs. A row continues the row above it, or ``carried`` if its depth is 0.

        A belief that contradicts a value stated in ``given`` is replaced by that value.
        """
        sizes = self.sizes if given is None else given.sizes
        numbers = torch.arange(max(sizes), device=depths.device)
        absent, new = (numbers >= numbers.new_tensor(x)[:, None] for x in (sizes, self.sizes))

        def settled(scores: Tensor, rows: Tensor | slice) -> Tensor:
            if given is not None:
                stated = given.stated[rows, :, None]
                wrong = (stated != UNSAID) & (scores.argmax(-1, keepdim=True) != stated)
                scores = scores.masked_fill(wrong & (numbers != stated), _NEVER)
            return scores.log_softmax(-1)

        sides = user, before
        words = [encode(side.text).words for encode, side in zip(self.encoders, sides, strict=True)]
        pooled = [
            vectors.where(side.text.real[..., None], -torch.inf).amax(1)
            for vectors, side in zip(words, sides, strict=True)
        ]
        turn = self.turn(torch.cat(pooled, -1))
        controls = self.controls(turn).unflatten(-1, (-1, 3))
        scores = 0.2 * self.lexical(pooled[0]).unflatten(-1, (len(sizes), -1))
        scores = nn.functional.pad(scores, (0, len(numbers) - scores.size(-1))).masked_fill(new, 0)
        scores = scores + nn.functional.pad(controls[..., :2], (0, scores.size(-1) - 2))
        for weigh, vectors, side, usual in zip(self.mentions, words, sides, (9, 0), strict=True):
            rows, places, slots, values = side.mentions.unbind(-1)
            evidence = weigh(torch.cat([vectors[rows, places], turn[rows]], -1))
            evidence = usual + evidence.gather(1, slots[:, None])[:, 0]
            scores = scores.index_put((rows, slots, values), evidence, accumulate=True)
        scores, kept = scores.masked_fill(absent, _NEVER), 6 + controls[..., 2:]
        last = self.start(sizes) if carried is None else carried
        beliefs = settled(scores + kept * last, slice(None))
        for depth in range(1, int(depths.max()) + 1):
            rows = (depths == depth).nonzero()[:, 0]
            updated = settled(scores[rows] + kept[rows] * beliefs[rows - 1].exp(), rows)
            beliefs = beliefs.index_copy(0, rows, updated)
        return Beliefs(beliefs, self.flags(torch.cat([turn, pooled[0]], -1)))
