"""The classifier's claimed accuracy, and its texts of no known class."""

import random

import numpy as np
import pandas as pd
import pytest
import torch
from draws import assert_counts
from planted.subjects import subjects
from pyro import poutine
from scipy.stats import binomtest, kstest

import pyro_nlp
from pyro_nlp import InputError, TextClassifier
from pyro_nlp.catalogue.recipes.classifier.cross_validation import near_copies
from pyro_nlp.catalogue.recipes.estimates import Score, estimate, wilson
from pyro_nlp.data import tokenize
from pyro_nlp.tasks.classification.foreign import Foreign


def train(frame, **options):
    return pyro_nlp.train("classifier", frame, **{"quiet": True, **options})


def claimed(run):
    return [run.inspect()["figures"][key] for key in ("cv_low", "cv_high")]


def test_wilsons_interval():
    for right, count in (0, 7), (33, 60), (20, 20):
        expected = binomtest(right, count).proportion_ci(method="wilson")
        assert wilson(right / count, count) == pytest.approx(tuple(expected), abs=1e-4)


def test_a_score_counts_texts_and_not_their_entities():
    hits = torch.tensor([1.0, 0, 1, 1] * 10)
    assert Score.of(hits) == pytest.approx((0.75, 40))
    assert Score.of(6 * hits, torch.full((40,), 6.0)) == pytest.approx((0.75, 40))


@pytest.mark.parametrize("labelled, others", [(0.6, 0.9), (0.9, 0.6), (0.75, 0.75)])
def test_the_interval_covers_a_calibrated_models_accuracy_on_other_texts(labelled, others):
    def confidences(mean, count):
        return torch.distributions.Beta(8 * mean, 8 * (1 - mean)).sample([count])

    covered = width = 0
    for _ in range(200):
        sure = confidences(labelled, 100)
        scores = map(Score.of, (sure.bernoulli(), sure, confidences(others, 500)))
        _, low, high = estimate(*scores)
        covered += low <= others <= high
        width += (high - low) / 200
    assert covered >= 180 and width < 0.6


@pytest.mark.parametrize("telling, words", [(4, 6), (8, 2)])
def test_classes_with_one_label_or_none_count_against_it(telling, words):
    errors = []
    for seed in range(3):
        rows = subjects(900, classes=77, seed=seed, telling=telling, words=words)
        run = train(rows[:80], unlabeled=rows.text[80:400], epochs=5)
        true = run.evaluate(rows[400:])["accuracy"]
        errors.append(run.inspect()["figures"]["cv_accuracy"] - true)
        assert true < 0.75
    assert abs(np.mean(errors)) < 0.09  # Its standard error is about 0.03.


@pytest.mark.parametrize("copy", ["RT {}", "Fwd: {} thanks", "{} sent from phone"])
def test_near_copies_do_not_flatter_it(copy):
    rows = subjects(40, classes=40, seed=0, words=12).assign(
        label=random.Random(1).choices("ab", k=40)
    )
    run = train(pd.concat([rows, rows.assign(text=rows.text.map(copy.format))]))
    met = run.inspect()["confusion"]
    assert sum(count for *_, count in met) == 40
    assert_counts(sum(count for true, guess, count in met if true == guess), 40, 0.5)


def test_a_class_that_follows_one_template_keeps_its_texts_apart():
    texts = [f"your order number {n} has now left our store" for n in range(5)]
    texts += [
        "we are closed on sunday",
        "Re: we are closed on sunday",
        "we are closed on monday too",
    ]
    groups = near_copies(list(map(tokenize, texts)), [0] * 5 + [1, 1, 2])
    assert len(set(groups[:5])) == 5 and groups[5] == groups[6] != groups[7]


