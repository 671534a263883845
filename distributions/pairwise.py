import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from pyro.distributions import TorchDistribution, constraints
from pyro.ops.provenance import extract_provenance, get_provenance, track_provenance
from torch import Size, Tensor
from torch.distributions.constraints import Constraint

from . import _memory
from ._belief_propagation import Graph, Propagated, peel
from ._checks import (
    Structures,
    as_lengths,
    as_scores,
    bad_shape,
    broadcast,
    check_mask,
    check_scores,
    expanded,
    first,
    require_structure,
)
from ._listing import Listed
from ._semirings import Log, Max
from ._sites import refuse_infer_discrete

_MOST_AXES = 24  # of a tensor that torch can reduce; only variables with one label come near it


class PairwiseCRF(TorchDistribution):
    """A CRF on any graph, over labels y, long ``[..., N]``, with p(y) proportional to exp of

        sum_i unary[i, y[i]] + sum_{i < j} pairs[i, j, y[i], y[j]].

    Inference is differentiable, and is **exact if the graph has no cycle or few assignments** (see
    ``is_exact``). Otherwise it uses unrolled loopy belief propagation and is **approximate**:
    ``log_partition`` and ``entropy`` are Bethe estimates rather than bounds, ``sample`` and
    ``mode`` may use a forbidden pair, and ``log_prob`` raises an error.

    :param unary: ``[..., N, C]``; ``-inf`` forbids a label.
    :param pairs: ``[..., N, N, C, C]``. All but i < j is padding.
    :param lengths: ``[...]``, how many variables each row has.
    :param edges: boolean ``[..., N, N]``, read at i < j; the other pairs are padding. By default
        all pairs are edges.
    :param rounds: the number of rounds of message passing on a graph with cycles.
    :param damping: the weight of the old message, as probabilities, on a graph with cycles.
    :param most_listed: a row with cycles is enumerated exactly if it has at most this many
        assignments (C to the power of its length). With 0, belief propagation is always used.
    """

    arg_constraints: dict[str, Constraint] = {}

    def __init__(
        self,
        unary: Tensor,
        pairs: Tensor,
        lengths: Tensor | None = None,
        *,
        edges: Tensor | None = None,
        rounds: int = 10,
        damping: float = 0.5,
        most_listed: int = 2**16,
        validate_args: bool | None = None,
    ) -> None:
        if rounds < 1 or not 0 <= damping < 1:
            raise ValueError(
                f"rounds is {rounds} and damping {damping}; pass rounds >= 1 and 0 <= damping < 1."
            )
        found: Any = extract_provenance((unary, pairs, lengths, edges))
        (unary, pairs, lengths, edges), self._provenance = found
        unary, pairs = as_scores("unary", unary, "[..., N, C]", 2), as_scores("pairs", pairs)
        width, size = unary.shape[-2:]
        if pairs.shape[-4:] != (width, width, size, size):
            raise bad_shape("pairs", pairs, f"[..., {width}, {width}, {size}, {size}]")
        if edges is None:
            edges = torch.ones(width, width, dtype=torch.bool, device=unary.device)
        check_mask("edges", edges, (width, width))
        self.lengths = as_lengths(lengths, width, unary.device, "variables", least=0)
        shapes = {"unary": unary.shape[:-2], "pairs": pairs.shape[:-4], "edges": edges.shape[:-2]}
        shape = broadcast({**shapes, "lengths": self.lengths.shape})
        self._real = torch.arange(width, device=unary.device) < self.lengths[..., None]
        self._unary, self._pairs, self._edges = (
            unary,
            pairs,
            edges.triu(1) & self._real[..., None, :],
        )
        self.rounds, self.damping, self.most_listed = rounds, damping, most_listed
        super().__init__(shape, Size([width]), validate_args=validate_args)
        if self._validate_args:
            check_scores("unary", unary, lambda: self._real[..., None])
            check_scores("pairs", pairs, lambda: self._edges[..., None, None])

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> Structures:
        return Structures(self._in_range, 1)

    def expand(self, batch_shape: Sequence[int], _instance: object = None) -> "PairwiseCRF":
        return expanded(self, batch_shape)

    @property
    def is_exact(self) -> Tensor:
        """Whether each row is enumerated or its edges with nonzero scores form no cycle.

        In the latter case, the gradient with respect to an all-zero edge is still approximate.
        """
        graph = self._graph()
        return self._result(peel(graph.linked())[0] | (self._listed(graph) > 0))

    @property
    def marginals(self) -> Tensor:
        """Sum-product beliefs, ``[..., N, C]``; 0 in padding."""
        return self._beliefs(Log)

    @property
    def max_marginals(self) -> Tensor:
        """Max-product beliefs, ``[..., N, C]``: the softmax of the best score with each label."""
        return self._beliefs(Max)

    @property
    def edge_marginals(self) -> Tensor:
        """Sum-product beliefs about pairs, shaped like ``pairs``; 0 in padding."""
        graph = self._graph()
        beliefs = self._infer(graph, Log, lambda x: x.pair_beliefs()).exp().view_as(graph.pairs)
        return self._result(beliefs * graph.edges.triu()[..., None, None])

    @property
    def log_partition(self) -> Tensor:
        return self._result(self._infer(self._graph(), Log, lambda x: x.log_partition()))

    @property
    def mode(self) -> Tensor:
        return self._assign(Max, 1)[0]

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        refuse_infer_discrete(self)
        return self._assign(Log, math.prod(sample_shape)).view(
            self._extended_shape(tuple(sample_shape))
        )

    def score(self, value: Tensor) -> Tensor:
        """Return the exact unnormalised score of ``value``."""
        return self._tracked(self._score(self._graph(), value))

    def log_prob(self, value: Tensor) -> Tensor:
        if not (exact := self.is_exact).all():
            raise NotImplementedError(
                f"The PairwiseCRF{first(~exact)} has cycles and over {self.most_listed:,} "
                "assignments, so its log_prob is unknown. Raise most_listed, or put Bethe's "
                "estimate in the loss yourself: pyro.factor(name, crf.approximate_log_prob(value))."
            )
        return self.approximate_log_prob(value)

    def approximate_log_prob(self, value: Tensor) -> Tensor:
        """Return ``score - log_partition``, which is normalised only where ``is_exact``."""
        graph = self._graph()
        score = self._score(graph, value)
        total = self._infer(graph, Log, lambda x: x.log_partition()).view(self.batch_shape)
        return self._tracked((score - total).masked_fill(score == -torch.inf, -torch.inf))

    def entropy(self) -> Tensor:
        return self._result(self._infer(self._graph(), Log, lambda x: x.entropy()))

    def constrain(self, allowed: Tensor) -> "PairwiseCRF":
        """This distribution given that each variable has an ``allowed [..., N, C]`` label."""
        check_mask("allowed", allowed, self._unary.shape[-2:])
        given = self.expand(broadcast({"the CRF": self.batch_shape, "allowed": allowed.shape[:-2]}))
        given._unary = self._unary.where(allowed, -torch.inf)
        given._provenance = self._provenance | get_provenance(allowed)
        return given

    def _graph(self) -> Graph:
        shape, (width, size) = self.batch_shape, self._unary.shape[-2:]
        kept = 3 * self.rounds if torch.is_grad_enabled() else 0
        request = f"A CRF with pairs {[*shape, width, width, size, size]}"
        _memory.require(
            8 * (6 + kept) * shape.numel() * (width * size) ** 2, request, self._real.device
        )
        idle = torch.eye(size, device=self._real.device)[0].log()
        unary = self._unary.double().where(self._real[..., None], idle)
        pairs = self._pairs.double().where(self._edges[..., None, None], 0.0)
        parts = unary, pairs + pairs.transpose(-4, -3).mT, self._edges | self._edges.mT
        tails = (width, size), (width, width, size, size), (width, width)
        flat = zip(parts, tails, strict=True)
        return Graph(*(part.expand(*shape, *tail).reshape(-1, *tail) for part, tail in flat))

    def _listed(self, graph: Graph) -> Tensor:
        """Return each row's length if it has a cycle and is small enough to enumerate, else 0."""
        lengths = self.lengths.expand(self.batch_shape).flatten()
        small = self._unary.size(-1) ** lengths.double() <= self.most_listed
        small &= lengths <= _MOST_AXES
        return lengths * (small & ~peel(graph.edges)[0]) if small.any() else 0 * lengths

    def _infer(self, graph: Graph, semiring: Any, read: Callable[[Any], Tensor]) -> Tensor:
        """Apply ``read`` to each row's inference, by enumeration or by belief propagation."""
        listed, parts = self._listed(graph), []
        for count in listed.unique().tolist() or [0]:
            own = Graph(*(part[listed == count] for part in graph)) if listed.any() else graph
            if count:
                cells = len(own.unary) * self._unary.size(-1) ** count
                _memory.require(24 * count * cells, f"{cells:,} assignments", listed.device)
                parts.append(read(Listed(own, count, semiring)))
            else:
                parts.append(read(Propagated(own, semiring, self.rounds, self.damping)))
        return torch.cat(parts)[listed.argsort(stable=True).argsort()]

    def _beliefs(self, semiring: Any) -> Tensor:
        found = self._infer(self._graph(), semiring, lambda x: x.beliefs())
        return self._result(found.exp()) * self._real[..., None]

    @torch.no_grad()
    def _assign(self, semiring: Any, count: int) -> Tensor:
        graph = self._graph()
        beliefs = self._infer(graph, semiring, lambda x: x.beliefs())
        require_structure(beliefs.amax(-1).amin(-1).view(self.batch_shape), "labels")
        _memory.require(24 * count * graph.unary.numel(), f"{count:,} samples", self._real.device)
        labels = self._infer(graph, semiring, lambda x: x.assign(count)).transpose(0, 1)
        return self._tracked(labels.reshape(self._extended_shape((count,))))

    def _in_range(self, value: Tensor) -> Tensor:
        fits = (value >= 0) & (value < self._unary.size(-1)) & (value % 1 == 0)
        return (fits | ~self._real).all(-1)

    def _score(self, graph: Graph, value: Tensor) -> Tensor:
        if value.shape[-1:] != self.event_shape:
            raise bad_shape("value", value, f"labels [..., {self.event_shape[0]}]")
        broadcast({"the CRF": self.batch_shape, "value": value.shape[:-1]})
        fits = self._in_range(value)
        if self._validate_args and not fits.all():
            raise ValueError(
                f"value{first(~fits)} is outside the support; labels are whole numbers from 0 to "
                f"{self._unary.size(-1) - 1}."
            )
        y = value.where(self._real & fits[..., None], 0).long()
        rows = torch.arange(len(graph.unary), device=y.device).view(*self.batch_shape, 1)
        i = torch.arange(y.size(-1), device=y.device)
        pairs = graph.pairs[rows[..., None], i[:, None], i, y[..., None], y[..., None, :]]
        total = graph.unary[rows, i, y].sum(-1) + pairs.sum((-2, -1)) / 2
        return total.where(fits, -torch.inf)

    def _result(self, flat: Tensor) -> Tensor:
        return self._tracked(flat.reshape(self.batch_shape + flat.shape[1:]))

    def _tracked(self, result: Tensor) -> Tensor:
        dtype = torch.promote_types(self._unary.dtype, self._pairs.dtype)
        return track_provenance(
            result.to(dtype) if result.is_floating_point() else result, self._provenance
        )
