"""A globally normalised sentence compressor."""

from dataclasses import dataclass

import numpy as np

from ...tasks import Deletion, PairOptions
from ..entry import Entry
from ._global import PAPER, GlobalTransitions, WindowOptions, predict_tags, schedule, tagger


@dataclass(frozen=True, kw_only=True)
class Config(PairOptions, WindowOptions):
    pass


class TransitionCompressor(GlobalTransitions):
    """Globally normalised transition-based sentence compression (Andor et al., 2016).

    decisions ~ exp(sum of rho(seven-word window, last four decisions; keep or drop)) / Z    [B, N]

    Departures: the paper also reads each word's part of speech and its parent in a dependency
    parse; this reads words and their characters alone. The hidden layer has 128 units. Training is
    by Adam, with dropout and averaged weights.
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
