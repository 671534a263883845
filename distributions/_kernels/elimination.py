"""Quick passes for non-projective trees: the elimination as matrix products in plain floats.

Cell (i, h) of a matrix is the arc from word i to head h, and words go from last to first. In the
end, word k's row holds its weights over its pivot up to head k, and its column the weights of arcs
into it from earlier words. Each word's arcs are first scaled to add up to 1, so whatever underflows
changes Z by less than 1e-300, and the result stands if Z is far above that.
"""

import numpy as np
from numpy import ndarray

from .chart import CHANGE, LOG, MASS, MEAN, PLAIN, ROOM, SCALE, TANGENT, TOP, add, reciprocal
from .dense import add_product, at, rescale
from .jit import inline, routine
from .lanes import load, pick, spread, store
from .program import Program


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
def inside(program: Program, chart: ndarray) -> bool:
    """Fill the leaves' and factors' PLAIN, each pivot's SCALE and the goal's LOG, if they stand."""
    n, arcs, factors, single_root, _, _ = program.layout
    goal, matrix = program.goals[n], at(chart, PLAIN, factors)
    for lane in range(chart.shape[2]):
        chart[LOG, goal, lane] = chart[MEAN, goal, lane] = 0.0
    for k in range(n - 1, -1, -1):
        row, total = arcs + k * (n + 1), spread(0.0)
        store(chart, LOG, row + k + 1, spread(-np.inf))
        rescale(chart, row, n + 1)
        for h in range(n + 1):
            total += load(chart, PLAIN, row + h)
        scale = reciprocal(total)
        for h in range(n + 1):
            store(chart, PLAIN, row + h, load(chart, PLAIN, row + h) * scale)
            store(chart, PLAIN, row - arcs + factors + h, load(chart, PLAIN, row + h))
        for lane in range(chart.shape[2]):
            chart[LOG, goal, lane] += chart[TOP, row, lane] + np.log(pick(total, lane))
    for k in range(n - 1, -1, -1):
        _add_detours(chart, n, k, matrix, matrix, matrix)
        row, pivot = factors + k * (n + 1), spread(0.0)
        for h in range(single_root if k else 0, k + 1):
            pivot += load(chart, PLAIN, row + h)
        scale = 1.0 / pivot
        store(chart, SCALE, row, scale)
        for h in range(k + 1):
            store(chart, PLAIN, row + h, load(chart, PLAIN, row + h) * scale)
        for lane in range(chart.shape[2]):
            chart[MEAN, goal, lane] += np.log(pick(pivot, lane))
    for lane in range(chart.shape[2]):
        if not -ROOM < chart[MEAN, goal, lane] < ROOM:
            return False
        chart[LOG, goal, lane] += chart[MEAN, goal, lane]
    return True


@routine
def outside(program: Program, chart: ndarray) -> None:
    """Fill the leaves' MASS. The factors' MASS is the gradient of log Z by each arc's weight."""
    n, arcs, factors, single_root, _, _ = program.layout
    gradient = at(chart, MASS, factors)
    for k in range(n):
        _add_uses(chart, n, k, gradient, at(chart, PLAIN, factors), gradient)
        row, on_pivot = factors + k * (n + 1), spread(1.0)
        for h in range(k + 1):
            on_pivot -= load(chart, MASS, row + h) * load(chart, PLAIN, row + h)
        store(chart, TOP, row, on_pivot)
        for h in range(k + 1):
            total = load(chart, MASS, row + h) + on_pivot * _in_pivot(h, k, single_root)
            store(chart, MASS, row + h, total * load(chart, SCALE, row))
    for cell in range(n * (n + 1)):
        mass = load(chart, MASS, factors + cell) * load(chart, PLAIN, arcs + cell)
        store(chart, MASS, arcs + cell, mass)


@routine
def changes(program: Program, chart: ndarray) -> None:
    """Fill the leaves' CHANGE, by differentiating the two passes above along their TANGENT."""
    n, arcs, factors, single_root, _, _ = program.layout
    matrix, moved = at(chart, PLAIN, factors), at(chart, TANGENT, factors)
    for cell in range(n * (n + 1)):
        tangent = load(chart, TANGENT, arcs + cell) * load(chart, PLAIN, arcs + cell)
        store(chart, TANGENT, factors + cell, tangent)
    for k in range(n - 1, -1, -1):
        _add_detours(chart, n, k, moved, moved, matrix)
        _add_detours(chart, n, k, moved, matrix, moved)
        row, rate = factors + k * (n + 1), spread(0.0)
        for h in range(k + 1):
            store(chart, TANGENT, row + h, load(chart, TANGENT, row + h) * load(chart, SCALE, row))
            rate += load(chart, TANGENT, row + h) * _in_pivot(h, k, single_root)
        store(chart, MEAN, row, rate)  # That of the pivot's logarithm.
        for h in range(k + 1):
            add(chart, TANGENT, row + h, 0.0 - rate * load(chart, PLAIN, row + h))
    gradient, change = at(chart, MASS, factors), at(chart, CHANGE, factors)
    for k in range(n):
        _add_uses(chart, n, k, change, moved, gradient)
        _add_uses(chart, n, k, change, matrix, change)
        row, on_pivot = factors + k * (n + 1), spread(0.0)
        scale, rate = load(chart, SCALE, row), load(chart, MEAN, row)
        for h in range(k + 1):
            as_pivot = load(chart, TOP, row) * _in_pivot(h, k, single_root)
            uses = load(chart, MASS, row + h) / scale - as_pivot
            on_pivot -= uses * load(chart, TANGENT, row + h)
            on_pivot -= load(chart, CHANGE, row + h) * load(chart, PLAIN, row + h)
        for h in range(k + 1):
            total = load(chart, CHANGE, row + h) + on_pivot * _in_pivot(h, k, single_root)
            store(chart, CHANGE, row + h, total * scale - rate * load(chart, MASS, row + h))
    weight = load(chart, CHANGE, program.goals[n])
    for cell in range(n * (n + 1)):
        own = load(chart, MASS, arcs + cell) * (weight + load(chart, TANGENT, arcs + cell))
        rest = load(chart, CHANGE, factors + cell) * load(chart, PLAIN, arcs + cell)
        store(chart, CHANGE, arcs + cell, own + rest)
