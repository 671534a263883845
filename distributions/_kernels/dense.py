"""Matrices and vectors of plain floats in a chart, for the quick passes."""

from typing import Any

from numpy import ndarray

from .chart import LOG, LOWEST, TOP, add, maximum, set_plain
from .jit import inline, routine
from .lanes import load, load_one, spread, store


@inline
def at(chart: ndarray, plane: int, slot: int) -> int:
    """A slot of any plane, counted from the start of plane 0."""
    return plane * chart.shape[1] + slot


@routine
def add_product(chart: ndarray, out: Any, vector: Any, matrix: Any, rows: int, count: int) -> None:
    """out[r] += sum_k vector[k] * matrix[r, k].

    The vectors are (first, step), and the matrix is (first, r's step, k's step).
    A negative first cell means a packed matrix: one float a cell, from that far into the chart.
    """
    for row in range(0, rows, 4):
        last = rows - 1 - row  # Four rows share each load; any that are left over repeat the last.
        b, c, d = min(1, last) * matrix[1], min(2, last) * matrix[1], min(3, last) * matrix[1]
        cell, along = abs(matrix[0]) + row * matrix[1], vector[0]
        w = x = y = z = spread(0.0)
        if matrix[0] < 0:
            for _ in range(count):
                factor = load(chart, 0, along)
                w, x = w + factor * load_one(chart, cell), x + factor * load_one(chart, cell + b)
                y += factor * load_one(chart, cell + c)
                z += factor * load_one(chart, cell + d)
                cell, along = cell + matrix[2], along + vector[1]
        else:
            for _ in range(count):
                factor = load(chart, 0, along)
                w, x = w + factor * load(chart, 0, cell), x + factor * load(chart, 0, cell + b)
                y, z = y + factor * load(chart, 0, cell + c), z + factor * load(chart, 0, cell + d)
                cell, along = cell + matrix[2], along + vector[1]
        place = out[0] + row * out[1]
        add(chart, 0, place, w)
        if last > 0:
            add(chart, 0, place + out[1], x)
        if last > 1:
            add(chart, 0, place + 2 * out[1], y)
        if last > 2:
            add(chart, 0, place + 3 * out[1], z)


@routine
def rescale(chart: ndarray, first: int, count: int) -> None:
    """Set a run's PLAIN, with its largest score taken out and kept in its first slot's TOP."""
    top = spread(LOWEST)
    for slot in range(first, first + count):
        top = maximum(load(chart, LOG, slot), top)
    for slot in range(first, first + count):
        set_plain(chart, slot, top)
    store(chart, TOP, first, top)
