"""Calls to the compiled kernels: converting scores, checking memory and splitting rows by thread."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, compress
from typing import Any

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
from .base import Found, Gradients, Pass, counted
from .lowering import program
from .threads import in_threads, share_rows, split_rows

_WIDE, _NARROW = np.empty(0), np.empty(0, np.float32)
_CACHED_ROWS = 1024
_SMALL = 2**20  # cells


def array(tensor: Tensor, dtype: Any = np.float64) -> ndarray:
    return np.asarray(tensor.numpy(force=True), dtype, order="C")


def new_seed() -> int:
    return int(torch.randint(2**62, (), device="cpu"))


def workspace(planes: int, slots: int) -> tuple[ndarray, ndarray]:
    """An empty chart, and room for its marks."""
    space = np.empty(planes * slots * LANES + LANES)
    skip = -space.__array_interface__["data"][0] // 8 % LANES  # Aligns the vectors.
    return space[skip : skip - LANES].reshape(planes, slots, LANES), np.empty((2, slots), bool)


@lru_cache(256)
def _starts(owns: tuple[Size | None, ...], sizes: tuple[int, ...], shape: Size) -> ndarray:
    """Where each row's cells begin, in tables with these batch shapes that lie end to end."""
    starts, first = np.full((len(owns), *shape), -1), 0
    for table, (own, size) in enumerate(zip(owns, sizes, strict=True)):
        if own is not None:
            starts[table] = first + size * np.arange(own.numel()).reshape(own)
            first += size * own.numel()
    return starts.reshape(len(owns), -1)


def _tables(flat: ndarray, starts: ndarray) -> Tables:
    return Tables(flat, _NARROW, starts) if flat.itemsize == 8 else Tables(_WIDE, flat, starts)


class Launch:
    """One batch on one kernel, which is by default the general one."""

    def __init__(self, scores: Scores, kernel: Kernel | None = None) -> None:
        self.scores, self.rows, structure = scores, math.prod(scores.shape), scores.structure
        self.reserved = 8 * sum(map(Tensor.numel, scores.tables)) + 64 * self.rows
        if kernel is None:
            self._reserve(8 * LANES * structure.cells)  # Refuse before the slow work of tracing.
            found, terms = program(structure), structure.graph.terms
            kernel = Kernel(derivatives.differentiate, found, PLANES, len(found.origins), terms)
        threads, self.kernel = min(torch.get_num_threads(), -(-self.rows // LANES)), kernel
        self._reserve(8 * LANES * kernel.planes * kernel.slots * threads)
        self.lengths, self.totals = array(scores.flat_lengths(), np.int64), np.empty(self.rows)
        self.owns = tuple(map(scores.batch_shape, range(len(scores.tables))))
        self.tables = self._joined(scores.tables, self.owns)

    @property
    def stands(self) -> bool:
        return not math.isnan(self.totals.max(initial=0.0))

    def _reserve(self, size: float) -> None:
        self.reserved += size
        _memory.require(self.reserved, self.scores)

    def _starts(self, owns: Sequence[Size | None], present: Sequence[Any]) -> ndarray:
        find = _starts if self.rows <= _CACHED_ROWS else _starts.__wrapped__
        kept = [own if on else None for own, on in zip(owns, present, strict=False)]
        sizes = tuple(self.scores.structure.sizes)
        return find((*kept, *[None] * (len(sizes) - len(kept))), sizes, self.scores.shape)

    def _joined(self, tensors: Gradients, owns: Sequence[Size]) -> Tables:
        parts = [array(x, None).ravel() for x in tensors if x is not None]
        flat = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return _tables(flat, self._starts(owns, [x is not None for x in tensors]))

    def _run(self, function: Any, order: ndarray, *arguments: Any) -> None:
        _, layout, planes, slots, _ = self.kernel
        room = workspace(planes, slots)
        function(layout, self.tables, self.lengths, order, *room, self.totals, *arguments)

    def _differentiate(
        self,
        wanted: Sequence[bool],
        owns: Sequence[Size],
        dtype: Any,
        *options: Any,
    ) -> list[ndarray | None]:
        """Return the ``wanted`` tables' results, summed to the batch shapes ``owns``."""
        sizes = self.scores.structure.sizes
        counts = [on * own.numel() * n for on, own, n in zip(wanted, owns, sizes, strict=False)]
        orders = split_rows(self.lengths, self.kernel.terms)
        shared = any(own != self.scores.shape for own in compress(owns, wanted))
        copies = len(orders) if shared else 1  # Threads that share a table each add to their own.
        self._reserve(16 * copies * sum(counts))
        out, starts = np.zeros((copies, sum(counts)), dtype), self._starts(owns, wanted)

        def task(i: int) -> None:
            self._run(self.kernel.function, orders[i], *options, _tables(out[i % copies], starts))

        in_threads(task, len(orders))
        flat = out.sum(0) if copies > 1 else out[0]
        parts = zip(wanted, owns, sizes, accumulate(counts), counts, strict=False)
        return [
            flat[end - n : end].reshape(own.numel(), size) if on else None
            for on, own, size, end, n in parts
        ]

    def first(self, kept: int, soft: bool, wanted: Sequence[bool]) -> Pass:
        """See ``Engine``. The gradient is found at once, unless a copy for each row would be much
        larger than the scores. In that case the backward pass runs the kernel again."""
        scores, count = self.scores, len(self.owns)
        room = max(4 * sum(map(Tensor.numel, scores.tables)), _SMALL)
        late = any(wanted) and self.rows * sum(compress(scores.structure.sizes, wanted)) > room
        each = wanted if any(wanted) and not late else [i < kept for i in range(count)]
        dtype = np.float64 if kept or len(self.tables.wide) else np.float32
        options = int(any(each)), soft, np.ones(self.rows), self.tables
        found = self._differentiate(each, [scores.shape] * count, dtype, *options)
        counts = [None if x is None else torch.from_numpy(x) for x in found]
        total, parts, backward = counted(scores, torch.from_numpy(self.totals.copy()), counts, kept)
        return total, parts, (lambda on: self.second(soft, wanted, on, ())) if late else backward

    def second(
        self, soft: bool, wanted: Sequence[bool], total: Tensor, counts: Gradients
    ) -> Gradients:
        directions = (
            self._joined(counts, [self.scores.shape] * len(counts)) if counts else self.tables
        )
        options = 1 + bool(counts), soft, array(total).reshape(-1).copy(), directions
        found = zip(
            self._differentiate(wanted, self.owns, np.float64, *options),
            self.scores.tables,
            strict=True,
        )
        return [None if x is None else torch.from_numpy(x).view(table.shape) for x, table in found]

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
