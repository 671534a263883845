"""ProdLDA (Srivastava and Sutton, 2017): LDA with a product of experts in place of the mixture.

    code  ~ Normal(the Laplace approximation to Dirichlet(alpha))    [..., B, K]
    theta = softmax(code)
    words ~ BagOfWords(softmax(sum_k theta_k beta_k))                [..., B, V]

Batch normalisation of the guide's parameters and the word logits, dropout in the guide and on
theta, and Adam with a momentum of 0.99 prevent component collapse, in which topics become copies.

Departures: alpha is 0.3, between the paper's 0.02 and the 1 of the authors' code. The learning rate
is twice the paper's, dropout is lighter, the guide reads log(1 + count), and the bias of the
logits' batch normalisation starts at the words' log-frequencies. To rank a topic's words, beta is
centred over the topics, and words that are rare or score highly in another topic are penalised. If
texts average under 40 known words, the KL has a lower weight. In that case, or with under 5,000
texts, topics are initialised from clusters of the texts. --full-length 0 turns both off.
"""

from dataclasses import dataclass

import pyro
import torch
from pyro.distributions import Normal
from torch import Tensor, nn

from ...data.options import Positive, Scale
from ...distributions import BagOfWords
from ...guides import CodeGuide
from ...networks.layers import Dropout, Standardize, softmax
from ...networks.topics.ranking import above_other_topics, less_rivals
from ...tasks import Texts, TopicModelling
from ..autoencoders import family, refined
from ..entry import Entry
from .bags import ABILITIES, BagModel, count_encoder, counts, proportions
from .dirichlet import PAPER, DirichletOptions, laplace_scale, schedule


@dataclass(frozen=True, kw_only=True)
class Config(DirichletOptions):
    alpha: Scale = 0.3
    learning_rate: Positive = 0.004


class ProdLDA(BagModel):
    def __init__(self, config: Config, task: TopicModelling) -> None:
        super().__init__(config, task, config.num_topics, laplace_scale(config))
        shape = config.num_topics, len(task.symbols)
        self.beta = nn.Parameter(nn.init.xavier_uniform_(torch.empty(shape)))
        self.normalize = Standardize(task.frequencies().log())
        self.dropout = Dropout(config.topic_dropout * task.relative_length())

    def forward(self, batch: Texts) -> Tensor:
        with pyro.plate("texts", len(batch), dim=-1):
            code = pyro.sample("code", Normal(self.origin, self.scale).to_event(1))
            theta = pyro.deterministic("theta", softmax(code), event_dim=1)
            # A product of experts: the topics' logits are mixed first, and then normalised.
            logits = self.normalize(self.dropout(theta) @ self.beta)
            return pyro.sample("words", BagOfWords(logits, self.length), obs=counts(batch))

    def salience(self, log_probs: Tensor, task: TopicModelling) -> Tensor:
        """Ranks words by beta itself, since batch normalisation erases each word's scale."""
        return less_rivals(above_other_topics(self.beta, task.shares().to(self.beta), 0.2))


def build(config: Config, task: TopicModelling) -> tuple[ProdLDA, CodeGuide]:
    model = ProdLDA(config, task)
    encoder = count_encoder(config, task, nn.Softplus)
    guide = CodeGuide(encoder, family(config, encoder, model, standardize=True))
    return model, refined(config, guide, model)


ENTRY = Entry(
    name="prodlda",
    paper=PAPER,
    task=TopicModelling,
    config=Config,
    estimators=("pathwise",),
    build=build,
    schedule=schedule,
    predict=proportions,
    abilities=ABILITIES,
)
