import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..layers import Dropout

_BUCKETS = 1021, 1019, 1013  # A word's fixed vector sums one row for each.


class EntitySpace(nn.Module):
    """Unit-length embeddings of words and entities in one space.

    A word's vector is a fixed random one, chosen by its hash, plus a learned one. An entity's is
    ``given``, or else the sum of its title's word vectors. A title therefore matches its own words
    from the start, even those unseen in training.
    """

    fixed: Tensor
    given: Tensor

    def __init__(self, words: int, entities: int, size: int, given: np.ndarray | None) -> None:
        super().__init__()
        self.learned = nn.Embedding(words, size, padding_idx=0, _weight=torch.zeros(words, size))
        self.register_buffer("fixed", torch.randn(sum(_BUCKETS), size) / (3 * size) ** 0.5)
        self.register_buffer("given", torch.zeros(entities, size))
        if given is not None:
            self.given[entities - len(given) :] = torch.from_numpy(given)

    def forward(self, keys: Tensor, titles: Tensor, numbers: Tensor) -> tuple[Tensor, Tensor]:
        """Words ``[V, size]`` and entities ``[E, size]``. The first of each is padding, and 0."""
        buckets = keys.new_tensor(_BUCKETS)
        rows = (keys >> 32)[:, None] % buckets + buckets.cumsum(0) - buckets
        words = self.fixed[rows].sum(-2) + self.learned(keys & 2**32 - 1)
        words = F.normalize(words, dim=-1) * (keys > 0)[:, None]
        titled = F.embedding_bag(titles, words, mode="sum")
        return words, F.normalize(self.given[numbers].where(numbers[:, None] > 0, titled), dim=-1)


class ContextAttention(nn.Module):
    """Scores each candidate against the context words that some candidate matches best."""

    def __init__(self, size: int, kept: int) -> None:
        super().__init__()
        self.kept = kept
        self.select, self.score = (nn.Parameter(torch.ones(size)) for _ in range(2))  # A and B

    def weights(self, entities: Tensor, real: Tensor, words: Tensor) -> Tensor:
        """``[..., W]``, from candidates ``[..., C, size]`` and words ``[..., W, size]``."""
        lowest = torch.finfo(words.dtype).min
        matches = ((entities * self.select) @ words.mT).where(real[..., None], lowest).amax(-2)
        matches = matches.where(words.any(-1), lowest)
        best = matches.detach().argsort(dim=-1, descending=True, stable=True)[..., : self.kept]
        return torch.zeros_like(matches).scatter(-1, best, matches.gather(-1, best).softmax(-1))

    def forward(self, entities: Tensor, real: Tensor, words: Tensor) -> Tensor:
        context = self.weights(entities, real, words)[..., None, :] @ words
        return (entities * self.score * context).sum(-1)


class Combiner(nn.Module):
    """A small network over each candidate's features, whose weights have a bounded norm."""

    def __init__(self, features: int, size: int, bound: float) -> None:
        super().__init__()
        self.bound = bound
        self.first, self.second = nn.Linear(features, size), nn.Linear(size, 1, bias=False)
        for layer in self.first, self.second:  # Start increasing in every feature.
            layer.weight.data.abs_()
        nn.init.normal_(self.first.bias, 1.0)

    def forward(self, *features: Tensor) -> Tensor:
        first, second = (
            layer.weight / (layer.weight.norm() / self.bound).clamp(min=1)
            for layer in (self.first, self.second)
        )
        hidden = F.linear(torch.stack(features, -1), first, self.first.bias).relu()
        return F.linear(hidden, second)[..., 0]


