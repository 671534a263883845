"""Matrices and vectors of plain floats in a chart, for the hand-written kernels.

A vector is (first slot, step) and a matrix (first slot, row's step, column's step). Slots are
counted from the start of plane 0.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from .chart import add
from .jit import inline, routine
from .lanes import load, load_one, pick, spread, store
from .rows import lanes

_TERMS_AT_ONCE = 64  # so that what a product reads again is still in the nearest cache


@inline
def at(chart: ndarray, plane: int, slot: int) -> int:
    return plane * chart.shape[1] + slot


@inline
def clear(chart: ndarray, first: int, count: int) -> None:
    for slot in range(first, first + count):
        store(chart, 0, slot, spread(0.0))


@inline
def log(x: Any) -> Any:
    return lanes((np.log(pick(x, 0)), np.log(pick(x, 1)), np.log(pick(x, 2)), np.log(pick(x, 3))))


@inline
def _cell(chart: ndarray, packed: bool, cell: int) -> Any:
    return load_one(chart, cell) if packed else load(chart, 0, cell)


@inline
def _step(chart: ndarray, packed: bool, sums: Any, factor: Any, cell: int, offsets: Any) -> Any:
    """Add one term to each of four sums."""
    w, x = _cell(chart, packed, cell + offsets[0]), _cell(chart, packed, cell + offsets[1])
    y, z = _cell(chart, packed, cell + offsets[2]), _cell(chart, packed, cell + offsets[3])
    return sums[0] + factor * w, sums[1] + factor * x, sums[2] + factor * y, sums[3] + factor * z


@inline
def _product(
    chart: ndarray, packed: bool, out: Any, vector: Any, matrix: Any, rows: int, count: int
) -> None:
    (first, down, along), row, zero = matrix, 0, spread(0.0)
    while row < rows:
        cell, place, last = first + row * down, out[0] + row * out[1], rows - 1 - row
        low = high = zero, zero, zero, zero
        if down == 1 and last >= 7:  # Eight sums keep the processor busy.
            for k in range(count):
                factor = load(chart, 0, vector[0] + k * vector[1])
                low = _step(chart, packed, low, factor, cell + k * along, (0, 1, 2, 3))
                high = _step(chart, packed, high, factor, cell + k * along, (4, 5, 6, 7))
            for i in range(4):
                add(chart, 0, place + (i + 4) * out[1], high[i])
            row += 4
        else:  # Rows that are left over repeat the last.
            offsets = 0, min(1, last) * down, min(2, last) * down, min(3, last) * down
            for k in range(count):
                factor = load(chart, 0, vector[0] + k * vector[1])
                low = _step(chart, packed, low, factor, cell + k * along, offsets)
        for i in range(4):
            if i <= last:
                add(chart, 0, place + i * out[1], low[i])
        row += 4


@routine
def add_product(chart: ndarray, out: Any, vector: Any, matrix: Any, rows: int, count: int) -> None:
    """out[r] += sum_k vector[k] * matrix[r, k]. It is quickest where r's step is 1."""
    _product(chart, False, out, vector, matrix, rows, count)


@routine
def add_packed_product(chart: ndarray, out: int, vector: int, matrix: int, size: int) -> None:
    """The same for a square matrix [k, r] that all lanes share, and that lies in ``chart.flat``."""
    _product(chart, True, (out, 1), (vector, 1), (matrix, 1, size | 1), size, size)


@routine
def add_matrix(chart: ndarray, out: Any, left: Any, right: Any, sizes: Any) -> None:
    """out[i, j] += sum_k left[i, k] * right[k, j], where ``sizes`` counts i, j and k."""
    (rows, columns, count), zero = sizes, spread(0.0)
    for start in range(0, count, _TERMS_AT_ONCE):
        for j in range(0, columns, 4):
            last, across = columns - 1 - j, right[2]
            offsets = 0, min(1, last) * across, min(2, last) * across, min(3, last) * across
            for i in range(0, rows, 2):
                low = high = zero, zero, zero, zero
                cell, own = right[0] + start * right[1] + j * across, left[0] + i * left[1]
                own, below = own + start * left[2], left[1] * (i + 1 < rows)
                for _ in range(min(_TERMS_AT_ONCE, count - start)):
                    low = _step(chart, False, low, load(chart, 0, own), cell, offsets)
                    high = _step(chart, False, high, load(chart, 0, own + below), cell, offsets)
                    own, cell = own + left[2], cell + right[1]
                for c in range(4):
                    place = out[0] + i * out[1] + (j + c) * out[2]
                    if c <= last:
                        add(chart, 0, place, low[c])
                    if c <= last and i + 1 < rows:
                        add(chart, 0, place + out[1], high[c])
