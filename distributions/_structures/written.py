import inspect
import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from .._kernels import ordering
from .._kernels.program import COUNT, NOWHERE, TARGET
from .._transforms import beneath
from ..chart import Chart, Weights
from .base import Structure
from .builder import Builder

Layout = tuple[tuple[str, tuple[int, ...]], ...]  # names and shapes of tables, packed end to end


def unpack(layout: Layout, packed: Tensor) -> dict[str, Tensor]:
    if len(layout) == 1:
        return {layout[0][0]: packed}
    parts = packed.split([math.prod(shape) for _, shape in layout], -1)
    return {name: x.unflatten(-1, shape) for (name, shape), x in zip(layout, parts, strict=True)}


class Graph:
    """A recurrence at one size. Goals are sorted by their lengths, and numbered from 1."""

    def __init__(self, kind: Any, layouts: tuple[Layout, ...]) -> None:
        chart, self.kind = Chart(), kind.__name__
        tables = {name: chart.new(name, *shape) for layout in layouts for name, shape in layout}
        for table in tables.values():
            table._assigned = None
        sizes = [sum(math.prod(shape) for _, shape in layout) for layout in layouts]
        self.bounds = NOWHERE + 1 + np.cumsum([0, *sizes])
        tables = {name: tables[name] for name in kind.axes}
        try:
            inspect.signature(kind.recurrence).bind(chart, **tables)
        except TypeError:
            raise TypeError(
                f"Write {self.kind}.recurrence as a @staticmethod of (chart, {', '.join(tables)})."
            ) from None
        goals = self._goals(chart, kind.recurrence(chart, **tables))
        self.goals = np.array([weights._copy() for weights in goals], np.int64)
        self.rules, self.size = chart._rules(), chart._size
        self.origins = np.full(self.size, ordering.UNDEFINED)
        self.origins[: self.bounds[-1]] = ordering.GIVEN
        self.origins[self.rules[:, TARGET]] = np.arange(len(self.rules))
        self.needs, self.levels, path = ordering.visit(self.rules, self.origins, self.goals)
        if len(path):
            raise self._fault(chart, path)
        self.terms, self._reached = int(self.rules[:, COUNT].sum()), dict[int, ndarray]()

    def _goals(self, chart: Chart, found: Any) -> list[Weights]:
        goals = found if isinstance(found, dict) else {(): found}
        keys = {key if isinstance(key, tuple) else (key,): goal for key, goal in goals.items()}
        whole = all(isinstance(n, (int, np.integer)) and n >= 0 for key in keys for n in key)
        single = all(
            isinstance(x, (Weights, int)) and not getattr(x, "shape", ()) for x in keys.values()
        )
        if not (whole and single and len(set(map(len, keys))) == 1):
            raise ValueError(
                f"{self.kind}.recurrence must return one weight, or a dict with one for each "
                "length or tuple of lengths."
            )
        self.lengths = sorted(keys)
        self.numbers = np.zeros([max(own) + 1 for own in zip(*keys, strict=True)], np.int64)
        for number, key in enumerate(self.lengths, 1):
            self.numbers[key] = number
        return [chart._weights(keys[key]) for key in self.lengths]

    def _fault(self, chart: Chart, path: ndarray) -> ValueError:
        start = int((path == path[-1]).argmax())
        if start < len(path) - 1:
            names = [name for name in map(chart._name, path[start:-1]) if name]
            cycle = " needs ".join([*names[:6], *["..."] * (len(names) > 6), names[0]])
            return ValueError(f"{self.kind} is circular: {cycle}. Make each read smaller cells.")
        *readers, missing = (name for name in map(chart._name, path) if name)
        return ValueError(
            f"In {self.kind}, {readers[-1] if readers else 'a goal'} reads {missing}, which is "
            "never assigned. Assign it, 0 if it cannot occur, or narrow the sum."
        )

    def reached(self, number: int) -> ndarray:
        """Which leaves a goal can use."""
        if number not in self._reached:
            needs = ordering.visit(self.rules, self.origins, self.goals[number - 1 : number])[0]
            self._reached[number] = np.packbits(needs[: self.bounds[-1]] > 0)
        return np.unpackbits(self._reached[number]).view(bool)


@lru_cache(128)
def graph(kind: type, layouts: tuple[Layout, ...]) -> Graph:
    return Graph(kind, layouts)


@dataclass(frozen=True)
class Written(Structure):
    """Tables: those that make up a value, and then any others. A "length" is a goal's number."""

    kind: type
    layouts: tuple[Layout, ...]
    nested = True

    @property
    def graph(self) -> Graph:
        return graph(self.kind, self.layouts)

    @property
    def width(self) -> int:
        return len(self.graph.goals)

    @property
    def options(self) -> int:
        return 1

    @property
    def nodes(self) -> int:
        return self.graph.size - self.cells

    @property
    def terms(self) -> int:
        return self.graph.terms

    def includes(self, other: Structure) -> bool:
        return self == other

    def _leaves(self, table: int) -> slice:
        return slice(*self.graph.bounds[table : table + 2])

    def needs(self) -> list[ndarray]:
        needs = np.where(self.graph.needs > 0, self.graph.needs, self.width + 1)
        return [needs[self._leaves(i)].reshape(shape) for i, shape in enumerate(self.shapes)]

    def real(self, lengths: Tensor, table: int = 0) -> Tensor:
        distinct = beneath(lengths).unique().tolist() or [1]
        masks = np.stack([self.graph.reached(n)[self._leaves(table)] for n in distinct])
        places = np.searchsorted(distinct, np.arange(self.width + 1))
        found, index = (torch.as_tensor(x, device=lengths.device) for x in (masks, places))
        chosen = found.index_select(0, index.index_select(0, lengths.flatten()))
        return chosen.view(*lengths.shape, *self.shapes[table])

    def write(self, builder: Builder) -> ndarray:
        found = self.graph
        for shape in self.shapes:
            builder.table(builder.slots(*shape))
        builder.size, rules = found.size, found.rules[found.needs[found.rules[:, TARGET]] > 0]
        target, weight, left, left_step, right, right_step, count = rules.T
        builder.add(
            target,
            weight=weight,
            left=(left, left_step),
            right=(right, right_step),
            count=count,
            need=found.needs[target],
            level=found.levels[target],
        )
        return found.goals
