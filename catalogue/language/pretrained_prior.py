"""A pretrained language model as the prior of a latent sequence of symbols."""

from collections.abc import Sequence
from typing import Any

import torch
from pyro.distributions import TorchDistribution
from pyro.ops.provenance import detach_provenance, get_provenance, track_provenance
from torch import Size, Tensor, nn

from ...data.vocabulary import END
from ...networks import Sequences
from ...networks.prior import Prior
from ...tasks import Pairs
from ...tasks.pairs import PairTask


class PretrainedPrior(nn.Module):
    """It has no weights of its own, since a run saves the language model apart from those."""

    def __init__(self, task: PairTask[Any]) -> None:
        super().__init__()
        self.task = task

    def frozen(self, batch: Pairs) -> "Written":
        return Written(self.task, batch)


class Written(TorchDistribution):
    """Sequences ``[..., B, length]``, each as probable as its text is under the language model.

    The model also has other texts, and other tokenisations of these. The probabilities therefore
    sum to less than 1, which leaves the ELBO a lower bound. The batch only names the rare words.
    """

    arg_constraints, support = Sequences.arg_constraints, Sequences.support

    def __init__(self, task: PairTask[Any], batch: Pairs) -> None:
        source = task.borrowed["prior"]
        assert isinstance(source, Prior)
        self.task, self.source, self.examples = task, source, batch.examples
        self.device = batch.source.device
        super().__init__(Size([len(batch)]), Size([task.target_length]))

    def log_prob(self, value: Tensor) -> Tensor:
        plain = detach_provenance(value)
        plain = plain.expand(*torch.broadcast_shapes(plain.shape[:-1], self.batch_shape), -1)
        rows = enumerate(plain.flatten(0, -2).tolist())
        symbols = (self.task.spell_out(x, self.examples[i % len(self.examples)]) for i, x in rows)
        found = self.source.log_probs(list(map(self.task.as_text, symbols)), self.device)
        return track_provenance(found.view(plain.shape[:-1]), get_provenance(value))

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape, length = self._extended_shape(Size(sample_shape)), self.task.target_length
        rows = []
        for text, ended in self.source.draw(shape[:-1].numel(), 2 * length, self.device):
            ids = self.task.symbols.encode(self.task.config.tokenize(text))
            rows.append((ids + [END if ended else 0] * length)[:length])
        return torch.tensor(rows, device=self.device).view(shape)
