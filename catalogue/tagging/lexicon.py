"""A table of each tag's words, estimated by counting."""

from collections.abc import Sequence
from typing import Any

import torch
from pyro.distributions import Categorical, TorchDistribution, constraints
from torch import Tensor, nn
from torch.distributions.constraints import Constraint


class Lexicon(nn.Module):
    """theta(word | tag): relative frequencies, mixed with a share ``smoothing`` of the uniform.

    A word that was never counted is then as likely under each tag, and favours none.
    """

    frequencies: Tensor

    def __init__(self, num_words: int, num_tags: int, smoothing: float) -> None:
        super().__init__()
        self.smoothing = smoothing
        self.register_buffer("frequencies", torch.full((num_words, num_tags), 1 / num_words))

    def fit(self, counts: Tensor) -> None:
        """Sets theta from ``counts [V, C]``."""
        totals = counts.sum(0)
        self.frequencies.copy_((counts / totals).where(totals > 0, 1 / len(counts)))

    def scores(self, words: Tensor | slice) -> Tensor:
        """log theta of these words under each tag, ``[..., C]``."""
        uniform = self.smoothing / len(self.frequencies)
        return ((1 - self.smoothing) * self.frequencies[words] + uniform).log()

    def forward(self, tags: Tensor, real: Tensor) -> TorchDistribution:
        """Words ``[..., B, N]``, each given its tag. ``real`` is false in padding."""
        return _Words(self, tags, real)


class _Words(TorchDistribution):
    """A categorical over words that avoids copying a row of the table for each token."""

    arg_constraints: dict[str, Constraint] = {}
    support: Any = constraints.independent(constraints.nonnegative_integer, 1)

    def __init__(self, lexicon: Lexicon, tags: Tensor, real: Tensor) -> None:
        self.lexicon, self.tags, self.real = lexicon, tags, real
        super().__init__(tags.shape[:-1], tags.shape[-1:])

    def expand(self, batch_shape: Sequence[int], _instance: object = None) -> "_Words":
        return _Words(self.lexicon, self.tags.expand(*batch_shape, -1), self.real)

    def log_prob(self, value: Tensor) -> Tensor:
        words, tags = torch.broadcast_tensors(value, self.tags)
        scores = self.lexicon.scores(words).gather(-1, tags[..., None])[..., 0]
        return scores.where(self.real, 0.0).sum(-1)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        logits = self.lexicon.scores(slice(None)).T[self.tags]
        return Categorical(logits=logits).sample(sample_shape) * self.real