class Coherence(nn.Module):
    """Scores pairs of candidates under K relations, by a diagonal product and link features."""

    def __init__(self, size: int, relations: int) -> None:
        super().__init__()
        start = 0.1 * torch.randn(relations, size) * (relations > 1)
        self.diagonals = nn.Parameter(start + (torch.arange(relations) == 0)[:, None])
        self.links = nn.Parameter(torch.tensor([[1.0, 1.0, 1.0, 0.0]] * relations))

    def forward(self, entities: Tensor, links: Tensor, weights: Tensor) -> Tensor:
        """``[B, N, N, C, C]``: the sum over relations, under ``weights [B, N, N, K]``.

        :param entities: ``[B, N, C, size]``.
        :param links: ``[B, N, N, C, C, 4]``: a link out, a link in, both, and being one entity.
        """
        flat, weights = entities.flatten(1, 2), weights.to(entities)
        products = (flat[:, None] * self.diagonals[:, None]) @ flat[:, None].mT
        products = products.unflatten(-1, entities.shape[1:3]).unflatten(2, entities.shape[1:3])
        mixed = (products * weights.movedim(-1, 1)[:, :, :, None, :, None]).sum(1).transpose(2, 3)
        linked = links.flatten(-3, -2) @ (weights @ self.links)[..., None]
        return mixed + linked.view(mixed.shape)


class MeanPairs(nn.Module):
    """Pairwise scores under a single relation, averaged over the other mentions."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.coherence = Coherence(size, 1)

    def forward(
        self, entities: Tensor, links: Tensor, others: Tensor, sides: Tensor
    ) -> tuple[Tensor, Tensor | float]:
        """Return each ordered pair's scores, and a term to add to each candidate's unary score.

        :param others: ``[B, N, N]``, true where j is another mention.
        :param sides: ``[B, N, 3, size]``: the mean of a mention's words, and those on each side.
        """
        weights = others / others.sum(-1, keepdim=True).clamp(min=1)
        return self.coherence(entities, links, weights[..., None]), 0.0


class LatentRelations(nn.Module):
    """Pairwise scores under latent relations, normalised over relations or over mentions."""

    def __init__(self, size: int, relations: int, over_mentions: bool, dropout: float) -> None:
        super().__init__()
        self.coherence, self.over_mentions = Coherence(size, relations), over_mentions
        self.read = nn.Sequential(nn.Linear(3 * size, size), nn.Tanh(), Dropout(dropout))
        self.read[0].get_parameter("weight").data.normal_(std=1.0)
        self.compare = nn.Parameter(1 + 0.1 * torch.randn(relations, size))  # D
        # The padding mention, and its one candidate.
        self.padding = nn.Parameter(0.1 * torch.randn(2, size)) if over_mentions else None

    def weights(self, others: Tensor, sides: Tensor) -> tuple[Tensor, Tensor | None]:
        """Weights ``[B, N, N, K]``, and any on the padding mention, ``[B, N, K]``."""
        mentions = self.read(sides.flatten(-2))
        queries = mentions[:, :, None] * self.compare / mentions.size(-1) ** 0.5
        logits = torch.einsum("bikd,bjd->bijk", queries, mentions)
        if self.padding is None:
            return logits.softmax(-1) * (others / others.sum(-1, True).clamp(min=1))[
                ..., None
            ], None
        logits = logits.where(others[..., None], -torch.inf)
        weights = torch.cat([logits, (queries @ self.padding[0])[:, :, None]], 2).softmax(2)
        weights = weights / len(self.compare)
        return weights[:, :, :-1], weights[:, :, -1]

    def forward(
        self, entities: Tensor, links: Tensor, others: Tensor, sides: Tensor
    ) -> tuple[Tensor, Tensor | float]:
        weights, spare = self.weights(others, sides)
        pairs = self.coherence(entities, links, weights)
        if spare is None or self.padding is None:
            return pairs, 0.0
        absorbed = spare @ (self.coherence.diagonals * self.padding[1])
        return pairs, (entities * absorbed[:, :, None]).sum(-1)

    def spread(self) -> Tensor:
        """Return the summed distances between the relations' normalised parameters."""
        units = (F.normalize(x, dim=-1) for x in (self.coherence.diagonals, self.compare))
        distances = [((x[:, None] - x).square().sum(-1) + 1e-5).sqrt().sum() for x in units]
        return distances[0] + distances[1]
