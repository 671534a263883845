"""The von Mises-Fisher VAE (Xu and Durrett, 2018).

    code  ~ Uniform(the unit sphere)    [..., B, K]
    words ~ LSTM(code)                  [..., B, N], left to right until the end symbol

The guide is vMF(mu(text), kappa) with kappa fixed, so the KL is a constant that training cannot
drive to 0, and nothing is annealed. With ``word_dropout=1`` the decoder sees no earlier words,
which the paper calls inputless. Its model of documents is ``nvdm`` with ``posterior="vmf"``.

Departures: the KL is exact, whereas the authors' program computes it for K + 2 dimensions instead
of K. The code is multiplied by sqrt(K), and also sets the LSTM's first state. The networks are
smaller, and the output is an adaptive softmax.
"""

from dataclasses import dataclass
from typing import Literal

import pyro
from torch import Tensor

from ...distributions import HypersphericalUniform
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
    posterior: Literal["vmf"] = "vmf"  # for a Gaussian one, train sentence-vae


class SphericalVAE(SentenceModel):
    def forward(self, batch: Texts) -> Tensor:
        size, like = len(self.origin), self.origin
        sphere = HypersphericalUniform(size, dtype=like.dtype, device=like.device)
        with pyro.plate("texts", len(batch), dim=-1):
            code = pyro.sample("code", sphere)
            words = self.decoder(size**0.5 * code)
            return pyro.sample("words", words, obs=self.decoder.value(batch.text))


def build(config: Config, task: LanguageModelling) -> tuple[SphericalVAE, CodeGuide]:
    encoder, model = sentence_encoder(config, task), SphericalVAE(config, task)
    guide = CodeGuide(encoder, family(config, encoder, model))
    return model, refined(config, guide, model)


ENTRY = Entry(
    name="vmf-vae",
    paper="Xu and Durrett (2018), Spherical Latent Spaces for Stable Variational Autoencoders",
    task=LanguageModelling,
    config=Config,
    estimators=("pathwise",),
    build=build,
    schedule=schedule,
    predict=reconstruct,
    abilities=ABILITIES,
)
