"""An entry built for one corpus, and the batching behind a run's methods."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path
from typing import Self

from torch import nn

from ..catalogue import Figures, System, entries
from ..catalogue.entry import A, AnyEntry
from ..data import InputError, Table
from ..data.errors import suggestion
from ..data.files import Reading
from ..data.formats.writing import Output, writing
from ..data.options import Change, changeable, within_limits
from ..inference import TrainingOptions
from ..inference.schedule import in_batches
from ..inference.seeding import seeded
from ..inference.traces import Batch
from ..networks.layers import evaluating
from ..tasks import Example, Task
from .folder import Json
from .host import usable_device
from .pyro_modules import adopt
from .sources import Source, open_table


class Built:
    def __init__(self, entry: AnyEntry, config: TrainingOptions, task: Task) -> None:
        self.name, self.config = entry.name, config
        with seeded(config.seed):
            self.model, self.guide = entry.build(config, task)
        self._entry, self._task = entry, task
        self._system = System(config, task, self.model, self.guide)
        self._programs = nn.ModuleDict({"model": self.model, "guide": self.guide})
        self._programs.to(usable_device(config.device)).eval()
        with seeded(config.seed, config.device):
            adopt(self.model, self.guide, task)
        # Some autoguides start from an expanded tensor, past whose end fused Adam would write.
        for parameter in (x for x in self._programs.parameters() if 0 in x.stride()):
            parameter.data = parameter.data.contiguous()
        self._summary: Json = {}  # from the entry's `Summary`, once training has ended
        self._reading = Reading()

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def _table(self, data: Source, split: str, accept_terms: bool = False) -> Table:
        with self._reading.applied():
            return with_rows(open_table(self._entry.task, self.config, data, split, accept_terms))

    @contextmanager
    def _writing(self, path: Path, inputs: Sequence[Path]) -> Iterator[Output]:
        like = inputs[0] if inputs else None
        with (
            writing(path, like, folder=self._task.writes_folder) as output,
            self._reading.applied(),
        ):
            yield output

    def _using(self, options: dict[str, object]) -> Self:
        """The same weights under other options."""
        given: Json = {name: value for name, value in options.items() if value is not None}
        known = changeable(type(self.config), Change.PER_CALL)
        reading = {name: given.pop(name, None) for name in asdict(self._reading)}
        for name in options.keys() - known - reading.keys():
            hint = suggestion(name, [*known, *reading])
            raise InputError(f"A trained {self.name} takes no option {name!r}. {hint}")
        other = copy.copy(self)
        other._reading = Reading(**reading)
        other.config = within_limits(replace(self.config, **given), given)
        with other._reading.applied():
            other._task = self._task.under(other.config, given)
        other._system = self._system._replace(config=other.config, task=other._task)
        return other

    def _able(self, kind: type[A]) -> A:
        if (ability := self._entry.ability(kind)) is None:
            able = ", ".join(name for name, entry in entries().items() if entry.ability(kind))
            raise InputError(f"{self.name} {kind.lack}. Train one of: {able}.")
        return ability

    def _examples(self, table: Table, labels: bool) -> list[Example]:
        return self._task.encode(self._task.examples(self.config, table, labels))

    def _batches(
        self, examples: Sequence[Example]
    ) -> Iterator[tuple[list[int], list[Example], Batch]]:
        """Row numbers, examples and their batch, which never holds the labels."""
        for numbers in in_batches(examples, self.config.batch_size):
            part = [replace(examples[i], label=None) for i in numbers]
            yield numbers, part, self._task.collate(part)

    def _predictions(self, examples: Sequence[Example]) -> list[Json]:
        pairs = zip(examples, self._by_piece(examples, self._task.decode), strict=True)
        return [self._task.joined(example, rows) for example, rows in pairs]

    def _by_piece(
        self, examples: Sequence[Example], read: Callable[[object, list[Example]], list[Json]]
    ) -> list[list[Json]]:
        """For each example, the rows that ``read`` makes of the model's output for its pieces."""
        pieces, rows = [example.pieces() for example in examples], dict[int, Json]()
        with self._evaluating():
            for numbers, part, batch in self._batches([x for own in pieces for x in own]):
                found = read(self._entry.predict(self._system, batch), part)
                rows.update(zip(numbers, found, strict=True))
        remaining = map(rows.__getitem__, range(len(rows)))
        return [list(islice(remaining, len(own))) for own in pieces]

    def _measure(self, examples: Sequence[Example], thorough: bool = False) -> dict[str, float]:
        if (own := self._entry.ability(Figures)) is None:
            return self._task.measure(examples, self._predictions(examples))
        with self._evaluating():
            return own.measure(self._system, examples, thorough)

    def _caching(self) -> AbstractContextManager[None]:
        """For work that reads a text many times: a frozen encoder then reads it once."""
        return self._task.pretrained.caching() if self._task.pretrained else nullcontext()

    @contextmanager
    def _evaluating(self, seed: int | None = None) -> Iterator[None]:
        """Without dropout or gradients, and with random numbers from ``seed`` or the run's."""
        seed = self.config.seed if seed is None else seed
        with evaluating(self._programs), seeded(seed, self.config.device):
            yield


def with_rows(table: Table) -> Table:
    if table.frame.empty:
        raise InputError(f"{table.name} has no rows. Give at least one.")
    return table
