"""The passes over a plan, in batched tensors: up for the totals, and down for the counts.

The chart holds float64 logarithms. The pass up makes each rule a distribution over its terms, their
*shares*, and the pass down hands each target's mass to its terms by those shares. The counts are
marginals, a sample or the mode, as the shares are a softmax, a draw or an arg max. Nothing is read
back to the host, and no pass needs autograd, though all but the second derivatives allow it.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import _memory
from .._kernels.program import SOUND, SPOILT
from .._semirings import gumbel
from .._structure import Scores
from .base import Gradients, weighed
from .plan import Gather, plan

Mode = Literal["sum", "soft", "max"]
NOTHING, DEAD = -1e200, -1e150  # Finite, -inf makes no NaN. A total under the second is -inf again.
_MOST_SAVED = 2**26  # terms, past which the pass down gathers them again


class Sweeps:
    """One batch. The first ``kept`` tables get counts for each row, even if the rows share them.

    :param taped: whether autograd or ``torch.func`` watches, so that nothing may be overwritten.
    """

    multiplied, dtype = False, torch.float64  # whether there are products; the masses' type

    def __init__(self, scores: Scores, kept: int, mode: Mode, taped: bool = False) -> None:
        self.scores, self.mode, self.taped = scores, mode, taped
        self.rows, device = math.prod(scores.shape), scores.lengths.device
        _memory.require(8 * sum(map(Tensor.numel, scores.tables)), scores, device)
        self.plan = found = plan(scores.structure, device, self.multiplied)
        self.saving = self.rows * found.terms <= _MOST_SAVED
        held = 40 * found.terms if taped else found.terms * self.saving
        each = 4 * found.columns + held + 2 * sum(scores.structure.sizes[:kept])
        _memory.require(8 * self.rows * each, scores, device)
        self.tables = [scores.flat(i, i >= kept) for i in range(len(scores.tables))]
        self.goal = found.goals[scores.flat_lengths()].flatten(1)
        self.stages: list[Any] = [*found.stages, None]  # The last is each row's goal.
        self.saved: dict[int, Any] = {}
        leaves = self._leaves(self.tables).nan_to_num(SPOILT, SPOILT).clamp(min=NOTHING)
        self.chart = self._chart(leaves, NOTHING)
        for number, stage in enumerate(self.stages):
            self._up(number, stage)

    def _leaves(self, tables: Sequence[Tensor]) -> Tensor:
        parts = [x[:, own.cells] for x, own in zip(tables, self.plan.leaves, strict=True)]
        parts = [x if len(x) == self.rows else x.expand(self.rows, -1) for x in parts]
        return (parts[0] if len(parts) == 1 else torch.cat(parts, 1)).double()

    def _chart(self, leaves: Tensor, zero: float) -> Tensor:
        rest = self.plan.columns - leaves.size(1) - 1
        return F.pad(F.pad(leaves, (0, 1), value=zero), (0, rest))

    def _terms(self, plane: Tensor, stage: Gather | None) -> Tensor:
        """``[rows, K, R]``: the sum of each term's factors."""
        if stage is None:
            return plane.gather(1, self.goal).unflatten(1, self.plan.goals.shape[1:]).sum(1)
        index = self.plan.factors(stage)
        return plane.index_select(1, index.view(-1)).unflatten(1, index.shape).sum(1)

    def _spread(
        self, plane: Tensor, stage: Gather | None, parts: Tensor, reduce: str = ""
    ) -> Tensor:
        """Add ``parts [..., rows, F, K, R]`` to the factors of the terms, or ``reduce`` them."""
        parts, index = (
            parts.flatten(-3),
            self.goal if stage is None else self.plan.factors(stage).view(-1),
        )
        if reduce:
            return plane.scatter_reduce(-1, index.expand_as(parts), parts, reduce)
        if stage is None:
            add = plane.scatter_add if self.taped else plane.scatter_add_
            return add(-1, index.expand_as(parts), parts.to(plane.dtype))
        return (plane.index_add if self.taped else plane.index_add_)(
            -1, index, parts.to(plane.dtype)
        )

    def _above(self, plane: Tensor, stage: Gather | None) -> Tensor:
        """``[..., rows, F, 1, R]``: each target's entry, once for each factor."""
        return plane[..., self.plan.last if stage is None else stage.repeated]

    def _up(self, number: int, stage: Gather | None) -> None:
        terms = self._terms(self.chart, stage)
        if self.saving:
            self.saved[number] = terms
        if self.mode == "soft":
            logs = (terms.softmax(-2) * terms).sum(-2)
        else:
            logs = terms.logsumexp(-2) if self.mode == "sum" else terms.amax(-2)
        if stage is None:
            self.logs = logs[:, 0]
        else:
            write = self.chart.index_copy if self.taped else self.chart.index_copy_
            self.chart = write(1, stage.target, logs)

    def _saved(self, number: int, stage: Gather | None) -> Tensor:
        return self.saved[number] if self.saving else self._terms(self.chart, stage)

    def _downward(self) -> Iterator[tuple[int, Any]]:
        return reversed([*enumerate(self.stages)])

    def _live(self, otherwise: float, live: Tensor | float) -> Tensor:
        return torch.where(self.logs > DEAD, live, otherwise).masked_fill(
            self.logs > SOUND, torch.nan
        )

    @property
    def total(self) -> Tensor:
        return self._live(-torch.inf, self.logs)

    def _seeded(self, seeds: Tensor, value: float = 0.0) -> Tensor:
        return F.pad(seeds.unsqueeze(-1), (self.plan.columns - 1, 0), value=value)

    def down(self, draws: int | None = None) -> None:
        """Fill ``masses``; with a first axis of samples if there are ``draws``."""
        seeds = self._live(0.0, 1.0).to(self.dtype)
        self.masses = self._seeded(seeds if draws is None else seeds.expand(draws, -1))
        for number, stage in self._downward():
            self._down(number, stage, draws)

    def _down(self, number: int, stage: Gather | None, draws: int | None) -> None:
        terms = self._saved(number, stage)
        if draws is not None:
            terms = terms + gumbel(torch.Size([draws, *terms.shape]), terms)
        if draws is None and self.mode != "max":
            shares = terms.softmax(-2)
        else:
            shares = torch.zeros_like(terms).scatter_(-2, terms.argmax(-2, keepdim=True), 1.0)
        parts = self._above(self.masses, stage) * shares.unsqueeze(-3)
        self.masses = self._spread(self.masses, stage, parts)

    def _table(self, plane: Tensor, table: int, empty: float = 0.0) -> Tensor:
        """A table's part of a plane of the chart, as ``[..., rows, cells]``."""
        first, own = sum(x.shape[0] for x in self.plan.leaves[:table]), self.plan.leaves[table]
        found, size = plane[..., first : first + own.shape[0]], self.scores.structure.sizes[table]
        if isinstance(own.cells, slice):
            return F.pad(found, (own.cells.start, size - own.cells.stop), value=empty)
        return found.new_full((*found.shape[:-1], size), empty).index_copy(-1, own.cells, found)

    def counts(self, table: int) -> Tensor:
        return self._table(self.masses, table)

    def gradients(self, wanted: Sequence[bool], weights: Tensor | None) -> Gradients:
        """Those of ``weights @ log Z``; or, with no weights, those that ``second`` has found."""
        plane = self.changes if weights is None else self.masses
        found = [self._table(plane, i) if on else None for i, on in enumerate(wanted)]
        return weighed(self.scores, found, weights)

    def max_marginals(self) -> Tensor:
        """The best total through each cell of the first table, by a max-plus pass down."""
        best = self._seeded(self.logs, NOTHING)
        for number, stage in self._downward():
            terms = self._saved(number, stage)
            gaps = (terms - terms.amax(-2, keepdim=True)).unsqueeze(1)
            best = self._spread(best, stage, self._above(best, stage) + gaps, "amax")
        found = self._table(best, 0, NOTHING)
        return found.where(found > DEAD, -torch.inf).masked_fill(found > SOUND, torch.nan)

    def second(self, wanted: Sequence[bool], total: Tensor, counts: Gradients) -> Gradients:
        """The gradient of total * log Z + sum(counts * marginals), after ``down``.

        The slopes of the log-values along ``counts`` go up, and the masses' changes come down.
        """
        self.directions = [self.chart.new_zeros(()).expand(1, x.size(1)) for x in self.tables]
        for table, on in enumerate(counts):
            if on is not None:  # A part that is never used may hold anything.
                own = self.counts(table)
                self.directions[table] = on.reshape(own.shape).double().where(own != 0, 0.0)
        self.slopes = self._chart(self._leaves(self.directions), 0.0)
        for number, stage in enumerate(self.stages):
            self._slope(number, stage)
        self.changes = self._seeded(self._live(0.0, total.flatten().double()))
        for number, stage in self._downward():
            self._change(number, stage)
        return self.gradients(wanted, None)

    def _slope(self, number: int, stage: Gather | None) -> None:
        if stage is not None:
            parts = self._saved(number, stage).softmax(-2) * self._terms(self.slopes, stage)
            self.slopes.index_copy_(1, stage.target, parts.sum(-2))

    def _change(self, number: int, stage: Gather | None) -> None:
        terms, slopes = self._saved(number, stage), self._terms(self.slopes, stage)
        shares, change = terms.softmax(-2), self._above(self.changes, stage)
        gaps = slopes - (shares * slopes).sum(-2, keepdim=True)
        rates = change + self._above(self.masses, stage) * gaps.unsqueeze(1)
        if self.mode == "soft":
            rates = rates + change * (terms - (shares * terms).sum(-2, keepdim=True)).unsqueeze(1)
        self.changes = self._spread(self.changes, stage, rates * shares.unsqueeze(1))
