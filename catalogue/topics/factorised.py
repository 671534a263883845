"""The decoder and options shared by the topic models of Miao et al. (2017)."""

from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...data.options import Positive, Probability, Rate, Size, Steps, Weight
from ...distributions import BagOfWords
from ...networks.layers import softmax
from ...networks.topics.factorised import FactorisedTopics
from ...networks.topics.ranking import above_the_corpus
from ...tasks import TopicModelling
from .bags import TINY, BagModel, BagOptions

PAPER = "Miao et al. (2017), Discovering Discrete Latent Topics with Neural Variational Inference"


@dataclass(frozen=True, kw_only=True)
class FactorisedOptions(BagOptions):
    # A topic model mixes the topics' words; a document model mixes their logits.
    decoder: Literal["topic", "document"] = "topic"
    latent_size: Size = 50  # dimensions of the code
    embedding_size: Size = 128  # dimensions of word and topic vectors
    diversity: Weight = 0.1  # weight of the regulariser that spreads the topic vectors apart
    # Without the defaults below, the guide overfits and the code loses most dimensions early.

    learning_rate: Positive = 0.005
    anneal_steps: Steps | None = None
    anneal_start: Probability = 0.3
    average: Rate = 0.999
    raw_counts: bool = True
    dropout: Rate = 0.1
    thinning: Rate = 0.9
    balance: Probability = 0.7


class LogReLU(nn.Module):
    """log(1 + relu(x)). Evidence adds up over a document's words, and logits grow as its log."""

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs.relu().log1p()


class FactorisedModel(BagModel):
    """A subclass sets ``topics``, and its ``forward`` maps the code to the proportions theta.

    :ivar gain: the initial standard deviation of the logits behind theta.
    """

    topics: FactorisedTopics

    def __init__(self, config: FactorisedOptions, task: TopicModelling) -> None:
        super().__init__(config, task, config.latent_size)
        self.config, self.mixes_logits = config, config.decoder == "document"
        # A mixture trains best from peaked proportions and flat topics. A product averages its
        # topics' logits, so it needs flat proportions and peaked topics.
        self.gain, self.strength = (0.5, 2.0) if self.mixes_logits else (2.0, 0.5)

    def new_topics(self, task: TopicModelling, count: int | None) -> FactorisedTopics:
        size = self.config.embedding_size
        return FactorisedTopics(count, task.frequencies(), size, self.strength)

    def new_projection(self, count: int) -> nn.Linear:
        """A linear map from the code. Rows start with norm ``gain``, the first along the axes."""
        size = self.config.latent_size
        linear = nn.Linear(size, count)
        rows = torch.cat([torch.eye(size), F.normalize(torch.randn(count, size), dim=-1)])
        linear.weight.data = self.gain * rows[:count]
        return linear

    @property
    def num_topics(self) -> int:
        return self.config.num_topics

    def words(self, theta: Tensor) -> BagOfWords:
        beta = self.topics(self.num_topics)
        if self.mixes_logits:
            return BagOfWords(theta @ beta, self.length)
        return BagOfWords((theta @ softmax(beta) + TINY).log(), self.length)

    def salience(self, log_probs: Tensor, task: TopicModelling) -> Tensor:
        if self.mixes_logits:
            return super().salience(log_probs, task)
        return above_the_corpus(log_probs, task.frequencies().to(log_probs))

    def penalty(self) -> Tensor:
        if not self.config.diversity:
            return super().penalty()
        return -self.config.diversity * self.topics.spread(self.num_topics)


def even_breaks(count: int) -> Tensor:
    """The logits of the breaks that cut a stick into ``count`` equal pieces."""
    return -torch.arange(count - 1.0, 0, -1).log()
