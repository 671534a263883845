"""The commands for a run's topics."""

import logging
from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from ..api.folder import Json
from ..api.run import rename_saved_topics
from ..catalogue import Topics
from .base import Command, OnDates, OnRun

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Prevalence(OnRun, OnDates):
    """Give each topic's share in each group or period, with a 95% interval."""

    file: Positional[Path]  # the texts
    by: str  # a column of groups or dates; for a folder of texts, "folder"
    output: Path | None = None  # the table to write; by default it is printed
    needs = Topics

    def __call__(self, options: Json) -> None:
        options |= self.reading | self.dates
        rows = self.load().prevalence(self.file, self.by, self.output, **options)
        if self.output is None:
            print(rows.to_string(index=False, float_format="{:.3f}".format))
        else:
            _log.info("Wrote %d rows to %s", len(rows), self.output)


@dataclass(frozen=True, kw_only=True)
class Rename(Command):
    """Give a topic a new name, and save it in the run."""

    run: Positional[Path]  # the run's folder
    topic: Positional[str]  # its number, or its present name
    name: Positional[str]  # its new name

    def __call__(self, options: Json) -> None:
        rename_saved_topics(self.run, {self.topic: self.name})
        _log.info(
            "The topic is now called %s. Run inspect again for a report with that name.", self.name
        )
