from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from pyro.ops.provenance import (
    ProvenanceTensor,
    detach_provenance,
    get_provenance,
    track_provenance,
)
from torch import Tensor, nn

from ..data.vocabulary import END, UNKNOWN, Text, Vocabulary
from .characters import final_states
from .layers import BiLSTM, Dropout
from .pretrained import Features, Pretrained

_BAG_NORM = 5.0  # At unit length, weights would have to grow large before any logit mattered.


class Encoded(NamedTuple):
    words: Tensor  # [..., B, N, size]
    pooled: Tensor  # [..., B, size]


class Encoder(nn.Module):
    """The interface of text encoders. Outputs do not depend on padding or on other rows.

    words, pooled = encoder(batch.text)  # [B, N, size] and [B, size]
    """

    size: int

    def forward(self, text: Text, keep: Tensor | None = None) -> Encoded:
        """Encode ``text``, hiding each word at which ``keep [..., B, N]`` is 0."""
        raise NotImplementedError

    def pool(self, text: Any) -> Tensor:
        """The pooled vector alone, which some encoders can compute without padding."""
        return self(text).pooled


def _untracked(forward: Callable[..., Encoded]) -> Callable[..., Encoded]:
    """Track the provenance of ``keep`` once per call, which is much faster than per operation."""

    @wraps(forward)
    def call(self: Encoder, text: Text, keep: Tensor | None = None) -> Encoded:
        if not isinstance(keep, ProvenanceTensor):
            return forward(self, text, keep)
        found, origin = forward(self, text, detach_provenance(keep)), get_provenance(keep)
        return Encoded._make(track_provenance(part, origin) for part in found)

    return call


class WordEmbedding(nn.Module):
    """Word embeddings, concatenated with a character BiLSTM's states if ``characters`` is given.

    In training, a word seen n times in the corpus is replaced by the unknown word with probability
    ``rarity / (rarity + n)``. Any ``pretrained`` features are projected and added.
    """

    forget: Tensor

    def __init__(
        self,
        words: Vocabulary,
        size: int,
        dropout: float = 0.0,
        rarity: float = 0.0,
        characters: Vocabulary | None = None,
        character_size: int = 25,
        *,
        pretrained: Pretrained | None = None,
    ) -> None:
        super().__init__()
        self.words = nn.Embedding(len(words), size)
        nn.init.normal_(self.words.weight, std=0.1)
        forget = rarity / (rarity + words.frequencies().clamp(min=1))
        self.register_buffer("forget", forget, persistent=False)
        self.dropout, self.size = Dropout(dropout), size
        self.characters = None
        if characters is not None:
            self.characters = nn.Embedding(len(characters), 32)
            self.spell = BiLSTM(32, character_size)
            self.size += 2 * character_size
        self.symbols = words.symbols
        self.pretrained = Features(pretrained, self.size) if pretrained else None

    def forward(self, text: Text, keep: Tensor | None = None) -> Tensor:
        """``[..., B, N, size]``; zero in padding and where ``keep`` is 0."""
        ids = text.ids
        if self.training:
            ids = ids.where(torch.rand(ids.shape, device=ids.device) >= self.forget[ids], UNKNOWN)
        vectors = self.words(ids)
        if self.characters is not None:
            assert text.spellings is not None and text.spelled_as is not None
            spelled = final_states(self.spell, self.characters.weight, text.spellings)
            vectors = torch.cat([vectors, F.embedding(text.spelled_as.ids, spelled)], -1)
        if self.pretrained is not None:  # With `keep`, context would leak hidden words.
            rows = text.tokens or [
                [self.symbols[i] if i > END else "" for i in row.tolist()]
                for row in text.flat.split(text.lengths.tolist())
            ]
            vectors = vectors + self.pretrained.words(rows, vectors.size(-2), keep is not None)
        return self.dropout(vectors) * _visible(text, keep)[..., None]


def _visible(text: Text, keep: Tensor | None) -> Tensor:
    return text.real if keep is None else keep * text.real


class LSTMEncoder(Encoder):
    """A BiLSTM over word embeddings. The pooled vector concatenates its two final states."""

    def __init__(self, embedding: WordEmbedding, hidden_size: int) -> None:
        super().__init__()
        self.embedding, self.size = embedding, 2 * hidden_size
        self.lstm = BiLSTM(embedding.size, hidden_size)

    def forward(self, text: Text, keep: Tensor | None = None) -> Encoded:
        vectors = self.embedding(text, keep)
        rows = vectors.shape[:-2]  # nn.LSTM takes one batch axis.
        words, pooled = self.lstm(vectors.flatten(0, -3), text.lengths.expand(rows).flatten())
        return Encoded(words.unflatten(0, rows), pooled.unflatten(0, rows))


