"""Matrices and vectors of plain floats in a chart, for the quick passes."""

from typing import Any

from numpy import ndarray

from .chart import LOG, LOWEST, TOP, add, maximum, set_plain
from .jit import inline, routine
from .lanes import LANES, load, load_one, pick, put, spread, store


@inline
def at(chart: ndarray, plane: int, slot: int) -> int:
    """A slot of any plane, counted from the start of plane 0."""
    return plane * chart.shape[1] + slot


@inline
def _step(chart: ndarray, sums: Any, factor: Any, cell: int, offsets: Any) -> Any:
    """Add one term to each of four sums."""
    w, x = load(chart, 0, cell + offsets[0]), load(chart, 0, cell + offsets[1])
    y, z = load(chart, 0, cell + offsets[2]), load(chart, 0, cell + offsets[3])
    return sums[0] + factor * w, sums[1] + factor * x, sums[2] + factor * y, sums[3] + factor * z


@routine
def add_product(chart: ndarray, out: Any, vector: Any, matrix: Any, rows: int, count: int) -> None:
    """out[r] += sum_k vector[k] * matrix[r, k]. It is quickest where r's step is 1.

    The vectors are (first, step), and the matrix is (first, r's step, k's step).
    """
    (first, down, along), row, zero = matrix, 0, spread(0.0)
    while row < rows:
        cell, place, last = first + row * down, out[0] + row * out[1], rows - 1 - row
        low = high = zero, zero, zero, zero
        if down == 1 and last >= 7:  # Eight sums keep the processor busy.
            for k in range(count):
                factor = load(chart, 0, vector[0] + k * vector[1])
                low = _step(chart, low, factor, cell + k * along, (0, 1, 2, 3))
                high = _step(chart, high, factor, cell + k * along, (4, 5, 6, 7))
            for i in range(4):
                add(chart, 0, place + (i + 4) * out[1], high[i])
            row += 4
        else:  # Rows that are left over repeat the last.
            offsets = 0, min(1, last) * down, min(2, last) * down, min(3, last) * down
            for k in range(count):
                factor = load(chart, 0, vector[0] + k * vector[1])
                low = _step(chart, low, factor, cell + k * along, offsets)
        for i in range(4):
            if i <= last:
                add(chart, 0, place + i * out[1], low[i])
        row += 4


@routine
def pack(chart: ndarray, out: int, matrix: Any, size: int) -> None:
    """Keep one lane of a square matrix, in a quarter of the room, for ``add_packed_product``."""
    first, down, along = matrix
    for r in range((size + 7) // 8 * 8):
        for k in range(size):
            weight = chart[0, first + r * down + k * along, 0] if r < size else 0.0
            chart[0, out + 2 * (r // 8 * size + k) + r % 8 // LANES, r % LANES] = weight


@inline
def _across(sums: Any, i: int) -> Any:
    first = put(put(sums[0], 0, pick(sums[0], i)), 1, pick(sums[1], i))
    return put(put(first, 2, pick(sums[2], i)), 3, pick(sums[3], i))


@routine
def add_packed_product(chart: ndarray, out: int, vector: int, matrix: int, size: int) -> None:
    """The same product, for a matrix that all lanes share. Here a sum's lanes are four rows."""
    for row in range(0, size, 8):
        zero = spread(0.0)
        low = high = zero, zero, zero, zero
        for k in range(size):
            a, b = load(chart, 0, matrix), load(chart, 0, matrix + 1)
            first, matrix = LANES * (vector + k), matrix + 2
            w, x = load_one(chart, first), load_one(chart, first + 1)
            y, z = load_one(chart, first + 2), load_one(chart, first + 3)
            low = low[0] + a * w, low[1] + a * x, low[2] + a * y, low[3] + a * z
            high = high[0] + b * w, high[1] + b * x, high[2] + b * y, high[3] + b * z
        for i in range(4):
            if row + i < size:
                add(chart, 0, out + row + i, _across(low, i))
            if row + i + 4 < size:
                add(chart, 0, out + row + i + 4, _across(high, i))


@routine
def rescale(chart: ndarray, first: int, count: int) -> None:
    """Set a run's PLAIN, with its largest score taken out and kept in its first slot's TOP."""
    top = spread(LOWEST)
    for slot in range(first, first + count):
        top = maximum(load(chart, LOG, slot), top)
    for slot in range(first, first + count):
        set_plain(chart, slot, top)
    store(chart, TOP, first, top)
