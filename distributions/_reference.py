"""The torch-struct back end, which serves every device. Each quantity is a gradient of a total."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import _interpreter, _memory
from ._structures import MatrixTree, Scores, Structure
from ._structures.semirings import Log, Max, Sampled, Soft
from ._transforms import by_probes, transformed

_BYTES_A_TERM = 64  # Eight float64s, counting what autograd keeps.
_SAMPLING_BYTES = 2**28
_MOST_SCANNED_STATES = 32


def _plan(scores: Scores, semiring: Any) -> tuple[bool, int]:
    """Return whether to use torch-struct rather than the interpreter, and the bytes per row.

    Torch-struct's scan is cubic in the number of states, so large chains use the interpreter. So
    does a relaxation, whose value depends on the order of summation.
    """
    structure, device = scores.structure, scores.lengths.device
    stepwise = _BYTES_A_TERM * 3 * structure.terms
    if semiring is Soft or (transformed(scores.tables) and not isinstance(structure, MatrixTree)):
        return False, 3 * stepwise
    if type(structure).total is Structure.total:  # torch-struct lacks it.
        return False, stepwise + _BYTES_A_TERM * structure.slots
    if not structure.states:
        return True, _BYTES_A_TERM * (structure.terms + structure.slots)
    scan = _BYTES_A_TERM * structure.width * structure.states**3
    fits = scan * math.prod(scores.shape) <= _memory.capacity(device) / 4
    return (True, scan) if fits and structure.states <= _MOST_SCANNED_STATES else (False, stepwise)


def _rows(scores: Scores, size: int) -> tuple[list[Tensor], Tensor]:
    """Float64 tables ``[B, ...]`` with 0 in padding, and lengths ``[B]``."""
    structure, shape = scores.structure, scores.shape
    _memory.require(size * math.prod(shape), scores, scores.lengths.device)
    lengths, tables = scores.lengths.expand(shape).flatten(), []
    for index, (table, cells) in enumerate(zip(scores.tables, structure.shapes, strict=True)):
        table = table.double().expand(*shape, *cells).reshape(-1, *cells)
        tables.append(table.where(structure.real(lengths, index), 0.0))
    return tables, lengths


def _total(
    structure: Structure, tables: Sequence[Tensor], lengths: Tensor, semiring: Any, direct: bool
) -> Tensor:
    if not len(lengths):
        return torch.cat([table.flatten(1) for table in tables], 1).sum(1)
    if direct:
        total = structure.total(tables, lengths, semiring)
    else:
        total = _interpreter.total(structure, [t.flatten(1) for t in tables], lengths, semiring)
    if not (any(t.requires_grad for t in tables) or transformed(tables)):
        return total.detach()  # torch-struct asks for gradients of its own.
    return total.masked_fill(total == -torch.inf, -torch.inf)  # An empty row has no gradient.


def _counts(
    structure: Structure,
    tables: Sequence[Tensor],
    lengths: Tensor,
    semiring: Any,
    direct: bool,
    kept: int,
) -> tuple[Tensor, list[Tensor]]:
    """The total and its gradient by the first ``kept`` tables, in any grad mode."""

    def probe(tables: Sequence[Tensor], probes: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        own = lengths.clone()  # Autograd cannot save a tensor that was made in inference mode.
        pairs = list(zip(tables, [*probes, *map(torch.zeros_like, tables[kept:])], strict=True))
        if semiring is not Soft:
            total = _total(structure, [a + b for a, b in pairs], own, semiring, direct)
            return total.sum(), total
        both = [torch.stack(pair).flatten(2) for pair in pairs]
        total, probed = _interpreter.total(structure, both, own, Soft)
        return probed.where(total > -torch.inf, 0.0).sum(), total

    total, counts = by_probes(probe, tables, kept)
    return total, [count.where(structure.real(lengths, i), 0.0) for i, count in enumerate(counts)]


def expectations(scores: Scores, kept: int, soft: bool = False) -> tuple[Tensor, list[Tensor]]:
    semiring = Soft if soft else Log
    direct, size = _plan(scores, semiring)
    request = scores.structure, *_rows(scores, size), semiring, direct
    total, counts = _counts(*request, kept) if kept else (_total(*request), [])
    return total.reshape(scores.shape), [c.reshape(*scores.shape, *c.shape[1:]) for c in counts]


def max_marginals(scores: Scores) -> Tensor:
    structure = scores.structure
    tables, lengths = _rows(scores, _BYTES_A_TERM * (4 * structure.terms + structure.slots))
    found = _interpreter.max_marginals(structure, [x.flatten(1) for x in tables], lengths)
    found = found.view_as(tables[0]).where(structure.real(lengths), -torch.inf)
    return found.reshape(*scores.shape, *structure.shapes[0])


@torch.no_grad()
def _decode(scores: Scores, count: int, semiring: Any) -> tuple[Tensor, Tensor]:
    structure, (direct, size) = scores.structure, _plan(scores, semiring)
    tables, lengths = _rows(scores, size)
    choices = lengths.new_empty(count, len(lengths), structure.lines)
    total = lengths.new_zeros(len(lengths), dtype=torch.float64)
    for part in choices.split(max(_SAMPLING_BYTES // (size * max(len(lengths), 1)), 1)):
        *copies, sizes = (x.expand(len(part), *x.shape).flatten(0, 1) for x in (*tables, lengths))
        totals, (used,) = _counts(structure, copies, sizes, semiring, direct, 1)
        most, option = used.reshape(*part.shape, structure.options).max(-1)
        part.copy_(option.where(most > 0, -1))
        total = totals[: len(lengths)] if len(part) else total
    return total.reshape(scores.shape), choices


def best(scores: Scores) -> tuple[Tensor, Tensor]:
    return _decode(scores, 1, Max)


def sample(scores: Scores, count: int) -> tuple[Tensor, Tensor]:
    return _decode(scores, count, Sampled)
