"""Chains whose steps share their transitions, as matrix products in plain floats.

The start, the end and each column's best transition are added to the emissions. A token's SHARES
are its prefix sums, scaled to add up to 1: what reaches each tag, times its RATIOS.

Numbers under 1e-150 are dropped, so what reaches a tag is off by about that much. That is harmless
if it is far more, or if the tag's ratio halves the error. Otherwise the row's total is NaN.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from .chart import LOWEST, add, maximum, plain_exp
from .dense import add_matrix, add_packed_product, add_product, at, clear, log
from .jit import bare_kernel, inline, routine
from .lanes import LANES, all_above, if_above, load, pick, put, spread, store
from .rows import Tables, add_one, four, gather, get, group, lanes, scatter

# By token: the two above, of which the pass down turns RATIOS into futures times ratios; and their
# derivatives along a direction. By pair of tags: the weights; the same, packed both ways if the
# rows share them; their derivatives; and the sums for their gradient. Last, a few vectors.
SHARES, RATIOS, SLOPES, RATES, MOVES, PACKED, MOVED, PAIRS, VECTORS = range(PLANES := 9)
TOPS, REACH, CHANGE = range(3)
_TINY, _ENOUGH = 1e-150, 1e-100


@inline
def _token(tables: Tables, rows: Any, places: ndarray, t: int, size: int) -> Any:
    """Where each row's token t begins in the first table."""
    a, b, c, d = four(tables.starts[0], rows)
    own = four(places[:, t], rows) if len(places) else (t, t, t, t)
    return a + own[0] * size, b + own[1] * size, c + own[2] * size, d + own[3] * size


@inline
def _entries(
    tables: Tables, rows: Any, token: Any, t: int, sizes: Any, chart: ndarray, out: int, size: int
) -> None:
    """Copy a token's entries, plus the start's and the end's, from the tables that are there."""
    there, ending = tables.starts[0, 0] >= 0, if_above(sizes, t + 1, 0.0, if_above(sizes, t, 1, 0))
    for j in range(size):
        found = gather(tables, token, j) if there else spread(0.0)
        store(chart, 0, out + j, if_above(sizes, t, found, 0.0))
    for table, marks in (2, spread(t == 0)), (3, ending):
        if tables.starts[table, 0] >= 0 and not all_above(0.5, marks):
            for j in range(size):
                found = gather(tables, four(tables.starts[table], rows), j)
                add(chart, 0, out + j, if_above(marks, 0.5, found, 0.0))


