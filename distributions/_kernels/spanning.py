"""Non-projective trees: the best, the k best, and exact samples.

Scores are ``[n, n + 1]``: word, head. Head 0 is the root, so word i is head i + 1.
"""

import heapq
from typing import Any

import numpy as np
from numpy import ndarray

from . import draws
from .jit import kernel, routine


@kernel
def _best_tree(arcs: ndarray, single_root: bool, heads: ndarray) -> float:
    """Chu-Liu-Edmonds in O(n^2). Fill ``heads`` and return their score, or -inf if none exist.

    Nodes are the words, then the cycles as they are contracted. For a single root, a node takes
    the root only if it has no other head, which finds the best of the trees with fewest roots.
    """
    n = len(arcs)
    gains, words = np.empty((2 * n, n + 1)), np.empty((2 * n, n + 1), np.int64)
    chosen, parent = np.empty(2 * n, np.int64), np.empty(2 * n, np.int64)
    node_of = np.empty(n + 1, np.int64)  # The outermost node around each head.
    node_of[0] = -1
    for word in range(n):
        node_of[word + 1], parent[word] = word, -1
        for head in range(n + 1):
            gains[word, head], words[word, head] = arcs[word, head], word
    node, nodes = 0, n
    while node < nodes:
        best, gain = 0, -np.inf if single_root else gains[node, 0]
        for head in range(1, n + 1):
            if gains[node, head] > gain and node_of[head] != node:
                best, gain = head, gains[node, head]
        if not gains[node, best] > -np.inf:
            return -np.inf
        chosen[node], member = best, node_of[best]
        while 0 <= member < node:
            member = node_of[chosen[member]]
        if member == node:
            parent[nodes] = -1
            for head in range(n + 1):
                gains[nodes, head] = -np.inf
            while parent[member] < 0:
                parent[member] = nodes
                for head in range(n + 1):
                    gain = gains[member, head] - gains[member, chosen[member]]
                    if gain > gains[nodes, head]:
                        gains[nodes, head], words[nodes, head] = gain, words[member, head]
                member = node_of[chosen[member]]
            for head in range(1, n + 1):
                if parent[node_of[head]] == nodes:
                    node_of[head] = nodes
            nodes += 1
        node += 1
    total, roots = 0.0, 0
    for node in range(nodes - 1, -1, -1):
        head = chosen[node]
        if head >= 0:
            member = words[node, head]
            heads[member], total, roots = head, total + arcs[member, head], roots + (head == 0)
            while member != node:  # The nodes that this arc enters give up their own.
                chosen[member], member = -1, parent[member]
    return -np.inf if single_root and roots > 1 else total


@kernel
def best(
    arcs: ndarray,
    lengths: ndarray,
    order: ndarray,
    single_root: bool,
    heads: ndarray,
    totals: ndarray,
) -> None:
    """Fill ``heads [B, N]`` and ``totals [B]`` for the rows in ``order``."""
    for row in order:
        totals[row] = _best_tree(arcs[row, : lengths[row]], single_root, heads[row])


@routine
def _force(arcs: ndarray, word: int, head: int) -> None:
    for other in range(arcs.shape[1]):
        if other != head:
            arcs[word, other] = -np.inf


@kernel
def k_best(
    arcs: ndarray,
    lengths: ndarray,
    order: ndarray,
    single_root: bool,
    heads: ndarray,
    found: ndarray,
) -> None:
    """Fill ``heads [k, B, N]`` and count each row's trees in ``found``, by Lawler's (1972) method.

    When a tree is listed, the rest of its subset splits by the first word at which they differ from
    it. A subset is thus (cost of its best tree, rank of the tree that it split from, that word).
    """
    sources = np.empty((len(heads), 2), np.int64)
    spare = np.empty(heads.shape[2], np.int64)
    for row in order:
        n, rank = lengths[row], 0
        heap = [(0.0, -1, 0)]
        while len(heap) and rank < len(heads):
            _, source, first = heapq.heappop(heap)
            sources[rank, 0], sources[rank, 1] = source, first
            allowed, word = arcs[row, :n].copy(), first
            for before in range(first):
                _force(allowed, before, heads[source, row, before])
            while source >= 0:
                allowed[word, heads[source, row, word]] = -np.inf
                source, word = sources[source, 0], sources[source, 1]
            if not _best_tree(allowed, single_root, heads[rank, row]) > -np.inf:
                break
            for word in range(first, n if rank + 1 < len(heads) else 0):
                head = heads[rank, row, word]
                kept, allowed[word, head] = allowed[word, head], -np.inf
                score = _best_tree(allowed, single_root, spare)
                if score > -np.inf:
                    heapq.heappush(heap, (-score, rank, word))
                allowed[word, head] = kept
                _force(allowed, word, head)
            rank += 1
        found[row] = rank


@routine
def _draw(logits: ndarray, state: Any) -> tuple[Any, int]:
    """An index, by the softmax of ``logits``, which are overwritten."""
    top, total, chosen = -np.inf, 0.0, 0
    for logit in logits:
        top = max(top, logit)
    for i in range(len(logits)):
        logits[i] = np.exp(logits[i] - top)
        total += logits[i]
    state, uniform = draws.uniform(state)
    uniform *= total
    for i in range(len(logits)):
        if logits[i] > 0.0:
            chosen, uniform = i, uniform - logits[i]
            if uniform < 0.0:
                break
    return state, chosen


@kernel
def sample(
    arcs: ndarray,
    factors: ndarray,
    lengths: ndarray,
    order: ndarray,
    single_root: bool,
    seed: int,
    heads: ndarray,
) -> None:
    """Fill ``heads [S, B, N]`` by undoing the elimination that gave ``factors``, word by word.

    An arc among the first k words stands for itself or for a detour through a later word, and we
    draw which. When word k returns, the arcs that detour through it attach to it, and it draws a
    head among the nodes that still reach the root. This is exact: summed over where those detours
    led, their probability is word k's probability of such a head. No step subtracts or retries.
    """
    width = arcs.shape[1]
    logits, detours = np.empty(width + 1), np.empty(width, np.int64)
    for row in order:
        n, factor = lengths[row], factors[row]
        for draw in range(len(heads)):
            tree, state = heads[draw, row], draws.start(seed, draw * len(lengths) + row)
            for k in range(n):
                for word in range(k):
                    if detours[word] == k:
                        tree[word] = k + 1
                logits[0] = factor[k, 0]
                for word in range(k):
                    above = tree[word]
                    while 0 < above <= k:
                        above = tree[above - 1]
                    logits[word + 1] = factor[k, word + 1] if above == 0 else -np.inf
                    if above == 0 and single_root:
                        logits[0] = -np.inf
                state, tree[k] = _draw(logits[: k + 1], state)
                for word in range(k + 1):
                    if word == k or detours[word] == k:
                        logits[0] = arcs[row, word, tree[word]]
                        for later in range(k + 1, n):
                            logits[later - k] = factor[word, later + 1] + factor[later, tree[word]]
                        state, step = _draw(logits[: n - k], state)
                        detours[word] = k + step
