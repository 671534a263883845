"""Support for rows of length 0, whose only structure is the empty one."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._structures import Scores


class Engine(NamedTuple):
    """Wraps an engine: it runs the longest row in place of each empty one, then fixes those."""

    engine: Any

    def expectations(
        self, scores: Scores, kept: int, soft: bool = False
    ) -> tuple[Tensor, list[Tensor]]:
        total, counts = self.engine.expectations(_filled(scores), kept, soft)
        return _where_real(scores, total, 0.0), [_where_real(scores, x, 0.0) for x in counts]

    def max_marginals(self, scores: Scores) -> Tensor:
        return _where_real(scores, self.engine.max_marginals(_filled(scores)), -torch.inf)

    def best(self, scores: Scores) -> tuple[Tensor, Tensor]:
        return _searched(scores, self.engine.best(_filled(scores)), 0.0)

    def sample(self, scores: Scores, count: int) -> tuple[Tensor, Tensor]:
        return _searched(scores, self.engine.sample(_filled(scores), count), 0.0)

    def k_best(self, scores: Scores, k: int) -> tuple[Tensor, Tensor]:
        return _searched(scores, self.engine.k_best(_filled(scores), k), 1)


def _filled(scores: Scores) -> Scores:
    """Replace empty rows by the longest row. A table that all rows share stays shared."""
    shape, lengths = scores.shape, scores.lengths.expand(scores.shape).flatten()
    rows = torch.arange(len(lengths), device=lengths.device).where(lengths > 0, lengths.argmax())
    tables = []
    for index, (table, cells) in enumerate(
        zip(scores.tables, scores.structure.shapes, strict=True)
    ):
        if math.prod(scores.batch_shape(index)) > 1:
            table = table.expand(*shape, *cells).reshape(-1, *cells)[rows].view(*shape, *cells)
        tables.append(table.where(lengths.any(), 0.0))
    return scores._replace(tables=tuple(tables), lengths=lengths[rows].clamp(min=1).view(shape))


def _where_real(scores: Scores, found: Tensor, otherwise: float) -> Tensor:
    real = (scores.lengths > 0).expand(scores.shape).to(found.device)
    return found.where(real[..., *[None] * (found.dim() - real.dim())], otherwise)


def _searched(
    scores: Scores, found: tuple[Tensor, Tensor], otherwise: float
) -> tuple[Tensor, Tensor]:
    """Fix a search's (totals, choices), setting them to ``otherwise`` and -1 in empty rows."""
    each, choices = found
    real = (scores.lengths > 0).expand(scores.shape)
    return (
        each.where(real.reshape(each.shape).to(each.device), otherwise),
        choices.where(real.reshape(-1, 1).to(choices.device), -1),
    )
