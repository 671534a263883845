"""What makes ssvae and rationale themselves."""

import itertools
import random

import pandas as pd
import planted
import pytest
import torch
from draws import assert_frequencies, assert_near
from forcing import mean_gradient
from torch.testing import assert_close

import pyro_nlp
from pyro_nlp.inference import ScoreFunction

GATES = ["crf", "dependent", "independent"]


def train(name, frame, **options):
    return pyro_nlp.train(name, frame, **{"quiet": True, "batch_size": 16, **options})


def classifier(decoder):
    return ("classifier", {}) if decoder == "mixture" else ("ssvae", {"decoder": decoder})


@pytest.mark.parametrize("decoder", ["mixture", "bag", "cnn"])
def test_a_classifier_learns_from_unlabelled_text_what_the_labels_cannot_teach(decoder):
    labelled = pd.DataFrame([(" ".join(w[:3]), y) for y, w in planted.TOPICS.items()])
    labelled.columns = ["text", "label"]
    unseen = pd.DataFrame([(x, y) for y, w in planted.TOPICS.items() for x in w[3:]])
    unseen.columns = ["text", "label"]
    name, options = classifier(decoder)
    options |= {"unlabeled": planted.topics(150), "epochs": 20}
    options |= {"hidden_size": 8, "learning_rate": 0.02, "epochs": 8} if decoder == "cnn" else {}
    least = 0.8 if decoder == "cnn" else 1
    assert train(name, labelled, **options).evaluate(unseen)["accuracy"] >= least
    alone = train(name, labelled, ignore_unlabeled=True, **options)
    assert alone.evaluate(unseen)["accuracy"] < 0.5


@pytest.mark.parametrize("decoder", ["mixture", "bag", "cnn", "lstm"])
def test_a_classifier_samples_the_class_asked_for(decoder):
    name, options = classifier(decoder)
    run = train(name, planted.topics(180), epochs=25, **options)
    drawn = run.sample(30, label="harbour", seed=0)
    words = [word for text in drawn.text for word in text.split() if word not in planted.FILLER]
    assert sum(word in planted.TOPICS["harbour"] for word in words) > 0.7 * len(words) > 30
    assert drawn.equals(run.sample(30, label="harbour", seed=0))
    assert set(run.sample(30, seed=0).label) == set(planted.TOPICS)
    if decoder in ("mixture", "bag"):
        assert set(run.top_words(8)["garden"]) == set(planted.TOPICS["garden"])


@pytest.mark.parametrize("gate", GATES)
def test_rationale_gradient_is_that_of_the_expected_cost(gate):
    run = train("rationale", planted.cued(16), gate=gate, epochs=2, continuity=0.7)
    batch = run.batch(pd.DataFrame({"text": ["fillera superb fillerb"], "label": ["good"]}))
    dtype = torch.long if gate == "crf" else torch.float
    values = torch.tensor(list(itertools.product([0, 1], repeat=3)), dtype=dtype)[:, None]
    probs = run.guide.gates(batch.text).log_prob(values).exp()
    assert probs.sum().item() == pytest.approx(1)
    marginals, error = (probs[..., None] * values).sum(0), 0.0
    if gate == "dependent":  # Its marginals are the mean of the chances along 16 runs.
        chances = run.guide.gates(batch.text).logits(values).sigmoid()
        error = ((probs[..., None] * (chances - marginals).square()).sum(0) / 16).sqrt()
    found = run.guide.gates.marginals(batch.text)
    assert_near(found, marginals, error, sharper_than=0.01, slack=1e-5)

    excess, switches = values.sum(-1) / 3 - 0.2, values.diff().abs().sum(-1) / 3
    squared = (probs * excess).sum() ** 2 if gate == "crf" else excess**2
    price = run.model.budget.multiplier.item()
    loss = -run.model.outcome(batch.text, values).log_prob(batch.labels)
    exact = (probs * (loss + price * excess + 2 * squared + 0.7 * switches)).sum()
    parameters = [*run.guide.gates.parameters(), *run.model.encoder.parameters()]
    expected = torch.cat([g.flatten() for g in torch.autograd.grad(exact, parameters)])
    found = mean_gradient(ScoreFunction(), run.model, run.guide, batch, "gates", values, parameters)
    assert_close(found, (exact.detach(), expected), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("gate", GATES)
def test_gates_sample_what_they_score(gate):
    run = train("rationale", planted.cued(16), gate=gate, epochs=1, select=0.5)
    if gate == "dependent":
        run.guide.gates.recall.weight.data *= 30
    choices = run.guide.gates(run.batch(pd.DataFrame({"text": ["a b c"]}), labels=False).text)
    drawn = choices.sample([20_000])
    values = torch.tensor(list(itertools.product([0, 1], repeat=3))).to(drawn)[:, None]
    counts = (drawn[:, 0] == values).all(-1).sum(1)
    assert_frequencies(counts, len(drawn), choices.log_prob(values).exp()[:, 0])


def test_the_predictor_learns_nothing_of_unselected_words():
    run = train("rationale", planted.cued(16), epochs=2)
    texts = ["superb fillera fillerb", "dreadful fillera tedious", "superb fillerc fillerb"]
    text = run.batch(pd.DataFrame({"text": texts}), labels=False).text
    probs = run.model.outcome(text, torch.tensor([0, 1, 0])).probs
    assert torch.equal(probs[0], probs[1]) and not torch.equal(probs[0], probs[2])


@pytest.mark.parametrize("gate", GATES)
def test_the_multiplier_holds_the_share(gate):
    """Every word adds to the rating, so the likelihood has no reason to settle at this share."""
    worth = {"superb": 1, "lovely": 1, "dreadful": -1, "tedious": -1}
    draw = random.Random(0)
    texts = [draw.choices(list(worth), k=10) for _ in range(160)]
    frame = pd.DataFrame({"text": map(" ".join, texts)})
    frame["label"] = [sum(map(worth.get, words)) for words in texts]
    run = train("rationale", frame, gate=gate, target="rating", select=0.3, epochs=25)
    assert run.evaluate(frame)["generator_share"] == pytest.approx(0.3, abs=0.06)
    budget, text = run.model.budget, run.batch(frame[:1]).text
    assert budget.multiplier.abs() > 0.01  # It swings about its level, at times near 0.
    for gates, excess in (torch.ones(1, 10), 0.7), (torch.zeros(1, 10), -0.3):
        (slope,) = torch.autograd.grad(budget.of_sample(gates, text).sum(), budget.multiplier)
        assert slope.item() == pytest.approx(-excess)  # Descent raises the price of an excess.


def test_rationale_predicts_ratings_with_offsets():
    frame = planted.cued(160).assign(label=lambda f: f.label.map({"good": 4.5, "bad": 1.0}))
    run = train("rationale", frame, target="rating", epochs=15)
    assert run.evaluate(frame)["mse"] < 0.2
    row = run.predict(pd.DataFrame({"text": ["  fillerb\nfillera LOVELY fillerc"]})).iloc[0]
    assert row.rationale == [
        {"text": "LOVELY", "start": 18, "end": 24, "start_char": 18, "end_char": 24}
    ]
    assert row.prediction == pytest.approx(4.5, abs=0.6) and 0 < row.confidence <= 1


def test_ssvae_trains_on_texts_that_have_no_content_word():
    frame = pd.DataFrame({"text": ["who is it", "where is it"] * 6, "label": ["who", "where"] * 6})
    assert train("ssvae", frame).evaluate(frame)["accuracy"] == 1
