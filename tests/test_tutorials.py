"""Each notebook finds what it concludes."""

from pathlib import Path

import jupytext
import pytest
from tiny_models import saved

from pyro_nlp.data.corpora.registry import Corpus

ROOT = Path(__file__).parents[1]
WORDS = " Paris", " London", " the", " sea", " a", " box", " rain"


@pytest.fixture(autouse=True)
def no_corpora(monkeypatch):
    """The sections on real corpora take minutes; `make tutorials` runs them."""
    monkeypatch.setattr(Corpus, "present", False)


def run_notebook(name):
    notebook, found = jupytext.read(ROOT / "tutorials" / name), {}
    assert {cell.cell_type for cell in notebook.cells} == {"markdown", "code"}
    exec("\n".join(cell.source for cell in notebook.cells if cell.cell_type == "code"), found)
    return found


def test_the_latent_tree_tutorial_is_a_notebook_whose_parser_learns():
    found = run_notebook("latent_tree.py")
    assert found["before"] < 0.5 and found["after"] > found["ceiling"] - 0.03 > 0.8


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
def test_the_estimator_tutorial_finds_what_it_concludes(monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "Agg")
    found = run_notebook("estimators.py")
    table, beyond = found["table"], found["beyond"]
    gumbel, score = (table.filter(like=name, axis=0) for name in ("Gumbel", "score"))
    assert table.loc["enumeration"].max() < 1e-4 and len(found["figure"].axes) == 2
    low, high = (gumbel.bias + sign * 5 * gumbel.noise for sign in (-1, 1))
    assert low.iloc[0] > high.iloc[1] > low.iloc[2] and gumbel.variance.is_monotonic_increasing
    assert beyond[gumbel.index[0]] > 0.5
    assert (score.bias < 5 * score.noise).all() and 5 * score.noise.min() < 0.15
    none, constant, by_input, four, leave_one_out, _ = score.variance
    assert none > 5 * constant > 10 * by_input and four > 10 * leave_one_out
    assert beyond.filter(like="MLE").is_monotonic_increasing and beyond["straight-through"] > 0.5
    relaxed, through, implicit, sampled, distinct = found["trees"].itertuples()
    assert through.bias < 0.1 < min(relaxed.bias, implicit.bias)
    assert distinct.bias < 5 * distinct.noise < 0.2 and distinct.variance < sampled.variance


def test_the_topic_tutorial_finds_the_sections_of_the_news():
    found = run_notebook("topics.py")
    shares = found["shares"].pivot(index="name", columns="section", values="share")
    assert (shares.max(axis=1) / shares.sum(axis=1)).mean() > 0.75
    named = shares.idxmax(axis=1)[["Oil", "Rugby", "Politics"]]
    assert named.tolist() == ["business", "sports", "politics"]
    assert found["new"].topic_name.tolist() == ["Oil", "Rugby", "No topic"]


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
def test_the_collapse_tutorial_finds_what_it_concludes(monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "Agg")
    found = run_notebook("collapse.py")
    table, path = found["table"], found["path"].tolist()
    saved = table.prior_reconstruction - table.reconstruction
    assert table.kl["plain"] < 0.1 and saved["plain"] < 0.1 and table.nll.idxmin() == "plain"
    assert (table.kl.drop("plain") > 1).all() and (saved.drop("plain") > 1).all()
    for written, end in zip((path[0], path[-1]), found["ENDS"], strict=True):
        assert written.split(",")[0] == end.split(",")[0]  # the thing and the mood
    assert [name for name, run in found["runs"].items() if run.inspect()["warnings"]] == ["plain"]


def test_the_label_set_tutorial_finds_what_it_concludes():
    found = run_notebook("label_sets.py")
    table, filled = found["table"], found["filled"].explode(["tokens", "entity"])
    assert table.f1["partial"] > 0.95 and table.recall["pooled"] < 0.75
    named = ~filled.tokens.isin(" ".join(found["FRAMES"]).split())
    assert (named == (filled.entity > 0.5)).all()


