"""The Gaussian softmax topic model (Miao et al., 2017).

    code  ~ Normal(0, I)
    theta = softmax(W code)
    beta_k = V t_k, from word vectors V and a topic vector t_k
    words ~ BagOfWords(sum_k theta_k softmax(beta_k)), or softmax(sum_k theta_k beta_k)

Departures: DEPARTURES
"""

from dataclasses import dataclass

from torch import nn

from ...networks import Softmax
from ...tasks import TopicModelling
from ._bags import bag_entry
from ._factorised import PAPER, FactorisedOptions, factorised


@dataclass(frozen=True, kw_only=True)
class Config(FactorisedOptions):
    pass


def build(config: Config, task: TopicModelling) -> tuple[nn.Module, nn.Module]:
    return factorised(config, task, Softmax(config.num_topics, config.latent_size))


ENTRY = bag_entry("gsm", PAPER, Config, build)
