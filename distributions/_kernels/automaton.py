"""An automaton's paths with transitions between symbols, as matrix products in plain floats.

A token's shares are its prefix sums by state and last symbol, scaled to add up to 1. If any weight
or share is positive but under 1e-100, a product could underflow, and the row's total is NaN.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from .chart import LOWEST, add, maximum, plain_exp
from .dense import add_matrix, clear, log
from .jit import bare_kernel, inline, routine
from .lanes import LANES, if_above, load, pick, put, spread, store
from .rows import Tables, four, gather, group, lanes, scatter

_ENOUGH = 1e-100


@inline
def _places(states: int, size: int) -> tuple[int, int, int, int, int]:
    """The chart starts with the transitions' weights. Then come the sums for their gradient, two
    matrices by state and symbol, and for each token its ratios and its shares. The last result is
    a token's number of slots."""
    square, block = size * size, states * size
    return square, 2 * square, 2 * square + block, 2 * (square + block), size + block


def slots(length: int, states: int, size: int) -> int:
    *_, first, each = _places.py_func(states, size)
    return first + length * each


@routine
def _weights(scores: Tables, starts: Any, cell: int, count: int, chart: ndarray, out: int) -> Any:
    """Write the exponentials of some scores, less the best. Return that, or NaN if one is unfit."""
    top, spoilt = spread(LOWEST), spread(0.0)
    for j in range(count):
        top = maximum(gather(scores, starts, cell + j), top)
    for j in range(count):
        score = gather(scores, starts, cell + j)
        weight = plain_exp(score - top)
        store(chart, 0, out + j, weight)
        spoilt += if_above(weight, _ENOUGH, 0.0, if_above(LOWEST, score, 0.0, np.nan))
    return top + spoilt


@routine
def _forward(layout: Any, scores: Tables, rows: Any, lengths: Any, chart: ndarray) -> Any:
    """Return log Z, and the share of each row's last token that is in accepting states."""
    (moves, accepting), sizes, one = layout, lanes(lengths), np.int64(1)
    states, size = moves.shape
    _, leaving, _, first, each = _places(states, size)
    step = _weights(scores, four(scores.starts[1], rows), np.int64(0), size * size, chart, one - 1)
    logs, final = spread(0.0), spread(1.0)
    for t in range(lengths[0]):
        ratios, shares = first + t * each, first + t * each + size
        top = _weights(scores, four(scores.starts[0], rows), t * size, size, chart, ratios)
        clear(chart, leaving, states * size)
        clear(chart, shares, states * size)
        if t:
            before, weights = (shares - each, size, one), (one - 1, size, one)
            add_matrix(chart, (leaving, size, one), before, weights, (states, size, size))
        for j in range(0 if t else size):
            store(chart, 0, leaving + j, spread(1.0))
        total = spread(0.0)
        for q in range(states):
            for j in range(size):
                if moves[q, j] >= 0:
                    found = load(chart, 0, leaving + q * size + j) * load(chart, 0, ratios + j)
                    add(chart, 0, shares + moves[q, j] * size + j, found)
                    total += found
        scale, ended, least = if_above(sizes, t, 1.0 / total, 0.0), spread(0.0), spread(1.0)
        for j in range(size):
            store(chart, 0, ratios + j, load(chart, 0, ratios + j) * scale)
        for q in range(states):
            for slot in range(shares + q * size, shares + (q + 1) * size):
                share = load(chart, 0, slot) * scale
                store(chart, 0, slot, share)
                least = if_above(share, 0.0, if_above(share, _ENOUGH, least, np.nan), least)
                ended += share if accepting[q] else spread(0.0)
        own = top + log(if_above(total, 0.0, total * least, np.nan)) + (step if t else spread(0.0))
        logs, final = logs + if_above(sizes, t, own, 0.0), if_above(sizes, t, ended, final)
    return logs + log(if_above(final, 0.0, final, np.nan)), final


@routine
def _backward(layout: Any, out: Tables, rows: Any, lengths: Any, chart: ndarray, seed: Any) -> None:
    """Add the gradients to ``out``. ``seed`` is the future of a row's last accepting shares."""
    (moves, accepting), sizes, one = layout, lanes(lengths), np.int64(1)
    states, size = moves.shape
    pairs, leaving, future, first, each = _places(states, size)
    clear(chart, pairs, size * size)
    for t in range(lengths[0] - 1, -1, -1):
        ratios, shares = first + t * each, first + t * each + size
        last = if_above(sizes, t + 1, 0.0, if_above(sizes, t, seed, 0.0))
        for q in range(states):
            for slot in range(future + q * size, future + (q + 1) * size):
                store(chart, 0, slot, last if accepting[q] else spread(0.0))
        if t < lengths[0] - 1:
            later, back = (leaving, size, one), (one - 1, one, size)
            add_matrix(chart, (future, size, one), later, back, (states, size, size))
            count = states if out.starts[1, 0] >= 0 else 0
            add_matrix(chart, (pairs, size, one), (shares, one, size), later, (size, size, count))
        for j in range(size):
            marginal = spread(0.0)
            for q in range(states):
                share = load(chart, 0, shares + q * size + j)
                own = load(chart, 0, future + q * size + j)
                marginal += share * own
                # Where no prefix arrives, the future has no bound.
                store(chart, 0, future + q * size + j, if_above(share, 0.0, own, 0.0))
            if out.starts[0, 0] >= 0:
                scatter(out, four(out.starts[0], rows), t * size + j, marginal)
            for q in range(states):
                own = load(chart, 0, future + max(moves[q, j], 0) * size + j)
                own = own * load(chart, 0, ratios + j) if moves[q, j] >= 0 else spread(0.0)
                store(chart, 0, leaving + q * size + j, own)
    for cell in range(size * size if out.starts[1, 0] >= 0 else 0):
        found = load(chart, 0, pairs + cell) * load(chart, 0, cell)
        scatter(out, four(out.starts[1], rows), cell, found)


@bare_kernel
def differentiate(
    layout: tuple[ndarray, ndarray],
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
    """As ``derivatives.differentiate``, to a ``depth`` of 1. ``layout`` is the moves ``[Q, C]`` and
    which states accept."""
    for first in range(0, len(order), LANES):
        rows, weight = group(order, first), spread(0.0)
        lengths = four(all_lengths, rows)
        logs, final = _forward(layout, scores, rows, lengths, chart)
        for lane in range(min(LANES, len(order) - first)):
            totals[rows[lane]], weight = pick(logs, lane), put(weight, lane, weights[rows[lane]])
        if depth:
            _backward(layout, out, rows, lengths, chart, weight / final)
