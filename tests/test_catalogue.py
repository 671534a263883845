"""What every entry must do. A new entry joins these tests by existing."""

import copy
import os
import pickle

import pandas as pd
import planted
import pyro
import pytest
import torch
from forcing import interrupted_at
from planted import OPTIONS, PLANTED
from pyro import poutine
from pyro.infer import Predictive

import pyro_nlp
from pyro_nlp.catalogue import Sampling, entries

# Options beyond the defaults, whose paths must pass the same tests.
VARIANTS = [
    ("classifier", {"labels_per_class": 3}),
    ("ssvae", {"estimator": "gumbel", "labels_per_class": 3}),
    ("ssvae", {"estimator": "score", "labels_per_class": 3}),
    ("ssvae", {"estimator": "score", "labels_per_class": 3, "baseline": "input", "samples": 1}),
    ("ssvae", {"decoder": "cnn", "labels_per_class": 20, "free_bits": 0.1}),
    ("ssvae", {"decoder": "lstm", "labels_per_class": 20, "estimator": "score"}),
    ("rationale", {"gate": "independent"}),
    ("rationale", {"gate": "crf"}),
    ("rationale", {"warm_up_steps": 0}),
    *planted.attention.VARIANTS,
    *planted.pairs.VARIANTS,
    *planted.structures.VARIANTS,
    *planted.texts.VARIANTS,
]
PER_WORD = {"gates", "tags", "source_tree", "selection"}  # latents with a value for each token
CASES = [(name, {}) for name in entries()] + VARIANTS


def corpus(name, rows, seed=0):
    return PLANTED[entries()[name].task.name][0](rows, seed)


@pytest.fixture(scope="module", params=CASES, ids=str)
def case(request):
    """Its scope keeps a case's tests together, so that one worker trains it once."""
    name, options = request.param
    return name, {"epochs": 12, "batch_size": 16, "quiet": True, **OPTIONS.get(name, {}), **options}


@pytest.fixture(scope="module")
def trained(case):
    (name, options), seed = case, int(os.environ.get("PYRO_NLP_SEED", "0"))
    return pyro_nlp.train(name, corpus(name, 180), seed=seed, **options), corpus(name, 60, seed=1)


def assert_same(a, b):
    if isinstance(a, pd.DataFrame):
        assert_same(a.to_dict("list"), b.to_dict("list"))
    elif isinstance(a, dict):
        assert_same(list(a.items()), list(b.items()))
    elif isinstance(a, list | tuple):
        for x, y in zip(a, b, strict=True):
            assert_same(x, y)
    else:
        assert a == (pytest.approx(b, abs=1e-4) if isinstance(a, float) else b)


def recovered(run, unseen):
    wanted = PLANTED[entries()[run.name].task.name][1]
    if callable(wanted):
        return wanted(run, unseen)
    figures = run.evaluate(unseen)
    return {name: figures[name] for name in wanted}


def test_learns_planted_structure(trained):
    figures = recovered(*trained)
    assert min(figures.values()) > 0.9, figures


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_trains_on_a_gpu_and_loads_on_either_device(case, tmp_path):
    (name, options), unseen = case, corpus(case[0], 60, seed=1)
    run = pyro_nlp.train(name, corpus(name, 180), out=tmp_path / "run", device="cuda", **options)
    for each in run, *(pyro_nlp.load(tmp_path / "run", device=d) for d in ("cpu", "cuda")):
        assert min(recovered(each, unseen).values()) > 0.9
        assert len(each.predict(unseen)) == len(unseen)
    assert not entries()[name].ability(Sampling) or len(run.sample(2)) == 2


def test_predicts_the_same_after_save_and_load(trained, tmp_path):
    run, unseen = trained
    run.save(tmp_path / "run")
    assert {path.suffix for path in (tmp_path / "run").iterdir()} == {".json", ".safetensors"}
    loaded = pyro_nlp.load(tmp_path / "run")
    assert loaded.predict(unseen).equals(run.predict(unseen))
    assert loaded.evaluate(unseen) == run.evaluate(unseen)
    assert loaded.history.equals(run.history) and loaded.config == run.config
    report = loaded.report(unseen[:6])
    assert {"Learning curves", "Model", "Predictions"} <= set(report.sections)
    assert report._repr_html_() == run.report(unseen[:6])._repr_html_()


def test_predicts_the_same_after_pickling_and_copying(trained):
    run, unseen = trained
    for other in pickle.loads(pickle.dumps(run)), copy.deepcopy(run):
        assert other.predict(unseen[:6]).equals(run.predict(unseen[:6]))
        assert other.inspect() == run.inspect() and other.model is not run.model


def test_takes_a_list_or_a_series_wherever_a_table_of_texts_serves(trained):
    (run, _), texts = trained, pd.Series(["oven fillera", "anchor"], [7, 3], name="review")
    try:
        expected = run.predict(texts.to_frame("text"))
    except pyro_nlp.InputError:
        with pytest.raises(pyro_nlp.InputError, match="the Series"):
            run.predict(texts)
        return
    assert_same(run.predict(texts), expected)
    assert run.predict(texts).index.tolist() == [7, 3]
    for data in texts.tolist(), texts.to_numpy():
        assert_same(run.predict(data), expected)


