"""The encoder of Kitaev and Klein (2018), which keeps content and position apart."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...data import Text
from ...networks.encoders import Encoded, Encoder, WordEmbedding
from ...networks.layers import Dropout, sinusoids, wave_rates


class _Halves(nn.Module):
    """A linear map for each half of ``[2, ..., size]``: content, and position."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(2, inputs, outputs) * (2 * inputs) ** -0.5)
        self.bias = nn.Parameter(torch.zeros(2, 1, outputs))

    def forward(self, states: Tensor) -> Tensor:
        flat = torch.baddbmm(self.bias, states.flatten(1, -2), self.weight)
        return flat.view(*states.shape[:-1], -1)


class FactoredLayer(nn.Module):
    """Self-attention in which content and position interact only through the summed logits."""

    def __init__(self, half: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, Dropout(dropout)
        self.attend = nn.Sequential(nn.LayerNorm(half), _Halves(half, 3 * half))
        self.merge = _Halves(half, half)
        self.feed = nn.Sequential(
            nn.LayerNorm(half), _Halves(half, 2 * half), nn.ReLU(), _Halves(2 * half, half)
        )

    def forward(self, states: Tensor, real: Tensor) -> Tensor:
        parts = self.attend(states).unflatten(-1, (3, self.heads, -1))
        queries, keys, values = parts.permute(3, 1, 4, 2, 0, 5).flatten(-2)
        mixed = F.scaled_dot_product_attention(queries, keys, values, real[:, None, None])
        mixed = mixed.unflatten(-1, (2, -1)).permute(3, 0, 2, 1, 4).flatten(-2)
        states = states + self.dropout(self.merge(mixed))
        return states + self.dropout(self.feed(states))


class FactoredEncoder(Encoder):
    """Layers of factored self-attention over the words, between a start and a stop symbol.

    Positions are sinusoids, so a sentence may be longer than any in training. Training offsets them
    at random, so that only relative positions can be learned.
    """

    def __init__(
        self, embedding: WordEmbedding, size: int, layers: int, heads: int, dropout: float
    ) -> None:
        super().__init__()
        self.embedding, self.size, half = embedding, size, size // 2
        self.content = nn.Sequential(nn.Linear(embedding.size, half), nn.LayerNorm(half))
        self.ends = nn.Parameter(torch.randn(2, half))
        self.layers = nn.ModuleList(FactoredLayer(half, heads, dropout) for _ in range(layers))
        self.normalize = nn.LayerNorm(half)
        for layer in self.layers:
            _init_local_attention(layer, half, heads)

    def framed(self, text: Text, keep: Tensor | None = None) -> Tensor:
        """``[B, N + 2, size]``. Each row's stop symbol follows its own last word."""
        content = F.pad(self.content(self.embedding(text, keep)), (0, 0, 1, 1))
        places = torch.arange(content.size(1), device=content.device)
        stop = text.lengths[:, None] + 1
        content = torch.where((places == stop)[..., None], self.ends[1], content)
        content = torch.where((places == 0)[:, None], self.ends[0], content)
        states = torch.stack([content, 2**0.5 * sinusoids(content, self.training)])
        for layer in self.layers:
            states = layer(states, places <= stop)
        return self.normalize(states).movedim(0, -2).flatten(-2)

    def forward(self, text: Text, keep: Tensor | None = None) -> Encoded:
        states = self.framed(text, keep)
        return Encoded(states[:, 1:-1], states[:, 0])


@torch.no_grad()
def _init_local_attention(layer: nn.Module, half: int, heads: int) -> None:
    """Initialises each head's position weights to attend at a different small offset.

    Rotating the sinusoids shifts the position, which is slow to learn from random weights.
    """
    weight = layer.get_parameter("attend.1.weight")[1]
    weight[:, : 2 * half] = 0
    for wave, rate in enumerate(wave_rates(half).tolist()):
        head, slot = wave % heads, wave // heads
        angle = rate * (head // 2 + 1) * (-1) ** head
        cos, sin = math.cos(angle), math.sin(angle)
        rows, column = slice(2 * wave, 2 * wave + 2), head * half // heads + 2 * slot
        weight[rows, column : column + 2] = torch.tensor([[cos, -sin], [sin, cos]])
        weight[rows, half + column : half + column + 2] = torch.eye(2)