def test_labelling_only_the_hard_texts_does_not_lower_the_claim():
    hard, easy = subjects(90, telling=1, noise=1), subjects(900, telling=6, seed=1)
    run = train(hard, unlabeled=easy.text[:400])
    met, (low, high) = run.inspect()["confusion"], claimed(run)
    plain = sum(count for true, guess, count in met if true == guess) / 90
    assert plain < low < run.evaluate(easy[400:])["accuracy"] < high


def test_labels_that_support_no_figure_give_none():
    found = train(subjects(200).groupby("label").head(1)).inspect()
    assert "cv_low" not in found["figures"] and "cannot support" in found["findings"][0]
    assert "too few" in estimate(Score(0.5, 6), Score(0.5, 6), None).sentence("Accuracy")


def test_a_pool_of_a_broad_class_is_not_foreign_beside_a_narrow_one():
    rows = subjects(3000, classes=5)
    rows["label"] = rows.label.where(rows.label == "a", "broad")
    known = rows[:1000].groupby("label").head(40)
    run = train(known, unlabeled=rows[1000:2000].query("label == 'broad'").text)
    assert run.inspect()["figures"]["foreign_share"] < 0.1


@pytest.fixture(scope="module")
def world():
    """Four known classes and two foreign ones, and a run whose pool holds none of those."""
    rows = subjects(2400, classes=6)
    known, foreign = rows[rows.label < "e"], rows[rows.label >= "e"]
    return train(known[:200], unlabeled=known.text[200:600]), known, foreign


def test_novelty_is_uniform_on_known_texts_and_high_on_foreign_ones(world):
    run, known, foreign = world
    assert kstest(run.predict(known[600:]).novelty, "uniform").statistic < 0.13
    assert 0.01 < run.predict(known[600:], reject=0.05).prediction.isna().mean() < 0.1
    found = run.predict(foreign)
    assert found.novelty.median() > 0.97 and (found.confidence > 0.9).mean() <= 0.03
    assert (run.predict(known[600:]).confidence > 0.9).mean() > 0.5


def test_a_text_with_nothing_known_gets_equal_chances():
    rows = subjects(400, classes=2)
    run = train(pd.concat([rows[rows.label == "a"][:90], rows[rows.label == "b"][:10]]))
    assert run.predict_proba(["", "Привет мир"]).to_numpy() == pytest.approx(
        np.full((2, 2), 0.5), abs=0.01
    )
    assert run.predict([""], allow_foreign=False).confidence.item() > 0.9


def test_the_probabilities_are_the_storys_with_known_summed_out(world):
    run, known, foreign = world
    rows = pd.concat([known[-3:], foreign[:3]])
    batch, expected = run.batch(rows, labels=False), np.zeros((6, 4))
    for is_known, label in np.ndindex(2, 4):
        values = {"known": torch.full((6,), float(is_known)), "label": torch.full((6,), label)}
        trace = poutine.trace(poutine.condition(run.model, values)).get_trace(batch)
        trace.compute_log_prob()
        expected[:, label] += sum(trace.nodes[x]["log_prob"] for x in values).exp().detach().numpy()
    assert run.predict_proba(rows).to_numpy() == pytest.approx(expected, abs=1e-5)


def test_a_pools_foreign_share_is_recovered():
    deviations = torch.cat([torch.randn(3000), 3 + torch.randn(1000)])
    assert Foreign.among(deviations) == pytest.approx((0.25, 3), abs=0.03)
    assert Foreign.among(deviations[:3000], reference=100).share == 0.02


def test_foreign_texts_in_the_pool_are_counted_and_join_no_class(world):
    _, known, foreign = world
    pool = pd.concat([known[200:600], foreign[:200]])

    def foreign_words(**options):
        run = train(known[:200], unlabeled=pool.text, **options)
        theirs = [word[:2] in ("xe", "xf") for word in run._task.words.counts]
        return run, run.model.mixture.words.softmax(1)[:, theirs].sum(1).max()

    (run, share), (_, closed) = foreign_words(), foreign_words(allow_foreign=False)
    assert share < closed / 3
    assert run.inspect()["figures"]["foreign_share"] == pytest.approx(1 / 3, abs=0.1)
    assert (run.to_label(pool.assign(label=None), 50).index.isin(foreign.index)).mean() <= 1 / 3
    report = run.report(pool)
    first = ["Summary", "Classes", "Predictions", "To label next", "Unfamiliar texts", "Confusion"]
    assert report.sections[:6] == first
    assert "look foreign" in report._repr_html_() and len(report.found["unfamiliar"]) == 20


