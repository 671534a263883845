"""Non-projective trees: the elimination as matrix products in plain floats, for four rows at once.

Cell (i, h) of a matrix is the arc from word i to head h, and words go from last to first. In the
end, word k's row holds its weights over its pivot up to head k, and its column the weights of arcs
into it from earlier words. Each word's arcs are first scaled to add up to 1, so whatever underflows
changes Z by less than 1e-300, and the result stands if Z is far above that. Otherwise it is NaN.

A short row is filled with words that can attach only to its first.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from .chart import LOWEST, ROOM, add, fill, maximum, plain_exp, reciprocal
from .dense import add_product, at, log
from .jit import bare_kernel, inline, routine
from .lanes import LANES, if_above, load, pick, put, spread, store
from .rows import Tables, four, gather, group, lanes, scatter

# The arcs' weights, the factors, and the gradient of log Z by those; then the derivatives of all
# three along a direction. The last plane has three numbers for each word.
ARCS, PLAIN, MASS, SLOPES, TANGENT, CHANGE, WORDS = range(PLANES := 7)
SCALE, ON_PIVOT, RATE = range(3)


@inline
def _in_pivot(head: int, k: int, single_root: int) -> float:
    return 1.0 if head >= single_root or k == 0 else 0.0


@routine
def _add_detours(chart: ndarray, n: int, k: int, out: int, into: int, onward: int) -> None:
    """Add to word k's row and column the paths through each later word."""
    side, row, later = n + 1, k * (n + 1), (k + 1) * (n + 1)
    vector, matrix = (into + row + k + 2, 1), (onward + later, 1, side)
    add_product(chart, (out + row, 1), vector, matrix, k + 1, n - 1 - k)
    column, block = (onward + later + k + 1, side), (into + k + 2, side, 1)
    add_product(chart, (out + k + 1, side), column, block, k, n - 1 - k)


@routine
def _add_uses(chart: ndarray, n: int, k: int, out: int, factors: int, gradient: int) -> None:
    """Add to word k's row and column the gradient that reaches them through earlier words' arcs."""
    side, row = n + 1, k * (n + 1)
    add_product(chart, (out + row, 1), (factors + k + 1, side), (gradient, 1, side), k + 1, k)
    add_product(chart, (out + k + 1, side), (factors + row, 1), (gradient, side, 1), k, k + 1)


@routine
def _read(scores: Tables, starts: Any, side: int, sizes: Any, n: int, chart: ndarray) -> Any:
    """Fill ARCS and PLAIN. Return the logarithm of what was taken out, or NaN for a bad score."""
    logs = spread(0.0)
    for k in range(n):
        row, top, total = k * (n + 1), spread(LOWEST), spread(0.0)
        for h in range(n + 1):
            score = gather(scores, starts, k * side + h) if h != k + 1 else spread(-np.inf)
            filler = 0.0 if h == min(k, 1) else -np.inf
            score = if_above(sizes, k, if_above(h, sizes, -np.inf, score), filler)
            top, logs = maximum(score, top), if_above(np.inf, score, logs, np.nan)
            store(chart, ARCS, row + h, score)
        for cell in range(row, row + n + 1):
            weight = plain_exp(load(chart, ARCS, cell) - top)
            store(chart, ARCS, cell, weight)
            total += weight
        scale = reciprocal(total)
        for cell in range(row, row + n + 1):
            store(chart, ARCS, cell, load(chart, ARCS, cell) * scale)
            store(chart, PLAIN, cell, load(chart, ARCS, cell))
        logs += top + log(total)
    return logs


@routine
def _inside(n: int, single_root: int, chart: ndarray) -> Any:
    """Turn PLAIN into the factors, and return the logarithm of the pivots' product."""
    matrix, logs = at(chart, PLAIN, 0), spread(0.0)
    for k in range(n - 1, -1, -1):
        _add_detours(chart, n, k, matrix, matrix, matrix)
        row, pivot = k * (n + 1), spread(0.0)
        for h in range(single_root if k else 0, k + 1):
            pivot += load(chart, PLAIN, row + h)
        scale, logs = 1.0 / pivot, logs + log(pivot)
        store(chart, WORDS, 3 * k + SCALE, scale)
        for h in range(k + 1):
            store(chart, PLAIN, row + h, load(chart, PLAIN, row + h) * scale)
    return logs


@routine
def _outside(n: int, single_root: int, chart: ndarray) -> None:
    """Fill MASS with the gradient of log Z by each arc's weight."""
    fill(chart, MASS, n * (n + 1))
    for k in range(n):
        _add_uses(chart, n, k, at(chart, MASS, 0), at(chart, PLAIN, 0), at(chart, MASS, 0))
        row, on_pivot, scale = k * (n + 1), spread(1.0), load(chart, WORDS, 3 * k + SCALE)
        for h in range(k + 1):
            on_pivot -= load(chart, MASS, row + h) * load(chart, PLAIN, row + h)
        store(chart, WORDS, 3 * k + ON_PIVOT, on_pivot)
        for h in range(k + 1):
            total = load(chart, MASS, row + h) + on_pivot * _in_pivot(h, k, single_root)
            store(chart, MASS, row + h, total * scale)


