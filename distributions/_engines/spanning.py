"""Non-projective trees, on top of any back end.

Sums try a quick method first: the determinant or, on the CPU, an elimination in plain floats. The
rows that it cannot vouch for are redone by an elimination that never subtracts. Decoding and
sampling are sequential searches, so they run on the CPU.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Size, Tensor

from .. import _memory
from .._kernels import elimination, spanning
from .._semirings import Log
from .._structure import Kernel, Scores
from .._transforms import anywhere, by_probes, transformed
from .base import Engine, Found, Gradients, Pass, Sums, counted, shaped, weighed
from .compiled import COMPILED, Compiled
from .determinant import Determinant
from .launch import Launch, array, new_seed
from .reference import TORCH_STRUCT
from .threads import share_rows


def _top_words(allowed: Tensor, words: Tensor) -> Tensor:
    """Return a word in each row that all ``words`` can reach by ``allowed`` arcs, if one exists."""
    reach = allowed | torch.eye(allowed.size(-1), dtype=torch.bool, device=allowed.device)
    for _ in range((allowed.size(-1) - 1).bit_length()):
        reach = reach.float() @ reach.float() > 0
    return ((reach | ~words[..., None]).all(-2) & words).int().argmax(-1)


def _swap(arcs: Tensor, heads: Tensor) -> Tensor:
    """Exchange words by a map ``heads [B, N + 1]`` that is its own inverse."""
    arcs = arcs.gather(1, (heads[:, 1:, None] - 1).expand_as(arcs))
    return arcs.gather(2, heads[:, None].expand_as(arcs))


def _arranged(scores: Scores) -> tuple[Tensor, Tensor, Tensor]:
    """Arcs ``[rows, N, N + 1]`` as ``MatrixTree`` needs them, their mask, and the swap of words.

    Each row is padded with words that can attach only to its first word, with a score of 0.
    """
    structure: Any = scores.structure
    _memory.require(40 * math.prod(scores.shape) * structure.cells, scores, scores.lengths.device)
    (arcs,), lengths = scores.by_row()[1:3]
    real, nodes = structure.real(lengths), torch.arange(structure.width + 1, device=lengths.device)
    words, swap = nodes[1:] <= lengths[:, None], nodes.expand(len(lengths), -1)
    filler = ~words[..., None] & (nodes == (nodes[1:, None] > 1))
    forbids = structure.single_root and anywhere((arcs == -torch.inf) & real)
    arcs = arcs.double().where(real, torch.where(filler, 0.0, -torch.inf))
    if forbids:
        top = _top_words(arcs[..., 1:] > -torch.inf, words)[:, None] + 1
        swap = torch.where(nodes == 1, top, nodes.where(nodes != top, 1))
    return _swap(arcs, swap), real, swap


def _eliminate(arcs: Tensor, single_root: bool, plus: Any) -> tuple[Tensor, Tensor]:
    """``MatrixTree``'s recurrence in plain torch: log Z, and the logs of the final weights.

    Weights of arcs to the root or an earlier word are divided by their pivots.

    :param plus: a logaddexp. torch's is quickest, but its gradient is NaN at -inf.
    """
    total, factors = arcs.new_zeros(len(arcs)), torch.zeros_like(arcs)
    for k in reversed(range(arcs.size(1))):
        out, into = arcs[:, k, : k + 1], arcs[:, :k, k + 1]
        pivot = Log.sum(out[:, int(single_root and k > 0) :])
        out = out - pivot.masked_fill(pivot == -torch.inf, 0.0)[:, None]
        factors[:, k, : k + 1], factors[:, :k, k + 1] = out.detach(), into.detach()
        arcs = plus(arcs[:, :k, : k + 1], into[..., None] + out[:, None])
        total = total + pivot
    return total.masked_fill(total == -torch.inf, -torch.inf), factors


class _Stable(Compiled):
    """Runs ``MatrixTree`` on arranged rows. Of the general passes, only the kernels can divide."""

    def multiplies(self, scores: Scores) -> bool:
        return False

    def taped(self, scores: Scores, kept: int, soft: bool) -> Sums:
        structure: Any = scores.structure
        _memory.require(
            20 * scores.tables[0].numel() * structure.width, scores, scores.lengths.device
        )
        return by_probes(
            lambda x: _eliminate(x[0], structure.single_root, Log.plus)[0], scores.tables, kept
        )


_STABLE = _Stable()


def _stably(scores: Scores, kept: int, compute: Callable[[Scores, int, bool], Sums]) -> Sums:
    arcs, real, swap = _arranged(scores)
    # Large logarithms round coarsely, so each word's best score is taken out first.
    top = arcs.detach().amax(-1, keepdim=True).nan_to_num(0.0, 0.0, 0.0)
    goal = torch.ones((), dtype=torch.long, device=arcs.device)
    total, counts = compute(
        Scores(scores.structure, (arcs - top,), goal, arcs.shape[:1]), kept, False
    )
    counts = [_swap(x, swap).where(real, 0.0) for x in counts]
    counts = [x + (x.clamp(0.0, 1.0) - x).detach() for x in counts]  # It may round over.
    return shaped(scores, total + top.sum((1, 2)), counts)


def _search(kernel: Any, scores: Scores, terms: float, *results: np.ndarray) -> None:
    structure: Any = scores.structure
    _memory.require(8 * (math.prod(scores.shape) + 8) * structure.cells, scores)
    (table,), sizes = scores.by_row()[1:3]
    arcs, lengths, options = array(table), array(sizes, np.int64), (structure.single_root, *results)
    share_rows(lambda order: kernel(arcs, lengths, order, *options), lengths, terms)


def _no_heads(scores: Scores, count: int) -> np.ndarray:
    _memory.require(8 * count * math.prod(scores.shape) * scores.structure.width, scores)
    return np.full((count, math.prod(scores.shape), scores.structure.width), -1)


class Spanning(Engine):
    """The marginals also serve as the ``soft`` relaxation."""

    def __init__(self, backend: Engine) -> None:
        self.backend = backend

    def _launch(self, scores: Scores) -> Launch:
        structure: Any = scores.structure
        n, slots = structure.width, structure.cells + 1 | 1
        layout = n + 1, int(structure.single_root)
        return Launch(
            scores, Kernel(elimination.differentiate, layout, elimination.PLANES, slots, n**3)
        )

    def first(self, scores: Scores, kept: int, soft: bool, wanted: Sequence[bool]) -> Pass:
        if self.backend is COMPILED:
            return self._launch(scores).first(kept, False, wanted)
        _memory.require(
            64 * math.prod(scores.shape) * scores.structure.cells, scores, scores.lengths.device
        )
        found = Determinant(scores)
        return counted(scores, found.total, [found.marginals.flatten(1)], kept)

    def second(
        self, scores: Scores, soft: bool, wanted: Sequence[bool], total: Tensor, counts: Any
    ) -> Gradients:
        if self.backend is COMPILED:
            return self._launch(scores).second(False, wanted, total, counts)
        return weighed(scores, [Determinant(scores).second(total, *counts)], None)

    def taped(self, scores: Scores, kept: int, soft: bool) -> Sums:
        return _stably(scores, kept, _STABLE.taped)

    def expectations(self, scores: Scores, kept: int, soft: bool = False) -> Sums:
        if self.backend is TORCH_STRUCT or transformed(scores.tables):  # Its determinant is wrong.
            return self.taped(scores, kept, soft)
        total, counts = super().expectations(scores, kept)
        if not (unsafe := total.isnan()).any():
            return total, counts
        rows, index = scores.by_row(), unsafe.flatten().nonzero()[:, 0]
        rows = Scores(rows.structure, (rows.tables[0][index],), rows.lengths[index], index.shape)
        again, parts = _stably(
            rows, kept, _STABLE.expectations if self.backend is COMPILED else _STABLE.taped
        )
        counts = [
            x.reshape(-1, *y.shape[1:]).index_copy(0, index, y)
            for x, y in zip(counts, parts, strict=True)
        ]
        return shaped(scores, total.flatten().double().index_copy(0, index, again), counts)

    def decode(self, scores: Scores, count: int | None) -> Found:
        structure: Any = scores.structure
        heads = _no_heads(scores, 1 if count is None else count)
        if count is None:
            best = np.empty(heads.shape[1])
            _search(spanning.best, scores, 20 * structure.cells, heads[0], best)
            return torch.from_numpy(best), torch.from_numpy(heads)
        arcs, _, swap = _arranged(scores)
        totals, factors = _eliminate(arcs, structure.single_root, torch.logaddexp)
        lengths, seed = array(scores.flat_lengths(), np.int64), new_seed()
        if (totals > -torch.inf).all():
            given = array(arcs), array(factors), lengths
            share_rows(
                lambda order: spanning.sample(*given, order, structure.single_root, seed, heads),
                lengths,
                50 * count * structure.cells,
            )
        drawn, swap = torch.from_numpy(heads).to(totals.device), swap.expand(count, -1, -1)
        return totals, swap.gather(2, drawn.gather(2, swap[..., 1:] - 1).clamp(min=0))

    def listed(self, scores: Scores, k: int) -> Found:
        heads, found = _no_heads(scores, k), np.empty(math.prod(scores.shape), np.int64)
        _search(spanning.k_best, scores, 7 * k * scores.structure.width**3, heads, found)
        return torch.from_numpy(found), torch.from_numpy(heads)

    def max_marginals(self, scores: Scores) -> Tensor:
        """Decode once for each arc, with its word's other heads forbidden."""
        (arcs,), (width, size), found = scores.tables, scores.structure.shapes[0], []
        shape, real = Size([size]) + scores.shape, scores.structure.real(scores.lengths)
        arcs = arcs.double().where(real, -torch.inf).expand(*shape, width, size)
        others = ~torch.eye(size, dtype=torch.bool, device=arcs.device)
        for word in range(width):
            given = arcs.detach().clone()
            given[..., word, :].masked_fill_(others[:, *[None] * len(scores.shape)], -torch.inf)
            totals, heads = self.best(scores._replace(tables=(given,), shape=shape))
            heads = heads.view(*shape, width, 1).to(arcs.device)
            total = arcs.gather(-1, heads.clamp(min=0)).where(heads >= 0, 0.0).sum((-2, -1))
            found.append(total.where(totals.to(arcs.device) > -torch.inf, -torch.inf))
        return torch.stack(found, -1).movedim(0, -1).where(real, -torch.inf)
