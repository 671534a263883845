import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import compress
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Size, Tensor

from . import _memory
from ._kernels import decoding, derivatives, k_best
from ._kernels.chart import PLANES
from ._kernels.lanes import LANES
from ._kernels.program import CHAIN, ELIMINATION, NONE, TABLES, TREE, Program
from ._kernels.rows import Tables, Workspace
from ._structures import Scores
from ._threads import in_threads

_NONE, _NARROW_NONE = np.empty((0, 0)), np.empty((0, 0), np.float32)
_NO_NARROW = Tables((_NARROW_NONE,) * TABLES, np.zeros((TABLES, 0), np.int64))
_TERMS_A_THREAD = 60_000  # Less work than this does not repay waking a thread.
_CACHED_ROWS = 1024
_BYTES_A_SLOT = 8 * LANES * PLANES


def array(tensor: Tensor, dtype: Any = np.float64) -> ndarray:
    return np.asarray(tensor.numpy(force=True), dtype, order="C")


def flat_lengths(scores: Scores) -> ndarray:
    lengths = scores.lengths
    lengths = lengths if lengths.shape == scores.shape else lengths.expand(scores.shape)
    return array(lengths, np.int64).reshape(-1)


def new_seed() -> int:
    return int(torch.randint(2**62, (), device="cpu"))


