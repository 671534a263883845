"""The torch-struct back end, for the structures that it has. Each quantity is a total's gradient.

Torch-struct needs a full-length row and at least two tokens, and a short row corrupts a semi-Markov
batch. The rows of chains are therefore made full: an extra first step enters the first label from a
dummy, and padding repeats the last label with a score of 0.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch_struct import CKY_CRF, DepTree, LinearChain, SemiMarkov

from .. import _memory
from .._semirings import Log, Max, Sampled
from .._structure import Scores
from .._transforms import by_probes, transformed
from .base import Found, Sums, choices, shaped
from .tensors import Tensors

_BYTES_A_TERM = 64  # Eight float64s, counting what autograd keeps.
_SAMPLING_BYTES = 2**28
_MOST_SCANNED_STATES = 32


@cache
def _quiet(struct: type) -> Any:
    """A torch-struct algorithm that does not set ``requires_grad`` when it reads a shape."""
    return type(struct.__name__, (struct,), {"_get_dimension": lambda self, edge: edge.shape})


def segmentation(rows: Scores, semiring: Any) -> Tensor:
    """A chain is a segmentation whose segments are single tokens."""
    (parts, transitions, start, end), lengths = rows.tables, rows.lengths.view(-1, 1, 1, 1)
    segments = parts if parts.dim() == 4 else parts[:, :, None]
    width, longest, size = segments.shape[1:]
    first, extra = (torch.arange(n, device=parts.device)[:, None] for n in (width, longest))
    ends, stay = first[:, None] + extra + 1, torch.eye(size).to(parts).log()
    segments = segments + torch.where(ends == lengths, end[:, None, None], 0.0)
    transitions = transitions.view(len(parts), -1, size, size).expand(-1, width - 1, -1, -1)
    steps = torch.cat([stay[:, :1] + start[:, None, None], transitions], 1)
    edges = steps[:, :, None] + segments.where(ends <= lengths, -torch.inf)[:, :, :, None]
    ones = torch.where(first[:, None] >= lengths, stay, edges[:, :, 0])
    if parts.dim() == 3:
        return _quiet(LinearChain)(semiring).sum(ones.mT)
    # Its index is the length, and length 0 is never read.
    edges = torch.cat([ones.detach()[:, :, None], ones[:, :, None], edges[:, :, 1:]], 2)
    return _quiet(SemiMarkov)(semiring).sum(edges.mT)


def bracketing(rows: Scores, semiring: Any) -> Tensor:
    return _quiet(CKY_CRF)(semiring).sum(rows.tables[0], rows.lengths)


def projective(rows: Scores, semiring: Any) -> Tensor:
    (arcs,), struct, structure = rows.tables, _quiet(DepTree)(semiring), rows.structure
    diagonal = torch.eye(structure.width, dtype=torch.bool, device=arcs.device)
    # Its distribution would set this on the class.
    struct.multiroot = not structure.single_root  # type: ignore[attr-defined]
    return struct.sum(torch.where(diagonal, arcs[..., :1], arcs[..., 1:]).mT, rows.lengths.tolist())


def _size(scores: Scores) -> int:
    """The bytes that torch-struct takes for each row, or 0 if it cannot or should not be used."""
    structure, rows = scores.structure, math.prod(scores.shape)
    if not (structure.torch_struct and rows) or transformed(scores.tables):
        return 0
    if len(scores.tables) == 1:
        return _BYTES_A_TERM * (structure.width**3 // 2 + 8 * structure.cells)
    states = structure.sizes[0] // structure.width  # Its scan is cubic in these.
    size = _BYTES_A_TERM * structure.width * states**3
    fits = size * rows <= _memory.capacity(scores.lengths.device) / 4
    return size * (fits and states <= _MOST_SCANNED_STATES)


def _rows(scores: Scores) -> Scores:
    """Float64 tables ``[B, ...]`` with 0 in padding."""
    _memory.require(_size(scores) * math.prod(scores.shape), scores, scores.lengths.device)
    rows = scores.by_row()
    masks = (rows.structure.real(rows.lengths, i) for i in range(len(rows.tables)))
    tables = (x.double().where(real, 0.0) for x, real in zip(rows.tables, masks, strict=True))
    return rows._replace(tables=tuple(tables))


def _sums(rows: Scores, kept: int, semiring: Any) -> Sums:
    """The total and its gradient by the first ``kept`` tables, in any grad mode."""

    def total(tables: Sequence[Tensor]) -> Tensor:
        filled = rows._replace(tables=tuple(tables), lengths=rows.lengths.clamp(min=1))
        found = rows.structure.torch_struct(filled, semiring).where(rows.lengths > 0, 0.0)
        return found.masked_fill(found == -torch.inf, -torch.inf)  # Such a row has no gradient.

    found, counts = by_probes(total, rows.tables, kept)
    return found, [x.where(rows.structure.real(rows.lengths, i), 0.0) for i, x in enumerate(counts)]


class TorchStruct(Tensors):
    def expectations(self, scores: Scores, kept: int, soft: bool = False) -> Sums:
        if soft or not _size(scores):
            return super().expectations(scores, kept, soft)
        return shaped(scores, *_sums(_rows(scores), kept, Log))

    def decode(self, scores: Scores, count: int | None) -> Found:
        if count == 0 or not (size := _size(scores)):
            return super().decode(scores, count)
        rows, found = _rows(scores), []
        most = max(_SAMPLING_BYTES // (size * len(rows.lengths)), 1)
        for done in range(0, count or 1, most):
            shape = torch.Size([min(most, (count or 1) - done), *rows.shape])
            total, (used,) = _sums(
                rows._replace(shape=shape).by_row(), 1, Sampled if count else Max
            )
            found.append(choices(scores, used.unflatten(0, shape)))
        return total[: len(rows.lengths)], torch.cat(found)


TORCH_STRUCT = TorchStruct()
