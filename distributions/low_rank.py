import copy
import math
from collections.abc import Sequence
from typing import Any, Self

import torch
from pyro.distributions import TorchDistribution, constraints
from pyro.ops.provenance import extract_provenance
from torch import Tensor
from torch.distributions import kl_divergence, register_kl
from torch.distributions.constraints import Constraint

from . import _memory
from ._checks import Check, as_scores, bad_shape, broadcast, check_scores, expanded
from ._semirings import Log, log_product
from ._structure import Structure
from ._transforms import untraced
from .chain import LinearChainCRF
from .chart import Chart, Totals, Weights


class FactoredChain(Structure):
    """Tables: emissions ``[N, C]``, left ``[C, R]``, right ``[R, C]``, start and end ``[C]``."""

    looped = True

    def recurrence(
        self,
        chart: Chart,
        emissions: Weights,
        left: Weights,
        right: Weights,
        start: Weights,
        end: Weights,
    ) -> Totals:
        prefix = chart.new("prefix", emissions.shape)
        prefix[0] = start * emissions[0]
        ranks = (prefix[: self.width - 1, :, None] * left).sum(1)
        prefix[1:] = (ranks[:, :, None] * right).sum(1) * emissions[1:]
        return chart.by_length((prefix * end).sum(1), first=1)


class LowRankChainCRF(TorchDistribution):
    """A ``LinearChainCRF`` with transitions[i, j] = logsumexp_r(left[i, r] + right[r, j]).

    ``log_partition``, ``log_prob`` and ``marginals`` cost O(C R) per token and never materialise
    that matrix. ``mode``, ``sample``, ``entropy``,
    ``max_marginals`` and the KL go through ``dense()``, which has every other method too.

    :param emissions: ``[..., N, C]``.
    :param left: ``[..., C, R]``.
    :param right: ``[..., R, C]``.
    :param options: those of ``LinearChainCRF``.
    """

    arg_constraints: dict[str, Constraint] = {}

    @untraced
    def __init__(
        self,
        emissions: Tensor,
        left: Tensor,
        right: Tensor,
        lengths: Tensor | None = None,
        **options: Any,
    ) -> None:
        size = as_scores("emissions", emissions, "[..., N, C]", 2).size(-1)
        found: list[Any] = [
            extract_provenance(as_scores(name, factor, "a matrix", 2))
            for name, factor in (("left", left), ("right", right))
        ]
        (self.left, _), (self.right, _) = found
        if self.left.size(-2) != size:
            raise bad_shape("left", left, f"[..., {size}, R]")
        if self.right.shape[-2:] != (self.left.size(-1), size):
            raise bad_shape("right", right, f"[..., {self.left.size(-1)}, {size}]")
        # The same chain with transitions of 0 checks the rest, and scores a value's other parts.
        own = broadcast({"left": self.left.shape[:-2], "right": self.right.shape[:-2]})
        dtype, self._shared = torch.result_type(self.left, self.right), not own
        zeros = self.left.new_zeros((), dtype=dtype).expand(*own, *[1] * bool(own), size, size)
        rest = LinearChainCRF(emissions, zeros, lengths, by_step=bool(own), **options)
        self._rest, rest.by_step = rest, False
        rest._provenance = rest._provenance.union(*(origin for _, origin in found))
        self.lengths, self.has_enumerate_support = rest.lengths, rest.has_enumerate_support
        super().__init__(rest.batch_shape, rest.event_shape, rest._validate_args)
        checks, real = list[Check](), rest.lengths.new_ones((), dtype=torch.bool)
        for name in ("left", "right") if self._validate_args else ():
            check_scores(name, getattr(self, name), lambda: real, checks)
        rest._insist(*checks)

    @constraints.dependent_property(is_discrete=True)
    def support(self) -> Any:
        return self._rest.support

    def expand(self, batch_shape: Sequence[int], _instance: object = None) -> Self:
        wider = expanded(self, batch_shape)
        wider._rest = self._rest.expand(batch_shape)
        return wider

    def mask(self, mask: Any) -> Any:
        return type(self._rest.mask(mask))(self, mask)

    @untraced
    def dense(self) -> LinearChainCRF:
        """Return the same distribution with its ``[C, C]`` transitions materialised."""
        left, right, size = self.left.double(), self.right.double(), self.left.size(-2)
        cells = self._rest._scores.tables[1].numel()
        _memory.require(48 * cells, f"A matrix over {size:,} tags", left.device)
        matrix = log_product(left, right)
        matrix = matrix if self._shared else matrix.unsqueeze(-3)
        crf, (emissions, _, *ends) = copy.copy(self._rest), self._rest._scores.tables
        crf._scores = crf._scores._replace(tables=(emissions, matrix, *ends))
        return crf

    def _expectations(self, kept: int) -> tuple[Tensor, list[Tensor]]:
        scores = self._rest._scores
        emissions, _, start, end = scores.tables
        shapes = scores.structure.shapes
        shapes = shapes[0], *(tuple(x.shape[-2:]) for x in (self.left, self.right)), *shapes[2:]
        tables = emissions, self.left, self.right, start, end
        scores = scores._replace(structure=FactoredChain(shapes), tables=tables)
        return self._rest._engine.expectations(scores, kept)

    @property
    @untraced
    def log_partition(self) -> Tensor:
        return self._rest._result(self._expectations(0)[0])

    @property
    @untraced
    def marginals(self) -> Tensor:
        return self._rest._result(self._expectations(1)[1][0])

    @untraced
    def log_prob(self, value: Tensor) -> Tensor:
        tags, score, origin = self._rest._scored(value)
        terms = _rows_of(self.left, tags[..., :-1]) + _rows_of(self.right.mT, tags[..., 1:])
        score = score + Log.sum(terms).where(self._rest._real()[..., 1:], 0.0).sum(-1)
        return self._rest._normalised(score, origin, self._expectations(0)[0])

    @property
    def mode(self) -> Tensor:
        return self.dense().mode

    @property
    def max_marginals(self) -> Tensor:
        return self.dense().max_marginals

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.dense().sample(sample_shape)

    def entropy(self) -> Tensor:
        return self.dense().entropy()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._rest.enumerate_support(expand)


def _rows_of(matrices: Tensor, tags: Tensor) -> Tensor:
    *own, size, rank = matrices.shape
    starts = torch.arange(0, math.prod(own) * size, size, device=tags.device).view(*own, 1)
    return matrices.reshape(-1, rank)[starts + tags].double()


@register_kl(LowRankChainCRF, LowRankChainCRF)
@register_kl(LowRankChainCRF, LinearChainCRF)
@register_kl(LinearChainCRF, LowRankChainCRF)
def _kl_low_rank(p: Any, q: Any) -> Tensor:
    return kl_divergence(*(x.dense() if isinstance(x, LowRankChainCRF) else x for x in (p, q)))
