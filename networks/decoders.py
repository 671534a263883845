from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from pyro.distributions import TorchDistribution
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from ..data.vocabulary import Text
from ..distributions import BagOfWords
from .layers import join


class Decoder(nn.Module):
    """The interface of text decoders, which map condition vectors to a distribution over texts."""

    def forward(self, *conditions: Tensor) -> TorchDistribution:
        """Map broadcastable vectors ``[..., size]`` to a distribution of batch shape ``[...]``."""
        raise NotImplementedError

    def value(self, text: Any) -> Tensor:
        """Convert ``text`` to a value that the distribution can score."""
        raise NotImplementedError

    def ids(self, value: Tensor) -> list[int]:
        """Convert one sampled value to word ids."""
        raise NotImplementedError

    def sizes(self, text: Any) -> Tensor:
        """Return the number of predicted tokens in each text, ``[B]``."""
        raise NotImplementedError


class _Bags(Tensor):
    """Sparse counts that turn dense for ``Predictive`` and ``render_model``, which need that."""

    def as_subclass(self, cls: Any) -> Any:
        return self.to_dense().as_subclass(cls)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            if func in (torch.stack, Tensor.reshape, Tensor.expand):
                args = tree_map_only(cls, Tensor.to_dense, args)
            return func(*args, **(kwargs or {}))


def observable(counts: Tensor) -> Tensor:
    """Wrap sparse ``counts`` so that they can be passed as ``obs``."""
    return Tensor._make_subclass(_Bags, counts)


def shuffled_ids(counts: Tensor) -> list[int]:
    ids = torch.repeat_interleave(counts.long())
    return ids[torch.randperm(len(ids))].tolist()


class BagDecoder(Decoder):
    """Word logits are the corpus's log-frequencies plus a linear map of each condition.

    It counts a word once in each text: repeats are far from independent, and counting them makes
    posteriors overconfident. A sample has ``length`` words.
    """

    background: Tensor

    def __init__(self, frequencies: Tensor, sizes: Sequence[int], length: int) -> None:
        super().__init__()
        self.register_buffer("background", frequencies.log(), persistent=False)
        self.weights = nn.ParameterList(torch.zeros(size, len(frequencies)) for size in sizes)
        self.length = length

    def forward(self, *conditions: Tensor) -> BagOfWords:
        weight = torch.cat(list(self.weights))
        return BagOfWords(F.linear(join(*conditions), weight.T, self.background), self.length)

    def value(self, text: Text) -> Tensor:
        return observable(text.counts.sign())

    def ids(self, value: Tensor) -> list[int]:
        return shuffled_ids(value)
