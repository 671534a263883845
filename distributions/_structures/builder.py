import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from .._kernels.program import (
    CELL,
    GROUP,
    NEED,
    NONE,
    NOWHERE,
    ONE,
    SHORTEST,
    SLOT,
    SUM,
    TABLES,
    TARGET,
    TWIN,
    Program,
)


class Builder:
    """Writes a ``Program``, a whole array of rules at a time.

    :param needs: for each table, the least length that can use each of its cells.
    """

    def __init__(self, width: int, needs: Sequence[ndarray]) -> None:
        self.width, self.needs, self.size = width, needs, NOWHERE + 1
        self.quick, self.growth = NONE, math.inf
        self.layout: Sequence[Any] = ()
        self.block = 1  # How many lengths' rules are interleaved.
        self.leaves: list[ndarray] = []
        self.rules: list[ndarray] = []

    def slots(self, *shape: int) -> ndarray:
        first, self.size = self.size, self.size + math.prod(shape)
        return np.arange(first, self.size, dtype=np.int32).reshape(shape)

    def triangle(self, side: int, by_column: bool = False) -> ndarray:
        """A chart ``[first, last]``, where first <= last, with contiguous rows or columns."""
        chart, count = np.full((side, side), NOWHERE, np.int32), side * (side + 1) // 2
        if by_column:
            chart.T[np.tril_indices(side)] = self.slots(count)
        else:
            chart[np.triu_indices(side)] = self.slots(count)
        return chart

    def table(self, slots: ndarray, groups: Any = 0) -> ndarray:
        """Make ``slots`` the leaves of the next table."""
        fields = np.broadcast_arrays(slots, self.needs[len(self.leaves)], groups)
        cells = np.flatnonzero(fields[1] <= self.width)
        leaves = np.stack([cells, *(field.ravel()[cells] for field in fields)], 1, dtype=np.int32)
        self.leaves.append(leaves[np.argsort(leaves[:, NEED], kind="stable")])
        return slots

    def ones(self, count: int) -> tuple[int, int]:
        """A run of ones with a step of 1."""
        slots = self.slots(count)
        self.add(slots, need=0, turn=-self.width, level=-1)
        return slots[0], 1

    def add(
        self,
        target: Any,
        *,
        need: Any,
        level: Any,
        turn: Any = 0,
        weight: Any = ONE,
        left: tuple[Any, Any] = (ONE, 0),
        right: tuple[Any, Any] = (ONE, 0),
        count: Any = 1,
        kind: int = SUM,
        twin: Any = NOWHERE,
    ) -> None:
        """Add rules whose fields broadcast. ``left`` and ``right`` are (first slot, stride).

        Rules run by block of ``need``, then by ``turn``, then by ``level``.
        """
        rule = target, weight, *left, *right, count, kind, need, twin
        fields = np.broadcast_arrays(*rule, turn, level)
        self.rules.append(np.stack(fields, -1, dtype=np.int32).reshape(-1, len(fields)))

    def finish(self, goals: Any) -> Program:
        """Return the program. ``goals`` holds the partition function's slot for each length."""
        rules = np.concatenate(self.rules)
        blocks = rules[:, SHORTEST] // self.block
        order = np.lexsort((rules[:, -1], rules[:, -2], blocks))
        rules, lengths = rules[order], np.arange(self.width + 1)
        origins = np.full(self.size | 1, -1, np.int32)
        origins[rules[:, TARGET]] = origins[rules[:, TWIN]] = np.arange(len(rules))
        origins[self.leaves[0][:, SLOT]] = -2 - self.leaves[0][:, CELL]
        sizes = [len(leaves) for leaves in self.leaves] + [0] * (TABLES - len(self.leaves))
        return Program(
            rules=rules[:, :-2].copy(),
            stops=np.searchsorted(blocks[order], lengths // self.block, side="right"),
            goals=np.concatenate([[ONE], np.broadcast_to(goals, self.width)], dtype=np.int64),
            leaves=np.concatenate(self.leaves),
            bounds=np.cumsum([0, *sizes]),
            origins=origins,
            levels=rules[:, -1].copy(),
            quick=self.quick,
            layout=(*map(int, self.layout), *[0] * (6 - len(self.layout))),
            inner=bool((self.leaves[0][:, GROUP] == self.width).any()),
            growth=self.growth,
        )
