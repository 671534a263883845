"""Sweeps whose large wavefronts are matrix products.

Each vector loses its largest logarithm and is exponentiated. Entries that would underflow are
raised to a tiny number, so every sum is an upper bound, and the masses bound the error of log Z. If
that is more than rounding, the caller starts again without products.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._kernels.program import SPOILT
from .._structure import Scores
from .base import Gradients, Unfit, weighed
from .plan import Operand, Product
from .sweeps import DEAD, NOTHING, Sweeps

_TERMS_AT_ONCE = 2048  # The rounding error of a float32 sum grows with its length.
Pairs = list[tuple[Tensor, Tensor]]  # [rows, G, M, N] and [rows, G, M, K], to be multiplied out


def times(left: Tensor, right: Tensor) -> Tensor:
    if left.size(-1) <= _TERMS_AT_ONCE or left.dtype == torch.float64:
        return left @ right
    parts = left.split(_TERMS_AT_ONCE, -1), right.split(_TERMS_AT_ONCE, -2)
    first, *rest = map(torch.matmul, *parts)
    return sum(rest, first)


def _outer(pairs: Pairs, weights: Tensor, scale: Tensor | None = None) -> Tensor:
    """The gradient at a right operand's logarithms, from rows that are each times ``scale``."""
    above, beside = (torch.cat(x, 2) if len(x) > 1 else x[0] for x in zip(*pairs, strict=True))
    above = above if scale is None else above * scale.reshape(-1, 1, 1, 1).to(above.dtype)
    if weights.dim() == 2 or len(weights) < len(above):
        above, beside = (x.transpose(0, 1).flatten(1, 2)[None] for x in (above, beside))
    # The result lies as the weights do, which is much quicker for a large matrix.
    return (above.mT @ beside if weights.stride(-1) == 1 else (beside.mT @ above).mT).mul_(weights)