class LastStateEncoder(Encoder):
    """A left-to-right LSTM, pooled by its last state. It reads the end symbol first, as a language
    model does, so that it can be initialised from one."""

    def __init__(self, words: Vocabulary, embedding_size: int, size: int) -> None:
        super().__init__()
        self.embed, self.size = nn.Embedding(len(words), embedding_size), size
        self.lstm = nn.LSTM(embedding_size, size, batch_first=True)
        self.lstm.all_weights[0][2].data[size : 2 * size] += 2  # The forget gates start open.

    def forward(self, text: Text, keep: Tensor | None = None) -> Encoded:
        if keep is not None:
            raise NotImplementedError("This encoder hides no words; use LSTMEncoder.")
        states = self.lstm(self.embed(F.pad(text.ids, (1, 0), value=END)))[0]
        rows = torch.arange(len(text), device=states.device)
        return Encoded(states[:, 1:], states[rows, text.lengths])


class ConvEncoder(Encoder):
    """A residual convolution of width 3 over word embeddings, pooled as sum / sqrt(length)."""

    def __init__(self, embedding: WordEmbedding) -> None:
        super().__init__()
        self.embedding, self.size = embedding, embedding.size
        self.window = nn.Linear(3 * self.size, self.size)

    @_untracked
    def forward(self, text: Text, keep: Tensor | None = None) -> Encoded:
        vectors, visible = self.embedding(text, keep), _visible(text, keep)[..., None]
        words = vectors + self.window(_window(vectors)).relu() * visible
        return Encoded(words, words.sum(-2) / visible.sum(-2).clamp(min=1).to(words).sqrt())


class WindowEncoder(Encoder):
    """Concatenates each word's embedding with its two neighbours', and pools by the mean."""

    def __init__(self, embedding: WordEmbedding) -> None:
        super().__init__()
        self.embedding, self.size = embedding, 3 * embedding.size

    def forward(self, text: Text, keep: Tensor | None = None) -> Encoded:
        words = _window(self.embedding(text, keep)) * text.real[..., None]
        return Encoded(words, words.sum(-2) / text.lengths.clamp(min=1)[:, None])


def _window(vectors: Tensor) -> Tensor:
    padded = F.pad(vectors, (0, 0, 1, 1))
    return torch.cat([padded[..., :-2, :], vectors, padded[..., 2:, :]], -1)


class PositionEncoder(Encoder):
    """A sum of word vectors, with dimensions weighted by position (Sukhbaatar et al., 2015)."""

    def __init__(self, embedding: WordEmbedding) -> None:
        super().__init__()
        self.embedding, self.size = embedding, embedding.size

    def forward(self, text: Text, keep: Tensor | None = None) -> Encoded:
        places = (text.real.cumsum(-1) - 0.5) / text.lengths.clamp(min=1)[:, None] - 0.5
        slopes = torch.linspace(-4, 4, self.size, device=places.device)
        vectors = self.embedding(text, keep)
        words = vectors * (1 + places[..., None] * slopes).to(vectors)
        return Encoded(words, words.sum(-2))


class PretrainedEncoder(Encoder):
    """A zero-initialised linear map of pretrained features. It implements only ``pool``."""

    def __init__(self, pretrained: Pretrained, size: int) -> None:
        super().__init__()
        self.features, self.size = Features(pretrained, size), size
        nn.init.zeros_(self.features.project.weight)
        self.scale = _BAG_NORM * pretrained.size**-0.5

    def pool(self, text: Any) -> Tensor:
        return self.scale * self.features.pooled(text.tokens)


class Enriched(Encoder):
    """Adds a linear map of pretrained features to another encoder's pooled vector."""

    def __init__(self, inner: Encoder, pretrained: Pretrained) -> None:
        super().__init__()
        self.inner, self.size = inner, inner.size
        self.added = PretrainedEncoder(pretrained, inner.size)

    def pool(self, text: Any) -> Tensor:
        return self.inner.pool(text) + self.added.pool(text)


class BagEncoder(Encoder):
    """A linear map of the text's log-TF-IDF vector, scaled to a fixed length."""

    idf: Tensor

    def __init__(self, idf: Tensor, size: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.register_buffer("idf", idf, persistent=False)
        self.weight = nn.Parameter(0.002 * torch.randn(len(idf), size))
        self.dropout, self.size = Dropout(dropout), size

    def forward(self, text: Text, keep: Tensor | None = None) -> Encoded:
        if keep is not None:
            raise NotImplementedError("A bag has no positions to hide; use ConvEncoder.")
        return Encoded(self.weight[text.ids] * (text.ids > END)[..., None], self.pool(text))

    def pool(self, text: Text) -> Tensor:
        rows, words = text.counts.indices()
        scores = text.counts.values().to(self.idf).log1p() * self.idf[words]
        norms = scores.new_zeros(len(text)).index_add(0, rows, scores.square()).sqrt()
        terms = (
            self.weight.index_select(0, words)
            * self.dropout(_BAG_NORM * scores / norms[rows])[:, None]
        )
        return terms.new_zeros(len(text), self.size).index_add(0, rows, terms)
