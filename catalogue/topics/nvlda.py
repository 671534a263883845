"""NVLDA (Srivastava and Sutton, 2017): LDA with an amortised guide.

    code  ~ Normal(the Laplace approximation to Dirichlet(alpha))    [..., B, K]
    theta = softmax(code)
    words ~ BagOfWords(sum_k theta_k softmax(beta_k))                [..., B, V]

Batch normalisation of the guide's parameters and of beta, dropout in the guide and on theta, and
Adam with a momentum of 0.99 prevent component collapse, in which topics become copies.

Departures: alpha is 1, as in the authors' code, not the paper's 0.02. Dropout is lighter, the guide
reads log(1 + count), and the bias of beta's batch normalisation starts at the words'
log-frequencies. A topic's words are ranked by p log(p / their frequency in the corpus), not by
their probability p. If texts average under 40 known words, the KL has a lower weight. In that case,
or with under 5,000 texts, topics are initialised from clusters of the texts. --full-length 0 turns
both off.
"""

from dataclasses import dataclass

import pyro
import torch
import torch.nn.functional as F
from pyro.distributions import Normal
from torch import Tensor, nn

from ...data.options import Positive
from ...distributions import BagOfWords
from ...guides import CodeGuide
from ...networks.layers import Dropout, softmax
from ...networks.topics.ranking import above_the_corpus
from ...tasks import Texts, TopicModelling
from ..autoencoders import family, refined
from ..entry import Entry
from .bags import ABILITIES, TINY, BagModel, count_encoder, counts, proportions
from .dirichlet import PAPER, DirichletOptions, laplace_scale, schedule


@dataclass(frozen=True, kw_only=True)
class Config(DirichletOptions):
    learning_rate: Positive = 0.005


class NVLDA(BagModel):
    def __init__(self, config: Config, task: TopicModelling) -> None:
        super().__init__(config, task, config.num_topics, laplace_scale(config))
        shape = config.num_topics, len(task.symbols)
        self.beta = nn.Parameter(nn.init.xavier_uniform_(torch.empty(shape)))
        self.shift = nn.Parameter(task.frequencies().log())
        self.dropout = Dropout(config.topic_dropout * task.relative_length())

    def forward(self, batch: Texts) -> Tensor:
        beta = F.batch_norm(self.beta, None, None, torch.ones_like(self.shift), self.shift, True)
        with pyro.plate("texts", len(batch), dim=-1):
            code = pyro.sample("code", Normal(self.origin, self.scale).to_event(1))
            theta = pyro.deterministic("theta", softmax(code), event_dim=1)
            # A mixture, as in LDA: each topic is normalised first, and then they are mixed.
            probs = self.dropout(theta) @ softmax(beta)
            return pyro.sample(
                "words", BagOfWords((probs + TINY).log(), self.length), obs=counts(batch)
            )

    def salience(self, log_probs: Tensor, task: TopicModelling) -> Tensor:
        return above_the_corpus(log_probs, task.frequencies().to(log_probs))


def build(config: Config, task: TopicModelling) -> tuple[NVLDA, CodeGuide]:
    model = NVLDA(config, task)
    encoder = count_encoder(config, task, nn.Softplus)
    guide = CodeGuide(encoder, family(config, encoder, model, standardize=True))
    return model, refined(config, guide, model)


ENTRY = Entry(
    name="nvlda",
    paper=PAPER,
    task=TopicModelling,
    config=Config,
    estimators=("pathwise",),
    build=build,
    schedule=schedule,
    predict=proportions,
    abilities=ABILITIES,
)
