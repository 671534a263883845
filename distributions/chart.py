"""Symbolic arrays that record a recurrence's sums and products as rules for the kernels."""

import math
import operator
from bisect import bisect
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
from numpy import ndarray
from torch import Tensor

from . import _memory
from ._kernels.program import NOWHERE, ONE, ZERO

_Run = tuple[Any, Any, Any, Any, Any]  # a dot product: (left, stride, right, stride, count)
_BYTES_A_SLOT = 500  # in the kernels' chart and in the program


class Chart:
    """The dynamic-programming chart of a ``RecurrenceCRF``, as in ``chart.new("alpha", N, C)``."""

    def __init__(self) -> None:
        self._size, self._named = NOWHERE + 1, list[Weights]()
        self._single, self._many = list[tuple[int, ...]](), list[ndarray]()

    def new(self, name: str, *sizes: int | Sequence[int]) -> "Weights":
        """Return a new array of unassigned cells. Error messages refer to it by ``name``."""
        shape = tuple(map(operator.index, np.array(sizes).ravel()))
        array = Weights(self, (self._slots(shape),), name=name)
        array._assigned = np.zeros(shape, bool)
        self._named.append(array)
        return array

    def _slots(self, shape: tuple[int, ...]) -> Any:
        first, self._size = self._size, self._size + math.prod(shape)
        if not shape:
            return np.int64(first)
        _memory.require(_BYTES_A_SLOT * self._size, "This recurrence")
        return np.arange(first, self._size).reshape(shape)

    def _define(self, targets: Any, weights: "Weights") -> None:
        if weights._run:
            rule = targets, *(weights._factors or (ONE,)), *weights._run
        else:
            weight, left, right, *_ = *weights._factors, ONE, ONE
            rule = targets, weight, left, 0, right, 0, 1
        if targets.shape:
            self._many.append(np.stack(np.broadcast_arrays(*rule), -1).reshape(-1, len(rule)))
        else:
            self._single.append(tuple(map(int, rule)))

    def _rules(self) -> ndarray:
        return np.concatenate([np.array(self._single, np.int64).reshape(-1, 7), *self._many])

    def _weights(self, given: Any) -> "Weights":
        if isinstance(given, Weights) and given._chart is self:
            return given
        if isinstance(given, (int, float, np.integer, np.bool_)) and given in (0, 1):
            return Weights(self, (np.int64(ONE if given else ZERO),))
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


