"""ProdLDA (Srivastava and Sutton, 2017): LDA with a product of experts in place of the mixture.

    code  ~ Normal(the Laplace approximation to Dirichlet(alpha))    [..., B, K]
    theta = softmax(code)
    words ~ BagOfWords(softmax(sum_k theta_k beta_k))                [..., B, V]

Batch normalisation of the guide's parameters and the word logits, dropout in the guide and on
theta, and Adam with a momentum of 0.99 keep the topics apart.

Departures: alpha is 0.3, between the paper's 0.02 and the 1 of the authors' code. The rate is
higher, dropout is lighter, the guide reads log(1 + count), and the logits' shift starts at the
words' frequencies. Top words are ranked by beta less its mean over topics, discounted for words
that few documents hold or that another topic has.
Unless --full-length is 0, short texts weigh the KL less, and short or few start from clusters.
"""

from dataclasses import dataclass

import pyro
from pyro.distributions import Normal
from torch import Tensor, nn

from ...data.options import Positive, Scale
from ...guides import CodeGuide
from ...networks import FreeTopics, Softmax, TopicDecoder
from ...networks.layers import Standardize
from ...tasks import Texts, TopicModelling
from ..autoencoders import family, refined
from ..entry import Entry
from .bags import ABILITIES, BagModel, count_encoder, proportions
from .dirichlet import PAPER, DirichletOptions, laplace_scale, schedule


@dataclass(frozen=True, kw_only=True)
class Config(DirichletOptions):
    alpha: Scale = 0.3
    learning_rate: Positive = 0.004


class ProdLDA(BagModel):
    decoder: TopicDecoder

    def __init__(self, config: Config, task: TopicModelling) -> None:
        decoder = TopicDecoder(
            Softmax(config.num_topics),
            FreeTopics(config.num_topics, len(task.symbols)),
            config.num_topics,
            task.mean_length(),
            product=True,
            normalize=Standardize(task.frequencies().log()),
            dropout=config.topic_dropout * task.fullness(),
        )
        super().__init__(config, decoder, config.num_topics, scale=laplace_scale(config))

    def forward(self, batch: Texts) -> Tensor:
        prior = Normal(self.origin, self.scale).to_event(1)
        if self.spherical:
            prior = self.sphere()
        with pyro.plate("texts", len(batch), dim=-1):
            code = pyro.sample("code", prior)
            theta = self.decoder.proportions(self.radius * code)
            words = self.decoder.words(theta)
            return pyro.sample("words", words, obs=self.decoder.value(batch.text))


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
