"""Models in people's own files and packages, and what the checker and the trainer tell them."""

import ast
import inspect
import json
import math
import os
import re
import subprocess
import sys
from dataclasses import dataclass, replace
from importlib.util import resolve_name
from pathlib import Path

import planted
import pytest
import torch
from draws import assert_near
from pyro import poutine
from saved_runs.write import CASES
from torch.distributions import Normal, kl_divergence

import pyro_nlp
from pyro_nlp import InputError, guides
from pyro_nlp.catalogue import add_entry, entries, find_entry, registry
from pyro_nlp.catalogue.topics import nvdm
from pyro_nlp.inference import Budget

ROOT = Path(__file__).parents[1]
LINEAR = re.search(r"```python\n(.*?)```", (ROOT / "docs/adding-a-model.md").read_text(), re.S)[1]


@pytest.fixture(autouse=True)
def no_models_left_behind(monkeypatch):
    monkeypatch.setattr(registry, "_added", {})
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.chdir(ROOT)  # The saved runs' options name files there.


def copy_of(name, folder, *edits):
    """The entry of its file, copied out of the package as a user would, under the name "mine"."""
    module = inspect.getmodule(entries()[name].config)
    source = re.sub(
        r"(?m)^from (\.\S*)",
        lambda found: f"from {resolve_name(found[1], module.__package__)}",
        inspect.getsource(module),
    )
    for old, new in (f'name="{name}"', 'name="mine"'), *edits:
        assert old in source, old
        source = source.replace(old, new)
    assert not re.search(r"(?m)^from \S*\._", source), "it imports a private module"
    (folder / "mine.py").write_text(source)
    registry.add_file(folder / "mine.py")
    return find_entry("mine")


def trained(model, like, **more):
    _, corpus, options = CASES[like]
    return pyro_nlp.train(model, corpus(12), **options | {"epochs": 1, "quiet": True} | more)


@pytest.mark.parametrize("name", entries())
def test_a_file_holds_its_story_and_its_guide_and_a_copy_trains_alike(name, tmp_path):
    noting = "\nSEEN = set()\ndef noted(name, *a, **k):\n    SEEN.add(name)\n"
    noting += "    return getattr(pyro, 'sample')(name, *a, **k)\n\nENTRY ="
    entry = copy_of(name, tmp_path, ("pyro.sample(", "noted("), ("\nENTRY =", noting))
    ours, mine = trained(name, name), trained(entry, name, out=tmp_path / "run")
    drawn = {
        x["name"]
        for x in mine.inspect()["graph"]
        if x["distribution"] not in ("Unit", "Deterministic")
    }
    assert drawn and drawn <= inspect.getmodule(entry.config).SEEN
    torch.testing.assert_close(mine.model.state_dict(), ours.model.state_dict(), rtol=0, atol=0)
    rows, kind = CASES[name][1](3, 1), type(mine.guide)
    ours.save(tmp_path / "ours")  # Of so few rows, a saved run names few words.
    mine, ours = (pyro_nlp.load(tmp_path / x).predict(rows) for x in ("run", "ours"))
    assert mine.equals(ours)

    source = (tmp_path / "mine.py").read_text()
    classes = {x.name for x in ast.parse(source).body if type(x) is ast.ClassDef}
    guide = kind.__name__.replace("Refined", "Code")
    assert guide in classes or (guide in guides.__all__ and f"{guide}(" in source)


def posteriors(run, rows):
    with torch.no_grad():
        return run.guide.posterior(run.batch(rows)).base_dist


@pytest.mark.parametrize("name", ["nvdm", "sentence-vae", "semi-amortized-vae"])
def test_the_figures_follow_an_edited_prior(name, tmp_path):
    edit = "Normal(self.origin, 1.0)", "Normal(self.origin + 3, 0.5)"
    run, rows = trained(copy_of(name, tmp_path, edit), name), CASES[name][1](6, 1)
    expected = kl_divergence(posteriors(run, rows), Normal(3.0, 0.5)).sum(-1).mean().item()
    assert run.evaluate(rows, importance_samples=2)["kl"] == pytest.approx(expected, rel=1e-4)


