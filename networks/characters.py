"""A BiLSTM's final states over many short strings, with no padding.

``nn.LSTM`` would spend most of its time on padding and on projecting the same few characters.
Here each character is projected once, and each step advances unfinished words in both directions.
"""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..data.vocabulary import Text
from ..distributions._transforms import gradients_through, needs_torch, transformed
from .layers import BiLSTM


def final_states(network: BiLSTM, vectors: Tensor, words: Text) -> Tensor:
    """Compute ``network(vectors[words.ids], words.lengths)[1]`` for non-empty words."""
    if not vectors.is_cpu or transformed([vectors, *network.parameters()]):
        return network(vectors[words.ids], words.lengths)[1]
    inputs, recurrent, *biases = map(
        torch.stack, zip(network.rightward.parameters(), network.leftward.parameters(), strict=True)
    )
    used, flat = words.flat.unique(return_inverse=True)
    table = torch.baddbmm(
        (biases[0] + biases[1])[:, None], vectors.index_select(0, used).expand(2, -1, -1), inputs.mT
    )
    lengths, order = words.lengths.sort(descending=True, stable=True)
    real = torch.arange(int(lengths[0]), device=lengths.device)[:, None] < lengths
    steps, ranks = real.nonzero().T  # Characters are packed by step, and then longest word first.
    ends = words.lengths.cumsum(0)[order][ranks]
    read = torch.stack([flat[ends - lengths[ranks] + steps], len(used) + flat[ends - 1 - steps]])
    counts = real.sum(1)
    last = (counts.cumsum(0) - counts)[words.lengths - 1] + order.argsort()
    states = _Steps.apply(table.flatten(0, 1), recurrent.to(table), read, last, counts.tolist())
    return states.transpose(0, 1).flatten(1)


def _under_autograd(
    steps: Sequence[Tensor], last: Tensor, table: Tensor, weights: Tensor
) -> list[Tensor]:
    """Compute ``_Steps`` with ordinary autograd, which supports higher derivatives."""
    state = cell = table.new_zeros(2, len(last), weights.size(2))
    states = []
    for read in steps:
        gates = table[read] + state[:, : read.size(1)] @ weights.mT
        enter, keep, new, leave = gates.chunk(4, 2)
        cell = keep.sigmoid() * cell[:, : read.size(1)] + enter.sigmoid() * new.tanh()
        states.append(state := leave.sigmoid() * cell.tanh())
    return [torch.cat(states, 1)[:, last]]


class _Steps(torch.autograd.Function):
    """An LSTM with a manual backward pass. It reads the rows ``read`` of the projected inputs
    ``table``, and returns the states ``[2, words, H]`` at the packed positions ``last``."""

    @staticmethod
    def forward(
        ctx: Any, table: Tensor, weights: Tensor, read: Tensor, last: Tensor, counts: list[int]
    ) -> Tensor:
        size = weights.size(2)
        # tanh(x) is 2 sigmoid(2x) - 1, which takes less time.
        doubled = table.new_tensor([1, 1, 2, 1]).repeat_interleave(size)
        gates, onward = F.embedding(read, table * doubled), (weights.mT * doubled).contiguous()
        kept, cells, shown, states = gates.new_zeros(4, 2, read.size(1), size)
        before = None
        pieces = (x.split(counts, 1) for x in (gates, kept, cells, shown, states))
        for own, old, cell, squashed, state in zip(*pieces, strict=True):
            if before:
                own += torch.bmm(before[0][:, : own.size(1)], onward)
            enter, keep, new, leave = own.sigmoid_().chunk(4, 2)
            if before:
                torch.mul(keep, before[1][:, : own.size(1)], out=old)
            torch.addcmul(old, enter, new, value=2, out=cell).sub_(enter)
            torch.sigmoid(2 * cell, out=squashed).mul_(2).sub_(1)
            torch.mul(leave, squashed, out=state)
            before = state, cell
        ctx.save_for_backward(table, weights, read, last, gates, kept, cells, shown, states)
        ctx.counts = counts
        return states[:, last]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        table, weights, read, last, gates, kept, cells, shown, states = ctx.saved_tensors
        if needs_torch(grad):
            again = partial(_under_autograd, read.split(ctx.counts, 1), last)
            return *gradients_through(again, [table, weights], [grad]), None, None, None
        (enter, keep, new, leave), counts = gates.chunk(4, 2), ctx.counts
        d_gates = 1 - gates  # Becomes the cell's or state's derivative by each gate.
        parts = d_gates.chunk(4, 2)
        for part, factor in zip(parts, (cells - kept, kept, 4 * enter * new, states), strict=True):
            part *= factor
        through = torch.addcmul(leave, states, shown, value=-1)
        d_states = torch.zeros_like(states).index_copy_(1, last, grad)
        pieces = (x.split(counts, 1) for x in (d_gates, d_states, through, keep))
        after = None
        for own, d_state, reach, forget in reversed(list(zip(*pieces, strict=True))):
            if after:
                d_state[:, : after[0].size(1)] += torch.bmm(after[0], weights)
            d_cell = d_state * reach
            if after:
                d_cell[:, : after[0].size(1)].addcmul_(*after[1:])
            own *= torch.cat([d_cell, d_cell, d_cell, d_state], 2)
            after = own, d_cell, forget
        starts = zip(accumulate(counts, initial=0), counts[1:], strict=False)
        earlier = torch.cat([states[:, :0], *(states.narrow(1, *x) for x in starts)], 1)
        d_table = torch.zeros_like(table).index_add_(0, read.flatten(), d_gates.flatten(0, 1))
        return d_table, d_gates[:, counts[0] :].mT @ earlier, None, None, None
