"""Taggings and labelled segmentations.

Torch-struct needs a full-length row and at least two tokens, and a short row corrupts a semi-Markov
batch. All rows are therefore made full: an extra first step enters the first label from a dummy,
and padding repeats the last label with a score of 0.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from torch_struct import LinearChain, SemiMarkov

from .._kernels.program import CHAIN, FINAL
from .base import Structure
from .builder import Builder
from .semirings import without_side_effects


def _stay(like: Tensor) -> Tensor:
    return torch.eye(like.size(-1), dtype=like.dtype, device=like.device).log()


class Chain(Structure):
    """Tables: emissions ``[N, C]``, transitions ``[1 or N - 1, C, C]``, start and end ``[C]``."""

    @property
    def states(self) -> int:
        return self.shapes[0][1]

    @property
    def nodes(self) -> int:
        return self.width * (self.states + 1)

    @property
    def terms(self) -> int:
        return self.nodes * self.states

    def needs(self) -> list[ndarray]:
        steps = np.arange(self.shapes[1][0])[:, None, None] + 2
        return [np.arange(self.width)[:, None] + 1, steps, np.ones(1, int), np.ones(1, int)]

    def write(self, builder: Builder) -> ndarray:
        emissions = builder.table(builder.slots(*self.shapes[0]))
        transitions = builder.table(builder.slots(*self.shapes[1]).swapaxes(1, 2))
        start, end = (builder.table(builder.slots(self.states)) for _ in range(2))
        prefix, goals = builder.slots(*emissions.shape), builder.slots(self.width)
        if len(transitions) == 1:
            runs = emissions, transitions, start, end, prefix
            builder.quick, builder.layout = CHAIN, [self.states, *(run.flat[0] for run in runs)]
        n = np.arange(self.width) + 1
        builder.add(prefix[0], weight=emissions[0], left=(start, 0), need=1, level=0)
        builder.add(
            prefix[1:],
            weight=emissions[1:],
            left=(prefix[:-1, :1], 1),
            right=(transitions[:, 0], 1),
            count=self.states,
            need=n[1:, None],
            level=n[:-1, None],
        )
        last, stop = (prefix[:, 0], 1), (end[0], 1)
        builder.add(
            goals, left=last, right=stop, count=self.states, need=n, kind=FINAL, level=n[-1]
        )
        return goals

    def total(self, tables: Sequence[Tensor], lengths: Tensor, semiring: Any) -> Tensor:
        emissions, transitions, start, end = tables
        last = torch.arange(self.width, device=lengths.device) == lengths[:, None] - 1
        emissions = emissions + torch.where(last[..., None], end[:, None], 0.0)
        first = _stay(start)[:, :1] + start[:, None, None]
        steps = torch.cat([first, transitions.expand(-1, self.width - 1, -1, -1)], 1)
        edges = (steps + emissions[:, :, None]).where(self.real(lengths)[..., None], _stay(start))
        return without_side_effects(LinearChain)(semiring).sum(edges.mT)


class Segmentation(Structure):
    """Tables: segments ``[N, K, C]``, transitions ``[C, C]``, start and end ``[C]``."""

    @property
    def states(self) -> int:
        return self.shapes[0][1] * self.shapes[0][2]

    @property
    def nodes(self) -> int:
        return self.width * (2 * self.shapes[0][2] + 1)

    @property
    def terms(self) -> int:
        return self.width * (self.states + self.shapes[0][2] ** 2)

    def needs(self) -> list[ndarray]:
        first, extra = np.ogrid[: self.width, : self.shapes[0][1]]
        return [(first + extra + 1)[..., None], np.full((1, 1), 2), *np.ones((2, 1), int)]

    def write(self, builder: Builder) -> ndarray:
        width, longest, size = self.shapes[0]
        segments = builder.table(builder.slots(*self.shapes[0]))
        transitions = builder.table(builder.slots(size, size).T)
        start, end = (builder.table(builder.slots(size)) for _ in range(2))
        # The sums before a segment with this first token and label, and after one with this last.
        before, after = builder.slots(2, width, size)
        goals, t = builder.slots(width), np.arange(width)[:, None]
        builder.add(before[0], weight=start, need=1, level=0)
        builder.add(
            before[1:],
            left=(after[:-1, :1], 1),
            right=(transitions[0], 1),
            count=size,
            need=t[1:] + 1,
            level=2 * t[1:],
        )
        builder.add(
            after,
            left=(before, -size),
            right=(segments[:, 0], size - longest * size),
            count=np.minimum(longest, t + 1),
            need=t + 1,
            level=2 * t + 1,
        )
        n = t[:, 0] + 1
        last, stop = (after[:, 0], 1), (end[0], 1)
        builder.add(goals, left=last, right=stop, count=size, need=n, kind=FINAL, level=2 * width)
        return goals

    def total(self, tables: Sequence[Tensor], lengths: Tensor, semiring: Any) -> Tensor:
        segments, transitions, start, end = tables
        last = torch.as_tensor(self.needs()[0], device=lengths.device) == lengths.view(-1, 1, 1, 1)
        segments = segments + torch.where(last, end[:, None, None], 0.0)
        segments, stay = segments.where(self.real(lengths), -torch.inf), _stay(transitions)
        first = stay[:, :1] + start[:, None, None]
        steps = torch.cat([first, transitions[:, None].expand(-1, self.width - 1, -1, -1)], 1)
        edges = steps[:, :, None] + segments[:, :, :, None]
        past = torch.arange(self.width, device=lengths.device) >= lengths[:, None]
        ones = torch.where(past[..., None, None], stay, edges[:, :, 0])[:, :, None]
        # Its index is the length, and length 0 is never read.
        edges = torch.cat([ones.detach(), ones, edges[:, :, 1:]], 2)
        return without_side_effects(SemiMarkov)(semiring).sum(edges.mT)
