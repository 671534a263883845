"""The manual's generated pages, as Markdown."""

import inspect
import re
import runpy
import tomllib
from dataclasses import fields
from html import escape
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import jupytext

from pyro_nlp.api import Workbench
from pyro_nlp.api.plots import graph
from pyro_nlp.api.specimens import model_graph
from pyro_nlp.catalogue import Entry, UnlabelledText
from pyro_nlp.catalogue.registry import FIRST_OPTIONS
from pyro_nlp.cli.options import meaning
from pyro_nlp.data.options import as_flag, hints

ROOT = Path(__file__).parents[2]
OUTPUTS = ROOT / "build"
TUTORIALS = re.findall(r"\]\(\.\./(tutorials/\w+\.py)\)", (ROOT / "docs" / "index.md").read_text())
PROBLEMS, _TABLES = (
    tomllib.loads(Path(__file__).with_name(f"{x}.toml").read_text("utf-8"))
    for x in ("problems", "objectives")
)
OBJECTIVES = {name: table for table in _TABLES["objective"] for name in table["models"]}
_SHAPES = (
    "Brackets give a value's shape: B rows, N tokens, C classes or tags, a code of size K, and V "
    "words. The dots stand for any axes of samples."
)


def model(entry: Entry) -> str:
    script = f"tutorials/scripts/{entry.name.replace('-', '_')}.py"
    found = runpy.run_path(str(ROOT / script))
    work = Workbench(entry, found["MADE_UP"].data, **found["MADE_UP"].options)
    program, module = work.model, import_module(entry.config.__module__)
    bases = [x for x in type(program).__bases__ if "Departures" in _own_doc(x)]
    told = (doc for x in (module, type(program), *bases) if (doc := _own_doc(x)))
    story, departures = [], []
    for paragraph in (paragraph for doc in told for paragraph in doc.split("\n\n")):
        (departures if "Departure" in paragraph else story).append(_paragraph(paragraph))
    own, task = Path(module.__file__).relative_to(ROOT).as_posix(), PROBLEMS[entry.task.name]
    rows = work.labeled[:1]
    rows = work.task.unanswered(rows) if entry.ability(UnlabelledText) else rows
    data, *flags = re.search(r"\.py (--data .*)", found["__doc__"])[1].split(" --")
    parts = [
        f"# {entry.name}",
        f"{entry.paper or f'Our recipe to {entry.job}'}.",
        "## The problem",
        task["problem"],
        f"```text\ninput:  {task['input']}\noutput: {task['output']}\n```",
        "## The command",
        f"```sh\npyro-nlp train {entry.name} {' --'.join([data, *flags]).replace(',', ' ')}\n"
        f"pyro-nlp evaluate runs/{entry.name} {data.split(',')[0]}\n```",
        f"[A script](../{script}) trains this model in a simpler way, with stock SVI.",
        "## The result",
        _result(entry.name),
        "## The story",
        *story,
        *[_SHAPES] * ("[..., B" in "".join(story)),
        "## The model and guide",
        f"These are from [the source](../{own}).",
        *map(_forward, dict.fromkeys([type(program), type(work.guide)])),
        "Observed sites are shaded, and latent ones are not.",
        f"<div>{graph(model_graph(program, work.task.collate(rows)))}</div>",
        "## The objective",
        OBJECTIVES[entry.name]["text"],
        f"```text\n{OBJECTIVES[entry.name]['formula']}\n```",
        *(["## Departures from the paper", *departures] if entry.paper else []),
        "## Options",
        _options(entry.config, first=True),
        "### Advanced options",
        _options(entry.config, first=False),
    ]
    return "\n\n".join(parts)


def _forward(program: type) -> str:
    about = "" if "Departures" in (doc := _own_doc(program)) else doc.partition("\n")[0]
    heading = f"class {program.__name__}:{f'  # {about}' * bool(about)}"
    return f"```python\n{heading}\n{inspect.getsource(program.forward)}```"


def _own_doc(owner: Any) -> str:
    name = owner.__name__ if inspect.ismodule(owner) else owner.__module__
    return inspect.cleandoc(vars(owner).get("__doc__") or "") if name.startswith("pyro_nlp") else ""


def _paragraph(text: str) -> str:
    """Aligned formulas stay aligned."""
    if re.search(r"^\s*\w+ +[~=] |\S {3,}\S|\A {4}", text, re.MULTILINE):
        return f"```text\n{inspect.cleandoc(chr(10) + text)}\n```"
    return re.sub(r"``.*?``|[<*]", lambda x: x[0] if x[0][0] == "`" else f"&#{ord(x[0])};", text)


def _result(name: str) -> str:
    """Its verdict, and the table of the section that the verdict links to."""
    page = (ROOT / "docs" / "results.md").read_text("utf-8")
    verdicts, *_ = _tables(page)
    if not (row := next((line for line in verdicts if line.startswith(f"| `{name}` ")), "")):
        return "It has no measured figure."
    anchor = re.search(r"\]\(#([\w-]+)\)", row)[1]
    heading = re.search(rf"(?im)^#+ {anchor.replace('-', '[ -]')}$", page)
    tables = _tables(page[heading.end() :].split("\n## ")[0])
    figures = next((table for table in tables if f"`{name}" in "".join(table)), tables[0])
    verdict = [*verdicts[:2], row.replace("](#", "](results.md#")]
    return "\n".join(
        [*verdict, "", *figures, "", f"[Results](results.md#{anchor}) has the method."]
    )


def _tables(page: str) -> list[list[str]]:
    return [block.splitlines() for block in page.split("\n\n") if block.startswith("|")]


def _options(config: type, first: bool) -> str:
    types, rows = hints(config), ["| Option | Default | Meaning |", "|---|---|---|"]
    for field in (x for x in fields(config) if (x.name in FIRST_OPTIONS) == first):
        about = escape(meaning(config, field.name)).replace("|", "&#124;")
        if get_origin(hint := types[field.name]) is Literal:
            about += f" ({', '.join(f'`{choice}`' for choice in get_args(hint))})"
        rows.append(f"| `{as_flag(field.name)}` | `{field.default}` | {' '.join(about.split())} |")
    return "\n".join(rows)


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
