"""The manual's generated pages, as Markdown."""

import inspect
import re
import runpy
from dataclasses import fields
from html import escape
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import jupytext

from pyro_nlp.api import Workbench
from pyro_nlp.api.plots import graph
from pyro_nlp.api.specimens import model_graph
from pyro_nlp.catalogue import Entry
from pyro_nlp.cli.options import meaning
from pyro_nlp.data.options import as_flag, hints

ROOT = Path(__file__).parents[2]
OUTPUTS = ROOT / "build"
TUTORIALS = re.findall(r"\]\(\.\./(tutorials/\w+\.py)\)", (ROOT / "docs" / "index.md").read_text())


def model(entry: Entry) -> str:
    script = f"tutorials/scripts/{entry.name.replace('-', '_')}.py"
    made_up = runpy.run_path(str(ROOT / script))["MADE_UP"]
    work = Workbench(entry, made_up.data, **made_up.options)
    program, batch = work.model, work.task.collate(work.labeled[:1])
    module = import_module(entry.config.__module__)
    bases = [x for x in type(program).__bases__ if "Departures" in _own_doc(x)]
    told = (doc for x in (module, type(program), *bases) if (doc := _own_doc(x)))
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
        f"<div>{graph(model_graph(program, batch))}</div>",
        "## Departures from the paper",
        *departures,
        "## Result",
        _result(entry.name),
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
    return re.sub(r"``.*?``|[<*]", lambda x: x[0] if x[0][0] == "`" else f"&#{ord(x[0])};", text)


def _result(name: str) -> str:
    lines = (ROOT / "docs" / "results.md").read_text().split("\n## ")[1].splitlines()
    table = [line for line in lines if line.startswith("|")]
    if not (row := next((line for line in table if line.startswith(f"| `{name}` ")), "")):
        return "It has no measured figure."
    return "\n".join([*table[:2], row.replace("](#", "](results.md#")])


def _options(config: type) -> list[str]:
    types, rows = hints(config), []
    for field in fields(config):
        about = escape(meaning(config, field.name)).replace("|", "&#124;")
        if get_origin(hint := types[field.name]) is Literal:
            about += f" ({', '.join(f'`{choice}`' for choice in get_args(hint))})"
        rows.append(f"| `{as_flag(field.name)}` | `{field.default}` | {' '.join(about.split())} |")
    return rows


def tutorial(path: str) -> str:
    """With the outputs that ``make tutorials`` left, if the file has not changed since."""
    cells, executed = jupytext.read(ROOT / path).cells, (OUTPUTS / path).with_suffix(".ipynb")
    done = jupytext.read(executed).cells if executed.exists() else []
    current, parts = [x.source for x in done] == [x.source for x in cells], []
    for cell in done if current else cells:
        if cell.cell_type == "code":
            parts += [f"```python\n{cell.source}\n```", *filter(None, map(_output, cell.outputs))]
        else:
            text = re.sub(r"\]\((?=\w+\.py)", "](../tutorials/", cell.source)
            parts.append(text.replace("](../docs/", "]("))
    if not current:
        parts.append(f"To see the outputs, run `{path}`, or `make tutorials docs`.")
    return "\n\n".join(parts)


def _output(output: Any) -> str:
    """A plot, a table or text. Of standard error, only training's own warnings are kept."""
    data = output.get("data", {})
    if "image/png" in data:
        return f'<img alt="The plot" src="data:image/png;base64,{data["image/png"].strip()}">'
    text = output.text if output.get("name") == "stdout" else data.get("text/plain", "")
    if output.get("name") == "stderr":
        text = "\n".join(re.findall("^Warning: .*", output.text, re.MULTILINE))
    page = data.get("text/html") or (text and f"<pre>{escape(text)}</pre>")
    return page and f'<div class="output">{page.replace("](", "]&#40;")}</div>'


def source(path: str) -> str:
    if (ROOT / path).is_dir():
        names = sorted(x.name for x in (ROOT / path).iterdir() if x.is_file())
        return "\n".join([f"# {path}\n", *(f"- [`{x}`](../{path}/{x})" for x in names)])
    return f"# {path}\n\n````\n{(ROOT / path).read_text()}````\n"
