"""Each command turns its arguments into one call of the Python API, and prints the result."""

import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import tyro
from tyro.conf import Positional

from ..api.folder import Json
from ..api.report import usual_path
from ..catalogue import Codes, Editing, Imputation, Interpolation, entries
from ..catalogue.entry import AnyEntry
from ..data import CORPORA, InputError, find_corpus
from ..distributions import warm_up
from .base import Command, OnDates, OnFiles, OnRun

_log = logging.getLogger(__name__)
Number = Annotated[int, tyro.conf.arg(aliases=["-n"])]


@dataclass(frozen=True, kw_only=True)
class List(Command):
    """Show the models."""

    json: bool = False  # print JSON
    corpora: bool = False  # show the corpora that --data knows instead

    def __call__(self, options: Json) -> None:
        models, keys = entries(), ("name", "task", "credit", "terms")
        rows: list[Json] = [
            {"name": x, "task": e.task.name, "paper": e.paper or None, "estimators": e.estimators}
            for x, e in models.items()
        ]
        if self.corpora:
            rows = [{key: getattr(corpus, key) for key in keys} for corpus in CORPORA.values()]
        if self.json:
            print(json.dumps(rows, indent=1))
            return
        width, heading = max(len(row["name"]) for row in rows), None
        for name, task, source, *_ in (row.values() for row in rows):
            job = "" if self.corpora else models[name].job
            kind = "Recipes, our best model for each job:" if job else "\nPapers:"
            if kind != heading and not self.corpora:
                print(heading := kind)
            print(f"{name:{width}}  {task:24}  {job or source or ''}")


@dataclass(frozen=True, kw_only=True)
class Warm(Command):
    """Compile the CRFs' kernels into their cache, as when an image is built."""

    def __call__(self, options: Json) -> None:
        warm_up()
        _log.info("The kernels are compiled.")


@dataclass(frozen=True, kw_only=True)
class Evaluate(OnRun, OnFiles):
    """Score a run."""

    file: Positional[Path | None] = None  # a file, with labels if the model was trained on them
    data: str | None = None  # a corpus instead
    split: Literal["train", "dev", "test"] = "test"  # that corpus's split
    by_class: bool = False  # print precision, recall and F1 for each class, tag or type of entity
    json: bool = False  # print JSON
    accept_terms: bool = False  # agree to the corpus's terms, should it need downloading

    def __call__(self, options: Json) -> None:
        if (self.file is None) == (self.data is None):
            raise InputError("Give the data once: either FILE or --data NAME.")
        run, data = self.load(), self.file or find_corpus(str(self.data)).name
        options |= {"split": self.split, "accept_terms": self.accept_terms, **self.reading}
        if self.by_class:
            scores = run.scores(data, **options)
            text = scores.rename_axis(None).to_string(float_format="{:.4f}".format)
            print(json.dumps(scores.to_dict("index")) if self.json else text)
            return
        figures = run.evaluate(data, **options)
        width = max(map(len, figures))
        lines = [f"{name:{width}}  {round(value, 4)}" for name, value in figures.items()]
        print(json.dumps(figures) if self.json else "\n".join(lines))


@dataclass(frozen=True, kw_only=True)
class Predict(OnRun, OnFiles):
    """Write a copy of a file with the predictions filled in."""

    file: Positional[Path]  # the file to label
    output: Path  # the file to write
    confidence: bool = False  # add confidences to a CoNLL file too; a table always has them

    def __call__(self, options: Json) -> None:
        count = self.load().predict_file(
            self.file, self.output, confidence=self.confidence, **self.reading | options
        )
        _log.info("Wrote %d predictions to %s", count, self.output)


@dataclass(frozen=True, kw_only=True)
class Suggest(OnRun, OnFiles):
    """Write the unlabelled rows of a file that are most worth labelling."""

    file: Positional[Path]  # the file to choose from
    output: Path  # the file to write
    number: Number = 50  # how many

    def __call__(self, options: Json) -> None:
        rows = self.load().to_label(self.file, self.number, self.output, **self.reading | options)
        _log.info("Wrote %d rows to %s", len(rows), self.output)


@dataclass(frozen=True, kw_only=True)
class Consensus(OnRun, OnFiles):
    """Write each text's best label, given its annotators' answers."""

    file: Positional[Path]  # the annotated texts
    output: Path  # the file to write
    confidence: bool = False  # add confidences to a CoNLL file too; a table always has them

    def __call__(self, options: Json) -> None:
        rows = self.load().consensus(
            self.file, self.output, confidence=self.confidence, **self.reading | options
        )
        _log.info("Wrote the consensus on %d texts to %s", len(rows), self.output)


