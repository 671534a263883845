"""Turns a recurrence's graph into stages for batched tensors, with all their indices on a device.

A batch's chart is ``[rows, columns]``. Its columns are the scores that are read from it, the two
constants, and the rules' targets. A copy shares its source's column.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from .._graph import Graph, homes, is_copy
from .._kernels.program import COUNT, LEFT, NOWHERE, ONE, RIGHT, TARGET, WEIGHT, ZERO
from .._structure import Structure
from ..chart import Step

# A row's terms in a wavefront that is worth a product and the check that it needs; and in one that
# is worth it if there is such a check in any case.
LARGE, _SMALL = 128**2, 512
_TERMS_AT_ONCE, _MOST_INDEXED = 2**18, 2**22  # in one stage; in a plan that keeps its indices


class Operand(NamedTuple):
    """An array of cells that lie in one plane: 0 for the chart, or 1 + a table's number."""

    plane: int
    cells: slice | Tensor
    shape: tuple[int, ...]
    strides: tuple[int, ...] = ()  # within a slice

    def read(self, planes: Any) -> Tensor:
        plane = planes[self.plane]
        if not isinstance(self.cells, slice):
            return plane.index_select(1, self.cells).view(len(plane), *self.shape)
        down, along = plane.stride()
        strides, first = [down, *[along * x for x in self.strides]], along * self.cells.start
        return plane.as_strided(
            (plane.size(0), *self.shape), strides, plane.storage_offset() + first
        )

    def add(self, planes: Any, amounts: Tensor) -> None:
        if isinstance(self.cells, slice):
            self.read(planes).add_(amounts)
        else:
            plane = planes[self.plane]
            plane.index_add_(1, self.cells, amounts.flatten(1).to(plane.dtype))


class Product(NamedTuple):
    """target[g, m, n] = weight[g, m, n] * sum_k left[g, m, k] * right[g, n, k]."""

    target: Operand
    weight: Operand
    left: Operand
    right: Operand
    weighted: bool  # If not, the weight is one cell that holds 1.


class Gather(NamedTuple):
    """Any rules of one level. ``columns [F, K, R]`` are those of each term's three factors, or of
    two if every weight is 1."""

    target: Tensor
    repeated: Tensor  # [F, 1, R], the same
    rules: Tensor
    terms: int
    columns: Tensor | None


class Plan(NamedTuple):
    leaves: list[Operand]  # each table's cells in the chart
    columns: int
    stages: list[Gather | Product]
    goals: Tensor  # [goals, 3, K, 1], like a Gather's columns, for the last column
    last: Tensor  # [3, 1, 1], that column
    place: Tensor  # each slot's column
    terms: int  # of a row, in the stages that gather
    nbytes: int

    def factors(self, stage: Gather) -> Tensor:
        if stage.columns is not None:
            return stage.columns
        return _index(stage.rules, stage.terms, self.place, len(stage.repeated))


def _index(rules: Tensor, count: int, place: Tensor, factors: int = 3) -> Tensor:
    _, weight, left, left_step, right, right_step, counts = rules.T
    k = torch.arange(count, device=rules.device)[:, None]
    slots = [weight.expand(count, -1), left + k * left_step, right + k * right_step]
    return place[torch.stack(slots[-factors:]).where(k < counts, ZERO)].long()


def _wavefronts(step: Any, levels: ndarray, rules: ndarray) -> Iterator[tuple[int, Step, ndarray]]:
    """Split a step along its first axes until each part has one level and is a large product."""
    runs = (np.broadcast(*pair).size for pair in (step[2:4], step[4:6]))
    if (
        not levels.ndim
        or levels.size * step.terms < min(_SMALL, LARGE)
        or step.terms < 2
        or min(runs) == levels.size
    ):
        return
    if levels.min() == levels.max():
        if levels.min() > 0 and np.all(step.left_step) and np.all(step.right_step):
            yield int(levels.min()), step, rules
        return
    for i in range(len(levels) if levels[0].size * step.terms >= min(_SMALL, LARGE) else 0):
        own = (x[min(i, len(x) - 1)] if np.ndim(x) == levels.ndim else x for x in step)
        yield from _wavefronts(Step(*own), levels[i], rules[i])


