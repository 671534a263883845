"""What commands share. A command's fields are its arguments, and their comments its help."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from tyro.conf import Positional, UseAppendAction

from .. import api
from ..api.folder import Json
from ..catalogue import Ability
from ..catalogue.entry import AnyEntry
from ..data.files import Quoting
from ..data.groups import Period


@dataclass(frozen=True, kw_only=True)
class Command:
    # A Python file that defines a model of your own. It is run.
    entry: UseAppendAction[list[Path]] = field(default_factory=list)

    @classmethod
    def steers(cls, entry: AnyEntry) -> bool:
        """Whether it takes that model's per-call options."""
        return False

    def __call__(self, options: Json) -> None:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class OnRun(Command):
    run: Positional[Path]  # the run's folder
    device: str = "cpu"  # a torch device
    needs: ClassVar[type[Ability] | None] = None

    @classmethod
    def steers(cls, entry: AnyEntry) -> bool:
        return cls.needs is None or entry.ability(cls.needs) is not None

    def load(self) -> api.Run:
        return api.load(self.run, device=self.device)


@dataclass(frozen=True, kw_only=True)
class OnFiles(Command):
    encoding: str | None = None  # of the text files, such as cp1250, if they are not Unicode
    # Whether quotation marks in a TSV file enclose cells; by default, whichever reading fits.
    quoting: Quoting | None = None

    @property
    def reading(self) -> Json:
        return {"encoding": self.encoding, "quoting": self.quoting}


@dataclass(frozen=True, kw_only=True)
class OnDates(OnFiles):
    # How --by bins dates; by default, the shortest period of which there are at most 30.
    period: Period | None = None
    day_first: bool | None = None  # whether 03/04/2025 is in April, if the column does not show it

    @property
    def dates(self) -> Json:
        return {"period": self.period, "day_first": self.day_first}
