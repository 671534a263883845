"""The layout, the wheel, and what starting up loads."""

import ast
import os
import re
import shutil
import subprocess
import sys
import zipfile
from collections import defaultdict
from dataclasses import fields
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from operator import attrgetter
from pathlib import Path

import planted
import pytest

import pyro_nlp.api
from pyro_nlp.catalogue import entries
from pyro_nlp.inference import TrainingOptions

ROOT = Path(__file__).parents[1]
LAYERS = [
    "cli",
    "api",
    "catalogue",
    "guides",
    "inference",
    "tasks",
    "networks",
    "data",
    "distributions",
]
SOURCES = [path for layer in LAYERS for path in sorted((ROOT / layer).rglob("*.py"))]
ROOT_SOURCES = "__init__.py", "__main__.py", "py.typed"


def imports(path):
    package = ".".join(["pyro_nlp", *path.relative_to(ROOT).parent.parts])
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from ((alias.name, 0) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from ((f"{module}.{alias.name}", node.level) for alias in node.names)


def test_imports_are_relative_and_run_down_the_layers():
    models = {f"{entry.config.__module__}." for entry in entries().values()}
    for path in SOURCES:
        allowed = LAYERS[LAYERS.index(path.relative_to(ROOT).parts[0]) :]
        for name, level in imports(path):
            if name.startswith("pyro_nlp") and name != "pyro_nlp.__version__":
                assert level and name.split(".")[1] in allowed, f"{path} imports {name}"
                assert not f"{name}.".startswith(tuple(models)), f"{path} imports an entry"


def test_api_and_cli_name_no_model_no_task_and_no_option_of_a_model():
    models, tasks = set(entries()), {entry.task.name for entry in entries().values()}
    options = {field.name for entry in entries().values() for field in fields(entry.config)}
    options -= {field.name for field in fields(TrainingOptions)}
    papers = {name for name in models if not entries()[name].job}  # A recipe's is a plain word.
    homonyms = {"topics", "history", "attention", "labels", "loss"}  # keys, and an argument
    modules = {entry.config.__module__.rpartition(".")[0] for entry in entries().values()}
    for path in (path for path in SOURCES if path.relative_to(ROOT).parts[0] in ("api", "cli")):
        source, own = path.read_text(), {"intentions"}  # chat's own argument
        assert not papers & set(re.findall(r"[\w-]+", source)), path
        flags = {flag.replace("-", "_") for flag in re.findall(r"--([a-z-]+)", source)}
        assert not options & flags - own, path
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Constant):
                assert node.value not in (models | tasks | options) - homonyms, path
            if isinstance(node, ast.Attribute) and ast.unparse(node.value).endswith("config"):
                assert node.attr not in options, path
        for name, _ in imports(path):
            assert not name.startswith(tuple(modules)), path
            found = getattr(pyro_nlp.tasks, name.rpartition(".")[2], None)
            assert found not in {entry.task for entry in entries().values()}, path


def test_a_module_that_serves_one_family_lies_in_its_folder():
    """Apart from four whose paths the manual shows."""
    shown = {"tasks.dialogue", "tasks.turns", "data.dialogues", "data.domain"}
    paths = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in SOURCES}

    def homes(module):
        for name, _ in imports(paths[module]):
            package, _, member = name.removeprefix("pyro_nlp.").rpartition(".")
            if f"{package}.__init__" in paths and f"{package}.{member}" not in paths:
                package = getattr(attrgetter(f"{package}.{member}")(pyro_nlp), "__module__", "")
            yield from {package.removeprefix("pyro_nlp."), f"{package}.{member}"} & paths.keys()

    users = defaultdict(set)
    roots = [entry.config.__module__.removeprefix("pyro_nlp.") for entry in entries().values()]
    of_recipes = {"classifier": "classification", "tagger": "tagging", "topics": "topics"}
    pending = [(x, of_recipes.get(x.split(".")[2], x.split(".")[1])) for x in roots]
    pending += [("cli.parsing", "all"), ("api.run", "all")]
    while pending:
        module, family = pending.pop()
        if family not in users[module]:
            users[module].add(family)
            pending += [(home, family) for home in homes(module)]
    for module, families in users.items():
        layer, *rest = module.split(".")
        rest = [of_recipes[rest[1]], *rest[2:]] if rest[0] == "recipes" and rest[2:] else rest
        if layer in ("tasks", "networks", "data", "catalogue") and len(families) == 1:
            assert families == {"all"} or module in shown or [*families] == rest[:-1], module


