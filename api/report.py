"""A run's report: one HTML page with no script and no outside file, or its parts in a notebook."""

import copy
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from ..data import InputError
from ..data.errors import suggestion
from ..data.outputs import write_file
from . import drawing, folder
from .destinations import destination
from .drawing import Markup, joined, table, tag
from .views import view

_STYLE = """
.pyro-nlp { font: 15px/1.7 system-ui, sans-serif; max-width: 1120px; margin: auto; padding: 0 1em }
.pyro-nlp table { border-collapse: collapse }
.pyro-nlp td, .pyro-nlp th { padding: 3px 16px 3px 0; text-align: left; vertical-align: top;
  border-bottom: 1px solid #8883 }
.pyro-nlp p { margin: .4em 0; white-space: pre-line; overflow-wrap: anywhere }
.pyro-nlp mark { color: inherit; border-radius: 3px; padding: 1px 2px }
.pyro-nlp sub { margin-left: 3px; font-weight: 600 }
.pyro-nlp .example { border-top: 1px solid #8885; padding: .6em 0 }
.pyro-nlp .warning { border-left: 4px solid #e37400; padding-left: .8em }
.pyro-nlp .figure { display: inline-block; max-width: 100%; overflow-x: auto; vertical-align: top }
.pyro-nlp svg { font: 12px monospace; fill: currentColor; max-width: none }
.pyro-nlp .faint { opacity: .65 }
.pyro-nlp .axis, .pyro-nlp .latent { fill: none; stroke: #888 }
.pyro-nlp .observed { fill: #8884; stroke: #888 }
.pyro-nlp .line { fill: none; stroke: #4285f4; stroke-width: 1.6 }
.pyro-nlp .dot { fill: #4285f4 }
"""
_PLACE = "phase", "epoch", "step", "seconds"
_COLLAPSE = (
    "The code is in use if the KL and the mutual information are well above 0, and if a text costs "
    "fewer nats under its own code (reconstruction) than under one from the prior."
)


class Report:
    """A notebook displays it whole, or one of its ``sections``, as ``report["Predictions"]``."""

    def __init__(
        self, found: dict[str, Any], task: str, paper: str, inputs: Sequence[Path] = ()
    ) -> None:
        self.found, self._inputs = found, inputs  # what ``Run.inspect`` gives, and its files
        self.title, history = found["model"], found["history"]
        sections = {
            "Summary": joined([tag("p", paper), *_summary(found)]),
            "Topics": _topics(found) if "topics" in found else "",
            "Predictions": joined(view(task, row) for row in found["examples"]),
            "Learning curves": joined(_curves(history)),
            "Model": drawing.graph(found["graph"]) if found.get("graph") else "",
            "Options": tag("details", tag("summary", "Show"), table(found["config"].items())),
        }
        self._sections = {name: body for name, body in sections.items() if body}

    @property
    def sections(self) -> list[str]:
        return list(self._sections)

    def __getitem__(self, name: str) -> "Report":
        if not isinstance(name, str) or name not in self._sections:
            hint = suggestion(str(name), self._sections)
            hint = "Give report() some data." if str(name) == "Predictions" else hint
            raise InputError(f"This report has no {name!r}. {hint}")
        part = copy.copy(self)
        part._sections = {name: self._sections[name]}
        return part

    def _repr_html_(self) -> str:
        parts = (tag("section", tag("h2", name), body) for name, body in self._sections.items())
        style = tag("style", Markup(_STYLE))
        return str(tag("div", style, tag("h1", self.title), *parts, class_="pyro-nlp"))

    def save(self, path: str | PathLike[str]) -> None:
        page = f"{folder.REPORT_OPENING}{tag('title', self.title)}</head><body>{self._repr_html_()}"
        content = f"{page}</body></html>\n".encode("utf-8", "backslashreplace")
        write_file(destination(path, self._inputs), content)


def usual_path(run: Path, has_text: bool) -> Path:
    """In the run's folder or, lest people's text be shared with the run, beside it."""
    path = run / folder.REPORT
    if has_text:
        named = run if run.name not in ("", "..") else run.resolve()
        path = named.with_name(f"{named.name}-{folder.REPORT}")
    if path.exists() and not folder.is_own_report(path):
        raise InputError(f"{path} is not one of our reports. Move it, or give --output.")
    return path


def _summary(found: dict[str, Any]) -> list[Markup]:
    parts = [tag("p", warning, class_="warning") for warning in found.get("warnings", ())]
    parts += [tag("p", f"{count} {note}.") for note, count in found.get("screened", {}).items()]
    if figures := found.get("figures"):
        parts += [tag("p", _COLLAPSE)] * ("kl" in figures) + [table(figures.items())]
    elif found["history"]:
        parts += [tag("p", "After the last epoch:"), table(found["history"][-1].items())]
    return parts


def _curves(history: list[dict[str, Any]]) -> list[Markup]:
    """Each phase has its own loss, and so its own charts."""
    series: dict[str, list[tuple[float, float]]] = {}
    for row in history:
        for name in (name for name in row if name not in _PLACE):
            title = f"loss: {row['phase']}" if name == "loss" else name
            series.setdefault(title, []).append((row["epoch"], row[name]))
    return [drawing.curve(title, points) for title, points in series.items()]


def _topics(found: dict[str, Any]) -> Markup:
    rows: list[list[Any]] = [[n, tag("b", " ".join(x))] for n, x in enumerate(found["topics"])]
    for row, topic in zip(rows, found["topic_details"], strict=False):
        row[1] = joined([row[1], tag("p", *topic["excerpts"][:1], class_="faint")])
        row += [f"{topic['share']:.3f}", f"{topic['coherence']:.3f}"]
    return table(rows, ["Topic", "Words", "Share", "Coherence"])
