"""The neural variational document model (Miao et al., 2016).

    code  ~ Normal(0, I)                       [..., B, K]
    words ~ BagOfWords(softmax(R code + b))    [..., B, V]

The guide is a diagonal Gaussian from a perceptron over the counts. The columns of R are read as
topics, though the code is no simplex and words have no topic.

Departures: the guide and the model are updated together, unless you give --updates alternating. The
guide is narrower, has dropout and reads log(1 + count). The bias b is initialised from the words'
frequencies. If texts average under 40 known words, the KL has a lower weight. In that case, or with
under 5,000 texts, topics are initialised from clusters of the texts. --full-length 0 turns both
off.
"""

from dataclasses import dataclass

import pyro
from pyro.distributions import Normal
from torch import Tensor, nn

from ...data.options import Positive, Size
from ...distributions import BagOfWords
from ...guides import CodeGuide
from ...tasks import Texts, TopicModelling
from ..autoencoders import family, refined
from ..entry import Entry
from .bags import ABILITIES, BagModel, BagOptions, count_encoder, counts, proportions, schedule


@dataclass(frozen=True, kw_only=True)
class Config(BagOptions):
    num_topics: Size = 50  # dimensions of the code, each of which is read as a topic
    learning_rate: Positive = 0.003  # Adam's learning rate


class NVDM(BagModel):
    def __init__(self, config: Config, task: TopicModelling) -> None:
        super().__init__(config, task, config.num_topics)
        self.linear = nn.Linear(config.num_topics, len(task.symbols))
        nn.init.normal_(self.linear.weight, std=0.02)
        self.linear.bias.data = task.frequencies().log()

    def forward(self, batch: Texts) -> Tensor:
        with pyro.plate("texts", len(batch), dim=-1):
            code = pyro.sample("code", Normal(self.origin, 1.0).to_event(1))
            logits = self.linear(code)  # R code + b
            return pyro.sample("words", BagOfWords(logits, self.length), obs=counts(batch))


def build(config: Config, task: TopicModelling) -> tuple[NVDM, CodeGuide]:
    model = NVDM(config, task)
    encoder = count_encoder(config, task, nn.Tanh)
    guide = CodeGuide(encoder, family(config, encoder, model))
    return model, refined(config, guide, model)


ENTRY = Entry(
    name="nvdm",
    paper="Miao et al. (2016), Neural Variational Inference for Text Processing",
    task=TopicModelling,
    config=Config,
    estimators=("pathwise",),
    build=build,
    schedule=schedule,
    predict=proportions,
    abilities=ABILITIES,
)
