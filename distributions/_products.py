"""Chains with many states and one matrix of transitions, as matrix products on any device.

The matrix may be given as a product of factors, which are never multiplied out. Scaling and the
underflow check follow ``_kernels.direct``. Float32 scores try float32 products first.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from . import _memory
from ._direct import Unfit
from ._transforms import gradients_through, needs_torch

_TERMS_AT_ONCE = 2048


def _finite(top: Tensor) -> Tensor:
    return top.clamp(min=torch.finfo(top.dtype).min)


def _times(vectors: Tensor, matrix: Tensor) -> Tensor:
    """Multiply in chunks, since the rounding error of a float32 sum grows with its length."""
    if len(matrix) <= _TERMS_AT_ONCE:
        return vectors @ matrix
    first, *rest = map(torch.mm, vectors.split(_TERMS_AT_ONCE, 1), matrix.split(_TERMS_AT_ONCE))
    return sum(rest, first)


def _flushed(fresh: Tensor, least: float) -> Tensor:
    return F.threshold(fresh, least, 0.0, inplace=not fresh.requires_grad)


class Products:
    """The forward-backward algorithm on one batch. All but ``gradients`` is differentiable.

    Tokens are packed step by step, and within a step from the longest row to the shortest.

    :param tables: emissions ``[..., N, C]``, start, end, and the logs of the factors.
    :param lengths: ``[B]``.
    """

    def __init__(self, tables: Sequence[Tensor], lengths: Tensor, dtype: torch.dtype) -> None:
        emissions, start, end, *factors = tables
        (width, size), floats = emissions.shape[-2:], torch.finfo(dtype)
        self.shapes, self.tiny = [table.shape for table in tables], floats.tiny**0.5
        enough = self.tiny * size / floats.eps
        sizes, order = lengths.sort(descending=True, stable=True)
        real = torch.arange(width, device=sizes.device)[:, None] < sizes
        steps, ranks = real.nonzero().T
        self.rows, self.counts = order[ranks], [n for n in real.sum(1).tolist() if n]
        self.places, self.last = (
            self.rows * width + steps,
            (steps + 1 == sizes[ranks]).nonzero()[:, 0],
        )

        self.matrices, tops = list[Tensor](), None
        for factor in factors:
            factor = factor.to(dtype) if tops is None else factor.double() + tops[:, None]
            tops = factor.detach().amax(0)
            weights = (factor - _finite(tops)).to(dtype).exp_()
            self.matrices.append(_flushed(weights, self.tiny))
        assert tops is not None

        # Each term loses its own best score first, so that float32 rounds only small numbers.
        scores = emissions.reshape(-1, size).index_select(0, self.places).to(dtype)
        top = scores.detach().amax(1, keepdim=True)
        logs, scores, rows = top[:, 0].double(), scores.sub_(top), len(lengths)
        for extra, part in (start, slice(rows)), (tops, slice(rows, None)), (end, self.last):
            best = extra.detach().double().max()
            scores[part] += (extra.double() - best).to(dtype).flatten()
            logs[part] += best
        self.packed = _flushed(scores.exp_(), self.tiny * enough)
        self.weights = self.packed.split(self.counts)

        self.inputs: list[list[Tensor]] = [[] for _ in factors]  # of each product, step by step
        self.shares, self.totals, reaches = list[Tensor](), list[Tensor](), []
        for weights in self.weights:
            if self.shares:
                reach = self.shares[-1][: len(weights)]
                for inputs, matrix in zip(self.inputs, self.matrices, strict=True):
                    inputs.append(reach)
                    reach = _times(reach, matrix)
                reaches.append(reach.detach())
                weights = weights * reach
            self.totals.append(weights.sum(1, keepdim=True))
            self.shares.append(_flushed(weights / self.totals[-1], self.tiny))

        totals = torch.cat(self.totals)
        logs = logs + totals[:, 0].double().log()
        self.log_partition = logs.new_zeros(rows).index_add(0, self.rows, logs)
        if not (totals.min() > enough and self.log_partition.isfinite().all()):
            raise Unfit
        if math.prod(float(matrix.detach().min()) for matrix in self.matrices) > enough:
            return  # No tag can be reached with less than that.
        for reach, weights, total in zip(reaches, self.weights[1:], self.totals[1:], strict=True):
            if reach.min() <= enough and ((reach <= enough) & (2 * size * weights > total)).any():
                raise Unfit

    def _backward(self) -> tuple[list[Tensor], list[list[Tensor]]]:
        """Return each step's marginals, and the gradient of log Z at each product's output."""
        marginals, outputs = [], [list[Tensor]() for _ in self.matrices]
        future = self.shares[0][:0]
        for t in reversed(range(len(self.counts))):
            if ending := self.counts[t] - len(future):
                future = F.pad(future, (0, 0, 0, ending), value=1.0)
            marginals.append(self.shares[t] * future)
            if t:
                future = _flushed((future * self.weights[t]).div_(self.totals[t]), self.tiny)
                for own, matrix in zip(outputs[::-1], self.matrices[::-1], strict=True):
                    own.append(future)
                    future = _times(future, matrix.T)
        return marginals[::-1], [own[::-1] for own in outputs]

    def _unpacked(self, packed: Tensor) -> Tensor:
        cells = packed.new_zeros(self.shapes[0]).view(-1, packed.size(1))
        return cells.index_copy_(0, self.places, packed).view(self.shapes[0])

    def marginals(self) -> Tensor:
        return self._unpacked(torch.cat(self._backward()[0]))

    def gradients(self, weights: Tensor, wanted: Sequence[bool]) -> list[Tensor | None]:
        """Return the gradient of ``weights @ log Z`` for each table. This overwrites the forward
        pass, because allocating fresh memory would add a tenth to the time."""
        (steps, outputs), rows = self._backward(), self.counts[0]
        weights = weights.flatten()[self.rows, None].to(self.packed)
        marginals = torch.cat(steps, out=self.packed).mul_(weights)
        steps.clear()
        ends = marginals[:rows].sum(0), marginals[self.last].sum(0)
        found: list[Tensor | None] = [
            self._unpacked(marginals),
            *map(Tensor.view, ends, self.shapes[1:]),
        ]
        for n, matrix in enumerate(self.matrices):
            if wanted[3 + n] and self.inputs[n]:
                room = None if n else self.packed[rows:]
                inputs = torch.cat(self.inputs[n], out=room).mul_(weights[rows:])
                found.append((inputs.T @ torch.cat(outputs[n])).mul_(matrix))
            else:
                found.append(torch.zeros_like(matrix) if wanted[3 + n] else None)
        return found


def _narrow_is_exact(tables: Sequence[Tensor]) -> bool:
    """Return whether float32 products are exact enough, which a torch setting can change."""
    if any(not table.is_cpu or table.dtype != torch.float32 for table in tables):
        return False
    try:
        return torch.get_float32_matmul_precision() == "highest"
    except RuntimeError:  # It was set for one back end.
        return False


def _attempt(tables: Sequence[Tensor], lengths: Tensor) -> Products:
    if _narrow_is_exact(tables):
        with suppress(Unfit):
            return Products(tables, lengths, torch.float32)
    return Products(tables, lengths, torch.float64)


class _Totals(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, lengths: Tensor, *tables: Tensor) -> Tensor:
        ctx.products = _attempt(tables, lengths)
        ctx.save_for_backward(lengths, *tables)
        return ctx.products.log_partition.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        lengths, *tables = ctx.saved_tensors
        products, ctx.products = ctx.products, None  # Free the forward pass after one use.
        with torch.autocast(grad.device.type, enabled=False):
            if needs_torch(grad):
                found = gradients_through(
                    lambda *x: [_attempt(x, lengths).log_partition], tables, [grad]
                )
            else:
                found = (products or _attempt(tables, lengths)).gradients(
                    grad, ctx.needs_input_grad[1:]
                )
        return None, *found


def expectations(
    tables: Sequence[Tensor], lengths: Tensor, kept: int
) -> tuple[Tensor, list[Tensor]]:
    """log Z and, if ``kept`` is 1, the marginals. Raises ``Unfit``."""
    emissions, shape = tables[0], tables[0].shape[:-2]
    request = f"A CRF with scores {list(emissions.shape)}"
    _memory.require(64 * sum(map(Tensor.numel, tables)), request, emissions.device)
    if not emissions.numel():
        raise Unfit
    lengths = lengths.expand(shape).flatten()
    with torch.autocast(emissions.device.type, enabled=False):
        if not kept:
            return _Totals.apply(lengths, *tables).view(shape), []
        products = _attempt(tables, lengths)
        return products.log_partition.view(shape), [products.marginals()]
