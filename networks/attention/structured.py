"""Attention layers whose weights are a CRF's marginals (Kim et al., 2017).

The layers accept any number of batch axes, and ignore finite values in padding. ``kind`` selects
plain "softmax" or "sigmoid" attention instead. ``structure`` returns the CRF, for use at a Pyro
sample site, and ``given`` attends according to a value sampled from it.
"""

from typing import Literal, NamedTuple, get_args

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...distributions import DependencyCRF, LinearChainCRF
from ...distributions._checks import as_lengths
from ...distributions._crf import Backend

Kind = Literal["structured", "softmax", "sigmoid"]


class Attended(NamedTuple):
    """The result of an attention layer: the attended vectors and the attention weights."""

    context: Tensor
    weights: Tensor  # 0 in padding


class _Attention(nn.Module):
    def __init__(self, kind: Kind, backend: Backend) -> None:
        super().__init__()
        if kind not in get_args(Kind):
            raise ValueError(f"kind is {kind!r}; use 'structured', 'softmax' or 'sigmoid'.")
        self.kind = kind
        self.backend: Backend = backend

    def _unstructured(self, scores: Tensor, real: Tensor) -> Tensor:
        if self.kind == "sigmoid":
            return scores.sigmoid() * real
        return scores.where(real, -torch.inf).softmax(-1)


def _real(lengths: Tensor | None, width: int, device: torch.device) -> Tensor:
    return torch.arange(width, device=device) < as_lengths(lengths, width, device)[..., None]


