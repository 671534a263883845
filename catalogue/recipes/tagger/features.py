"""A CRF over tags that is linear in the words' shapes, affixes and neighbours."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ....data import Text
from ....data.hashing import numbered
from ....data.tagging.features import DISTANCES, features_of
from ....inference import parallel
from ....tasks import Sentences

_REMEMBERED = 200_000  # tokens

_HIDDEN = 0.6  # the share of training sentences whose matches are hidden
_REACH = max(DISTANCES)


class LinearScorer(nn.Module):
    """Scores each tag by a sum of weights, one for each feature of a token or of its neighbours.

    :param names: of the features, or their hashes.
    :param moves: the shape of the transitions.
    """

    def __init__(self, names: Sequence[str], num_tags: int, moves: Sequence[int]) -> None:
        super().__init__()
        self._numbers = numbered(names)
        self._bags: dict[str, list[list[int]]] = {}
        self.weights = nn.Parameter(torch.zeros(len(names), num_tags))
        self.transitions = nn.Parameter(torch.zeros(*moves))

    def _bags_of(self, token: str) -> list[list[int]]:
        if token not in self._bags:
            if len(self._bags) >= _REMEMBERED:
                self._bags.clear()
            found = (map(self._numbers.__getitem__, names) for names in features_of(token))
            self._bags[token] = [[number - 1 for number in own if number] for own in found]
        return self._bags[token]

    def scores(self, batch: Sentences) -> tuple[Tensor, Tensor]:
        """Emissions ``[B, N, C]``, and transitions in which 0 is a sentence's edge."""
        assert batch.text.tokens is not None
        distinct, device = dict[str, int](), self.weights.device
        rows = [[distinct.setdefault(x, len(distinct) + 1) for x in y] for y in batch.text.tokens]
        # There is a bag of features for each distinct token and distance. Padding's are empty.
        bags = [list[int]()] * len(DISTANCES) + [x for t in distinct for x in self._bags_of(t)]
        used, places = np.unique(np.fromiter(chain.from_iterable(bags), int), return_inverse=True)
        offsets = np.cumsum([0, *map(len, bags[:-1])])
        ids, flat, starts = (torch.as_tensor(x, device=device) for x in (used, places, offsets))
        # DistributedDataParallel takes no sparse gradient that some phases leave unused.
        weights = F.embedding(ids, self.weights, sparse=parallel.size() == 1)
        sums = F.embedding_bag(flat, weights, starts, mode="sum")
        tokens = Text.of(rows, len(distinct) + 1, device).ids
        padded, width = F.pad(tokens, (_REACH, _REACH)) * len(DISTANCES), tokens.size(1)
        read = [padded.narrow(1, _REACH + step, width) + n for n, step in enumerate(DISTANCES)]
        return F.embedding(torch.stack(read), sums).sum(0), self.transitions


class MatchScorer(nn.Module):
    """Scores each tag by the rules that match its token, with a weight for each source and label.

    :param scale: lets the weights grow as large as they must, at the optimiser's pace.
    """

    def __init__(self, features: int, num_tags: int, scale: float) -> None:
        super().__init__()
        self.weights, self.scale = nn.Parameter(torch.zeros(2 + 4 * features, num_tags)), scale

    def forward(self, matches: Tensor) -> Tensor:
        """Training hides some sentences' matches, so that the words learn to do without them."""
        if self.training:
            matches = matches * (torch.rand(len(matches), 1, 1, device=matches.device) > _HIDDEN)
        return self.scale * F.embedding(matches, self.weights, padding_idx=0).sum(1)
