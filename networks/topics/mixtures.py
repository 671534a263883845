"""Topics as distributions over words, and the two ways to combine them."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...distributions import BagOfWords
from ..layers import Dropout, Standardize
from .counts import CountDecoder, above_other_topics
from .proportions import Unrolled

_TINY = 1e-12  # Added to a mixture, it keeps the logarithm finite where every topic underflows.
_RIVALRY = 0.25  # A word's best score in another topic counts this much against it.


class Topics(nn.Module):
    """Gives the logits ``[count, V]`` of the first ``count`` topics."""

    def spread(self, count: int) -> Tensor:
        """How unlike one another they are, for a decoder that rewards that."""
        raise NotImplementedError


class FreeTopics(Topics):
    """A weight for each topic and word.

    With ``frequencies``, each word's weights are standardised over the topics and shifted, at
    first to its frequency.
    """

    def __init__(self, num_topics: int, num_words: int, frequencies: Tensor | None = None) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(num_topics, num_words)))
        self.shift = None if frequencies is None else nn.Parameter(frequencies.log())

    def forward(self, count: int) -> Tensor:
        if self.shift is None:
            return self.weight
        return F.batch_norm(self.weight, None, None, torch.ones_like(self.shift), self.shift, True)


class FactorisedTopics(Topics):
    """Topic k's logits are V t_k + b, from word vectors V and a topic vector t_k.

    Without ``num_topics``, an LSTM unrolls the topic vectors, so a new topic adds no weights.

    :param scale: multiplies the topic vectors, whose elements start with a spread of 1.
    """

    def __init__(
        self, num_topics: int | None, frequencies: Tensor, size: int, scale: float = 1.0
    ) -> None:
        super().__init__()
        self.scale = scale if num_topics else scale * size**0.5
        self.words = nn.Linear(size, len(frequencies))
        self.words.bias.data = frequencies.log()
        self.unrolled = None if num_topics else Unrolled(size)
        self.table = nn.Parameter(torch.randn(num_topics, size)) if num_topics else None

    def vectors(self, count: int) -> Tensor:
        vectors: Any = self.unrolled(count) if self.unrolled else self.table
        return self.scale * vectors

    def forward(self, count: int) -> Tensor:
        return self.words(self.vectors(count))

    def spread(self, count: int) -> Tensor:
        """The mean less the variance of the angles between topic vectors."""
        units = F.normalize(self.vectors(count), dim=-1)
        first, second = torch.triu_indices(count, count, 1, device=units.device)
        angles = (units @ units.T)[first, second].abs().clamp(max=1 - 1e-6).acos()
        return angles.mean() - angles.var(correction=0)


class TopicDecoder(CountDecoder):
    """The code gives proportions theta, which combine the topics' logits beta in one of two ways.

    A mixture draws words from sum_k theta_k softmax(beta_k). A ``product`` draws them from
    softmax(sum_k theta_k beta_k), after ``normalize`` if that is given.

    :param mixer: maps a code and a number of topics to log theta.
    :param dropout: on theta.
    :param diversity: the reward for the topics' ``spread``.
    :ivar count: how many topics are active. It is saved with the weights.
    """

    count: Tensor

    def __init__(
        self,
        mixer: nn.Module,
        topics: Topics,
        count: int,
        length: int,
        *,
        product: bool,
        normalize: Standardize | None = None,
        dropout: float = 0.0,
        diversity: float = 0.0,
    ) -> None:
        super().__init__(count, length)
        self.mixer, self.topics, self.product, self.diversity = mixer, topics, product, diversity
        self.normalize, self.dropout = normalize or nn.Identity(), Dropout(dropout)
        self.register_buffer("count", torch.tensor(count))

    def proportions(self, code: Tensor) -> Tensor:
        # Shares that small change no sum, and denormal numbers would slow the products severalfold.
        return self.mixer(code, int(self.count)).clamp(min=-40).exp()

    def logits(self, code: Tensor) -> Tensor:
        return self._combine(self.dropout(self.proportions(code)))

    def words(self, theta: Tensor) -> BagOfWords:
        """The words of documents that have these proportions."""
        return BagOfWords(self._combine(self.dropout(theta)), self.length)

    def _combine(self, theta: Tensor) -> Tensor:
        beta = self.topics(int(self.count))
        if self.product:
            return self.normalize(theta @ beta)
        return (theta @ beta.log_softmax(-1).clamp(min=-40).exp() + _TINY).log()

    def topic_words(self) -> Tensor:
        alone = torch.eye(int(self.count)).to(next(self.parameters()))
        return self._combine(alone).log_softmax(-1)

    def salience(self, frequencies: Tensor, shares: Tensor) -> Tensor:
        if not self.product:  # Each word's term in the topic's divergence from the frequencies.
            logs = self.topic_words()
            return logs.exp() * (logs - frequencies.log())
        if isinstance(self.normalize, Standardize):  # It would erase each word's scale.
            scores = above_other_topics(self.topics(int(self.count)), shares, 0.2)
            first, second = scores.topk(2, 0).values
            return scores - _RIVALRY * first.where(scores < first, second)
        return super().salience(frequencies, shares)

    def penalty(self) -> Tensor:
        if not self.diversity:
            return super().penalty()
        return -self.diversity * self.topics.spread(int(self.count))
