"""Training the recipe's topic model: clusters, and then variational EM."""

import random
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ....data import InputError
from ....inference import Budget, Phase, Schedule, ScoreFunction, Solved, Stream
from ....tasks import ThemedTexts
from ....tasks.base import Examples
from ....tasks.topics import Bag
from .clusters import Sample, clusters
from .parameters import Built, Expected

_ROUNDS = 15
_MOST_CLUSTERED = 10_000  # texts
_CELLS = 2_000_000  # of a batch's words and dimensions, times the topics
_SMOOTHING = 0.01  # the mean pseudo-count of a word in a topic
_SEED_WEIGHT = 0.5  # A seed's pseudo-count is this share of its count in the corpus.
_LEAST_SEEDED = 10.0  # pseudo-counts of a seeded topic
_SHRINKAGE = 0.75  # of the vectors' mean cosine, since real ones have heavier tails than the model
_RARE = 5  # documents


class EM:
    """All of its state is in the model, so a run resumes from the weights."""

    def __init__(self, system: Built, bags: Sequence[Bag]) -> None:
        self.system, self.model, self.bags = system, system.model, bags
        frequencies = system.task.frequencies()
        self.pseudo_counts = _SMOOTHING * (1 + len(frequencies) * frequencies) / 2
        self.seeds = system.task.seed_words()
        counts = _SEED_WEIGHT * self.seeds * frequencies * system.task.total_words()
        self.seed_counts = counts * (_LEAST_SEEDED / counts.sum(1, keepdim=True)).clamp(min=1)

    @cached_property
    def batches(self) -> list[ThemedTexts]:
        return list(self._batches(self.bags))

    def start(self) -> float:
        """Clusters some of the different texts, and gives each cluster's words to a topic."""
        (config, task, model, _), draw = self.system, random.Random(self.system.config.seed)
        distinct, copies = dict[object, Bag](), Counter[object]()
        for bag in draw.sample(self.bags, len(self.bags)):
            if (len(bag.ids) or task.pretrained) and len(distinct) < _MOST_CLUSTERED:
                distinct[key := self._key(bag)] = bag
                copies[key] += 1
        if len(some := list(distinct.values())) < 2:
            raise InputError("No two texts differ in their words. Give more, or split one up.")
        parts = list(self._batches(some))
        model.centre.copy_(torch.cat([batch.vectors for batch in parts]).mean(0))
        vectors = torch.cat([model.direction(batch) for batch in parts]).cpu().numpy()
        texts = Sample(some, np.array(list(copies.values()), np.float32), vectors)
        found = clusters(task, texts, self.seeds.numpy(), config.num_topics, config.seed)
        model.count.fill_(found.size)
        members = F.one_hot(torch.as_tensor(found.members).long(), found.size + 1).to(model.sizes)
        rows = (members * members.new_tensor(texts.copies)[:, None]).split(list(map(len, parts)))
        self._maximize(
            (batch, own, own[batch.text.rows] * batch.text.repeats[:, None])
            for batch, own in zip(parts, rows, strict=True)
        )
        model.unknown_rate.fill_(self._unknown_rate())
        return -found.modularity

    def round(self) -> float:
        """An E-step and an M-step. The loss is the texts' NLL with theta at its prior mean."""
        by_word, losses = self.model.beta().T, []

        def assigned(batch: ThemedTexts) -> tuple[ThemedTexts, Tensor, Tensor]:
            found: Expected = self.model.expect(batch)
            losses.append(-found.logits.logsumexp(1).sum().item())
            words = by_word[batch.text.words] * found.weights[batch.text.rows]
            return batch, found.logits.softmax(1), words * found.scales[:, None]

        self._maximize(map(assigned, self.batches))
        return sum(losses) / len(self.bags)

    def _maximize(self, parts: Iterable[tuple[ThemedTexts, Tensor, Tensor]]) -> None:
        """:param parts: batches, their texts' main topics, and their entries' counts by topic."""
        model, count = self.model, int(self.model.count)
        sizes, directions = model.sizes.new_zeros(count), torch.zeros_like(model.directions[:count])
        words = self.pseudo_counts.to(sizes)[:, None].repeat(1, count)
        words[:, : len(self.seeds)] += self.seed_counts.T.to(sizes)
        for batch, topics, counts in parts:
            sizes += topics[:, :-1].sum(0)
            words.index_add_(0, batch.text.words, counts[:, :-1])
            directions += topics[:, :-1].T @ model.direction(batch)
        model.sizes[:count], model.words[:count] = (sizes + 1).log(), words.T.log()
        model.directions[:count] = F.normalize(directions + 1e-6, dim=-1)
        # The concentration is by Banerjee et al. (2005), from the mean cosine to the direction.
        mean = _SHRINKAGE * directions.norm(dim=1).sum() / (sizes + 1).sum()
        model.concentration.copy_(mean * (directions.size(1) - mean**2) / (1 - mean**2))

    def _unknown_rate(self) -> float:
        """In new texts: a word that only just made the vocabulary counts as unknown."""
        task = self.system.task
        spread = task.schema["documents_with_word"]
        least, counts = min(*spread, _RARE), task.words.counts.values()
        barely = sum(count for count, n in zip(counts, spread, strict=True) if n <= least)
        unknown = sum(bag.unknown for bag in self.bags)
        return min(max((unknown + barely) / (unknown + sum(counts)), 0.05), 0.9)

    def _key(self, bag: Bag) -> object:
        """Texts with the same key look the same to the model."""
        return bag.tokens if self.model.has_vectors else (*bag.ids, *bag.repeats)

    def _batches(self, bags: Sequence[Bag]) -> Iterator[ThemedTexts]:
        part, cells, model = list[Bag](), 0, self.model
        for number, bag in enumerate(bags, 1):
            part.append(bag)
            cells += (1 + len(bag.ids) + len(model.centre) // 4) * len(model.sizes)
            if cells >= _CELLS or number == len(bags):
                yield self.system.task.collate(part)
                part, cells = [], 0


def schedule(system: Built, bags: Examples, _: Examples) -> Schedule:
    """No step takes a gradient. The objective and the stream serve to check model and guide."""
    em, whole = EM(system, bags), [Stream(bags, len(bags), bucketed=False)]
    start, rounds = Solved(em.start), Solved(em.round)
    phases = [
        Phase("clusters", ScoreFunction(), whole, Budget(warm_up=True), strategy=start),
        Phase("em", ScoreFunction(), whole, Budget(_ROUNDS, time=2), strategy=rounds),
    ]
    return Schedule({}, phases)