@routine
def _read_moves(scores: Tables, starts: Any, size: int, chart: ndarray) -> None:
    side, packed = size | 1, chart[PACKED]
    for j in range(size):
        top, spoilt = spread(-np.inf), spread(0.0)
        for i in range(size):
            score = gather(scores, starts, i * size + j)
            top, spoilt = maximum(score, top), if_above(np.inf, score, spoilt, np.nan)
            store(chart, MOVES, i * side + j, score)
        store(chart, VECTORS, TOPS * side + j, top + spoilt)
        for i in range(size):
            weight = plain_exp(load(chart, MOVES, i * side + j) - maximum(top, spread(LOWEST)))
            weight = if_above(weight, _TINY, weight, 0.0)
            store(chart, MOVES, i * side + j, weight)
            for cell in i * side + j, (size + j) * side + i:
                packed[cell // LANES, cell % LANES] = pick(weight, 0)


@inline
def _times(chart: ndarray, out: int, vector: int, size: int, plane: int, back: bool) -> None:
    """Add a vector times the matrix in ``plane``, or times its transpose."""
    side, first = size | 1, at(chart, plane, 0)
    if plane == PACKED:
        add_packed_product(chart, out, vector, LANES * first + back * size * side, size)
    else:
        matrix = (first, side, 1) if back else (first, 1, side)
        add_product(chart, (out, np.int64(1)), (vector, np.int64(1)), matrix, size, size)


@routine
def _forward(
    scores: Tables, rows: Any, lengths: Any, places: ndarray, size: int, moves: int, chart: ndarray
) -> Any:
    side, sizes = size | 1, lanes(lengths)
    logs, product, reach = spread(0.0), spread(1.0), at(chart, VECTORS, REACH * side)
    for t in range(lengths[0]):
        here, token, top = t * side, _token(scores, rows, places, t, size), spread(LOWEST)
        _entries(scores, rows, token, t, sizes, chart, at(chart, RATIOS, here), size)
        spoilt, first = spread(0.0), spread(0.0 if t else 1.0)
        for j in range(size):
            score = load(chart, RATIOS, here + j)
            score += load(chart, VECTORS, TOPS * side + j) if t else spread(0.0)
            top, spoilt = maximum(score, top), spoilt + if_above(np.inf, score, 0.0, 1.0)
            store(chart, RATIOS, here + j, score)
            store(chart, 0, reach + j, first)
        top = if_above(spoilt, 0.0, np.nan, top)
        if t:
            _times(chart, reach, at(chart, SHARES, here - side), size, moves, False)
        total, risk = spread(0.0), spread(0.0)
        for j in range(size):
            weight, arrived = (
                plain_exp(load(chart, RATIOS, here + j) - top),
                load(chart, 0, reach + j),
            )
            total, risk = (
                total + arrived * weight,
                maximum(if_above(arrived, _ENOUGH, 0.0, weight), risk),
            )
            store(chart, RATIOS, here + j, weight)
        total = if_above(sizes, t, if_above(total, risk * (2.0 * size), total, np.nan), 1.0)
        scale, product = if_above(sizes, t, 1.0 / total, 0.0), product * total
        for j in range(size):
            ratio = load(chart, RATIOS, here + j) * scale
            share = load(chart, 0, reach + j) * ratio
            store(chart, RATIOS, here + j, ratio)
            store(chart, SHARES, here + j, if_above(share, _TINY, share, 0.0))
        logs += if_above(sizes, t, top, 0.0)
        if t % 32 == 31 or not all_above(product, _TINY):
            logs, product = logs + log(product), spread(1.0)
    return logs + log(product)


@routine
def _slopes(
    directions: Tables,
    rows: Any,
    lengths: Any,
    places: ndarray,
    size: int,
    moves: int,
    chart: ndarray,
) -> Any:
    """Fill SLOPES, and RATES with the directions. Return the derivative of log Z."""
    side, sizes, slope, moved = size | 1, lanes(lengths), spread(0.0), directions.starts[1, 0] >= 0
    for i in range(size * moved):
        for j in range(size):
            along = gather(directions, four(directions.starts[1], rows), i * size + j)
            store(chart, MOVED, i * side + j, along * load(chart, MOVES, i * side + j))
    for t in range(lengths[0]):
        here, token = t * side, _token(directions, rows, places, t, size)
        out = at(chart, SLOPES, here)
        clear(chart, out, size)
        if t:
            _times(chart, out, out - side, size, moves, False)
        if t and moved:
            _times(chart, out, at(chart, SHARES, here - side), size, MOVED, False)
        _entries(directions, rows, token, t, sizes, chart, at(chart, RATES, here), size)
        total = spread(0.0)
        for j in range(size):
            along = load(chart, RATES, here + j)
            own = load(chart, 0, out + j) * load(chart, RATIOS, here + j)
            store(chart, 0, out + j, own + load(chart, SHARES, here + j) * along)
            total += load(chart, 0, out + j)
        slope = if_above(sizes, t, total, slope)
    return slope


@routine
def _backward(
    out: Tables,
    rows: Any,
    lengths: Any,
    places: ndarray,
    size: int,
    moves: int,
    chart: ndarray,
    seeds: Any,
    second: bool,
    moved: bool,
) -> None:
    """Add the gradients to ``out``. ``seeds`` are each row's last future, and its derivative."""
    side, sizes, n = size | 1, lanes(lengths), lengths[0]
    future, change = at(chart, VECTORS, REACH * side), at(chart, VECTORS, CHANGE * side)
    for t in range(n - 1, -1, -1):
        here, token = t * side, _token(out, rows, places, t, size)
        for j in range(size):
            for first, seed in (future, seeds[0]), (change, seeds[1]):
                store(
                    chart, 0, first + j, if_above(sizes, t + 1, 0.0, if_above(sizes, t, seed, 0.0))
                )
        if t < n - 1:
            _times(chart, future, at(chart, RATIOS, here + side), size, moves, True)
        if t < n - 1 and second:
            _times(chart, change, at(chart, RATES, here + side), size, moves, True)
        if t < n - 1 and moved:
            _times(chart, change, at(chart, RATIOS, here + side), size, MOVED, True)
        for j in range(size):
            later, ratio = load(chart, 0, future + j), load(chart, RATIOS, here + j)
            share, own = load(chart, SHARES, here + j), load(chart, 0, change + j)
            store(chart, RATIOS, here + j, later * ratio)
            found = later * share
            if second:
                found = later * load(chart, SLOPES, here + j) + own * share
                store(chart, RATES, here + j, ratio * (own + later * load(chart, RATES, here + j)))
            store(chart, 0, future + j, found)
        for j in range(size if out.starts[0, 0] >= 0 else 0):
            scatter(out, token, j, load(chart, 0, future + j))
        for table, marks in (2, spread(t == 0)), (3, if_above(sizes, t + 1, 0.0, 1.0)):
            for j in range(size if out.starts[table, 0] >= 0 and not all_above(0.5, marks) else 0):
                scatter(out, four(out.starts[table], rows), j, marks * load(chart, 0, future + j))
    if out.starts[1, 0] < 0 or n < 2:
        return
    pairs, starts, one = at(chart, PAIRS, 0), four(out.starts[1], rows), np.int64(1)
    for plane in range(MOVES, MOVED + 1 if moved else MOVES + 1, MOVED - MOVES):
        clear(chart, pairs, size * side)
        both = second and plane == MOVES
        for before, after in (SHARES, RATES if both else RATIOS), (SLOPES, RATIOS):
            left, right = (at(chart, before, 0), one, side), (at(chart, after, side), side, one)
            add_matrix(
                chart,
                (pairs, side, one),
                left,
                right,
                (size, size, (n - 1) * (both or before == SHARES)),
            )
        for i in range(size):
            for j in range(size):
                found = load(chart, PAIRS, i * side + j) * load(chart, plane, i * side + j)
                scatter(out, starts, i * size + j, found)


@routine
def _tagged(scores: Tables, out: Tables, row: int, n: int, layout: Any, weight: float) -> float:
    """Return a row's score for its tags, and add their counts times ``weight`` to ``out``."""
    (size, places, tags), total, last = layout, 0.0, 0
    for t in range(n):
        place = places[row, t] if len(places) else t
        tag = tags[row, place]
        if tag < 0 or tag >= size:
            return np.nan
        parts = (0, place * size + tag), (1, last * size + tag) if t else (2, tag), (3, tag)
        for i in range(3 if t == n - 1 else 2):
            table, cell = parts[i]
            total += get(scores, scores.starts[table, row] + cell)
            if out.starts[table, row] >= 0:
                add_one(out, out.starts[table, row] + cell, weight)
        last = tag
    return total


@bare_kernel
def differentiate(
    layout: tuple[int, ndarray, ndarray],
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
    """As ``derivatives.differentiate``. ``layout`` is the number of tags and two arrays ``[B, N]``,
    which may be empty: the place of each token, and tags whose log-probability replaces log Z."""
    (size, places, tags), starts = layout, scores.starts[1]
    for first in range(0, len(order), LANES):
        rows, used = group(order, first), min(LANES, len(order) - first)
        lengths, moves = (
            four(all_lengths, rows),
            np.int64(PACKED if starts[0] == starts[-1] else MOVES),
        )
        if not first or moves == MOVES:
            _read_moves(scores, four(starts, rows), size, chart)
        logs, live, weight = (
            _forward(scores, rows, lengths, places, size, moves, chart),
            spread(0.0),
            spread(0.0),
        )
        for lane in range(used):
            row = rows[lane]
            totals[row], live, weight = (
                pick(logs, lane),
                put(live, lane, 1.0),
                put(weight, lane, weights[row]),
            )
            if len(tags):
                totals[row] = (
                    _tagged(scores, out, row, lengths[lane], layout, weights[row]) - totals[row]
                )
        seeds, moved = (0.0 - weight if len(tags) else weight, live), False
        if depth == 2:
            slope = _slopes(directions, rows, lengths, places, size, moves, chart)
            seeds, moved = (live, weight - live * slope), directions.starts[1, 0] >= 0
            for lane in range(used):  # A direction that is not finite needs the general kernel.
                totals[rows[lane]] += 0.0 * pick(slope, lane)
        if depth:
            _backward(out, rows, lengths, places, size, moves, chart, seeds, depth == 2, moved)
