"""A tagger of words and entities: the product of two CRFs.

    p(tags | words) is proportional to network(tags | words) ** (1 - s) * linear(tags | words) ** s

The network is a BiLSTM-CRF over words and characters. The linear CRF reads the words' shapes,
affixes and neighbours, which matter most when there are few sentences, and s is --feature-share.
Their product is again a CRF, so decoding and the confidences are exact.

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
from ....tasks import FeatureOptions, Sentences, Tagging
from ....tasks.base import Examples
from ...entry import Entry, System
from ...tagging.chain import ChainScorer, TaggerOptions, bilstm, predict
from .features import LinearScorer

Scorer = Callable[[Sentences], tuple[Tensor, Tensor]]  # gives emissions and transitions


@dataclass(frozen=True, kw_only=True)
class Config(FeatureOptions, TaggerOptions):
    character_size: SizeOrZero = 32  # units each way in the character BiLSTM; 0 leaves it out
    hidden_size: Size = 64  # units each way in the word BiLSTM


class Tagger(nn.Module):
    def __init__(self, config: Config, task: Tagging) -> None:
        super().__init__()
        self.network, self.share = ChainScorer(config, task, bilstm(config, task)), config.share
        self.linear = LinearScorer(task.schema["features"], len(task.tags)) if self.share else None

    def forward(self, batch: Sentences) -> Tensor:
        emissions, transitions = self.network.scores(batch)
        if self.linear is not None:  # To multiply two CRFs is to add their scores.
            linear_emissions, linear_transitions = self.linear(batch)
            emissions = (1 - self.share) * emissions + self.share * linear_emissions
            transitions = (1 - self.share) * transitions + self.share * linear_transitions
        tags = self.network.chain(emissions, transitions, batch)
        with pyro.plate("sentences", len(batch), dim=-1):
            return pyro.sample("tags", tags, obs=batch.tags)

    def alone(self, scorer: Scorer, batch: Sentences) -> Tensor:
        """The story of one of the two CRFs, as it is trained."""
        tags = self.network.chain(*scorer(batch), batch)
        with pyro.plate("sentences", len(batch), dim=-1):
            return pyro.sample("tags", tags, obs=batch.tags)


def build(config: Config, task: Tagging) -> tuple[Tagger, PriorGuide]:
    model = Tagger(config, task)
    return model, PriorGuide("tags", model)  # With no tags observed, the posterior is the model.


def schedule(system: System[Config, Tagging, Tagger], labeled: Examples, _: Examples) -> Schedule:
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
    task=Tagging,
    config=Config,
    estimators=("exact",),
    build=build,
    schedule=schedule,
    predict=predict,
)