def test_the_tutorial_on_few_trees_finds_what_it_concludes():
    found = run_notebook("few_trees.py")
    assert found["table"].uas.min() > 0.7 and found["after"] > found["table"].uas["trees alone"]
    assert found["confidence"][True] > found["confidence"][False]
    assert found["soft"].sum(-1).tolist() == pytest.approx([1] * len(found["words"]), abs=1e-5)


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
def test_the_attention_tutorial_finds_what_it_concludes(monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "Agg")
    found = run_notebook("attention.py")
    assert found["table"].perplexity.max() < 1.2 and len(found["figure"].axes) == 4
    assert found["peaks"]["posterior"] > found["peaks"]["structured"]


def test_the_first_tutorial_gains_from_unlabelled_articles():
    found = run_notebook("classify.py")
    accuracy, wrong = found["accuracy"], found["wrong"]
    assert accuracy["and text"] > max(0.9, accuracy["25 labels"] + 0.05)
    assert found["articles"].label.count() == 25 and wrong[:100].sum() > 0.7 * wrong.sum()


def test_the_tutorial_on_entities_finds_new_ones_in_a_document():
    found = run_notebook("entities.py")
    assert found["scores"].f1.min() > 0.9
    assert [span["text"] for span in found["spans"]] == ["K-7", "Porto", "La Paz", "V-2040"]


def test_the_tutorial_on_an_own_model_finds_what_it_concludes(monkeypatch):
    monkeypatch.setattr("pyro_nlp.catalogue.registry._added", {})
    found = run_notebook("own_model.py")
    table, run = found["table"], found["again"]
    assert table.largest_share.between(0.35, 0.5).all() and 0 < abs(table.elbo.diff().iloc[1]) < 3
    assert run.inspect()["graph"][0]["distribution"] == "Laplace"


def test_the_short_tutorials_find_what_they_conclude():
    assert run_notebook("rationales.py")["found"] > 0.9
    totals = run_notebook("label_bias.py")["table"].sum()
    assert totals["local"] < 1.001 and totals["global"] > 1.8
    scores = run_notebook("linking.py")["table"].f1
    assert scores["local"] < 0.5 and scores["joint"] > 0.95
    found = run_notebook("programs.py")
    assert found["figures"]["exact_match"] > 0.9
    assert found["odd"].prediction[0] == "(count (near x oslo))"


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
def test_the_labelling_tutorial_claims_what_is_true(monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "Agg")
    found = run_notebook("labelling.py")
    table = found["table"]
    assert len(table) == 5 and table.true.between(table.low, table.high).sum() >= 4
    assert (table.high - table.low).iloc[-1] < (table.high - table.low).iloc[0]
    assert found["slip"] in found["issues"].index[:3]
    assert found["answers"].prediction.isna().tolist() == [False, True]


def test_the_annotator_tutorial_finds_what_it_concludes():
    found = run_notebook("annotators.py")
    sources, f1 = found["sources"], found["table"].f1
    assert sources.precision.idxmin() == "overruns" and sources.recall["skims"] < 0.75
    assert sources.recall["rules"] == pytest.approx(0.6, abs=0.1)
    assert f1["all sources"] > max(0.9, f1["skims"] + 0.03, f1["overruns"] + 0.03)


def test_the_tutorial_on_constraints_finds_that_smc_corrects_masking(tmp_path, monkeypatch):
    """A tiny model with random weights stands in for the pretrained one."""
    monkeypatch.setenv("TUTORIAL_MODEL", str(saved("gpt2", tmp_path, WORDS)))
    found = run_notebook("constrained.py")
    assert found["errors"].SMC < 0.1 < found["errors"].masking
    assert all(" rain" in text for text in found["lm"].decode(found["values"], found["tokenizer"]))


def test_the_tutorial_on_reasoning_writes_rationales_of_its_form(tmp_path, monkeypatch):
    monkeypatch.setenv("TUTORIAL_MODEL", str(saved("t5", tmp_path)))
    monkeypatch.setenv("TUTORIAL_STEPS", "2")
    found = run_notebook("reasoning.py")
    assert set(found["written"]) <= {f"Where is {name}?" for name in found["PEOPLE"]}
    before = found["trained"](found["reasoned"], None, 0).state_dict()
    assert any(not x.equal(before[name]) for name, x in found["network"].state_dict().items())
