"""The Gaussian softmax topic model (Miao et al., 2017).

    code  ~ Normal(0, I)
    theta = softmax(W code)
    beta_k = V t_k, from word vectors V and a topic vector t_k
    words ~ BagOfWords(sum_k theta_k softmax(beta_k))

With --decoder document, the words come from softmax(sum_k theta_k beta_k). The objective also
rewards large and similar angles between the topic vectors, with the weight --diversity.

Departures: the guide and the model are updated together, not in turn. Each word has a bias that all
topics share. The guide's activation is log(1 + relu). Training anneals the KL, drops a random
fraction of each document's tokens, and gives long documents less weight. If texts average under 40
known words, the KL has a lower weight. In that case, or with under 5,000 texts, topics are
initialised from clusters of the texts. --full-length 0 turns both off.
"""

from dataclasses import dataclass

import pyro
from pyro.distributions import Normal
from torch import Tensor

from ...guides import CodeGuide
from ...networks.layers import softmax
from ...tasks import Texts, TopicModelling
from ..autoencoders import family, refined
from ..entry import Entry
from .bags import ABILITIES, count_encoder, counts, proportions, schedule
from .factorised import PAPER, FactorisedModel, FactorisedOptions, LogReLU


@dataclass(frozen=True, kw_only=True)
class Config(FactorisedOptions):
    pass


class GaussianSoftmax(FactorisedModel):
    def __init__(self, config: Config, task: TopicModelling) -> None:
        super().__init__(config, task)
        self.linear = self.new_projection(config.num_topics)
        self.topics = self.new_topics(task, config.num_topics)

    def forward(self, batch: Texts) -> Tensor:
        with pyro.plate("texts", len(batch), dim=-1):
            code = pyro.sample("code", Normal(self.origin, 1.0).to_event(1))
            theta = pyro.deterministic("theta", softmax(self.linear(code)), event_dim=1)
            return pyro.sample("words", self.words(theta), obs=counts(batch))


def build(config: Config, task: TopicModelling) -> tuple[GaussianSoftmax, CodeGuide]:
    model = GaussianSoftmax(config, task)
    encoder = count_encoder(config, task, LogReLU)
    guide = CodeGuide(encoder, family(config, encoder, model))
    return model, refined(config, guide, model)


ENTRY = Entry(
    name="gsm",
    paper=PAPER,
    task=TopicModelling,
    config=Config,
    estimators=("pathwise",),
    build=build,
    schedule=schedule,
    predict=proportions,
    abilities=ABILITIES,
)
