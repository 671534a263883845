"""Chains with many states and one matrix of transitions, as a loop of matrix products on the CPU.

The matrix may be a product of factors, which are never multiplied out. Scaling and the underflow
check follow ``_kernels.chain``. Unlike the general products, the steps never leave plain floats.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import _memory
from .._structure import Scores
from .base import Gradients, Pass, Unfit
from .products import times


def first(scores: Scores, kept: int, wanted: Sequence[bool], dtype: torch.dtype) -> Pass:
    """The tables are emissions, the factors, start and end. Raises ``Unfit``."""
    shared = [x.numel() for x in scores.tables[1:]] == scores.structure.sizes[1:]
    steps = math.prod(scores.structure.shapes[1][:-2])
    if kept > 1 or not shared or steps > 1 or not scores.flat_lengths().any():
        raise Unfit
    _memory.require(
        64 * (scores.shape.numel() * scores.structure.sizes[0] + scores.structure.cells), scores
    )
    with torch.autocast("cpu", enabled=False):
        loop = _Loop(scores, dtype)
        marginals = loop.gradients(torch.ones(scores.shape), [], by_row=True)[:1] if kept else []
    return (
        loop.log_partition.view(scores.shape).clone(),
        marginals,
        lambda on: loop.gradients(on, wanted),
    )


class _Loop:
    """Tokens are packed step by step, and within a step from the longest row to the shortest."""

    def __init__(self, scores: Scores, dtype: torch.dtype) -> None:
        _, *factors, start, end = scores.tables
        (width, size), floats, self.scores = scores.structure.shapes[0], torch.finfo(dtype), scores
        self.tiny = floats.tiny**0.5
        enough, (sizes, order) = (
            self.tiny * size / floats.eps,
            scores.flat_lengths().sort(descending=True, stable=True),
        )
        real = torch.arange(width, device=sizes.device)[:, None] < sizes
        steps, ranks = real.nonzero().T
        self.rows, self.counts = order[ranks], [n for n in real.sum(1).tolist() if n]
        self.places, self.last = self.rows * width + steps, steps + 1 == sizes[ranks]

        self.matrices, tops = list[Tensor](), start.new_zeros(())
        for factor in (x.reshape(x.shape[-2:]) for x in factors):
            factor = factor.double() + tops[:, None] if tops.dim() else factor.to(dtype)
            tops = factor.amax(0)
            weights = (factor - tops.clamp(min=torch.finfo(tops.dtype).min)).to(dtype).exp_()
            self.matrices.append(torch.threshold_(weights, self.tiny, 0.0))

        # Each term loses its own best score first, so that float32 rounds only small numbers.
        packed = scores.flat(0).reshape(-1, size).index_select(0, self.places).to(dtype)
        top, rows = packed.amax(1, keepdim=True), self.counts[0]
        logs, packed = top[:, 0].double(), packed.sub_(top)
        for extra, part in (start, slice(rows)), (tops, slice(rows, None)), (end, self.last):
            best = extra.double().max()
            packed[part] += (extra.double() - best).to(dtype).flatten()
            logs[part] += best
        self.packed = torch.threshold_(packed.exp_(), self.tiny * enough, 0.0)
        self.weights = self.packed.split(self.counts)

        self.inputs: list[list[Tensor]] = [[] for _ in factors]  # of each product, step by step
        self.shares, self.totals, reaches = list[Tensor](), list[Tensor](), []
        for weights in self.weights:
            if self.shares:
                reach = self.shares[-1][: len(weights)]
                for inputs, matrix in zip(self.inputs, self.matrices, strict=True):
                    inputs.append(reach)
                    reach = times(reach, matrix)
                reaches.append(reach)
                weights = weights * reach
            self.totals.append(weights.sum(1, keepdim=True))
            self.shares.append(torch.threshold_(weights / self.totals[-1], self.tiny, 0.0))

        totals = torch.cat(self.totals)
        logs += totals[:, 0].double().log()
        self.log_partition = logs.new_zeros(len(sizes)).index_add_(0, self.rows, logs)
        if not (totals.min() > enough and self.log_partition.isfinite().all()):
            raise Unfit
        if math.prod(float(matrix.min()) for matrix in self.matrices) > enough:
            return  # No tag can be reached with less than that.
        for reach, weights, total in zip(reaches, self.weights[1:], self.totals[1:], strict=True):
            if reach.min() <= enough and ((reach <= enough) & (2 * size * weights > total)).any():
                raise Unfit

    @torch.autocast("cpu", enabled=False)
    def gradients(self, weights: Tensor, wanted: Sequence[bool], by_row: bool = False) -> Gradients:
        """The gradient of ``weights @ log Z``. This overwrites the forward pass, because fresh
        memory would add a tenth to the time."""
        steps, outputs, future = [], [list[Tensor]() for _ in self.matrices], self.shares[0][:0]
        for t in reversed(range(len(self.counts))):
            if ending := self.counts[t] - len(future):
                future = F.pad(future, (0, 0, 0, ending), value=1.0)
            steps.append(self.shares[t] * future)
            if t:
                future = torch.threshold_(
                    (future * self.weights[t]).div_(self.totals[t]), self.tiny, 0.0
                )
                for own, matrix in zip(outputs[::-1], self.matrices[::-1], strict=True):
                    own.append(future)
                    future = times(future, matrix.T)
        (emissions, *factors, start, end), rows = self.scores.tables, self.counts[0]
        weights = weights.flatten()[self.rows, None].to(self.packed)
        marginals = torch.cat(steps[::-1], out=self.packed).mul_(weights)
        cells = marginals.new_zeros(*self.scores.shape, *emissions.shape[-2:])
        cells.view(-1, cells.size(-1)).index_copy_(0, self.places, marginals)
        ends = (
            marginals[:rows].sum(0).view(start.shape),
            marginals[self.last].sum(0).view(end.shape),
        )
        found: list[Tensor | None] = [cells if by_row else cells.sum_to_size(emissions.shape)]
        for n, (on, matrix) in enumerate(zip(wanted[1:], self.matrices, strict=False)):
            if on and self.inputs[n]:
                inputs = torch.cat(self.inputs[n], out=None if n else self.packed[rows:])
                pairs = inputs.mul_(weights[rows:]).T @ torch.cat(outputs[n][::-1])
                found.append(pairs.mul_(matrix).view(factors[n].shape))
            else:
                found.append(torch.zeros_like(factors[n]) if on else None)
        return [*found, *ends]
