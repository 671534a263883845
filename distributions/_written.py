"""The structure of a ``RecurrenceCRF``."""

import inspect
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ._graph import Graph, schedule
from ._structure import Structure
from ._transforms import beneath
from .chart import Chart, Weights

Layout = tuple[tuple[str, tuple[int, ...]], ...]  # names and shapes of tables, packed end to end


def unpack(layout: Layout, packed: Tensor) -> dict[str, Tensor]:
    if len(layout) == 1:
        return {layout[0][0]: packed}
    parts = packed.split([math.prod(shape) for _, shape in layout], -1)
    return {name: x.unflatten(-1, shape) for (name, shape), x in zip(layout, parts, strict=True)}


@dataclass(frozen=True)
class Written(Structure):
    """Tables: those that make up a value, and then any others. A "length" is a goal's number."""

    kind: Any
    layouts: tuple[Layout, ...]
    nested = True

    @property
    def width(self) -> int:
        return len(self.graph.goals) - 1

    @property
    def options(self) -> int:
        return 1

    def includes(self, other: Structure) -> bool:
        return self == other

    def trace(self) -> Graph:
        found = Graph(self.kind.__name__, dict(sum(self.layouts, ())), self._run)
        found.bounds = np.cumsum([found.bounds[0], *self.sizes]).tolist()
        return found

    def _run(self, chart: Chart, tables: dict[str, Weights]) -> Any:
        kind, tables = self.kind, {name: tables[name] for name in self.kind.axes}
        try:
            inspect.signature(kind.recurrence).bind(chart, **tables)
        except TypeError:
            form = f"a @staticmethod of (chart, {', '.join(tables)})"
            raise TypeError(f"Write {kind.__name__}.recurrence as {form}.") from None
        return kind.recurrence(chart, **tables)

    def _reached(self, number: int) -> np.ndarray:
        """Which scores a goal can use."""
        graph, given = self.graph, self.graph.bounds[-1]

        def find() -> np.ndarray:
            needs = schedule(graph.rules, graph.size, given, graph.goals[[0, number]]).needs
            return np.packbits(needs[:given] > 0)

        return np.unpackbits(self.kept(("reached", number), find)).view(bool)

    def real(self, lengths: Tensor, table: int = 0) -> Tensor:
        distinct, cells = (
            beneath(lengths).unique().tolist() or [1],
            self.graph.bounds[table : table + 2],
        )
        masks = np.stack([self._reached(n)[slice(*cells)] for n in distinct])
        places = np.searchsorted(distinct, np.arange(self.width + 1))
        found, index = (torch.as_tensor(x, device=lengths.device) for x in (masks, places))
        chosen = found.index_select(0, index.index_select(0, lengths.flatten()))
        return chosen.view(*lengths.shape, *self.shapes[table])
