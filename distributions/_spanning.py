"""Non-projective trees, on top of either back end.

Sums run on that back end. Decoding and sampling are sequential searches, so they run on the CPU.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Size, Tensor

from . import _memory
from ._kernels import spanning
from ._launch import array, flat_lengths, new_seed, share_rows
from ._structures import MatrixTree, Scores
from ._transforms import anywhere, beneath, in_torch_func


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


def arrange(scores: Scores) -> tuple[Scores, Tensor | None, Tensor | None]:
    """Prepare scores for ``MatrixTree``, and return them with a mask and a word swap if needed.

    Each row is padded with words that can attach only to its first word, with a score of 0.
    """
    structure, width, rows = scores.structure, scores.structure.width, math.prod(scores.shape)
    assert isinstance(structure, MatrixTree)
    _memory.require(40 * rows * structure.cells, scores, scores.lengths.device)
    lengths = scores.lengths.expand(scores.shape).flatten()
    arcs = scores.tables[0].expand(*scores.shape, -1, -1).reshape(rows, width, width + 1)
    if rows and not anywhere(lengths != width) and beneath(arcs.detach()).min() > -torch.inf:
        return Scores(structure, (arcs,), lengths, lengths.shape), None, None
    real, nodes = structure.real(lengths), torch.arange(width + 1, device=lengths.device)
    words, swap = nodes[1:] <= lengths[:, None], None
    filler = torch.where(~words[..., None] & (nodes == 1), 0.0, -torch.inf)
    forbids = structure.single_root and anywhere((arcs == -torch.inf) & real)
    arcs = arcs.where(real, filler)
    if forbids:
        top = _top_words(arcs[..., 1:] > -torch.inf, words)[:, None] + 1
        swap = torch.where(nodes == 1, top, nodes.where(nodes != top, 1))
        arcs = _swap(arcs, swap)
    return Scores(structure, (arcs,), lengths.new_full((rows,), width), lengths.shape), real, swap


def _search(kernel: Any, scores: Scores, terms: float, *results: np.ndarray) -> None:
    structure: Any = scores.structure
    lengths, cells = flat_lengths(scores), structure.shapes[0]
    _memory.require(8 * (len(lengths) + 8) * structure.cells, scores)
    arcs = array(scores.tables[0].expand(*scores.shape, *cells)).reshape(-1, *cells)
    options = structure.single_root, *results
    share_rows(lambda order: kernel(arcs, lengths, order, *options), lengths, terms)


def _no_heads(scores: Scores, count: int) -> np.ndarray:
    return np.full((count, math.prod(scores.shape), scores.structure.width), -1)


class Spanning:
    def __init__(self, backend: Any) -> None:
        self.backend = backend

    def expectations(
        self, scores: Scores, kept: int, soft: bool = False
    ) -> tuple[Tensor, list[Tensor]]:
        """Return log Z and the marginals, which also serve as the ``soft`` relaxation."""
        arranged, real, swap = arrange(scores)
        total, counts = self.backend.expectations(arranged, kept)
        if kept:
            marginals = counts[0] if swap is None else _swap(counts[0], swap)
            marginals = marginals if real is None else marginals.where(real, 0.0)
            if in_torch_func():  # Rounding may leave a rare arc at -1e-17.
                marginals = marginals + (marginals.clamp(0.0, 1.0) - marginals).detach()
            else:
                marginals.detach().clamp_(0.0, 1.0)
            counts = [marginals.reshape(*scores.shape, *marginals.shape[1:])]
        return total.reshape(scores.shape), counts

    @staticmethod
    def best(scores: Scores) -> tuple[Tensor, Tensor]:
        heads, totals = _no_heads(scores, 1), np.empty(math.prod(scores.shape))
        _search(spanning.best, scores, 20 * scores.structure.cells, heads[0], totals)
        return torch.from_numpy(totals).reshape(scores.shape), torch.from_numpy(heads)

    @staticmethod
    def max_marginals(scores: Scores) -> Tensor:
        """Decode once for each arc, with its word's other heads forbidden."""
        (arcs,), (width, size), found = scores.tables, scores.structure.shapes[0], []
        shape, real = Size([size]) + scores.shape, scores.structure.real(scores.lengths)
        arcs = arcs.double().where(real, -torch.inf).expand(*shape, width, size)
        others = ~torch.eye(size, dtype=torch.bool, device=arcs.device)
        for word in range(width):
            given = arcs.detach().clone()
            given[..., word, :].masked_fill_(others[:, *[None] * len(scores.shape)], -torch.inf)
            totals, heads = Spanning.best(scores._replace(tables=(given,), shape=shape))
            heads = heads.view(*shape, width, 1).to(arcs.device)
            total = arcs.gather(-1, heads.clamp(min=0)).where(heads >= 0, 0.0).sum((-2, -1))
            found.append(total.where(totals.to(arcs.device) > -torch.inf, -torch.inf))
        return torch.stack(found, -1).movedim(0, -1).where(real, -torch.inf)

    @staticmethod
    def k_best(scores: Scores, k: int) -> tuple[Tensor, Tensor]:
        heads, found = _no_heads(scores, k), np.empty(math.prod(scores.shape), np.int64)
        _search(spanning.k_best, scores, 20 * k * scores.structure.terms, heads, found)
        return torch.from_numpy(found), torch.from_numpy(heads)

    @staticmethod
    @torch.no_grad()
    def sample(scores: Scores, count: int) -> tuple[Tensor, Tensor]:
        arranged, _, swap = arrange(scores)
        structure: Any = scores.structure
        totals, factors = structure.eliminate(arranged.tables[0].double(), torch.logaddexp)
        lengths, heads, seed = flat_lengths(scores), _no_heads(scores, count), new_seed()
        if (totals > -torch.inf).all():
            given = array(arranged.tables[0]), array(factors), lengths
            share_rows(
                lambda order: spanning.sample(*given, order, structure.single_root, seed, heads),
                lengths,
                50 * count * structure.cells,
            )
        drawn = torch.from_numpy(heads).to(totals.device)
        if swap is not None:
            swap = swap.expand(count, -1, -1)
            drawn = swap.gather(2, drawn.gather(2, swap[..., 1:] - 1).clamp(min=0))
        return totals.reshape(scores.shape), drawn
