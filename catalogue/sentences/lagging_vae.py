"""The VAE whose inference network does not lag (He et al., 2019).

    code  ~ Normal(0, I)    [..., B, K]
    words ~ LSTM(code)      [..., B, N], left to right until the end symbol

Model, guide and objective are the plain VAE's; only the schedule differs. At first the guide is
trained alone before each update of the decoder. When the mutual information on development data
first falls, updates become joint. The KL's weight rises from 0.1.

Departures: the guide gets 4 updates before each update of the decoder. With --inner-steps 99 it
trains to convergence by the paper's rule, at ten times the cost. The mutual information is checked
at least every 500 steps, and is estimated on 500 texts, not on a batch. Under a time limit, updates
become joint after at most a third of the time. The optimiser is Adam, dropout is lighter, the
networks are smaller, and the output is an adaptive softmax.
"""

from dataclasses import dataclass
from typing import Literal

import pyro
from pyro.distributions import Normal
from torch import Tensor

from ...data.options import Steps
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
    updates: Literal["joint", "alternating", "aggressive"] = "aggressive"
    anneal_steps: Steps | None = None


class LaggingVAE(SentenceModel):
    def forward(self, batch: Texts) -> Tensor:
        with pyro.plate("texts", len(batch), dim=-1):
            code = pyro.sample("code", Normal(self.origin, 1.0).to_event(1))
            return pyro.sample("words", self.decoder(code), obs=self.decoder.value(batch.text))


def build(config: Config, task: LanguageModelling) -> tuple[LaggingVAE, CodeGuide]:
    encoder, model = sentence_encoder(config, task), LaggingVAE(config, task)
    guide = CodeGuide(encoder, family(config, encoder, model))
    return model, refined(config, guide, model)


ENTRY = Entry(
    name="lagging-vae",
    paper="He et al. (2019), Lagging Inference Networks and Posterior Collapse in Variational "
    "Autoencoders",
    task=LanguageModelling,
    config=Config,
    estimators=("pathwise",),
    build=build,
    schedule=schedule,
    predict=reconstruct,
    abilities=ABILITIES,
)
