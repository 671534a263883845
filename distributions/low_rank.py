import copy
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Self

import torch
from pyro.distributions import TorchDistribution, constraints
from pyro.ops.provenance import extract_provenance
from torch import Tensor
from torch.distributions import kl_divergence, register_kl
from torch.distributions.constraints import Constraint

from . import _memory, _products
from ._checks import as_scores, bad_shape, broadcast, check_scores, expanded
from ._direct import Unfit
from ._structures.semirings import Log
from ._transforms import anywhere, transformed, untraced
from .chain import LinearChainCRF

_TOO_SMALL = 1e-200  # A sum of products under this may have lost terms to underflow.


class LowRankChainCRF(TorchDistribution):
    """A ``LinearChainCRF`` with transitions[i, j] = logsumexp_r(left[i, r] + right[r, j]).

    ``log_partition``, ``log_prob`` and ``marginals`` cost O(C R) per token and never materialise
    that matrix, unless the factors have batch axes. ``mode``, ``sample``, ``entropy``,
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
        for name in ("left", "right") if self._validate_args else ():
            check_scores(
                name, getattr(self, name), lambda: rest.lengths.new_ones((), dtype=torch.bool)
            )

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
        tops = left.detach().amax(-1, keepdim=True), right.detach().amax(-2, keepdim=True)
        shifts = [top.where(top > -torch.inf, 0.0) for top in tops]
        sums = (left - shifts[0]).exp() @ (right - shifts[1]).exp()
        matrix = sums.clamp(min=_TOO_SMALL).log() + shifts[0] + shifts[1]
        if anywhere(small := sums < _TOO_SMALL):
            _memory.require(
                48 * cells * left.size(-1), f"A sparse matrix over {size:,} tags", left.device
            )
            matrix = matrix.where(~small, Log.matmul(left, right))
        matrix = matrix if self._shared else matrix.unsqueeze(-3)
        crf, (emissions, _, *ends) = copy.copy(self._rest), self._rest._scores.tables
        crf._scores = crf._scores._replace(tables=(emissions, matrix, *ends))
        return crf

    def _expectations(self, kept: int) -> tuple[Tensor, list[Tensor]]:
        scores = self._rest._scores
        emissions, _, start, end = scores.tables
        if start.dim() > 1 or end.dim() > 1:  # Fold per-row start and end scores into emissions.
            steps = torch.arange(emissions.size(-2), device=emissions.device)[:, None]
            last = scores.lengths[..., None, None] - 1
            for extra, step in (start, 0), (end, last):
                emissions = emissions + extra.double()[..., None, :].where(steps == step, 0.0)
            start = end = emissions.new_zeros(emissions.size(-1))
        tables = emissions.expand(*scores.shape, -1, -1), start, end, self.left, self.right
        if self._shared and not (self._rest._has_empty or transformed(tables)):
            with suppress(Unfit):
                return _products.expectations(tables, scores.lengths, kept)
        dense = self.dense()
        return dense._engine.expectations(dense._scores, kept)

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
        if not self._shared:
            return self.dense().log_prob(value)
        tags, score, origin = self._rest._scored(value)
        terms = self.left[tags[..., :-1]].double() + self.right.T[tags[..., 1:]].double()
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


@register_kl(LowRankChainCRF, LowRankChainCRF)
@register_kl(LowRankChainCRF, LinearChainCRF)
@register_kl(LinearChainCRF, LowRankChainCRF)
def _kl_low_rank(p: Any, q: Any) -> Tensor:
    return kl_divergence(*(x.dense() if isinstance(x, LowRankChainCRF) else x for x in (p, q)))
