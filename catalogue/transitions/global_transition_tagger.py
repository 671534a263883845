from dataclasses import dataclass

import pyro
from torch import Tensor

from ...guides import PriorGuide
from ...tasks import Sentences, Tagging, TaggingOptions
from ..entry import Entry
from ..spelling import embedding
from .stepping import PAPER, GlobalTransitions, WindowOptions, predict_tags, schedule, window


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

    def forward(self, batch: Sentences) -> Tensor:
        vectors = self.inputs(batch.text)
        with pyro.plate("sentences", len(batch), dim=-1):
            return pyro.sample("decisions", self.over(vectors, batch.text), obs=batch.tags)


def build(config: Config, task: Tagging) -> tuple[TransitionTagger, PriorGuide]:
    machine = window(config, task.allowed().numpy())
    model = TransitionTagger(config, machine, embedding(config, task))
    return model, PriorGuide("tags", model)


ENTRY = Entry(
    name="global-transition-tagger",
    paper=PAPER,
    task=Tagging,
    config=Config,
    estimators=("beam",),
    build=build,
    schedule=schedule,
    predict=predict_tags,
)
