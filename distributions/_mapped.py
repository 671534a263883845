import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ._structures import Scores
from ._transforms import Mapped


class Engine:
    """The engine for ``torch.func`` and forward-mode autograd. It computes expectations with the
    plain torch ``reference``, and decodes and samples with the CRF's ``own`` engine."""

    def __init__(self, reference: Any, own: Any) -> None:
        self.reference, self.own = reference, own

    def expectations(
        self, scores: Scores, kept: int, soft: bool = False
    ) -> tuple[Tensor, list[Tensor]]:
        return self.reference.expectations(scores, kept, soft)

    def best(self, scores: Scores) -> tuple[Tensor, Tensor]:
        totals, choices = _by_row(self.own.best, scores, scores.lengths)
        return totals.view(scores.shape), choices

    def sample(self, scores: Scores, count: int) -> tuple[Tensor, Tensor]:
        # This dummy draw makes vmap apply its `randomness` setting to the sampler.
        lengths = scores.lengths + torch.randint(1, (), device=scores.lengths.device)
        totals, choices = _by_row(lambda rows: self.own.sample(rows, count), scores, lengths)
        return totals.view(scores.shape), choices

    def k_best(self, scores: Scores, k: int) -> tuple[Tensor, Tensor]:
        return _by_row(lambda rows: self.own.k_best(rows, k), scores, scores.lengths)


def _by_row(
    search: Callable[[Scores], tuple[Tensor, Tensor]], scores: Scores, lengths: Tensor
) -> tuple[Tensor, Tensor]:
    structure, shape, rows = scores.structure, scores.shape, math.prod(scores.shape)

    def plain(lengths: Tensor, *tables: Tensor) -> tuple[Tensor, Tensor]:
        totals, choices = search(Scores(structure, tables, lengths, lengths.shape))
        return totals, choices.transpose(0, 1).contiguous()

    tables = [
        table.detach().expand(*shape, *cells).reshape(rows, *cells)
        for table, cells in zip(scores.tables, structure.shapes, strict=True)
    ]
    totals, choices = Mapped.apply(plain, lengths.expand(shape).reshape(rows), *tables)
    return totals, choices.transpose(0, 1)
