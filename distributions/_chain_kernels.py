"""Compiled dynamic programs over chains, in float64.

Arguments: ``unary [B, N, C]``; ``pairs [M, T, C, C]``, where T is 1 (shared by all steps) or
N - 1; ``owner [B]``, the block of ``pairs`` that each row uses; ``lengths [B]``.

A forward pass turns a row into a Markov chain that runs right to left,

    p(y[t] = i | y[t+1] = j) = alpha[t, i] * exp(pairs[t, i, j]) / reach[t+1, j],

from which marginals, their derivatives and samples all follow. The pass multiplies rescaled
probabilities. A row in which one of them comes near underflow is redone in log space, and its
``alpha`` and ``reach`` then hold logarithms.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy import ndarray

# A product of three factors above this is still a normal float64.
_TINY = 1e-100
_LOG_TINY = float(np.log(_TINY))


def _kernel(function: Callable[..., Any]) -> Any:
    # Reassociation lets sums vectorise; the other fast-math flags would assume away -inf.
    options: Any = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # Numba found no writable folder for its cache.
        return numba.njit(**options)(function)


@_kernel
def _exponentiate(scores: ndarray, out: ndarray) -> tuple[float, bool]:
    """Fill ``out`` with exp(scores - top); return top, and whether nothing neared underflow."""
    top = -np.inf
    for score in scores:
        top = max(top, score)
    safe = top > -np.inf
    for i in range(len(scores)):
        gap = scores[i] - top
        out[i] = np.exp(gap)
        if not (gap > _LOG_TINY or gap == -np.inf):
            safe = False
    return top, safe


@_kernel
def _weigh(block: ndarray, n: int, weights: ndarray) -> tuple[float, bool]:
    """Exponentiate the transitions of a row of ``n`` tokens; return the total that was removed."""
    shift, safe = 0.0, True
    for t in range(min(len(block), n - 1)):
        top, fine = _exponentiate(block[t].ravel(), weights[t].ravel())
        shift, safe = shift + top, safe and fine
    return shift, safe


@_kernel
def _scaled_forward(unary: ndarray, weights: ndarray, alpha: ndarray, reach: ndarray) -> float:
    """The log-partition under ``weights``, or NaN if the row needs log space."""
    n, size = unary.shape
    log_z = 0.0
    for t in range(n):
        here, into = alpha[t], reach[t]
        top, safe = _exponentiate(unary[t], here)
        if t > 0:
            step = weights[min(t, len(weights)) - 1]
            into[:] = 0.0
            for i in range(size):
                before = alpha[t - 1, i]
                for j in range(size):
                    into[j] += before * step[i, j]
            for j in range(size):
                here[j] *= into[j]
        total = here.sum()
        inverse = 1.0 / total
        for j in range(size):
            here[j] *= inverse
            if 0.0 < here[j] < _TINY:
                safe = False
        if not (safe and total > 0.0):
            return np.nan
        log_z += top + np.log(total)
    return log_z


@_kernel
def _logsumexp(scores: ndarray) -> float:
    top = scores.max()
    if top == -np.inf:
        return top
    total = 0.0
    for score in scores:
        total += np.exp(score - top)
    return top + np.log(total)


@_kernel
def _log_forward(unary: ndarray, block: ndarray, alpha: ndarray, reach: ndarray) -> float:
    n, size = unary.shape
    terms = np.empty(size)
    log_z = 0.0
    reach[0] = 0.0
    for t in range(n):
        for j in range(size):
            if t > 0:
                for i in range(size):
                    terms[i] = alpha[t - 1, i] + block[min(t, len(block)) - 1, i, j]
                reach[t, j] = _logsumexp(terms)
            alpha[t, j] = reach[t, j] + unary[t, j]
        total = _logsumexp(alpha[t])
        if total == -np.inf:
            return total
        for j in range(size):
            alpha[t, j] -= total
        log_z += total
    return log_z


@_kernel
def _forward(
    unary: ndarray, block: ndarray, weights: ndarray, chart: ndarray, state: ndarray, owner: int
) -> tuple[float, bool]:
    """Fill ``chart`` (alpha, reach) for one row; return its log-partition and if it is scaled.

    ``state`` (owner, shift, safe) remembers which shared transitions ``weights`` already holds.
    """
    n = len(unary)
    shared = len(block) == 1
    if not shared or state[0] != owner:
        shift, safe = _weigh(block, 2 if shared else n, weights)
        state[0], state[1], state[2] = owner, shift, safe
    if state[2]:
        log_z = _scaled_forward(unary, weights, chart[0], chart[1])
        if not np.isnan(log_z):
            return log_z + state[1] * (n - 1 if shared else 1), True
    return _log_forward(unary, block, chart[0], chart[1]), False


@_kernel
def _before(
    block: ndarray, weights: ndarray, chart: ndarray, scaled: bool, t: int, j: int, out: ndarray
) -> None:
    """Fill ``out`` with p(y[t] | y[t+1] = j), for a tag j of positive probability."""
    step, reach = min(t, len(block) - 1), chart[1, t + 1, j]
    for i in range(len(out)):
        if scaled:
            out[i] = chart[0, t, i] * weights[step, i, j] / reach
        else:
            out[i] = np.exp(chart[0, t, i] + block[step, i, j] - reach)


@_kernel
def _last(chart: ndarray, scaled: bool, n: int, out: ndarray) -> None:
    for j in range(len(out)):
        out[j] = chart[0, n - 1, j] if scaled else np.exp(chart[0, n - 1, j])


@_kernel
def _backward(
    block: ndarray, weights: ndarray, chart: ndarray, scaled: bool, tags: ndarray, counts: ndarray
) -> None:
    """Fill one row's zeroed marginals ``tags`` and expected transition ``counts``."""
    n, size = tags.shape
    work = np.empty(size)
    _last(chart, scaled, n, tags[n - 1])
    for t in range(n - 2, -1, -1):
        step = min(t, len(block) - 1)
        weight, count = weights[step], counts[step]
        if scaled:
            for j in range(size):
                work[j] = tags[t + 1, j] / chart[1, t + 1, j] if tags[t + 1, j] > 0.0 else 0.0
            for i in range(size):
                total, before = 0.0, chart[0, t, i]
                for j in range(size):
                    joint = before * weight[i, j] * work[j]
                    count[i, j] += joint
                    total += joint
                tags[t, i] = total
            continue
        for j in range(size):
            if tags[t + 1, j] > 0.0:
                _before(block, weights, chart, scaled, t, j, work)
                for i in range(size):
                    count[i, j] += work[i] * tags[t + 1, j]
                    tags[t, i] += work[i] * tags[t + 1, j]


