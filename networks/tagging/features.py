"""A CRF over tags that is linear in the words' shapes, affixes and neighbours."""

import random
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...data import Text
from ...data.hashing import numbered
from ...data.tagging.features import DISTANCES, features_of
from ...distributions import LinearChainCRF

_RATE, _EPSILON = 0.3, 1e-3  # of Adagrad
_REMEMBERED = 200_000  # tokens
_REACH = max(DISTANCES)


def bordered_chain(emissions: Tensor, moves: Tensor, lengths: Tensor) -> LinearChainCRF:
    """:param moves: transitions ``[C+1, C+1]``, where 0 is a sentence's edge."""
    start, end = moves[0, 1:], moves[1:, 0]
    return LinearChainCRF(emissions, moves[1:, 1:], lengths.clamp(min=1), start=start, end=end)


class Described(NamedTuple):
    """A batch as bags of features: one for each distinct token and distance."""

    used: Tensor  # the distinct features
    bags: Tensor  # end to end, as places in `used`
    offsets: Tensor
    tokens: Tensor  # [B, N], each token's number among the distinct ones, from 1; 0 in padding
    lengths: Tensor


class FeatureScorer(nn.Module):
    """Its weights are buffers, which ``FeatureFit`` sets. Until then its ``share`` is 0.

    :param names: of the features, or their hashes.
    :param barred: the transitions that cannot occur, ``[C+1, C+1]``.
    """

    weights: Tensor
    transitions: Tensor
    barred: Tensor
    share: Tensor  # of the scores in a pool

    def __init__(self, names: Sequence[str], barred: Tensor) -> None:
        super().__init__()
        self._numbers = numbered(names)
        self._bags: dict[str, list[list[int]]] = {}
        self.register_buffer("weights", torch.zeros(len(names), len(barred) - 1))
        self.register_buffer("transitions", torch.zeros(barred.shape))
        self.register_buffer("barred", barred, persistent=False)
        self.register_buffer("share", torch.tensor(0.0))

    def _bags_of(self, token: str) -> list[list[int]]:
        if token not in self._bags:
            if len(self._bags) >= _REMEMBERED:
                self._bags.clear()
            found = (map(self._numbers.__getitem__, names) for names in features_of(token))
            self._bags[token] = [[number - 1 for number in own if number] for own in found]
        return self._bags[token]

    def describe(self, text: Text) -> Described:
        assert text.tokens is not None
        distinct: dict[str, int] = {}
        rows = [[distinct.setdefault(x, len(distinct) + 1) for x in row] for row in text.tokens]
        bags = [list[int]()] * len(DISTANCES) + [x for t in distinct for x in self._bags_of(t)]
        used, places = np.unique(np.fromiter(chain.from_iterable(bags), int), return_inverse=True)
        offsets, device = np.cumsum([0, *map(len, bags[:-1])]), text.lengths.device
        parts = (torch.as_tensor(x, device=device).int() for x in (used, places, offsets))
        tokens = Text.of(rows, len(distinct) + 1, device).ids
        return Described._make([*parts, tokens, text.lengths])

    def forward(self, text: Text) -> tuple[Tensor, Tensor]:
        """Emissions, and transitions in which nothing is barred."""
        found = self.describe(text)
        return _emissions(found, self.weights[found.used]), self.transitions


def _emissions(batch: Described, weights: Tensor) -> Tensor:
    """From the ``weights`` of the features that it uses."""
    sums = F.embedding_bag(batch.bags, weights, batch.offsets, mode="sum")
    padded, width = F.pad(batch.tokens, (_REACH, _REACH)) * len(DISTANCES), batch.tokens.size(1)
    read = [padded.narrow(1, _REACH + step, width) + n for n, step in enumerate(DISTANCES)]
    return F.embedding(torch.stack(read), sums).sum(0)


class FeatureFit(nn.Module):
    """Each call is a pass of Adagrad on the likelihood, and returns the mean loss.

    An update touches only its own batch's features, which our trainer's Adam cannot do.

    :param batches: of texts and their tags.
    """

    squares: Tensor
    transition_squares: Tensor
    passes: Tensor

    def __init__(
        self, scorer: FeatureScorer, batches: Iterable[tuple[Text, Tensor]], share: float, seed: int
    ) -> None:
        super().__init__()
        self.share, self.seed = share, seed
        self._work = scorer, [(scorer.describe(text), tags) for text, tags in batches]
        self.register_buffer("squares", torch.zeros_like(scorer.weights))
        self.register_buffer("transition_squares", torch.zeros_like(scorer.transitions))
        self.register_buffer("passes", torch.tensor(0))

    def forward(self) -> float:
        (scorer, batches), total = self._work, 0.0
        draw = random.Random(f"{self.seed} {int(self.passes)}")
        for batch, tags in draw.sample(batches, len(batches)):
            used = batch.used.long()
            own = [x.requires_grad_() for x in (scorer.weights[used], scorer.transitions.clone())]
            with torch.enable_grad():
                moves = own[1].masked_fill(scorer.barred, -torch.inf)
                crf = bordered_chain(_emissions(batch, own[0]), moves, batch.lengths)
                loss = -crf.log_prob(tags).sum()
                on_weights, on_moves = torch.autograd.grad(loss, own)
            squares = self.squares[used].addcmul_(on_weights, on_weights)
            self.squares.index_copy_(0, used, squares)
            scorer.weights.index_add_(0, used, _step(on_weights, squares))
            scorer.transitions += _step(on_moves, self.transition_squares.add_(on_moves.square()))
            total += loss.item()
        self.passes += 1
        scorer.share.fill_(self.share)
        return total / sum(len(tags) for _, tags in batches)


def _step(gradient: Tensor, squares: Tensor) -> Tensor:
    return -_RATE * gradient / (squares.sqrt() + _EPSILON)
