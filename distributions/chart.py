"""The language of recurrences: symbolic arrays that record their sums and products."""

import math
import operator
from bisect import bisect
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy import ndarray
from torch import Tensor

from . import _memory
from ._kernels.program import NOWHERE, ONE, ZERO

_BYTES_A_SLOT = 60  # for ordering it; each back end then asks for its own memory
_ONE, _ZERO = np.int32(ONE), np.int32(ZERO)


class Step(NamedTuple):
    """An array of rules, ``target = weight * sum(left[i] * right[i] for i in range(terms))``.

    ``left`` and ``right`` are runs of slots, each given by its first slot and its stride. The
    fields broadcast, so a matrix product is kept whole. With no terms, target = 1 / weight.
    """

    target: Any
    weight: Any
    left: Any = ONE
    left_step: Any = 0
    right: Any = ONE
    right_step: Any = 0
    terms: int = 1


class Totals(NamedTuple):
    weights: "Weights"
    first: int


class Chart:
    """The dynamic-programming chart of a ``RecurrenceCRF``, as in ``chart.new("alpha", N, C)``."""

    def __init__(self) -> None:
        self._size, self._named = NOWHERE + 1, list[Weights]()
        self._single, self._steps = list[Step](), list[Step]()

    def new(self, name: str, *sizes: int | Sequence[int]) -> "Weights":
        """Return a new array of unassigned cells. Error messages refer to it by ``name``."""
        shape = tuple(map(operator.index, np.array(sizes).ravel()))
        array = Weights(self, self._slots(shape))
        array._label, array._assignable = name, True
        self._named.append(array)
        return array

    def by_length(self, totals: "Weights", first: int = 0) -> Totals:
        """Mark an array as the recurrence's result. It has an axis for each length of a row, and
        ``totals[i]`` is the total for the length ``first + i``."""
        return Totals(self._weights(totals), first)

    def _slots(self, shape: tuple[int, ...]) -> Any:
        first, self._size = self._size, self._size + math.prod(shape)
        if not shape:
            return np.int32(first)
        _memory.require(_BYTES_A_SLOT * self._size, "This recurrence")
        slots = np.arange(first, self._size, dtype=np.int32).reshape(shape)
        slots.flags.writeable = False  # Slices inherit this, which tells `_run` that they are even.
        return slots

    def _define(self, targets: Any, weights: "Weights") -> None:
        weight, left, right, *_ = *weights._factors, ONE, ONE, ONE
        step = Step(targets, weight, *(weights._run or (left, 0, right, 0, 1)))
        (self._steps if targets.shape else self._single).append(step)

    def _reciprocal(self, weights: "Weights") -> "Weights":
        """For the matrix-tree theorem alone. It marks no structure, so nothing can be decoded."""
        return Weights(self, weights._slots(), run=(ONE, 0, ONE, 0, 0))[()]

    def _weights(self, given: Any) -> "Weights":
        if isinstance(given, Weights) and given._chart is self:
            return given
        if isinstance(given, (int, float, np.integer, np.bool_)) and given in (0, 1):
            return Weights(self, _ONE if given else _ZERO)
        raise TypeError(
            f"A recurrence combines its own tables and arrays, 0 and 1, but not {given!r}. Pass "
            "any other number as a score, in a table."
        )

    def _name(self, slot: int) -> str | None:
        """Return a cell's name, such as ``alpha[2, 0]``, or None if it is a temporary."""
        arrays = [array for array in self._named if array._factors[0].size]
        index = bisect(arrays, slot, key=lambda array: array._factors[0].flat[0]) - 1
        slots = arrays[index]._factors[0]
        if not 0 <= slot - slots.flat[0] < slots.size:
            return None
        cell = np.unravel_index(slot - slots.flat[0], slots.shape)
        return f"{arrays[index]._label}[{', '.join(map(str, cell)) or '()'}]"


def _joint(first: tuple[int, ...], second: tuple[int, ...]) -> tuple[int, ...]:
    if first == second or not (first and second):
        return first or second
    try:
        return np.broadcast_shapes(first, second)
    except ValueError:
        found = " and ".join(str(list(shape)) for shape in sorted([first, second]))
        raise ValueError(f"Weights of shapes {found} do not broadcast.") from None


def _run(slots: ndarray) -> tuple[Any, Any] | None:
    """The first slots and the strides along the last axis, if it is evenly spaced."""
    if not slots.flags.writeable:
        return slots[..., 0], slots.strides[-1] // slots.itemsize
    steps = slots[..., 1:] - slots[..., :-1]
    return None if (steps != steps[..., :1]).any() else (slots[..., 0].copy(), steps[..., 0].copy())


