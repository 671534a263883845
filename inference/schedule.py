"""What the trainer is to do, as data."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from itertools import count, islice
from typing import Any

import numpy as np
from pyro import poutine
from torch import Tensor, nn
from torch.optim import Optimizer

from ..data.options import Count, OnResume, Passes, Positive, Rate
from ..tasks import Example, TaskOptions
from ..tasks.base import Examples
from .objectives import Objective
from .strategies import Strategy
from .traces import Program

_PADDED_TOKENS_PER_ROW = 512  # Batches of longer texts have fewer rows, which bounds memory.


@dataclass(frozen=True, kw_only=True)
class TrainingOptions(TaskOptions):
    """What every model's config extends, beside its task's options."""

    epochs: OnResume[Passes | None] = None  # passes over the data; by default the model chooses
    batch_size: Count = 32  # examples in a batch
    max_minutes: OnResume[Positive | None] = None  # stop after this long, with the best so far
    learning_rate: OnResume[Positive] = 0.002  # of the optimiser, which is usually Adam
    clip_norm: Positive = 5.0  # limit on the joint norm of all gradients
    average: Rate = 0.0  # the saved weights are a running average that decays at this rate
    patience: OnResume[Count] = 5  # stop after this many epochs without a better development score


@dataclass(frozen=True)
class Stream:
    """Examples that give a batch to every update. Their mean loss counts ``weight`` times.

    If the programs have global sites, each example of each stream counts that many times instead,
    and those sites once.
    """

    examples: Sequence[Example]
    batch_size: int
    weight: float = 1.0
    bucketed: bool = True  # Where nothing is padded, wholly random batches are less skewed.
    # Maps the examples as a phase starts or resumes, as to add a frozen part's output.
    prepare: Callable[[Examples], Sequence[Example]] = lambda examples: examples
    augment: Callable[[Any], Sized] = lambda batch: batch  # maps each batch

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


class Group:
    """Parameters that have one optimiser, or the module that holds them.

    :param momentum: the decay of Adam's first moment.
    """

    def __init__(
        self,
        parameters: nn.Module | Iterable[nn.Parameter],
        learning_rate: float,
        momentum: float = 0.9,
    ) -> None:
        if isinstance(parameters, nn.Module):
            parameters = parameters.parameters()
        self.parameters = list(parameters)
        self.learning_rate, self.momentum = learning_rate, momentum


@dataclass(frozen=True)
class Budget:
    """How long a phase runs. An epoch is a pass over the stream that has most batches.

    :param steps: the fewest updates, so that a small corpus is not undertrained.
    :param epochs: the fewest epochs.
    :param most_steps: a large corpus gets fewer epochs than that, to stay near this.
    :param time: its part of ``--max-minutes``, relative to the other phases'.
    :param warm_up: ``--epochs`` can only shorten it. Any other phase takes that many.
    """

    steps: int = 0
    epochs: int = 1
    most_steps: int | None = None
    time: float = 1.0
    warm_up: bool = False

    def resolve(self, per_epoch: int, asked: int | None) -> int:
        """The epochs to run, where each has ``per_epoch`` updates and ``asked`` is ``--epochs``."""
        epochs = max(math.ceil(self.steps / per_epoch), self.epochs)
        if self.most_steps is not None:
            epochs = min(epochs, math.ceil(self.most_steps / per_epoch))
        if asked is None:
            return epochs
        return min(epochs, asked) if self.warm_up else asked


@dataclass(frozen=True)
class Phase:
    """An objective over streams of examples, for a budget.

    :param groups: the names of those that it updates; all by default.
    :param frozen: parts that have neither dropout nor gradients in it.
    :param strategy: chooses the groups step by step.
    :param ends_on_average: the next phase starts from the averaged weights.
    :param optimizer: a class of torch's, or a ``partial`` of one, in place of Adam. Each group gets
        one, with the group's rate unless ``lr`` is given. A function of the parameters serves too.
    """

    name: str
    objective: Objective
    streams: Sequence[Stream]
    budget: Budget
    groups: Sequence[str] | None = None
    frozen: Sequence[nn.Module] = ()
    strategy: Strategy | None = None
    ends_on_average: bool = False
    optimizer: Callable[..., Optimizer] | None = None


@dataclass(frozen=True)
class Schedule:
    """Phases run in order. The last stops early, and picks the model, on development data."""

    groups: Mapping[str, Group]
    phases: Sequence[Phase]


def hold(site: str, value: Tensor) -> Callable[[Program], Program]:
    """An objective's handler that fixes a latent's value and leaves its site out of the loss."""
    return lambda program: poutine.block(poutine.condition(program, {site: value}), hide=[site])


def epoch_steps(streams: Sequence[Stream]) -> int:
    return max(len(stream.sizes()) for stream in streams)
