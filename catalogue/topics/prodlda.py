"""ProdLDA (Srivastava and Sutton, 2017): LDA with a product of experts in place of the mixture.

    code  ~ Normal(the Laplace approximation to Dirichlet(alpha))    [..., B, K]
    theta = softmax(code)
    words ~ BagOfWords(softmax(sum_k theta_k beta_k))                [..., B, V]

Batch normalisation of the guide's parameters and the word logits, dropout in the guide and on
theta, and Adam with a momentum of 0.99 keep the topics apart.

Departures: alpha is 1, as in the authors' code, not the paper's 0.02. Dropout is lighter, the guide
reads log(1 + count), and the logits' shift starts at the words' frequencies. Top words are ranked
by beta less its mean over topics, with rare words discounted.
"""

from torch import nn

from ...networks import FreeTopics, Softmax, TopicDecoder
from ...networks.layers import Standardize
from ...tasks import TopicModelling
from ._bags import bag_entry
from ._dirichlet import PAPER, DirichletOptions, laplace, schedule

Config = DirichletOptions


def build(config: Config, task: TopicModelling) -> tuple[nn.Module, nn.Module]:
    decoder = TopicDecoder(
        Softmax(config.num_topics),
        FreeTopics(config.num_topics, len(task.symbols)),
        config.num_topics,
        task.mean_length(),
        product=True,
        normalize=Standardize(task.frequencies().log()),
        dropout=config.topic_dropout,
    )
    return laplace(config, task, decoder)


ENTRY = bag_entry("prodlda", PAPER, Config, build, schedule)