@_kernel
def _workspace(unary: ndarray, pairs: ndarray) -> tuple[ndarray, ndarray, ndarray]:
    _, width, size = unary.shape
    return np.empty_like(pairs[0]), np.empty((2, width, size)), np.full(3, -1.0)


@_kernel
def infer(
    unary: ndarray, pairs: ndarray, owner: ndarray, lengths: ndarray, expect: bool
) -> tuple[ndarray, ndarray, ndarray]:
    """Log-partitions and, if ``expect``, marginals and transition counts ``[B, T, C, C]``."""
    rows, width, size = unary.shape
    kept = rows if expect else 0
    log_z = np.empty(rows)
    tags, counts = np.zeros((kept, width, size)), np.zeros((kept, pairs.shape[1], size, size))
    weights, chart, state = _workspace(unary, pairs)
    for b in range(rows):
        n, block = lengths[b], pairs[owner[b]]
        log_z[b], scaled = _forward(unary[b, :n], block, weights, chart, state, owner[b])
        if expect and log_z[b] != -np.inf:
            _backward(block, weights, chart, scaled, tags[b, :n], counts[b])
    return log_z, tags, counts


@_kernel
def covary(
    unary: ndarray,
    pairs: ndarray,
    owner: ndarray,
    lengths: ndarray,
    tags: ndarray,
    on_tags: ndarray,
    on_counts: ndarray,
) -> tuple[ndarray, ndarray]:
    """The Hessian of log Z times (``on_tags``, ``on_counts``), given the marginals ``tags``.

    That is each part's covariance with the score s(y) which those two arrays define.
    ``past[t, j]`` is the mean of s over positions up to t, given y[t] = j. ``future[t, j]`` is
    the mean of the rest less E[s], times p(y[t] = j).
    """
    rows, width, size = unary.shape
    d_tags, d_counts = np.zeros_like(on_tags), np.zeros_like(on_counts)
    weights, chart, state = _workspace(unary, pairs)
    work = np.empty(size)
    for b in range(rows):
        n, block, mass = lengths[b], pairs[owner[b]], tags[b]
        _, scaled = _forward(unary[b, :n], block, weights, chart, state, owner[b])
        past, future = np.zeros((n, size)), np.zeros((n, size))
        mean = 0.0
        for t in range(n):
            step = min(t, len(block)) - 1
            for j in range(size):
                if not mass[t, j] > 0.0:
                    continue
                past[t, j] = on_tags[b, t, j]
                if t > 0:
                    _before(block, weights, chart, scaled, t - 1, j, work)
                    for i in range(size):
                        if work[i] > 0.0:
                            past[t, j] += work[i] * (past[t - 1, i] + on_counts[b, step, i, j])
                if t == n - 1:
                    mean += mass[t, j] * past[t, j]
        for j in range(size):
            future[n - 1, j] = -mean * mass[n - 1, j]
        for t in range(n - 1, -1, -1):
            step = min(t, len(block)) - 1
            for j in range(size):
                if not mass[t, j] > 0.0:
                    continue
                d_tags[b, t, j] = mass[t, j] * past[t, j] + future[t, j]
                if t > 0:
                    _before(block, weights, chart, scaled, t - 1, j, work)
                    for i in range(size):
                        if work[i] > 0.0:
                            added = on_tags[b, t, j] + on_counts[b, step, i, j]
                            rest = work[i] * (future[t, j] + mass[t, j] * added)
                            future[t - 1, i] += rest
                            d_counts[b, step, i, j] += rest + work[i] * mass[t, j] * past[t - 1, i]
    return d_tags, d_counts


