"""The compiled back end for chains, with fast paths for one shared transition matrix."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from . import _compiled, _direct, _memory, _products
from ._compiled import best, k_best, sample
from ._launch import flat_lengths
from ._structures import Scores

__all__ = ["best", "expectations", "is_direct", "k_best", "sample", "totals"]


def _shared(scores: Scores) -> bool:
    emissions, transitions, start, end = scores.tables
    size = scores.structure.shapes[0][1]
    alike = transitions.numel() == size * size and start.numel() == end.numel() == size
    return alike and emissions.shape[:-2] == scores.shape


def is_direct(scores: Scores) -> bool:
    return scores.structure.shapes[0][1] <= _direct.MOST_TAGS and _shared(scores)


def _lengths(scores: Scores) -> ndarray:
    _memory.require(_direct.BYTES_A_CELL * scores.tables[0].numel(), scores)
    return flat_lengths(scores)


def totals(
    scores: Scores, tags: Tensor | None, wide: bool, general: Callable[..., Tensor]
) -> Tensor:
    return _direct.totals(scores.tables, _lengths(scores), tags, wide, general)


def expectations(scores: Scores, kept: int, soft: bool = False) -> tuple[Tensor, list[Tensor]]:
    def general(*tables: Tensor) -> Tensor:
        return _compiled.expectations(scores._replace(tables=tables), 0)[0]

    if soft or kept > 1 or not _shared(scores):
        return _compiled.expectations(scores, kept, soft)
    emissions, transitions, start, end = scores.tables
    with suppress(_direct.Unfit):
        if (size := emissions.size(-1)) > _direct.MOST_TAGS:
            tables = emissions, start, end, transitions.reshape(size, size)
            return _products.expectations(tables, scores.lengths, kept)
        if not kept:
            return totals(scores, None, True, general), []
        if not (torch.is_grad_enabled() and any(x.requires_grad for x in scores.tables)):
            chains = _direct.Chains(scores.tables, _lengths(scores))
            marginals = chains.gradients(np.ones(len(chains.totals)))[0].reshape(emissions.shape)
            return torch.from_numpy(chains.totals).view(scores.shape), [torch.from_numpy(marginals)]
    return _compiled.expectations(scores, kept)
