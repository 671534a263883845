"""What the entries whose latent is a sequence share: options and the order of training."""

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
from ...tasks import EncoderOptions, Example
from ...tasks.pairs import PairTask
from ..entry import System
from ..generation import refuse_label

_JOINT_RATE = 0.3  # of the learning rate; the last phase only adjusts networks that already work
_ATTEMPTS = 10  # at a sample that ends within the limits
_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class SequenceOptions(EncoderOptions, TrainingOptions):
    estimator: Literal["score"] = "score"  # a latent sequence admits no other
    ignore_unlabeled: bool = False  # train on the pairs alone, for comparison
    unlabeled_weight: Weight = 0.3  # of an unlabelled text's bound, beside a pair's likelihood
    joint_steps: Steps = 400  # updates with that bound, rounded up to whole passes
    beam_size: PerCall[Size] = 5  # hypotheses kept in decoding
    hidden_size: Size = 128  # width of every network
    dropout: Rate = 0.4  # in every network
    learning_rate: Positive = 0.005  # of Adam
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
    """Pre-train ``parts``, the guide last. Then ``learners`` learn from ``streams`` together.

    That last phase, and those that come ``first`` to prepare it, need examples in each stream.
    """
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
    """``count`` draws of the model: the symbols at the two sites so named.

    One that reaches a limit of length is drawn again. If it keeps doing so, it is counted in a
    warning, and its text ends in an ellipsis.

    :param prior: to draw the latent from, in place of the model's own.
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
