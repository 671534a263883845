"""Binary bracketings (CKY) and projective dependency trees (Eisner)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from torch_struct import CKY_CRF, DepTree

from .base import Structure
from .builder import Builder
from .semirings import without_side_effects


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
        spans = builder.table(builder.slots(*self.shapes[0]))
        i, j = np.triu_indices(self.width)
        weights, size = spans[i, j, 0], spans.shape[-1]
        if size > 1:
            labels, weights = weights, builder.slots(len(i))
            builder.add(weights, left=(labels, 1), count=size, need=j + 1, level=0)
        chart, down = builder.square(self.width)
        words = i == j
        builder.add(chart[i, j][words], weight=weights[words], need=j[words] + 1, level=1)
        i, j = i[~words], j[~words]
        builder.add(
            chart[i, j],
            weight=weights[~words],
            left=(chart[i, i], 1),
            right=(chart[i + 1, j], down),
            count=j - i,
            need=j + 1,
            level=j - i + 1,
        )
        return chart[0, : self.width]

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
        return 5 * self.width**2

    @property
    def terms(self) -> int:
        return self.width**3 // 2 + self.nodes

    def write(self, builder: Builder) -> ndarray:
        """Position 0 is the root. A span is whole, or open: it ends in an arc's dependent."""
        arcs = builder.table(builder.slots(*self.shapes[0]))
        side = self.width + 1
        halves, down = builder.square(side)
        whole_right, whole_left, open_right, open_left = (builder.square(side)[0] for _ in range(4))
        every = np.arange(side)
        for whole in whole_right, whole_left:
            builder.add(whole[every, every], need=every, level=0)

        def join(chart: ndarray, left: Any, right: Any, count: Any, step: int) -> None:
            runs: Any = {"left": (left, 1), "right": (right, down)}
            builder.add(chart[i, j], count=count, need=j, level=3 * (j - i) + step, **runs)

        def attach(chart: ndarray, arc: ndarray) -> None:
            builder.add(
                chart[i, j], weight=arc, left=(halves[i, j], 0), need=j, level=3 * (j - i) + 1
            )

        i, j = np.triu_indices(side, 1)
        splits = np.where((i == 0) & self.single_root, 1, j - i)  # No earlier child of the root.
        join(halves, whole_right[i, i], whole_left[i + 1, j], splits, 0)
        attach(open_right, arcs[j - 1, i])
        join(whole_right, open_right[i, i + 1], whole_right[i + 1, j], j - i, 2)
        i, j = i[i > 0], j[i > 0]
        attach(open_left, arcs[i - 1, j])
        join(whole_left, whole_left[i, i], open_left[i, j], j - i, 2)
        return whole_right[0, 1:side]

    def total(self, tables: Sequence[Tensor], lengths: Tensor, semiring: Any) -> Tensor:
        (arcs,) = tables
        diagonal = torch.eye(self.width, dtype=torch.bool, device=arcs.device)
        struct = without_side_effects(DepTree)(semiring)
        struct.multiroot = not self.single_root  # Its distribution would set this on the class.
        total = struct.sum(torch.where(diagonal, arcs[..., :1], arcs[..., 1:]).mT, lengths.tolist())
        return total if arcs.requires_grad else total.detach()
