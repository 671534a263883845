"""Writes a program, a whole array of rules at a time."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from .._kernels.program import CELL, ONE, SLOT, SUM, TABLES, TARGET, Program


class Builder:
    """:param needs: for each table, the least length that can use each of its cells."""

    def __init__(self, width: int, needs: Sequence[ndarray]) -> None:
        self.width, self.needs, self.size = width, needs, 2
        self.leaves: list[ndarray] = []
        self.rules: list[ndarray] = []

    def slots(self, *shape: int) -> ndarray:
        first, self.size = self.size, self.size + math.prod(shape)
        return np.arange(first, self.size, dtype=np.int32).reshape(shape)

    def square(self, side: int) -> tuple[ndarray, int]:
        """A chart and the step down its columns, which is odd so that they spread over a cache."""
        return self.slots(side, side | 1), side | 1

    def table(self, slots: ndarray) -> ndarray:
        """Make ``slots`` the leaves of the next table."""
        needs = np.broadcast_to(self.needs[len(self.leaves)], slots.shape).ravel()
        cells = np.flatnonzero(needs <= self.width)
        cells = cells[np.argsort(needs[cells], kind="stable")]
        self.leaves.append(np.stack([cells, slots.ravel()[cells], needs[cells]], 1, dtype=np.int32))
        return slots

    def add(
        self,
        target: Any,
        *,
        need: Any,
        level: Any,
        weight: Any = ONE,
        left: tuple[Any, Any] = (ONE, 0),
        right: tuple[Any, Any] = (ONE, 0),
        count: Any = 1,
        kind: int = SUM,
        only: Any = 0,
    ) -> None:
        """Rules whose fields broadcast. A run is (first slot, step)."""
        fields = np.broadcast_arrays(target, weight, *left, *right, count, kind, only, need, level)
        self.rules.append(np.stack(fields, -1, dtype=np.int32).reshape(-1, len(fields)))

    def finish(self, goals: Any) -> Program:
        """:param goals: the slot of the partition function for each length from 1 on."""
        rules = np.concatenate(self.rules)
        rules = rules[np.lexsort((rules[:, -1], rules[:, -2]))]
        origins = np.full(self.size | 1, -1, np.int32)
        origins[rules[:, TARGET]] = np.arange(len(rules))
        origins[self.leaves[0][:, SLOT]] = -2 - self.leaves[0][:, CELL]
        sizes = [len(leaves) for leaves in self.leaves] + [0] * (TABLES - len(self.leaves))
        return Program(
            rules=rules[:, :-2].copy(),
            stops=np.searchsorted(rules[:, -2], np.arange(self.width + 1), side="right"),
            goals=np.concatenate([[ONE], np.broadcast_to(goals, self.width)], dtype=np.int64),
            leaves=np.concatenate(self.leaves),
            bounds=np.cumsum([0, *sizes]),
            origins=origins,
            levels=rules[:, -1].copy(),
        )
