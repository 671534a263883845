"""The compiled back end: the kernels as differentiable torch functions."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from . import _reference
from ._launch import Launch, array, new_seed
from ._structures import Scores


def _pool(scores: Scores, table: int, by_row: Tensor) -> Tensor:
    """Sum over the rows that share their scores."""
    return by_row.sum_to_size(scores.tables[table].shape)


class _Infer(torch.autograd.Function):
    """log Z, and the expected counts of the first ``kept`` tables' cells."""

    @staticmethod
    def forward(ctx: Any, request: tuple[Any, ...], lengths: Tensor, *tables: Tensor) -> Any:
        structure, shape, kept, soft, graph = request
        scores, rows = Scores(structure, tables, lengths, shape), math.prod(shape)
        # The gradient of log Z is taken at once, unless a copy for each row would take more room
        # than the scores do; then the backward pass runs the kernel again.
        room = 4 * sum(table.numel() for table in tables)
        ctx.eager = graph and not kept and rows * structure.cells <= room
        wanted = ctx.needs_input_grad[2:] if ctx.eager else [i < kept for i in range(len(tables))]
        size = sum(math.prod(s) for s, on in zip(structure.shapes, wanted, strict=True) if on)
        total, counts = Launch(scores, 16 * rows * size).expectations(wanted, soft)
        ctx.request, ctx.counts = request, counts if ctx.eager else None
        ctx.save_for_backward(lengths, *tables)
        ctx.set_materialize_grads(False)
        cells = structure.shapes
        return total, *(torch.from_numpy(counts[i].reshape(*shape, *cells[i])) for i in range(kept))

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Tensor | None, ...]:
        structure, shape, _, soft, _ = ctx.request
        (lengths, *tables), (on_total, *on_counts) = ctx.saved_tensors, grads
        scores, wanted = Scores(structure, tuple(tables), lengths, shape), ctx.needs_input_grad[2:]
        found: Sequence[Tensor | None]
        if all(grad is None for grad in grads):
            found = [None] * len(tables)
        elif torch.is_grad_enabled():
            found = _differentiable_gradients(scores, soft, on_total, on_counts)
        elif ctx.eager:
            weights = array(on_total).reshape(-1)
            found = [
                _weigh(scores, i, weights, ctx.counts[i]) if on else None
                for i, on in enumerate(wanted)
            ]
        else:
            launch = Launch(scores, 16 * sum(table.numel() for table in tables))
            found = launch.gradients(wanted, soft, on_total, on_counts)
        return None, None, *found


def _weigh(scores: Scores, table: int, weights: np.ndarray, counts: np.ndarray) -> Tensor:
    like = scores.tables[table]
    if like.numel() == counts.shape[1]:
        return torch.from_numpy(np.einsum("b,bc->c", weights, counts).reshape(like.shape))
    by_row = (weights[:, None] * counts).reshape(*scores.shape, *scores.structure.shapes[table])
    return _pool(scores, table, torch.from_numpy(by_row))


def _differentiable_gradients(
    scores: Scores, soft: bool, on_total: Tensor | None, on_counts: Sequence[Tensor | None]
) -> Sequence[Tensor | None]:
    if all(grad is None for grad in on_counts):
        assert on_total is not None
        _, counts = expectations(scores, len(scores.tables))
        weights = [on_total.reshape(*scores.shape, *[1] * len(s)) for s in scores.structure.shapes]
        return [_pool(scores, i, weights[i] * count) for i, count in enumerate(counts)]
    # Third derivatives of log Z have no kernel. Views keep apart a tensor that is passed twice.
    tables = [
        t.view_as(t) if t.requires_grad else t.detach().requires_grad_() for t in scores.tables
    ]
    total, counts = _reference.expectations(
        scores._replace(tables=tuple(tables)), len(on_counts), soft
    )
    pairs = [
        pair
        for pair in zip([total, *counts], [on_total, *on_counts], strict=True)
        if pair[1] is not None
    ]
    outputs, grads = zip(*pairs, strict=True)
    return torch.autograd.grad(outputs, tables, grads, create_graph=True, allow_unused=True)


def expectations(scores: Scores, kept: int, soft: bool = False) -> tuple[Tensor, list[Tensor]]:
    request = scores.structure, scores.shape, kept, soft, torch.is_grad_enabled()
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
