import math
import re
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import product

import pyro
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ..data import InputError
from ..networks.layers import evaluating
from ..tasks import Example
from . import parallel
from .optimizers import clip, needs_closure, optimizer_of
from .schedule import Group, Phase, Schedule, Stream, TrainingOptions
from .seeding import seeded
from .sharing import Shared, shared_by
from .traces import Batch
from .watch import NonFiniteLoss, Watch


class Updater:
    """Owns the optimisers and makes updates. For speed, only a phase's first is validated.

    :param objectives: the objectives of all phases, whose baselines may have parameters.
    :param failure: builds the error to raise, given the name of the non-finite quantity.
    """

    def __init__(
        self,
        programs: nn.ModuleDict,
        objectives: nn.ModuleList,
        schedule: Schedule,
        options: TrainingOptions,
        collate: Callable[[Sequence[Example]], Batch],
        failure: Callable[[str], NonFiniteLoss],
    ) -> None:
        self.programs, self.groups, self.options = programs, schedule.groups, options
        self.collate, self.failure = collate, failure
        self.optimizers = {name: optimizer_of(group) for name, group in self.groups.items()}
        for phase, (name, group) in product(schedule.phases, self.groups.items()):
            if phase.optimizer is not None:
                self.optimizers[_own(phase, name)] = optimizer_of(group, phase.optimizer)
        if baselines := list(objectives.parameters()):
            self.optimizers["objective"] = optimizer_of(Group(baselines, options.learning_rate))
        self.parameters = [*programs.parameters(), *baselines]
        self.synchronized = parallel.Synchronized(programs, objectives)
        self.validated = False  # whether this phase has had its first update
        self.plates: set[str] = set()  # of the examples, if this phase has global sites too
        self.passes: list[int] = []  # the batches in a pass over each of its streams

    def update(self, phase: Phase, batches: list[list[Example]], step: int) -> float:
        """Make one update from a batch of each stream, and return the loss."""
        for part in phase.frozen:
            part.eval()
        groups = self.groups if phase.groups is None else phase.groups
        names = [*(_own(phase, name) for name in groups), "objective"]
        optimizers = [self.optimizers[name] for name in names if name in self.optimizers]
        searching = list(filter(needs_closure, optimizers))
        if not self.validated:
            self.start(phase, batches)
        # A line search needs the same random draws at every evaluation, and unclipped gradients.
        seed = int(torch.randint(2**31, ())) if searching else 0
        loss = partial(self._loss, phase, batches, step)
        values, most = [], math.inf if searching else self.options.clip_norm

        def evaluate() -> float:
            with seeded(seed, self.options.device) if searching else nullcontext():
                values.append(self._backward(loss, phase, optimizers, most))
            return values[-1]

        if plain := [x for x in optimizers if x not in searching]:
            evaluate()
        with torch.sparse.check_sparse_tensor_invariants(False):  # Torch warns if this is unset.
            for optimizer in plain:
                optimizer.step()
        for optimizer in searching:
            optimizer.step(evaluate)
        return values[0] if values else evaluate()

    def _backward(
        self, compute: Callable[[], Tensor], phase: Phase, optimizers: list[Optimizer], most: float
    ) -> float:
        """Backpropagate, clip the gradients to the norm ``most``, and return the loss."""
        for parameter in self.parameters:
            parameter.grad = None
        try:
            with (
                Watch() as watch,
                warnings.catch_warnings(),
                pyro.validation_enabled(not self.validated),
            ):
                warnings.filterwarnings("ignore", "Encountered (NaN|.inf)")
                loss = self.synchronized(compute)
        except NonFiniteLoss:
            raise self.failure(self._cause(watch)) from None
        except InputError:
            raise
        except (RuntimeError, ValueError) as error:  # A draw from NaN fails before there is a loss.
            if watch.culprit() is not None:
                raise self.failure(self._cause(watch)) from None
            if self.validated or not isinstance(error, ValueError):
                raise
            raise _cannot_start(phase, error) from error
        self.validated = True
        loss.backward()
        self.synchronized.share_buffers()
        value = parallel.summed(loss.item()) / parallel.size()
        if not (clip(optimizers, most).isfinite() and math.isfinite(value)):
            raise self.failure(self._cause(watch))
        return value

    def _loss(self, phase: Phase, batches: list[list[Example]], step: int) -> Tensor:
        model, guide = self.programs["model"], self.programs["guide"]
        objective, terms = phase.objective, []
        total = sum(stream.weight * len(stream.examples) for stream in phase.streams)
        for stream, rows, count in zip(phase.streams, batches, self.passes, strict=True):
            own = parallel.share(rows)  # A process that is left with none still takes part.
            weight = stream.weight * parallel.size() / len(rows)
            shared: AbstractContextManager[object] = nullcontext()
            if self.plates:  # Over a pass, each example counts once, whatever its batch's size.
                weight = stream.weight * parallel.size() * count / total
                share = len(own or rows) / len(rows) * len(stream.examples) / (count * total)
                shared = Shared(self.plates, share)
            batch = stream.augment(self.collate(own or rows))
            with shared:
                terms.append(weight * bool(own) * objective(model, guide, batch, step))
        first, *rest = [*terms, objective.penalty()] if objective.penalty else terms
        return sum(rest, first)

    def start(self, phase: Phase, batches: list[list[Example]]) -> None:
        """Check the programs and find global sites, leaving buffers and random state unchanged."""

        def check(stream: Stream, rows: list[Example]) -> None:
            batch = stream.augment(self.collate(rows))
            phase.objective.check(self.programs["model"], self.programs["guide"], batch)

        self.plates, self.passes = set(), [len(stream.sizes()) for stream in phase.streams]
        try:
            with (
                evaluating(self.programs),
                seeded(0, self.options.device),
                pyro.validation_enabled(),
                warnings.catch_warnings(),
            ):
                warnings.filterwarnings("ignore", "Encountered (NaN|.inf)")
                for stream, rows in zip(phase.streams, batches, strict=True):
                    self.plates |= shared_by(partial(check, stream), rows, self.parameters)
        except InputError:
            raise
        except (ValueError, NotImplementedError) as error:
            raise _cannot_start(phase, error) from error

    def _cause(self, watch: Watch) -> str:
        if site := watch.culprit():
            return f"The log-probability at the site {site!r}"
        named = self.programs.named_parameters()
        wrong = (name for name, p in named if p.grad is not None and not p.grad.isfinite().all())
        return f"The gradient of {next(wrong, 'the loss')}"


def _own(phase: Phase, group: str) -> str:
    """Return the key of a group's optimiser. Phases that use the default Adam share it."""
    return group if phase.optimizer is None else f"{group} in {phase.name}"


def _cannot_start(phase: Phase, error: Exception) -> InputError:
    fault = re.split("Trace Shapes|, but found invalid", str(error))[0].strip()
    return InputError(f"The phase {phase.name!r} cannot start. {fault}")
