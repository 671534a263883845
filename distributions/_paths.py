"""An automaton's paths as a structure, and a back end that runs it on classes of symbols."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy import ndarray
from torch import Tensor

from . import _memory
from ._graph import Graph
from ._kernels import automaton
from ._structure import Kernel, Scores, Structure
from ._tables import Moves
from .chart import Chart, Totals, Weights

_SPARSE = 8  # With this many times fewer terms than dense products, the general kernel is faster.


def _by_target(targets: ndarray) -> Iterator[tuple[ndarray, ndarray]]:
    """The targets that have equally many edges, and the numbers of each one's edges."""
    order = np.argsort(targets, kind="stable")
    distinct, starts, counts = np.unique(targets[order], return_index=True, return_counts=True)
    for count in np.unique(counts):
        own = counts == count
        yield distinct[own], order[starts[own, None] + np.arange(count)]


@dataclass(frozen=True)
class Paths(Structure):
    """Tables: emissions ``[N, C]``, and perhaps transitions ``[C, C]``.

    The automaton is kept as bytes, so that equal ones share their traced programs.
    """

    moves: bytes  # int32 [Q, C]
    accepting: bytes

    @classmethod
    def of(cls, shapes: tuple[tuple[int, ...], ...], table: ndarray, accepting: ndarray) -> Self:
        return cls(shapes, table.tobytes(), accepting.tobytes())

    def _arrays(self) -> tuple[ndarray, ndarray]:
        table = np.frombuffer(self.moves, np.int32).reshape(-1, self.shapes[0][1])
        return table, np.frombuffer(self.accepting, bool)

    def trace(self) -> Graph:
        shapes = dict(zip(("emissions", "transitions"), self.shapes, strict=False))
        return Graph("AutomatonCRF", shapes, lambda chart, x: self.recurrence(chart, **x))

    def kernel(self, depth: int) -> Kernel | None:
        if depth > 1 or len(self.shapes) == 1:
            return None
        (n, size), (table, accepting) = self.shapes[0], self._arrays()
        is_edge, entered = table >= 0, np.zeros(table.shape, bool)
        entered[table[is_edge], is_edge.nonzero()[1]] = True
        if _SPARSE * (entered.sum(1) @ is_edge.sum(1)) < table.size * size:
            return None
        slots = automaton.slots(n, *table.shape)
        return Kernel(automaton.differentiate, (table, accepting), 1, slots, n * table.size * size)

    def recurrence(self, chart: Chart, emissions: Weights, transitions: Any = None) -> Totals:
        (n, size), (table, accepting) = emissions.shape, self._arrays()
        (sources, symbols), final = (table >= 0).nonzero(), accepting.nonzero()[0]
        targets, count = table[sources, symbols], len(table)
        if transitions is None:
            prefix = chart.new("prefix", n + 1, count)
            prefix[0, 0], prefix[0, 1:], prefix[1:, np.setdiff1d(range(count), targets)] = 1, 0, 0
            for states, edges in _by_target(targets):
                arriving = prefix[:n, sources[edges]] * emissions[:, symbols[edges]]
                prefix[1:, states] = arriving.sum(2)
            return chart.by_length(prefix[1:, final].sum(1), first=1)
        prefix = chart.new("prefix", n, count, size)  # by its state and its last symbol
        cells, every, opening = targets * size + symbols, range(count * size), sources == 0
        prefix[0, targets[opening], symbols[opening]] = emissions[0, symbols[opening]]
        prefix[0, *np.divmod(np.setdiff1d(every, cells[opening]), size)] = 0
        prefix[1:, *np.divmod(np.setdiff1d(every, cells), size)] = 0
        leaving = (prefix[: n - 1, :, :, None] * transitions).sum(2)
        for own, edges in _by_target(cells):
            arriving = leaving[:, sources[edges], symbols[edges]].sum(2)
            prefix[1:, *np.divmod(own, size)] = arriving * emissions[1:, own % size]
        return chart.by_length(prefix[:, final].sum((1, 2)), first=1)


