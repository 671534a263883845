"""A topic model whose topics are coherent and distinct, for long texts or short ones.

    code  ~ Normal(the Laplace approximation to Dirichlet(alpha))    [..., B, K]
    theta = softmax(code)
    words ~ BagOfWords(softmax(sum_k theta_k beta_k))                [..., B, V]

For now it is the same model as ``prodlda`` (Srivastava and Sutton, 2017), with the same training.
Batch normalisation, dropout and a high momentum keep the topics apart. If the texts are short, the
KL has a lower weight, and if they are short or few, the topics start from clusters. A topic's top
words are discounted where few documents hold them, or another topic has them too.
"""

from dataclasses import dataclass

import pyro
import torch
from pyro.distributions import Normal
from torch import Tensor, nn

from ....data.options import Positive, Scale
from ....distributions import BagOfWords
from ....guides import CodeGuide
from ....networks.layers import Dropout, Standardize, softmax
from ....networks.topics.ranking import above_other_topics, less_rivals
from ....tasks import Texts, TopicModelling
from ...autoencoders import family, refined
from ...entry import Entry
from ...topics.bags import ABILITIES, BagModel, count_encoder, counts, proportions
from ...topics.dirichlet import DirichletOptions, laplace_scale, schedule


@dataclass(frozen=True, kw_only=True)
class Config(DirichletOptions):
    alpha: Scale = 0.3
    learning_rate: Positive = 0.004


class TopicModel(BagModel):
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
        """From beta itself, since batch normalisation erases each word's scale."""
        return less_rivals(above_other_topics(self.beta, task.shares().to(self.beta), 0.2))


def build(config: Config, task: TopicModelling) -> tuple[TopicModel, CodeGuide]:
    model = TopicModel(config, task)
    encoder = count_encoder(config, task, nn.Softplus)
    guide = CodeGuide(encoder, family(config, encoder, model, standardize=True))
    return model, refined(config, guide, model)


ENTRY = Entry(
    name="topics",
    job="find the topics of a collection of texts",
    task=TopicModelling,
    config=Config,
    estimators=("pathwise",),
    build=build,
    schedule=schedule,
    predict=proportions,
    abilities=ABILITIES,
)
