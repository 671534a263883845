"""The dilated CNN VAE (Yang et al., 2017).

    code  ~ Normal(0, I)            [..., B, K]
    words ~ dilated CNN(code)       [..., B, N], left to right until the end symbol

The decoder sees only the last ``field`` words, so what lies further back must come from the code,
which joins every input. The guide's LSTM starts from a language model, and the KL's weight rises
along a line from 0.01.

Departures: the networks are smaller. We add receptive fields of 3 and 7 words, for short sentences.
The language model is trained for about one epoch, and the output is an adaptive softmax.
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
    decoder: Literal["lstm", "cnn"] = "cnn"
    field: Literal[3, 7, 15, 63, 125, 187] = 3
    encoder_start: Literal["random", "language-model"] = "language-model"
    anneal_steps: Steps | None = None
    anneal_start: Probability = 0.01


class DilatedVAE(SentenceModel):
    def forward(self, batch: Texts) -> Tensor:
        with pyro.plate("texts", len(batch), dim=-1):
            code = pyro.sample("code", Normal(self.origin, 1.0).to_event(1))
            return pyro.sample("words", self.decoder(code), obs=self.decoder.value(batch.text))


def build(config: Config, task: LanguageModelling) -> tuple[DilatedVAE, CodeGuide]:
    encoder, model = sentence_encoder(config, task), DilatedVAE(config, task)
    guide = CodeGuide(encoder, family(config, encoder, model))
    return model, refined(config, guide, model)


ENTRY = Entry(
    name="dilated-vae",
    paper="Yang et al. (2017), Improved Variational Autoencoders for Text Modeling using Dilated "
    "Convolutions",
    task=LanguageModelling,
    config=Config,
    estimators=("pathwise",),
    build=build,
    schedule=schedule,
    predict=reconstruct,
    abilities=ABILITIES,
)