class OverClasses(NamedTuple):
    """Runs an engine on an automaton's paths. Without transitions, symbols that act alike are one
    symbol there, so only a pass over the emissions depends on the size of the vocabulary."""

    engine: Any
    moves: Moves

    def _paths(self, scores: Scores, emissions: Tensor, columns: ndarray) -> Scores:
        """:param columns: the class of each symbol of ``emissions``."""
        shapes = tuple(emissions.shape[-2:]), *scores.structure.shapes[1:]
        paths = Paths.of(shapes, self.moves.table[:, columns], self.moves.accepting)
        return scores._replace(structure=paths, tables=(emissions, *scores.tables[1:]))

    def _by_symbol(self, scores: Scores) -> bool:
        return len(scores.tables) > 1 or len(self.moves.classes) == self.moves.table.shape[1]

    def _whole(self, scores: Scores) -> Scores:
        return self._paths(scores, _emissions(scores), self.moves.classes)

    def _merged(self, scores: Scores, totals: Tensor) -> Scores:
        return self._paths(scores, totals, np.arange(totals.size(-1)))

    def _tops(self, scores: Scores) -> tuple[Tensor, Tensor, Tensor]:
        """The emissions with 0 in padding, each one's class, and each class's largest."""
        device, shape = scores.lengths.device, (*scores.shape, *scores.structure.shapes[0])
        emissions = _emissions(scores).double().expand(shape)
        classes = self.moves.on(device).classes.expand(shape)
        lowest = emissions.new_full((*shape[:-1], self.moves.table.shape[1]), -torch.inf)
        return emissions, classes, lowest.scatter_reduce(-1, classes, emissions, "amax")

    def _sums(self, scores: Scores) -> tuple[Scores, Tensor, Tensor, Tensor]:
        """The classes' scores, each symbol's class and weight, and each class's total weight."""
        emissions, classes, tops = self._tops(scores)
        is_open = tops != -torch.inf
        tops = tops.detach().where(is_open, 0.0)
        weights = (emissions - tops.gather(-1, classes)).exp()
        sums = torch.zeros_like(tops).scatter_add(-1, classes, weights).where(is_open, 1.0)
        totals = (tops + sums.log()).where(is_open, -torch.inf)
        return self._merged(scores, totals), classes, weights, sums

    def _unless_empty(self, scores: Scores, found: Tensor, nothing: float = -math.inf) -> Tensor:
        """The engine takes every empty row to have one structure."""
        if self.moves.accepting[0]:
            return found
        is_empty = (scores.lengths == 0).expand(scores.shape).reshape(found.shape)
        return found.masked_fill(is_empty.to(found.device), nothing)

    def expectations(
        self, scores: Scores, kept: int, soft: bool = False
    ) -> tuple[Tensor, list[Tensor]]:
        if self._by_symbol(scores):
            total, counts = self.engine.expectations(self._whole(scores), kept, soft)
        else:
            merged, classes, weights, sums = self._sums(scores)
            total, counts = self.engine.expectations(merged, kept, soft)
            counts = [(count / sums).gather(-1, classes) * weights for count in counts]
        return self._unless_empty(scores, total), counts

    def max_marginals(self, scores: Scores) -> Tensor:
        if self._by_symbol(scores):
            return self.engine.max_marginals(self._whole(scores))
        emissions, classes, tops = self._tops(scores)
        found = self.engine.max_marginals(self._merged(scores, tops))
        return (found - tops.where(tops != -torch.inf, 0.0)).gather(-1, classes) + emissions

    def best(self, scores: Scores) -> tuple[Tensor, Tensor]:
        if self._by_symbol(scores):
            totals, choices = self.engine.best(self._whole(scores))
            return self._unless_empty(scores, totals), choices
        with torch.no_grad():
            emissions, classes, tops = self._tops(scores)
        symbols = torch.arange(classes.size(-1), device=classes.device)
        winners = symbols.where(emissions == tops.gather(-1, classes), 0)
        winners = tops.long().scatter_reduce(-1, classes, winners, "amax", include_self=False)
        totals, choices = self.engine.best(self._merged(scores, tops))
        return self._unless_empty(scores, totals), _picked(winners, choices)

    def sample(self, scores: Scores, count: int) -> tuple[Tensor, Tensor]:
        if self._by_symbol(scores):
            totals, choices = self.engine.sample(self._whole(scores), count)
            return self._unless_empty(scores, totals), choices
        with torch.no_grad():
            merged, classes, weights, _ = self._sums(scores)
        totals, choices = self.engine.sample(merged, count)
        # Each class is a stretch of the running sum, in which a point is drawn.
        *_, order, ends = self.moves.on(classes.device)
        sums = F.pad(weights[..., order].cumsum(-1), (1, 0))
        low, high = (_picked(sums[..., x], choices) for x in (ends[:-1], ends[1:]))
        levels = low.lerp(high, torch.rand_like(low).clamp(max=1 - 1e-9)).permute(1, 2, 0)
        sums = sums.view(*choices.shape[1:], sums.size(-1))
        places = torch.searchsorted(sums, levels.contiguous(), right=True).permute(2, 0, 1) - 1
        symbols = order[places.clamp(0, len(order) - 1)].to(choices.device)
        return self._unless_empty(scores, totals), symbols.where(choices >= 0, -1)

    def k_best(self, scores: Scores, k: int) -> tuple[Tensor, Tensor]:
        """The best sequences use only the ``k`` best symbols of each class."""
        if self._by_symbol(scores):
            found, choices = self.engine.k_best(self._whole(scores), k)
            return self._unless_empty(scores, found, 0), choices
        (emissions, classes, _), order, ends = self._tops(scores), self.moves.order, self.moves.ends
        ranked = emissions.detach().argsort(dim=-1, descending=True, stable=True)
        ranked = ranked.gather(-1, classes.gather(-1, ranked).argsort(dim=-1, stable=True))
        columns = self.moves.classes[order]
        kept = (np.arange(len(order)) - ends[columns] < k).nonzero()[0]
        symbols = ranked[..., torch.as_tensor(kept, device=ranked.device)]
        paths = self._paths(scores, emissions.detach().gather(-1, symbols), columns[kept])
        found, choices = self.engine.k_best(paths, k)
        return self._unless_empty(scores, found, 0), _picked(symbols, choices)


def _emissions(scores: Scores) -> Tensor:
    cells = math.prod(scores.shape) * scores.structure.sizes[0]
    _memory.require(40 * cells, scores, scores.lengths.device)
    return scores.tables[0].where(scores.structure.real(scores.lengths), 0.0)


def _picked(table: Tensor, choices: Tensor) -> Tensor:
    """The entries of ``table [..., N, C]`` at ``choices [S, rows, N]``, or -1 where those are."""
    choices, table = choices.to(table.device), table.reshape(*choices.shape[1:], table.size(-1))
    found = table.gather(-1, choices.clamp(min=0).permute(1, 2, 0)).permute(2, 0, 1)
    return found.where(choices >= 0, -1).contiguous()