@routine
def _changes(n: int, single_root: int, chart: ndarray) -> None:
    """Fill CHANGE, by differentiating the two passes above along SLOPES."""
    matrix, moved = at(chart, PLAIN, 0), at(chart, TANGENT, 0)
    for cell in range(n * (n + 1)):
        store(chart, TANGENT, cell, load(chart, SLOPES, cell) * load(chart, ARCS, cell))
    for k in range(n - 1, -1, -1):
        _add_detours(chart, n, k, moved, moved, matrix)
        _add_detours(chart, n, k, moved, matrix, moved)
        row, rate, scale = k * (n + 1), spread(0.0), load(chart, WORDS, 3 * k + SCALE)
        for h in range(k + 1):
            store(chart, TANGENT, row + h, load(chart, TANGENT, row + h) * scale)
            rate += load(chart, TANGENT, row + h) * _in_pivot(h, k, single_root)
        store(chart, WORDS, 3 * k + RATE, rate)  # That of the pivot's logarithm.
        for h in range(k + 1):
            add(chart, TANGENT, row + h, 0.0 - rate * load(chart, PLAIN, row + h))
    fill(chart, CHANGE, n * (n + 1))
    for k in range(n):
        _add_uses(chart, n, k, at(chart, CHANGE, 0), moved, at(chart, MASS, 0))
        _add_uses(chart, n, k, at(chart, CHANGE, 0), matrix, at(chart, CHANGE, 0))
        row, on_pivot = k * (n + 1), spread(0.0)
        scale, rate = load(chart, WORDS, 3 * k + SCALE), load(chart, WORDS, 3 * k + RATE)
        for h in range(k + 1):
            as_pivot = load(chart, WORDS, 3 * k + ON_PIVOT) * _in_pivot(h, k, single_root)
            uses = load(chart, MASS, row + h) / scale - as_pivot
            on_pivot -= uses * load(chart, TANGENT, row + h)
            on_pivot -= load(chart, CHANGE, row + h) * load(chart, PLAIN, row + h)
        for h in range(k + 1):
            total = load(chart, CHANGE, row + h) + on_pivot * _in_pivot(h, k, single_root)
            store(chart, CHANGE, row + h, total * scale - rate * load(chart, MASS, row + h))


@bare_kernel
def differentiate(
    layout: tuple[int, int],
    scores: Tables,
    all_lengths: ndarray,
    order: ndarray,
    chart: ndarray,
    marks: ndarray,
    totals: ndarray,
    depth: int,
    soft: bool,
    weights: ndarray,
    directions: Tables,
    out: Tables,
) -> None:
    """As ``derivatives.differentiate``. ``layout`` is N + 1, and whether there is a single root."""
    side, single_root = layout
    for first in range(0, len(order), LANES):
        rows = group(order, first)
        sizes, n, stands = lanes(four(all_lengths, rows)), all_lengths[rows[0]], spread(0.0)
        taken = _read(scores, four(scores.starts[0], rows), side, sizes, n, chart)
        logs = _inside(n, single_root, chart)
        logs = taken + if_above(ROOM, maximum(logs, 0.0 - logs), logs, np.nan)
        for lane in range(min(LANES, len(order) - first)):
            totals[rows[lane]] = pick(logs, lane)
            stands = put(stands, lane, all_lengths[rows[lane]] * (pick(logs, lane) > -np.inf))
        if depth:
            _outside(n, single_root, chart)
        for k in range(n if depth == 2 else 0):
            for h in range(n + 1):
                cell = k * (n + 1) + h
                mass = load(chart, MASS, cell) * load(chart, ARCS, cell)
                slope = gather(directions, four(directions.starts[0], rows), k * side + h)
                store(
                    chart, SLOPES, cell, if_above(stands, k, if_above(mass, 0.0, slope, 0.0), 0.0)
                )
        if depth == 2:
            _changes(n, single_root, chart)
        weight, starts = lanes(four(weights, rows)), four(out.starts[0], rows)
        for k in range(n if depth else 0):
            for h in range(n + 1):
                cell = k * (n + 1) + h
                mass = load(chart, MASS, cell) * load(chart, ARCS, cell)
                mass = if_above(mass, 1.0, 1.0, maximum(mass, spread(0.0)))  # It may round over.
                found = mass * weight
                if depth == 2:
                    found += mass * load(chart, SLOPES, cell)
                    found += load(chart, CHANGE, cell) * load(chart, ARCS, cell)
                scatter(out, starts, k * side + h, if_above(stands, k, found, 0.0))