class SegmentationAttention(_Attention):
    """Attention to contiguous spans of the memory, through a two-state linear-chain CRF.

        context, weights = SegmentationAttention(64, 128)(queries, memory, lengths)

    :param total: if given, each query's weights are rescaled to this sum, except under softmax.
    """

    def __init__(
        self,
        query_size: int,
        memory_size: int,
        kind: Kind = "structured",
        *,
        total: float | None = None,
        backend: Backend = "auto",
    ) -> None:
        super().__init__(kind, backend)
        self.total, self.keys = total, nn.Linear(memory_size, query_size)
        moves = torch.zeros(2, 2)  # Only the chain uses them.
        self.transitions = nn.Parameter(moves) if kind == "structured" else nn.Buffer(moves)

    def forward(self, queries: Tensor, memory: Tensor, lengths: Tensor | None = None) -> Attended:
        """Map queries ``[..., T, query_size]``, memory ``[..., N, memory_size]`` and lengths
        ``[...]`` to contexts ``[..., T, memory_size]`` and weights ``[..., T, N]``."""
        weights = self.weights(queries @ self.keys(memory).mT, _for_each_query(lengths))
        return Attended(weights @ memory, weights)

    def structure(
        self, queries: Tensor, memory: Tensor, lengths: Tensor | None = None
    ) -> LinearChainCRF:
        """Return the CRF over selections ``[..., T, N]``, in which 1 means selected."""
        return self.chain(queries @ self.keys(memory).mT, _for_each_query(lengths))

    def given(self, selections: Tensor, memory: Tensor) -> Attended:
        weights = self.rescaled(selections.to(memory.dtype))
        return Attended(weights @ memory, weights)

    def chain(self, scores: Tensor, lengths: Tensor | None = None) -> LinearChainCRF:
        """Return the CRF for ``scores [..., N]`` of being selected. Not being selected scores 0."""
        emissions = F.pad(scores[..., None], (1, 0))
        return LinearChainCRF(emissions, self.transitions, lengths, backend=self.backend)

    def weights(self, scores: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Return attention weights for your own ``scores [..., N]``."""
        if self.kind == "structured":
            return self.rescaled(self.chain(scores, lengths).marginals[..., 1].to(scores.dtype))
        weights = self._unstructured(scores, _real(lengths, scores.size(-1), scores.device))
        return weights if self.kind == "softmax" else self.rescaled(weights)

    def rescaled(self, weights: Tensor) -> Tensor:
        if self.total is None:
            return weights
        return weights * (self.total / weights.sum(-1, keepdim=True).clamp(min=1e-12))


def _for_each_query(lengths: Tensor | None) -> Tensor | None:
    return None if lengths is None else torch.as_tensor(lengths)[..., None]


class SyntacticAttention(_Attention):
    """Each word attends to its likely heads, weighted by a dependency CRF's arc marginals.

        parents, weights = SyntacticAttention(128)(states, lengths=lengths)

    :param size: the size of the states that score arcs.
    :param value_size: the size of the vectors that are attended to, by default ``size``.
    :param bound: the limit on the absolute value of an arc's score.
    :param projective: whether crossing arcs are forbidden.
    """

    def __init__(
        self,
        size: int,
        value_size: int | None = None,
        kind: Kind = "structured",
        *,
        hidden_size: int = 32,
        bound: float = 1.0,
        projective: bool = True,
        backend: Backend = "auto",
    ) -> None:
        super().__init__(kind, backend)
        self.projective = projective
        self.bound, self.score = bound, nn.Linear(hidden_size, 1, bias=False)
        self.word, self.head = nn.Linear(size, hidden_size), nn.Linear(size, hidden_size, False)
        self.root = nn.Parameter(torch.zeros(hidden_size))
        self.root_value = nn.Parameter(torch.zeros(value_size or size))

    def forward(
        self, states: Tensor, values: Tensor | None = None, lengths: Tensor | None = None
    ) -> Attended:
        """Map states ``[..., N, size]`` to parents ``[..., N, value_size]`` and to weights
        ``[..., N, N+1]`` whose column 0 is the root. ``values`` default to the states."""
        if self.kind == "structured":
            weights = self.structure(states, lengths).marginals.to(states.dtype)
        else:
            real = _real(lengths, states.size(-2), states.device)
            heads = candidate_heads(real)
            weights = self._unstructured(self.arcs(states), heads) * real[..., None]
        return self._parents(weights, states if values is None else values)

    def structure(self, states: Tensor, lengths: Tensor | None = None) -> DependencyCRF:
        return DependencyCRF(
            self.arcs(states), lengths, projective=self.projective, backend=self.backend
        )

    def given(self, heads: Tensor, values: Tensor, lengths: Tensor | None = None) -> Attended:
        width = values.size(-2)
        weights = F.one_hot(heads, width + 1) * _real(lengths, width, values.device)[..., None]
        return self._parents(weights.to(values.dtype), values)

    def arcs(self, states: Tensor) -> Tensor:
        heads = _after(self.root, self.head(states))
        hidden = (self.word(states)[..., None, :] + heads[..., None, :, :]).tanh()
        return self.bound * self.score(hidden)[..., 0].tanh()

    def _parents(self, weights: Tensor, values: Tensor) -> Attended:
        return Attended(weights @ _after(self.root_value, values), weights)


def _after(first: Tensor, rows: Tensor) -> Tensor:
    return torch.cat([first.expand(*rows.shape[:-2], 1, -1), rows], -2)


def candidate_heads(real: Tensor) -> Tensor:
    """Return a mask ``[..., N, N+1]`` of possible heads: the root and the other real words."""
    others = ~torch.eye(real.size(-1), dtype=torch.bool, device=real.device)
    return F.pad(real[..., None, :] & others, (1, 0), value=True)


class ChainAttention(_Attention):
    """Multi-hop attention, in which a linear-chain CRF scores sequences of ``hops`` memories.

        context, weights = ChainAttention(64, 128, hops=2)(query, memory, lengths)

    With any other ``kind`` it is a memory network, in which each hop's result joins the next query.
    """

    def __init__(
        self,
        query_size: int,
        memory_size: int,
        kind: Kind = "structured",
        *,
        hops: int = 2,
        size: int = 64,
        backend: Backend = "auto",
    ) -> None:
        super().__init__(kind, backend)
        self.hops, self.scale = hops, size**-0.5
        self.queries = nn.Linear(query_size, hops * size)
        self.keys, self.values = (nn.Linear(memory_size, hops * size) for _ in range(2))

    def forward(self, query: Tensor, memory: Tensor, lengths: Tensor | None = None) -> Attended:
        """Map a query ``[..., query_size]`` and memory ``[..., N, memory_size]`` to a context
        ``[..., size]``, summed over hops, and weights ``[..., hops, N]``."""
        if self.kind == "structured":
            marginals = self.structure(query, memory, lengths).marginals
            return self._read(marginals.to(memory.dtype), memory)
        real = _real(lengths, memory.size(-2), memory.device)[..., None, :]
        parts = self.queries(query[..., None, :]), self.keys(memory), self.values(memory)
        read, weights = query.new_zeros(()), []
        for own, keys, values in zip(*(x.chunk(self.hops, -1) for x in parts), strict=True):
            weights.append(self._unstructured(self.scale * (own + read) @ keys.mT, real))
            read = read + weights[-1] @ values
        return Attended(read[..., 0, :], torch.cat(weights, -2))

    def structure(
        self, query: Tensor, memory: Tensor, lengths: Tensor | None = None
    ) -> LinearChainCRF:
        """Return the CRF over which memory each hop reads, ``[..., hops]``."""
        keys, queries = (
            self._by_hop(self.keys(memory)),
            self._by_hop(self.queries(query)[..., None, :]),
        )
        real = _real(lengths, memory.size(-2), memory.device)[..., None, :]
        unary = (self.scale * queries @ keys.mT)[..., 0, :].where(real, -torch.inf)
        pairs = self.scale * keys[..., :-1, :, :] @ keys[..., 1:, :, :].mT
        return LinearChainCRF(unary, pairs, by_step=True, backend=self.backend)

    def given(self, chosen: Tensor, memory: Tensor) -> Attended:
        return self._read(F.one_hot(chosen, memory.size(-2)).to(memory.dtype), memory)

    def _read(self, weights: Tensor, memory: Tensor) -> Attended:
        values = self._by_hop(self.values(memory))
        return Attended(torch.einsum("...kn,...knd->...d", weights, values), weights)

    def _by_hop(self, vectors: Tensor) -> Tensor:
        return vectors.unflatten(-1, (self.hops, -1)).transpose(-2, -3)