def test_a_prior_with_no_closed_form_kl_has_it_estimated(tmp_path):
    edits = (
        ("import Normal", "import StudentT"),
        ("Normal(self.origin, 1.0)", "StudentT(3, self.origin + 2)"),
    )
    run = trained(copy_of("nvdm", tmp_path, *edits), "nvdm", refine_steps=1)
    q = posteriors(run, rows := CASES["nvdm"][1](6, 1))
    codes = q.sample((20_000,))
    expected = (q.log_prob(codes) - torch.distributions.StudentT(3, 2.0).log_prob(codes)).sum(-1)
    error = expected.mean(1).std() * (1 / 5000 + 1 / len(codes)) ** 0.5  # Both are estimates.
    found = run.evaluate(rows, importance_samples=5000)["kl"]
    assert_near(found, expected.mean(), error, sharper_than=0.04 * expected.mean())


def test_the_editors_kl_follows_its_prior(tmp_path):
    name, edit = "prototype-editor", ("config.max_length * (1 + 1e-6)", "config.max_length * 2")
    runs = trained(name, name), trained(copy_of(name, tmp_path, edit), name)
    ours, mine = (run.evaluate(CASES[name][1](12), importance_samples=2)["kl"] for run in runs)
    assert mine - ours == pytest.approx(math.log(2), abs=1e-4)


def test_perplexity_follows_an_edited_alignment(tmp_path):
    name, edit = "variational-attention", ("logits=steps.logits", "logits=9 * steps.logits")
    run, rows = trained(copy_of(name, tmp_path, edit), name), CASES[name][1](3, 1)
    batch, terms = run.batch(rows), []
    for place in torch.arange(batch.text.real.size(1)):
        trace = poutine.trace(poutine.condition(run.model, {"alignment": place})).get_trace(batch)
        trace.compute_log_prob()
        terms.append(trace.nodes["alignment"]["log_prob"] + trace.nodes["target"]["log_prob"])
    expected = (-torch.stack(terms).logsumexp(0).mean()).exp().item()
    assert run.evaluate(rows)["perplexity"] == pytest.approx(expected, rel=1e-4)


def test_predictions_follow_an_edited_story(tmp_path):
    edit = "self.scorer(batch), obs", "towards_o(self.scorer(batch)), obs"
    bonus = "99.0 * (crf.marginals.new_ones(crf.marginals.shape).cumsum(-1) == 1)"
    define = "\ndef build", f"\ntowards_o = lambda crf: crf.tilt({bonus})\ndef build"
    run = trained(copy_of("lstm-crf", tmp_path, edit, define), "lstm-crf")
    assert set(run.predict(planted.entities(4)).prediction.explode()) == {"O"}


def test_prodlda_with_nvldas_line_is_a_mixture(tmp_path):
    edit = "self.normalize(self.dropout(theta) @ self.beta)", "(theta @ softmax(self.beta)).log()"
    entry, rows = copy_of("prodlda", tmp_path, edit), CASES["prodlda"][1](4, 1)
    run = trained(entry, "prodlda")
    counts, codes = run.batch(rows).text.counts.to_dense(), posteriors(run, rows).sample((5000,))
    costs = -(counts * (codes.softmax(-1) @ run.model.beta.softmax(-1)).log()).sum(-1).mean(-1)
    found = run.evaluate(rows, importance_samples=5000)["reconstruction"]
    assert_near(found, costs.mean(), (2 * costs.var() / 5000 + 1 / 5000).sqrt(), sharper_than=0.5)


def test_proportions_and_top_words_follow_an_edited_stick(tmp_path):
    edit = "probabilities(left + taken)", "probabilities(left + taken).flip(-1)"
    ours, mine = trained("gsb", "gsb"), trained(copy_of("gsb", tmp_path, edit), "gsb")
    mine.model.load_state_dict(ours.model.state_dict())
    mine.guide.load_state_dict(ours.guide.state_dict())
    flipped, usual = (x.proportions(CASES["gsb"][1](3, 1)).to_numpy() for x in (mine, ours))
    assert flipped == pytest.approx(usual[:, ::-1]) and mine.top_words() == ours.top_words()


def test_the_classifiers_probabilities_follow_its_edited_story(tmp_path):
    edit = "known[..., None] * logits", "known[..., None] * torch.tensor([0.7, 0.2, 0.1]).log()"
    entry = copy_of(
        "classifier", tmp_path, edit, ("Bernoulli(chance)", "Bernoulli(0 * chance + 1)")
    )
    found = trained(entry, "classifier").predict_proba(["rose hedge"])
    assert found.iloc[0].tolist() == pytest.approx([0.7, 0.2, 0.1])


