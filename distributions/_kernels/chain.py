"""Quick passes for chains whose steps share their transitions: matrix products in plain floats.

They fill the same slots as the general passes. Each token's prefix sums are rescaled to add up to
about 1, so underflow moves them by 1e-200 at most. That stays harmless while every tag that has any
weight is reached with more than 1e-100; otherwise ``inside`` gives up.
"""

import math
from typing import Any

import numpy as np
from numpy import ndarray

from .chart import CHANGE, LOG, MASS, MEAN, PLAIN, SCALE, SHIFT, TANGENT, TOP, add, reciprocal
from .dense import add_packed_product, add_product, at, pack, rescale
from .jit import inline, routine
from .lanes import all_above, exponent, if_above, load, pick, spread, store, two_to
from .program import Program

_ENOUGH, _WEIGHTLESS = 1e-100, 1e-110
_TOKENS_AT_ONCE = 64


@inline
def _matrix(chart: ndarray, transitions: int, size: int, packed: bool, forward: bool) -> Any:
    """The transitions, for ``_times``. If all rows share them, they are packed, without steps."""
    if packed and size >= 8:
        return at(chart, SHIFT, transitions) + size * size // 2 * forward, 0, 0
    first = at(chart, PLAIN, transitions)
    return (first, size, 1) if forward else (first, 1, size)


@inline
def _times(chart: ndarray, out: int, vector: int, matrix: Any, size: int) -> None:
    if matrix[1]:
        add_product(chart, (out, 1), (vector, 1), matrix, size, size)
    else:
        add_packed_product(chart, out, vector, matrix[0], size)


@routine
def _add_pairs(program: Program, chart: ndarray, out: int, after: int, before: int, n: int) -> None:
    """out[j, i] += sum_t after[t + 1, j] * before[t, i], for these planes."""
    size, _, transitions, _, _, prefix = program.layout
    panel = at(chart, SHIFT, prefix)  # Free slots, for a copy that is close together in the cache.
    for start in range(0, n - 1, _TOKENS_AT_ONCE):
        count, first = min(_TOKENS_AT_ONCE, n - 1 - start), prefix + start * size
        for i in range(0, size, 8):
            width = min(8, size - i)
            for t in range(count):
                for r in range(width):
                    number = load(chart, before, first + t * size + i + r)
                    store(chart, 0, panel + t * width + r, number)
            for j in range(size):
                cells = at(chart, out, transitions + j * size + i), 1
                vector = at(chart, after, first + size + j), size
                add_product(chart, cells, vector, (panel, 1, width), width, count)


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
    for forward in False, True:
        place, step, _ = _matrix(chart, transitions, size, packed, forward)
        if read & 2 and not step:
            pack(chart, place, _matrix(chart, transitions, size, False, forward), size)
    onward = _matrix(chart, transitions, size, packed, True)
    log = load(chart, TOP, start) + load(chart, TOP, end)
    for t in range(lengths[0]):
        here, emitted = prefix + t * size, emissions + t * size
        rescale(chart, emitted, size)
        for j in range(size):
            store(chart, PLAIN, here + j, spread(0.0) if t else load(chart, PLAIN, start + j))
        if t:
            out = at(chart, PLAIN, here)
            _times(chart, out, out - size, onward, size)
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
                steps = t * chart[TOP, transitions, lane] if t else 0.0  # Else it was never read.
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
            _times(chart, out, out + size, _matrix(chart, transitions, size, packed, False), size)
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
        _add_pairs(program, chart, np.int64(MASS), np.int64(MASS), np.int64(PLAIN), n)
        for slot in range(transitions, transitions + size * size):
            store(chart, MASS, slot, load(chart, MASS, slot) * load(chart, PLAIN, slot))


@routine
def changes(program: Program, n: int, chart: ndarray, pairs: bool, packed: bool) -> None:
    """Fill the leaves' CHANGE from their TANGENT, which transitions have only if ``pairs``.

    MEAN holds PLAIN * TANGENT. A prefix's CHANGE is kept less its own past's part, and times SCALE.
    """
    size, emissions, transitions, start, end, prefix = program.layout
    onward = _matrix(chart, transitions, size, packed, True)
    back, sloped = _matrix(chart, transitions, size, packed, False), at(chart, MEAN, transitions)
    for slot in range(transitions, transitions + size * size * pairs):
        store(chart, MEAN, slot, load(chart, PLAIN, slot) * load(chart, TANGENT, slot))
    for t in range(n):
        here, emitted, goal = prefix + t * size, emissions + t * size, program.goals[t + 1]
        if t:
            _times(chart, at(chart, TANGENT, here), at(chart, MEAN, here - size), onward, size)
        if t and pairs:
            earlier = at(chart, PLAIN, here - size)
            _times(chart, at(chart, TANGENT, here), earlier, (sloped, size, 1), size)
        total = spread(0.0)
        for j in range(size):
            past = load(chart, TANGENT, here + j) * load(chart, SCALE, here + j)
            tangent = (past if t else load(chart, TANGENT, start + j)) + load(
                chart, TANGENT, emitted + j
            )
            before = load(chart, PLAIN, here + j)
            store(chart, TANGENT, here + j, tangent)
            store(chart, MEAN, here + j, before * tangent)
            total += (
                before * load(chart, PLAIN, end + j) * (tangent + load(chart, TANGENT, end + j))
            )
        store(chart, TANGENT, goal, total * load(chart, SCALE, goal))
    for t in range(n - 1, -1, -1):
        here, emitted, goal = prefix + t * size, emissions + t * size, program.goals[t + 1]
        out = at(chart, CHANGE, here)
        if t < n - 1:
            _times(chart, out, out + size, back, size)
        if t < n - 1 and pairs:
            _times(chart, out, at(chart, MASS, here + size), (sloped, 1, size), size)
        ending = load(chart, MASS, goal)
        base = load(chart, CHANGE, goal) - ending * load(chart, TANGENT, goal)
        for i in range(size):
            before, tangent = load(chart, PLAIN, here + i), load(chart, TANGENT, here + i)
            share = before * load(chart, PLAIN, end + i) * load(chart, SCALE, goal)
            last = share * (base + ending * load(chart, TANGENT, end + i))
            future = before * load(chart, CHANGE, here + i) + last
            mass = load(chart, MASS, emitted + i)
            add(chart, CHANGE, end + i, last + share * ending * tangent)
            store(chart, CHANGE, emitted + i, future + mass * tangent)
            future += mass * load(chart, TANGENT, emitted + i)
            store(chart, CHANGE, here + i, future * load(chart, SCALE, here + i))
    for i in range(size):
        store(chart, CHANGE, start + i, load(chart, CHANGE, emissions + i))
    for after, before in (CHANGE, PLAIN), (MASS, MEAN):
        _add_pairs(program, chart, np.int64(CHANGE), after, before, n)
    for slot in range(transitions, transitions + size * size):
        own = load(chart, MASS, slot) * load(chart, TANGENT, slot)
        store(chart, CHANGE, slot, load(chart, CHANGE, slot) * load(chart, PLAIN, slot) + own)
