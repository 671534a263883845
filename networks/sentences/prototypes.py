from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ...data.vocabulary import END, Text


class Prototypes(nn.Module):
    """Stores the tokenised sentences that a neural editor starts from, for lookup by index."""

    flat: Tensor
    lengths: Tensor
    starts: Tensor

    def __init__(self, sentences: Sequence[Sequence[int]]) -> None:
        super().__init__()
        text = Text.of(sentences, 0)
        self.register_buffer("flat", text.flat, persistent=False)
        self.register_buffer("lengths", text.lengths, persistent=False)
        self.register_buffer("starts", text.lengths.cumsum(0) - text.lengths, persistent=False)

    def __len__(self) -> int:
        return len(self.lengths)

    def forward(self, numbers: Tensor) -> Tensor:
        """Return ids ``[..., N]``, each row padded with at least one end symbol."""
        lengths = self.lengths[numbers][..., None]
        steps = torch.arange(int(lengths.max()) + 1, device=numbers.device)
        places = (self.starts[numbers][..., None] + steps).clamp(max=len(self.flat) - 1)
        return self.flat[places].where(steps < lengths, END)
