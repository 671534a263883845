"""The parts of the sentence models, and what a user gets from them."""

import itertools
import json
import math
import random
from dataclasses import replace

import pandas as pd
import planted
import pytest
import torch
from draws import assert_frequencies, assert_mean, interval
from planted.texts import SENTENCES, VERBS, sentences
from pyro import poutine

import pyro_nlp
from pyro_nlp.catalogue import entries
from pyro_nlp.catalogue.sentences import edit_figures, prototype_editor
from pyro_nlp.data import Vocabulary
from pyro_nlp.data.sentences.neighbours import NeighbourIndex
from pyro_nlp.data.vocabulary import END, UNKNOWN
from pyro_nlp.inference import KLControl, Pathwise
from pyro_nlp.inference.traces import log_prob
from pyro_nlp.networks import DilatedDecoder, LSTMDecoder
from pyro_nlp.networks.outputs import ClusteredSoftmax

EVERY = {sentence.format(verb) for sentence in SENTENCES for verb in VERBS}
HEN, OWLS = SENTENCES[0].format("went"), SENTENCES[3].format("went")


def train(name, data=None, **options):
    data = sentences(180) if data is None else data
    return pyro_nlp.train(name, data, quiet=True, **planted.texts.OPTIONS[name] | options)


def test_the_clustered_softmax_is_a_distribution():
    words = Vocabulary({f"w{n}": 5000 - n for n in range(4500)})
    output, states = ClusteredSoftmax(16, words), torch.randn(4, 16)
    logs, ids = output.log_prob(states), torch.tensor([1, 299, 300, 4501])
    assert output.n_clusters == 2 and torch.allclose(logs.exp().sum(-1), torch.ones(4))
    assert torch.allclose(output.score(states, ids), logs[range(4), ids], atol=1e-5)


@pytest.mark.parametrize("name", ["language-model", "sentence-vae", "dilated-vae"])
def test_no_softmax_is_computed_on_padding(name):
    run, rows = train(name, sentences(4), epochs=1), []
    run.model.decoder.output.register_forward_hook(lambda _, x, __: rows.append(x[0].shape[:-1]))
    poutine.trace(run.model).get_trace(run.batch(["the", "", HEN])).log_prob_sum()
    assert rows == [(2 + 1 + 8,)]


def test_word_dropout_hides_inputs_in_training_and_always_if_total():
    words = Vocabulary.fit(["a", "b", "c"])
    previous, code = torch.randint(END + 1, 5, (200, 40)), torch.zeros(200, 0)

    def hidden(rate, training):
        decoder = LSTMDecoder(words, 0, 4, 40, 0.0, word_dropout=rate).train(training)
        inputs = decoder.inputs(previous, code)
        return (inputs == decoder.embed.weight[UNKNOWN]).all(-1).flatten()

    assert_mean(hidden(0.4, True), 0.4, sharper_than=0.03)
    assert not hidden(0.4, False).any() and hidden(1, False).all()


def test_the_dilated_guide_starts_from_a_language_model():
    assert train("dilated-vae", sentences(4), epochs=1).history.phase[0] == "language model"


def test_a_collapse_is_reported_with_remedies(caplog):
    run = train("sentence-vae", anneal_steps=0, word_dropout=0)
    assert run.evaluate(sentences(40, 1))["kl"] < 0.5
    assert "posterior has collapsed" in caplog.text and "--posterior vmf" in caplog.text


def test_the_uses_of_a_code(command, tmp_path, caplog):
    train("vmf-vae", kappa=500, latent_size=8, epochs=40, learning_rate=0.01).save("r")
    assert "collapsed" not in caplog.text
    path = command(f"interpolate r '{HEN}' '{OWLS}' --steps 5").splitlines()
    assert len(path) == 5 and (path[0], path[-1]) == (HEN, OWLS)
    assert command("impute r 'The red _ went _ the gate'").strip() == HEN.capitalize()
    drawn = command("sample r -n 2000 --seed 0").splitlines()
    assert interval([text in EVERY for text in drawn])[0] > 0.05 and len(set(drawn)) > 4
    (tmp_path / "a.txt").write_text(f"{OWLS}\n{HEN}\n{OWLS}\n")
    command("encode r a.txt --output codes.csv")
    codes = pd.read_csv("codes.csv", index_col="text").to_numpy()
    assert codes[0] @ codes[2] == pytest.approx(1, abs=1e-4) and codes[0] @ codes[1] < 0.8
    figures = json.loads(command("evaluate r a.txt --json --importance-samples 7"))
    assert figures["importance_samples"] == 7


def test_a_use_that_a_model_lacks_names_those_that_have_it():
    run = train("language-model", sentences(4), epochs=1)
    with pytest.raises(pyro_nlp.InputError, match="does not edit. Train one of: prototype-editor"):
        run.edit(HEN)
    with pytest.raises(pyro_nlp.InputError, match="has no topics.*prodlda"):
        run.topics()
    with pytest.raises(pyro_nlp.InputError, match="_ between spaces"):
        train("vmf-vae", sentences(4), epochs=1).impute(HEN)