def test_the_none_label_is_no_class_and_teaches_what_is_foreign(world, tmp_path):
    plain, known, foreign = world
    rows = pd.concat([known[:200], foreign[:40].assign(label="Other")])
    train(rows, none_label="other", unlabeled=known.text[200:600]).save(tmp_path)
    run, test = (
        pyro_nlp.load(tmp_path),
        pd.concat([known[600:], foreign[40:].assign(label="other")]),
    )
    assert list(run.predict_proba(test[:1])) == list("abcd")
    figures = run.evaluate(test)
    assert figures["accuracy"] == run.evaluate(known[600:])["accuracy"] > 0.95
    mixed = [
        f"{a} {b.split()[0]} {b}"
        for a, b in zip(known.text[-200:], foreign.text[40:], strict=False)
    ]
    assert figures["novelty_auc"] > 0.98
    assert run.predict(mixed).confidence.mean() < plain.predict(mixed).confidence.mean() - 0.05
    rejecting, answers = run.evaluate(test, reject=0.05), run.predict(test, reject=0.05)
    assert rejecting["accuracy"] == (answers.prediction.fillna("other") == test.label).mean()
    assert rejecting["rejected"] == answers.prediction.isna().mean()
    assert run.confusion(test, reject=0.05).index[-1] == "(none)"
    fitted = TextClassifier(options={"none_label": "Other"}).fit(rows.text, rows.label)
    assert fitted.classes_.tolist() == list("abcd")


def test_rejection_keeps_numbered_classes_whole(world):
    _, known, _ = world
    run = train(known[:60].assign(label=known.label[:60].map(ord)))
    found = run.predict([known.text.iloc[0], ""], reject=0.05).prediction.tolist()
    assert found == [ord(known.label.iloc[0]), None] and isinstance(found[0], int)


def test_a_run_that_cannot_tell_novelty_says_so():
    run = train(subjects(50).groupby("label").head(1))
    assert run.predict(["xaa"]).novelty.isna().all()
    with pytest.raises(InputError, match="--reject needs"):
        run.predict(["xaa"], reject=0.05)


def test_a_few_unlabelled_texts_do_not_move_the_claim():
    rows = subjects(108, telling=1)
    assert claimed(train(rows[:100], unlabeled=rows.text[100:])) == pytest.approx(
        claimed(train(rows[:100])), abs=0.06
    )


def test_labels_that_are_all_on_one_text_are_refused():
    with pytest.raises(InputError, match="Every labelled text is the same"):
        train(pd.DataFrame({"text": "hello", "label": list("abab")}))


def test_labelled_texts_that_are_all_alike_do_not_make_a_shorter_one_surely_foreign():
    """One new text in 37 is less familiar than 36 others, and 2% are taken to be foreign."""
    moods, things = {"glad": "👍😊❤", "cross": "👎😠💔"}, "parcel order refund driver app menu"
    rows = [(f"the {x} {y}", mood) for mood in moods for y in moods[mood] for x in things.split()]
    run = pyro_nlp.train("classifier", pd.DataFrame(rows, columns=["text", "label"]), quiet=True)
    found, known = run.predict(["😊😊", "thanks 👎🏽"]), 0.98 / (0.98 + 0.02 * 37)
    assert found.prediction.tolist() == ["glad", "cross"]
    assert found.confidence.tolist() == pytest.approx([known + (1 - known) / 2] * 2, abs=0.01)
