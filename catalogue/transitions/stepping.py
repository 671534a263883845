from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
from torch import Tensor, nn

from ...data import Text
from ...data.options import (
    Count,
    Depth,
    DepthOrZero,
    PerCall,
    Positive,
    Rate,
    Scale,
    Size,
    SizeOrZero,
)
from ...inference import Budget, FromPrior, Group, Phase, Schedule, Stream, Surrogate
from ...inference.traces import Batch, distribution
from ...networks import LSTMEncoder, WordEmbedding
from ...networks.arcs import TaggedEmbedding
from ...networks.transitions.decisions import Decisions, DecisionScorer
from ...networks.transitions.machines import Machine, Tagger
from ...tasks import Deletion, Sentences, Tagging, Task
from ...tasks.base import Examples
from ...tasks.tagging.answers import Tagged, from_beam
from ..entry import System
from ..spelling import WordOptions

_NORMALISER_PENALTY = 0.1
PAPER = "Andor et al. (2016), Globally Normalized Transition-Based Neural Networks"


@dataclass(frozen=True, kw_only=True)
class TransitionOptions(WordOptions):
    batch_size: Count = 32  # examples in a batch
    character_size: SizeOrZero = 32  # units each way in the character BiLSTM; 0 leaves it out
    dropout: Rate = 0.3  # dropout on the word vectors and the hidden layer
    hidden_size: Size = 128  # units in the hidden layer
    normalization: Literal["global", "local"] = "global"  # local keeps to a softmax at each step
    beam_size: PerCall[Size] = 8  # sequences kept, in training and in decoding
    # When gold leaves the beam, stop as the paper does, or resume from the gold prefix.
    early_update: Literal["resume", "stop"] = "resume"
    global_time: Scale = 0.3  # the global phase's time limit, relative to the local phase's
    global_rate: Positive = 0.0003  # Adam's learning rate once the model is global


@dataclass(frozen=True, kw_only=True)
class WindowOptions(TransitionOptions):
    lookahead: DepthOrZero = 3  # later words that a decision sees
    history: Depth = 4  # earlier tags that it sees, beside three earlier words


class GlobalTransitions(nn.Module):
    """decisions ~ exp(sum of rho(state, decision)) / Z, over whole sequences    [B, T]

    A feed-forward network gives the raw scores rho, and a beam stands in for the sum Z. The
    network is first trained with a softmax at each step. It then trains on the beam's loss with
    early updates, whose gradient reaches every layer and is biased.

    Departures, in every task: the first phase also pushes each softmax's normaliser towards 1, so
    that the global model starts out as good as the local one. Unless --early-update is stop, the
    search resumes from the gold prefix after an early update, so that the model also trains on the
    ends of sentences.
    """

    def __init__(
        self,
        config: TransitionOptions,
        machine: Machine,
        inputs: WordEmbedding | TaggedEmbedding | LSTMEncoder,
    ) -> None:
        super().__init__()
        self.machine, self.inputs = machine, inputs
        self.beam_size, self.local = config.beam_size, config.normalization == "local"
        self.rho = DecisionScorer(machine, inputs.size, config.hidden_size, config.dropout)

    def over(self, vectors: Tensor, text: Text) -> Decisions:
        lengths = text.lengths.clamp(min=1)
        return Decisions(self.machine, self.rho(vectors), lengths, self.beam_size, self.local)

    def decisions(self, batch: Batch) -> Decisions:
        return distribution(self, batch, "decisions")


def window(config: WindowOptions, allowed: np.ndarray) -> Machine:
    """A transition system that tags the words from left to right."""
    return Tagger(allowed, 3, config.lookahead, config.history)


def predict_tags(
    system: System[TransitionOptions, Tagging | Deletion, GlobalTransitions], batch: Sentences
) -> Tagged:
    taggings, shares = system.model.decisions(batch).beam_search(system.config.beam_size)
    return from_beam(taggings, shares.exp(), len(system.task.tags))


def schedule(
    system: System[TransitionOptions, Task, GlobalTransitions], labeled: Examples, _: Examples
) -> Schedule:
    config, model = system.config, system.model
    streams = [Stream(labeled, config.batch_size)]
    groups = {"local": Group(model, config.learning_rate)}
    if config.normalization == "local":
        return Schedule(
            groups, [Phase("local", FromPrior(), streams, Budget(steps=500, epochs=40))]
        )
    groups["global"] = Group(model, config.global_rate)
    local = Surrogate("decisions", partial(Decisions.local_loss, penalty=_NORMALISER_PENALTY))
    resume = config.early_update == "resume"
    early = Surrogate("decisions", partial(Decisions.early_loss, resume=resume))
    first, second = Budget(steps=250, epochs=20), Budget(500, 40, time=config.global_time)
    phases = [
        Phase("local", local, streams, first, ["local"], ends_on_average=True),
        Phase("global", early, streams, second, ["global"]),
    ]
    return Schedule(groups, phases)