@pytest.mark.parametrize(
    "name, old, new, message",
    [
        (
            "prodlda",
            'sample("code"',
            'sample("cdoe"',
            r"\['cdoe'\], but the guide's are \['code'\]",
        ),
        ("prodlda", 'plate("texts"', 'plate("rows"', "plate statements"),
        ("nvdm", ".to_event(1)", ".expand([1, len(self.origin)]).to_event(2)", "event_dims"),
        ("nvdm", "Normal(self.origin, 1.0)", "Normal(self.origin[:1], 1.0)", "shapes disagree"),
        (
            "nvdm",
            "Normal(self.origin, 1.0)",
            "pyro.distributions.LogNormal(self.origin, 1.0)",
            "support",
        ),
        ("rationale", 'sample("gates", choices)', 'sample("gate", choices)', "'gate'"),
        ("ssvae", 'sample("code"', 'sample("z"', "'z'"),
        (
            "lstm-crf",
            'return pyro.sample("tags"',
            'pyro.sample("z", pyro.distributions.Normal(0, 1)); return pyro.sample("tags"',
            r"guide's are \[\]",
        ),
        (
            "structvae",
            "self.prior(shape=(len(batch),)), obs=batch.target",
            "self.prior(shape=(len(batch),)), obs=batch.target[:, None]",
            "'prior' cannot start",
        ),
    ],
)
def test_a_mismatch_of_sites_or_shapes_stops_training(name, old, new, message, tmp_path):
    entry = copy_of(name, tmp_path, (old, new))
    with pytest.raises(InputError, match=message):
        trained(entry, name)


def test_a_mismatch_in_a_later_phase_is_found_there(tmp_path):
    edit = (
        'pyro.sample("program", self.prior.frozen(',
        'pyro.sample("porgram", self.prior.frozen(',
    )
    with pytest.raises(InputError, match="'guesses' cannot start.*porgram"):
        trained(copy_of("structvae", tmp_path, edit), "structvae", labels=6)


@pytest.mark.parametrize(
    "budget, asked, epochs",
    [
        (Budget(steps=95), None, 10),
        (Budget(steps=95, epochs=20), None, 20),
        (Budget(epochs=20, most_steps=45), None, 5),
        (Budget(steps=95), 30, 30),
        (Budget(steps=95, warm_up=True), 30, 10),
        (Budget(steps=95, warm_up=True), 3, 3),
    ],
)
def test_a_budget_at_ten_updates_an_epoch(budget, asked, epochs):
    assert budget.resolve(10, asked) == epochs


def test_the_manuals_model_gets_every_command(command, capsys):
    Path("linear.py").write_text(LINEAR)

    def fresh(line):
        registry._added.clear()
        return command(line)

    fresh("train --entry linear.py linear --train news.csv --epochs 20 --temperature 0.5 --out r")
    with pytest.raises(SystemExit):
        fresh("evaluate r news.csv")
    assert re.search("no model 'linear'.*--entry FILE.py", capsys.readouterr().err)
    assert json.loads(fresh("evaluate r news.csv --json --entry linear.py"))["accuracy"] > 0.95
    fresh("train linear --entry linear.py --train news.csv --out r --resume --epochs 21")
    found = json.loads(fresh("inspect r --json --entry=linear.py"))
    assert len(found["history"]) == 21 and found["config"]["temperature"] == 0.5
    fresh("predict r news.csv --output out.csv --entry linear.py")
    assert "prediction" in Path("out.csv").read_text() and "linear" in fresh(
        "list --entry linear.py"
    )
    with pytest.raises(SystemExit):
        fresh("train linear --entry linear.py --help")
    assert "each field is a flag" in capsys.readouterr().out


def test_options_change_when_their_marks_allow(command, capsys):
    source = LINEAR.replace(
        "temperature: float",
        "temperature: PerCall[float] = 1.0\n    note: OnResume[str] = ''\n    size: int",
    ).replace("size: int = 1.0", "size: int = 1")
    source = source.replace(
        "system.model(batch)", "system.model(batch).pow(system.config.temperature)"
    )
    Path("linear.py").write_text(f"from pyro_nlp.data.options import OnResume, PerCall\n{source}")
    train = "train linear --entry linear.py --train news.csv --epochs 1 --out r"
    command(train)
    command(f"{train} --resume --note other")
    command("predict r news.csv --output out.jsonl --entry linear.py --temperature 0")
    assert all(
        json.loads(line)["confidence"] == 1 for line in Path("out.jsonl").read_text().splitlines()
    )
    for line, message in (
        (f"{train} --resume --size 2", "has size = 1"),
        ("evaluate r news.csv --size 2", "--size"),
    ):
        with pytest.raises(SystemExit):
            command(line)
        assert message in capsys.readouterr().err


