"""A tagger of words and entities: the product of two CRFs.

    p(tags | words) is proportional to network(tags | words) ** (1 - s) * linear(tags | words) ** s

The network is a BiLSTM-CRF over words and characters. The linear CRF reads the words' shapes,
affixes and neighbours, which matter most when there are few sentences, and s is --feature-share.
Their product is again a CRF, so decoding and the confidences are exact. Its scores are divided by
a temperature, which held-out sentences choose, so that those confidences hold on new text.

Each is trained on its own likelihood, the linear CRF by Adagrad and then the network by Adam.
If they were trained together, one could fit the training set and leave the other undertrained.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import pyro
import torch
from torch import Tensor, nn

from ....data.options import Size, SizeOrZero
from ....guides import PriorGuide
from ....inference import Budget, FromPrior, Group, Phase, Schedule, Stream
from ....tasks import GivenOptions, GivenTagging, PartialSentences, Sentences
from ....tasks.base import Examples
from ...abilities import Calibration, UnlabelledText
from ...entry import Entry, System
from ...tagging.chain import ChainScorer, TaggerOptions, bilstm, predict
from .calibration import calibrate, time_share
from .features import LinearScorer

Scorer = Callable[[Sentences], tuple[Tensor, Tensor]]  # gives emissions and transitions


@dataclass(frozen=True, kw_only=True)
class Config(GivenOptions, TaggerOptions):
    character_size: SizeOrZero = 32  # units each way in the character BiLSTM; 0 leaves it out
    hidden_size: Size = 64  # units each way in the word BiLSTM
    calibrate: bool = True  # fit the confidences and estimate F1, at up to twice the time


class Tagger(nn.Module):
    temperature: Tensor

    def __init__(self, config: Config, task: GivenTagging) -> None:
        super().__init__()
        self.network, self.share = ChainScorer(config, task, bilstm(config, task)), config.share
        self.linear = LinearScorer(task.schema["features"], len(task.tags)) if self.share else None
        self.register_buffer("temperature", torch.tensor(1.0))

    def forward(self, batch: PartialSentences) -> Tensor:
        emissions, transitions = (part / self.temperature for part in self.scores(batch))
        tags = self.network.chain(emissions, transitions, batch)
        if batch.allowed is not None:  # Some tags are given, and the others must fit them.
            tags = tags.constrain(batch.allowed)
        with pyro.plate("sentences", len(batch), dim=-1):
            return pyro.sample("tags", tags, obs=batch.tags)

    def scores(self, batch: Sentences) -> tuple[Tensor, Tensor]:
        """To multiply two CRFs is to add their emissions and their transitions."""
        emissions, transitions = self.network.scores(batch)
        if self.linear is not None:
            linear_emissions, linear_transitions = self.linear(batch)
            emissions = (1 - self.share) * emissions + self.share * linear_emissions
            transitions = (1 - self.share) * transitions + self.share * linear_transitions
        return emissions, transitions

    def alone(self, scorer: Scorer, batch: Sentences) -> Tensor:
        """The story of one of the two CRFs, as it is trained."""
        tags = self.network.chain(*scorer(batch), batch)
        with pyro.plate("sentences", len(batch), dim=-1):
            return pyro.sample("tags", tags, obs=batch.tags)


Built = System[Config, GivenTagging, Tagger]


def build(config: Config, task: GivenTagging) -> tuple[Tagger, PriorGuide]:
    model = Tagger(config, task)
    return model, PriorGuide("tags", model)  # With no tags observed, the posterior is the model.


def schedule(system: Built, labeled: Examples, _: Examples) -> Schedule:
    config, _task, model, _guide = system
    streams = [Stream(labeled, config.batch_size)]
    groups = {"all": Group(model.network, config.learning_rate)}
    objective = FromPrior(partial(model.alone, model.network.scores))
    network = Phase("likelihood", objective, streams, Budget(500, epochs=30), ["all"])
    if model.linear is None:
        return Schedule(groups, [network])
    groups["linear"] = Group(model.linear, 0.3)
    linear = Phase(
        "features",
        FromPrior(partial(model.alone, model.linear)),
        streams,
        Budget(epochs=8, time=0.1, warm_up=True),
        ["linear"],
        frozen=[model.network],
        optimizer=partial(torch.optim.Adagrad, eps=1e-3 / config.batch_size),
    )
    return Schedule(groups, [linear, replace(network, frozen=[model.linear])])


ENTRY = Entry(
    name="tagger",
    job="tag words or find entities",
    task=GivenTagging,
    config=Config,
    estimators=("exact",),
    build=build,
    schedule=schedule,
    predict=predict,
    abilities=[
        UnlabelledText(lambda config: config.calibrate),
        Calibration(partial(calibrate, build, schedule), time_share),
    ],
)
