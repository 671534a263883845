import logging
import math
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pyro
import torch
from torch import nn
from tqdm.auto import tqdm

from ..tasks import Example
from . import checkpoint as saved
from . import parallel
from .checkpoint import Checkpoint, Progress, Tensors
from .schedule import Phase, Schedule, TrainingOptions, epoch_steps
from .seeding import reseed
from .strategies import Step, Strategy
from .traces import Batch
from .updates import Updater
from .watch import NonFiniteLoss

_SAVE_SECONDS = 60  # between checkpoints within an epoch
_EPOCH_SAVE_SECONDS = 5  # Epochs that end sooner after a checkpoint make none.
_PATIENT_STEPS = 300  # A few epochs of a tiny corpus are too few updates to judge by.
_CHECKED_ROWS = 2  # the rows used to check the programs, since a batch may be the whole corpus
_VAST = 1e5  # A weight past this has diverged.
_SETTLED_BY = 0.75  # annealing ends by this share of a phase's time, after its strategy's delay
_CUT_SHORT = (
    "--max-minutes ended the phase %r after %d of its %d updates, before one pass over the data. "
    "For a better model, train again with more time."
)
_log = logging.getLogger(__name__)
Batches = list[Iterator[list[Example]]]  # for each stream


class Trainer:
    """Runs a schedule on ``programs``, which holds a "model" and a "guide".

    Under ``torchrun``, each process takes a share of every batch and uses rank 0's time and scores.

    :param collate: makes a batch from examples.
    :param validate: returns a score to maximise and a dictionary of metrics to record.
    :param save: receives each checkpoint and the weights of the best model so far.
    :param started: the ``time.monotonic()`` from which ``max_minutes`` counts.
    :param held_out: the development examples, for strategies that use them.
    """

    def __init__(
        self,
        programs: nn.ModuleDict,
        schedule: Schedule,
        options: TrainingOptions,
        collate: Callable[[Sequence[Example]], Batch],
        validate: Callable[[], tuple[float, dict[str, float]]] | None = None,
        save: Callable[[Checkpoint, Tensors], None] | None = None,
        started: float | None = None,
        quiet: bool = False,
        held_out: Sequence[Example] = (),
    ) -> None:
        self.programs, self.phases, self.options = programs, schedule.phases, options
        self.collate, self.validate, self.save, self.quiet = collate, validate, save, quiet
        self.started = time.monotonic() if started is None else started
        self.per_epoch = [epoch_steps(phase.streams) for phase in self.phases]
        sizes = list(zip(self.phases, self.per_epoch, strict=True))
        self.epochs = [phase.budget.resolve(steps, options.epochs) for phase, steps in sizes]
        # Each phase's annealing steps, after which patience counts. A time limit may shorten them.
        self.settling = [
            phase.objective.plan(steps * epochs)
            for (phase, steps), epochs in zip(sizes, self.epochs, strict=True)
        ]
        self.objectives = nn.ModuleList(p.objective for p in self.phases).to(options.device)
        self.strategies = [p.strategy or Strategy() for p in self.phases]
        self.groups, self.held_out = schedule.groups, held_out
        self.updater = Updater(programs, self.objectives, schedule, options, collate, self._failure)
        self.weights = saved.weights_of(programs)
        self.averaged = saved.copied(self.weights) if options.average else self.weights
        self.best: Tensors = {}
        self.moving: list[tuple[torch.Tensor, torch.Tensor]] = []  # averages, and their weights
        self.progress, self.interrupted, self._signalled = Progress(), False, False
        self.warns = not parallel.rank()  # of a phase that a time limit cuts short
        self.saved_at, self.scoring_seconds = -math.inf, 0.0

    def fit(self) -> None:
        """Train, and leave the best weights in place. After Ctrl-C, ``interrupted`` is true."""
        with self._deferred_interrupt(), pyro.validation_enabled(False):
            while True:
                phase = self.phases[self.progress.phase]
                with _without_gradients(nn.ModuleList(phase.frozen).parameters()):
                    self._run(phase)
                if self.interrupted or self._in_last_phase:
                    break
                if phase.ends_on_average:
                    saved.assign(self.weights, self.averaged)
                self.progress.phase += 1
                self.progress.step = self.progress.scored_step = self.progress.extra_updates = 0
            self._save()
            saved.assign(self.weights, self.best or self.averaged)
        self.programs.eval()

    def restore(self, checkpoint: Checkpoint) -> None:
        """Resume from a checkpoint. If the schedule has changed, restore only the weights."""
        state = {
            "objectives": saved.weights_of(self.objectives),
            "strategies": self._strategy_state,
        }
        if not checkpoint.fits(
            [phase.name for phase in self.phases], state, self.updater.optimizers
        ):
            _log.warning(
                "The model's schedule has changed since this checkpoint was saved. It starts "
                "again, from the saved weights."
            )
            for weights in self.weights, self.averaged:
                saved.assign(weights, checkpoint.sections["weights"])
            return
        self.progress, sections = checkpoint.progress, checkpoint.sections
        self.started -= self.progress.seconds
        saved.assign(self.averaged, sections.get("averaged", sections["weights"]))
        saved.assign(self.weights, sections["weights"])
        saved.assign(saved.weights_of(self.objectives), sections.get("objectives", {}))
        saved.assign(self._strategy_state, sections.get("strategies", {}))
        self.best = saved.copied(sections.get("best", {}))
        for name, optimizer in self.updater.optimizers.items():
            saved.restore_optimizer(optimizer, sections.get(f"adam-{name}", {}))
        torch.set_rng_state(sections["random"]["cpu"])

    @property
    def _in_last_phase(self) -> bool:
        return self.progress.phase == len(self.phases) - 1

    @property
    def _strategy_state(self) -> Tensors:
        return saved.weights_of(nn.ModuleList(self.strategies))

    def _run(self, phase: Phase) -> None:
        progress, per_epoch = self.progress, self.per_epoch[self.progress.phase]
        streams = [replace(s, examples=s.prepare(s.examples)) for s in phase.streams]
        seed = self.options.seed, progress.phase
        own = [s.batches((*seed, n), progress.step) for n, s in enumerate(streams)]
        extra = [s.batches((*seed, n), progress.extra_updates) for n, s in enumerate(streams, 100)]
        total, self.updater.validated = self.epochs[progress.phase] * per_epoch, False
        self.programs.train()
        self._settle(phase)
        with tqdm(
            desc=phase.name, total=total, initial=progress.step, disable=self.quiet, mininterval=1
        ) as bar:
            while progress.step < total and not (self.interrupted or self._stale(per_epoch)):
                if progress.step and self._time_used() >= 1:
                    if progress.step < per_epoch and self.warns:
                        _log.warning(_CUT_SHORT, phase.name, progress.step, total)
                    break
                self._step(phase, own, extra)
                self.interrupted |= parallel.summed(self._signalled) > 0
                bar.update()
                if ended := progress.step % per_epoch == 0:
                    bar.set_postfix(self._record(phase, per_epoch), refresh=False)
                if self.save and parallel.agreed(self._checkpoint_due(ended)):
                    self._save()
            if progress.step > progress.scored_step and not self.interrupted:
                self._record(phase, per_epoch)

    def _settle(self, phase: Phase) -> None:
        """List the weights to average at each step. Frozen weights are copied once instead."""
        still = {x.data_ptr() for part in phase.frozen for x in saved.weights_of(part).values()}
        self.moving = []
        for name, weight in self.weights.items():
            if weight.data_ptr() in still:
                self.averaged[name].copy_(weight)
            else:
                self.moving.append((self.averaged[name], weight))

    def _checkpoint_due(self, epoch_ended: bool) -> bool:
        if epoch_ended:
            return time.monotonic() - self.saved_at > _EPOCH_SAVE_SECONDS
        return time.monotonic() - max(self.saved_at, self.started) > _SAVE_SECONDS

    def _stale(self, per_epoch: int) -> bool:
        since = max(self.progress.best_step, self.settling[self.progress.phase])
        waited = self.progress.scored_step - since
        return bool(self.best) and waited >= max(self.options.patience * per_epoch, _PATIENT_STEPS)

    def _time_used(self) -> float:
        """The share of the current phase's time that is spent; 0 if there is no limit."""
        if self.options.max_minutes is None:
            return 0.0
        shares, number = [phase.budget.time for phase in self.phases], self.progress.phase
        spent = time.monotonic() - self.started + self.scoring_seconds
        spent *= sum(shares) / (60 * self.options.max_minutes)
        return parallel.agreed(max(spent - sum(shares[:number]), 0.0) / shares[number])

    def _step(self, phase: Phase, own: Batches, others: Batches) -> None:
        progress = self.progress

        def update(groups: Sequence[str] | None = None, extra: bool = False) -> float:
            batches = [next(stream) for stream in (others if extra else own)]
            resting = [g for name, g in self.groups.items() if groups and name not in groups]
            with _without_gradients(p for group in resting for p in group.parameters):
                loss = self._update(replace(phase, groups=groups) if groups else phase, batches)
            if extra:
                progress.extra_updates += 1
            else:
                progress.losses += loss
            return loss * len(batches[0]) / max(sum(e.size for e in batches[0]), 1)

        def solve(solution: Callable[[], float]) -> None:
            if not self.updater.validated:
                self.updater.start(phase, [rows[:_CHECKED_ROWS] for rows in map(next, own)])
            with torch.no_grad():
                loss, self.updater.validated = solution(), True
            if not math.isfinite(loss):
                raise self._failure("The loss")
            progress.losses += loss

        if parallel.size() > 1 or self.options.device != "cpu":  # Not in checkpoints: these RNGs.
            place = self.options.seed, progress.phase, progress.step, parallel.rank()
            reseed(int(np.random.SeedSequence(place).generate_state(1)[0]), self.options.device)
        strategy = self.strategies[progress.phase]
        strategy(Step(progress.step, update, self.held_out, self._time_used(), solve))
        if not progress.step:  # Adam's first update moves each weight by its whole rate.
            self._check_weights()
        if self.options.average:  # Early on, the average forgets faster.
            rate = max(1 - self.options.average, 9 / (9 + progress.step))
            for average, weight in self.moving:
                if weight.is_floating_point():
                    average.lerp_(weight, rate)
                else:
                    average.copy_(weight)
        progress.step += 1

    def _update(self, phase: Phase, batches: list[list[Example]]) -> float:
        step = self.progress.step
        if step < (settling := self.settling[self.progress.phase]):
            delay = self.strategies[self.progress.phase].delay()
            used = (self._time_used() - delay) / (1 - delay)
            step = max(step, int(settling * used / _SETTLED_BY))
        return self.updater.update(phase, batches, step)

    def _failure(self, what: str, fault: str = "is not finite") -> NonFiniteLoss:
        kept = " The last good checkpoint is kept." if self.saved_at > -math.inf else ""
        return NonFiniteLoss(
            f"{what} {fault}, at update {self.progress.step + 1} of the phase "
            f"{self.phases[self.progress.phase].name!r}.{kept} Try a lower --learning-rate."
        )

    def _record(self, phase: Phase, per_epoch: int) -> dict[str, float]:
        progress = self.progress
        figures = {"loss": progress.losses / (progress.step - progress.scored_step)}
        progress.losses, progress.scored_step = 0.0, progress.step
        figures |= self.strategies[progress.phase].figures()
        if self.validate is not None and self._in_last_phase:
            began, current = time.monotonic(), saved.copied(self.weights)
            saved.assign(self.weights, self.averaged)
            score, measured = self.validate()
            score = parallel.agreed(score)
            if progress.best_score is None or score >= progress.best_score:
                self.best = saved.copied(self.weights)  # On a tie, the later weights win.
                if score != progress.best_score:
                    progress.best_score, progress.best_step = score, progress.step
            saved.assign(self.weights, current)
            figures |= {f"dev_{name}": value for name, value in measured.items()}
            self.scoring_seconds = time.monotonic() - began
        place = {"phase": phase.name, "epoch": progress.step / per_epoch, "step": progress.step}
        progress.history.append({**place, "seconds": time.monotonic() - self.started, **figures})
        return figures

    def _check_weights(self) -> None:
        """Raise if a weight is not finite, or so large that prediction would overflow."""
        sound = all(weight.isfinite().all() for weight in self.weights.values())
        if not sound or any((p.abs() > _VAST).any() for p in self.programs.parameters()):
            raise self._failure("A weight", "has overflowed")

    def _save(self) -> None:
        self._check_weights()
        if self.save is None:
            return
        self.progress.seconds = time.monotonic() - self.started
        sections = {
            "weights": self.weights,
            "averaged": self.averaged if self.options.average else {},
            "best": self.best,
            "objectives": saved.weights_of(self.objectives),
            "strategies": self._strategy_state,
            "random": {"cpu": torch.get_rng_state()},
            **{
                f"adam-{name}": saved.optimizer_state(o)
                for name, o in self.updater.optimizers.items()
            },
        }
        self.save(Checkpoint(self.progress, sections), self.best or self.averaged)
        self.saved_at = time.monotonic()

    @contextmanager
    def _deferred_interrupt(self) -> Iterator[None]:
        """The first Ctrl-C lets the current update finish; a second one acts at once."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return

        def note(*_: object) -> None:
            self._signalled = True
            signal.signal(signal.SIGINT, previous)

        previous = signal.signal(signal.SIGINT, note)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, previous)


@contextmanager
def _without_gradients(frozen: Iterable[nn.Parameter]) -> Iterator[None]:
    parameters = [p for p in frozen if p.requires_grad]
    for parameter in parameters:
        parameter.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in parameters:
            parameter.requires_grad_(True)
