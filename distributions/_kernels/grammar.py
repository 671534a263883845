"""A dense grammar's inside and outside passes, as matrix products in plain floats.

The weights are scaled so that none is above 1, nor the sum of any parent's rules. No sum is then
above 1, and whatever underflows changes Z by little more than 1e-300. The result stands if Z is far
above that, and is otherwise NaN. Plane 0 holds the weights and sums, and plane 1 their gradients.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from .chart import LOWEST, ROOM, add, fill, maximum, plain_exp
from .dense import add_matrix, at, log
from .jit import bare_kernel, inline, routine
from .lanes import LANES, if_above, load, pick, spread, store
from .rows import Tables, four, gather, group, lanes, scatter

# What `layout` holds: N, A and T; and then the first slots of the scores, of what each word makes
# of the rules that have it on the left [N, A, A + T] and on the right [N, A, A], of one width's
# pairs of children [N, A, A], and of each span's sum before and after its own weight [N, N, A].
Layout = tuple[int, ...]
WORDS, ROOT, RULES, SPANS, FIRST, LAST, PAIRS, SUMS, INSIDE, END = range(3, 13)


def layout(n: int, a: int, t: int) -> Layout:
    sizes = (
        0,
        n * t,
        a,
        a * (a + t) ** 2,
        n * n * a,
        n * a * (a + t),
        *[n * a * a] * 2,
        *[n * n * a] * 2,
    )
    return n, a, t, *np.cumsum(sizes).tolist()


@routine
def _multiply(chart: ndarray, back: bool, out: Any, left: Any, right: Any, sizes: Any) -> None:
    """Add a product to ``out``; or, going ``back``, the gradients to those of its factors."""
    (i, j, k), shift = sizes, at(chart, 1, 0)
    if not back:
        return add_matrix(chart, out, left, right, sizes)
    above = out[0] + shift, out[1], out[2]
    add_matrix(
        chart, (left[0] + shift, left[1], left[2]), above, (right[0], right[2], right[1]), (i, k, j)
    )
    return add_matrix(
        chart, (right[0] + shift, right[1], right[2]), (left[0], left[2], left[1]), above, (k, j, i)
    )


@inline
def _ints(a: int, b: int, c: int) -> Any:
    return np.int64(a), np.int64(b), np.int64(c)


@routine
def _ready(chart: ndarray, back: bool, own: Layout, n: int) -> None:
    """Apply the rules that have a word as a child to each word, once."""
    a, t, s = own[1], own[2], own[1] + own[2]
    for p in range(a):
        words, rules = _ints(own[WORDS], t, 1), own[RULES] + p * s * s
        first, last = _ints(own[FIRST] + p * s, a * s, 1), _ints(own[LAST] + p * a, a * a, 1)
        _multiply(chart, back, first, words, _ints(rules + a * s, s, 1), _ints(n, s, t))
        _multiply(chart, back, last, words, _ints(rules + a, 1, s), _ints(n, a, t))


@routine
def _pairs(chart: ndarray, back: bool, own: Layout, n: int, w: int) -> None:
    """Pair the nonterminals that can be children of each span of w + 1 words."""
    a, row = own[1], own[0] * own[1]
    for slot in range(own[PAIRS], own[PAIRS] + (0 if back else (n - w) * a * a)):
        store(chart, 0, slot, spread(0.0))
        store(chart, 1, slot, spread(0.0))
    for i in range(n - w):
        left = _ints(own[INSIDE] + row + i * a, 1, row)
        right = _ints(own[INSIDE] + (w - 2) * row + (i + 2) * a, a - row, 1)
        _multiply(chart, back, _ints(own[PAIRS] + i * a * a, a, 1), left, right, _ints(a, a, w - 2))


@routine
def _parents(chart: ndarray, back: bool, own: Layout, n: int, w: int) -> None:
    a, t, s, row = own[1], own[2], own[1] + own[2], own[0] * own[1]
    sums, below = own[SUMS] + w * row, own[INSIDE] + (w - 1) * row
    for b in range(a if w > 2 else 0):
        pairs, rules = _ints(own[PAIRS] + b * a, a * a, 1), _ints(own[RULES] + b * s, 1, s * s)
        _multiply(chart, back, _ints(sums, a, 1), pairs, rules, _ints(n - w, a, a))
    for i in range(n - w):
        out, first = _ints(sums + i * a, 0, 1), own[FIRST] + i * a * s
        if w == 1:
            word = _ints(own[WORDS] + (i + 1) * t, 0, 1)
            _multiply(chart, back, out, word, _ints(first + a, 1, s), _ints(1, a, t))
            continue
        last = _ints(own[LAST] + (i + w) * a * a, 1, a)
        _multiply(
            chart, back, out, _ints(below + (i + 1) * a, 0, 1), _ints(first, 1, s), _ints(1, a, a)
        )
        _multiply(chart, back, out, _ints(below + i * a, 0, 1), last, _ints(1, a, a))


@routine
def _rescale(chart: ndarray, first: int, count: int) -> Any:
    """Turn scores into weights of at most 1, and return what was taken out; NaN for a bad score."""
    top, spoilt = spread(LOWEST), spread(0.0)
    for slot in range(first, first + count):
        score = load(chart, 0, slot)
        top, spoilt = maximum(score, top), if_above(np.inf, score, spoilt, np.nan)
    for slot in range(first, first + count):
        store(chart, 0, slot, plain_exp(load(chart, 0, slot) - top))
    return top + spoilt


@routine
def _read(scores: Tables, rows: Any, lengths: Any, own: Layout, chart: ndarray, fresh: bool) -> Any:
    """Fill the weights, and return the logarithm of what was taken out of each row."""
    (width, a, t), sizes, n = own[:3], lanes(lengths), lengths[0]
    spans, words, s = four(scores.starts[0], rows), four(scores.starts[1], rows), a + t
    for slot in range(a):
        store(chart, 0, own[ROOT] + slot, gather(scores, four(scores.starts[2], rows), slot))
    logs = _rescale(chart, own[ROOT], a)
    for i in range(n):
        for c in range(t):
            score = gather(scores, words, i * t + c) + gather(
                scores, spans, i * (width + 1) * s + a + c
            )
            store(chart, 0, own[WORDS] + i * t + c, if_above(sizes, i, score, 0.0))
        logs += if_above(sizes, i, _rescale(chart, own[WORDS] + i * t, t), 0.0)
    for w in range(n):
        for i in range(width):
            for p in range(a):
                score = (
                    gather(scores, spans, (i * width + i + w) * s + p)
                    if w and i + w < n
                    else spread(-np.inf)
                )
                store(
                    chart,
                    0,
                    own[SPANS] + (w * width + i) * a + p,
                    if_above(sizes, i + w, score, -np.inf),
                )
    each = _rescale(chart, own[SPANS], n * width * a)
    if fresh:
        starts, most = four(scores.starts[3], rows), spread(1.0)
        for cell in range(a * s * s):
            store(chart, 0, own[RULES] + cell, gather(scores, starts, cell))
        top = _rescale(chart, own[RULES], a * s * s)
        for p in range(a):
            total = spread(0.0)
            for slot in range(own[RULES] + p * s * s, own[RULES] + (p + 1) * s * s):
                total += load(chart, 0, slot)
            most = maximum(total, most)
        store(chart, 0, own[END], top + log(most))
        store(chart, 0, own[END] + 1, 1.0 / most)
    for slot in range(own[SPANS], own[SPANS] + n * width * a):  # Each span has one rule.
        store(chart, 0, slot, load(chart, 0, slot) * load(chart, 0, own[END] + 1))
    return logs + (sizes - 1.0) * (each + load(chart, 0, own[END]))


@inline
def _write(out: Tables, table: int, rows: Any, cell: int, chart: ndarray, slot: int) -> None:
    if out.starts[table, 0] >= 0:
        scatter(
            out, four(out.starts[table], rows), cell, load(chart, 0, slot) * load(chart, 1, slot)
        )


@bare_kernel
def differentiate(
    own: Layout,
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
    """As ``derivatives.differentiate``, to a ``depth`` of 1."""
    (width, a, t), row, s, yes = own[:3], own[0] * own[1], own[1] + own[2], np.bool_(True)
    for first in range(0, len(order), LANES):
        rows, fresh = group(order, first), not first or scores.starts[3, 0] != scores.starts[3, -1]
        lengths, n = four(all_lengths, rows), all_lengths[rows[0]]
        logs = _read(scores, rows, lengths, own, chart, fresh)
        for slot in range(own[FIRST], own[END]):
            store(chart, 0, slot, spread(0.0))
        _ready(chart, not yes, own, n)
        for w in range(1, n):
            _pairs(chart, not yes, own, n, w)
            _parents(chart, not yes, own, n, w)
            for cell in range(w * row, w * row + (n - w) * a):
                found = load(chart, 0, own[SUMS] + cell) * load(chart, 0, own[SPANS] + cell)
                store(chart, 0, own[INSIDE] + cell, found)
        fill(chart, 1, own[END] if depth else 0)
        for lane in range(min(LANES, len(order) - first)):
            top, total = own[INSIDE] + max(lengths[lane] - 1, 0) * row, 0.0
            for p in range(a):
                total += chart[0, own[ROOT] + p, lane] * chart[0, top + p, lane]
            found = pick(logs, lane) + np.log(total) if np.log(total) > -ROOM else np.nan
            totals[rows[lane]] = found if lengths[lane] > 1 else -np.inf if lengths[lane] else 0.0
            for p in range(a if lengths[lane] > 1 else 0):
                chart[1, top + p, lane] = (
                    weights[rows[lane]] / total * chart[0, own[ROOT] + p, lane]
                )
                chart[1, own[ROOT] + p, lane] = (
                    weights[rows[lane]] / total * chart[0, top + p, lane]
                )
        if not depth:
            continue
        for w in range(n - 1, 0, -1):
            for i in range(n - w):
                for p in range(a):
                    cell = w * row + i * a + p
                    found = load(chart, 1, own[INSIDE] + cell) * load(chart, 0, own[SPANS] + cell)
                    add(chart, 1, own[SUMS] + cell, found)
                    _write(out, 0, rows, (i * width + i + w) * s + p, chart, own[INSIDE] + cell)
            _pairs(chart, not yes, own, n, w)
            _parents(chart, yes, own, n, w)
            _pairs(chart, yes, own, n, w)
        _ready(chart, yes, own, n)
        for cell in range(n * t):
            _write(
                out, 0, rows, cell // t * (width + 1) * s + a + cell % t, chart, own[WORDS] + cell
            )
            _write(out, 1, rows, cell, chart, own[WORDS] + cell)
        for table, start, count in (2, own[ROOT], a), (3, own[RULES], a * s * s):
            for cell in range(count):
                _write(out, table, rows, cell, chart, start + cell)