class Weights:
    """An array of weights in a recurrence. A table's weights are the exponentials of its scores.

    Indexing and broadcasting follow NumPy, except that negative indices are errors. ``*`` combines
    the parts of a structure, and ``+`` and ``sum`` add up alternatives. The only constants are 0
    and 1. Each cell of an array from ``Chart.new`` is assigned at most once, before or after use.
    """

    __array_ufunc__ = None

    def __init__(
        self, chart: Chart, factors: tuple[Any, ...], run: _Run | None = None, name: str = ""
    ) -> None:
        """Represent a product of at most three factors, or at most one times a dot product."""
        self._chart, self._factors, self._run, self._label = chart, factors, run, name
        self._assigned: ndarray | None = None
        shapes = [np.shape(x) for x in (*factors, *(run or ()))]
        try:
            self.shape = shapes[0] if len(set(shapes)) == 1 else np.broadcast_shapes(*shapes)
        except ValueError:
            found = " and ".join(str(list(shape)) for shape in dict.fromkeys(shapes) if shape)
            raise ValueError(f"Weights of shapes {found} do not broadcast.") from None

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
        name = self._label or "An array"
        index = index if isinstance(index, tuple) else (index,)
        index = tuple(x.numpy(force=True) if isinstance(x, Tensor) else x for x in index)
        for part in index:
            for bound in (part.start, part.stop) if isinstance(part, slice) else (part,):
                if bound is None or bound is ...:
                    continue
                if bound < 0 if isinstance(bound, int) else (np.asarray(bound) < 0).any():
                    raise IndexError(
                        f"{name} has the negative index {bound}, which would count from the end. "
                        "Give the edge a case of its own."
                    )
        try:
            return self._slots()[index]
        except IndexError as error:
            raise IndexError(f"{name} has shape {list(self.shape)}: {error}.") from None

    def __getitem__(self, index: Any) -> "Weights":
        return Weights(self._chart, (self._select(index),))

    def __setitem__(self, index: Any, value: "Weights | int") -> None:
        if self._assigned is None:
            raise TypeError("Assign only to an array from chart.new, with all its indices at once.")
        targets, value = self._select(index), self._chart._weights(value)
        places = targets - self._factors[0].flat[0] if targets.size else targets
        twice = self._assigned.flat[places]
        if targets.shape:
            twice = twice | (np.bincount(places.ravel())[places] > 1)
        if twice.any():
            raise ValueError(
                f"{self._chart._name(np.ravel(targets)[twice.argmax()])} is assigned twice. Write "
                "all its alternatives in one sum."
            )
        sizes = zip(value.shape[::-1], targets.shape[::-1], strict=False)
        if len(value.shape) > targets.ndim or any(size not in (1, room) for size, room in sizes):
            raise ValueError(
                f"Weights of shape {list(value.shape)} do not fit in {list(targets.shape)} cells "
                f"of {self._label}. Is a sum missing?"
            )
        self._assigned.flat[places] = True
        self._chart._define(targets, value)

    def __mul__(self, other: "Weights | int") -> "Weights":
        first, second = self, self._chart._weights(other)
        if not first._run:
            first, second = second, first
        factors = first._factors + ((second._slots(),) if second._run else second._factors)
        while len(factors) > (1 if first._run else 3):
            factors = Weights(self._chart, factors[:3])._slots(), *factors[3:]
        return Weights(self._chart, factors, first._run)

    def __add__(self, other: "Weights | int") -> "Weights":
        """Record the sum as a dot product of length 2, since any two slots are evenly spaced."""
        terms = self, self._chart._weights(other)
        (a, b), (c, d) = (
            x._factors if len(x._factors) == 2 and not x._run else (x._slots(), np.int64(ONE))
            for x in terms
        )
        Weights(self._chart, (a, b, c, d))  # Raises if the shapes do not broadcast.
        return Weights(self._chart, (), (a, c - a, b, d - b, 2))

    __rmul__, __radd__ = __mul__, __add__

    def sum(self, axis: int | tuple[int, ...] | None = None) -> "Weights":
        chart, rank = self._chart, len(self.shape)
        factors = [self._slots()] if self._run else list(self._factors)
        if rank != 1 or axis is not None or any(x.shape != self.shape for x in factors):
            axes = np.atleast_1d(range(rank) if axis is None else axis).astype(int).tolist()
            if not all(-rank <= x < rank for x in axes):
                raise ValueError(f"Weights of shape {list(self.shape)} have no axis {axis}.")
            ends, count = range(rank - len(axes), rank), math.prod(self.shape[x] for x in axes)
            factors = [np.moveaxis(np.broadcast_to(x, self.shape), axes, ends) for x in factors]
            factors = [x.reshape(*x.shape[: ends.start], count) for x in factors]
        *shape, count = factors[0].shape
        if not count:
            return Weights(chart, (np.full(shape, ZERO)[()],))
        steps = [x[..., 1:] - x[..., :-1] for x in factors]
        moves = [bool(step.any()) for step in steps]
        moving = [x for x, own in zip(factors, moves, strict=True) if own]
        if len(moving) > 2 or any((step != step[..., :1]).any() for step in steps):
            moving = [Weights(chart, tuple(moving))._copy()]  # Runs are evenly spaced.
        runs = [(x[..., 0], x[..., 1] - x[..., 0]) for x in moving] + [(np.full(shape, ONE), 0)] * 2
        total = Weights(chart, (), (*runs[0], *runs[1], count))
        fixed = tuple(x[..., 0][()] for x, own in zip(factors, moves, strict=True) if not own)
        return total * Weights(chart, fixed) if fixed else total
