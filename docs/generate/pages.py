"""The manual's generated pages, as Markdown."""

import inspect
import re
import runpy
from dataclasses import fields
from html import escape
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

import jupytext
from tyro._docstrings import get_field_docstring

from pyro_nlp.api.drawing import graph
from pyro_nlp.api.specimens import model_graph
from pyro_nlp.catalogue import Entry

ROOT = Path(__file__).parents[2]
TUTORIALS = re.findall(r"\]\(\.\./(tutorials/\w+\.py)\)", (ROOT / "docs" / "index.md").read_text())
_MODULES = "", ".api", ".distributions", ".networks", ".inference", ".guides", ".data"


def model(entry: Entry) -> str:
    script = f"tutorials/scripts/{entry.name.replace('-', '_')}.py"
    program, _, batches = runpy.run_path(str(ROOT / script))["build"]()
    module = import_module(entry.config.__module__)
    told = (doc for x in (module, type(program), *type(program).__bases__) if (doc := _own_doc(x)))
    story, departures = [], []
    for paragraph in (paragraph for doc in told for paragraph in doc.split("\n\n")):
        (departures if "Departure" in paragraph else story).append(_paragraph(paragraph))
    own = Path(module.__file__).relative_to(ROOT).as_posix()
    parts = [
        f"# {entry.name}",
        f"{entry.paper}. Task: {entry.task.name}. Estimators: {', '.join(entry.estimators)}.",
        f"[Source](../{own}), and [a script](../{script}) that trains it with stock SVI.",
        "## Story",
        *story,
        "## Graph",
        "The sites of the script's model. Those that training observes are shaded.",
        graph(model_graph(program, batches[0])),
        "## Departures from the paper",
        *departures,
        "## Result",
        _result(entry.name),
        "[Results](results.md) has the method, and the rest of the figures.",
        "## Options",
        "\n".join(["| Option | Default | Meaning |", "|---|---|---|", *_options(entry.config)]),
    ]
    return "\n\n".join(parts)


def _own_doc(owner: Any) -> str:
    name = owner.__name__ if inspect.ismodule(owner) else owner.__module__
    return inspect.cleandoc(vars(owner).get("__doc__") or "") if name.startswith("pyro_nlp") else ""


def _paragraph(text: str) -> str:
    """Aligned formulas stay aligned."""
    if re.search(r"^\s*\w+ +[~=] |\S {3,}\S", text, re.MULTILINE):
        return f"```text\n{inspect.cleandoc(chr(10) + text)}\n```"
    text = re.sub(r"(?m)^:(?:param|ivar) (\w+):", r"- ``\1``:", text)
    return re.sub(r"``.*?``|[<*]", lambda x: x[0] if x[0][0] == "`" else f"&#{ord(x[0])};", text)


def _result(name: str) -> str:
    lines = (ROOT / "docs" / "results.md").read_text().split("\n## ")[1].splitlines()
    table = [line for line in lines if line.startswith("|")]
    if not (row := next((line for line in table if line.startswith(f"| `{name}` ")), "")):
        return "It has no measured figure."
    note = [line for line in lines if line.startswith("†") and "†" in row]
    return "\n".join([*table[:2], row, "", *note])


def _options(config: type) -> list[str]:
    described, hints, rows = vars(config).get("described_by", config), get_type_hints(config), []
    for field in fields(config):
        meaning = escape(get_field_docstring(described, field.name, ()) or "").replace(
            "|", "&#124;"
        )
        if get_origin(hint := hints[field.name]) is Literal:
            meaning += f" ({', '.join(f'`{choice}`' for choice in get_args(hint))})"
        flag = field.name.replace("_", "-")
        rows.append(f"| `--{flag}` | `{field.default}` | {' '.join(meaning.split())} |")
    return rows


def api() -> str:
    parts, seen = ["# API"], set()
    for suffix in _MODULES:
        module = import_module(f"pyro_nlp{suffix}")
        parts.append(f"## pyro_nlp{suffix}")
        for name in module.__all__:
            if callable(member := getattr(module, name)) and member not in seen:
                seen.add(member)
                parts += [f"### {name}", *_described(name, member), *_methods(member)]
    return "\n\n".join(parts)


def _described(name: str, member: Any) -> list[str]:
    try:
        signature = inspect.signature(member)
        given = (p.replace(annotation=p.empty) for p in signature.parameters.values())
        name += str(inspect.Signature([p for p in given if p.name != "self"]))
    except (TypeError, ValueError):  # a property, or a built-in's subclass
        pass
    name = re.sub(r"<.*?>>?", "...", name)
    paragraphs = inspect.cleandoc(member.__doc__ or "").split("\n\n")
    return [f"```python\n{name}\n```", *map(_paragraph, paragraphs)]


def _methods(owner: Any) -> list[str]:
    """Those that this project defines and documents."""
    ours = [x for x in getattr(owner, "__mro__", ()) if x.__module__.startswith("pyro_nlp")]
    members = {name: x for base in reversed(ours) for name, x in vars(base).items()}
    return [
        part
        for name, member in members.items()
        if name[0] != "_" and (inspect.isfunction(member) or isinstance(member, property))
        if member.__doc__
        for part in _described(f"{owner.__name__}.{name}", member)
    ]


def tutorial(path: str) -> str:
    parts = [
        f"```python\n{cell.source}\n```"
        if cell.cell_type == "code"
        else re.sub(r"\]\((?=\w+\.py)", "](../tutorials/", cell.source).replace("](../docs/", "](")
        for cell in jupytext.read(ROOT / path).cells
    ]
    parts.append(f"To see the outputs, run `{path}`, or open it in Jupyter with jupytext.")
    return "\n\n".join(parts)


def source(path: str) -> str:
    if (ROOT / path).is_dir():
        names = sorted(x.name for x in (ROOT / path).iterdir() if x.is_file())
        return "\n".join([f"# {path}\n", *(f"- [`{x}`](../{path}/{x})" for x in names)])
    return f"# {path}\n\n````\n{(ROOT / path).read_text()}````\n"
