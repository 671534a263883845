from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...data import Bags
from ..encoders import Encoder
from ..layers import Dropout


class CountEncoder(Encoder):
    """An MLP over word counts, or log(1 + count) if ``damped``. It implements only ``pool``."""

    def __init__(
        self,
        num_words: int,
        size: int,
        layers: int,
        activation: Callable[[], nn.Module],
        dropout: float = 0.0,
        damped: bool = False,
    ) -> None:
        super().__init__()
        self.size, self.damped = size, damped
        self.weight = nn.Parameter(0.01 * torch.randn(num_words, size))
        self.bias = nn.Parameter(torch.zeros(size))
        later = [x for _ in range(layers - 1) for x in (nn.Linear(size, size), activation())]
        self.rest = nn.Sequential(activation(), *later, Dropout(dropout))

    def pool(self, text: Bags) -> Tensor:
        counts = text.repeats.log1p() if self.damped else text.repeats
        sums = F.embedding_bag(
            text.words, self.weight, text.starts, mode="sum", per_sample_weights=counts
        )
        return self.rest(sums + self.bias)
