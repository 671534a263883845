"""Prediction from a few selected words."""

from dataclasses import dataclass
from typing import Literal

import pyro
import torch
from pyro import poutine
from pyro.distributions import Bernoulli, Categorical, Normal, TorchDistribution
from torch import Tensor, nn

from ...data import Text
from ...data.options import Rate, Share, Size, Steps, Weight
from ...distributions import LinearChainCRF
from ...guides import ChainGates, DependentGates, Gates, IndependentGates
from ...inference import (
    Budget,
    FromPrior,
    Group,
    Objective,
    Phase,
    Schedule,
    StraightThrough,
    Stream,
    TrainingOptions,
)
from ...inference.traces import distribution
from ...networks import ConvEncoder, LSTMEncoder, WordEmbedding
from ...tasks import Documents, EncoderOptions, Explanation, RationaleOptions, Rationales
from ...tasks.base import Examples
from ..abilities import Diagnostics
from ..entry import Entry, System
from ..estimators import BaselineName, score_function

_STIFFNESS = 2.0  # of the squared term, which stops the multiplier and the share from oscillating


@dataclass(frozen=True, kw_only=True)
class Config(RationaleOptions, EncoderOptions, TrainingOptions):
    select: Share = 0.2  # the share of words to select; 1 gives the full-text predictor
    gate: Literal["dependent", "independent", "crf"] = "dependent"  # crf is not in the paper
    continuity: Weight = 0.1  # a text's cost is this times its switches of selection per word
    estimator: Literal["score", "straight-through"] = "score"  # straight-through is biased
    baseline: BaselineName = "leave-one-out"  # what the score function subtracts from its reward
    samples: Size = 4  # selections drawn for each text in training
    average: Rate = 0.99  # the saved weights are a running average that decays at this rate
    embedding_size: Size = 32  # of a word vector
    hidden_size: Size = 32  # units each way in the generator's BiLSTM
    dropout: Rate = 0.3  # on word vectors
    rarity: Weight = 5.0  # a word seen n times is unknown with probability rarity / (rarity + n)
    # How many straight-through updates come first. Half as many with random gates precede them.
    warm_up_steps: Steps = 250


