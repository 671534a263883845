"""The truncation-free recurrent stick-breaking topic model (Miao et al., 2017).

    code  ~ Normal(0, I)
    eta_k = sigmoid(h_k . code), where an LSTM unrolls the states h_k
    theta_k = eta_k prod_{j<k} (1 - eta_j); the last active topic takes the remainder
    beta_k = V t_k, where a second LSTM unrolls the topic vectors t_k
    words ~ BagOfWords(sum_k theta_k softmax(beta_k))

With --decoder document, the words come from softmax(sum_k theta_k beta_k). The objective also
rewards large and similar angles between the topic vectors, with the weight --diversity.

A new topic adds no weights. Training adds one whenever the last topic improves a batch's ELBO by
more than the fraction --gamma.

Departures: the guide and the model are updated together, not in turn. Each word has a bias that all
topics share. The guide's activation is log(1 + relu). Training anneals the KL, drops a random
fraction of each document's tokens, and gives long documents less weight. Both LSTMs read fixed
cosine waves instead of their last outputs, which would converge to one vector. A fixed offset makes
each eta_k about 1/20 at code 0. If texts average under 40 known words, the KL has a lower weight.
In that case, or with under 5,000 texts, topics are initialised from clusters of the texts.
--full-length 0 turns both off.
"""

from dataclasses import dataclass
from functools import partial
from typing import Unpack

import pyro
import torch
import torch.nn.functional as F
from pyro import poutine
from pyro.distributions import Normal
from torch import Tensor

from ...data.options import Scale, Size
from ...guides import CodeGuide
from ...inference import Pathwise, Schedule
from ...inference.objectives import Common
from ...inference.traces import Program, log_prob, run, sites
from ...networks.layers import probabilities
from ...networks.topics.recurrent import Unrolled
from ...tasks import Texts, TopicModelling
from ...tasks.base import Examples
from ..autoencoders import family, refined
from ..entry import Entry, System
from .bags import ABILITIES, count_encoder, counts, proportions, schedule
from .factorised import PAPER, FactorisedModel, FactorisedOptions, LogReLU


@dataclass(frozen=True, kw_only=True)
class Config(FactorisedOptions):
    num_topics: Size = 10  # topics at the start; training adds more
    gamma: Scale = 5e-5  # relative ELBO gain needed to add a topic; smaller gives more topics


class GrowingSticks(FactorisedModel):
    count: Tensor  # of the active topics; it is saved with the weights

    def __init__(self, config: Config, task: TopicModelling) -> None:
        super().__init__(config, task)
        self.states = Unrolled(config.latent_size)
        self.topics = self.new_topics(task, None)
        self.register_buffer("count", torch.tensor(config.num_topics))

    @property
    def num_topics(self) -> int:
        return int(self.count)

    def forward(self, batch: Texts) -> Tensor:
        states = self.gain * self.states(self.num_topics)[:-1]  # h_k, for each break
        with pyro.plate("texts", len(batch), dim=-1):
            code = pyro.sample("code", Normal(self.origin, 1.0).to_event(1))
            breaks = code @ states.T - 3.0  # the logits of eta, which is near 1/20 at the code 0
            # In log space, topic k takes the share eta_k of what the earlier ones have left.
            taken = F.pad(F.logsigmoid(breaks), (0, 1))  # The last takes all of it.
            left = F.pad(F.logsigmoid(-breaks).cumsum(-1), (1, 0))
            theta = pyro.deterministic("theta", probabilities(left + taken), event_dim=1)
            return pyro.sample("words", self.words(theta), obs=counts(batch))


def build(config: Config, task: TopicModelling) -> tuple[GrowingSticks, CodeGuide]:
    model = GrowingSticks(config, task)
    encoder = count_encoder(config, task, LogReLU)
    guide = CodeGuide(encoder, family(config, encoder, model))
    return model, refined(config, guide, model)


class Growing(Pathwise):
    """The ELBO under the active topics. It adds a topic whenever the last one helps enough."""

    def __init__(self, count: Tensor, gamma: float, **common: Unpack[Common]) -> None:
        super().__init__(**common)
        self.count, self.gamma = count, gamma

    def loss(self, model: Program, guide: Program, batch: Texts, step: int) -> Tensor:
        traced = poutine.trace(model)
        loss = super().loss(traced, guide, batch, step)
        code, words = (sites(traced.trace)[name] for name in ("code", "words"))
        with torch.no_grad():  # Under the same code, the two ELBOs differ only in the words' term.
            self.count -= 1
            try:
                fewer = run(poutine.condition(model, {"code": code["value"]}), batch)["words"]
            finally:
                self.count += 1
            gain = (words["scale"] * (log_prob(words) - log_prob(fewer))).sum()
            self.count += gain / loss.abs() > self.gamma
        return loss


def growing_schedule(
    system: System[Config, TopicModelling, GrowingSticks], texts: Examples, _: Examples
) -> Schedule:
    growing = partial(Growing, system.model.count, system.config.gamma)
    return schedule(system, texts, objective=growing)


ENTRY = Entry(
    name="rsb-tf",
    paper=PAPER,
    task=TopicModelling,
    config=Config,
    estimators=("pathwise",),
    build=build,
    schedule=growing_schedule,
    predict=proportions,
    abilities=ABILITIES,
)
