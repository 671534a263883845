"""The recurrent stick-breaking topic model (Miao et al., 2017).

    code  ~ Normal(0, I)
    eta_k = sigmoid(h_k . code), where an LSTM unrolls the states h_k
    theta_k = eta_k prod_{j<k} (1 - eta_j); the last topic takes the remainder
    beta_k = V t_k, from word vectors V and a topic vector t_k
    words ~ BagOfWords(sum_k theta_k softmax(beta_k))

With --decoder document, the words come from softmax(sum_k theta_k beta_k). The objective also
rewards large and similar angles between the topic vectors, with the weight --diversity.

Departures: the guide and the model are updated together, not in turn. Each word has a bias that all
topics share. The guide's activation is log(1 + relu). Training anneals the KL, drops a random
fraction of each document's tokens, and gives long documents less weight. The LSTM's inputs are
fixed cosine waves, because its states would otherwise converge. Fixed offsets make code 0 give all
topics equal proportions. If texts average under 40 known words, the KL has a lower weight. In that
case, or with under 5,000 texts, topics are initialised from clusters of the texts. --full-length 0
turns both off.
"""

from dataclasses import dataclass

import pyro
import torch.nn.functional as F
from pyro.distributions import Normal
from torch import Tensor

from ...guides import CodeGuide
from ...networks.layers import probabilities
from ...networks.topics.recurrent import Unrolled
from ...tasks import Texts, TopicModelling
from ..autoencoders import family, refined
from ..entry import Entry
from .bags import ABILITIES, count_encoder, counts, proportions, schedule
from .factorised import PAPER, FactorisedModel, FactorisedOptions, LogReLU, even_breaks


@dataclass(frozen=True, kw_only=True)
class Config(FactorisedOptions):
    pass


class RecurrentSticks(FactorisedModel):
    def __init__(self, config: Config, task: TopicModelling) -> None:
        super().__init__(config, task)
        self.states = Unrolled(config.latent_size)
        self.topics = self.new_topics(task, config.num_topics)

    def forward(self, batch: Texts) -> Tensor:
        states = self.gain * self.states(self.num_topics)[:-1]  # h_k, for each break
        with pyro.plate("texts", len(batch), dim=-1):
            code = pyro.sample("code", Normal(self.origin, 1.0).to_event(1))
            breaks = code @ states.T + even_breaks(self.num_topics).to(code)  # the logits of eta
            # In log space, topic k takes the share eta_k of what the earlier ones have left.
            taken = F.pad(F.logsigmoid(breaks), (0, 1))  # The last takes all of it.
            left = F.pad(F.logsigmoid(-breaks).cumsum(-1), (1, 0))
            theta = pyro.deterministic("theta", probabilities(left + taken), event_dim=1)
            return pyro.sample("words", self.words(theta), obs=counts(batch))


def build(config: Config, task: TopicModelling) -> tuple[RecurrentSticks, CodeGuide]:
    model = RecurrentSticks(config, task)
    encoder = count_encoder(config, task, LogReLU)
    guide = CodeGuide(encoder, family(config, encoder, model))
    return model, refined(config, guide, model)


ENTRY = Entry(
    name="rsb",
    paper=PAPER,
    task=TopicModelling,
    config=Config,
    estimators=("pathwise",),
    build=build,
    schedule=schedule,
    predict=proportions,
    abilities=ABILITIES,
)
