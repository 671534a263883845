"""Inside, outside and decoding under a grammar whose rules are scored where they stand.

Weights are the exponentials of scores. Each cell of the chart is scaled so that its largest entry
is 1, and keeps the logarithm of that scale. A cell has two layers: ``bottom`` holds what a binary
rule or a tag builds, and ``top`` what a unary rule makes of that.

A binary rule is applied in two steps. Its right child and split give a weight for each pair of
parent and left child, once a cell. Only those pairs, far fewer than the rules, are then visited
for each split of each span.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from .jit import inline, kernel


class Rules(NamedTuple):
    """Phrases are numbered before tags. Every list starts with what suits spans of many words."""

    parent: ndarray  # [R], of each binary rule
    left: ndarray  # [R]
    right: ndarray  # [R]
    pair: ndarray  # [R], the rule's number among the pairs of parent and left child
    pair_parent: ndarray  # [Q]
    pair_left: ndarray  # [Q]
    top: ndarray  # [U], of each unary rule
    bottom: ndarray  # [U]; the rule is the identity where this is its top
    phrases: int
    wide_rules: int  # those whose right child is a phrase
    wide_pairs: int  # those whose left child is a phrase, with a phrase on the right in some rule
    phrase_pairs: int  # those whose left child is a phrase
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
    top: ndarray  # [M, symbols]
    bottom: ndarray  # [M, symbols]
    scale: ndarray  # [M]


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
def _pairs(g: Rules, first: int, split: int, last: int) -> int:
    """How many pairs can stand at this split."""
    if split == first + 1:
        return len(g.pair_left)
    return g.phrase_pairs if split == last else g.wide_pairs


@inline
def _await_left(
    g: Rules, split: ndarray, child: ndarray, wide: bool, best: bool, waiting: ndarray
) -> None:
    waiting[:] = 0.0
    for r in range(g.wide_rules if wide else len(g.right)):
        waiting[g.pair[r]] = _plus(waiting[g.pair[r]], split[r] * child[g.right[r]], best)


@kernel
def inside(g: Rules, w: Tables, chart: Chart, best: bool) -> float:
    """Fill a chart of zeros. Returns log Z, or the best score if ``best``."""
    n, (top, bottom, scale) = len(w.words), chart
    waiting, sums = np.zeros((n, len(g.pair_left))), np.zeros(len(g.pair_left))
    for k in range(n):
        for i in range(k, -1, -1):
            c, shift = cell(i, k), 0.0 if i == k else -np.inf
            for j in range(i + 1, k + 1):
                shift = max(shift, scale[cell(i, j - 1)] + scale[cell(j, k)])
            if i == k:
                for t in range(w.words.shape[1]):
                    bottom[c, g.phrases + t] = w.words[i, t]
            elif shift > -np.inf:
                sums[:] = 0.0
                for j in range(i + 1, k + 1):
                    factor = np.exp(scale[cell(i, j - 1)] + scale[cell(j, k)] - shift)
                    child, rest = top[cell(i, j - 1)], waiting[j]
                    for q in range(_pairs(g, i, j, k)):
                        sums[q] = _plus(sums[q], factor * child[g.pair_left[q]] * rest[q], best)
                for q in range(len(sums)):
                    a = g.pair_parent[q]
                    bottom[c, a] = _plus(bottom[c, a], sums[q] * w.spans[c, a], best)
            largest = 0.0
            for u in range(len(g.top) if i == k else g.wide_unaries):
                weight = _unary(g, w, c, u) * bottom[c, g.bottom[u]]
                top[c, g.top[u]] = _plus(top[c, g.top[u]], weight, best)
                largest = max(largest, top[c, g.top[u]])
            scale[c] = shift + np.log(largest)
            for s in range(top.shape[1] if largest > 0 else 0):
                top[c, s] /= largest
                bottom[c, s] /= largest
            _await_left(g, w.splits[i], top[c], i < k, best, waiting[i])
    total, whole = 0.0, cell(0, n - 1)
    for s in range(len(w.root)):
        total = _plus(total, w.root[s] * top[whole, s], best)
    return scale[whole] + np.log(total)


@kernel
def outside(
    g: Rules, w: Tables, chart: Chart, counts: Tables, slots: ndarray, asked: ndarray
) -> None:
    """Add each part's expected count to ``counts``, given the chart of sums.

    Where ``slots[c]`` is not negative, that row of ``asked`` gets cell c's counts of unary rules.
    """
    n, (top, bottom, scale) = len(w.words), chart
    waiting, on_sums = np.zeros((n, len(g.pair_left))), np.zeros(len(g.pair_left))
    on_waiting, on_top, on_bottom = np.zeros_like(waiting), np.zeros_like(top), top[0].copy()
    total, whole = 0.0, cell(0, n - 1)
    for s in range(len(w.root)):
        total += w.root[s] * top[whole, s]
    for s in range(len(w.root)):
        on_top[whole, s] = w.root[s] / total
        counts.root[s] = on_top[whole, s] * top[whole, s]
    for k in range(n - 1, -1, -1):
        on_waiting[: k + 1] = 0.0
        for j in range(1, k + 1):
            _await_left(g, w.splits[j], top[cell(j, k)], j < k, False, waiting[j])
        for i in range(k + 1):
            c = cell(i, k)
            if scale[c] == -np.inf:
                continue
            for r in range(g.wide_rules if i < k else len(g.right)):
                share = on_waiting[i, g.pair[r]] * w.splits[i, r]
                on_top[c, g.right[r]] += share
                counts.splits[i, r] += share * top[c, g.right[r]]
            on_bottom[:] = 0.0
            for u in range(len(g.top) if i == k else g.wide_unaries):
                share = on_top[c, g.top[u]] * _unary(g, w, c, u)
                on_bottom[g.bottom[u]] += share
                count = share * bottom[c, g.bottom[u]]
                counts.unaries[u] += count
                if g.top[u] != g.bottom[u]:
                    counts.tops[c, g.top[u]] += count
                if slots[c] >= 0:
                    asked[slots[c], u] = count
            if i == k:
                for t in range(w.words.shape[1]):
                    counts.words[i, t] = on_bottom[g.phrases + t] * bottom[c, g.phrases + t]
                continue
            for a in range(g.phrases):
                counts.spans[c, a] = on_bottom[a] * bottom[c, a]
            for q in range(len(on_sums)):
                on_sums[q] = on_bottom[g.pair_parent[q]] * w.spans[c, g.pair_parent[q]]
            for j in range(i + 1, k + 1):
                left = cell(i, j - 1)
                factor = np.exp(scale[left] + scale[cell(j, k)] - scale[c])
                child, on_child, rest, on_rest = top[left], on_top[left], waiting[j], on_waiting[j]
                for q in range(_pairs(g, i, j, k)):
                    share = factor * on_sums[q]
                    on_rest[q] += share * child[g.pair_left[q]]
                    on_child[g.pair_left[q]] += share * rest[q]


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
            factor = np.exp(scale[left] + scale[right] - scale[c])
            for r in range(len(g.parent)):
                if g.parent[r] == symbol:
                    weight = factor * w.splits[j, r] * top[left, g.left[r]] * top[right, g.right[r]]
                    ticket = _ticket(weight, random)
                    if ticket > most:
                        most, stack[depth, 1], stack[depth, 2] = ticket, j - 1, g.left[r]
                        stack[depth + 1, 0], stack[depth + 1, 1] = j, k
                        stack[depth + 1, 2] = g.right[r]
        depth += 2 if most > 0 else 0
