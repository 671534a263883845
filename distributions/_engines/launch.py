"""Calls to the compiled kernels: converting scores, checking memory and sharing out rows."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Size, Tensor

from .. import _memory
from .._kernels import decoding, derivatives, k_best
from .._kernels.chart import PLANES
from .._kernels.lanes import LANES
from .._kernels.rows import Tables
from .._structure import Kernel, Scores
from .base import Found, Gradients, Pass
from .lowering import program
from .threads import in_threads, share_rows, split_rows

_WIDE, _NARROW = np.empty(0), np.empty(0, np.float32)
_CACHED_ROWS = 1024
_ROOMS, _MOST_KEPT = list[ndarray](), 2**28  # charts between calls, and their bytes
_SMALL = 2**20  # bytes that are not worth checking, or cells that are not worth saving


def array(tensor: Tensor, dtype: Any = np.float64) -> ndarray:
    return np.asarray(tensor.numpy(force=True), dtype, order="C")


def new_seed() -> int:
    return int(torch.randint(2**62, (), device="cpu"))


def workspace(planes: int, slots: int) -> tuple[ndarray, ndarray]:
    """A chart that may hold anything, and its room. Fresh memory is slow, so rooms are reused."""
    size = planes * slots * LANES
    try:
        room = _ROOMS.pop()
    except IndexError:
        room = _WIDE
    if len(room) < size:
        room = np.empty(size + LANES)
        room = room[-room.__array_interface__["data"][0] // 8 % LANES :]  # Aligns the vectors.
    return room[:size].reshape(planes, slots, LANES), room


class _Layout(NamedTuple):
    """Some of the tables, end to end."""

    starts: ndarray  # as in `Tables`
    parts: list[tuple[slice, Size] | None]  # each one's place and shape
    size: int
    sizes: ndarray  # the cells of a row
    shared: bool  # whether rows share any

    def of(self, flat: ndarray) -> Tables:
        wide = flat.itemsize == 8
        return Tables(flat if wide else _WIDE, _NARROW if wide else flat, self.starts)

    def split(self, flat: ndarray) -> list[Any]:
        return [x and torch.from_numpy(flat[x[0]].reshape(x[1])) for x in self.parts]


def _layout(cells: Any, shapes: Any, shape: Size, present: tuple[bool, ...]) -> _Layout:
    """:param shapes: the tables' whole shapes, or None if they have each row's ``cells``."""
    starts, parts, first = np.full((len(cells), *shape), -1), list[Any](), 0
    sizes, shared = np.array([math.prod(own) for own in cells]), False
    for table, own in enumerate(shapes or [shape + own for own in cells]):
        if table < len(present) and present[table]:
            rows = own[: -len(cells[table])]
            starts[table] = first + sizes[table] * np.arange(rows.numel()).reshape(rows)
            parts.append((slice(first, first := first + own.numel()), own))
            shared |= rows != shape
        else:
            parts.append(None)
    return _Layout(starts.reshape(len(cells), -1), parts, first, sizes, shared)


_cached_layout = lru_cache(512)(_layout)


def _joined(tensors: Gradients) -> ndarray:
    parts = [x.numpy(force=True) for x in tensors if x is not None]
    return np.concatenate(parts, None) if len(parts) > 1 else parts[0].ravel()


class Launch:
    """One batch on one kernel, which is by default the general one."""

    def __init__(self, scores: Scores, kernel: Kernel | None = None) -> None:
        self.scores, self.rows, structure = scores, scores.shape.numel(), scores.structure
        self.shapes = tuple([table.shape for table in scores.tables])
        self.reserved: float = 8 * sum(map(Size.numel, self.shapes)) + 64 * self.rows
        if kernel is None:
            self._reserve(8 * LANES * structure.cells)  # Refuse before the slow work of tracing.
            found, terms = program(structure), structure.graph.terms
            kernel = Kernel(derivatives.differentiate, found, PLANES, len(found.origins), terms)
        threads, self.kernel = min(torch.get_num_threads(), -(-self.rows // LANES)), kernel
        self._reserve(8 * LANES * kernel.planes * kernel.slots * threads)
        self.lengths, self.totals = array(scores.flat_lengths(), np.int64), np.empty(self.rows)
        self.tables = self._layout(False, (True,) * len(self.shapes)).of(_joined(scores.tables))

    @property
    def stands(self) -> bool:
        return not (self.rows and math.isnan(self.totals[self.totals.argmax()]))  # It finds NaN.

    def _reserve(self, size: float) -> None:
        self.reserved += size
        if self.reserved > _SMALL:
            _memory.require(self.reserved, self.scores)

    def _layout(self, by_row: bool, present: Sequence[bool]) -> _Layout:
        find, scores = _cached_layout if self.rows <= _CACHED_ROWS else _layout, self.scores
        return find(
            scores.structure.shapes, None if by_row else self.shapes, scores.shape, tuple(present)
        )

    def _run(self, function: Any, order: ndarray, *arguments: Any) -> None:
        _, layout, planes, slots, _ = self.kernel
        (chart, room), marks = workspace(planes, slots), np.empty((2, slots), bool)
        function(layout, self.tables, self.lengths, order, chart, marks, self.totals, *arguments)
        if room.nbytes * (len(_ROOMS) + 1) <= _MOST_KEPT:
            _ROOMS.append(room)

    def _differentiate(self, layout: _Layout, dtype: Any, *options: Any) -> ndarray:
        orders, function = split_rows(self.lengths, self.kernel.terms), self.kernel.function
        copies = len(orders) if layout.shared else 1  # Threads that share a table each have a copy.
        self._reserve(16 * copies * layout.size)
        out = np.zeros((copies, layout.size), dtype)
        in_threads(
            lambda i: self._run(function, orders[i], *options, layout.of(out[i % copies])),
            len(orders),
        )
        return out.sum(0) if copies > 1 else out[0]

    def first(self, kept: int, soft: bool, wanted: Sequence[bool]) -> Pass:
        """See ``Engine``. The gradient is found at once, unless a copy for each row would be much
        larger than the scores. In that case the backward pass runs the kernel again."""
        scores, narrow = self.scores, len(self.tables.narrow)
        each = self._layout(True, (True,) * kept or wanted)
        late = not kept and each.size > max(4 * (narrow + len(self.tables.wide)), _SMALL)
        each = self._layout(True, ()) if late else each
        options = int(each.size > 0), soft, np.ones(self.rows), self.tables
        counts = self._differentiate(
            each, np.float32 if narrow and not kept else np.float64, *options
        )

        def backward(weights: Tensor) -> Gradients:
            if late:
                return self.second(soft, wanted, weights, ())
            own = self._layout(False, wanted)
            out, given = np.zeros(own.size, counts.dtype), np.array(weights.numpy(), np.float64)
            derivatives.weigh(each.of(counts), given.reshape(-1), each.sizes, own.of(out))
            return own.split(out)

        total = self.totals.astype(np.float64 if scores.dtype == torch.float64 else np.float32)
        return (
            torch.from_numpy(total.reshape(scores.shape)),
            each.split(counts)[:kept] if kept else [],
            backward,
        )

    def second(
        self, soft: bool, wanted: Sequence[bool], total: Tensor, counts: Gradients
    ) -> Gradients:
        own, weights = self._layout(False, wanted), np.array(total.numpy(), np.float64).reshape(-1)
        present = [x is not None for x in counts]
        directions = self._layout(True, present).of(_joined(counts)) if counts else self.tables
        return own.split(
            self._differentiate(own, np.float64, 1 + bool(counts), soft, weights, directions)
        )

    def _choices(self, count: int) -> tuple[int, ndarray]:
        structure = self.scores.structure
        self._reserve(8 * count * self.rows * structure.lines)
        return structure.options, np.full((count, self.rows, structure.lines), -1)

    def decode(self, count: int, seed: int) -> Found:
        """Totals and choices: samples, or for ``seed`` < 0 the best."""
        options, choices = self._choices(count)

        def task(order: ndarray) -> None:
            stack = np.empty(
                2 * len(self.kernel.layout.rules) + 4, np.int64
            )  # Two wait for a rule.
            self._run(decoding.decode, order, seed, stack, options, choices)

        share_rows(task, self.lengths, self.kernel.terms + count * 8 * self.scores.structure.width)
        return torch.from_numpy(self.totals), torch.from_numpy(choices)

    def k_best(self, k: int) -> Found:
        room = k_best.capacities(self.kernel.layout, k)
        size = self.reserved + 24 * room.sum() * torch.get_num_threads()
        _memory.require(size, f"Listing {k:,} structures", advice="ask for fewer")
        starts = np.concatenate([[0], room.astype(np.int64).cumsum()])
        (options, choices), found = self._choices(k), np.empty(self.rows, np.int64)
        given = self.kernel.layout, self.tables, self.lengths
        share_rows(
            lambda order: k_best.k_best(*given, order, starts, options, choices, found),
            self.lengths,
            10 * (self.kernel.terms + room.sum()),
        )
        return torch.from_numpy(found), torch.from_numpy(choices)
