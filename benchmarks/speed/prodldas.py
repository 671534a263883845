"""ProdLDA three other ways. Each function returns one that trains for an epoch."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
import torch.nn.functional as F
from pyro.infer import SVI, TraceMeanField_ELBO
from torch import Tensor, nn

from pyro_nlp.data import Bags

Epoch = Callable[[], None]


def _batches(config: Any, bags: Sequence[Any]) -> list[Any]:
    return np.array_split(np.random.permutation(len(bags)), -(-len(bags) // config.batch_size))


def _matrix(bags: Sequence[Any], words: int) -> Tensor:
    return Bags.of([b.ids for b in bags], [b.repeats for b in bags], words).counts.to_dense()


class _Networks(nn.Module):
    def __init__(self, config: Any, words: int, shifted: bool) -> None:
        super().__init__()
        size, topics = config.hidden_size, config.num_topics
        self.first, self.second = nn.Linear(words, size), nn.Linear(size, size)
        self.heads = nn.Linear(size, 2 * topics, bias=not shifted)
        self.beta = nn.Linear(topics, words, bias=False)
        self.norms = nn.ModuleList(nn.BatchNorm1d(n, affine=shifted) for n in (2 * topics, words))
        for norm in self.norms if shifted else ():
            norm.weight.requires_grad_(False)
        self.rates = config.dropout, config.topic_dropout

    def posterior(self, sums: Tensor) -> tuple[Tensor, ...]:
        hidden = F.dropout(F.softplus(self.second(F.softplus(sums))), self.rates[0])
        return self.norms[0](self.heads(hidden)).chunk(2, -1)

    def logits(self, code: Tensor) -> Tensor:
        return self.norms[1](self.beta(F.dropout(code.softmax(-1), self.rates[1])))


def plain(config: Any, bags: Sequence[Any], words: int, sparse: bool) -> Epoch:
    """Our model, loss, clipping, optimiser and running average, with no Pyro."""
    nets, matrix = _Networks(config, words, True), _matrix(bags, words)
    if sparse:
        nets.first.weight = nn.Parameter(nets.first.weight.data.T.contiguous())
    weights = [p for p in nets.parameters() if p.requires_grad]
    averaged = [weight.detach().clone() for weight in weights]
    adam = torch.optim.Adam(weights, config.learning_rate, (0.99, 0.999), fused=True)
    variance = (1 - 1 / config.num_topics) / config.alpha

    def read(numbers: Any) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """The first layer's sums, and the function that scores the batch's words."""
        if not sparse:
            counts = matrix[numbers]
            return nets.first(counts.log1p()), lambda logs: (counts * logs).sum()
        text = Bags.of([bags[i].ids for i in numbers], [bags[i].repeats for i in numbers], words)
        inputs = text.words, nets.first.weight, text.starts
        sums = F.embedding_bag(*inputs, mode="sum", per_sample_weights=text.repeats.log1p())
        cells = text.rows * words + text.words
        return sums + nets.first.bias, lambda x: x.flatten().index_select(0, cells) @ text.repeats

    def epoch() -> None:
        for numbers in _batches(config, bags):
            sums, score = read(numbers)
            mean, log_variance = nets.posterior(sums)
            code = mean + (log_variance / 2).exp() * torch.randn_like(mean)
            ratio = log_variance - np.log(variance)
            kl = (ratio.exp() + mean.square() / variance - 1 - ratio).sum() / 2
            adam.zero_grad()
            ((kl - score(nets.logits(code).log_softmax(-1))) / len(numbers)).backward()
            nn.utils.clip_grad_norm_(weights, config.clip_norm, foreach=True)
            adam.step()
            for mean, weight in zip(averaged, weights, strict=True):
                mean.lerp_(weight.detach(), 1 - config.average)

    return epoch


def tutorial(config: Any, bags: Sequence[Any], words: int) -> Epoch:
    """The recipe of Pyro's "Probabilistic Topic Modeling" tutorial, written out again here.

    Counts are dense, the likelihood is a Multinomial, and stock SVI runs with Pyro's defaults.
    """
    nets, matrix = _Networks(config, words, False), _matrix(bags, words)

    def model(counts: Tensor) -> None:
        with pyro.plate("documents", len(counts)):
            prior = dist.Normal(counts.new_zeros(len(counts), config.num_topics), 1.0)
            chances = nets.logits(pyro.sample("code", prior.to_event(1))).softmax(-1)
            pyro.sample("words", dist.Multinomial(int(counts.sum(-1).max()), chances), obs=counts)

    def guide(counts: Tensor) -> None:
        pyro.module("tutorial", nets)
        with pyro.plate("documents", len(counts)):
            mean, log_variance = nets.posterior(nets.first(counts))
            pyro.sample("code", dist.Normal(mean, (log_variance / 2).exp()).to_event(1))

    svi = SVI(model, guide, pyro.optim.Adam({"lr": 0.001}), TraceMeanField_ELBO())

    def epoch() -> None:
        for start in range(0, len(matrix), config.batch_size):
            svi.step(matrix[start : start + config.batch_size])

    return epoch
