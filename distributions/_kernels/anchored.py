"""Inside, outside and decoding under a grammar whose rules are scored where they stand.

Weights are the exponentials of scores. Each cell of the chart is divided by a power of two, so that
its largest entry is near 1, and keeps that power. A cell has two layers: ``bottom`` holds what a
binary rule or a tag builds, and ``top`` what a unary rule makes of that.

A binary rule is applied in two steps. Its right child and split give a weight for each pair of
parent and left child. Only those pairs, far fewer than the rules, then meet each left child.

The chart is filled in bands of four last words, one to a lane. A row is the band's four spans with
one first word. They share their splits' weights and their left children, so a row moves as one
vector, and a tile of eight rows that meet the same right children is summed in registers.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.cpython.unsafe.tuple import tuple_setitem
from numba.extending import intrinsic
from numpy import ndarray

from .jit import inline, kernel
from .lanes import LANES, all_above, exponent, if_above, load, load_one, pick, spread, store, two_to

ROWS = 8
_SLACK = 32.0  # A row's sums are rescaled only for a split that is this many powers of two larger.
_with: Any = tuple_setitem  # Replaces an item of a tuple, which can stay in registers.
_intrinsic: Any = intrinsic


class Pairs(NamedTuple):
    """The Q pairs of parent and left child, in G groups that each share one of the two.

    First come the groups that suit any split, then those that need a word on the right, and then
    those that need one on the left.
    """

    number: ndarray  # [R], of each binary rule's pair
    other: ndarray  # [Q], the symbol that a pair does not share with its group
    shared: ndarray  # [G]
    starts: ndarray  # [G + 1]
    kinds: ndarray  # [3], where each kind of group ends


class Rules(NamedTuple):
    """Phrases are numbered before tags. Every list starts with what suits spans of many words."""

    parent: ndarray  # [R], of each binary rule
    left: ndarray  # [R]
    right: ndarray  # [R]
    top: ndarray  # [U], of each unary rule
    bottom: ndarray  # [U]; the rule is the identity where this is its top
    by_parent: Pairs
    by_left: Pairs
    phrases: int
    wide_rules: int  # those whose right child is a phrase
    wide_unaries: int  # those whose bottom is a phrase


class Tables(NamedTuple):
    """One sentence's scores, weights or expected counts. Spans are in ``cell`` order."""

    words: ndarray  # [N, tags]
    spans: ndarray  # [M, phrases], for the parent of a binary rule
    splits: ndarray  # [N, R], by the first word of the right child
    tops: ndarray  # [M, phrases], for the top of a unary rule that is not the identity
    unaries: ndarray  # [U]
    root: ndarray  # [symbols]


class Chart(NamedTuple):
    """It has ``ROWS`` spare cells at its end, so that any eight neighbours can be read."""

    top: ndarray  # [M, symbols]
    bottom: ndarray  # [M, symbols]
    scale: ndarray  # [M]


class Band(NamedTuple):
    """Room to work on a band. Each array but the first ends in an axis of lanes."""

    start: ndarray  # [1], the first of its last words
    sums: ndarray  # [tiles, phrases, ROWS], what binary rules build, before the span's weight
    scale: ndarray  # [1, N + ROWS], of those sums, and of a cell once it is complete
    lefts: ndarray  # [symbols, ROWS], the left children of eight rows, each times its factor
    right: ndarray  # [1, symbols], the top layer of one row
    waiting: ndarray  # [LANES, Q], for each split within the band; 0 serves any split before it


@inline
def cell(first: int, last: int) -> int:
    return last * (last + 1) // 2 + first


@inline
def _plus(a: float, b: float, best: bool) -> float:
    return max(a, b) if best else a + b


@inline
def _unary(g: Rules, w: Tables, c: int, u: int) -> float:
    return w.unaries[u] * (1.0 if g.top[u] == g.bottom[u] else w.tops[c, g.top[u]])


@inline
def _plus_lanes(a: Any, b: Any, best: bool) -> Any:
    return if_above(a, b, a, b) if best else a + b


@inline
def _add(array: ndarray, plane: int, slot: int, x: Any, best: bool) -> None:
    """Adding zero keeps a maximum from becoming a masked store, which is slow."""
    old = load(array, plane, slot)
    store(array, plane, slot, _plus_lanes(old + 0.0 if best else old, x, best))


@inline
def _sum(x: Any) -> float:
    return (pick(x, 0) + pick(x, 2)) + (pick(x, 1) + pick(x, 3))


@inline
def _zeros() -> tuple[Any, ...]:
    zero = spread(0.0)
    return zero, zero, zero, zero, zero, zero, zero, zero


