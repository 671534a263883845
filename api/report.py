"""A run's report: one HTML page with no script and no outside file, or its parts in a notebook."""

import copy
import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any

import jinja2

from ..data import InputError
from ..data.errors import suggestion
from ..data.outputs import write_file
from ..tasks.pictures import Answer, Picture
from . import folder, topic_page
from .destinations import destination
from .folder import Json
from .host import isolated

_PLACE = "phase", "epoch", "step", "seconds"
_OF_DATA = dict.fromkeys(
    ["Predictions", "To label next", "Unfamiliar texts", "Worth another look"],
    "Give report() some data.",
) | {"Prevalence": "Give report() some data, and a column as by."}
_MOST_CONFUSED = 80  # classes in the matrix


class Report:
    """A notebook displays it whole, or one of its ``sections``, as ``report["Predictions"]``."""

    def __init__(
        self,
        found: Json,
        picture: Callable[[Json], list[Picture]],
        paper: str,
        inputs: Sequence[Path] = (),
    ) -> None:
        self.found, self._inputs = found, inputs  # what ``Run.inspect`` gives, and its files
        curves, topics = _curves(found["history"]), topic_page.layout(found)
        self.title = topics["title"] if topics else found["model"]
        self._context: Json = {"found": found, "picture": picture, "paper": paper, "curves": curves}
        self._context |= {"confusion": _confusion(found.get("confusion", ())), "topics": topics}
        self._context["title"] = self.title
        contents = {  # What the person came for is first, and diagnostics are last.
            "Topics": topics,
            "Map": topics.get("map"),
            "Prevalence": topics.get("prevalence"),
            "Summary": True,
            "Classes": found.get("classes"),
            "Predictions": found["examples"],
            "Annotators and rules": found.get("annotators"),
            "Worth another look": found.get("to_check"),
            "To label next": found.get("to_label"),
            "Unfamiliar texts": found.get("unfamiliar"),
            "Confusion": found.get("confusion"),
        }
        if topics or not found.get("findings"):  # The summary then holds only training's figures.
            contents["Summary"] = contents.pop("Summary")
        contents |= {"Learning curves": curves, "Model": found.get("graph"), "Options": True}
        self._sections = [name for name, content in contents.items() if content]

    @property
    def sections(self) -> list[str]:
        return list(self._sections)

    def __getitem__(self, name: str) -> "Report":
        if not isinstance(name, str) or name not in self._sections:
            hint = _OF_DATA.get(str(name)) or suggestion(str(name), self._sections)
            raise InputError(f"This report has no {name!r}. {hint}")
        part = copy.copy(self)
        part._sections = [name]
        return part

    def _repr_html_(self) -> str:
        return self._render("report.html")

    def save(self, path: str | PathLike[str]) -> None:
        """Write it as one HTML file."""
        path = destination(path, self._inputs)
        write_file(path, self._render("page.html").encode("utf-8", "backslashreplace"))

    @isolated()
    def _render(self, name: str) -> str:
        return _templates().get_template(name).render(self._context, sections=self._sections)


def usual_path(run: Path, has_text: bool) -> Path:
    """In the run's folder or, lest people's text be shared with the run, beside it."""
    path = run / folder.REPORT
    if has_text:
        named = run if run.name not in ("", "..") else run.resolve()
        path = named.with_name(f"{named.name}-{folder.REPORT}")
    if path.exists() and not folder.is_own_report(path):
        raise InputError(f"{path} is not one of our reports. Move it, or give --output.")
    return path


@cache
def _templates() -> jinja2.Environment:
    from . import plots  # Only a report needs matplotlib, which is slow to import.

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_short,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"plots": plots, "opening": folder.REPORT_OPENING}
    environment.tests["answer"] = lambda value: isinstance(value, Answer)
    return environment


def _short(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1000 else f"{value:.0f}"
    return value


def _curves(history: list[Json]) -> dict[str, list[tuple[float, float]]]:
    """Each phase has its own loss, and so its own chart."""
    series: dict[str, list[tuple[float, float]]] = {}
    for row in history:
        for name in (name for name in row if name not in _PLACE and math.isfinite(row[name])):
            title = f"loss: {row['phase']}" if name == "loss" else name
            series.setdefault(title, []).append((row["epoch"], row[name]))
    return series


def _confusion(meetings: Sequence[Sequence[Any]]) -> Json:
    """The matrix of the classes with most errors, in their order, and the commonest errors."""
    counts = {(true, guess): count for true, guess, count in meetings}
    errors = Counter({pair: count for pair, count in counts.items() if pair[0] != pair[1]})
    blame = Counter(dict.fromkeys((name for pair in counts for name in pair), 0))
    for pair, count in errors.items():
        blame.update(dict.fromkeys(pair, count))
    shown = dict(blame.most_common(_MOST_CONFUSED))
    names = [x for x in dict.fromkeys([*(true for true, _ in counts), *blame]) if x in shown]
    rows = [[counts.get((true, guess), 0) for guess in names] for true in names]
    worst = [[*pair, count] for pair, count in errors.most_common(10)]
    return {"names": names, "rows": rows, "of": len(blame), "worst": worst}
