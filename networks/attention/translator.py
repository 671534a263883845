"""A recurrent translation model whose attention can be treated as a latent variable.

The recurrence always receives the expected context vector. Given the preceding words, each word's
attention can therefore be sampled or summed out independently of the others.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Size, Tensor, nn

from ...data import Text, Vocabulary
from ...data.vocabulary import END
from ..encoders import Encoder, WordEmbedding
from ..layers import Dropout
from ..outputs import ClusteredSoftmax, FullSoftmax, Words
from ..sequences import Sequences, State
from .structured import SegmentationAttention

_CUTOFFS = 120, 400, 1100, 2600  # Summing over positions scores each word many times.
_MASKED = -1e9  # Its probability is 0, and unlike -inf it leaves differences of logs finite.


class Source(NamedTuple):
    keys: Tensor  # [B, N, hidden_size]
    values: Tensor  # [B, N, size]
    lengths: Tensor  # [B]


class Steps(NamedTuple):
    """The decoder's state before each of the batch's W target words, with padding removed."""

    rows: Tensor  # [W]: the pair that each belongs to
    states: Tensor  # [W, size]
    scores: Tensor  # [W, N], for attention
    weights: Tensor  # [W, N]
    contexts: Tensor  # [W, size]: the values under those weights
    source: Source

    @property
    def lengths(self) -> Tensor:
        return self.source.lengths[self.rows]

    @property
    def logits(self) -> Tensor:
        return masked(self.scores, self.lengths)

    def at(self, positions: Tensor) -> Tensor:
        """Gather one source value for each target word: ``[..., W]`` to ``[..., W, size]``."""
        values = self.source.values
        return F.embedding(self.rows * values.size(1) + positions, values.flatten(0, 1))

    def under(self, weights: Tensor) -> Tensor:
        """Average the source values under ``weights [..., W, N]``, giving ``[..., W, size]``."""
        values = self.source.values.index_select(0, self.rows)
        return torch.einsum("...wn,wnd->...wd", weights, values)


def masked(scores: Tensor, lengths: Tensor) -> Tensor:
    real = torch.arange(scores.size(-1), device=scores.device) < lengths[..., None]
    return scores.where(real, _MASKED)


class Translator(nn.Module):
    """An encoder and an LSTM decoder with input feeding (Luong et al., 2015).

    A source position's value is a linear map of its state plus its word's vector from ``lexicon``.
    """

    def __init__(
        self,
        encoder: Encoder,
        lexicon: WordEmbedding,
        attention: SegmentationAttention,
        symbols: Vocabulary,
        size: int,
        dropout: float,
    ) -> None:
        super().__init__()
        hidden = attention.keys.out_features
        self.encoder, self.attention, self.dropout = encoder, attention, Dropout(dropout)
        self.lexicon, self.embed = lexicon, nn.Embedding(len(symbols), size)
        nn.init.normal_(self.embed.weight, std=0.3)
        self.first, self.cell = nn.Linear(encoder.size, hidden), nn.LSTMCell(2 * size, hidden)
        self.values, self.states = nn.Linear(encoder.size, size, False), nn.Linear(hidden, size)
        self.output: ClusteredSoftmax | FullSoftmax = (
            ClusteredSoftmax(size, symbols, _CUTOFFS, 1.25)
            if ClusteredSoftmax.suits(symbols)
            else FullSoftmax(size, symbols)
        )

    def forward(self, text: Text, target: Text) -> Steps:
        """Run the decoder with teacher forcing. Each target includes its end symbol."""
        source, state = self.start(text)
        previous = self.dropout(self.embed(F.pad(target.ids[:, :-1], (1, 0), value=END)))
        found = []
        for inputs in previous.unbind(1):
            parts, state = self.step(source, inputs, state)
            found.append(parts)
        real = target.real.flatten().nonzero()[:, 0]
        states, scores, weights, contexts = (
            torch.stack(part, 1).flatten(0, 1).index_select(0, real)
            for part in zip(*found, strict=True)
        )
        return Steps(real // previous.size(1), states, scores, weights, contexts, source)

    def words(self, states: Tensor, contexts: Tensor) -> Words:
        """Return the distribution of each word. All of a word's contexts share a dropout mask."""
        return Words(
            self.output, (states + contexts).tanh() * self.dropout(torch.ones_like(states))
        )

    def start(self, text: Text) -> tuple[Source, State]:
        words, pooled = self.encoder(text)
        words, first = self.dropout(words), self.first(pooled)
        keys = self.attention.keys(words) * (4 / first.size(-1) ** 0.5)
        source = Source(keys, self.values(words) + 2 * self.lexicon(text), text.lengths)
        return source, (first.tanh(), first, torch.zeros_like(source.values[:, 0]))

    def step(self, source: Source, inputs: Tensor, state: State) -> tuple[State, State]:
        """Return one word's states, scores, weights and context, and the next recurrent state."""
        hidden, cell, fed = state
        hidden, cell = self.cell(torch.cat([inputs, fed], -1), (hidden, cell))
        scores = (source.keys * hidden[:, None]).sum(-1)
        weights = self.attention.weights(scores, source.lengths)
        states, context = self.states(hidden), (weights[..., None] * source.values).sum(1)
        return (states, scores, weights, context), (hidden, cell, (states + context).tanh())


class Translations(Sequences):
    """A distribution over translations, which are forced to end after ``limits [B]`` tokens.

    :param positions: with 0, use soft attention. Otherwise each word's distribution is a mixture
        over this many of the likeliest source positions.
    """

    def __init__(
        self, translator: Translator, text: Text, limits: Tensor, positions: int = 0
    ) -> None:
        self.translator, self.limits, self.positions = translator, limits, positions
        self.source, self.first = translator.start(text)
        super().__init__(Size([len(text)]), int(self.limits.max()) + 1, text.lengths.device)

    def _start(self, rows: Tensor) -> State:
        return self.limits[rows], *(part[rows] for part in self.first)

    def _step(self, rows: Tensor, previous: Tensor, state: State) -> tuple[Tensor, State]:
        translator, left = self.translator, state[0]
        source = Source(*(part[rows] for part in self.source))
        parts, state = translator.step(source, translator.embed(previous), state[1:])
        states, _, weights, context = parts
        if self.positions:
            shares, places = weights.topk(min(self.positions, weights.size(1)))
            contexts = source.values.take_along_dim(places[..., None], 1)
            each = translator.words(states[:, None], contexts).logits.exp()
            log_probs = ((shares / shares.sum(-1, keepdim=True))[:, None] @ each)[:, 0].log()
        else:
            log_probs = translator.words(states, context).logits
        ended = torch.full_like(log_probs[0], -torch.inf)
        ended[END] = 0.0
        return log_probs.where(left[:, None] > 0, ended), (left - 1, *state)

    def _score(self, rows: Tensor, previous: Tensor, ids: Tensor, real: Tensor) -> Tensor:
        state, terms = self._start(rows), []
        for before, word in zip(previous.T, ids.T, strict=True):
            log_probs, state = self._step(rows, before, state)
            terms.append(log_probs.gather(1, word[:, None]))
        return torch.cat(terms, 1)[real]