@dataclass(frozen=True, kw_only=True)
class Inspect(OnRun, OnDates):
    """Write a run's report as one HTML file, and print its figures, warnings and topics."""

    file: Positional[Path | None] = None  # texts to show with their predictions; a run holds none
    # The report's file; by default RUN/report.html or, given a file, RUN-report.html.
    output: Path | None = None
    json: bool = False  # write no report, and print JSON with the options and history too
    by: str | None = None  # a column of the file, to draw the topics' shares by group or period

    def __call__(self, options: Json) -> None:
        options |= {"by": self.by, **self.dates}
        if self.json:
            print(json.dumps(self.load().inspect(self.file, **self.reading | options), indent=1))
            return
        page = self.load().report(self.file, **self.reading | options)
        output = self.output or usual_path(self.run.expanduser(), has_text=self.file is not None)
        page.save(output)
        _print_findings(page.found)
        print(f"\nWrote {output}")


def _print_findings(report: Json) -> None:
    for number, topic in enumerate(report.get("topic_details", ())):
        print(f"{number}: {topic['name']}\n   {', '.join(topic['words'])}")
        if "share" in topic:
            print(f"   share {topic['share']:.3f}, coherence {topic['coherence']:.3f}")
            for name, excerpt in zip(topic["documents"][:3], topic["excerpts"], strict=False):
                print(f"   {name}: {excerpt[:80]}")
        print()
    print(f"{'model':24} {report['model']}")
    last = report["history"][-1] if report["history"] else {}
    if "findings" in report:
        print(*report["findings"], sep="\n")
    else:
        for name, value in report.get("figures", last).items():
            print(f"{name:24} {round(value, 4) if isinstance(value, float) else value}")
    for note, count in report.get("screened", {}).items():
        print(f"{count} {note}")
    for own in report.get("annotators", ()):
        figures = (f"{name} {own[name]:.2f}" for name in ("coverage", "precision", "recall"))
        print(f"{own['source']:24} {', '.join(figures)}")
    for warning in report.get("warnings", ()):
        print(f"\nWarning: {warning}")


@dataclass(frozen=True, kw_only=True)
class Sample(OnRun):
    """Draw texts from a generative model: a line each, after any latent and a tab."""

    number: Number = 5  # how many
    label: str | None = None  # the class to draw from; any by default
    seed: int | None = None  # makes the draw repeatable

    @classmethod
    def steers(cls, entry: AnyEntry) -> bool:
        return False

    def __call__(self, options: Json) -> None:
        drawn = self.load().sample(self.number, label=self.label, seed=self.seed)
        for row in drawn.drop(columns="truncated", errors="ignore").values:
            print(*row, sep="\t")


@dataclass(frozen=True, kw_only=True)
class Encode(OnRun, OnFiles):
    """Write a copy of a file with each text's code, in the columns code_0, code_1 and so on."""

    file: Positional[Path]  # the texts
    output: Path  # the file to write
    needs = Codes

    def __call__(self, options: Json) -> None:
        rows = self.load().encode(self.file, self.output, **self.reading | options)
        _log.info("Wrote %d codes to %s", len(rows), self.output)


@dataclass(frozen=True, kw_only=True)
class Interpolate(OnRun):
    """Print the likeliest sentences on the way from one sentence's code to another's."""

    first: Positional[str]  # a sentence
    last: Positional[str]  # another
    steps: int = 7  # how many to print, both ends included
    needs = Interpolation

    def __call__(self, options: Json) -> None:
        print(*self.load().interpolate(self.first, self.last, self.steps, **options).text, sep="\n")


@dataclass(frozen=True, kw_only=True)
class Impute(OnRun):
    """Fill in a sentence's missing words."""

    text: Positional[str]  # a sentence with _ for each missing word
    needs = Imputation

    def __call__(self, options: Json) -> None:
        print(self.load().impute(self.text, **options))


@dataclass(frozen=True, kw_only=True)
class Edit(OnRun):
    """Print edits of a sentence."""

    prototype: Positional[str]  # the sentence to edit
    number: Number = 5  # how many
    # A sentence before and after an edit, to be made in place of random ones.
    like: tuple[str, str] | None = None
    seed: int | None = None  # makes the draw repeatable
    needs = Editing

    def __call__(self, options: Json) -> None:
        edits = self.load().edit(
            self.prototype, self.number, like=self.like, seed=self.seed, **options
        )
        print(*edits.text, sep="\n")