@inline
def _await_left(
    g: Rules, pairs: Pairs, w: Tables, top: ndarray, band: Band, i: int, best: bool
) -> None:
    """Weigh the pairs for the right children in row i of the band."""
    start, right, waiting = band.start[0], band.right, band.waiting
    slot = max(i - start, 0)
    for lane in range(LANES):
        real = i <= start + lane < len(w.words)
        for s in range(top.shape[1]):
            right[0, s, lane] = top[cell(i, start + lane), s] if real else 0.0
    for q in range(len(pairs.other)):
        store(waiting, slot, q, spread(0.0))
    for r in range(g.wide_rules if i < start else len(g.right)):
        _add(waiting, slot, pairs.number[r], load(right, 0, g.right[r]) * w.splits[i, r], best)


@_intrinsic
def _prefetch(typer: Any, array: Any, index: Any) -> Any:
    """Ask for ``array.flat[index]`` to be cached. It is a hint, and may lie out of bounds."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        arguments = [builder.gep(data, values[1:]), *map(cgutils.int32_t, (0, 3, 1))]
        kind = ir.FunctionType(ir.VoidType(), [x.type for x in arguments])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch")
        builder.call(function, arguments)
        return context.get_dummy_value()

    return types.none(array, types.intp), lower


@inline
def _prefetch_next(layer: ndarray, c: int, rows: int, symbol: int) -> None:
    """A long sentence's chart is far larger than the cache, so the next tile is asked for early."""
    for h in range(rows if rows > 1 else 0):
        _prefetch(layer, (c + ROWS + h) * layer.shape[1] + symbol)


@inline
def _gather(
    pairs: Pairs, group: int, tile: ndarray, at: int, waiting: ndarray, rows: int, best: bool
) -> tuple[Any, ...]:
    """For each row, the sum over a group of each pair's weight times its other symbol's."""
    totals = _zeros()
    for q in range(pairs.starts[group], pairs.starts[group + 1]):
        for h in range(rows):
            x = load(tile, pairs.other[q], at + h) * load(waiting, 0, q)
            totals = _with(totals, h, _plus_lanes(totals[h], x, best))
    return totals


