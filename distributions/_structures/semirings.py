"""Semirings for torch-struct whose zero is a true -inf, where its own use -1e5 or -1e9."""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch_struct import LogSemiring


@cache
def without_side_effects(struct: type) -> Any:
    """A torch-struct algorithm that does not set ``requires_grad`` when it reads a shape."""
    return type(struct.__name__, (struct,), {"_get_dimension": lambda self, edge: edge.shape})


class Log(LogSemiring):
    """The total is log Z, and its gradient the marginals."""

    zero = -torch.inf

    @staticmethod
    def zero_(xs: Tensor) -> Tensor:
        return xs.fill_(-torch.inf)

    @staticmethod
    def sum(xs: Tensor, dim: int = -1) -> Tensor:
        # logsumexp's gradient is NaN at -inf, and does not quite sum to 1 when scores are large.
        top = xs.detach().amax(dim, keepdim=True)
        empty = top == -torch.inf
        total = (xs - top.masked_fill(empty, 0.0)).exp().sum(dim, keepdim=True)
        return (total.masked_fill(empty, 1.0).log() + top).squeeze(dim)

    @classmethod
    def plus(cls, a: Tensor, b: Tensor) -> Tensor:
        return cls.sum(torch.stack([a, b]), 0)

    @classmethod
    def matmul(cls, a: Tensor, b: Tensor) -> Tensor:
        return cls.sum(a.unsqueeze(-1) + b.unsqueeze(-3), dim=-2)


class Max(Log):
    """The total is the best score, and its gradient marks one structure that has it."""

    @staticmethod
    def sum(xs: Tensor, dim: int = -1) -> Tensor:
        return xs.max(dim).values


class Sampled(Log):
    """The total is log Z, and its gradient marks a random structure."""

    @staticmethod
    def sum(xs: Tensor, dim: int = -1) -> Tensor:
        fixed = xs.detach()
        total = fixed.logsumexp(dim, keepdim=True)
        race = (fixed - total).exp() / torch.empty_like(fixed).exponential_()
        chosen = xs.gather(dim, race.argmax(dim, keepdim=True))
        return (total + (chosen - chosen.detach()).where(total > -torch.inf, 0.0)).squeeze(dim)


class Soft(Log):
    """Pairs (score, probe), both averaged under the softmax of the scores.

    The gradient of the total's probe by the leaves' probes is the relaxed structure.
    """

    @staticmethod
    def sum(xs: Tensor, dim: int = -1) -> Tensor:
        closed = xs[:1] == -torch.inf
        empty = closed.all(dim, keepdim=True)
        score, probe = (xs[:1].masked_fill(empty, 0.0).softmax(dim) * xs.where(~closed, 0.0)).sum(
            dim
        )
        return torch.stack([score.masked_fill(empty[0].squeeze(dim), -torch.inf), probe])
