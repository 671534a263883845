"""A globally normalised tagger."""

from dataclasses import dataclass

from ...tasks import Tagging, TaggingOptions
from ..entry import Entry
from ._global import PAPER, GlobalTransitions, WindowOptions, predict_tags, schedule, tagger


@dataclass(frozen=True, kw_only=True)
class Config(TaggingOptions, WindowOptions):
    pass


class TransitionTagger(GlobalTransitions):
    """Globally normalised transition-based tagger (Andor et al., 2016).

    decisions ~ exp(sum of rho(seven-word window, last four tags; tag)) / Z    [B, N]

    Departures, beside those of its base class: a character BiLSTM replaces the character n-grams,
    and there are no word clusters. The hidden layer has 128 units. Entity tags that IOBES forbids
    are illegal decisions. Training is by Adam, with dropout and averaged weights.
    """


ENTRY = Entry(
    name="global-transition-tagger",
    paper=PAPER,
    task=Tagging,
    config=Config,
    estimators=("beam",),
    build=lambda config, task: tagger(TransitionTagger, config, task, task.allowed().numpy()),
    schedule=schedule,
    predict=predict_tags,
)