@inline
def _join(g: Rules, chart: Chart, band: Band, i: int, j: int, rows: int, best: bool) -> None:
    """Add what a split at j builds to row i, or to the rows of its tile that lie before j - 1."""
    sums, scale, start, width = band.sums[i // ROWS], band.scale, band.start[0], chart.top.shape[1]
    c, at, factors, kind = cell(i, j - 1), i % ROWS, _zeros(), 2 if j == i + 1 else int(j >= start)
    for h in range(min(rows, max(j - 1 - i, 1))):
        power, old = load(scale, 0, j) + chart.scale[c + h], load(scale, 0, i + h)
        kept = if_above(power, old + _SLACK, two_to(old - power), 1.0)
        if not all_above(kept, 0.5):
            store(scale, 0, i + h, if_above(kept, 0.5, old, power))
            for a in range(g.phrases):
                store(sums, a, at + h, load(sums, a, at + h) * kept)
        factors = _with(factors, h, two_to(power - load(scale, 0, i + h)))
    lefts, waiting = g.by_left.shared[: g.by_left.kinds[kind]], band.waiting[max(j - start, 0) :]
    for b in lefts:
        for h in range(rows):
            store(band.lefts, b, h, factors[h] * load_one(chart.top, (c + h) * width + b))
    for group in range(np.intp(g.by_parent.kinds[kind])):
        _prefetch_next(chart.top, c, rows, lefts[min(group, len(lefts) - 1)])
        totals = _gather(g.by_parent, group, band.lefts, 0, waiting, rows, best)
        for h in range(rows):
            _add(sums, g.by_parent.shared[group], at + h, totals[h], best)


@inline
def _complete(g: Rules, w: Tables, chart: Chart, band: Band, i: int, k: int, best: bool) -> None:
    """Fill a cell whose splits have all been joined."""
    (top, bottom, scale), c, lane, largest = chart, cell(i, k), k % LANES, 0.0
    for t in range(w.words.shape[1] if i == k else 0):
        bottom[c, g.phrases + t] = w.words[i, t]
    for a in range(g.phrases if i < k else 0):
        bottom[c, a] = band.sums[i // ROWS, a, i % ROWS, lane] * w.spans[c, a]
    for u in range(len(g.top) if i == k else g.wide_unaries):
        weight = _unary(g, w, c, u) * bottom[c, g.bottom[u]]
        top[c, g.top[u]] = _plus(top[c, g.top[u]], weight, best)
        largest = max(largest, top[c, g.top[u]])
    power, shift = pick(exponent(largest), 0), band.scale[0, i, lane] if i < k else 0.0
    scale[c] = band.scale[0, i, lane] = shift + power if largest > 0 else -np.inf
    for s in range(top.shape[1] if largest > 0 else 0):
        top[c, s] *= pick(two_to(-power), 0)
        bottom[c, s] *= pick(two_to(-power), 0)


@kernel
def _new_band(g: Rules, w: Tables) -> Band:
    rows, pairs = len(w.words) + ROWS, len(g.by_left.other)
    sums, scale = np.zeros((rows // ROWS, g.phrases, ROWS, LANES)), np.zeros((1, rows, LANES))
    lefts, right = np.zeros((len(w.root), ROWS, LANES)), np.zeros((1, len(w.root), LANES))
    return Band(np.zeros(1, np.intp), sums, scale, lefts, right, np.zeros((LANES, pairs, LANES)))


@kernel
def inside(g: Rules, w: Tables, chart: Chart, best: bool) -> float:
    """Fill a chart of zeros. Returns log Z, or the best score if ``best``."""
    n, band = len(w.words), _new_band(g, w)
    for start in range(0, n, LANES):
        band.sums[: start // ROWS + 1], band.scale[:] = 0.0, -np.inf
        band.start[0], stop = start, min(start + LANES, n)
        for i in range(stop - 1, -1, -1):
            for k in range(max(i, start), stop):
                if k > max(i, start):  # The split's left child has only just been completed.
                    _join(g, chart, band, i, k, 1, best)
                _complete(g, w, chart, band, i, k, best)
            _await_left(g, g.by_parent, w, chart.top, band, i, best)
            if 0 < i <= start:
                for first in range(0, i - 1, ROWS):
                    _join(g, chart, band, first, i, ROWS, best)
                _join(g, chart, band, i - 1, i, 1, best)
    total, whole = 0.0, cell(0, n - 1)
    for s in range(len(w.root)):
        total = _plus(total, w.root[s] * chart.top[whole, s], best)
    return chart.scale[whole] * np.log(2.0) + np.log(total)


@inline
def _unjoin(
    g: Rules, chart: Chart, band: Band, on_top: ndarray, on: Band, i: int, j: int, rows: int
) -> None:
    """The derivative of ``_join``. ``on`` holds the derivatives for ``band``."""
    on_sums, pairs, slot = on.sums[i // ROWS], g.by_left, max(j - band.start[0], 0)
    c, at, factors = cell(i, j - 1), i % ROWS, _zeros()
    for h in range(min(rows, max(j - 1 - i, 1))):
        power = load(band.scale, 0, j) + chart.scale[c + h] - load(band.scale, 0, i + h)
        factors = _with(factors, h, if_above(power, 1023.0, 0.0, two_to(power)))
    for group in range(pairs.kinds[2 if j == i + 1 else int(j >= band.start[0])]):
        lefts, b = _zeros(), pairs.shared[group]
        _prefetch_next(chart.top, c, rows, b)
        _prefetch_next(on_top, c, rows, b)
        totals = _gather(pairs, group, on_sums, at, band.waiting[slot:], rows, False)
        for h in range(rows):
            on_top[c + h, b] += _sum(totals[h] * factors[h])
            lefts = _with(lefts, h, factors[h] * chart.top[c + h, b])
        for q in range(pairs.starts[group], pairs.starts[group + 1]):
            even, odd = load(on.waiting, slot, q), spread(0.0)
            for h in range(rows):
                even, odd = odd, even + load(on_sums, pairs.other[q], at + h) * lefts[h]
            store(on.waiting, slot, q, even + odd)


@kernel
def outside(
    g: Rules,
    w: Tables,
    chart: Chart,
    on_top: ndarray,
    counts: Tables,
    slots: ndarray,
    asked: ndarray,
) -> None:
    """Add each part's expected count to ``counts``, given the chart of sums and a zero ``on_top``.

    Where ``slots[c]`` is not negative, that row of ``asked`` gets cell c's counts of unary rules.
    The two tables of counts by span are left out if they have no rows.
    """
    n, (top, bottom, scale), band, on = len(w.words), chart, _new_band(g, w), _new_band(g, w)
    total, whole, on_bottom = 0.0, cell(0, n - 1), top[0].copy()
    for s in range(len(w.root)):
        total += w.root[s] * top[whole, s]
    for s in range(len(w.root)):
        on_top[whole, s] = w.root[s] / total
        counts.root[s] = on_top[whole, s] * top[whole, s]
    for start in range((n - 1) // LANES * LANES, -1, -LANES):
        band.start[0], stop, band.scale[:] = start, min(start + LANES, n), -np.inf
        on.sums[: start // ROWS + 1], on.waiting[:] = 0.0, 0.0
        for k in range(start, stop):
            for i in range(k + 1):
                band.scale[0, i, k - start] = scale[cell(i, k)]
            _await_left(g, g.by_left, w, top, band, k, False)
        for i in range(stop):
            slot, on.waiting[0], on.right[:] = max(i - start, 0), 0.0, 0.0
            _await_left(g, g.by_left, w, top, band, i, False)
            if 0 < i <= start:
                for first in range(0, i - 1, ROWS):
                    _unjoin(g, chart, band, on_top, on, first, i, ROWS)
                _unjoin(g, chart, band, on_top, on, i - 1, i, 1)
            for r in range(0 if i == 0 else g.wide_rules if i < start else len(g.right)):
                shares = load(on.waiting, slot, g.by_left.number[r]) * w.splits[i, r]
                _add(on.right, 0, g.right[r], shares, False)
                counts.splits[i, r] += _sum(shares * load(band.right, 0, g.right[r]))
            for k in range(stop - 1, max(i, start) - 1, -1):
                c, on_bottom[:] = cell(i, k), 0.0
                for u in range(len(g.top) if i == k else g.wide_unaries):
                    share = on_top[c, g.top[u]] + on.right[0, g.top[u], k - start]
                    share *= _unary(g, w, c, u)
                    on_bottom[g.bottom[u]] += share
                    count = share * bottom[c, g.bottom[u]]
                    counts.unaries[u] += count
                    if g.top[u] != g.bottom[u] and len(counts.tops):
                        counts.tops[c, g.top[u]] += count
                    if slots[c] >= 0:
                        asked[slots[c], u] = count
                for t in range(w.words.shape[1] if i == k else 0):
                    counts.words[i, t] = on_bottom[g.phrases + t] * bottom[c, g.phrases + t]
                for a in range(g.phrases if i < k else 0):
                    if len(counts.spans):
                        counts.spans[c, a] = on_bottom[a] * bottom[c, a]
                    on.sums[i // ROWS, a, i % ROWS, k - start] = on_bottom[a] * w.spans[c, a]
                if k > max(i, start):
                    _unjoin(g, chart, band, on_top, on, i, k, 1)


@inline
def _ticket(weight: float, random: bool) -> float:
    """The largest ticket wins: the heaviest option, or else one drawn in proportion."""
    return weight / np.random.exponential() if random and weight > 0 else weight


@kernel
def descend(g: Rules, w: Tables, chart: Chart, seed: int, tree: ndarray) -> None:
    """Write a draw from the chart of sums to ``tree``; for a negative seed, the best tree."""
    n, (top, bottom, scale), random = len(w.words), chart, seed >= 0
    if random:
        np.random.seed(seed % 2**32)
    stack, depth, most = np.zeros((n + 1, 3), np.int64), 1, 0.0
    for s in range(len(w.root)):
        ticket = _ticket(w.root[s] * top[cell(0, n - 1), s], random)
        if ticket > most:
            most, stack[0, 1], stack[0, 2] = ticket, n - 1, s
    while depth:
        depth -= 1
        i, k, symbol = stack[depth, 0], stack[depth, 1], stack[depth, 2]
        c, most = cell(i, k), 0.0
        for u in range(len(g.top)):
            if g.top[u] == symbol:
                ticket = _ticket(_unary(g, w, c, u) * bottom[c, g.bottom[u]], random)
                if ticket > most:
                    most, tree[c] = ticket, u + 1
        symbol, most = g.bottom[tree[c] - 1], 0.0
        for j in range(i + 1, k + 1):
            left, right = cell(i, j - 1), cell(j, k)
            factor = np.exp2(scale[left] + scale[right] - scale[c])
            for r in range(len(g.parent)):
                if g.parent[r] == symbol:
                    weight = factor * w.splits[j, r] * top[left, g.left[r]] * top[right, g.right[r]]
                    ticket = _ticket(weight, random)
                    if ticket > most:
                        most, stack[depth, 1], stack[depth, 2] = ticket, j - 1, g.left[r]
                        stack[depth + 1, 0], stack[depth + 1, 1] = j, k
                        stack[depth + 1, 2] = g.right[r]
        depth += 2 if most > 0 else 0