def test_minhash_finds_the_neighbours_that_brute_force_does():
    draw = random.Random(0)
    texts = [draw.sample(range(30), draw.randint(0, 8)) for _ in range(300)]
    queries = [[*text, draw.randrange(30)] for text in texts]
    wanted, missed = 0, 0
    for query, (numbers, far) in zip(
        queries, NeighbourIndex(texts, 30).search(queries), strict=True
    ):
        exact = [1 - len({*query} & {*text}) / len({*query, *text}) for text in texts]
        assert far.tolist() == pytest.approx(sorted(exact[n] for n in numbers))
        assert far.tolist() == pytest.approx([exact[n] for n in numbers])
        near = {n for n, distance in enumerate(exact) if distance < 0.5}
        wanted, missed = wanted + len(near), missed + len(near - set(numbers))
    assert wanted > 300 and missed < 0.02 * wanted


def test_the_editor_learns_an_edit_and_repeats_it(command):
    run = train("prototype-editor", sorted(EVERY) * 3, kappa=50, epochs=40, neighbours=5)
    run.save("r")
    like = f"'{HEN}' '{HEN.replace('went', 'drifted')}'"
    assert command(f"edit r '{OWLS}' -n 1 --like {like}").strip() == OWLS.replace("went", "drifted")
    edits = run.edit(OWLS, 1000).text
    assert all(
        interval((edits == x).tolist())[0] > 0 for x in (OWLS, OWLS.replace("went", "drifted"))
    )

    batch = run.batch([HEN] * 2000)
    guide = poutine.trace(run.guide).get_trace(batch)
    model = poutine.trace(poutine.replay(run.model, guide)).get_trace(batch)
    q, p = (log_prob(x.nodes["length"]) + log_prob(x.nodes["direction"]) for x in (guide, model))
    assert_mean(q - p, run.evaluate([HEN])["kl"], sharper_than=0.2)
    assert model.nodes["prototype"]["fn"].log_prob(batch.prototypes)[0] == pytest.approx(
        -math.log(24)
    )


@torch.no_grad()
def test_the_editors_nll_is_the_evidence_that_its_prior_gives(monkeypatch):
    """The guide's window holds a fifth of the lengths, and so cannot estimate this alone."""
    run = train("prototype-editor", [HEN] * 40, editor_share=0.9, length_noise=2, epochs=30)
    edits = poutine.trace(run.model).get_trace(run.batch([HEN] * 8000)).nodes["words"]
    chances = log_prob(edits).exp().view(40, -1).mean(1)
    monkeypatch.setattr(edit_figures, "_AT_ONCE", 100)
    system = run._using({"importance_samples": 100})._system
    found = pd.DataFrame(edit_figures.measure(system, run._typed(HEN), True) for _ in range(40))
    evidence, scratch = torch.tensor(-found[["nll", "language_model_nll"]].values).exp().T
    edited = 0.9 * chances * 10 / 40  # prototypes
    assert_mean(evidence - 0.1 * scratch - edited, 0, sharper_than=0.2 * edited.mean())


def test_the_editors_share_is_the_best_for_its_development_data(monkeypatch):
    """Three texts in eight can only be edits, and the rest cannot be."""
    edited = torch.tensor([0.0] * 3 + [-99.0] * 5).expand(2, -1)
    monkeypatch.setattr(edit_figures, "_edited", lambda *_: edited)
    monkeypatch.setattr(edit_figures, "_from_scratch", lambda *_: -99 - edited)
    monkeypatch.setattr(prototype_editor, "_REFIT", 2)
    monkeypatch.setattr(edit_figures, "_of_edit_vectors", lambda *_: {})
    options = {"dev": sentences(8), "epochs": 1, "batch_size": 4, "average": 0}
    runs = (
        train("prototype-editor", sentences(16), editor_share=x, **options) for x in (None, 0.2)
    )
    assert [run.model.share.item() for run in runs] == pytest.approx([3 / 8, 0.2])


@pytest.mark.parametrize("kind, rest", [(LSTMDecoder, ()), (DilatedDecoder, ([1, 2],))])
def test_sequence_decoders_are_normalised_and_sample_what_they_score(kind, rest):
    words = kind(Vocabulary({"a": 1}), 2, 8, 3, 0.0, *rest)(torch.randn(2))
    texts = [text for n in range(4) for text in itertools.product([0, 2], repeat=n)]
    values = torch.tensor([[*text, *[END] * (3 - len(text))] for text in texts])
    probs = words.log_prob(values).exp().detach()
    assert probs.sum().item() == pytest.approx(1)
    assert_frequencies((words.sample([40_000])[:, None] == values).all(-1).sum(0), 40_000, probs)


def test_the_dilated_decoder_sees_exactly_its_field():
    decoder = DilatedDecoder(Vocabulary({"a": 1}), 0, 32, 30, 0.0, [1, 2, 4])
    inputs = torch.randn(8, 30, 32, requires_grad=True)
    decoder.read(inputs, torch.zeros(8, 0))[:, 20].sum().backward()
    assert inputs.grad.abs().sum((0, 2)).nonzero().flatten().tolist() == list(range(6, 21))


def test_a_collapsed_posterior_fails_the_planted_test(monkeypatch):
    """Under twenty times the KL's usual cost, the decoder learns the sentences without a code."""
    monkeypatch.setattr("pyro_nlp.catalogue.registry._added", {})
    entry, options = entries()["sentence-vae"], planted.OPTIONS["sentence-vae"]
    costly = Pathwise(kl=[KLControl(("code",), end=20.0)])
    collapsing = replace(entry, name="collapsing", schedule=None, objective=costly)
    run = pyro_nlp.train(collapsing, planted.texts.sentences(180), quiet=True, **options)
    found = planted.texts.codes_used(run, planted.texts.sentences(60, 1))
    assert found["gap"] > 0.9 and found["rebuilt"] < 0.6
