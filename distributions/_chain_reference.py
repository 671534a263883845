"""The torch-struct back end for chains, which serves every device.

torch-struct stands -1e5 in for -inf, needs a row of full length and at least two tokens, and
differentiates its own input. So it gets semirings with a true -inf, and a private copy of the
scores in which every row is full: one step enters the first tag, and padding repeats the last.
"""

from typing import Any

import torch
from torch import Tensor
from torch_struct import LinearChain, LogSemiring

from ._chain_scores import Chains


class _Log(LogSemiring):
    zero = -torch.inf

    @staticmethod
    def zero_(xs: Tensor) -> Tensor:
        return xs.fill_(-torch.inf)

    @staticmethod
    def sum(xs: Tensor, dim: int = -1) -> Tensor:
        empty = (xs == -torch.inf).all(dim, keepdim=True)  # logsumexp's gradient is NaN there
        return xs.masked_fill(empty, 0.0).logsumexp(dim).masked_fill(empty.squeeze(dim), -torch.inf)

    @classmethod
    def matmul(cls, a: Tensor, b: Tensor) -> Tensor:
        return cls.sum(a.unsqueeze(-1) + b.unsqueeze(-3), dim=-2)


class _Max(_Log):
    @staticmethod
    def sum(xs: Tensor, dim: int = -1) -> Tensor:
        return xs.max(dim).values


class _Chain(LinearChain):
    def _get_dimension(self, edge: Tensor) -> torch.Size:
        return edge.shape  # The original also sets requires_grad.


def _edges(chains: Chains) -> Tensor:
    """``[B, N, C, C]`` (from, to). Step t enters token t; step 0 leaves a dummy tag 0."""
    rows, width, size = chains.unary.shape
    same = torch.eye(size, dtype=chains.unary.dtype, device=chains.unary.device).log()
    first = same[:, :1].expand(rows, 1, size, size)
    steps = torch.cat([first, chains.stepwise().pairs[chains.owner, : width - 1]], 1)
    return torch.where(chains.real()[..., None, None], steps + chains.unary[:, :, None], same)


def _total(edges: Tensor, semiring: Any) -> Tensor:
    return _Chain(semiring).sum(edges.mT)


def _edge_marginals(chains: Chains, semiring: Any) -> tuple[Tensor, Tensor]:
    """The semiring's total ``[B]`` and its gradient by the edges, in any grad mode."""
    edges = _edges(chains)
    tracked = edges.requires_grad
    with torch.inference_mode(False), torch.enable_grad():
        edges = edges if tracked else edges.clone().requires_grad_()
        total = _total(edges, semiring)
        (marginals,) = torch.autograd.grad(total.sum(), edges, create_graph=tracked)
    return total.detach(), marginals * chains.real()[..., None, None]


def log_partition(chains: Chains) -> Tensor:
    return _total(_edges(chains), _Log)


def expectations(chains: Chains) -> tuple[Tensor, Tensor]:
    _, edges = _edge_marginals(chains, _Log)
    counts = edges[:, 1:]
    return edges.sum(-2), counts.sum(1, keepdim=True) if chains.pairs.size(1) == 1 else counts


@torch.no_grad()
def best(chains: Chains) -> tuple[Tensor, Tensor]:
    scores, edges = _edge_marginals(chains, _Max)
    return scores, edges.sum(-2).argmax(-1)


@torch.no_grad()
def sample(chains: Chains, count: int) -> tuple[Tensor, Tensor]:
    """Walk left to right through the edge marginals, which define the chain exactly."""
    log_z, edges = _edge_marginals(chains, _Log)
    rows = torch.arange(len(edges), device=edges.device)
    tags = [rows.new_zeros(count, len(edges))]
    for t in range(edges.size(1)):
        mass = edges[rows, t, tags[-1]]
        tags.append((mass / torch.empty_like(mass).exponential_()).argmax(-1))
    return log_z, torch.stack(tags[1:], -1)
