import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...data import Text
from ...distributions.anchored import Grammar, span_ends
from ...networks.encoders import WordEmbedding

_COMMON = 200  # words that have sparse features
_SPANS = 4096  # scored at once, so that a long sentence's hidden layer stays in the cache
_LENGTHS = 1, 2, 3, 4, 5, 7, 10, 15, 20, 30  # the upper ends of the bins of span lengths


class AnchorScorer(nn.Module):
    """Computes the score tables of an ``AnchoredCRF``, as dense scores plus sparse ones.

    A boundary is read through the two words on each side. One hidden layer reads a span's two
    boundaries and its length, and scores its symbols; another reads a split, and scores each rule.
    The sparse features join those outputs to the common words that touch a boundary.
    """

    symbols: Tensor
    barred: Tensor
    bins: Tensor

    def __init__(
        self, embedding: WordEmbedding, grammar: Grammar, roots: list[int], size: int, sparse: bool
    ) -> None:
        super().__init__()
        self.embedding, self.sparse = embedding, sparse
        phrases, rules = grammar.phrases, len(grammar.binary)
        self.edge = nn.Parameter(0.1 * torch.randn(embedding.size))
        self.boundary = nn.Linear(4 * embedding.size, 3 * size)
        self.length = nn.Embedding(
            len(_LENGTHS) + 1, size, _weight=torch.zeros(len(_LENGTHS) + 1, size)
        )
        self.span, self.rule = nn.Linear(size, 2 * phrases), nn.Linear(size, rules)
        self.tag = nn.Linear(2 * size, grammar.symbols - phrases)
        # A rule shares weights with those that have its parent, its left or its right child.
        self.shared = nn.Parameter(torch.zeros(3 * grammar.symbols, size))
        self.unaries = nn.Parameter(torch.zeros(len(grammar.rules.top)))
        self.root = nn.Parameter(torch.zeros(grammar.symbols))
        common = _COMMON if sparse else 0
        self.span_words = nn.Parameter(torch.zeros(2 * common, 4 * phrases))
        self.rule_words = nn.Parameter(torch.zeros(2 * common, rules))
        for layer in self.span, self.rule, self.tag:
            nn.init.zeros_(layer.weight)
            nn.init.zeros_(layer.bias)
        symbols = torch.tensor(grammar.binary) + grammar.symbols * torch.arange(3)
        barred = torch.tensor([symbol not in roots for symbol in range(grammar.symbols)])
        self.register_buffer("symbols", symbols, persistent=False)
        self.register_buffer("barred", barred, persistent=False)
        self.register_buffer("bins", torch.tensor(_LENGTHS), persistent=False)

    def forward(self, text: Text) -> tuple[Tensor, ...]:
        (size, width), real = text.real.shape, F.pad(text.real, (2, 2))
        vectors = F.pad(self.embedding(text), (0, 0, 2, 2)).where(real[..., None], self.edge)
        windows = torch.cat([vectors[:, i : i + width + 1] for i in range(4)], -1)
        starts, ends, splits = self.boundary(windows).chunk(3, -1)
        splits, sparse = splits.relu(), None
        weight = self.rule.weight + F.embedding_bag(self.symbols, self.shared, mode="sum")
        rules = F.linear(splits[:, :-1], weight, self.rule.bias)
        if self.sparse:
            ids = F.pad(text.ids, (1, 1)).clamp(max=_COMMON - 1)  # The last stands for the rest.
            touching = torch.stack([ids[:, :-1], ids[:, 1:] + _COMMON], -1)
            sparse = _summed(touching, self.span_words).chunk(2, -1)
            rules = rules + _summed(touching[:, :-1], self.rule_words)

        def scores(first: Tensor, last: Tensor) -> Tensor:
            def at_spans(opening: Tensor, closing: Tensor) -> Tensor:
                return opening.index_select(1, first) + closing.index_select(1, last + 1)

            lengths = self.length(torch.bucketize(last - first + 1, self.bins))
            dense = self.span((at_spans(starts, ends) + lengths).relu())
            return dense + at_spans(*sparse) if sparse else dense

        first, last = (x.split(_SPANS) for x in span_ends(width, real.device))
        binary, unary = torch.cat(list(map(scores, first, last)), 1).chunk(2, -1)
        words = self.tag(torch.cat([splits[:, :-1], splits[:, 1:]], -1))
        root = self.root.masked_fill(self.barred, -torch.inf)
        return words, binary, rules, unary, self.unaries.expand(size, -1), root.expand(size, -1)


def _summed(features: Tensor, weights: Tensor) -> Tensor:
    return F.embedding_bag(features.flatten(0, 1), weights, mode="sum").unflatten(
        0, features.shape[:2]
    )
