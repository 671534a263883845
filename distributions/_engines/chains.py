"""The shortcut for chains with few tags and one shared transition matrix."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from .. import _memory
from .._kernels import direct
from .._kernels.lanes import LANES
from .._structure import Scores
from .._transforms import gradients_through, needs_torch
from .base import Pass, Unfit
from .launch import array
from .threads import share_rows

MOST_TAGS = 127  # With more, BLAS is quicker.
NO_TAGS = np.empty(0, np.int64)


def suits(scores: Scores) -> bool:
    emissions, *rest = scores.tables
    size = emissions.size(-1)
    shared = [x.numel() for x in rest] == [size * size, size, size]
    return shared and size <= MOST_TAGS and emissions.shape[:-2] == scores.shape


def lengths(scores: Scores) -> ndarray:
    _memory.require(32 * scores.tables[0].numel(), scores)
    return array(scores.flat_lengths(), np.int64)


def shortcut(scores: Scores, kept: int, wanted: Sequence[bool]) -> Pass:
    if kept > 1 or not suits(scores):
        raise Unfit
    chains, tables = Chains(scores.tables, lengths(scores)), scores.tables

    def backward(weights: Tensor) -> list[Tensor]:
        return list(map(_like, chains.gradients(array(weights).ravel()), tables))

    found = chains.gradients(np.ones(len(chains.totals)))[:1] if kept else ()
    marginals = [torch.from_numpy(x).view(tables[0].shape) for x in found]
    return torch.from_numpy(chains.totals).view(scores.shape), marginals, backward


class Chains:
    """Runs one batch's forward pass, and stores it for any backward passes.

    :param tables: emissions ``[..., N, C]``, transitions, start and end.
    :param real: the lengths, or a mask ``[B, N]`` in which masked tokens are skipped over.
    :param tags: ``[B * N]``. If given, ``totals`` holds their log-probabilities instead of log Z.
    """

    def __init__(self, tables: Sequence[Tensor], real: ndarray, tags: ndarray = NO_TAGS) -> None:
        wide = torch.float64 in [table.dtype for table in tables]
        emissions = array(tables[0], np.float64 if wide else None)
        transitions, start, end = map(array, tables[1:])
        self.dtype = emissions.dtype
        rows, (steps, size) = len(real), emissions.shape[-2:]
        self.tokens, self.size, self.terms = rows * steps, size, steps * size * size
        self.width = width = -(-size // LANES) * LANES
        self.lengths = np.empty(rows, np.int64) if real.ndim == 2 else real.copy()
        mask = real if real.ndim == 2 else np.empty((0, steps), bool)
        places, bounds = np.empty(self.tokens, np.int64), np.empty(rows + 1, np.int64)
        transitions, tops = transitions.reshape(size, size), np.zeros(width)
        self.matrices = onward, back = np.zeros(size * width), np.zeros(size * width)
        if not direct.prepare(transitions, mask, self.lengths, places, bounds, onward, back, tops):
            raise Unfit
        self.rows, cells = (tags, places, bounds), int(bounds[rows]) * width
        self.sums, self.totals = tuple(np.empty((2, cells))), np.empty(rows)
        scores = emissions.reshape(-1, size), transitions, start.ravel(), end.ravel()

        def task(order: ndarray) -> bool:
            room = np.empty(4 * width + 4), *self.sums, self.totals
            return direct.forward(*scores, *self.rows, order, onward, tops, *room)

        if not all(share_rows(task, self.lengths, self.terms)):
            raise Unfit

    def gradients(self, weights: ndarray) -> tuple[ndarray, ...]:
        """Return the flattened gradient of ``weights @ totals`` with respect to each table."""
        size, width = self.size, self.width
        d_emissions = np.zeros((self.tokens, size), self.dtype)

        def task(order: ndarray) -> ndarray:
            longest = self.lengths[order[0]] if len(order) else 0
            room = np.zeros(width * (width + 4 + 4 * longest)), d_emissions
            d_moves = np.zeros((size + 2, size))
            direct.backward(weights, *self.rows, order, *self.matrices, *self.sums, *room, d_moves)
            return d_moves

        first, *rest = share_rows(task, self.lengths, self.terms)
        d_moves = sum(rest, first)
        return d_emissions, d_moves[:size], d_moves[size], d_moves[size + 1]


class _Totals(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, request: Any, *tables: Tensor) -> Tensor:
        real, tags, dtype, ctx.general = request
        ctx.chains, ctx.rows = Chains(tables, real, tags), (real, tags)
        ctx.save_for_backward(*tables)
        return torch.from_numpy(ctx.chains.totals.astype(dtype).reshape(tables[0].shape[:-2]))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        tables = ctx.saved_tensors
        chains, ctx.chains = ctx.chains, None  # Free the forward pass after one use.
        if needs_torch(grad):
            return None, *gradients_through(lambda *x: [ctx.general(*x)], tables, [grad])
        found = (chains or Chains(tables, *ctx.rows)).gradients(array(grad).ravel())
        return None, *map(_like, found, tables)


def _like(gradient: ndarray, table: Tensor) -> Tensor:
    dtype = np.float32 if table.dtype == torch.float32 else np.float64
    return torch.from_numpy(np.asarray(gradient, dtype).reshape(table.shape))


def totals(
    tables: Sequence[Tensor],
    real: ndarray,
    tags: Tensor | None,
    wide: bool,
    general: Callable[..., Tensor],
) -> Tensor:
    """Each row's log Z, or the log-probability of its ``tags``; in float64 if ``wide``.

    :param general: the fallback, which handles every input and every order of derivative.
    """
    flat = NO_TAGS if tags is None else np.array(tags.numpy(), np.int64, order="C").ravel()
    try:
        return _Totals.apply((real, flat, np.float64 if wide else np.float32, general), *tables)
    except Unfit:
        pass
    return general(*tables)