def test_the_distributions_import_each_other_in_no_circle():
    own = (path for path in SOURCES if path.relative_to(ROOT).parts[0] == "distributions")
    paths = {
        ".".join(["pyro_nlp", *path.relative_to(ROOT).with_suffix("").parts]): path for path in own
    }
    needs = {
        module: {
            x for name, _ in imports(path) for x in (name, name.rpartition(".")[0]) if x in paths
        }
        for module, path in paths.items()
    }
    assert "pyro_nlp.distributions._exact" in needs["pyro_nlp.distributions._crf"]
    TopologicalSorter(needs).prepare()


def test_distributions_load_nothing_else():
    code = "import sys, pyro_nlp.distributions; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pandas", "tyro", "pooch", "pyro_nlp.data"} & set(loaded)


def test_the_wheel_holds_the_source_tree_and_trains_elsewhere(tmp_path):
    for folder in *LAYERS, "tests", "docs":
        unwanted = shutil.ignore_patterns("__pycache__", "saved_runs")
        shutil.copytree(ROOT / folder, tmp_path / "source" / folder, ignore=unwanted)
    for name in *ROOT_SOURCES, "setup.cfg", "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, tmp_path / "source")
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, "source"]
    subprocess.run(build, cwd=tmp_path, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        shipped = {name for name in wheel.namelist() if ".dist-info/" not in name}
        wheel.extractall(tmp_path / "site")
    expected = [*SOURCES, *(ROOT / "data").rglob("*.txt"), *(ROOT / "api" / "templates").iterdir()]
    expected += [*(ROOT / "data").glob("*.toml"), *(ROOT / name for name in ROOT_SOURCES)]
    assert shipped == {f"pyro_nlp/{path.relative_to(ROOT).as_posix()}" for path in expected}

    planted.topics(12).to_csv(tmp_path / "a.csv", index=False)
    code = (
        "import pyro_nlp; pyro_nlp.train('classifier', 'a.csv', epochs=1); print(pyro_nlp.__file__)"
    )
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    where = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment)
    assert where.decode().startswith(str(tmp_path / "site"))


def test_no_folder_of_a_users_changes_the_linter(tmp_path):
    """A folder named as a module that the benchmarks import, and one with code of the user's."""
    for folder in *LAYERS, "benchmarks", "docs", "tests", "tutorials":
        unwanted = shutil.ignore_patterns("__pycache__", "format-*", "results")
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=unwanted)
    for name in *ROOT_SOURCES, "Makefile", "pyproject.toml", "README.md":
        shutil.copy(ROOT / name, tmp_path)
    ready = ["--old-file", ".venv/dev.installed", f"BIN={Path(sys.executable).parent}"]

    def lint():
        found = subprocess.run(["make", *ready, "lint"], cwd=tmp_path, capture_output=True)
        return found.returncode, found.stdout

    before = lint()
    for folder in "runs", "torch", "mine":
        (tmp_path / folder).mkdir()
    (tmp_path / "mine" / "try.py").write_text("import os,sys")
    assert lint() == before and b"ruff check" in before[1]


def test_help_loads_no_heavy_library():
    code = "import sys, pyro_nlp.cli; pyro_nlp.cli.main(['--help']); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "evaluate" in loaded and not {"torch", "pandas", "tyro"} & set(loaded)


def test_predicting_imports_one_model_and_no_compiler(tmp_path):
    run = ROOT / "tests" / "saved_runs" / "format-2" / "lstm-crf"
    line = ["predict", str(run), str(run / "input.jsonl"), "--output", str(tmp_path / "out.jsonl")]
    code = f"import sys, pyro_nlp.cli; pyro_nlp.cli.main({line}); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert {x for x, entry in entries().items() if entry.config.__module__ in loaded} == {"tagger"}
    assert not {"torch._dynamo", "sklearn", "matplotlib"} & loaded


@pytest.mark.parametrize(
    "cores, given, threads", [(2, None, 1), (6, None, 3), (64, None, 8), (2, "2", 2)]
)
def test_the_command_leaves_cores_to_other_programs(cores, given, threads):
    code = f"""
import os, pyro_nlp.cli
os.sched_getaffinity = lambda _: range({cores})
with pyro_nlp.cli._starting():
    print(os.environ["OMP_NUM_THREADS"])
"""
    environment = {"OMP_NUM_THREADS": given} if given else {}
    assert int(subprocess.check_output([sys.executable, "-c", code], env=environment)) == threads
