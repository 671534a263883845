"""Text decoders: condition vectors in, a distribution over a text out."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from pyro.distributions import TorchDistribution
from pyro.ops.provenance import extract_provenance
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from ..data.vocabulary import END, Text, Vocabulary
from ..distributions import BagOfWords
from .layers import Dropout, join
from .sequences import Sequences, State, padded


class Decoder(nn.Module):
    def forward(self, *conditions: Tensor) -> TorchDistribution:
        """From vectors ``[..., size]`` that broadcast, a distribution of batch shape ``[...]``."""
        raise NotImplementedError

    def value(self, text: Any) -> Tensor:
        """``text`` as a value of that distribution."""
        raise NotImplementedError

    def ids(self, value: Tensor) -> list[int]:
        """One drawn value as word ids."""
        raise NotImplementedError

    def sizes(self, text: Any) -> Tensor:
        """``[B]``: how many tokens of each text it predicts."""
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
    """Sparse ``counts``, fit to be a site's observation."""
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


class SequenceDecoder(Decoder):
    """Emits words left to right until the end symbol, or until it has emitted ``length``."""

    def __init__(
        self, words: Vocabulary, embedding_size: int, hidden_size: int, length: int, dropout: float
    ) -> None:
        super().__init__()
        self.embed = nn.Embedding(len(words), embedding_size)
        self.output = nn.Linear(hidden_size, len(words))
        self.output.bias.data = words.frequencies().log1p()
        self.output.bias.data[: END + 1] = self.output.bias.data.max()
        self.dropout, self.length = Dropout(dropout), length

    def read(self, inputs: Tensor) -> Tensor:
        """States ``[R, N, H]`` from inputs ``[R, N, E + size]``; each sees no later input."""
        raise NotImplementedError

    def states(self, previous: Tensor, condition: Tensor) -> Tensor:
        """The state that predicts each word, from the words before it ``[R, N]``."""
        repeated = condition[:, None].expand(-1, previous.size(1), -1)
        inputs = torch.cat([self.dropout(self.embed(previous)), repeated], -1)
        return self.dropout(self.read(inputs))

    def forward(self, *conditions: Tensor) -> Sequences:
        return _Conditioned(self, join(*conditions))

    def value(self, text: Text) -> Tensor:
        return padded(text.ids, text.real, self.length)

    def ids(self, value: Tensor) -> list[int]:
        return value[value != END].tolist()


class LSTMDecoder(SequenceDecoder):
    def __init__(
        self, words: Vocabulary, size: int, hidden_size: int, length: int, dropout: float
    ) -> None:
        super().__init__(words, hidden_size, hidden_size, length, dropout)
        self.lstm = nn.LSTM(hidden_size + size, hidden_size, batch_first=True)

    def read(self, inputs: Tensor) -> Tensor:
        return self.lstm(inputs)[0]


class DilatedDecoder(SequenceDecoder):
    """Residual blocks of causal convolutions, which see 1 + 2 * sum(dilations) words."""

    def __init__(
        self,
        words: Vocabulary,
        size: int,
        hidden_size: int,
        length: int,
        dropout: float,
        dilations: Sequence[int],
    ) -> None:
        super().__init__(words, hidden_size, hidden_size, length, dropout)
        narrow = max(hidden_size // 2, 1)
        self.entry = nn.Conv1d(hidden_size + size, hidden_size, 1)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.ReLU(),
                nn.Conv1d(hidden_size, narrow, 1),
                nn.ReLU(),
                nn.ConstantPad1d((2 * dilation, 0), 0.0),
                nn.Conv1d(narrow, narrow, 3, dilation=dilation),
                nn.ReLU(),
                nn.Conv1d(narrow, hidden_size, 1),
            )
            for dilation in dilations
        )

    def read(self, inputs: Tensor) -> Tensor:
        states = self.entry(inputs.mT)
        for block in self.blocks:
            states = states + block(states)
        return states.mT


class _Conditioned(Sequences):
    """Its state is the words so far, since a convolution has no other."""

    def __init__(self, decoder: SequenceDecoder, condition: Tensor) -> None:
        found: Any = extract_provenance(condition)
        condition, origin = found
        self.decoder, self.conditions = decoder, condition.reshape(-1, condition.size(-1))
        super().__init__(condition.shape[:-1], decoder.length, condition.device, origin)

    def _start(self, rows: Tensor) -> State:
        return (rows.new_zeros(len(rows), 0),)

    def _step(self, rows: Tensor, previous: Tensor, state: State) -> tuple[Tensor, State]:
        words = torch.cat([state[0], previous[:, None]], -1)
        last = self.decoder.states(words, self.conditions[rows])[:, -1]
        return self.decoder.output(last).log_softmax(-1), (words,)

    def _score(self, rows: Tensor, previous: Tensor, ids: Tensor, real: Tensor) -> Tensor:
        states = self.decoder.states(previous, self.conditions[rows])[real]
        return -F.cross_entropy(self.decoder.output(states), ids[real], reduction="none")