def test_ignores_padding_and_batch_mates(trained):
    run, unseen = trained
    alone = pd.concat(run.predict(unseen[i : i + 1]) for i in range(12))
    assert_same(alone, run.predict(unseen[:12]))


def test_the_joint_of_a_row_ignores_its_batch_mates(trained):
    run, unseen = trained
    if "turns" in unseen:  # A dialogue's plate has a row for each turn.
        firsts = [[{side: turns[0][side] for side in ("user", "system")}] for turns in unseen.turns]
        unseen = pd.DataFrame({"turns": firsts})

    def observed(rows, latents=None):
        batch = run.batch(rows)
        if latents is None:
            drawn = poutine.util.prune_subsample_sites(poutine.trace(run.guide).get_trace(batch))
            latents = {name: drawn.nodes[name]["value"] for name in drawn.stochastic_nodes}
        trace = poutine.trace(poutine.condition(run.model, latents)).get_trace(batch)
        trace.compute_log_prob()
        return latents, sum(trace.nodes[name]["log_prob"] for name in trace.observation_nodes)

    latents, together = observed(unseen[:8])
    batch = run.batch(unseen[:8])
    lengths = getattr(batch, "text", getattr(batch, "facts", batch)).lengths
    row = int(lengths.argmin())
    place = slice(row, row + 1)
    if entries()[run.name].task.name == "translation":  # Its plate has a row for each word.
        place = torch.repeat_interleave(batch.target.lengths) == row
    own = {name: value[place] for name, value in latents.items()}
    own |= {name: own[name][:, : lengths[row]] for name in PER_WORD & own.keys()}
    assert_same(observed(unseen[row : row + 1], own)[1].tolist(), together[place].tolist())


def test_accepts_empty_and_unknown_text(trained):
    run, _ = trained
    for texts in [""], ["", None, "完全に未知の言葉 ☃"]:
        frame = pd.DataFrame({"text": texts})
        if entries()[run.name].task.name == "dialogue":
            frame = pd.DataFrame({"turns": [[{"user": text} for text in texts], []]})
        if entries()[run.name].task.name == "linking":
            frame["mentions"] = [t and [{"start": 0, "end": 2, "candidates": [t]}] for t in texts]
        if entries()[run.name].task.name == "entailment":
            frame = pd.DataFrame({"source": texts, "target": texts[::-1]})
        if entries()[run.name].task.name == "question-answering":
            frame = pd.DataFrame({"facts": texts, "question": texts[::-1]})
        assert run.predict(frame).prediction.notna().all()


def test_is_a_real_pyro_program(trained):
    run, unseen = trained
    batch = run.batch(unseen[:3], labels=False)
    draws = Predictive(run.model, guide=run.guide, num_samples=2)(batch)
    assert draws and all(len(value) == 2 for value in draws.values())
    graph = pyro.render_model(run.model, model_args=(run.batch(unseen[:3]),)).source
    assert all(site in graph for site in draws)


@pytest.mark.parametrize("name", entries())
def test_resumes_to_the_same_end_beside_a_second_instance(name, tmp_path, monkeypatch, encoder):
    def train(**more):
        options = {**OPTIONS.get(name, {}), "epochs": 2, "quiet": True, **more}
        return pyro_nlp.train(name, corpus(name, 24), **options)

    first = train()
    before, last = weights(first.model, first.guide), first.history.iloc[-1]
    with interrupted_at(monkeypatch, last.phase, 0):
        assert train(out=tmp_path / "run").interrupted
    if hasattr(first.config, "encoder"):
        check_pretrained(train(encoder=encoder, epochs=1), corpus(name, 3, 1), tmp_path / "other")
    again = train(out=tmp_path / "run", resume=True)
    assert torch.equal(weights(first.model, first.guide), before)
    assert torch.equal(weights(again.model, again.guide), before)
    assert not pyro.get_param_store().keys()


def check_pretrained(run, rows, folder):
    """The encoder's features reach the programs, and a saved run has the same ones."""

    def joint(each):
        torch.manual_seed(0)
        batch = each.batch(rows, labels=each.name not in ("compression", "structvae"))
        drawn = poutine.trace(each.guide).get_trace(batch)
        story = poutine.trace(poutine.replay(each.model, drawn)).get_trace(batch)
        return torch.as_tensor(story.log_prob_sum() + drawn.log_prob_sum()).item()

    if run.name == "prototype-editor":  # Its guide reads only the words that were edited.
        rows = rows + " boat owls"
    run.save(folder)
    loaded = pyro_nlp.load(folder)
    assert joint(loaded) == joint(run)
    for tensor in loaded._task.pretrained.frozen().values():
        tensor.normal_()
    assert joint(loaded) != joint(run)


def test_every_model_that_encodes_text_takes_a_pretrained_encoder():
    without = {name for name, entry in entries().items() if not hasattr(entry.config, "encoder")}
    assert without == {"language-model", "entity-linker", "latent-relation-linker"}


def weights(*modules):
    flat = [p.detach().flatten() for module in modules for p in module.parameters()]
    return torch.cat([torch.zeros(0), *flat])