class Weights:
    """An array of weights in a recurrence. A table's weights are the exponentials of its scores.

    Indexing and broadcasting follow NumPy, except that negative indices are errors. ``*`` combines
    the parts of a structure, and ``+`` and ``sum`` add up alternatives. The only constants are 0
    and 1. Each cell of an array from ``Chart.new`` is assigned at most once, before or after use.
    """

    __array_ufunc__ = None
    _label, _assignable = "An array", False

    def __init__(self, chart: Chart, *factors: Any, run: Any = None, shape: Any = ()) -> None:
        """Represent a product of at most three factors, or at most one times a dot product."""
        self._chart, self._factors, self._run = chart, factors, run
        for factor in factors:
            if factor.ndim:
                shape = _joint(shape, factor.shape)
        self.shape: tuple[int, ...] = shape

    def __len__(self) -> int:
        return len(self._slots())

    def __bool__(self) -> NoReturn:
        raise TypeError("A recurrence may branch on indices, but not on weights.")

    def _copy(self) -> Any:
        slots = self._chart._slots(self.shape)
        self._chart._define(slots, self)
        return slots

    def _slots(self) -> Any:
        if self._run or len(self._factors) > 1:
            self._factors, self._run = (self._copy(),), None
        return self._factors[0]

    def _select(self, index: Any) -> Any:
        for part in index if isinstance(index, tuple) else (index,):
            if type(part) is int and part >= 0:
                continue
            for bound in (part.start, part.stop) if isinstance(part, slice) else (part,):
                if bound is None or bound is ...:
                    continue
                if bound < 0 if isinstance(bound, int) else np.asarray(bound).min(initial=0) < 0:
                    raise IndexError(
                        f"{self._label} has the negative index {bound}, which would count from "
                        "the end. Give the edge a case of its own."
                    )
            if type(part) is Tensor:  # NumPy would read a tensor of one index as a number.
                parts = index if isinstance(index, tuple) else (index,)
                return self._select(tuple(x.numpy() if type(x) is Tensor else x for x in parts))
        try:
            return self._slots()[index]
        except IndexError as error:
            raise IndexError(f"{self._label} has shape {list(self.shape)}: {error}.") from None

    def __getitem__(self, index: Any) -> "Weights":
        return Weights(self._chart, self._select(index))

    def __setitem__(self, index: Any, value: "Weights | int") -> None:
        if not self._assignable:
            raise TypeError("Assign only to an array from chart.new, with all its indices at once.")
        targets, value = self._select(index), self._chart._weights(value)
        if value.shape != targets.shape and (
            len(value.shape) > targets.ndim
            or any(
                a not in (1, b)
                for a, b in zip(value.shape[::-1], targets.shape[::-1], strict=False)
            )
        ):
            raise ValueError(
                f"Weights of shape {list(value.shape)} do not fit in {list(targets.shape)} cells "
                f"of {self._label}. Is a sum missing?"
            )
        self._chart._define(targets, value)

    def __mul__(self, other: "Weights | int") -> "Weights":
        first, second = self, self._chart._weights(other)
        if not first._run:
            first, second = second, first
        more = (second._slots(),) if second._run else second._factors  # This may change `first`.
        factors = first._factors + more
        while len(factors) > (1 if first._run else 3):
            factors = Weights(self._chart, *factors[:3])._slots(), *factors[3:]
        return Weights(self._chart, *factors, run=first._run, shape=first.shape)

    def _pair(self) -> tuple[Any, ...]:
        return self._factors if len(self._factors) == 2 else (self._slots(), _ONE)

    def __add__(self, other: "Weights | int") -> "Weights":
        """Record the sum as a dot product of length 2, since any two slots are evenly spaced."""
        other = self._chart._weights(other)
        shape, (a, b), (c, d) = _joint(self.shape, other.shape), self._pair(), other._pair()
        return Weights(self._chart, run=(a, c - a, b, d - b, 2), shape=shape)

    __rmul__, __radd__ = __mul__, __add__

    def sum(self, axis: int | tuple[int, ...] | None = None) -> "Weights":
        chart, rank = self._chart, len(self.shape)
        axes = list(range(rank) if axis is None else np.atleast_1d(axis))
        if not all(-rank <= x < rank for x in axes):
            raise ValueError(f"Weights of shape {list(self.shape)} have no axis {axis}.")
        axes = [x % rank for x in axes]
        kept = [x for x in range(rank) if x not in axes]
        shape, summed = tuple(self.shape[x] for x in kept), tuple(self.shape[x] for x in axes)
        if not (count := math.prod(summed)):
            return Weights(chart, np.full(shape, _ZERO)[()])
        fixed, moving = [], []
        for x in (self._slots(),) if self._run else self._factors:
            x = np.asarray(x)[(None,) * (rank - x.ndim) + (...,)].transpose(*kept, *axes)
            own = x.shape[: len(kept)]
            if math.prod(x.shape[len(kept) :]) == 1:
                fixed.append(x.reshape(own)[()])
            else:
                x = x if x.shape == own + summed else np.broadcast_to(x, own + summed).copy()
                moving.append(x.reshape(*own, count))
        if not moving:
            return Weights(chart, *fixed)
        if len(moving) > 2:
            moving = [Weights(chart, *moving[:2])._copy(), moving[2]]
        runs: Any = [_run(x) or _run(Weights(chart, x)._copy()) for x in moving] + [(ONE, 0)]
        own = _joint(moving[0].shape, moving[-1].shape)[:-1]
        total = Weights(chart, run=(*runs[0], *runs[1], count), shape=own)
        return total * Weights(chart, *fixed) if fixed else total
