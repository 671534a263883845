"""The compiled back end, which wraps the Numba kernels as differentiable torch functions."""

import math
from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import _reference
from ._launch import Launch, new_seed
from ._structures import Scores
from ._transforms import gradients_through, needs_torch

_SMALL = 2**20  # cells


class _Request(NamedTuple):
    scores: Scores
    kept: int
    soft: bool
    graph: bool  # Whether a backward pass may follow.


class _Infer(torch.autograd.Function):
    """log Z, and the expected counts of the first ``kept`` tables' cells."""

    @staticmethod
    def forward(ctx: Any, request: _Request, lengths: Tensor, *tables: Tensor) -> Any:
        (structure, _, _, shape), kept, soft, graph = request
        scores, rows = Scores(structure, tables, lengths, shape), math.prod(shape)
        # Compute the gradient of log Z now, unless a copy for each row would be much larger than
        # the scores. In that case the backward pass runs the kernel again.
        room = 4 * sum(map(Tensor.numel, tables))
        eager = graph and not kept and rows * structure.cells <= max(room, _SMALL)
        wanted = ctx.needs_input_grad[2:] if eager else [i < kept for i in range(len(tables))]
        launch = Launch(scores, 16 * rows * sum(compress(structure.sizes, wanted)))
        wide = not eager or any(table.dtype == torch.float64 for table in tables)
        total, counts = launch.expectations(wanted, soft, wide)
        ctx.structure, ctx.shape, ctx.soft = structure, shape, soft
        ctx.launch = launch if eager else None
        ctx.save_for_backward(lengths, *tables)
        ctx.set_materialize_grads(False)
        parts = [counts[i].reshape(*shape, *structure.shapes[i]) for i in range(kept)]
        return tuple(map(torch.from_numpy, [total.reshape(shape), *parts]))

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Tensor | None, ...]:
        (lengths, *tables), (grad_total, *grad_counts) = ctx.saved_tensors, grads
        scores = Scores(ctx.structure, tuple(tables), lengths, ctx.shape)
        found: Sequence[Tensor | None]
        if all(grad is None for grad in grads):
            found = [None] * len(tables)
        elif needs_torch(*grads):
            found = _differentiable_gradients(scores, ctx.soft, grad_total, grad_counts)
        elif ctx.launch:
            found, ctx.launch = ctx.launch.weigh(grad_total), None  # Free the counts after one use.
        else:
            launch = Launch(scores, 16 * sum(map(Tensor.numel, tables)))
            found = launch.gradients(ctx.needs_input_grad[2:], ctx.soft, grad_total, grad_counts)
        return None, None, *found


def _differentiable_gradients(
    scores: Scores, soft: bool, grad_total: Tensor | None, grad_counts: Sequence[Tensor | None]
) -> Sequence[Tensor | None]:
    if all(grad is None for grad in grad_counts):
        assert grad_total is not None
        _, counts = expectations(scores, len(scores.tables))
        weights = [
            grad_total.reshape(*scores.shape, *[1] * len(s)) for s in scores.structure.shapes
        ]
        return [(weights[i] * counts[i]).sum_to_size(t.shape) for i, t in enumerate(scores.tables)]

    def general(*tables: Tensor) -> list[Tensor]:  # Third derivatives of log Z have no kernel.
        total, counts = _reference.expectations(
            scores._replace(tables=tables), len(grad_counts), soft
        )
        return [total, *counts]

    return gradients_through(general, scores.tables, [grad_total, *grad_counts])


def expectations(scores: Scores, kept: int, soft: bool = False) -> tuple[Tensor, list[Tensor]]:
    request = _Request(scores, kept, soft, torch.is_grad_enabled())
    total, *counts = _Infer.apply(request, scores.lengths, *scores.tables)
    return total, counts


def _choice_bytes(scores: Scores, count: int) -> int:
    return 8 * count * math.prod(scores.shape) * scores.structure.lines


def best(scores: Scores) -> tuple[Tensor, Tensor]:
    return Launch(scores, _choice_bytes(scores, 1)).decode(1, -1)


def sample(scores: Scores, count: int) -> tuple[Tensor, Tensor]:
    return Launch(scores, _choice_bytes(scores, count)).decode(count, new_seed())


def k_best(scores: Scores, k: int) -> tuple[Tensor, Tensor]:
    return Launch(scores, _choice_bytes(scores, k)).k_best(k)
