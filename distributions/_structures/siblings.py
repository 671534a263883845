"""Projective trees with scores for adjacent siblings (McDonald and Pereira, 2006)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from .._kernels.program import NOWHERE
from .base import Structure
from .builder import Builder


@dataclass(frozen=True)
class SiblingTree(Structure):
    """Tables: arcs ``[N, N + 1]`` and siblings ``[N, N + 1, N]``."""

    single_root: bool

    @property
    def nodes(self) -> int:
        return self.width**3 // 3 + 5 * (self.width + 1) ** 2

    @property
    def terms(self) -> int:
        return 7 * self.width**3 // 6 + 5 * (self.width + 1) ** 2

    def includes(self, other: Structure) -> bool:
        return isinstance(other, SiblingTree) and other.single_root >= self.single_root

    def needs(self) -> list[ndarray]:
        never = self.width + 1
        word, head, inner = np.ogrid[1:never, :never, 1:never]
        between = ((inner - word) * (inner - head) < 0) & (head >= self.single_root)
        furthest = np.maximum(word, head)
        return [np.where(word == head, never, furthest)[..., 0], np.where(between, furthest, never)]

    def write(self, builder: Builder) -> ndarray:
        """As ``ProjectiveTree``, but an open span grows from its head's previous one."""
        side = self.width + 1
        arcs = builder.table(builder.slots(*self.shapes[0]))
        word, head, inner = np.nonzero(builder.needs[1] < side)
        siblings = np.full(self.shapes[1], NOWHERE, np.int32)
        siblings[word, head, inner] = builder.slots(len(word))
        builder.table(siblings)
        right_rows, left_rows, open_right = (builder.triangle(side) for _ in range(3))
        right, left, open_left, halves = (builder.triangle(side, by_column=True) for _ in range(4))

        def add(target: ndarray, step: int, **rule: Any) -> None:
            builder.add(target, need=j, level=4 * (j - i) + step, **rule)

        def join(chart: ndarray, step: int, first: Any, second: Any, **rule: Any) -> None:
            add(chart[i, j], step, left=(first, 1), right=(second, 1), count=j - i, **rule)

        i = j = np.arange(side)
        add(right[i, j], 0, twin=right_rows[i, j])
        add(left[i, j], 0, twin=left_rows[i, j])

        # Each arc has one alternative as its head's first child, then one after each sibling.
        options = 1 + (siblings != NOWHERE).sum(-1)
        starts = builder.slots(int(options.sum()))[
            options.cumsum().reshape(options.shape) - options
        ]
        i, j, r = np.minimum(word + 1, head), np.maximum(word + 1, head), inner + 1
        before = np.where(head == i, open_right[i, r], open_left[r, j]), 0
        beside = np.where(head == i, halves[r, j], halves[i, r]), 0
        target = starts[word, head] + r - i
        add(target, 1, weight=siblings[word, head, inner], left=before, right=beside)

        def attach(chart: ndarray, word: Any, head: Any, alone: ndarray) -> None:
            run = starts[word - 1, head]
            add(run, 1, weight=alone)
            count = options[word - 1, head]
            add(chart[i, j], 2, weight=arcs[word - 1, head], left=(run, 1), count=count)

        i, j = np.triu_indices(side, 1)
        attach(open_right, j, i, left[i + 1, j])
        join(right, 3, open_right[i, i + 1], right[i + 1, j], twin=right_rows[i, j])
        i, j = i[i > 0], j[i > 0]
        join(halves, 0, right_rows[i, i], left[i + 1, j])
        attach(open_left, i, j, right[i, j - 1])
        join(left, 3, left_rows[i, i], open_left[i, j], twin=left_rows[i, j])
        return right[0, 1:]
