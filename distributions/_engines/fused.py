"""The Triton back end: log Z, its gradient, marginals and the mode. The rest is that of tensors."""

import math
import os
from collections.abc import Sequence
from contextlib import nullcontext
from importlib.util import find_spec
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from .. import _memory
from .._kernels.program import CELL, COUNT
from .._structure import Scores, Structure
from .base import Found, Pass, choices, counted
from .lowering import program
from .tensors import Tensors

TILE, WARPS = 1024, 8  # terms at once, and warps to share them


def require(device: torch.device) -> None:
    if not find_spec("triton"):
        raise ImportError(
            "backend='triton' needs Triton. Install pyro-nlp with its extra [triton]."
        )
    if device.type != "cuda" and os.environ.get("TRITON_INTERPRET") != "1":
        raise ValueError(
            f"backend is 'triton', but the scores are on {device}. Move them to a CUDA device, or "
            "use 'auto'."
        )


def _uploaded(structure: Structure, device: torch.device) -> tuple[list[Tensor], int, int]:
    """The kernel's rules, levels, leaves and goals; its slots; and a rule's terms in one tile."""
    found = program(structure)
    order, leaves = np.argsort(found.levels, kind="stable"), found.leaves.copy()
    starts = np.unique(found.levels[order], return_index=True)[1]
    for table, before in enumerate(accumulate(structure.sizes[:-1]), 1):
        leaves[found.bounds[table] : found.bounds[table + 1], CELL] += before
    arrays = found.rules[order], np.append(starts, len(order)), leaves, found.goals
    usual = math.ceil(found.rules[:, COUNT].sum() / max(len(order), 1))
    tensors = [torch.from_numpy(np.ascontiguousarray(x, np.int32)).to(device) for x in arrays]
    return tensors, len(found.origins), min(max(1 << (usual - 1).bit_length(), 8), 64)


def _run(scores: Scores, best: bool, down: bool) -> tuple[Tensor, Sequence[Tensor]]:
    """The totals and, if ``down``, each row's counts of each table's cells."""
    from .fused_kernel import run

    structure, device = scores.structure, scores.lengths.device
    rows, cells = math.prod(scores.shape), structure.cells
    _memory.require(24 * rows * cells, scores, device)
    arrays, slots, terms = structure.kept(("triton", device), lambda: _uploaded(structure, device))
    _memory.require(24 * rows * cells + 32 * rows * slots, scores, device)
    (rules, levels, leaves, _), held = arrays, rows if down else 1
    flat = torch.cat([scores.flat(i) for i in range(len(scores.tables))], 1)
    charts = torch.full((rows, slots), -torch.inf, dtype=torch.float64, device=device)
    totals, counts = charts.new_empty(rows), charts.new_zeros(held, cells)
    given = flat, scores.flat_lengths().contiguous(), *arrays
    room = charts, charts.new_zeros(held, slots), charts.new_empty(held, 2, len(rules))
    sizes = len(rules), len(levels) - 1, len(leaves), cells, slots
    if rows:
        with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
            tile = {"RULES": TILE // terms, "TERMS": terms, "num_warps": WARPS}
            run[(rows,)](*given, *room, totals, counts, *sizes, BEST=best, DOWN=down, **tile)
    return totals, counts.split(structure.sizes, 1)


class Triton(Tensors):
    def first(self, scores: Scores, kept: int, soft: bool, wanted: Sequence[bool]) -> Pass:
        if soft or self.multiplies(scores):
            return super().first(scores, kept, soft, wanted)
        total, counts = _run(scores, False, kept > 0 or any(wanted))
        return counted(scores, total, [x.contiguous() for x in counts], kept)

    def decode(self, scores: Scores, count: int | None) -> Found:
        if count is not None:
            return super().decode(scores, count)
        total, (used, *_) = _run(scores, True, True)
        return total, choices(scores, used[None])


TRITON = Triton()
