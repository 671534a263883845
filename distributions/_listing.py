from itertools import combinations
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ._belief_propagation import Graph, normalise
from ._semirings import Log


class Listed:
    """Exact inference by enumeration, with the interface of ``Propagated``. Only the first
    ``count`` variables of each graph are real."""

    def __init__(self, graph: Graph, count: int, semiring: Any) -> None:
        self.graph, self.count, self.semiring = graph, count, semiring
        rows, _, size = graph.unary.shape
        self.joint = graph.unary.new_zeros(rows)  # It gains an axis for each variable.
        for j in range(count):
            own = graph.unary[:, j].view(rows, *[1] * j, size)
            for i in range(j):
                own = own + graph.pairs[:, i, j].view(
                    rows, *[1] * i, size, *[1] * (j - i - 1), size
                )
            self.joint = self.joint[..., None] + own

    def _over(self, *variables: int) -> Tensor:
        kept = self.joint.movedim([1 + i for i in variables], [*range(1, 1 + len(variables))])
        return self.semiring.sum(kept.reshape(*kept.shape[: 1 + len(variables)], -1))

    def log_partition(self) -> Tensor:
        return self._over()

    def beliefs(self) -> Tensor:
        found = torch.stack([self._over(i) for i in range(self.count)], 1)
        return torch.cat([normalise(found), self.graph.unary[:, self.count :]], 1)

    def pair_beliefs(self) -> Tensor:
        found = torch.full_like(self.graph.pairs, -torch.inf).flatten(-2)
        for i, j in combinations(range(self.count), 2):
            found[:, i, j] = normalise(self._over(i, j).flatten(-2))
        return found

    def entropy(self) -> Tensor:
        logs = normalise(self.joint.flatten(1))
        return -(logs.exp() * logs.where(logs > -torch.inf, 0.0)).sum(-1)

    def assign(self, count: int) -> Tensor:
        logs = normalise(self.joint.flatten(1))
        if self.semiring is Log and count:
            chosen = logs.exp().multinomial(count, True)
        else:
            chosen = logs.argmax(-1, keepdim=True).expand(-1, count)
        found = torch.stack(torch.unravel_index(chosen, self.joint.shape[1:]), -1)
        return F.pad(found, (0, self.graph.unary.size(1) - self.count))