def products(structure: Structure) -> list[tuple[int, Step, ndarray]]:
    """The wavefronts that are large matrix products, each with its level and its rules' numbers."""

    def find() -> list[Any]:
        graph = structure.graph
        levels = graph.order.levels[graph.rules[:, TARGET]] * ~graph.final
        if all(x.target.size * x.terms < LARGE for x in graph.steps):
            return []
        parts = graph.steps, graph.by_step(levels), graph.by_step(np.arange(len(levels)))
        found = [x for own in zip(*parts, strict=True) for x in _wavefronts(*own)]
        return found if any(rules.size * step.terms >= LARGE for _, step, rules in found) else []

    return structure.kept("products", find)


def plan(structure: Structure, device: torch.device, multiplied: bool) -> Plan:
    def make() -> Plan:
        return _Planner(structure.graph, device).plan(products(structure) if multiplied else [])

    return structure.kept(("plan", device, multiplied), make)


def _by_count(counts: ndarray) -> Iterator[ndarray]:
    """Group a level's rules so that padding them to one count at most doubles the work."""
    alike = len(counts) * counts.max() <= 2 * counts.sum() + 1024
    classes = np.zeros_like(counts) if alike else np.log2(counts).astype(int)
    for own in (np.flatnonzero(classes == x) for x in np.unique(classes)):
        size = max(_TERMS_AT_ONCE // counts[own].max(), 1)
        yield from np.split(own, range(size, len(own), size))


class _Planner:
    def __init__(self, graph: Graph, device: torch.device) -> None:
        self.graph, self.device, self.home = graph, device, homes(graph.rules, graph.order.needs)
        self.in_chart, self.operands = np.zeros(graph.size, bool), dict[Any, Any]()

    def _tensor(self, numbers: ndarray) -> Tensor:
        return torch.tensor(np.ascontiguousarray(numbers), dtype=torch.long, device=self.device)

    def _operand(self, plane: int, cells: ndarray) -> Operand:
        first = int(cells.flat[0]) if cells.size else 0
        for own in cells, cells.mT if cells.ndim > 1 else cells:
            if np.array_equal(own.ravel(), np.arange(first, first + own.size, dtype=own.dtype)):
                laid = np.empty(own.shape, bool)
                strides = (laid if own is cells else laid.mT).strides
                return Operand(plane, slice(first, first + own.size), cells.shape, strides)
        return Operand(plane, self._tensor(cells.ravel()), cells.shape)

    def _located(self, slots: ndarray, direct: bool) -> Any:
        """The operand, if it may be read ``direct`` from a table and lies in one; or its slots."""
        slots, bounds = self.home[slots], self.graph.bounds
        low, high = np.searchsorted(bounds, [slots.min(), slots.max()], "right").tolist()
        if direct and 0 < low == high < len(bounds):
            return self._operand(low, slots - bounds[low - 1])
        self.in_chart[slots] = True
        return slots

    def _product(self, step: Step) -> list[Any]:
        """The four operands, of which those in the chart are still slots."""
        rank, bounds = step.target.ndim, self.graph.bounds
        runs = [np.broadcast_arrays(np.array(a, ndmin=rank), b) for a, b in (step[2:4], step[4:6])]
        in_table = [NOWHERE < self.home[first.flat[0]] < bounds[-1] for first, _ in runs]
        if (in_table[0], runs[0][0].size) > (in_table[1], runs[1][0].size):
            runs.reverse()  # Only the right operand may be read from its table, and so be shared.
        varies = np.array([run[0].shape for run in runs]) > 1
        kinds = np.where(varies[0], ~varies[1], 2)  # both vary, the left, or else the right
        order = np.argsort(kinds, kind="stable")

        def laid(x: ndarray, *wanted: int) -> ndarray:
            sizes = [math.prod(np.array(x.shape)[kinds == kind].tolist()) for kind in wanted]
            return x.transpose(order).reshape(sizes)

        found = [laid(step.target, 0, 1, 2)]
        plain = np.all(step.weight == ONE)
        weight = (
            np.full([1] * rank, ONE) if plain else np.broadcast_to(step.weight, step.target.shape)
        )
        found.append(self._located(laid(weight, 0, 1, 2), True))
        for side, run in enumerate(runs, 1):
            shape = np.where(varies[side - 1] | (kinds == side), step.target.shape, 1)
            first, stride = (laid(np.broadcast_to(x, shape), 0, side)[..., None] for x in run)
            key = side, first.shape, first.tobytes(), stride.tobytes(), step.terms
            if key not in self.operands:
                slots = first + stride * np.arange(step.terms, dtype=np.int32)
                self.operands[key] = self._located(slots, side == 2)
            found.append(self.operands[key])
        return found

    def plan(self, wavefronts: list[tuple[int, Step, ndarray]]) -> Plan:
        graph, rules, given = self.graph, self.graph.rules, self.graph.bounds[-1]
        gathered = (graph.order.needs[rules[:, TARGET]] > 0) & ~is_copy(rules) & ~graph.final
        stages: list[tuple[int, Any]] = []
        for level, step, numbers in wavefronts:
            gathered[numbers] = False
            stages.append((level, self._product(step)))
        ends = np.tile(np.array([0, 0, ONE, 0, ONE, 0, 1]), (len(graph.goals), 1))
        ends[:, WEIGHT], origins = graph.goals, graph.order.origins[graph.goals]
        final = np.append(graph.final, False)[origins]
        ends[final] = rules[origins[final]]
        rest = rules[gathered]
        if wavefronts:
            self._mark(np.concatenate([rest, ends]))
        else:
            self.in_chart = graph.order.needs > 0

        targets = [operands[0].ravel() for _, operands in stages] + [rest[:, TARGET]]
        cells = np.flatnonzero(self.in_chart[NOWHERE + 1 : given]) + NOWHERE + 1
        slots = np.concatenate([cells, [ZERO, ONE], *targets])
        place = np.full(graph.size, len(cells), np.int32)
        place[slots] = np.arange(len(slots))
        place = place[self.home]
        tables = np.split(cells, np.searchsorted(cells, graph.bounds[1:-1]))
        leaves = [self._operand(i + 1, x - graph.bounds[i]) for i, x in enumerate(tables)]
        for i, (level, own) in enumerate(stages):
            found: Any = (x if isinstance(x, Operand) else self._operand(0, place[x]) for x in own)
            weighted = isinstance(own[1], Operand) or (own[1] != ONE).any()
            stages[i] = level, Product._make([*found, weighted])

        levels, terms = graph.order.levels[rest[:, TARGET]], int(rest[:, COUNT].sum(dtype=np.int64))
        columns, order = torch.from_numpy(place).to(self.device), np.argsort(levels, kind="stable")
        for peers in np.split(order, np.flatnonzero(np.diff(levels[order])) + 1) if terms else ():
            for own in (rest[peers[x]] for x in _by_count(rest[peers, COUNT])):
                part, count = self._tensor(own), int(own[:, COUNT].max())
                factors = 2 + int((own[:, WEIGHT] != ONE).any())
                index = _index(part, count, columns, factors) if terms <= _MOST_INDEXED else None
                target = self._tensor(place[own[:, TARGET]])
                stage = Gather(target, target.expand(factors, 1, -1), part, count, index)
                stages.append((levels[peers[0]], stage))
        goals = _index(self._tensor(ends), int(ends[:, COUNT].max()), columns)
        size = 4 * graph.size + 64 * len(rest) + 30 * terms * (terms <= _MOST_INDEXED)
        stages.sort(key=lambda stage: stage[0])
        goals = goals.permute(2, 0, 1)[..., None].contiguous()
        last, ordered = goals.new_full((3, 1, 1), len(slots)), [stage for _, stage in stages]
        return Plan(
            leaves, len(slots) + 1, ordered, goals, last, columns, terms, size + goals.nbytes
        )

    def _mark(self, rules: ndarray) -> None:
        """Put in the chart all that these rules read."""
        self.in_chart[self.home[rules[:, WEIGHT]]] = True
        counts = rules[:, COUNT]
        k = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
        for side in LEFT, RIGHT:
            first, step = np.repeat(rules[:, side : side + 2], counts, 0).T
            self.in_chart[self.home[first + k * step]] = True