def test_a_package_offers_its_model_to_every_command_and_to_torchrun(tmp_path):
    (info := tmp_path / "theirs-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: theirs\nVersion: 1.0\n")
    points = "linear = theirs:ENTRY", "broken = nowhere:ENTRY", "usurper = usurper:ENTRY"
    (info / "entry_points.txt").write_text("\n".join(["[pyro_nlp.models]", *points]))
    (tmp_path / "theirs.py").write_text(LINEAR)
    (tmp_path / "usurper.py").write_text(LINEAR.replace('"linear"', '"ssvae"'))
    planted.topics(30).to_csv(tmp_path / "a.csv", index=False)

    def python(line):
        environment = {**os.environ, "PYTHONPATH": str(tmp_path), "OMP_NUM_THREADS": "1"}
        done = subprocess.run(
            [sys.executable, *line.split()],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == 0, done.stderr[-3000:]
        return done

    launch = (
        "-m torch.distributed.run --nproc-per-node=2 --local-addr=127.0.0.1 --rdzv-backend=c10d"
    )
    python(f"{launch} --rdzv-endpoint=127.0.0.1:0 -m pyro_nlp train linear --train a.csv --out r")
    done = python("-m pyro_nlp evaluate r a.csv --json")
    assert json.loads(done.stdout)["accuracy"] > 0.9
    assert "nowhere:ENTRY" in done.stderr and "ssvae is a model of the catalogue" in done.stderr


def test_loading_imports_nothing_that_the_folder_names(tmp_path, monkeypatch):
    trained("nvdm", "nvdm").save(tmp_path / "r")
    (tmp_path / "r" / "trap.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path / "r")
    manifest = json.loads((tmp_path / "r" / "run.json").read_text())
    for name in "trap", "trap:ENTRY", str(tmp_path / "r" / "trap.py"):
        (tmp_path / "r" / "run.json").write_text(json.dumps(manifest | {"model": name}))
        with pytest.raises(InputError, match="needs a model that is not here"):
            pyro_nlp.load(tmp_path / "r")


def test_a_run_of_a_model_that_was_edited_since_says_so(tmp_path):
    trained(copy_of("nvdm", tmp_path), "nvdm").save(tmp_path / "r")
    for edit in (
        ("(BagOptions):\n", "(BagOptions):\n    more: int = 1\n"),
        ("config.num_topics", "7"),
    ):
        copy_of("nvdm", tmp_path, edit)
        with pytest.raises(InputError, match="does not fit mine as it is now written"):
            pyro_nlp.load(tmp_path / "r")


def test_a_name_of_the_catalogue_cannot_be_taken():
    add_entry(nvdm.ENTRY)
    with pytest.raises(InputError, match="another name"):
        trained(replace(nvdm.ENTRY, paper="mine"), "nvdm")
    assert find_entry("nvdm") is nvdm.ENTRY


def test_an_entry_that_cannot_work_is_refused():
    class Undecorated(nvdm.Config):
        layers: int = 3

    @dataclass(frozen=True, kw_only=True)
    class Untyped(nvdm.Config):
        layers = 3

    @dataclass(frozen=True, kw_only=True)
    class Clashing(nvdm.Config):
        out: int = 3

    for change, message in [
        ({"config": Undecorated}, "Undecorated.layers would have no effect"),
        ({"config": Untyped}, "Untyped.layers would have no effect"),
        ({"config": Clashing}, "option 'out'"),
        ({"config": dict}, "TrainingOptions"),
        ({"name": "../up"}, "letters"),
        ({"schedule": None}, "either an objective or a schedule"),
    ]:
        with pytest.raises(InputError, match=message):
            trained(replace(nvdm.ENTRY, **{"name": "mine"} | change), "nvdm")


@pytest.mark.parametrize(
    "source, message",
    [
        (None, "not a Python file"),
        ("x = 1", "defines no model"),
        ("x = 1\ny = z", "line 2: NameError"),
        ("x = (", "SyntaxError.*line 1"),
        (inspect.getsource(nvdm), r"line \d+: .*Write from pyro_nlp"),
        (LINEAR.replace('"linear"', '"nvdm"'), "another name"),
    ],
    ids=range(6),
)
def test_a_faulty_file_is_named_with_its_line(source, message, tmp_path):
    if source is not None:
        (tmp_path / "mine.py").write_text(source)
    with pytest.raises(InputError, match=f"mine.py.*{message}"):
        registry.add_file(tmp_path / "mine.py")
