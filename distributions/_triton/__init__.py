"""The Triton back end: log Z, its gradient, marginals and the mode. The rest is the reference's."""

import math
import os
from contextlib import nullcontext
from importlib.util import find_spec
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import _memory, _reference
from .._kernels.program import CELL, COUNT
from .._reference import sample
from .._structures import Scores, Structure
from .._structures.base import remembered
from .._transforms import gradients_through, needs_torch

__all__ = ["best", "expectations", "require", "sample"]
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


class _Program(NamedTuple):
    arrays: tuple[Tensor, ...]  # rules, levels, leaves and goals, as the kernel takes them
    slots: int
    terms: int  # of a rule, in one tile


@remembered
def _program(structure: Structure, device: torch.device) -> _Program:
    program = structure.program()
    order, leaves = np.argsort(program.levels, kind="stable"), program.leaves.copy()
    starts = np.unique(program.levels[order], return_index=True)[1]
    for table, before in enumerate(accumulate(structure.sizes[:-1]), 1):
        leaves[program.bounds[table] : program.bounds[table + 1], CELL] += before
    arrays = program.rules[order], np.append(starts, len(order)), leaves, program.goals
    usual = math.ceil(program.rules[:, COUNT].mean())
    return _Program(
        tuple(torch.from_numpy(np.ascontiguousarray(x, np.int32)).to(device) for x in arrays),
        len(program.origins),
        min(max(1 << (usual - 1).bit_length(), 8), 64),
    )


def _run(scores: Scores, best: bool, down: bool) -> tuple[Tensor, list[Tensor]]:
    """The totals and, if ``down``, each row's counts of each table's cells."""
    from .kernel import run

    structure, shape, device = scores.structure, scores.shape, scores.lengths.device
    rows, cells = math.prod(shape), structure.cells
    _memory.require((48 * rows + 200) * structure.slots, scores, device)
    program = _program(structure, device)
    rules, levels, leaves, _ = program.arrays
    parts = zip(scores.tables, structure.shapes, structure.sizes, strict=True)
    flat = torch.cat([x.detach().expand(*shape, *own).reshape(rows, n) for x, own, n in parts], 1)
    charts = torch.full((rows, program.slots), -torch.inf, dtype=torch.float64, device=device)
    totals, held = charts.new_empty(shape), rows if down else 1
    masses, counts = charts.new_zeros(held, program.slots), charts.new_zeros(held, cells)
    given = flat, scores.lengths.expand(shape).contiguous(), *program.arrays
    room = charts, masses, charts.new_empty(held, 2, len(rules)), totals, counts
    sizes = len(rules), len(levels) - 1, len(leaves), cells, program.slots
    if rows:
        with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
            tile = {"RULES": TILE // program.terms, "TERMS": program.terms, "num_warps": WARPS}
            run[(rows,)](*given, *room, *sizes, BEST=best, DOWN=down, **tile)
    tables = zip(counts.split(structure.sizes, 1), structure.shapes, strict=True)
    return totals, [x.reshape(*shape, *own) for x, own in tables if down]


class _Infer(torch.autograd.Function):
    """log Z, and the expected counts of the first ``kept`` tables' cells."""

    @staticmethod
    def forward(ctx: Any, scores: Scores, kept: int, graph: bool, *tables: Tensor) -> Any:
        graph = graph and any(ctx.needs_input_grad)
        total, counts = _run(scores, False, graph or kept > 0)
        ctx.scores = scores._replace(tables=())
        ctx.save_for_backward(*tables, *counts)
        ctx.set_materialize_grads(False)
        return total, *(count.clone() for count in counts[:kept])

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Tensor | None, ...]:
        scores, saved, (grad_total, *grad_counts) = ctx.scores, ctx.saved_tensors, grads
        tables, counts = saved[: len(saved) // 2], saved[len(saved) // 2 :]

        def general(*tables: Tensor) -> list[Tensor]:
            total, counts = _reference.expectations(
                scores._replace(tables=tables), len(grad_counts)
            )
            return [total, *counts]

        if all(grad is None for grad in grads):
            return None, None, None, *[None] * len(tables)
        if needs_torch(*grads) or any(grad is not None for grad in grad_counts):
            return None, None, None, *gradients_through(general, tables, grads)
        found = (
            (count * grad_total.reshape(*scores.shape, *[1] * len(own))).sum_to_size(table.shape)
            for table, count, own in zip(tables, counts, scores.structure.shapes, strict=True)
        )
        return None, None, None, *found


def expectations(scores: Scores, kept: int, soft: bool = False) -> tuple[Tensor, list[Tensor]]:
    if soft:
        return _reference.expectations(scores, kept, soft)
    total, *counts = _Infer.apply(scores, kept, torch.is_grad_enabled(), *scores.tables)
    return total, counts


def best(scores: Scores) -> tuple[Tensor, Tensor]:
    totals, (used, *_) = _run(scores, True, True)
    structure = scores.structure
    most, option = used.reshape(1, totals.numel(), structure.lines, structure.options).max(-1)
    return totals, option.where(most > 0, -1)
