"""Sampling without replacement, for any structure, from its log-partitions and samples alone.

The structures not yet drawn lie in disjoint regions, each of which forces some cells and forbids
others. A draw picks a region by its mass, and a structure within it. The rest of that region is
then split (Lawler, 1972): its i-th piece agrees with the draw on i cells, and differs on the next.
"""

import math

import torch
from torch import Tensor

from ._exact import Exact
from ._semirings import gumbel
from ._structure import Scores

# A cell is forced by this bonus, so a structure less likely than exp(-_BONUS / 2) is never drawn.
_BONUS = 1e6
_CELLS_AT_ONCE = 2**22


def _within(scores: Scores, regions: Tensor) -> Scores:
    """Restrict the scores to ``regions [..., cells]``: 1 forces a cell and -1 forbids it."""
    first, *rest = scores.tables
    marks = regions.unflatten(-1, scores.structure.shapes[0])
    first = (first.double() + _BONUS * (marks > 0)).masked_fill(marks < 0, -torch.inf)
    return scores._replace(tables=(first, *rest), shape=regions.shape[:-1])


def _piece(region: Tensor, drawn: Tensor, ranks: Tensor, index: Tensor) -> Tensor:
    """Return the subregion that first differs from ``drawn`` at the cell of rank ``index``."""
    index = index[..., None]
    return torch.where(ranks < index, drawn, torch.where(ranks == index, -drawn, region))


@torch.no_grad()
def draw(crf: Exact, k: int) -> Tensor:
    """Values ``[k, ...]``, which are -1 past a row's last structure."""
    scores, engine, shape = crf._scores, crf._engine, crf.batch_shape
    cells, device = scores.structure.shapes[0], scores.lengths.device
    whole = engine.expectations(scores, 0)[0]
    crf._require_structure(whole)
    usable = crf._usable(0).expand(*shape, *cells).flatten(-len(cells))
    at_once = max(_CELLS_AT_ONCE // max(math.prod(shape) * scores.structure.cells, 1), 1)
    region = torch.zeros_like(usable, dtype=torch.int8)
    spent = torch.zeros(shape, dtype=torch.bool, device=device)
    values, splits, masses = [], [], []
    while True:
        value = crf._values(engine.sample(_within(scores, region), 1)[1], shape)[0]
        values.append(value.masked_fill(spent.view(shape + (1,) * crf.event_dim), -1))
        if len(values) == k:
            return torch.stack(values)
        used = crf._parts(value).flatten(-len(cells)) > 0
        # Once a structure's own cells are forced, no other is left, unless it can have more.
        open_ = (usable if scores.structure.nested else used) & (region == 0)
        ranks = (open_.cumsum(-1) - 1).masked_fill(~open_, open_.size(-1))
        splits.append((region, used.to(region.dtype) * 2 - 1, ranks))
        counts, found = open_.sum(-1), []
        for index in torch.arange(max([1, *counts.flatten().tolist()]), device=device).split(
            at_once
        ):
            index = index.view(-1, *[1] * len(shape))
            pieces = _piece(*splits[-1], index)
            mass = engine.expectations(_within(scores, pieces), 0)[0] - whole
            mass = mass - _BONUS * (pieces > 0).sum(-1).double()
            found.append(mass.where((mass > -_BONUS / 2) & (index < counts) & ~spent, -torch.inf))
        masses.append(torch.cat(found))
        keys = [(mass + gumbel(mass.shape, mass)).max(0) for mass in masses]
        best, chosen = torch.stack([key.values for key in keys]).max(0)
        spent, region = best == -torch.inf, torch.zeros_like(region)
        for turn, (mass, (_, index), split) in enumerate(zip(masses, keys, splits, strict=True)):
            mine = (chosen == turn) & ~spent
            region = _piece(*split, index).where(mine[..., None], region)
            mass.scatter_add_(0, index[None], torch.where(mine, -torch.inf, 0.0).to(mass)[None])
