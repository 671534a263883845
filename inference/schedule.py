"""What the trainer is to do, as data."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, islice
from typing import Any

import numpy as np
from pyro import poutine
from torch import Tensor, nn

from ..data.options import Count, Natural, Options, Passes, Positive, Rate
from ..tasks import Example
from .kl import Program
from .objectives import Objective
from .strategies import Strategy

_PADDED_TOKENS_PER_ROW = 512  # Batches of longer texts have fewer rows, which bounds memory.


@dataclass(frozen=True, kw_only=True)
class TrainingOptions(Options):
    seed: Natural = 0  # the same seed, data and thread count give the same run
    epochs: Passes | None = None  # passes over the data; by default the model chooses
    batch_size: Count = 32  # examples in a batch
    max_minutes: Positive | None = None  # stop after this long, with the best model so far
    device: str = "cpu"  # a torch device
    learning_rate: Positive = 0.002  # of Adam
    clip_norm: Positive = 5.0  # limit on the joint norm of all gradients
    average: Rate = 0.0  # the saved weights are a running average that decays at this rate
    patience: Count = 5  # stop after this many epochs without a better development score


@dataclass(frozen=True)
class Stream:
    """Examples that give a batch to every update. Their mean loss counts ``weight`` times."""

    examples: Sequence[Example]
    batch_size: int
    weight: float = 1.0
    bucketed: bool = True  # Where nothing is padded, wholly random batches are less skewed.

    def sizes(self) -> list[int]:
        """The sizes of a pass's batches, from its shortest examples to its longest."""
        if self.bucketed:
            return batch_sizes(sorted(map(len, self.examples)), self.batch_size)
        number = math.ceil(len(self.examples) / self.batch_size)
        return [len(self.examples[i::number]) for i in range(number)]

    def batches(self, seed: Sequence[int], start: int = 0) -> Iterator[list[Example]]:
        """Endless batches of like length, from number ``start``. The seed alone fixes them."""
        lengths = np.array([1 + self.bucketed * len(example) for example in self.examples])
        cuts = np.cumsum(self.sizes())
        first, skip = divmod(start, len(cuts))
        for number in count(first):
            random = np.random.default_rng([*seed, number])
            order = np.argsort(lengths * random.uniform(0.8, 1.2, len(lengths)))
            batches = np.split(order, cuts[:-1])
            for index in islice(random.permutation(len(batches)), skip, None):
                yield [self.examples[i] for i in batches[index]]
            skip = 0


def batch_sizes(lengths: Sequence[int], batch_size: int) -> list[int]:
    """Cut ascending ``lengths`` into batches."""
    sizes: list[int] = []
    for length in lengths:
        room = min(batch_size, batch_size * _PADDED_TOKENS_PER_ROW // max(length, 1))
        if sizes and sizes[-1] < room:
            sizes[-1] += 1
        else:
            sizes.append(1)
    return sizes


def in_batches(examples: Sequence[Example], batch_size: int) -> Iterator[list[int]]:
    """The examples' numbers, in batches from the shortest examples to the longest."""
    order = sorted(range(len(examples)), key=lambda i: len(examples[i]))
    remaining = iter(order)
    for size in batch_sizes([len(examples[i]) for i in order], batch_size):
        yield list(islice(remaining, size))


@dataclass(frozen=True)
class Group:
    """Parameters that have one optimiser."""

    parameters: Sequence[nn.Parameter]
    learning_rate: float
    momentum: float = 0.9  # the decay of Adam's first moment


@dataclass(frozen=True)
class Phase:
    name: str
    objective: Objective
    streams: Sequence[Stream]
    epochs: int  # An epoch is a pass over the stream that has most batches.
    groups: Sequence[str] | None = None  # the groups that it updates; all by default
    time_share: float = 1.0  # its part of --max-minutes, relative to the other phases'
    penalty: Callable[[], Tensor] | None = None  # on the weights, added to each update's loss
    handler: Callable[[Program], Program] | None = None  # a Pyro handler for model and guide
    model: Program | None = None  # stands in for the model, as to pre-train one part of it
    frozen: Sequence[nn.Module] = ()  # parts that have neither dropout nor gradients in it
    # Maps each stream's examples as the phase starts or resumes, as to add a frozen part's output.
    prepare: Callable[[Sequence[Example]], Sequence[Example]] | None = None
    ends_on_average: bool = False  # The next phase starts from the averaged weights.
    augment: Callable[[Any], Any] | None = None  # maps each batch, for model and guide alike
    strategy: Strategy | None = None  # chooses the groups step by step
    # The steps that its annealing takes. Patience counts from their end. Under --max-minutes, the
    # objective is hurried through them if they would take over three quarters of the phase's time.
    settling: int = 0


@dataclass(frozen=True)
class Schedule:
    """Phases run in order. The last stops early, and picks the model, on development data."""

    groups: Mapping[str, Group]
    phases: Sequence[Phase]


def hold(site: str, value: Tensor) -> Callable[[Program], Program]:
    """A phase's handler that fixes a latent's value and leaves its site out of the loss."""
    return lambda program: poutine.block(poutine.condition(program, {site: value}), hide=[site])


def epoch_steps(streams: Sequence[Stream]) -> int:
    return max(len(stream.sizes()) for stream in streams)


def epochs_for(streams: Sequence[Stream], steps: int, least: int = 1) -> int:
    """Enough epochs for ``steps`` updates, so that small corpora are not undertrained."""
    return max(math.ceil(steps / epoch_steps(streams)), least)
