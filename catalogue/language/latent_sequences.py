"""Options, schedule and sampling shared by ``compression`` and ``structvae``."""

import logging
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from pyro import poutine
from torch import nn

from ...data.options import PerCall, Positive, Rate, Size, Steps, Weight
from ...data.vocabulary import END
from ...inference import (
    Budget,
    FromPrior,
    Group,
    Objective,
    Phase,
    Schedule,
    Stream,
    TrainingOptions,
)
from ...inference.traces import Program, run
from ...networks import Sequences
from ...tasks import EncoderOptions, Example, PriorOptions
from ...tasks.pairs import PairTask
from ..entry import System
from ..generation import refuse_label

_JOINT_RATE = 0.3  # of the learning rate; the last phase only adjusts networks that already work
_ATTEMPTS = 10  # to draw a sample that ends within the length limit
_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class SequenceOptions(PriorOptions, EncoderOptions, TrainingOptions):
    estimator: Literal["score"] = "score"  # the only estimator for a latent sequence
    ignore_unlabeled: bool = False  # train on the pairs alone, for comparison
    unlabeled_weight: Weight = 0.3  # weight of an unlabelled text's ELBO, relative to a pair
    joint_steps: Steps = 400  # updates that use unlabelled text, rounded up to whole epochs
    beam_size: PerCall[Size] = 5  # hypotheses kept in decoding
    hidden_size: Size = 128  # width of every network
    dropout: Rate = 0.4  # dropout in every network
    learning_rate: Positive = 0.005  # Adam's learning rate
    average: Rate = 0.99  # the saved weights are a running average that decays at this rate


@dataclass(frozen=True)
class Part:
    """A network that is first trained alone, as the Pyro model ``program``."""

    name: str
    network: nn.Module
    program: Program
    examples: Sequence[Example]
    budget: Budget


def pretrain_then(
    config: SequenceOptions,
    parts: Sequence[Part],
    learners: Sequence[nn.Module],
    objective: Objective,
    streams: Sequence[Stream],
    first: Sequence[Phase] = (),
) -> Schedule:
    """Pre-trains ``parts`` (the guide last), and then trains ``learners`` jointly on ``streams``.

    If a stream is empty, the joint phase and the phases ``first`` that precede it are skipped.
    So is a part with no weights, as a pretrained prior is.
    """
    parts = [part for part in parts if any(True for _ in part.network.parameters())]
    groups, phases = {part.name: Group(part.network, config.learning_rate) for part in parts}, []
    for part in parts:
        alone, likelihood = [Stream(part.examples, config.batch_size)], FromPrior(part.program)
        budget = replace(part.budget, warm_up=part is not parts[-1])
        phases.append(
            Phase(part.name, likelihood, alone, budget, [part.name], ends_on_average=True)
        )
    if config.joint_steps and all(stream.examples for stream in streams):
        groups["joint"] = Group(nn.ModuleList(learners), _JOINT_RATE * config.learning_rate)
        budget = Budget(config.joint_steps, time=1.8)
        phases += [*first, Phase("joint", objective, streams, budget, ["joint"])]
    return Schedule(groups, phases)


def draw(
    system: System[SequenceOptions, PairTask[Any]],
    count: int,
    label: Hashable,
    latent: str,
    text: str,
    prior: Sequences | None = None,
) -> list[tuple[list[str], list[str]]]:
    """Draws ``count`` samples, and returns their symbols at the sites ``latent`` and ``text``.

    A sample that reaches the length limit is redrawn. If it keeps doing so, it ends in "…".

    :param prior: a distribution to use instead of the model's prior.
    """
    refuse_label(label)
    task, whole, cut = system.task, list[list[list[int]]](), list[list[list[int]]]()
    for _ in range(_ATTEMPTS):
        batch = task.collate(task.encode([Example(())] * (count - len(whole))))
        given = {} if prior is None else {latent: prior.sample([len(batch)])}
        sites = run(poutine.condition(poutine.uncondition(system.model), given), batch)
        values = (sites[name]["value"].tolist() for name in (latent, text))
        pairs = list(map(list, zip(*values, strict=True)))
        whole += [pair for pair in pairs if all(END in ids for ids in pair)]
        if not (cut := [pair for pair in pairs if not all(END in ids for ids in pair)]):
            break
    else:
        _log.warning('%d of %d samples reach the limit of length, and end in "…".', len(cut), count)
    return [
        (task.spell_out(first), task.spell_out(second) + ["…"] * (row >= len(whole)))
        for row, (first, second) in enumerate(whole + cut)
    ]
