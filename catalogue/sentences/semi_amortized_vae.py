"""The semi-amortised VAE (Kim et al., 2018).

    code  ~ Normal(0, I)    [..., B, K]
    words ~ LSTM(code)      [..., B, N], left to right until the end symbol

The encoder gives each text's mean and log-variance, and steps of gradient ascent on that text's
ELBO refine them, at test time too. The loss is differentiated through every step, into encoder and
decoder. The KL's weight rises from 0.1.

Departures: second derivatives come from autograd, not from finite differences. There are 5
refinement steps, not 20. The steps and their clipping use each text's own gradient, not that of the
batch's mean loss, so our step size is about the paper's divided by its batch size. The optimiser is
Adam, dropout is lighter, the networks are smaller, and the output is an adaptive softmax.
"""

from dataclasses import dataclass

import pyro
from pyro.distributions import Normal
from torch import Tensor

from ...data.options import DepthOrZero, Steps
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
    refine_steps: DepthOrZero = 5
    anneal_steps: Steps | None = None


class SemiAmortizedVAE(SentenceModel):
    def forward(self, batch: Texts) -> Tensor:
        with pyro.plate("texts", len(batch), dim=-1):
            code = pyro.sample("code", Normal(self.origin, 1.0).to_event(1))
            return pyro.sample("words", self.decoder(code), obs=self.decoder.value(batch.text))


def build(config: Config, task: LanguageModelling) -> tuple[SemiAmortizedVAE, CodeGuide]:
    encoder, model = sentence_encoder(config, task), SemiAmortizedVAE(config, task)
    guide = CodeGuide(encoder, family(config, encoder, model))
    return model, refined(config, guide, model)  # a RefinedGuide, which takes the steps


ENTRY = Entry(
    name="semi-amortized-vae",
    paper="Kim et al. (2018), Semi-Amortized Variational Autoencoders",
    task=LanguageModelling,
    config=Config,
    estimators=("pathwise",),
    build=build,
    schedule=schedule,
    predict=reconstruct,
    abilities=ABILITIES,
)
