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
    """The training options. Every model's config extends these and its task's options."""

    epochs: OnResume[Passes | None] = None  # passes over the data; by default the model chooses
    batch_size: Count = 32  # examples in a batch
    max_minutes: OnResume[Positive | None] = None  # stop after this long, with the best so far
    learning_rate: OnResume[Positive] = 0.002  # of the optimiser, which is usually Adam
    clip_norm: Positive = 5.0  # limit on the joint norm of all gradients
    average: Rate = 0.0  # the saved weights are a running average that decays at this rate
    patience: OnResume[Count] = 5  # stop after this many epochs without a better development score


@dataclass(frozen=True)
class Stream:
    """A set of examples that supplies one batch to every update.

    The batch's mean loss is multiplied by ``weight``. If the model has global sites, each example
    counts ``weight`` times instead, and the global sites count once.
    """

    examples: Sequence[Example]
    batch_size: int
    weight: float = 1.0
    bucketed: bool = True  # batches examples of similar length, at some cost in randomness
    # Applied when a phase starts or resumes, for example to cache a frozen module's output.
    prepare: Callable[[Examples], Sequence[Example]] = lambda examples: examples
    augment: Callable[[Any], Sized] = lambda batch: batch  # maps each batch

    def sizes(self) -> list[int]:
        """Return the batch sizes of one epoch, from the shortest examples to the longest."""
        if self.bucketed:
            return batch_sizes(sorted(map(len, self.examples)), self.batch_size)
        number = math.ceil(len(self.examples) / self.batch_size)
        return [len(self.examples[i::number]) for i in range(number)]

    def batches(self, seed: Sequence[int], start: int = 0) -> Iterator[list[Example]]:
        """Yield batches forever, beginning at batch ``start``. They depend only on ``seed``."""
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
    """Return the sizes of the batches into which the ascending ``lengths`` are split."""
    sizes: list[int] = []
    for length in lengths:
        room = min(batch_size, batch_size * _PADDED_TOKENS_PER_ROW // max(length, 1))
        if sizes and sizes[-1] < room:
            sizes[-1] += 1
        else:
            sizes.append(1)
    return sizes


def in_batches(examples: Sequence[Example], batch_size: int) -> Iterator[list[int]]:
    """Yield batches of indices, from the shortest examples to the longest."""
    order = sorted(range(len(examples)), key=lambda i: len(examples[i]))
    remaining = iter(order)
    for size in batch_sizes([len(examples[i]) for i in order], batch_size):
        yield list(islice(remaining, size))


class Group:
    """Parameters that share an optimiser, as in ``Group(model, learning_rate=0.002)``.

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
    """How long a phase runs. An epoch is one pass over the stream with the most batches.

    :param steps: the minimum number of updates, so that a small corpus is not undertrained.
    :param epochs: the minimum number of epochs.
    :param most_steps: an approximate cap on updates, which overrides both minimums.
    :param time: the phase's share of ``--max-minutes``, relative to the other phases.
    :param warm_up: if true, ``--epochs`` can only shorten the phase. Otherwise it sets the length.
    """

    steps: int = 0
    epochs: int = 1
    most_steps: int | None = None
    time: float = 1.0
    warm_up: bool = False

    def resolve(self, per_epoch: int, asked: int | None) -> int:
        """Return the number of epochs, given the updates per epoch and ``--epochs``."""
        epochs = max(math.ceil(self.steps / per_epoch), self.epochs)
        if self.most_steps is not None:
            epochs = min(epochs, math.ceil(self.most_steps / per_epoch))
        if asked is None:
            return epochs
        return min(epochs, asked) if self.warm_up else asked


@dataclass(frozen=True)
class Phase:
    """One stage of training, such as ``Phase("elbo", Pathwise(), [Stream(train, 32)], Budget())``.

    :param groups: the names of the parameter groups to update. The default is all of them.
    :param frozen: modules that run without dropout or gradients in this phase.
    :param strategy: chooses which groups each step updates.
    :param ends_on_average: whether the next phase starts from the averaged weights.
    :param optimizer: a torch optimiser class or a ``partial`` of one, in place of Adam. It gets the
        group's learning rate unless ``lr`` is given. A function of the parameters also works.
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
    """Parameter groups and a list of phases. Only the last phase uses early stopping."""

    groups: Mapping[str, Group]
    phases: Sequence[Phase]


def hold(site: str, value: Tensor) -> Callable[[Program], Program]:
    """Return a handler that fixes ``site`` at ``value`` and leaves it out of the loss."""
    return lambda program: poutine.block(poutine.condition(program, {site: value}), hide=[site])


def epoch_steps(streams: Sequence[Stream]) -> int:
    return max(len(stream.sizes()) for stream in streams)
