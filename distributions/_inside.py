"""The engine of the grammars: the inside algorithm in plain torch, on any device."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from . import _memory
from ._compiled import k_best
from ._reference import max_marginals
from ._rules import Choose, Factored, Full, Plus, square
from ._structures import Scores
from ._structures.semirings import Log
from ._transforms import beneath, by_probes
from .relaxed import gumbel

__all__ = ["best", "expectations", "k_best", "max_marginals", "sample"]
_TERMS_AT_ONCE = 2**22


def _rows(scores: Scores, kept: int, copies: int) -> tuple[list[Tensor], Tensor]:
    """Flatten the batch axes. A shared table stays unbatched unless it is among the ``kept``.

    :param copies: how many span-sized tensors the caller will allocate for each row.
    """
    structure, shape, rows = scores.structure, scores.shape, math.prod(scores.shape)
    width, count, across = structure.width, structure.sizes[2], structure.shapes[3][1]
    own = [i == 1 or i < kept or len(scores.batch_shape(i)) > 0 for i in range(len(scores.tables))]
    sizes = zip(structure.sizes[1:], own[1:], strict=True)
    size = (
        sum(n * (rows if each else 1) for n, each in sizes) * 6 + copies * rows * structure.sizes[0]
    )
    each = across if len(own) > 4 else count  # what a split multiplies, and what its sum does
    size += rows * width**2 * (width * each + (4 * count if len(own) > 4 else 2 * count**2))
    _memory.require(8 * size, scores, scores.lengths.device)
    tables = [
        table.expand(*shape, *cells).reshape(rows, *cells) if each else table
        for table, cells, each in zip(scores.tables, structure.shapes, own, strict=True)
    ]
    return tables, scores.lengths.expand(shape).reshape(rows)


class _Chart:
    """The inside sums of every span, up to the longest row's length."""

    def __init__(self, tables: Sequence[Tensor], lengths: Tensor, plus: Plus) -> None:
        spans, terminals, root, *rules = tables
        count, device = root.size(-1), lengths.device
        if terminals.size(1) < 2:
            spans, terminals = F.pad(spans, (0, 0, 0, 1, 0, 1)), F.pad(terminals, (0, 0, 0, 1))
        self.width = width = max([2, *beneath(lengths).flatten().tolist()])
        places = torch.arange(width, device=device)
        words = terminals[:, :width].double() + spans[..., places, places, count:]
        words = words.where((places < lengths[:, None])[..., None], 0.0)
        extra, first = (places[1:, None] + places < width).nonzero().T
        spans = spans[..., first, first + extra + 1, :count]
        kind = Full if len(rules) == 1 else Factored
        self.rules, self.sums = kind(words, [x.double() for x in rules], plus), [words]
        for own in spans.split(list(range(width - 1, 0, -1)), -2):
            self.sums.append(self.rules.wider(self.sums[1:]) + own)
        tops = torch.stack([sums[:, 0] for sums in self.sums[1:]], 1)
        index = (lengths - 2).clamp(min=0)[:, None, None].expand(-1, 1, count)
        self.tops = (tops.gather(1, index)[:, 0] + root).where(lengths[:, None] > 1, -torch.inf)
        self.total = plus(self.tops, -1)


def expectations(scores: Scores, kept: int, soft: bool = False) -> tuple[Tensor, list[Tensor]]:
    """Return log Z and expected counts. ``soft`` is ignored: the relaxation is the marginals."""
    tables, lengths = _rows(scores, kept, 5 * (kept > 0))

    def probe(tables: Sequence[Tensor], probes: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        probed = [*map(torch.add, tables, probes), *tables[len(probes) :]]
        total = _Chart(probed, lengths.clone(), Log.sum).total
        total = total.masked_fill(total == -torch.inf, -torch.inf)  # An empty row has no gradient.
        return total.sum(), total

    tables[:kept] = [table.double() for table in tables[:kept]]
    total, counts = by_probes(probe, tables, kept) if kept else (probe(tables, [])[1], [])
    return total.reshape(scores.shape), [x.reshape(*scores.shape, *x.shape[1:]) for x in counts]


@torch.no_grad()
def _decode(scores: Scores, count: int, plus: Plus, choose: Choose) -> tuple[Tensor, Tensor]:
    """Decode from the top down, handling all the nodes of one width at once."""
    tables, lengths = _rows(scores, 0, 2)
    chart, side, rows = _Chart(tables, lengths, plus), scores.structure.width, len(lengths)
    symbols = lengths.new_full((count, rows, side, side), -1)
    if (chart.total > -torch.inf).all() and symbols.numel():
        (words, *phrases), size = chart.sums, chart.tops.size(-1)
        padded = [F.pad(x, (0, words.size(-1)), value=-torch.inf) for x in phrases]
        sums = square([F.pad(words, (size, 0), value=-torch.inf), *padded])
        row = torch.arange(rows, device=lengths.device)
        symbols[:, row, 0, lengths - 1] = choose(chart.tops.expand(count, -1, -1))
        each = side * sums.size(-1) * tables[-1].size(-2)
        for width in range(chart.width, 1, -1):
            nodes: Any = (symbols.diagonal(width - 1, 2, 3) >= 0).nonzero()
            for part in nodes.split(max(_TERMS_AT_ONCE // each, 1)) if len(nodes) else ():
                draw, row, first = part.T
                parent = symbols[draw, row, first, first + width - 1]
                split, left, right = chart.rules.children(sums, row, first, parent, width, choose)
                symbols[draw, row, first, first + split] = left
                symbols[draw, row, first + split + 1, first + width - 1] = right
    return chart.total.reshape(scores.shape), symbols.flatten(2)


def best(scores: Scores) -> tuple[Tensor, Tensor]:
    return _decode(scores, 1, torch.amax, lambda logs: logs.argmax(-1))


def sample(scores: Scores, count: int) -> tuple[Tensor, Tensor]:
    return _decode(
        scores, count, Log.sum, lambda logs: (logs + gumbel(logs.shape, logs)).argmax(-1)
    )
