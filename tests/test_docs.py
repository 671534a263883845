"""The manual agrees with the code and the result files."""

import re
import runpy
import shutil
from dataclasses import fields
from pathlib import Path

import jupytext
import pytest
from tiny_models import saved

import pyro_nlp.api
from pyro_nlp.catalogue import entries
from pyro_nlp.cli.options import meaning
from pyro_nlp.tasks import InductionOptions

ROOT = Path(__file__).parents[1]


def test_the_results_page_is_what_the_results_give(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    report = runpy.run_path(str(ROOT / "benchmarks" / "report.py"))
    assert report["PAGE"].read_text() == report["page"](), "run python benchmarks/report.py"
    assert (
        report["README"].read_text() == report["readme"]() and "not run" not in report["readme"]()
    )


def test_the_speed_page_is_what_the_results_give(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    report = runpy.run_module("speed.page")
    assert report["PAGE"].read_text() == report["page"](), "run python -m speed.page in benchmarks"
    assert report["README"].read_text() == report["readme"]()


def test_the_manual_builds_without_warnings(tmp_path):
    from mkdocs.commands.build import build
    from mkdocs.config import load_config

    config = load_config(str(ROOT / "mkdocs.yml"), site_dir=str(tmp_path))
    assert config.strict
    build(config)
    for name, entry in entries().items():
        page = (tmp_path / "model" / f"{name}.html").read_text()
        assert "<svg" in page and "--batch-size" in page
        assert "Published" in page, f"give {name} a row in benchmarks/results.template.md"
        assert f"pyro-nlp train {name} --data" in page and "forward" in page
        departures = page.split("Departures from the paper")[-1]
        assert "Departures" in departures or entry.job, name
    assert "predict_file" in (tmp_path / "api.html").read_text()
    notebooks = [x for x in (ROOT / "tutorials").glob("*.py") if "# %%" in x.read_text()]
    assert len(list((tmp_path / "tutorial").iterdir())) == len(notebooks)


def test_a_tutorials_page_shows_outputs_only_of_the_current_file(tmp_path, monkeypatch):
    from nbformat.v4 import new_output

    monkeypatch.syspath_prepend(ROOT / "docs" / "generate")
    import pages

    monkeypatch.setattr(pages, "OUTPUTS", tmp_path)
    notebook, path = jupytext.read(ROOT / "tutorials" / "linking.py"), "tutorials/linking.py"
    cell = next(cell for cell in notebook.cells if cell.cell_type == "code")
    cell.outputs = [new_output("stream", name=x, text=f"<b>{x}") for x in ("stdout", "stderr")]
    cell.outputs.append(new_output("stream", name="stderr", text="50%\nWarning: collapsed"))
    (tmp_path / "tutorials").mkdir()
    jupytext.write(notebook, saved := tmp_path / "tutorials" / "linking.ipynb")
    assert "<pre>&lt;b&gt;stdout" in pages.tutorial(path) and "stderr" not in pages.tutorial(path)
    assert "<pre>Warning: collapsed</pre>" in pages.tutorial(path)
    cell.source += "\nchanged"
    jupytext.write(notebook, saved)
    assert "stdout" not in pages.tutorial(path) and "To see the outputs" in pages.tutorial(path)


def test_the_api_pages_list_what_the_kits_packages_export():
    pages = (ROOT / "docs" / "api.md").read_text() + (ROOT / "docs" / "kit.md").read_text()
    listed = set(re.findall(r"::: \S+\.(\w+)", pages))
    for package in pyro_nlp, pyro_nlp.distributions, pyro_nlp.inference, pyro_nlp.catalogue:
        assert set(package.__all__) - {"Ability"} <= listed


def test_every_option_has_its_help():
    for config in (entry.config for entry in entries().values()):
        assert all(meaning(config, field.name) for field in fields(config)), config


@pytest.mark.parametrize(
    "page", ["attention.md", "distributions.md", "inference.md", "structures.md", "recurrences.md"]
)
def test_documented_examples_run(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert any("assert" in block for block in blocks)
    exec("\n".join(blocks), {})


def test_the_layers_page_trains_a_token_classifier(encoder, tmp_path):
    from transformers import AutoTokenizer

    folder = shutil.copytree(encoder.removeprefix("hf:"), tmp_path / "model")
    AutoTokenizer.from_pretrained(folder, pad_token="[UNK]").save_pretrained(folder)
    page, found = (ROOT / "docs" / "layer.md").read_text(), {}
    code = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    code = code.replace("sentence-transformers/all-MiniLM-L6-v2", folder.as_posix())
    exec(code.replace("1e-4", "3e-2").replace("range(20)", "range(60)"), found)
    assert found["found"] == found["gold"]


def test_the_page_on_language_models_runs(tmp_path):
    page = (ROOT / "docs" / "language-models.md").read_text()
    code = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    exec(code.replace("distilbert/distilgpt2", saved("gpt2", tmp_path).as_posix()), {})


def test_documented_flags_exist():
    from pyro_nlp.cli.parsing import COMMANDS
    from pyro_nlp.cli.scripts import Script

    owners = [*COMMANDS.values(), Script, InductionOptions]
    owners += [entry.config for entry in entries().values()]
    known = {field.name for owner in owners for field in fields(owner)}
    known |= {"help", "again", "nproc_per_node"}
    for page in ROOT / "README.md", *(ROOT / "docs").glob("*.md"):
        flags = re.findall(r"(?<![\w!-])--([a-z][a-z-]+)", page.read_text())
        assert {flag.removeprefix("no-").replace("-", "_") for flag in flags} <= known, page
