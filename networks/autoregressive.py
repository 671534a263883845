from collections.abc import Sequence
from typing import Any

import torch
from pyro.ops.provenance import extract_provenance
from torch import Tensor, nn

from ..data.vocabulary import END, UNKNOWN, Text, Vocabulary
from .decoders import Decoder
from .layers import Dropout, join
from .outputs import ClusteredSoftmax, FullSoftmax
from .sequences import Sequences, State, padded

_SCORED_AT_ONCE = 4096  # words; it bounds the softmax's memory on long texts
_MEDIUM = [1, 2, 4, 8, 16]
# Dilations, keyed by their receptive field in words. Yang et al. (2017) use the last four.
DILATIONS = {3: [1], 7: [1, 2], 15: [1, 2, 4], 63: _MEDIUM, 125: 2 * _MEDIUM, 187: 3 * _MEDIUM}


class SequenceDecoder(Decoder):
    """Emits words left to right until the end symbol, or until it has emitted ``length``.

    In training it scores the first ``length`` symbols of a text, and in evaluation all of them.

    :param embedding_size: by default ``hidden_size``.
    :param word_dropout: the probability of replacing an input word by the unknown word in training.
        At 1 the decoder is inputless, in evaluation too.
    :param clustered: whether to use a ``ClusteredSoftmax`` if the vocabulary is large enough.
    """

    def __init__(
        self,
        words: Vocabulary,
        hidden_size: int,
        length: int,
        dropout: float,
        *,
        embedding_size: int | None = None,
        word_dropout: float = 0.0,
        clustered: bool = False,
    ) -> None:
        super().__init__()
        self.embed = nn.Embedding(len(words), embedding_size or hidden_size)
        kind = ClusteredSoftmax if clustered and ClusteredSoftmax.suits(words) else FullSoftmax
        self.output = kind(hidden_size, words)
        self.dropout, self.word_dropout, self.length = Dropout(dropout), word_dropout, length

    def read(self, inputs: Tensor, condition: Tensor) -> Tensor:
        """Map inputs ``[R, N, E + size]`` causally to states ``[R, N, H]``."""
        raise NotImplementedError

    def inputs(self, previous: Tensor, condition: Tensor) -> Tensor:
        """Embed the previous words ``[R, N]``, and concatenate the condition to each."""
        if self.word_dropout == 1 or (self.word_dropout and self.training):
            kept = torch.rand(previous.shape, device=previous.device) >= self.word_dropout
            previous = previous.where(kept | (previous == END), UNKNOWN)
        repeated = condition[:, None].expand(-1, previous.size(1), -1)
        return torch.cat([self.dropout(self.embed(previous)), repeated], -1)

    def states(self, previous: Tensor, condition: Tensor) -> Tensor:
        return self.dropout(self.read(self.inputs(previous, condition), condition))

    def start(self, condition: Tensor) -> State:
        """Return the initial state for ``step``. By default the state is the words so far."""
        return (condition.new_zeros(len(condition), 0, dtype=torch.long),)

    def step(self, previous: Tensor, condition: Tensor, state: State) -> tuple[Tensor, State]:
        words = torch.cat([state[0], previous[:, None]], -1)
        return self.states(words, condition)[:, -1], (words,)

    def forward(self, *conditions: Tensor) -> Sequences:
        return _Conditioned(self, join(*conditions))

    def value(self, text: Text) -> Tensor:
        whole = 0 if self.training else text.ids.size(1) + 1
        return padded(text.ids, text.real, max(self.length, whole))

    def ids(self, value: Tensor) -> list[int]:
        return value[value != END].tolist()

    def sizes(self, text: Text) -> Tensor:
        return text.lengths + 1


class LSTMDecoder(SequenceDecoder):
    """A one-layer LSTM decoder, conditioned on a vector of ``size`` features.

        LSTMDecoder(words, size=32, hidden_size=256, length=50, dropout=0.1)(code).sample()

    The condition is concatenated to every input. With ``sets_state`` it also sets the first state.
    """

    def __init__(
        self,
        words: Vocabulary,
        size: int,
        hidden_size: int,
        length: int,
        dropout: float,
        *,
        sets_state: bool = False,
        **common: Any,
    ) -> None:
        super().__init__(words, hidden_size, length, dropout, **common)
        self.lstm = nn.LSTM(self.embed.embedding_dim + size, hidden_size, batch_first=True)
        self.first = nn.Linear(size, hidden_size) if sets_state and size else None

    def start(self, condition: Tensor) -> State:
        zeros = condition.new_zeros(len(condition), self.lstm.hidden_size)
        cell = zeros if self.first is None else self.first(condition)
        return cell.tanh(), cell

    def read(self, inputs: Tensor, condition: Tensor) -> Tensor:
        return self.lstm(inputs, tuple(part[None] for part in self.start(condition)))[0]

    def step(self, previous: Tensor, condition: Tensor, state: State) -> tuple[Tensor, State]:
        inputs = self.inputs(previous[:, None], condition)[:, 0]
        state = torch.lstm_cell(inputs, state, *self.lstm.all_weights[0])
        return self.dropout(state[0]), state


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
        **common: Any,
    ) -> None:
        super().__init__(words, hidden_size, length, dropout, **common)
        narrow = max(hidden_size // 2, 1)
        self.entry = nn.Conv1d(self.embed.embedding_dim + size, hidden_size, 1)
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

    def read(self, inputs: Tensor, condition: Tensor) -> Tensor:
        states = self.entry(inputs.mT)
        for block in self.blocks:
            states = states + block(states)
        return states.mT


class _Conditioned(Sequences):
    def __init__(self, decoder: SequenceDecoder, condition: Tensor) -> None:
        found: Any = extract_provenance(condition)
        condition, origin = found
        shape = condition.shape[:-1]
        self.decoder = decoder
        self.conditions = condition.reshape(shape.numel(), condition.size(-1))
        super().__init__(shape, decoder.length, condition.device, origin)

    def _start(self, rows: Tensor) -> State:
        return self.decoder.start(self.conditions[rows])

    def _step(self, rows: Tensor, previous: Tensor, state: State) -> tuple[Tensor, State]:
        hidden, state = self.decoder.step(previous, self.conditions[rows], state)
        return self.decoder.output.log_prob(hidden), state

    def _score(self, rows: Tensor, previous: Tensor, ids: Tensor, real: Tensor) -> Tensor:
        states = self.decoder.states(previous, self.conditions[rows])[real]
        if self.decoder.training:
            return self.decoder.output.score(states, ids[real])
        parts = (x.split(_SCORED_AT_ONCE) for x in (states, ids[real]))
        return torch.cat(list(map(self.decoder.output.score, *parts)))
