from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from pyro.distributions import Categorical, TorchDistribution, constraints
from pyro.ops.provenance import extract_provenance, track_provenance
from torch import Tensor, nn
from torch.distributions.constraints import Constraint

from ..data.vocabulary import END, Vocabulary

_CUTOFFS = 300, 2000


def _log_counts(words: Vocabulary) -> Tensor:
    logs = words.frequencies().log1p()
    logs[: END + 1] = logs.max()
    return logs


class FullSoftmax(nn.Linear):
    """A linear layer to word logits, whose bias starts at the words' log-counts."""

    def __init__(self, size: int, words: Vocabulary) -> None:
        super().__init__(size, len(words))
        self.bias.data = _log_counts(words)

    def log_prob(self, states: Tensor) -> Tensor:
        return self(states).log_softmax(-1)

    def score(self, states: Tensor, ids: Tensor) -> Tensor:
        return -F.cross_entropy(self(states), ids, reduction="none")


class ClusteredSoftmax(nn.AdaptiveLogSoftmaxWithLoss):
    """The adaptive softmax (Grave et al., 2017), which predicts a rare word's cluster and then the
    word. Most tokens need only the common words' logits, and the probabilities are exact."""

    def __init__(
        self, size: int, words: Vocabulary, cutoffs: Sequence[int] = _CUTOFFS, taper: float = 2.0
    ) -> None:
        """Each cluster starts at one of ``cutoffs``, and is narrower by the factor ``taper``."""
        cutoffs = [cutoff for cutoff in cutoffs if 2 * cutoff < len(words)]
        super().__init__(size, len(words), cutoffs, taper if size >= 16 else 1.0, head_bias=True)
        common, *clusters = _log_counts(words).tensor_split(cutoffs)
        self.head.bias.data = F.pad(common, (0, len(clusters)))
        for number, cluster in enumerate(clusters, len(common)):
            self.head.bias.data[number] = cluster.logsumexp(0)

    @staticmethod
    def suits(words: Vocabulary) -> bool:
        return len(words) > 2 * _CUTOFFS[0]

    def score(self, states: Tensor, ids: Tensor) -> Tensor:
        return self(states, ids).output


class Words(TorchDistribution):
    """A categorical over words for ``states [..., H]``, whose ``log_prob`` can skip most logits."""

    arg_constraints: dict[str, Constraint] = {}
    support = constraints.nonnegative_integer

    def __init__(self, output: FullSoftmax | ClusteredSoftmax, states: Tensor) -> None:
        self.output, self.states = output, states
        super().__init__(states.shape[:-1])

    def expand(self, batch_shape: Sequence[int], _instance: object = None) -> "Words":
        return Words(self.output, self.states.expand(*batch_shape, -1))

    @property
    def logits(self) -> Tensor:
        """The log-probabilities, ``[..., V]``."""
        return self.output.log_prob(self.states.flatten(0, -2)).view(*self.batch_shape, -1)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return Categorical(logits=self.logits).sample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        found: Any = extract_provenance((self.states, value))
        (states, value), origin = found
        shape = torch.broadcast_shapes(self.batch_shape, value.shape)
        states = states.expand(*shape, -1).reshape(shape.numel(), -1)
        scores = self.output.score(states, value.expand(shape).flatten())
        return track_provenance(scores.view(shape), origin)
