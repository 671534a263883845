"""LISA's Transformer, one of whose attention heads is a dependency parser."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...networks.attention.structured import candidate_heads
from ...networks.layers import Dropout, sinusoids

_FARTHEST = 12  # Distances beyond this share a bias.


class Positions(nn.Module):
    def forward(self, words: Tensor) -> Tensor:
        return F.layer_norm(words, words.shape[-1:]) + sinusoids(words, self.training)


class _Distances(nn.Module):
    """A learned bias for each head and signed distance. At first it favours nearness."""

    def __init__(self, heads: int) -> None:
        super().__init__()
        slopes = 0.5 ** torch.arange(heads)[:, None]
        self.bias = nn.Parameter(-slopes * torch.arange(-_FARTHEST, _FARTHEST + 1).abs() / 10)

    def forward(self, width: int) -> Tensor:
        """Returns ``[heads, N, N]``. The factor of 5 makes the bias learn faster."""
        places = torch.arange(width, device=self.bias.device)
        return 5 * self.bias[:, (places - places[:, None]).clamp(-_FARTHEST, _FARTHEST) + _FARTHEST]


class Layer(nn.Module):
    """Self-attention, and a feed-forward network that sees a word's two neighbours."""

    def __init__(self, size: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout, self.distances = heads, Dropout(dropout), _Distances(heads)
        self.attend = nn.Sequential(nn.LayerNorm(size), nn.Linear(size, 3 * size))
        self.merge, self.normalize = nn.Linear(size, size), nn.LayerNorm(size)
        self.feed = nn.Sequential(nn.Linear(3 * size, size), nn.ReLU(), nn.Linear(size, size))

    def forward(self, states: Tensor, real: Tensor, parse: Tensor | None = None) -> Tensor:
        """``parse [B, N, N+1]`` replaces the first head's weights. A root attends to itself."""
        parts = self.attend(states).unflatten(-1, (3, self.heads, -1))
        queries, keys, values = parts.permute(2, 0, 3, 1, 4)
        scores = queries @ keys.mT * keys.size(-1) ** -0.5 + self.distances(states.size(1))
        weights = scores.where(real[:, None, None], -1e9).softmax(-1)
        if parse is not None:
            first = parse[..., 1:] + parse[..., 0].diag_embed()
            weights = torch.cat([first[:, None], weights[:, 1:]], 1)
        states = states + self.dropout(self.merge((weights @ values).transpose(1, 2).flatten(2)))
        framed = F.pad(self.normalize(states) * real[..., None], (0, 0, 1, 1))
        windows = torch.cat([framed[:, :-2], framed[:, 1:-1], framed[:, 2:]], -1)
        return states + self.dropout(self.feed(windows))


class Bilinear(nn.Module):
    """``outputs`` scores for each pair of words, with a bias for their distance."""

    def __init__(self, size: int, hidden: int, outputs: int, dropout: float) -> None:
        super().__init__()
        self.sides = nn.Sequential(
            nn.LayerNorm(size), nn.Linear(size, 2 * hidden), nn.LeakyReLU(0.1), Dropout(dropout)
        )
        self.distances = nn.Embedding(2 * _FARTHEST + 1, outputs)
        self.product = nn.Linear(hidden, outputs * (hidden + 1))
        for parameter in *self.product.parameters(), self.distances.weight:
            nn.init.zeros_(parameter)

    def forward(self, states: Tensor, firsts: Tensor | None = None) -> Tensor:
        """Scores ``[B, P, N, outputs]`` of the words ``firsts [B, P]`` (by default, all words)."""
        first, second = self.sides(states).chunk(2, -1)
        places = torch.arange(states.size(1), device=states.device)
        first = first if firsts is None else first.take_along_dim(firsts[..., None], 1)
        offsets = places - (places if firsts is None else firsts)[..., None]
        bias = 5 * self.distances(offsets.clamp(-_FARTHEST, _FARTHEST) + _FARTHEST)
        maps = self.product(first).unflatten(-1, (-1, second.size(-1) + 1))
        scores = maps.flatten(1, 2) @ F.pad(second, (0, 1), value=1.0).mT
        return scores.unflatten(1, maps.shape[1:3]).mT / 2 + bias


class SyntacticHead(nn.Module):
    """Biaffine scores for each word's head, and a classifier of the arc's relation."""

    def __init__(self, size: int, relations: int, dropout: float) -> None:
        super().__init__()
        self.pairs = Bilinear(size, size, 1, dropout)
        self.sides = nn.Sequential(nn.LayerNorm(size), nn.Linear(size, 2 * size))
        self.relation = nn.Sequential(nn.ReLU(), Dropout(dropout), nn.Linear(size, relations))

    def forward(self, states: Tensor, real: Tensor) -> Tensor:
        """Arc scores ``[B, N, N+1]``. A word's score with itself is its score for the root."""
        scores = self.pairs(states)[..., 0]
        scores = torch.cat([scores.diagonal(0, 1, 2)[..., None], scores], -1)
        return scores.where(candidate_heads(real), -torch.inf)

    def relations(self, states: Tensor, parse: Tensor) -> Tensor:
        words, heads = self.sides(states).chunk(2, -1)
        return self.relation(words + parse[..., 1:] @ heads)
