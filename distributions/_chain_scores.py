"""A flat batch of chains: the form in which both back ends take their scores."""

from typing import NamedTuple

import torch
from torch import Tensor


class Chains(NamedTuple):
    unary: Tensor  # [B, N, C], with the start and end scores folded in
    pairs: Tensor  # [M, T, C, C]; T is 1 if all steps share their transitions, else N - 1
    owner: Tensor  # [B], the block of `pairs` that each row uses
    lengths: Tensor  # [B]

    def real(self) -> Tensor:
        """``[B, N]``, false in padding."""
        return torch.arange(self.unary.size(1), device=self.unary.device) < self.lengths[:, None]

    def stepwise(self) -> "Chains":
        """The same chains with a transition matrix for each step."""
        steps = max(self.unary.size(1) - 1, 1)
        return self._replace(pairs=self.pairs.expand(-1, steps, -1, -1))

    def expected_score(self, tags: Tensor, counts: Tensor) -> Tensor:
        """The mean score under these marginals. A part of no mass adds 0, whatever it holds."""
        unary = torch.where(tags > 0, self.unary, 0.0)
        pairs = torch.where(counts > 0, self.pairs[self.owner], 0.0)
        return (tags * unary).sum((1, 2)) + (counts * pairs).sum((1, 2, 3))

    def top_k(self, k: int) -> tuple[Tensor, Tensor]:
        """The ``k`` best taggings ``[k, B, N]`` and whether each exists ``[k, B]``."""
        rows, width, size = self.unary.shape
        real, pairs = self.real(), self.stepwise().pairs
        best = self.unary.new_full((rows, size, k), -torch.inf)
        best[..., 0] = self.unary[:, 0]
        stay = torch.arange(size * k, device=best.device).view(size, k)
        pointers = []
        for t in range(1, width):
            step = pairs[self.owner, t - 1].mT + self.unary[:, t, :, None]
            scores, pointer = (step[..., None] + best[:, None]).flatten(2).topk(k)
            moves = real[:, t, None, None]
            best = torch.where(moves, scores, best)
            pointers.append(torch.where(moves, pointer, stay).flatten(1))
        scores, state = best.flatten(1).topk(k)
        states = [state]
        for pointer in reversed(pointers):
            states.append(pointer.gather(1, states[-1]))
        values = torch.stack(states[::-1], -1).transpose(0, 1) // k
        return values * real, -torch.inf < scores.T
