import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Protocol

import torch
from torch import Tensor, nn

from ..tasks import Example
from . import parallel

_WINDOW = 15
_MOST_TIME = 1 / 3  # of a time limit, for aggressive steps


class Update(Protocol):
    def __call__(self, groups: Sequence[str] | None = None, extra: bool = False) -> float:
        """Update ``groups``, or all groups by default, and return the loss per token.

        A step makes one update on its own batch, and any number on ``extra`` random batches.
        """


@dataclass(frozen=True)
class Step:
    """The state of training, and the updates that a strategy can ask the trainer for."""

    number: int
    update: Update
    held_out: Sequence[Example]  # the development examples, if any
    time_used: float  # the share of the phase's time; 0 without a limit
    solve: Callable[[Callable[[], float]], None]  # in place of `update`; see `Solved`


class Strategy(nn.Module):
    """Chooses what each step updates. This base class updates all groups jointly.

    A subclass overrides ``forward``, and keeps its state in buffers so that checkpoints save it.
    """

    def forward(self, step: Step) -> None:
        step.update()

    def figures(self) -> dict[str, float]:
        """Return statistics to record in the training history."""
        return {}

    def delay(self) -> float:
        """Return the fraction of the phase's time limit that annealing should not count."""
        return 0.0


class Alternating(Strategy):
    """Updates one of the ``groups`` at a time, moving to the next every ``interval`` steps."""

    def __init__(self, groups: Sequence[str], interval: int) -> None:
        super().__init__()
        self.groups, self.interval = groups, interval

    def forward(self, step: Step) -> None:
        step.update([self.groups[step.number // self.interval % len(self.groups)]])


class Periodic(Strategy):
    """Updates all groups, and calls ``action``, such as an M-step, every ``interval`` steps."""

    def __init__(self, action: Callable[[], None], interval: int) -> None:
        super().__init__()
        self.action, self.interval = action, interval

    def forward(self, step: Step) -> None:
        if step.number % self.interval == 0:
            self.action()
        step.update()


class Solved(Strategy):
    """Each step calls ``solve``, which sets the weights itself, as EM does, and returns the loss.

    :param state: a module with any other state that checkpoints should save.
    :param figures: returns statistics to record in the training history.
    """

    def __init__(
        self,
        solve: Callable[[], float],
        state: nn.Module | None = None,
        figures: Callable[[], dict[str, float]] = dict,
    ) -> None:
        super().__init__()
        self.solve, self.state, self._figures = solve, state, figures

    def forward(self, step: Step) -> None:
        step.solve(self.solve)

    def figures(self) -> dict[str, float]:
        return self._figures()


class Aggressive(Strategy):
    """Trains the group "guide" to convergence before each update of "model" (He et al., 2019).

    The inner loop stops after ``most`` updates, or when the mean loss of 15 updates exceeds that of
    the previous 15. Every ``interval`` steps, ``information`` measures the mutual information of
    code and text on the development examples. Training switches permanently to joint updates when
    that first falls, or when a third of the time limit is spent.
    """

    active: Tensor
    peak: Tensor
    outer: Tensor
    inner: Tensor
    spent: Tensor

    def __init__(
        self, information: Callable[[Sequence[Example]], float], interval: int, most: int = 99
    ) -> None:
        super().__init__()
        self.information, self.interval, self.most = information, interval, most
        self.register_buffer("active", torch.tensor(True))
        self.register_buffer("peak", torch.tensor(-math.inf, dtype=torch.float64))
        self.register_buffer("outer", torch.tensor(0))
        self.register_buffer("inner", torch.tensor(0))
        self.register_buffer("spent", torch.tensor(0.0))

    def forward(self, step: Step) -> None:
        if not self.active:
            step.update()
            return
        self.spent.fill_(min(step.time_used, _MOST_TIME))
        losses: list[float] = []
        while len(losses) < self.most and not _rose(losses):
            losses.append(step.update(["guide"], extra=True))
        step.update(["model"])
        self.outer += 1
        self.inner += len(losses)
        if self.outer % self.interval == 0:
            information = parallel.agreed(self.information(step.held_out))
            self.active.fill_(information >= self.peak.item())
            self.peak.clamp_(min=information)
        if step.time_used >= _MOST_TIME:
            self.active.fill_(False)

    def figures(self) -> dict[str, float]:
        return {"aggressive_steps": self.outer.item(), "guide_updates": self.inner.item()}

    def delay(self) -> float:
        return self.spent.item()


def _rose(losses: Sequence[float]) -> bool:
    if len(losses) % _WINDOW or len(losses) < 2 * _WINDOW:
        return False
    return fmean(losses[-_WINDOW:]) > fmean(losses[-2 * _WINDOW : -_WINDOW])