class Cost(nn.Module):
    """The cost of a selection: its length, at a price that holds the share, and its switches."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.select, self.continuity = config.select, config.continuity
        self.multiplier = nn.Parameter(torch.zeros(()))

    def cost(self, selected: Tensor, switches: Tensor, text: Text) -> Tensor:
        lengths = text.lengths.clamp(min=1)
        excess = selected / lengths - self.select
        price = 2 * self.multiplier.detach() - self.multiplier  # Descent on this is ascent.
        return (price + _STIFFNESS * excess) * excess + self.continuity * switches / lengths

    def of_sample(self, gates: Tensor, text: Text) -> Tensor:
        left, right = gates[..., :-1], gates[..., 1:]
        switches = (left + right - 2 * left * right) * text.real[:, 1:]  # |left - right|, smoothly
        return self.cost((gates * text.real).sum(-1), switches.sum(-1), text)

    def of_chain(self, chain: LinearChainCRF, text: Text) -> Tensor:
        """The same cost, of the exact expected length and switches."""
        edges = chain.edge_marginals
        switches = edges[..., 0, 1] + edges[..., 1, 0]
        return self.cost(chain.marginals[..., 1].sum(-1), switches.sum(-1), text)


def _embedding(config: Config, task: Rationales) -> WordEmbedding:
    return WordEmbedding(
        task.words, config.embedding_size, config.dropout, config.rarity, pretrained=task.pretrained
    )


class Predictor(nn.Module):
    """Rationalising neural predictions (Lei, Barzilay and Jaakkola, 2016).

    gates ~ the generator, which is the guide and never sees the label    [..., B, N]
    label ~ Categorical or Normal, from the selected words alone          [..., B]

    The loss is the expected log-loss plus the length and continuity costs. It has no KL, so
    model and guide leave the gates' log-probability out of the loss, by Pyro's ``mask``. The gates'
    prior serves only to warm the predictor up.

    Departures: the length penalty has no fixed weight. Instead, an augmented Lagrangian keeps the
    fraction of selected words at --select. The length and continuity costs are both divided by the
    text's length. REINFORCE has a baseline, and follows a short straight-through phase, because
    alone it learns slowly on long texts. The model predicts classes as well as ratings. A rating
    has a Normal likelihood, which is the paper's squared error with a learned scale. Word vectors
    are learned. The generator is a BiLSTM and the predictor a convolution, where the paper has
    recurrent convolutions. Prediction keeps the likeliest --select fraction of the words. With
    --gate crf, which the paper lacks, the expected costs are exact.
    """

    def __init__(self, config: Config, task: Rationales, budget: Cost) -> None:
        super().__init__()
        self.encoder = ConvEncoder(_embedding(config, task))
        self.head = nn.Linear(self.encoder.size, len(task.labels) or 1)
        self.log_scale = None if task.labels else nn.Parameter(torch.zeros(()))
        self.budget, self.sampled_cost = budget, config.gate != "crf"

    def outcome(self, text: Text, gates: Tensor) -> TorchDistribution:
        scores = self.head(self.encoder(text, keep=gates).pooled)
        if self.log_scale is None:
            return Categorical(logits=scores)
        return Normal(scores[..., 0], self.log_scale.exp())

    def forward(self, batch: Documents) -> Tensor:
        text = batch.text
        with pyro.plate("documents", len(batch), dim=-1):
            prior = Bernoulli(self.budget.select * text.real).to_event(1)
            gates = pyro.sample("gates", prior.mask(False))
            if self.sampled_cost:
                pyro.factor("cost", -self.budget.of_sample(gates, text))
            return pyro.sample("label", self.outcome(text, gates), obs=batch.labels)


class Generator(nn.Module):
    """The guide. A CRF gate pays its exact expected cost here, and the model then charges none."""

    def __init__(self, gates: Gates, budget: Cost) -> None:
        super().__init__()
        self.gates, self.budget = gates, budget

    def forward(self, batch: Documents) -> None:
        choices = self.gates(batch.text)
        with pyro.plate("documents", len(batch), dim=-1):
            # This factor precedes the draw, so REINFORCE leaves it out of the reward.
            if isinstance(choices, LinearChainCRF):
                cost = self.budget.of_chain(choices, batch.text)
                pyro.factor("expected_cost", cost, has_rsample=True)
            # The mask drops log q from the loss. The REINFORCE term still uses it.
            with poutine.mask(mask=False):
                pyro.sample("gates", choices)


Built = System[Config, Rationales, Predictor, Generator]


def build(config: Config, task: Rationales) -> tuple[Predictor, Generator]:
    budget = Cost(config)
    encoder = LSTMEncoder(_embedding(config, task), config.hidden_size)
    if config.gate == "crf":  # Long texts start with runs of phrase length, short ones with words.
        length = sum(task.words.counts.values()) / task.schema["documents"]
        gates: Gates = ChainGates(encoder, config.select, run=min(length / 64, 12))
    else:
        kind = DependentGates if config.gate == "dependent" else IndependentGates
        gates = kind(encoder, config.select)
    return Predictor(config, task, budget), Generator(gates, budget)


def schedule(system: Built, labeled: Examples, unlabeled: Examples) -> Schedule:
    config, task, model, guide = system
    predictor = [p for p in model.parameters() if p is not model.budget.multiplier]
    groups = {
        "predictor": Group(predictor, config.learning_rate),
        "straight-through": Group(guide.gates, 2.5 * config.learning_rate),
        "score": Group(guide.gates, config.learning_rate / 2),  # Its gradients are far noisier.
        "multiplier": Group([model.budget.multiplier], 0.02),
    }
    streams = [Stream(labeled, config.batch_size)]
    whole = Budget(steps=1000, epochs=20, most_steps=10_000)
    if config.select == 1:
        return Schedule(groups, [Phase("full text", FromPrior(), streams, whole, ["predictor"])])

    def selecting(name: str, estimator: str, budget: Budget) -> Phase:
        objective: Objective = StraightThrough("gates", guide.gates.mean)
        if estimator == "score":
            objective = score_function("gates", config, task)
        return Phase(name, objective, streams, budget, ["predictor", estimator, "multiplier"])

    phases = [selecting("selected words", config.estimator, whole)]
    if steps := config.warm_up_steps:
        first, second = (
            Budget(steps // 2, time=0.1, warm_up=True),
            Budget(steps, time=0.3, warm_up=True),
        )
        phases[:0] = [
            Phase("random words", FromPrior(), streams, first, ["predictor"]),
            selecting("straight-through", "straight-through", second),
        ]
    return Schedule(groups, phases)


def _chances(system: Built, text: Text) -> Tensor:
    return text.real.float() if system.config.select == 1 else system.guide.gates.marginals(text)


def predict(system: Built, batch: Documents) -> Explanation:
    text = batch.text
    ranks = _chances(system, text).argsort(stable=True, descending=True).argsort()
    wanted = (system.config.select * text.lengths).round().clamp(min=1)
    gates = (ranks < wanted[:, None]) & text.real
    story = poutine.condition(system.model, {"gates": gates.float()})
    return Explanation(distribution(story, batch, "label"), gates)


def diagnose(system: Built, batch: Documents) -> dict[str, Tensor]:
    expected = _chances(system, batch.text).sum(-1)
    return {"generator_share": expected / batch.text.lengths.clamp(min=1)}


ENTRY = Entry(
    name="rationale",
    paper="Lei, Barzilay and Jaakkola (2016), Rationalizing Neural Predictions",
    task=Rationales,
    config=Config,
    estimators=("score", "straight-through"),
    build=build,
    schedule=schedule,
    predict=predict,
    abilities=[Diagnostics(diagnose)],
)
