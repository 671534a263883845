"""How many of a pool's texts belong to no known class, and which."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

_LEAST = 0.02  # the share that is assumed if a pool shows none
_FEWEST = 20  # known texts, without which no share is estimated
_MOST = 5000  # texts that it is fitted to
_DISTANCES = 1.25, 2.0, 3.0


class Foreign(NamedTuple):
    """A mixture over deviations of novelty: N(0, 1) for known texts, N(distance, 1) for others."""

    share: float
    distance: float

    @classmethod
    def among(cls, deviations: Tensor, reference: float = math.inf) -> "Foreign":
        """The likeliest for a pool.

        :param reference: how many known texts the deviations were measured by. With few, the whole
            pool may look novel by chance, and that much is discounted.
        """
        if reference < _FEWEST:
            return cls(_LEAST, 2.0)
        error = reference**-0.5 + 3 / reference
        values = (deviations[deviations.isfinite()].double().cpu() - 1.5 * error) / (1 + error)
        values = values.sort().values[:: 1 + len(values) // _MOST]
        grid = torch.cartesian_prod(torch.arange(0, 0.9, 0.01), torch.tensor(_DISTANCES)).double()
        share, distance = grid.T[..., None]
        odds = (distance * values.clamp(max=4) - distance**2 / 2).exp()
        fit = (1 - share + share * odds).log().sum(1) + 10 * (1 - share[:, 0]).log()
        found = cls(*grid[fit.argmax()].tolist())
        return found if found.share > _LEAST else cls(_LEAST, 2.0)

    def chance(self, deviations: Tensor, reference: float = math.inf) -> Tensor:
        """Each text's probability of being foreign.

        :param reference: how many known texts there were. One new known text in that many plus one
            looks more novel than all of them, which bounds the evidence of any deviation.
        """
        log_odds = self.distance * deviations - self.distance**2 / 2
        log_odds = log_odds.clamp(max=math.log1p(reference))
        return (log_odds + log_odds.new_tensor(self.share).logit()).sigmoid()
