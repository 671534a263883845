import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from torch_struct import CKY_CRF, DepTree

from .._kernels.program import ONE, TREE
from .base import Structure
from .builder import Builder
from .semirings import without_side_effects

# Spans run by blocks of last words, and within a block by first word, so that a row of the chart
# is read once for each block while that block's columns stay in the cache.
_BLOCK = 8


class Bracketing(Structure):
    """One table: spans ``[N, N, C]``."""

    @property
    def nodes(self) -> int:
        return 2 * self.width**2

    @property
    def terms(self) -> int:
        return self.width**3 // 6 + self.cells

    def needs(self) -> list[ndarray]:
        first, last = np.ogrid[: self.width, : self.width]
        return [np.where(first <= last, last + 1, self.width + 1)[..., None]]

    def write(self, builder: Builder) -> ndarray:
        builder.quick, builder.block, builder.growth = TREE, _BLOCK, math.log(4 * self.options**2)
        first, last, _ = np.ogrid[: self.width, : self.width, :1]
        groups = np.where(first == last, first, self.width)
        spans = builder.table(builder.slots(*self.shapes[0]), groups)
        i, j = np.triu_indices(self.width)
        weights, size = spans[i, j, 0], spans.shape[-1]
        if size > 1:
            labels, ones, weights = (weights, 1), builder.ones(size), builder.slots(len(i))
            builder.add(weights, left=labels, right=ones, count=size, need=j + 1, turn=-i, level=0)
        rows, columns = builder.triangle(self.width), builder.triangle(self.width, by_column=True)
        builder.add(
            columns[i, j],
            twin=rows[i, j],
            weight=weights,
            left=(np.where(i < j, rows[i, i], ONE), 1),
            right=(np.where(i < j, columns[np.minimum(i + 1, j), j], ONE), 1),
            count=np.maximum(j - i, 1),
            need=j + 1,
            turn=-i,
            level=j - i + 1,
        )
        return columns[0]

    def total(self, tables: Sequence[Tensor], lengths: Tensor, semiring: Any) -> Tensor:
        return without_side_effects(CKY_CRF)(semiring).sum(tables[0], lengths)


@dataclass(frozen=True)
class Arcs(Structure):
    """One table: arcs ``[N, N + 1]``."""

    single_root: bool

    def includes(self, other: Structure) -> bool:
        nested = isinstance(other, (ProjectiveTree, type(self)))
        return nested and isinstance(other, Arcs) and other.single_root >= self.single_root

    def needs(self) -> list[ndarray]:
        word, head = np.ogrid[1 : self.width + 1, : self.width + 1]
        return [np.where(word == head, self.width + 1, np.maximum(word, head))]


class ProjectiveTree(Arcs):
    @property
    def nodes(self) -> int:
        return 4 * (self.width + 1) ** 2

    @property
    def terms(self) -> int:
        return self.width**3 // 2 + self.nodes

    def write(self, builder: Builder) -> ndarray:
        """Eisner's algorithm, with the root at position 0. Incomplete spans are called open."""
        builder.quick, builder.block, builder.growth = TREE, _BLOCK, math.log(27 / 4)
        arcs = builder.table(builder.slots(*self.shapes[0]), np.arange(self.width)[:, None])
        side = self.width + 1
        right_rows, left_rows, open_right = (builder.triangle(side) for _ in range(3))
        right, left, open_left, halves = (builder.triangle(side, by_column=True) for _ in range(4))

        def add(chart: ndarray, step: int, **rule: Any) -> None:
            builder.add(chart[i, j], need=j, turn=-i, level=3 * (j - i) + step, **rule)

        def join(chart: ndarray, step: int, first: Any, second: Any, **rule: Any) -> None:
            add(chart, step, left=(first, 1), right=(second, 1), **{"count": j - i, **rule})

        i = j = np.arange(side)
        add(right, 0, twin=right_rows[i, j])
        add(left, 0, twin=left_rows[i, j])
        i, j = np.triu_indices(side, 1)
        splits = np.where((i == 0) & self.single_root, 1, j - i)  # No earlier child of the root.
        join(halves, 0, right_rows[i, i], left[i + 1, j], count=splits)
        add(open_right, 1, weight=arcs[j - 1, i], left=(halves[i, j], 0))
        join(right, 2, open_right[i, i + 1], right[i + 1, j], twin=right_rows[i, j])
        i, j = i[i > 0], j[i > 0]
        add(open_left, 1, weight=arcs[i - 1, j], left=(halves[i, j], 0))
        join(left, 2, left_rows[i, i], open_left[i, j], twin=left_rows[i, j])
        return right[0, 1:]

    def total(self, tables: Sequence[Tensor], lengths: Tensor, semiring: Any) -> Tensor:
        (arcs,) = tables
        diagonal = torch.eye(self.width, dtype=torch.bool, device=arcs.device)
        struct = without_side_effects(DepTree)(semiring)
        struct.multiroot = not self.single_root  # Its distribution would set this on the class.
        return struct.sum(torch.where(diagonal, arcs[..., :1], arcs[..., 1:]).mT, lengths.tolist())
