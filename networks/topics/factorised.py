from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .recurrent import Unrolled


class FactorisedTopics(nn.Module):
    """Topic k's logits are V t_k + b, from word vectors V and a topic vector t_k.

    Without ``num_topics``, an LSTM unrolls the topic vectors, so a new topic adds no weights.

    :param scale: multiplies the topic vectors, whose elements start with unit variance.
    """

    def __init__(
        self, num_topics: int | None, frequencies: Tensor, size: int, scale: float = 1.0
    ) -> None:
        super().__init__()
        self.scale = scale if num_topics else scale * size**0.5
        self.words = nn.Linear(size, len(frequencies))
        self.words.bias.data = frequencies.log()
        self.unrolled = None if num_topics else Unrolled(size)
        self.table = nn.Parameter(torch.randn(num_topics, size)) if num_topics else None

    def vectors(self, count: int) -> Tensor:
        vectors: Any = self.unrolled(count) if self.unrolled else self.table
        return self.scale * vectors

    def forward(self, count: int) -> Tensor:
        """The logits ``[count, V]`` of the first ``count`` topics."""
        return self.words(self.vectors(count))

    def spread(self, count: int) -> Tensor:
        """Return the mean minus the variance of the angles between topic vectors."""
        units = F.normalize(self.vectors(count), dim=-1)
        first, second = torch.triu_indices(count, count, 1, device=units.device)
        angles = (units @ units.T)[first, second].abs().clamp(max=1 - 1e-6).acos()
        return angles.mean() - angles.var(correction=0)
