import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..data import Text, Vocabulary
from ..data.vocabulary import END, UNKNOWN
from .encoders import WordEmbedding
from .layers import BiLSTM, Dropout

_TAG_SIZE = 32
_UNTAGGED = 0.1  # the share of training sentences read without their tags


class TaggedEmbedding(nn.Module):
    """Concatenates word embeddings with embeddings of parts of speech, which may be unknown."""

    def __init__(self, words: WordEmbedding, tags: Vocabulary, dropout: float) -> None:
        super().__init__()
        self.words, self.size = words, words.size + _TAG_SIZE
        self.tags, self.dropout = nn.Embedding(len(tags), _TAG_SIZE), Dropout(dropout)
        nn.init.normal_(self.tags.weight, std=0.5)

    def forward(self, text: Text, tags: Tensor) -> Tensor:
        if self.training:  # So that text without tags can still be parsed.
            tags = tags.where(torch.rand(len(tags), 1, device=tags.device) >= _UNTAGGED, UNKNOWN)
        return torch.cat([self.words(text), self.dropout(self.tags(tags))], -1)


class ArcScorer(nn.Module):
    """BiLSTMs, a biaffine score for each arc, and a classifier of an arc's relation.

    :param allowed: boolean ``[2, L]``: the relations allowed under the root, and under a word.
    """

    allowed: Tensor

    def __init__(
        self, embedding: TaggedEmbedding, size: int, layers: int, dropout: float, allowed: Tensor
    ) -> None:
        super().__init__()
        self.embedding, self.dropout, self.size = embedding, Dropout(dropout), 2 * size
        self.root = nn.Parameter(torch.zeros(1, 1, embedding.size))
        inputs = [embedding.size] + [2 * size] * (layers - 1)
        self.layers = nn.ModuleList(BiLSTM(width, size) for width in inputs)
        self.roles = nn.Linear(2 * size, 4 * size)
        self.arc = nn.Linear(size, size)
        self.relation = nn.Linear(size, allowed.size(1))
        nn.init.zeros_(self.arc.weight)
        self.register_buffer("allowed", allowed, persistent=False)

    def forward(self, text: Text, tags: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return arcs ``[B, N, N+1]``, features for ``relations``, and sentence vectors."""
        states = torch.cat([self.root.expand(len(text), 1, -1), self.embedding(text, tags)], 1)
        for layer in self.layers:
            states, pooled = layer(states, text.lengths + 1)
            states = self.dropout(states)
        arcs, features = self.roles(states).chunk(2, -1)
        words, heads = self.dropout(F.leaky_relu(arcs, 0.1)).chunk(2, -1)
        return self.arc(words[:, 1:]) @ heads.mT, features, pooled

    def relations(self, features: Tensor, heads: Tensor) -> Tensor:
        """Logits ``[B, N, L]``, given each word's head."""
        words, above = features.chunk(2, -1)
        hidden = (words[:, 1:] + above.take_along_dim(heads[..., None], 1)).relu()
        return self.relation(self.dropout(hidden)).where(self.allowed[heads.sign()], -torch.inf)


class GraphDecoder(nn.Module):
    """An LSTM language model with a graph convolution over a word's earlier head and modifiers."""

    def __init__(self, words: int, tags: int, size: int, code_size: int, dropout: float) -> None:
        super().__init__()
        self.words, self.tags = nn.Embedding(words, size), nn.Embedding(tags, size)
        self.lstm, self.dropout = nn.LSTM(size, size, batch_first=True), Dropout(dropout)
        self.roles = nn.Linear(size, 3 * size)  # as the context so far, a head and a modifier
        self.code = nn.Linear(code_size, size, bias=False) if code_size else None
        self.word, self.tag = nn.Linear(size, words), nn.Linear(size, tags)

    def forward(
        self, words: Tensor, tags: Tensor, tree: Tensor, code: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The logits of each word and of its tag.

        :param tree: ``[..., B, N, N+1]``: for each word, weights on its head that sum to 1.
        """
        inputs = self.words(F.pad(words, (1, 0), value=END)) + self.tags(F.pad(tags, (1, 0)))
        # State i has read word i. State 0 stands for the root.
        context, heads, modifiers = self.roles(self.lstm(self.dropout(inputs))[0]).chunk(3, -1)
        hidden = (
            context[:, :-1] + tree.tril() @ heads + tree[..., 1:].mT.tril(-1) @ modifiers[:, 1:]
        )
        if self.code is not None:
            hidden = hidden + self.code(code)[..., None, :]
        hidden = self.dropout(hidden.tanh())
        return self.word(hidden), self.tag(hidden)
