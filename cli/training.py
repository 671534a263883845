"""The command that trains."""

import logging
import sys
from dataclasses import dataclass, field
from pathlib import Path

from tyro.conf import Positional, UseAppendAction

from .. import api
from ..api.folder import Json
from ..api.training import closing_lines, findings_log
from ..catalogue import find_entry
from ..data import InputError, find_corpus
from ..inference import parallel
from .base import OnFiles

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Train(OnFiles):
    name: Positional[str]  # the model
    # A corpus, or several if the model combines them; `pyro-nlp list --corpora` names them.
    data: UseAppendAction[list[list[str]]] = field(default_factory=list)
    # A file to train on instead, or several likewise; for unlabelled text, or a folder.
    train: UseAppendAction[list[list[Path]]] = field(default_factory=list)
    # A file for early stopping, or several likewise.
    dev: UseAppendAction[list[list[Path]]] = field(default_factory=list)
    unlabeled: Path | None = None  # a file of more text
    rules: Path | None = None  # a table of phrases or regular expressions, with their labels
    out: Path | None = None  # the run's folder; runs/MODEL by default
    resume: bool = False  # continue the run in that folder
    overwrite: bool = False  # replace the run in that folder
    accept_terms: bool = False  # agree to the corpus's terms, should it need downloading
    quiet: bool = False  # show no progress bar

    def __call__(self, options: Json) -> None:
        names = [
            [find_corpus(x).name for joined in part for x in joined.split(",")]
            for part in self.data
        ]
        sources: Json = {"data": names, "train": self.train, "dev": self.dev}
        for flag, parts in ((flag, parts) for flag, parts in sources.items() if parts):
            given = [source for part in parts for source in part]
            if not given or (len(given) > 1 and not find_entry(self.name).task.takes_several):
                raise InputError(f"--{flag} has {len(given)} values. Give {self.name} one.")
            options[flag] = given if len(given) > 1 else given[0]
        out = self.out or Path("runs") / self.name
        findings_log.disabled = True  # They are printed last, with the results.
        try:
            run = api.train(
                self.name,
                unlabeled=self.unlabeled,
                rules=self.rules,
                out=out,
                resume=self.resume,
                overwrite=self.overwrite,
                accept_terms=self.accept_terms,
                quiet=self.quiet,
                **self.reading | options,
            )
        finally:
            findings_log.disabled = False
        if parallel.rank():
            return
        for label, words in run.top_words().items():
            print(f"{label}: {(', ' if any(' ' in x for x in words) else ' ').join(words)}")
        print(f"Saved to {out}", *closing_lines(run), sep="\n")
        if run.interrupted:
            _log.warning("Interrupted. The best model so far is saved; --resume continues.")
            sys.exit(130)