@_kernel
def _draw(probs: ndarray, uniform: float) -> int:
    chosen = 0
    for i in range(len(probs)):
        if probs[i] > 0.0:
            chosen = i
            uniform -= probs[i]
            if uniform < 0.0:
                break
    return chosen


@_kernel
def sample(
    unary: ndarray, pairs: ndarray, owner: ndarray, lengths: ndarray, uniforms: ndarray
) -> tuple[ndarray, ndarray]:
    """Log-partitions, and one tagging for each row of ``uniforms [S, B, N]``."""
    log_z, values = np.empty(len(unary)), np.zeros(uniforms.shape, np.int64)
    weights, chart, state = _workspace(unary, pairs)
    work = np.empty(unary.shape[2])
    for b in range(len(unary)):
        n, block = lengths[b], pairs[owner[b]]
        log_z[b], scaled = _forward(unary[b, :n], block, weights, chart, state, owner[b])
        for s in range(len(uniforms)):
            _last(chart, scaled, n, work)
            for t in range(n - 1, -1, -1):
                values[s, b, t] = _draw(work, uniforms[s, b, t])
                if t > 0:
                    _before(block, weights, chart, scaled, t - 1, values[s, b, t], work)
    return log_z, values


@_kernel
def viterbi(
    unary: ndarray, pairs: ndarray, owner: ndarray, lengths: ndarray
) -> tuple[ndarray, ndarray]:
    """Each row's best score and a tagging that has it."""
    rows, width, size = unary.shape
    scores, values = np.empty(rows), np.zeros((rows, width), np.int64)
    best, work = np.empty((width, size)), np.empty(size)
    for b in range(rows):
        n, block = lengths[b], pairs[owner[b]]
        for t in range(n):
            work[:] = -np.inf if t > 0 else 0.0
            for i in range(size if t > 0 else 0):
                before, step = best[t - 1, i], block[min(t, len(block)) - 1, i]
                for j in range(size):
                    work[j] = max(work[j], before + step[j])
            for j in range(size):
                best[t, j] = work[j] + unary[b, t, j]
        values[b, n - 1] = best[n - 1].argmax()
        scores[b] = best[n - 1, values[b, n - 1]]
        for t in range(n - 2, -1, -1):
            for i in range(size):
                work[i] = best[t, i] + block[min(t, len(block) - 1), i, values[b, t + 1]]
            values[b, t] = work.argmax()
    return scores, values
