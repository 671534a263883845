"""Sweeps whose large wavefronts are matrix products.

Each vector loses its largest logarithm and is exponentiated. Entries that would underflow are raised
to a tiny number, so every sum is an upper bound, and the masses then bound the error of log Z. If
that is more than rounding, the caller starts again without products.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .._structure import Scores
from .base import Gradients, Unfit, weighed
from .plan import Operand, Product
from .sweeps import DEAD, Sweeps, cleaned

_TERMS_AT_ONCE = 2048  # The rounding error of a float32 sum grows with its length.
Pairs = list[tuple[Tensor, Tensor]]  # [rows, G, M, N] and [rows, G, M, K], to be multiplied out


def _times(left: Tensor, right: Tensor) -> Tensor:
    if len(right) == right.size(1) == 1:  # One matrix for all rows makes one product.
        right = right[0, 0]
    if left.dtype == torch.float64 or left.size(-1) <= _TERMS_AT_ONCE:
        return left @ right
    first, *rest = map(
        torch.matmul, left.split(_TERMS_AT_ONCE, -1), right.split(_TERMS_AT_ONCE, -2)
    )
    return sum(rest, first)


def _outer(pairs: Pairs, weights: Tensor, scale: Tensor | None = None) -> Tensor:
    """The gradient at the logarithms of a right operand, from rows that are each times ``scale``."""
    above, beside = (torch.cat(x, 2) if len(x) > 1 else x[0] for x in zip(*pairs, strict=True))
    above = above if scale is None else above * scale.reshape(-1, 1, 1, 1).to(above.dtype)
    if len(weights) < len(above):
        above, beside = (x.transpose(0, 1).flatten(1, 2)[None] for x in (above, beside))
    return (above.mT @ beside).mul_(weights)


class Products(Sweeps):
    """Raises ``Unfit`` if underflow may matter. It reads that from the device."""

    multiplied = True

    def __init__(self, scores: Scores, kept: int, dtype: torch.dtype, counted: bool) -> None:
        floats, self.dtype = torch.finfo(dtype), dtype
        self.tiny, self.matrices, self.errors = floats.tiny**0.5, dict[int, Any](), list[Tensor]()
        self.pairs: dict[int, Pairs] = defaultdict(list)
        self.later: dict[int, Pairs] = defaultdict(list)  # the same, for second derivatives
        self.moved: dict[int, Tensor] = {}
        with torch.autocast(scores.lengths.device.type, enabled=False):
            super().__init__(scores, kept, "sum")
            if counted or not self._bound(self._worst()) < floats.eps:
                self.down()
                if not self._bound(self.errors) < floats.eps:
                    raise Unfit

    def _worst(self) -> list[Tensor]:
        """The errors if each target had a mass of 1."""
        saved = (self.saved[i] for i, x in enumerate(self.stages) if isinstance(x, Product))
        return [(a.size(-1) / x.where(x != 0, 1.0)).sum((1, 2, 3)) for a, _, x in saved]

    def _bound(self, errors: list[Tensor]) -> float:
        return float(torch.stack(errors).sum(0).max()) * self.tiny if self.rows else 0.0

    def _scaled(self, operand: Operand) -> tuple[Tensor, Tensor]:
        if operand.plane and id(operand) in self.matrices:
            return self.matrices[id(operand)][1:]
        logs = operand.read([self.chart, *self.tables])
        logs = logs.double() if self.dtype == torch.float64 else logs
        top = logs.amax(-1, keepdim=True).clamp_(min=torch.finfo(logs.dtype).min)
        gaps = (logs - top).to(self.dtype)
        dead = gaps <= (DEAD if self.dtype == torch.float64 else -torch.inf)
        found = gaps.clamp_(min=math.log(self.tiny)).exp_().masked_fill_(dead, 0.0), top
        if operand.plane:
            self.matrices[id(operand)] = operand, *found
        return found

    def _up(self, number: int, stage: Any) -> None:
        if not isinstance(stage, Product):
            return super()._up(number, stage)
        (left, left_top), (right, right_top) = self._scaled(stage.left), self._scaled(stage.right)
        sums = _times(left, right.mT)
        logs = (
            (left_top + right_top.mT)
            .add_(sums.log())
            .add_(stage.weight.read([self.chart, *self.tables]))
        )
        stage.target.read([self.chart]).copy_(cleaned(logs))
        self.saved[number] = left, right, sums
        return None

    def _over(self, plane: Tensor, stage: Product, sums: Tensor) -> Tensor:
        """Hand the targets' entries to their weights, and return them divided by the sums."""
        above = stage.target.read([plane])
        if not stage.weight.plane:
            stage.weight.add([plane], above)
        return above / sums.clamp(min=self.tiny**2)

    def _to_right(
        self, plane: Tensor, stage: Product, right: Tensor, pairs: Pairs, kept: Any
    ) -> None:
        if stage.right.plane:
            kept[id(stage.right)] += pairs  # One product for all the steps is much quicker.
        else:
            stage.right.add([plane], _outer(pairs, right))

    def _down(self, number: int, stage: Any, draws: int | None) -> None:
        if not isinstance(stage, Product):
            return super()._down(number, stage, draws)
        left, right, sums = self.saved[number]
        rates = self._over(self.masses, stage, sums)
        self.errors.append(rates.sum((1, 2, 3)) * left.size(-1))
        rates = F.threshold_(rates, self.tiny, 0.0)
        stage.left.add([self.masses], _times(rates, right).mul_(left))
        return self._to_right(self.masses, stage, right, [(rates, left)], self.pairs)

    def _direct(self, plane: Tensor, table: int, pairs: Any, scale: Tensor | None) -> Tensor:
        """A table's part of a plane, with what its direct readers add. It is summed over the rows
        if they share the table."""
        planes = {table + 1: self._table(plane, table)} if self.plan.leaves[table].shape[0] else {}
        own, size = self.tables[table].shape
        for stage in self.stages:
            if isinstance(stage, Product) and stage.weight.plane == table + 1:
                planes = planes or {table + 1: plane.new_zeros(self.rows, size)}
                stage.weight.add(planes, stage.target.read([plane]))
        found = planes.get(table + 1, None)
        if found is None:
            found = plane.new_zeros(own, size)
        else:
            found = found if scale is None else found.mul_(scale.reshape(-1, 1).to(found.dtype))
            found = found.sum_to_size(own, size)
        for key, (operand, weights, _) in self.matrices.items():
            if operand.plane == table + 1:
                operand.add({table + 1: found}, _outer(pairs[key], weights, scale))
        return found

    def counts(self, table: int) -> Tensor:
        with torch.autocast(self.chart.device.type, enabled=False):
            return self._direct(self.masses, table, self.pairs, None)

    def _shaped(self, found: Gradients) -> Gradients:
        shared = [x is not None and len(x) != self.rows for x in found]
        rest = weighed(
            self.scores, [None if on else x for x, on in zip(found, shared, strict=True)], None
        )
        parts = zip(found, rest, shared, self.scores.tables, strict=True)
        return [
            x.view(table.shape) if on and x is not None else other for x, other, on, table in parts
        ]

    def gradients(self, wanted: Sequence[bool], weights: Tensor) -> Gradients:
        with torch.autocast(self.chart.device.type, enabled=False):
            each = (
                self._direct(self.masses, i, self.pairs, weights) if on else None
                for i, on in enumerate(wanted)
            )
            return self._shaped(list(each))

    def _moved(self, operand: Operand, weights: Tensor) -> Tensor:
        return weights * operand.read([self.slopes, *self.directions])

    def _slope(self, number: int, stage: Any) -> None:
        if not isinstance(stage, Product):
            return super()._slope(number, stage)
        left, right, sums = self.saved[number]
        key = -id(stage.right) if stage.right.plane else number
        if key not in self.moved:
            self.moved[key] = self._moved(stage.right, right)
        moves = self._moved(stage.left, left), self.moved[key]
        slope = (_times(moves[0], right.mT) + _times(left, moves[1].mT)) / sums.clamp(
            min=self.tiny**2
        )
        stage.target.read([self.slopes]).copy_(
            slope + stage.weight.read([self.slopes, *self.directions])
        )
        self.saved[number] = left, right, sums, *moves, slope
        return None

    def _change(self, number: int, stage: Any) -> None:
        if not isinstance(stage, Product):
            return super()._change(number, stage)
        left, right, sums, left_moved, right_moved, slope = self.saved[number]
        rates = stage.target.read([self.masses]) / sums.clamp(min=self.tiny**2)
        base = self._over(self.changes, stage, sums) - rates * slope
        found = left * (_times(base, right) + _times(rates, right_moved))
        stage.left.add([self.changes], found + left_moved * _times(rates, right))
        self._to_right(self.changes, stage, right, [(base, left), (rates, left_moved)], self.later)
        if not stage.right.plane:
            stage.right.add([self.changes], _outer([(rates, left)], right_moved))
        return None

    def _changed(self, wanted: Sequence[bool]) -> Gradients:
        found = [
            self._direct(self.changes, i, self.later, None) if on else None
            for i, on in enumerate(wanted)
        ]
        for key, (operand, _, _) in self.matrices.items():
            if found[operand.plane - 1] is not None:
                operand.add([None, *found], _outer(self.pairs[key], self.moved[-key]))
        return self._shaped(found)
