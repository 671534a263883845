"""An alignment's log Z and marginals with no program, for four rows at once.

Numbers are as in ``chart``. Only two lines of them are kept, and each step's share of its point.
"""

import math
from typing import Any

import numpy as np
from numpy import ndarray

from .chart import exp, fill, maximum
from .jit import bare_kernel, inline
from .lanes import LANES, exponent, if_above, load, spread, store, two_to
from .program import SOUND, SPOILT
from .rows import Tables, four, gather, group, scatter

_DIGITS, _POWER, _MASS, _SHARES = range(PLANES := 4)


@inline
def _way(scores: Any, chart: ndarray, source: int) -> Any:
    """The digits and power of a step times the sum at its source."""
    digits, power = exp(if_above(SPOILT, scores, scores, SPOILT))
    return digits * load(chart, _DIGITS, source), power + load(chart, _POWER, source)


@bare_kernel
def differentiate(
    side: int,
    scores: Tables,
    ends: ndarray,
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
    """As ``derivatives.differentiate``, to a ``depth`` of 1. ``ends`` counts points from 1."""
    nothing = spread(0.0), spread(-np.inf)
    for first in range(0, len(order), LANES):
        rows = group(order, first)
        last, starts = four(ends, rows), four(scores.starts[0], rows)
        last = last[0] - 1, last[1] - 1, last[2] - 1, last[3] - 1
        height = last[0] // side + 1
        width = max(max(last[0] % side, last[1] % side), max(last[2] % side, last[3] % side)) + 1
        for i in range(height):
            here, above = i % 2 * side, (i + 1) % 2 * side
            for j in range(width):
                point, a, b, c = i * side + j, nothing, nothing, nothing
                if i and j:
                    a = _way(gather(scores, starts, 3 * point), chart, above + j - 1)
                if i:
                    b = _way(gather(scores, starts, 3 * point + 1), chart, above + j)
                if j:
                    c = _way(gather(scores, starts, 3 * point + 2), chart, here + j - 1)
                shift = maximum(maximum(a[1], b[1]), c[1]) if point else spread(0.0)
                x, y = a[0] * two_to(a[1] - shift), b[0] * two_to(b[1] - shift)
                z = c[0] * two_to(c[1] - shift)
                total = x + y + z if point else spread(1.0)
                power, scale = exponent(total), if_above(total, 0.0, 1.0 / total, 0.0)
                store(chart, _DIGITS, here + j, total * two_to(0.0 - power))
                store(chart, _POWER, here + j, if_above(total, 0.0, power + shift, -np.inf))
                store(chart, _SHARES, 3 * point, x * scale)
                store(chart, _SHARES, 3 * point + 1, y * scale)
                store(chart, _SHARES, 3 * point + 2, z * scale)
            for lane in range(LANES):
                if last[lane] // side == i:
                    goal = here + last[lane] % side
                    log = chart[_POWER, goal, lane] * math.log(2) + np.log(
                        chart[_DIGITS, goal, lane]
                    )
                    totals[rows[lane]] = log if log < SOUND else np.nan
        fill(chart, _MASS, 2 * side)
        starts = four(out.starts[0], rows)
        for i in range(height - 1 if depth else -1, -1, -1):
            here, above = i % 2 * side, (i + 1) % 2 * side
            for lane in range(min(LANES, len(order) - first)):
                row, goal = rows[lane], here + last[lane] % side
                if last[lane] // side == i and totals[row] != -np.inf:
                    chart[_MASS, goal, lane] = np.nan if np.isnan(totals[row]) else weights[row]
            x = z = spread(0.0)
            for j in range(width - 1, -1, -1):
                cell, mass = 3 * (i * side + j), load(chart, _MASS, here + j) + z
                y, z = mass * load(chart, _SHARES, cell + 1), mass * load(chart, _SHARES, cell + 2)
                store(chart, _MASS, above + j, x + y)
                x = mass * load(chart, _SHARES, cell)
                scatter(out, starts, cell, x)
                scatter(out, starts, cell + 1, y)
                scatter(out, starts, cell + 2, z)