def share_rows(task: Callable[[ndarray], Any], lengths: ndarray, terms: float) -> list[Any]:
    """Call ``task`` on each thread's rows, longest first. A SIMD group costs about ``terms``."""
    order, groups = (-lengths).argsort(kind="stable"), -(-len(lengths) // LANES)
    threads = int(min(torch.get_num_threads(), groups, groups * terms / _TERMS_A_THREAD))
    if threads < 2:
        return [task(order)]
    turns = np.arange(len(order)) // LANES % threads
    return in_threads(lambda index: task(order[turns == index]), threads)


def _tables(arrays: Sequence[ndarray], owners: ndarray) -> Tables:
    return Tables((*arrays, *[_NONE] * (TABLES - len(arrays))), owners)


@lru_cache(256)
def _owners(batch_shapes: tuple[Size, ...], shape: Size) -> ndarray:
    """For each table and row of the batch, its row in the table with flattened batch axes."""
    owners = np.zeros((TABLES, *shape), np.int64)
    for table, own in enumerate(batch_shapes):
        owners[table] = np.arange(math.prod(own)).reshape(own)
    return owners.reshape(TABLES, -1)


class Launch:
    """One call to the kernels. It converts the scores, checks memory and splits rows by thread."""

    def __init__(self, scores: Scores, result_bytes: float) -> None:
        self.scores, self.structure = scores, scores.structure
        self.rows, self.sizes = math.prod(scores.shape), self.structure.sizes
        threads = min(torch.get_num_threads(), -(-self.rows // LANES))
        work = self.structure.slots * (_BYTES_A_SLOT * threads + 100)
        inputs = 8 * sum(map(Tensor.numel, scores.tables)) + 64 * self.rows
        self.reserved = result_bytes + work + inputs
        _memory.require(self.reserved, scores)
        self.program: Program = self.structure.program()
        self.lengths, self.totals = flat_lengths(scores), np.empty(self.rows)
        self.owners = self._owners(tuple(map(scores.batch_shape, range(len(self.sizes)))))
        self.tables = _tables(self._flat(scores.tables), self.owners)

    def _owners(self, batch_shapes: tuple[Size, ...]) -> ndarray:
        find = _owners if self.rows <= _CACHED_ROWS else _owners.__wrapped__
        return find(batch_shapes, self.scores.shape)

    def _flat(self, tensors: Sequence[Tensor | None]) -> list[ndarray]:
        pairs = zip(tensors, self.sizes, strict=False)
        return [_NONE if tensor is None else array(tensor).reshape(-1, n) for tensor, n in pairs]

    def _by_row(self) -> ndarray:
        return self._owners((self.scores.shape,) * TABLES)

    def _run(self, kernel: Any, order: ndarray, *arguments: Any, quick: bool = True) -> None:
        slots, kind = len(self.program.origins), self.program.quick if quick else NONE
        arguments += tuple(kind == own or None for own in (CHAIN, TREE, ELIMINATION))
        space = np.empty(PLANES * slots * LANES + LANES)
        skip = -space.__array_interface__["data"][0] // 8 % LANES  # Aligns the vectors.
        chart = space[skip : skip - LANES].reshape(PLANES, slots, LANES)
        work = Workspace(chart, np.empty((TABLES, LANES), bool))
        kernel(self.program, self.tables, self.lengths, order, work, self.totals, *arguments)

    def expectations(
        self, wanted: Sequence[bool], soft: bool, wide: bool
    ) -> tuple[ndarray, tuple[ndarray, ...]]:
        """log Z, and the wanted tables' expected counts ``[B, cells]``, in float64 if ``wide``."""
        none, owners = (_NONE if wide else _NARROW_NONE), self._by_row()
        counts: list[ndarray] = [none] * TABLES
        for table in compress(range(TABLES), wanted):
            counts[table] = np.zeros((self.rows, self.sizes[table]), none.dtype)
        self.counts = tuple(counts)
        out = Tables(self.counts if wide else (_NONE,) * TABLES, owners)
        narrow = _NO_NARROW if wide else Tables(self.counts, owners)
        options = int(any(wanted)), soft, np.ones(self.rows), out, out, narrow
        share_rows(
            lambda order: self._run(derivatives.differentiate, order, *options),
            self.lengths,
            self.structure.terms,
        )
        return self.totals, self.counts

    def weigh(self, grad_totals: Tensor) -> list[Tensor | None]:
        """Multiply the counts stored by ``expectations`` by the incoming gradient of log Z."""
        pairs = zip(self.tables.arrays, self.counts, strict=True)
        arrays = tuple(np.zeros(t.shape, c.dtype) if c.shape != (0, 0) else c for t, c in pairs)
        weights = array(grad_totals, arrays[0].dtype).reshape(-1)
        derivatives.weigh(self.counts, weights, Tables(arrays, self.owners))
        return [
            torch.from_numpy(out.reshape(tensor.shape)) if out.shape != (0, 0) else None
            for out, tensor in zip(arrays, self.scores.tables, strict=False)
        ]

    def gradients(
        self,
        wanted: Sequence[bool],
        soft: bool,
        grad_totals: Tensor | None,
        grad_counts: Sequence[Tensor | None],
    ) -> list[Tensor | None]:
        """Backpropagate gradients of the results of ``expectations`` to the wanted tables."""
        weights = np.zeros(self.rows) if grad_totals is None else array(grad_totals).reshape(-1)
        directions = _tables(self._flat(grad_counts), self._by_row())
        depth = 1 if all(on is None for on in grad_counts) else 2
        whole = [
            np.zeros(table.shape) if on else _NONE
            for table, on in zip(self.tables.arrays, wanted, strict=False)
        ]

        def task(order: ndarray) -> list[ndarray]:
            # Where rows share a table, each thread adds to a copy of its own.
            mine = [np.zeros(out.shape) if len(out) < self.rows else out for out in whole]
            options = depth, soft, weights, directions, _tables(mine, self.owners), _NO_NARROW
            self._run(derivatives.differentiate, order, *options)
            return mine

        for parts in share_rows(task, self.lengths, self.structure.terms):
            for out, part in zip(whole, parts, strict=True):
                if part is not out:
                    out += part
        return [
            torch.from_numpy(out.reshape(table.shape)) if on else None
            for out, table, on in zip(whole, self.scores.tables, wanted, strict=True)
        ]

    def _choices(self, count: int) -> tuple[int, ndarray]:
        return self.structure.options, np.full((count, self.rows, self.structure.lines), -1)

    def decode(self, count: int, seed: int) -> tuple[Tensor, Tensor]:
        """Totals and choices ``[count, B, lines]``: samples, or for ``seed`` < 0 the best."""
        options, choices = self._choices(count)

        def task(order: ndarray) -> None:
            stack = np.empty(2 * len(self.program.rules) + 4, np.int64)  # Two wait for each rule.
            self._run(decoding.decode, order, seed, stack, options, choices, quick=seed >= 0)

        share_rows(task, self.lengths, self.structure.terms + count * 8 * self.structure.width)
        return torch.from_numpy(self.totals).view(self.scores.shape), torch.from_numpy(choices)

    def k_best(self, k: int) -> tuple[Tensor, Tensor]:
        """How many of the ``k`` best exist in each row, and their choices ``[k, B, lines]``."""
        room = k_best.capacities(self.program, k)
        size = self.reserved + 24 * room.sum() * torch.get_num_threads()
        _memory.require(size, f"Listing {k:,} structures", advice="ask for fewer")
        starts = np.concatenate([[0], room.astype(np.int64).cumsum()])
        (options, choices), found = self._choices(k), np.empty(self.rows, np.int64)
        given = self.program, self.tables, self.lengths
        share_rows(
            lambda order: k_best.k_best(*given, order, starts, options, choices, found),
            self.lengths,
            10 * (self.structure.terms + room.sum()),
        )
        return torch.from_numpy(found), torch.from_numpy(choices)
