"""Quick passes for chains whose steps share their transitions: matrix products in plain floats.

They fill the same slots as the general passes. Each token's prefix sums are rescaled to add up to
about 1, so underflow moves them by 1e-200 at most. That stays harmless while every tag that has any
weight is reached with more than 1e-100; otherwise ``inside`` gives up.
"""

import math

import numpy as np
from numpy import ndarray

from .chart import (
    CHANGE,
    LOG,
    MASS,
    MEAN,
    PLAIN,
    SCALE,
    SHIFT,
    SLOPE,
    TOP,
    add,
    reciprocal,
)
from .dense import add_product, at, rescale
from .jit import inline, routine
from .lanes import LANES, all_above, exponent, if_above, load, pick, spread, store, two_to
from .program import Program

_ENOUGH, _WEIGHTLESS = 1e-100, 1e-110
_CACHED_SLOTS = 1536


@inline
def _forward(chart: ndarray, out: int, vector: int, matrix: int, size: int) -> None:
    add_product(chart, (out, 1), (vector, 1), (matrix, size, 1), size, size)


@inline
def _backward(chart: ndarray, out: int, vector: int, matrix: int, size: int) -> None:
    add_product(chart, (out, 1), (vector, 1), (matrix, 1, size), size, size)


@routine
def _add_pairs(chart: ndarray, out: int, after: int, before: int, size: int, n: int) -> None:
    """out[j, i] += sum_t after[t + 1, j] * before[t, i]."""
    tokens = max(_CACHED_SLOTS // size, 8)
    for t in range(0, n - 1, tokens):
        count, matrix = min(tokens, n - 1 - t), (before + t * size, 1, size)
        for j in range(size):
            vector = after + (t + 1) * size + j, size
            add_product(chart, (out + j * size, 1), vector, matrix, size, count)


@inline
def _matrix(chart: ndarray, transitions: int, packed: bool) -> int:
    """If all rows share the transitions, SHIFT holds them packed, to fit a smaller cache."""
    return -LANES * at(chart, SHIFT, transitions) if packed else at(chart, PLAIN, transitions)


@routine
def inside(
    program: Program, lengths: tuple[int, ...], chart: ndarray, read: int, packed: bool
) -> bool:
    """Fill PLAIN, SCALE and the goals' LOG, and return whether they stand.

    :param read: a bit for each table whose scores are new.
    :param packed: whether all rows share the transitions.
    """
    size, emissions, transitions, start, end, prefix = program.layout
    for bit, first, count in (2, transitions, size * size), (4, start, size), (8, end, size):
        if read & bit:
            rescale(chart, first, count)
    for cell in range(size * size if packed and read & 2 else 0):
        slot, lane = divmod(cell, LANES)
        chart[SHIFT, transitions + slot, lane] = chart[PLAIN, transitions + cell, 0]
    log = load(chart, TOP, start) + load(chart, TOP, end)
    for t in range(lengths[0]):
        here, emitted = prefix + t * size, emissions + t * size
        rescale(chart, emitted, size)
        for j in range(size):
            store(chart, PLAIN, here + j, spread(0.0) if t else load(chart, PLAIN, start + j))
        if t:
            out = at(chart, PLAIN, here)
            _forward(chart, out, out - size, _matrix(chart, transitions, packed), size)
        total, least = spread(0.0), spread(1.0)
        for j in range(size):
            reach, weight = load(chart, PLAIN, here + j), load(chart, PLAIN, emitted + j)
            store(chart, SCALE, here + j, reciprocal(reach))
            store(chart, PLAIN, here + j, reach * weight)
            total += reach * weight
            least = if_above(weight, _WEIGHTLESS, if_above(reach, least, least, reach), least)
        if not all_above(least if t else total, _ENOUGH):
            return False
        power = exponent(total)
        log += load(chart, TOP, emitted) + power * math.log(2)
        scale, total, goal = two_to(0.0 - power), spread(0.0), program.goals[t + 1]
        for j in range(size):
            store(chart, PLAIN, here + j, load(chart, PLAIN, here + j) * scale)
            total += load(chart, PLAIN, here + j) * load(chart, PLAIN, end + j)
        store(chart, SCALE, goal, reciprocal(total))
        for lane, n in enumerate(lengths):
            if n == t + 1:
                if not pick(total, lane) > _ENOUGH:
                    return False
                steps = t * chart[TOP, transitions, lane]
                chart[LOG, goal, lane] = pick(log, lane) + steps + np.log(pick(total, lane))
    return True


@routine
def outside(program: Program, n: int, chart: ndarray, pairs: bool, packed: bool) -> None:
    """Fill the leaves' MASS; the transitions' only if ``pairs``. A prefix's is kept times SCALE."""
    size, emissions, transitions, start, end, prefix = program.layout
    for t in range(n - 1, -1, -1):
        here, emitted, goal = prefix + t * size, emissions + t * size, program.goals[t + 1]
        if t < n - 1:
            out = at(chart, MASS, here)
            _backward(chart, out, out + size, _matrix(chart, transitions, packed), size)
        ending = load(chart, MASS, goal) * load(chart, SCALE, goal)
        for i in range(size):
            before = load(chart, PLAIN, here + i)
            last = before * ending * load(chart, PLAIN, end + i)
            mass = before * load(chart, MASS, here + i) + last
            add(chart, MASS, end + i, last)
            store(chart, MASS, emitted + i, mass)
            store(chart, MASS, here + i, mass * load(chart, SCALE, here + i))
    for i in range(size):
        store(chart, MASS, start + i, load(chart, MASS, emissions + i))
    if pairs:
        after, before = at(chart, MASS, prefix), at(chart, PLAIN, prefix)
        _add_pairs(chart, at(chart, MASS, transitions), after, before, size, n)
        for slot in range(transitions, transitions + size * size):
            store(chart, MASS, slot, load(chart, MASS, slot) * load(chart, PLAIN, slot))


@routine
def changes(program: Program, n: int, chart: ndarray, pairs: bool, packed: bool) -> None:
    """Fill the leaves' CHANGE from their SLOPE, which transitions have only if ``pairs``.

    MEAN holds PLAIN * SLOPE. A prefix's CHANGE is kept less its own past's part, and times SCALE.
    """
    size, emissions, transitions, start, end, prefix = program.layout
    matrix, sloped = _matrix(chart, transitions, packed), at(chart, MEAN, transitions)
    for slot in range(transitions, transitions + size * size * pairs):
        store(chart, MEAN, slot, load(chart, PLAIN, slot) * load(chart, SLOPE, slot))
    for t in range(n):
        here, emitted, goal = prefix + t * size, emissions + t * size, program.goals[t + 1]
        if t:
            _forward(chart, at(chart, SLOPE, here), at(chart, MEAN, here - size), matrix, size)
        if t and pairs:
            _forward(chart, at(chart, SLOPE, here), at(chart, PLAIN, here - size), sloped, size)
        total = spread(0.0)
        for j in range(size):
            past = load(chart, SLOPE, here + j) * load(chart, SCALE, here + j)
            slope = (past if t else load(chart, SLOPE, start + j)) + load(chart, SLOPE, emitted + j)
            before = load(chart, PLAIN, here + j)
            store(chart, SLOPE, here + j, slope)
            store(chart, MEAN, here + j, before * slope)
            total += before * load(chart, PLAIN, end + j) * (slope + load(chart, SLOPE, end + j))
        store(chart, SLOPE, goal, total * load(chart, SCALE, goal))
    for t in range(n - 1, -1, -1):
        here, emitted, goal = prefix + t * size, emissions + t * size, program.goals[t + 1]
        out = at(chart, CHANGE, here)
        if t < n - 1:
            _backward(chart, out, out + size, matrix, size)
        if t < n - 1 and pairs:
            _backward(chart, out, at(chart, MASS, here + size), sloped, size)
        ending = load(chart, MASS, goal)
        base = load(chart, CHANGE, goal) - ending * load(chart, SLOPE, goal)
        for i in range(size):
            before, slope = load(chart, PLAIN, here + i), load(chart, SLOPE, here + i)
            share = before * load(chart, PLAIN, end + i) * load(chart, SCALE, goal)
            last = share * (base + ending * load(chart, SLOPE, end + i))
            future, mass = (
                before * load(chart, CHANGE, here + i) + last,
                load(chart, MASS, emitted + i),
            )
            add(chart, CHANGE, end + i, last + share * ending * slope)
            store(chart, CHANGE, emitted + i, future + mass * slope)
            future += mass * load(chart, SLOPE, emitted + i)
            store(chart, CHANGE, here + i, future * load(chart, SCALE, here + i))
    for i in range(size):
        store(chart, CHANGE, start + i, load(chart, CHANGE, emissions + i))
    out = at(chart, CHANGE, transitions)
    _add_pairs(chart, out, at(chart, CHANGE, prefix), at(chart, PLAIN, prefix), size, n)
    _add_pairs(chart, out, at(chart, MASS, prefix), at(chart, MEAN, prefix), size, n)
    for slot in range(transitions, transitions + size * size):
        own = load(chart, MASS, slot) * load(chart, SLOPE, slot)
        store(chart, CHANGE, slot, load(chart, CHANGE, slot) * load(chart, PLAIN, slot) + own)
