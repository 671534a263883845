"""The sentence VAE (Bowman et al., 2016).

    code  ~ Normal(0, I)    [..., B, K]
    words ~ LSTM(code)      [..., B, N], left to right until the end symbol

The guide is a diagonal Gaussian from an LSTM's last state. Two remedies keep the decoder from
ignoring the code: the KL's weight rises from 0 along a sigmoid, and word dropout hides some of the
decoder's inputs. With ``anneal_steps=0, word_dropout=0`` it is the plain VAE, which collapses.

Departures: the code is concatenated to each of the decoder's inputs, as well as setting its first
state. There are no highway layers, the networks are smaller, and the output is an adaptive softmax.
"""

from dataclasses import dataclass
from typing import Literal

import pyro
from pyro.distributions import Normal
from torch import Tensor

from ...data.options import Probability, Steps
from ...guides import CodeGuide
from ...tasks import LanguageModelling, Texts
from ..autoencoders import family, refined
from ..entry import Entry
from .codes import (
    ABILITIES,
    AutoencoderOptions,
    SentenceModel,
    reconstruct,
    schedule,
    sentence_encoder,
)


@dataclass(frozen=True, kw_only=True)
class Config(AutoencoderOptions):
    anneal_steps: Steps | None = None
    anneal_start: Probability = 0.0
    anneal_shape: Literal["linear", "sigmoid"] = "sigmoid"
    word_dropout: Probability = 0.38


class SentenceVAE(SentenceModel):
    def forward(self, batch: Texts) -> Tensor:
        with pyro.plate("texts", len(batch), dim=-1):
            code = pyro.sample("code", Normal(self.origin, 1.0).to_event(1))
            return pyro.sample("words", self.decoder(code), obs=self.decoder.value(batch.text))


def build(config: Config, task: LanguageModelling) -> tuple[SentenceVAE, CodeGuide]:
    encoder, model = sentence_encoder(config, task), SentenceVAE(config, task)
    guide = CodeGuide(encoder, family(config, encoder, model))
    return model, refined(config, guide, model)


ENTRY = Entry(
    name="sentence-vae",
    paper="Bowman et al. (2016), Generating Sentences from a Continuous Space",
    task=LanguageModelling,
    config=Config,
    estimators=("pathwise",),
    build=build,
    schedule=schedule,
    predict=reconstruct,
    abilities=ABILITIES,
)
