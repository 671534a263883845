import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Dropout(nn.Dropout):
    """Dropout from uniform noise, which on the CPU is twice as fast as Bernoulli noise."""

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.training or self.p == 0:
            return inputs
        noise = torch.rand(inputs.shape, dtype=inputs.dtype, device=inputs.device)
        return inputs * noise.ge_(self.p).div_(1 - self.p)


class BiLSTM(nn.Module):
    """Two LSTMs over padded rows. Reversing each row in place is far faster than packing."""

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.rightward = nn.LSTM(input_size, hidden_size, batch_first=True)
        self.leftward = nn.LSTM(input_size, hidden_size, batch_first=True)

    def forward(self, inputs: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """From ``[B, N, E]``, the states ``[B, N, 2H]`` and both final states ``[B, 2H]``."""
        rows, steps = (torch.arange(size, device=inputs.device) for size in inputs.shape[:2])
        mirror = torch.where(steps < lengths[:, None], lengths[:, None] - 1 - steps, steps)
        mirror = (mirror + len(steps) * rows[:, None]).flatten()

        def reverse(states: Tensor) -> Tensor:
            return states.flatten(0, 1).index_select(0, mirror).view(states.shape)

        right, left = self.rightward(inputs)[0], reverse(self.leftward(reverse(inputs))[0])
        final = torch.cat([right[rows, (lengths - 1).clamp(min=0)], left[:, 0]], -1)
        return torch.cat([right, left], -1), final


class Standardize(nn.Module):
    """Batch normalisation with a learned shift and no learned scale.

    Outside training, and for a batch of one, it uses its running statistics.
    """

    mean: Tensor
    variance: Tensor

    def __init__(self, shift: Tensor) -> None:
        super().__init__()
        self.shift = nn.Parameter(shift)
        self.register_buffer("mean", torch.zeros_like(shift))
        self.register_buffer("variance", torch.ones_like(shift))

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.reshape(-1, inputs.size(-1))
        fresh, scale = self.training and len(rows) > 1, torch.ones_like(self.shift)
        rows = F.batch_norm(rows, self.mean, self.variance, scale, self.shift, fresh)
        return rows.view_as(inputs)


class First(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def forward(self, features: Tensor) -> Tensor:
        return features[..., : self.size]


def join(*vectors: Tensor) -> Tensor:
    """Concatenate on the last axis, and broadcast the others (samples, enumerated values)."""
    shape = torch.broadcast_shapes(*(vector.shape[:-1] for vector in vectors))
    return torch.cat([vector.expand(*shape, -1) for vector in vectors], -1)


@contextmanager
def evaluating(*parts: nn.Module) -> Iterator[None]:
    """Run the block in evaluation mode and without gradients, then restore the modes."""
    modes = [(module, module.training) for part in parts for module in part.modules()]
    for part in parts:
        part.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, training in modes:
            module.training = training


def sinusoids(states: Tensor, shifted: bool) -> Tensor:
    """Return position encodings like ``states [B, N, size]``, randomly offset if ``shifted``."""
    rows, width, size = states.shape
    places = torch.arange(width, device=states.device).expand(rows, -1)
    if shifted:
        places = places + torch.randint(400, (rows, 1), device=states.device)
    angles = places[..., None] * wave_rates(size).to(states)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(-2)


def wave_rates(half: int) -> Tensor:
    return torch.logspace(math.log10(2.0), math.log10(0.01), half // 2)


def probabilities(logs: Tensor) -> Tensor:
    """exp, clamped above the denormal numbers, which would make later products much slower."""
    return logs.clamp(min=-40).exp()


def softmax(logits: Tensor) -> Tensor:
    """A softmax over the last axis that avoids denormal numbers, like ``probabilities``."""
    return probabilities(logits.log_softmax(-1))
