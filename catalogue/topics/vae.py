"""The variational autoencoder (Kingma and Welling, 2014), on binary bags of words.

    code    ~ Normal(0, I)                      [..., B, K]
    words_v ~ Bernoulli(perceptron(code)_v)     [..., B, V], whether word v occurs at all

The guide is a diagonal Gaussian from a perceptron over the same binary bag. The KL is in closed
form, and both networks are updated together from one reparameterised draw.

Departures: the data is text, the layers are narrower, and the guide has dropout. There is one
stochastic layer, where Rezende et al. (2014) stack several. If texts average under 40 known words,
the KL has a lower weight. In that case, or with under 5,000 texts, topics are initialised from
clusters of the texts. --full-length 0 turns both off.
"""

from dataclasses import dataclass, replace

import pyro
from pyro.distributions import Bernoulli, Normal
from torch import Tensor, nn

from ...data import Bags
from ...data.options import Size
from ...guides import CodeGuide
from ...networks import CountEncoder
from ...tasks import Texts, TopicModelling
from ..autoencoders import enriched, family, refined
from ..entry import Entry
from .bags import ABILITIES, BagModel, BagOptions, proportions, schedule


@dataclass(frozen=True, kw_only=True)
class Config(BagOptions):
    num_topics: Size = 50  # dimensions of the code, each of which is read as a topic
    hidden_size: Size = 128  # width of the guide's and the decoder's perceptrons


class VAE(BagModel):
    def __init__(self, config: Config, task: TopicModelling) -> None:
        super().__init__(config, task, config.num_topics)
        self.hidden = nn.Linear(config.num_topics, config.hidden_size)
        self.output = nn.Linear(config.hidden_size, len(task.symbols))
        self.output.bias.data = task.shares().logit(1e-3)

    def forward(self, batch: Texts) -> Tensor:
        present = batch.text.counts.to_dense().sign()
        with pyro.plate("texts", len(batch), dim=-1):
            code = pyro.sample("code", Normal(self.origin, 1.0).to_event(1))
            logits = self.output(self.hidden(code).tanh())
            return pyro.sample("words", Bernoulli(logits=logits).to_event(1), obs=present)

    def sizes(self, text: Bags) -> Tensor:
        return text.lengths


class _BinaryEncoder(CountEncoder):
    def pool(self, text: Bags) -> Tensor:
        return super().pool(replace(text, repeats=text.repeats.sign()))


def build(config: Config, task: TopicModelling) -> tuple[VAE, CodeGuide]:
    model = VAE(config, task)
    sizes = len(task.symbols), config.hidden_size, config.layers
    encoder = enriched(_BinaryEncoder(*sizes, nn.Tanh, config.dropout), task)
    guide = CodeGuide(encoder, family(config, encoder, model))
    return model, refined(config, guide, model)


ENTRY = Entry(
    name="vae",
    paper="Kingma and Welling (2014), Auto-Encoding Variational Bayes",
    task=TopicModelling,
    config=Config,
    estimators=("pathwise",),
    build=build,
    schedule=schedule,
    predict=proportions,
    abilities=ABILITIES,
)