class Products(Sweeps):
    """Raises ``Unfit`` if underflow may matter, which it reads from the device."""

    multiplied = True

    def __init__(self, scores: Scores, kept: int, dtype: torch.dtype, counted: bool) -> None:
        self.dtype, self.tiny, self.errors = dtype, torch.finfo(dtype).tiny ** 0.5, list[Tensor]()
        # For each right operand that lies in a table: itself, its weights and their scale; the same
        # times their slopes; and the pairs for its masses and for their changes.
        self.matrices, self.moved = dict[int, Any](), dict[int, Tensor]()
        self.pairs, self.later = defaultdict[int, Pairs](list), defaultdict[int, Pairs](list)
        with torch.autocast(scores.lengths.device.type, enabled=False):
            super().__init__(scores, kept, "sum")
            saved = (self.saved[i] for i, x in enumerate(self.stages) if isinstance(x, Product))
            if counted or self._matters([(x != 0) / x.clamp(min=self.tiny**2) for *_, x in saved]):
                self.down()
                if self._matters(self.errors):
                    raise Unfit

    def _matters(self, rates: list[Tensor]) -> bool:
        """Whether the error may exceed rounding, given the targets' masses over their sums."""
        count = max(x.left.shape[-1] for x in self.stages if isinstance(x, Product))
        errors = torch.cat([x.flatten(1) for x in rates], 1).sum(1) * count * self.tiny
        return not (errors < torch.finfo(self.dtype).eps).all()

    def _scaled(self, operand: Operand) -> tuple[Tensor, Tensor]:
        if id(operand) in self.matrices:
            return self.matrices[id(operand)][1:]
        logs = operand.read(self.planes)
        logs = logs.double() if operand.plane and self.dtype == torch.float64 else logs
        top = logs.amax(-1, keepdim=True)
        gaps = (logs - (top.clamp_(min=torch.finfo(top.dtype).min) if operand.plane else top)).to(
            self.dtype
        )
        dead = gaps <= (DEAD if self.dtype == torch.float64 else -torch.inf)
        weights = gaps.clamp_(min=math.log(self.tiny)).exp_().masked_fill_(dead, 0.0)
        if operand.plane:
            weights = weights[0, 0] if weights.shape[:2] == (1, 1) else weights  # for one product
            self.matrices[id(operand)] = operand, weights, top
        return weights, top

    @property
    def planes(self) -> list[Tensor]:
        return [self.chart, *self.tables]

    def _up(self, number: int, stage: Any) -> None:
        if isinstance(stage, Product):
            (left, left_top), (right, right_top) = map(self._scaled, (stage.left, stage.right))
            self.saved[number] = left, right, (sums := times(left, right.mT))
            logs = (left_top + right_top.mT).add_(sums.log()).add_(stage.weight.read(self.planes))
            torch.clamp(
                logs.nan_to_num_(SPOILT, SPOILT), NOTHING, out=stage.target.read(self.planes)
            )
        else:
            super()._up(number, stage)

    def _over(self, plane: Tensor, stage: Product, sums: Tensor) -> Tensor:
        """Hand the targets' entries to their weights, and return them divided by the sums."""
        above = stage.target.read([plane])
        if not stage.weight.plane and stage.weighted:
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
        if isinstance(stage, Product):
            left, right, sums = self.saved[number]
            self.errors.append(
                rates := torch.threshold_(self._over(self.masses, stage, sums), self.tiny, 0.0)
            )
            stage.left.add([self.masses], times(rates, right).mul_(left))
            self._to_right(self.masses, stage, right, [(rates, left)], self.pairs)
        else:
            super()._down(number, stage, draws)

    def _direct(self, plane: Tensor, table: int, pairs: Any, scale: Tensor | None) -> Tensor:
        """A table's part of a plane, with what its direct readers add. It is summed over the rows
        if they share the table."""
        own, (rows, size) = table + 1, self.tables[table].shape
        weights = [x for x in self.stages if isinstance(x, Product) and x.weight.plane == own]
        found = plane.new_zeros(rows, size)
        if weights or self.plan.leaves[table].shape[0]:
            found = self._table(plane, table)
            for stage in weights:
                stage.weight.add({own: found}, stage.target.read([plane]))
            found = found if scale is None else found.mul_(scale.reshape(-1, 1).to(found.dtype))
            found = found.sum_to_size(rows, size)
        with torch.autocast(plane.device.type, enabled=False):
            for key, (operand, matrix, _) in self.matrices.items():
                if operand.plane == own:
                    operand.add({own: found}, _outer(pairs[key], matrix, scale))
                if operand.plane == own and pairs is self.later:
                    operand.add({own: found}, _outer(self.pairs[key], self.moved[key]))
        return found

    def counts(self, table: int) -> Tensor:
        return self._direct(self.masses, table, self.pairs, None)

    def gradients(self, wanted: Sequence[bool], weights: Tensor | None) -> Gradients:
        plane, pairs = (self.changes, self.later) if weights is None else (self.masses, self.pairs)
        found = [
            self._direct(plane, i, pairs, weights) if on else None for i, on in enumerate(wanted)
        ]
        return weighed(self.scores, found, None)

    def _slope(self, number: int, stage: Any) -> None:
        if not isinstance(stage, Product):
            return super()._slope(number, stage)
        (left, right, sums), planes = self.saved[number], [self.slopes, *self.directions]
        key = id(stage.right) if stage.right.plane else number
        if key not in self.moved:
            self.moved[key] = (right * stage.right.read(planes)).view(right.shape)
        moves = left * stage.left.read(planes), self.moved[key]
        slope = (moves[0] @ right.mT + left @ moves[1].mT) / sums.clamp(min=self.tiny**2)
        stage.target.read(planes).copy_(slope + stage.weight.read(planes))
        self.saved[number] = left, right, sums, *moves, slope
        return None

    def _change(self, number: int, stage: Any) -> None:
        if not isinstance(stage, Product):
            return super()._change(number, stage)
        left, right, sums, left_moved, right_moved, slope = self.saved[number]
        rates = stage.target.read([self.masses]) / sums.clamp(min=self.tiny**2)
        base = self._over(self.changes, stage, sums) - rates * slope
        found = left * (base @ right + rates @ right_moved) + left_moved * (rates @ right)
        stage.left.add([self.changes], found)
        if not stage.right.plane:
            stage.right.add([self.changes], _outer([(rates, left)], right_moved))
        return self._to_right(
            self.changes, stage, right, [(base, left), (rates, left_moved)], self.later
        )
