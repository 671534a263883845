from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyro
from torch import Tensor

from ...data.options import Positive, SizeOrZero
from ...guides import PriorGuide
from ...networks import LSTMEncoder
from ...tasks import Deletion, PairOptions, Sentences
from ..entry import Entry
from ..spelling import embedding
from .stepping import PAPER, GlobalTransitions, WindowOptions, predict_tags, schedule, window


@dataclass(frozen=True, kw_only=True)
class Config(PairOptions, WindowOptions):
    context_size: SizeOrZero = 64  # units each way in a BiLSTM over the sentence; 0 leaves it out
    # When gold leaves the beam, stop as the paper does, or resume from the gold prefix.
    early_update: Literal["resume", "stop"] = "stop"
    # Adam's learning rate once the model is global. Gold seldom stays in the beam, and at a higher
    # rate the scores shrink until they all tie.
    global_rate: Positive = 0.0001


class TransitionCompressor(GlobalTransitions):
    """Globally normalised transition-based sentence compression (Andor et al., 2016).

    decisions ~ exp(sum of rho(seven-word window, last four decisions; keep or drop)) / Z    [B, N]

    Departures, beside those of its base class: the paper reads each word's part of speech and its
    parent in a dependency parse. With no parser at hand, a BiLSTM over the sentence stands in for
    those. The hidden layer has 128 units. Training is by Adam, with dropout and averaged weights.
    """

    def forward(self, batch: Sentences) -> Tensor:
        read = self.inputs(batch.text)
        vectors = read.words if isinstance(self.inputs, LSTMEncoder) else read
        with pyro.plate("sentences", len(batch), dim=-1):
            return pyro.sample("decisions", self.over(vectors, batch.text), obs=batch.tags)


def build(config: Config, task: Deletion) -> tuple[TransitionCompressor, PriorGuide]:
    words = embedding(config, task)
    inputs = LSTMEncoder(words, config.context_size) if config.context_size else words
    model = TransitionCompressor(config, window(config, np.ones((3, 3), bool)), inputs)
    return model, PriorGuide("tags", model)


ENTRY = Entry(
    name="global-transition-compressor",
    paper=PAPER,
    task=Deletion,
    config=Config,
    estimators=("beam",),
    build=build,
    schedule=schedule,
    predict=predict_tags,
)
