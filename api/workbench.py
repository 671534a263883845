"""An untrained model and its data, for a training loop of one's own."""

import time
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Generic, cast

from tqdm.auto import tqdm

from ..catalogue import System
from ..catalogue.entry import C, Entry, G, M, T
from ..data import InputError, find_corpus
from ..data.options import Passes, checked, within_limits
from ..inference import Stream
from ..inference.schedule import epoch_steps
from ..tasks.base import B, Examples
from . import selection
from .host import isolated, usable_device
from .sources import Source, is_corpus
from .training import entry_of, prepare

_SPLIT_FROM = 30  # labelled rows


class Workbench(Generic[C, T, B, M, G]):
    """What ``train`` does before its loop and after it, with the loop left to you.

    :param entry: the model.
    :param data: to train on, as for ``train``; so are ``unlabeled``, ``accept_terms`` and options.
    :param test: to score on. By default a corpus's test split, or else a tenth that is held out.
    :param steps: the loop's updates, unless the option ``epochs`` is given.
    :ivar model: untrained, in training mode; so is ``guide``.
    :ivar labeled: the encoded examples that have labels, or all if the task has none.
    :ivar unlabeled: the others, if the model learns from such.
    :ivar run: the same model and guide, to ``predict`` with or to ``save``.
    """

    @isolated()
    def __init__(
        self,
        entry: Entry[C, T, B, M, G],
        data: Source,
        *,
        unlabeled: Source | None = None,
        test: Source | None = None,
        steps: int = 1000,
        accept_terms: bool = False,
        **options: object,
    ) -> None:
        config = within_limits(entry_of(entry, options).config(**options), options)
        usable_device(config.device)
        corpora = data if isinstance(data, list) else [data]
        if test is None and all(
            is_corpus(x) and find_corpus(str(x)).load("test", accept_terms) for x in corpora
        ):
            test = data
        least = _SPLIT_FROM if test is None else None
        found = selection.gather(entry, config, data, None, unlabeled, accept_terms, least)
        self.run, (labeled, others, held_out), _ = prepare(entry, found)
        self.system = cast(System[C, T, M, G], self.run._system)
        self.config, self.task, self.model, self.guide = self.system
        self.labeled: Examples = labeled
        self.unlabeled: Examples = others
        self._scored = ("held-out", held_out) if held_out else ("training", labeled)
        if test is not None:  # Read now, lest a fault in it be found only after training.
            table = self.run._table(test, "test", accept_terms)
            self._scored = "test", self.task.scorable(self.run._examples(table, True))
            if not self._scored[1]:
                raise InputError(f"{table.name} has no labelled row to score. Give another.")
        self._steps = checked("steps", steps, Passes)
        if config.epochs:
            streams = [Stream(part, config.batch_size) for part in (labeled, others) if part]
            self._steps = config.epochs * epoch_steps(streams)
        self._streams = 0
        self.run._programs.train()

    def batches(
        self, examples: Examples, size: int | None = None, bucketed: bool = True
    ) -> Iterator[B]:
        """Endless random batches, each of like lengths if ``bucketed``."""
        if not examples:
            raise InputError("There are no such examples to make batches of. Give some.")
        self._streams += 1
        stream = Stream(examples, size or self.config.batch_size, bucketed=bucketed)
        return map(self.task.collate, stream.batches([self.config.seed, self._streams]))

    def steps(self, share: float = 1.0) -> Iterator[int]:
        """Counts that share of the updates, with a progress bar, or ends with its share of
        ``max_minutes``."""
        start, minutes = time.monotonic(), self.config.max_minutes
        for step in tqdm(range(self.length(share)), mininterval=1, disable=None):
            yield step
            if minutes is not None and time.monotonic() - start > 60 * minutes * share:
                return

    def length(self, share: float = 1.0) -> int:
        """How many updates that share is."""
        return max(round(share * self._steps), 1)

    @isolated()
    def evaluate(self) -> dict[str, float]:
        """The figures of ``Run.evaluate``, on the data that is scored."""
        return self.run._figures(self._scored[1])

    def report(self, losses: Sequence[float]) -> None:
        """Print how the loss moved, and the figures."""
        tenth = max(len(losses) // 10, 1)
        print(f"loss {fmean(losses[:tenth]):.1f} -> {fmean(losses[-tenth:]):.1f}")
        print(f"On the {self._scored[0]} data:")
        for name, value in self.evaluate().items():
            print(f"{name} {round(value, 4)}")
