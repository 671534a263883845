"""The ``Entry`` that declares a model to the commands, the manual and the common tests."""

import copy
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from inspect import get_annotations
from typing import Any, Generic, NamedTuple

from torch import nn
from torch.optim import Optimizer
from typing_extensions import TypeVar

from ..data import InputError
from ..inference import Budget, Group, Objective, Phase, Schedule, Stream, TrainingOptions
from ..inference.schedule import in_batches
from ..tasks import Task
from ..tasks.base import B, Examples
from .abilities import Ability

C = TypeVar("C", bound=TrainingOptions, default=TrainingOptions, covariant=True)
T = TypeVar("T", bound=Task, default=Task, covariant=True)
M = TypeVar("M", bound=nn.Module, default=nn.Module, covariant=True)
G = TypeVar("G", bound=nn.Module, default=nn.Module, covariant=True)
A = TypeVar("A", bound=Ability)


class System(NamedTuple, Generic[C, T, M, G]):
    """An entry's config, fitted task, model and guide: ``System[Config, Task, Model, Guide]``."""

    config: C
    task: T
    model: M
    guide: G


@dataclass(frozen=True)
class Entry(Generic[C, T, B, M, G]):
    """Declares a model to the trainer and the commands. Give an ``objective`` or a ``schedule``.

    :param name: the model's name in commands and run folders.
    :param paper: a citation, or any one line about it.
    :param task: reads the data, makes the batches and scores the predictions.
    :param config: a frozen dataclass that extends ``TrainingOptions`` and the task's options.
    :param build: ``build(config, task)`` returns the model and the guide.
    :param predict: ``predict(system, batch)`` returns the input of the task's ``decode``.
    :param objective: trains all weights in one phase. It may be a function of the system.
    :param budget: how long that phase runs.
    :param optimizer: that phase's optimiser; Adam by default.
    :param schedule: ``schedule(system, labeled, unlabeled)`` returns several phases instead.
    :param estimators: the names that ``pyro-nlp list --json`` shows.
    :param abilities: optional features, such as sampling.
    :param job: a recipe's purpose. A recipe has this instead of a ``paper``.
    :param recipe: the name of the recipe for the same job, which training mentions as it ends.
    :param moved: options that only that recipe has, as a user types them.
    """

    name: str
    paper: str = ""
    _: KW_ONLY
    task: type[Task[Any, B]]
    config: type[C]
    build: Callable[[C, T], tuple[M, G]]
    predict: Callable[[System[C, T, M, G], B], object]
    objective: Objective | Callable[[System[C, T, M, G]], Objective] | None = None
    budget: Budget = Budget(steps=500, epochs=30)
    optimizer: Callable[..., Optimizer] | None = None
    schedule: Callable[[System[C, T, M, G], Examples, Examples], Schedule] | None = None
    estimators: tuple[str, ...] = ()
    abilities: Sequence[Ability[System[C, T, M, G]]] = ()
    job: str = ""
    recipe: str = ""
    moved: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and re.fullmatch(r"\w[\w.-]*", self.name)):
            raise InputError(f"An entry is named {self.name!r}. Use letters, digits, - and _.")
        if (self.objective is None) == (self.schedule is None):
            raise InputError(f"Give the entry {self.name} either an objective or a schedule.")
        if not (isinstance(self.task, type) and issubclass(self.task, Task)):
            raise InputError(f"The task of {self.name} is {self.task!r}. Give a subclass of Task.")
        if not (isinstance(self.config, type) and issubclass(self.config, TrainingOptions)):
            raise InputError(f"Give {self.name} a config that is a subclass of TrainingOptions.")
        _refuse_lost_defaults(self.config)

    def ability(self, kind: type[A]) -> A | None:
        return next((own for own in self.abilities if isinstance(own, kind)), None)

    def refuse_moved(self, typed: str) -> None:
        for option in (option for option in self.moved if f" {option} " in f" {typed} "):
            raise InputError(
                f"{option} has moved to the recipe {self.recipe}, since {self.name} is its paper's "
                f"model alone. Train {self.recipe}, or leave that out."
            )

    def plan(self, system: System[C, T, M, G], labeled: Examples, unlabeled: Examples) -> Schedule:
        """Returns the entry's schedule, or a single phase with its ``objective``."""
        if self.objective is None:
            assert self.schedule is not None
            return self.schedule(system, labeled, unlabeled)
        (config, _, model, guide), given = system, self.objective
        objective = copy.deepcopy(given) if isinstance(given, Objective) else given(system)
        streams = [Stream(part, config.batch_size) for part in (labeled, unlabeled) if part]
        groups = {"all": Group(nn.ModuleList([model, guide]), config.learning_rate)}
        phase = Phase(objective.name, objective, streams, self.budget, optimizer=self.optimizer)
        return Schedule(groups, [phase])


AnyEntry = Entry[Any, Any, Any, Any, Any]


def batches(system: System[C, Task[Any, B]], examples: Examples) -> Iterator[B]:
    """Yields batches, from the shortest examples to the longest."""
    for numbers in in_batches(examples, system.config.batch_size):
        yield system.task.collate([examples[i] for i in numbers])


def _refuse_lost_defaults(config: type[TrainingOptions]) -> None:
    """Rejects an option that Python would ignore, for lack of an annotation or ``@dataclass``."""
    options = {field.name for field in fields(config)}
    for base in config.__mro__:
        annotated = set(get_annotations(base))
        written = annotated | (options & vars(base).keys())
        for name in sorted(
            written - annotated if "__dataclass_fields__" in vars(base) else written
        ):
            raise InputError(
                f"{base.__name__}.{name} would have no effect. Give it a type, as in `{name}: int "
                "= 1`, and put @dataclass(frozen=True, kw_only=True) above the class."
            )
