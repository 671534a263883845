"""What all back ends share: one autograd function, and searches under ``torch.func``."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._structure import Scores
from .._transforms import Mapped, gradients_through, in_torch_func, needs_torch, transformed

Gradients = Sequence[Tensor | None]
Sums = tuple[Tensor, list[Tensor]]  # log Z, and the expected counts of the first tables' cells
Pass = tuple[Tensor, list[Tensor], Callable[[Tensor], Gradients]]  # and log Z's backward pass
Found = tuple[Tensor, Tensor]  # a number for each row, and choices [S, rows, lines]


class Unfit(Exception):
    """A fast path would underflow or met a bad input, so the caller must use the general one."""


class Engine:
    """A back end. In a ``soft`` call, the counts are the relaxation of Corro and Titov (2019)."""

    def first(self, scores: Scores, kept: int, soft: bool, wanted: Sequence[bool]) -> Pass:
        """Compute without autograd. The backward pass is for the ``wanted`` tables, and is called
        at most once."""
        raise NotImplementedError

    def second(
        self, scores: Scores, soft: bool, wanted: Sequence[bool], total: Tensor, counts: Gradients
    ) -> Gradients:
        """The backward pass, given the gradients at log Z and at some of the counts."""
        raise NotImplementedError

    def taped(self, scores: Scores, kept: int, soft: bool) -> Sums:
        """Compute under autograd, for third derivatives, forward mode and ``torch.func``."""
        raise NotImplementedError

    def decode(self, scores: Scores, count: int | None) -> Found:
        """The totals and ``count`` samples, or for None the best scores and structures.

        A choice is the cell that is used in a line of the first table, or -1.
        """
        raise NotImplementedError

    def listed(self, scores: Scores, k: int) -> Found:
        """How many of the ``k`` best exist in each row, and their choices."""
        raise NotImplementedError

    def expectations(self, scores: Scores, kept: int, soft: bool = False) -> Sums:
        if transformed(scores.tables):
            return self.taped(scores, kept, soft)
        wanted = [table.requires_grad and torch.is_grad_enabled() for table in scores.tables]
        if not any(wanted):
            with torch.no_grad():
                return self.first(scores, kept, soft, wanted)[:2]
        total, *counts = _Infer.apply((self, scores, kept, soft, wanted), *scores.tables)
        return total, counts

    def best(self, scores: Scores) -> Found:
        return _searched(self.decode, scores, None)

    def sample(self, scores: Scores, count: int) -> Found:
        if in_torch_func():  # This draw makes vmap apply its `randomness` setting to the sampler.
            noise = torch.randint(1, (), device=scores.lengths.device)
            scores = scores._replace(lengths=scores.lengths + noise)
        return _searched(self.decode, scores, count)

    def k_best(self, scores: Scores, k: int) -> Found:
        return _searched(self.listed, scores, k)


def _searched(search: Callable[[Scores, Any], Found], scores: Scores, count: int | None) -> Found:
    def plain(lengths: Tensor, *tables: Tensor) -> Found:
        each, choices = search(Scores(scores.structure, tables, lengths, lengths.shape), count)
        return each, choices.transpose(0, 1).contiguous()

    if transformed(scores.tables):
        rows = scores.by_row()
        each, choices = Mapped.apply(plain, rows.lengths, *map(Tensor.detach, rows.tables))
        return each.view(scores.shape), choices.transpose(0, 1)
    with torch.no_grad():
        each, choices = search(scores, count)
    return each.view(scores.shape), choices


def shaped(scores: Scores, total: Tensor, counts: Sequence[Any]) -> Sums:
    """Give results with one axis of rows the scores' own axes."""
    pairs = zip(counts, scores.structure.shapes, strict=False)
    return total.view(scores.shape), [x.reshape(*scores.shape, *cells) for x, cells in pairs]


def weighed(scores: Scores, counts: Gradients, weights: Tensor | None) -> Gradients:
    """Turn each row's ``counts [rows, cells]``, times its weight, into the tables' gradients.

    Counts that are already as few as their table's cells are only reshaped.
    """
    found: list[Tensor | None] = []
    for count, table, cells in zip(counts, scores.tables, scores.structure.shapes, strict=True):
        if count is not None:
            count = count if weights is None else count.mul_(weights.reshape(-1, 1).to(count.dtype))
            if count.numel() != table.numel():
                count = count.view(*scores.shape, *cells).sum_to_size(_ranked(table, cells))
        found.append(None if count is None else count.view(table.shape))
    return found


def _ranked(table: Tensor, cells: Sequence[int]) -> tuple[int, ...]:
    return (*[1] * (len(cells) - table.dim()), *table.shape)


def counted(scores: Scores, total: Tensor, counts: Gradients, kept: int) -> Pass:
    """The pass of a method that has found each row's counts ``[rows, cells]``."""
    return *shaped(scores, total, counts[:kept]), lambda weights: weighed(scores, counts, weights)


def choices(scores: Scores, used: Tensor) -> Tensor:
    """Convert 0/1 counts ``[S, rows, cells]`` of the first table to choices."""
    shape = len(used), math.prod(scores.shape), scores.structure.lines, scores.structure.options
    most, option = used.reshape(shape).max(-1)
    return option.where(most > 0, -1)


class _Infer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, request: Any, *tables: Tensor) -> Any:
        engine, scores, kept, soft, wanted = request
        total, counts, backward = engine.first(scores, kept, soft, [] if kept else wanted)
        ctx.request = engine, scores.structure, scores.lengths, scores.shape, soft, wanted
        ctx.first = None if kept else backward
        ctx.save_for_backward(*tables)
        ctx.set_materialize_grads(False)
        return total, *counts

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Tensor | None, ...]:
        (engine, structure, lengths, shape, soft, wanted), (total, *counts) = ctx.request, grads
        scores, backward = Scores(structure, ctx.saved_tensors, lengths, shape), ctx.first
        ctx.first = None  # Free the forward pass after one use.
        if backward and total is not None and not needs_torch(total):
            return None, *backward(total)
        plain = all(grad is None for grad in counts)

        def taped(*tables: Tensor) -> list[Tensor]:
            total, found = engine.taped(scores._replace(tables=tables), len(counts), soft)
            return [total, *found]

        if plain and total is None:
            return (None,) * (1 + len(wanted))
        if needs_torch(*grads) and plain:
            found = engine.expectations(scores, len(wanted))[1]
            parts = zip(found, scores.tables, scores.structure.shapes, strict=True)
            return None, *(
                (count * total[..., *[None] * len(cells)])
                .sum_to_size(_ranked(table, cells))
                .view(table.shape)
                for count, table, cells in parts
            )
        if needs_torch(*grads):
            return None, *gradients_through(taped, scores.tables, grads)
        if plain:
            return None, *engine.first(scores, 0, soft, wanted)[2](total)
        total = (
            scores.lengths.new_zeros(scores.shape, dtype=torch.float64) if total is None else total
        )
        return None, *engine.second(scores, soft, wanted, total, counts)
