"""A tagger of words and entities: the product of two CRFs.

    p(tags | words) is proportional to network(tags | words) ** (1 - s) * linear(tags | words) ** s

The network is a BiLSTM-CRF over words and characters. The linear CRF reads the words' shapes,
affixes and neighbours, which matter most when there are few sentences, and s is --feature-share.
Their product is again a CRF, so decoding and the confidences are exact. Its scores are divided by
a temperature, which held-out sentences choose, so that those confidences hold on new text.

Each is trained on its own likelihood, the linear CRF by Adagrad and then the network by Adam.
If they were trained together, one could fit the training set and leave the other undertrained.

Where entities nest, the same scores define the CRF of ``nested.py``. Where annotators or rules have
marked a sentence, its tags are latent and ``marks.py`` gives the marks' likelihood. The two CRFs
then train on the consensus, and read the rules' matches as features.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyro
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ....data.options import Size, SizeOrZero
from ....guides import ConsensusGuide
from ....inference import Budget, FromPrior, Group, Phase, Schedule, Stream
from ....inference.traces import distribution
from ....tasks import GivenOptions, GivenTagging, ReportedSentences, Sentences, Tagged, from_chain
from ....tasks.base import Examples
from ....tasks.reports import is_witnessed
from ...abilities import Calibration, Consensus, Settled, UnlabelledText
from ...entry import Entry, System
from ...tagging.chain import ChainScorer, TaggerOptions, bilstm
from .calibration import calibrate, time_share
from .consensus import padded, settle, source_model
from .copies import with_listed_names
from .features import LinearScorer, MatchScorer
from .nested import LENGTHS, from_nested, log_likelihood, nested, outermost_tags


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
        size, self.longest = len(task.tags), task.schema.get("longest")
        if self.longest:  # Biases stand in for the transitions.
            self.network.transitions = nn.Parameter(torch.zeros(2, LENGTHS, size // 4))
        moves = self.network.transitions.shape
        self.linear = LinearScorer(task.schema["features"], size, moves) if self.share else None
        for expert, scale in (self.network, 20.0), (self.linear, 4.0):
            if task.rules and expert is not None:
                expert.matches = MatchScorer(len(task.features), size, scale)
        self.sources = source_model(task, task.sources, task.schema.get("sources"))
        self.register_buffer("temperature", torch.tensor(1.0))

    def forward(self, batch: ReportedSentences) -> Tensor:
        prior = self.tilted(batch, None)
        with pyro.plate("sentences", len(batch), dim=-1):
            value = pyro.sample("tags", prior, obs=batch.tags)
            if batch.reports is not None:
                tags = outermost_tags(prior, value) if self.longest else value
                marks = self.evidence(batch)
                marks = marks * F.one_hot(tags[..., : marks.size(1)], marks.size(2))
                pyro.factor("marks", marks.sum((-2, -1)))
        return value

    def evidence(self, batch: ReportedSentences) -> Tensor:
        """``[B, N, C]``: the log-likelihood of the annotators' marks on a token, under each tag."""
        assert batch.reports is not None
        return padded(self.sources.evidence(batch.reports, len(batch)), batch)

    def posterior(self, batch: ReportedSentences) -> Any:
        return self.tilted(batch, self.evidence(batch))

    def tilted(self, batch: ReportedSentences, tilt: Tensor | None) -> Any:
        emissions, transitions = (part / self.temperature for part in self.scores(batch))
        if batch.allowed is not None:  # Some tags are given, and the others must fit them.
            tilt = torch.where(batch.allowed, 0.0 if tilt is None else tilt, -torch.inf)
        return self.crf(emissions, transitions, batch, tilt)

    def crf(self, emissions: Tensor, moves: Tensor, batch: Sentences, tilt: Any = None) -> Any:
        if self.longest:
            return nested(emissions, moves, batch, self.longest, tilt)
        return self.network.chain(emissions if tilt is None else emissions + tilt, moves, batch)

    def tagged(self, crf: Any) -> Tagged:
        return from_nested(crf) if self.longest else from_chain(crf)

    def scores(self, batch: ReportedSentences) -> tuple[Tensor, Tensor]:
        """To multiply two CRFs is to add their emissions and their transitions."""
        emissions, transitions = _scores(self.network, batch)
        if self.linear is not None:
            linear_emissions, linear_transitions = _scores(self.linear, batch)
            emissions = (1 - self.share) * emissions + self.share * linear_emissions
            transitions = (1 - self.share) * transitions + self.share * linear_transitions
        return emissions, transitions

    def alone(self, expert: nn.Module, batch: ReportedSentences) -> None:
        """The story of one of the two CRFs, as it is trained."""
        scores = _scores(expert, batch)
        with pyro.plate("sentences", len(batch), dim=-1):
            if self.longest:
                pyro.factor("tags", log_likelihood(*scores, batch, self.longest))
            else:
                pyro.sample("tags", self.crf(*scores, batch), obs=batch.tags)


def _scores(expert: Any, batch: ReportedSentences) -> tuple[Tensor, Tensor]:
    emissions, transitions = expert.scores(batch)
    matched = 0 if batch.matches is None else expert.matches(batch.matches)
    return emissions + matched, transitions


Built = System[Config, GivenTagging, Tagger]


def build(config: Config, task: GivenTagging) -> tuple[Tagger, ConsensusGuide]:
    model = Tagger(config, task)  # With nothing observed, the posterior is the model.
    return model, ConsensusGuide("tags", model, "sentences", "tags")


def predict(system: Built, batch: Sentences) -> Tagged:
    return system.model.tagged(distribution(system.model, batch, "tags"))


def consensus(task: GivenTagging, examples: Examples, system: Built | None) -> Settled:
    def posterior(batch: Any, tilt: Tensor) -> Tagged:
        assert system is not None
        return system.model.tagged(system.model.tilted(batch, tilt))

    return settle(task, examples, posterior if system else None)


def schedule(system: Built, labeled: Examples, _: Examples) -> Schedule:
    config, task, model, _guide = system
    examples = [*labeled, *with_listed_names(task, labeled)]
    streams = [Stream(examples, config.batch_size)]
    groups = {"all": Group(model.network, config.learning_rate)}
    objective = FromPrior(partial(model.alone, model.network))
    # A network that trained for long on the labels of rules would learn their gaps by heart.
    epochs = 30 if 2 * sum(map(is_witnessed, labeled)) > len(labeled) else 6
    epochs = epochs * len(labeled) // len(examples)
    network = Phase("likelihood", objective, streams, Budget(500, epochs=epochs), ["all"])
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
        Consensus(consensus),
    ],
)
