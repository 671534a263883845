"""Distributions over which words to select: a 0 or 1 for each word, ``[..., B, N]``."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from pyro.distributions import Bernoulli, TorchDistribution, constraints
from torch import Size, Tensor, nn
from torch.distributions.constraints import Constraint

from ..data import Text
from ..distributions import LinearChainCRF
from ..networks import Encoder


class Gates(nn.Module):
    """Scores words for selection. At initialisation it selects each with probability ``prior``."""

    def __init__(self, encoder: Encoder, prior: float) -> None:
        super().__init__()
        self.encoder, self.score = encoder, nn.Linear(encoder.size, 1)
        nn.init.constant_(self.score.bias, math.log(prior / max(1 - prior, 1e-6)))

    def forward(self, text: Text) -> TorchDistribution:
        raise NotImplementedError

    def marginals(self, text: Text) -> Tensor:
        """Each word's probability of being selected, ``[B, N]``; 0 in padding."""
        raise NotImplementedError

    def mean(self, choices: Any, draw: Tensor) -> Tensor:
        """Return the selection probabilities, through which straight-through gradients flow."""
        raise NotImplementedError


class IndependentGates(Gates):
    def forward(self, text: Text) -> TorchDistribution:
        logits = self.score(self.encoder(text).words)[..., 0]
        return Bernoulli(logits=logits).mask(text.real).to_event(1)

    def marginals(self, text: Text) -> Tensor:
        return self.score(self.encoder(text).words)[..., 0].sigmoid() * text.real

    def mean(self, choices: Any, draw: Tensor) -> Tensor:
        return choices.mean


class ChainGates(Gates):
    """A two-tag CRF. Its transitions start as a Markov chain that selects runs of ``run`` words."""

    start: Tensor

    def __init__(self, encoder: Encoder, prior: float, run: float = 1.0) -> None:
        super().__init__(encoder, 0.5)
        prior = min(prior, 0.99)
        leave = min(1 / run, 1 - prior)
        enter = leave * prior / (1 - prior)
        self.transitions = nn.Parameter(
            torch.tensor([[1 - enter, enter], [leave, 1 - leave]]).log()
        )
        self.register_buffer("start", torch.tensor([1 - prior, prior]).log(), persistent=False)

    def forward(self, text: Text) -> LinearChainCRF:
        emissions = F.pad(self.score(self.encoder(text).words), (1, 0))
        return LinearChainCRF(
            emissions, self.transitions, text.lengths.clamp(min=1), start=self.start
        )

    def marginals(self, text: Text) -> Tensor:
        return self(text).marginals[..., 1] * text.real

    def mean(self, choices: LinearChainCRF, draw: Tensor) -> Tensor:
        return choices.marginals[..., 1]


class DependentGates(Gates):
    """Autoregressive gates: a small LSTM conditions each choice on the earlier ones."""

    def __init__(self, encoder: Encoder, prior: float, state_size: int = 16) -> None:
        super().__init__(encoder, prior)
        self.digest = nn.Linear(encoder.size, state_size)
        self.memory = nn.LSTM(state_size + 1, state_size, batch_first=True)
        self.recall = nn.Linear(state_size, 1, bias=False)

    def forward(self, text: Text) -> "_Choices":
        words = self.encoder(text).words
        return _Choices(self, self.score(words)[..., 0], self.digest(words), text.real)

    def marginals(self, text: Text) -> Tensor:
        """Estimate the marginals from 16 samples, with fixed stratified noise."""
        order = np.random.default_rng(0).random((text.real.size(1), 16)).argsort()
        strata = (torch.from_numpy(order).T[:, None].to(text.real.device) + 0.5) / 16
        return self(text).unroll(strata.expand(-1, len(text), -1))[1].mean(0) * text.real

    def mean(self, choices: "_Choices", draw: Tensor) -> Tensor:
        return choices.logits(draw).sigmoid()


class _Choices(TorchDistribution):
    arg_constraints: dict[str, Constraint] = {}
    support = constraints.independent(constraints.boolean, 1)

    def __init__(self, gates: DependentGates, scores: Tensor, words: Tensor, real: Tensor) -> None:
        self.gates, self.scores, self.words, self.real = gates, scores, words, real
        super().__init__(scores.shape[:-1], scores.shape[-1:])

    def expand(self, batch_shape: Sequence[int], _instance: object = None) -> "_Choices":
        wider = copy.copy(self)
        wider._batch_shape = Size(batch_shape)
        return wider

    @torch.no_grad()
    def unroll(self, uniforms: Tensor) -> tuple[Tensor, Tensor]:
        """Return the choices sampled by ``uniforms [..., B, N]``, and each probability of a 1."""
        rows, memory = uniforms.shape[:-1], self.gates.memory
        weights: Any = memory.all_weights[0]
        state: Any = [self.words.new_zeros(rows.numel(), memory.hidden_size)] * 2
        previous, probs = self.words.new_zeros(rows), []
        for t in range(uniforms.size(-1)):
            inputs = torch.cat([self.words[:, t].expand(*rows, -1), previous[..., None]], -1)
            state = torch.lstm_cell(inputs.flatten(0, -2), state, *weights)
            probs.append((self.scores[:, t] + self.gates.recall(state[0]).view(rows)).sigmoid())
            previous = (uniforms[..., t] < probs[-1]).to(previous.dtype)
        chances = torch.stack(probs, -1)
        return ((uniforms < chances) & self.real).to(chances.dtype), chances

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape = self._extended_shape(Size(sample_shape))
        return self.unroll(torch.rand(shape, device=self.scores.device))[0]

    def logits(self, value: Tensor) -> Tensor:
        """Each choice's log-odds, given the choices of ``value`` before it."""
        previous = F.pad(value[..., :-1], (1, 0))[..., None]
        inputs = torch.cat([self.words.expand(*value.shape, -1), previous], -1)
        states = self.gates.memory(inputs.flatten(0, -3))[0]
        return self.scores + self.gates.recall(states).view(value.shape)

    def log_prob(self, value: Tensor) -> Tensor:
        value = value.expand(torch.broadcast_shapes(value.shape, self._extended_shape()))
        losses = F.binary_cross_entropy_with_logits(self.logits(value), value, reduction="none")
        return -(losses * self.real).sum(-1)
