"""The parameters of the recipe's topic model, and its E-step."""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from pyro.distributions import BetaBinomial
from torch import Tensor, nn

from ....data import Bags
from ....distributions import VonMisesFisher
from ....tasks import SeededTopics, ThemedTexts
from ...entry import System

MOST_CHOSEN = 50  # free topics, if the data decides how many
_FOCUS = 3.0  # The prior gives the main topic the weight of this many words,
_BACKGROUND = 0.05  # and the background this share of the mean text's.
_NONE, _NONE_BESIDE_ENCODER = 0.02, 0.002  # the prior probability that a text fits no topic
# An encoder's dimensions are not independent, so its vector counts as one with this many.
_DIMENSIONS = 120
_SWEEPS = 10


class Expected(NamedTuple):
    """The posterior of a batch. The last of the K + 1 columns is the background."""

    logits: Tensor  # [B, K + 1], of the main topic
    counts: Tensor  # [B, K + 1]: how many of the text's words come from each component
    # A word of a text comes from component k in proportion to beta[k, word] * weights[text, k].
    weights: Tensor  # [B, K + 1]
    scales: Tensor  # for each of the bags' entries, its count over the sum of those products


class TopicParameters(nn.Module):
    """A subclass's ``forward`` is the Pyro model. Only the first ``count`` topics are in use.

    :ivar sizes: ``[K]`` logits of the topics, and ``words`` ``[K, V]`` those of their words.
    :ivar directions: ``[K, D]``, of the topics' vectors as seen from ``centre``.
    :ivar unknown_rate: the usual share of a text's content words that the vocabulary lacks.
    :ivar length: of a text that is drawn.
    """

    count: Tensor
    background: Tensor
    centre: Tensor
    concentration: Tensor
    unknown_rate: Tensor

    def __init__(self, task: SeededTopics, count: int | None, alpha: float) -> None:
        super().__init__()
        count = count or MOST_CHOSEN + len(task.config.seeded)
        size, frequencies = task.pretrained.size if task.pretrained else 0, task.frequencies()
        self.register_buffer("count", torch.tensor(count))
        self.register_buffer("background", frequencies, persistent=False)
        self.register_buffer("centre", torch.zeros(size))
        self.register_buffer("concentration", torch.tensor(float(size)))
        self.register_buffer("unknown_rate", torch.tensor(0.1))
        self.sizes = nn.Parameter(torch.zeros(count))
        self.words = nn.Parameter(frequencies.log() + 0.1 * torch.randn(count, len(frequencies)))
        self.directions = nn.Parameter(torch.randn(count, size))
        self.alpha, self.length, self.has_vectors = alpha, task.mean_length(), size > 1
        self.vector_weight = _DIMENSIONS / max(size, _DIMENSIONS)

    def topic_logits(self) -> Tensor:
        none = _NONE_BESIDE_ENCODER if self.has_vectors else _NONE
        own = self.sizes[: self.count].log_softmax(0) + math.log1p(-none)
        return F.pad(own, (0, 1), value=math.log(none))

    def beta(self) -> Tensor:
        """``[K + 1, V]``: each component's word probabilities."""
        return torch.cat([self.words[: self.count].softmax(1), self.background[None]])

    def concentrations(self) -> Tensor:
        """``[K + 1, K + 1]``: for each main topic, the parameters of theta's prior."""
        base = self.background.new_full([int(self.count) + 1], self.alpha / int(self.count))
        base[-1] = _BACKGROUND * self.length + self.alpha
        return base + _FOCUS * torch.eye(len(base)).to(base)

    def direction(self, batch: ThemedTexts) -> Tensor:
        """The unit vector from the centre to each text's vector. At the centre it is arbitrary."""
        return F.normalize(batch.vectors - (self.centre - 1e-6), dim=-1)

    def vectors(self, topic: Tensor) -> VonMisesFisher:
        own = self.directions[topic.clamp(max=self.count - 1)]
        return VonMisesFisher(own, self.concentration * (topic < self.count))

    def unknown_words(self, topic: Tensor, batch: ThemedTexts) -> BetaBinomial:
        """Both distributions are broad, so that a long text gives little more evidence."""
        usual = topic < self.count
        rate = torch.where(usual, self.unknown_rate, 0.75 + self.unknown_rate / 4)
        weight, total = torch.where(usual, 8.0, 4.0), batch.text.totals + batch.unknown
        return BetaBinomial(weight * rate, weight * (1 - rate), total)

    @torch.no_grad()
    def expect(self, batch: ThemedTexts) -> Expected:
        """The main topic's posterior, with theta at its prior mean; then mean-field sweeps."""
        text, by_word, priors = batch.text, self.beta().T.contiguous(), self.concentrations()
        topics = torch.arange(len(priors), device=priors.device)[:, None]
        means = (by_word @ priors[0, :, None] + _FOCUS * (by_word - by_word[:, :1])).clamp(
            min=1e-30
        )
        logits = self.topic_logits() + _summed(text, (means / priors[0].sum()).log(), text.repeats)
        logits += self.unknown_words(topics, batch).log_prob(batch.unknown).T
        if self.has_vectors:
            logits += self.vector_weight * self.vectors(topics).log_prob(self.direction(batch)).T
        prior, own = logits.softmax(1) @ priors, by_word[text.words]
        counts = text.totals[:, None] * (prior / priors[0].sum() + 1 / len(priors)) / 2
        for _ in range(_SWEEPS):
            weights = (prior + counts).digamma()
            weights = (weights - weights.amax(1, keepdim=True)).clamp(min=-30).exp()
            scales = text.repeats / (weights.index_select(0, text.rows).mul_(own)).sum(1)
            counts = weights * _summed(text, by_word, scales)
        return Expected(logits, counts, weights, scales)


def _summed(text: Bags, table: Tensor, weights: Tensor) -> Tensor:
    """For each bag, the weighted sum of its words' rows."""
    return F.embedding_bag(text.words, table, text.starts, mode="sum", per_sample_weights=weights)


Built = System[Any, SeededTopics, Any, Any]
