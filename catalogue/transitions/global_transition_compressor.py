"""A globally normalised sentence compressor."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ...data.options import Positive
from ...tasks import Deletion, PairOptions
from ..entry import Entry
from ._global import PAPER, GlobalTransitions, WindowOptions, predict_tags, schedule, tagger


@dataclass(frozen=True, kw_only=True)
class Config(PairOptions, WindowOptions):
    # Where gold leaves the beam, the paper stops. To resume is to search on from gold's prefix.
    early_update: Literal["resume", "stop"] = "stop"
    # Adam's learning rate once the model is global. Gold seldom stays in the beam, and at a higher
    # rate the scores shrink until they all tie.
    global_rate: Positive = 0.0001


class TransitionCompressor(GlobalTransitions):
    """Globally normalised transition-based sentence compression (Andor et al., 2016).

    decisions ~ exp(sum of rho(seven-word window, last four decisions; keep or drop)) / Z    [B, N]

    Departures, beside those of its base class: the paper also reads each word's part of speech and
    its parent in a dependency parse; this reads words and their characters alone. The hidden layer
    has 128 units. Training is by Adam, with dropout and averaged weights.
    """


ENTRY = Entry(
    name="global-transition-compressor",
    paper=PAPER,
    task=Deletion,
    config=Config,
    estimators=("beam",),
    build=lambda config, task: tagger(TransitionCompressor, config, task, np.ones((3, 3), bool)),
    schedule=schedule,
    predict=predict_tags,
)
