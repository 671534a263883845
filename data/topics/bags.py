from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Bags:
    """A sparse batch of B bags of words, concatenated. Word ids have no reserved symbols."""

    words: Tensor  # [non-zero counts], ascending within each bag
    repeats: Tensor  # [non-zero counts]
    lengths: Tensor  # [B], each bag's distinct words
    num_words: int
    tokens: Sequence[Sequence[str]] | None = None  # as written, for a pretrained encoder

    @classmethod
    def of(
        cls,
        words: Sequence[Any],
        repeats: Sequence[Any],
        num_words: int,
        device: torch.device | str = "cpu",
    ) -> "Bags":
        return cls(
            torch.from_numpy(np.concatenate(words)).to(device, torch.long),
            torch.from_numpy(np.concatenate(repeats)).to(device, torch.get_default_dtype()),
            torch.from_numpy(np.fromiter(map(len, words), np.int64)).to(device),
            num_words,
        )

    def __len__(self) -> int:
        return len(self.lengths)

    def thinned(self, shares: Tensor) -> "Bags":
        """Keep each token with its bag's probability in ``shares [B]``. Counts may become 0."""
        return replace(self, repeats=torch.binomial(self.repeats, shares[self.rows]))

    @cached_property
    def starts(self) -> Tensor:
        return self.lengths.cumsum(0) - self.lengths

    @cached_property
    def rows(self) -> Tensor:
        return torch.repeat_interleave(self.lengths)

    @cached_property
    def totals(self) -> Tensor:
        """``[B]`` numbers of tokens."""
        return self.repeats.new_zeros(len(self)).index_add(0, self.rows, self.repeats)

    @cached_property
    def counts(self) -> Tensor:
        return torch.sparse_coo_tensor(
            torch.stack([self.rows, self.words]),
            self.repeats,
            (len(self), self.num_words),
            is_coalesced=True,
            check_invariants=False,
        )
