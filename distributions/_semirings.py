"""Sums in log space. They serve as torch-struct's semirings, whose own zero is -1e5 or -1e9."""

import torch
from torch import Size, Tensor
from torch_struct import LogSemiring

from . import _memory
from ._transforms import anywhere

_TOO_SMALL = 1e-200  # A sum of products under this may have lost terms to underflow.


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


def log_product(left: Tensor, right: Tensor) -> Tensor:
    """A matrix product of float64 logarithms, by BLAS unless a sum may have underflowed."""
    tops = left.detach().amax(-1, keepdim=True), right.detach().amax(-2, keepdim=True)
    shifts = [top.where(top > -torch.inf, 0.0) for top in tops]
    sums = (left - shifts[0]).exp() @ (right - shifts[1]).exp()
    found = sums.clamp(min=_TOO_SMALL).log() + shifts[0] + shifts[1]
    if not anywhere(small := sums < _TOO_SMALL):
        return found
    request = f"A sparse product of shape {list(sums.shape)}"
    _memory.require(48 * sums.numel() * left.size(-1), request, left.device)
    return found.where(~small, Log.matmul(left, right))


def gumbel(shape: Size, like: Tensor) -> Tensor:
    waits = torch.empty(shape, dtype=like.dtype, device=like.device).exponential_()
    return -waits.clamp(min=torch.finfo(waits.dtype).tiny).log()
