"""The classifier: its regression, its EM and its cross-validation."""

import random

import numpy as np
import pandas as pd
import planted
import pytest
import torch
from draws import assert_counts, assert_near
from planted.subjects import subjects
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB
from torch.testing import assert_close

import pyro_nlp
from pyro_nlp.catalogue.recipes.classifier import em
from pyro_nlp.catalogue.recipes.classifier.cross_validation import choose_powers, folds
from pyro_nlp.catalogue.recipes.classifier.regression import SoftmaxRegression
from pyro_nlp.data.ngrams import SparseRows
from pyro_nlp.tasks.classification import batches, documents


def train(frame, **options):
    return pyro_nlp.train("classifier", frame, **{"quiet": True, **options})


def table(rows):
    return pd.DataFrame(rows, columns=["text", "label"])


def test_the_regression_finds_the_optimum_that_scikit_learn_finds():
    torch.manual_seed(0)
    x, labels = torch.randn(60, 12) * (torch.rand(60, 12) < 0.4) / 4, torch.arange(60) % 3
    regression, used = SoftmaxRegression(8, 4, 3), torch.arange(60) < 45
    rows = csr_array(x[:, :8].numpy())
    sparse = SparseRows(*map(torch.from_numpy, (rows.indptr, rows.indices, rows.data)), 8)
    logits = regression.fit(sparse, x[:, 8:], torch.eye(3)[labels], used)
    peer = LogisticRegression(C=100, fit_intercept=False, tol=1e-8, max_iter=1000)
    expected = peer.fit(x[used].double(), labels[used]).predict_proba(x.double())
    assert_close(logits.softmax(1), torch.tensor(expected).float(), atol=0.01, rtol=0)
    assert_close(regression(sparse, x[:, 8:]), logits)


def test_a_round_of_em_is_that_of_naive_bayes():
    frame, unseen = planted.topics(60), planted.topics(9, 1)
    frame.loc[9:, "label"] = None
    run = train(frame, epochs=1, allow_foreign=False)
    vectorizer = TfidfVectorizer(sublinear_tf=True)
    x, names = vectorizer.fit_transform(frame.text), sorted(planted.TOPICS)
    weights = [em._LABEL_WEIGHT] * 9
    first = MultinomialNB(alpha=0.1).fit(x[:9], frame.label[:9], weights)
    rows, labels = [*range(9), *np.repeat(range(9, 60), 3)], [*frame.label[:9], *names * 51]
    second = MultinomialNB(alpha=0.1).fit(
        x[rows], labels, [*weights, *first.predict_proba(x[9:]).flat]
    )
    second.class_log_prior_ = np.log((np.exp(second.class_log_prior_) + 1 / 3) / 2)
    expected = second.predict_joint_log_proba(vectorizer.transform(unseen.text))
    found = run.model.mixture.joint(run.batch(unseen, labels=False)).detach()
    assert_close(found, torch.tensor(expected).float())
    run.model.powers.copy_(torch.tensor([0, 1]))
    exact = second.predict_proba(vectorizer.transform(unseen.text))
    assert run.predict_proba(unseen).to_numpy() == pytest.approx(exact, abs=1e-5)


def test_the_nll_is_that_of_the_known_words():
    run = train(planted.topics(30))
    words = [list(run._task.words.counts).index(word) for word in ("oven", "anchor")]
    each = run.model.mixture.words.softmax(1)[:, words].prod(1) * run.model.mixture.prior.softmax(0)
    found = run.evaluate(table([("oven anchor zzz oven", "harbour")]))["nll_bound"]
    assert found == pytest.approx(-each.sum().log().item(), rel=1e-5)


def test_classes_may_differ_in_function_words_alone():
    things = "party", "meeting", "exam", "lamp"
    frame = table([(f"{w} is the {x}", w) for w in ("when", "where", "who") for x in things])
    run = train(frame)
    assert run.predict(["where is the bus", "When is the bus"]).prediction.tolist() == [
        "where",
        "when",
    ]
    assert [words[0] for words in run.top_words(3).values()] == ["when", "where", "who"]
    codes = table([(f"{n} {n + m}", n) for n in (100, 900) for m in range(1, 4)])
    assert train(codes).predict(["900 77"]).prediction.item() == 900


def questions(count, seed):
    """The texts cluster by their subject, but the class is the first word."""
    draw, rows = random.Random(seed), []
    for number in range(count):
        label, subject = (
            ("who", "where", "when")[number % 3],
            draw.choice([*planted.TOPICS.values()]),
        )
        rows.append((" ".join([label, *draw.sample(subject, 4)]), label))
    return table(rows)


def test_unlabelled_text_that_misleads_is_left_out_and_that_is_said(caplog):
    run = train(questions(30, 0), unlabeled=questions(400, 1).text, quiet=False)
    assert run.evaluate(questions(60, 2))["accuracy"] == 1
    assert run.inspect()["figures"]["unlabelled_weight"] == 0
    assert "Unlabelled text was not used" in caplog.text and "95% interval" in caplog.text


def test_a_skewed_pool_does_not_swamp_the_rare_class():
    draw = random.Random(0)
    first, second, rare = planted.TOPICS.values()

    def rows(usual, unusual):
        kinds = [(draw.choice([first, second]), "usual") for _ in range(usual)]
        kinds += [(rare, "rare")] * unusual
        return table([(" ".join(draw.sample(words, 3)), label) for words, label in kinds])

    run = train(rows(10, 10), unlabeled=rows(475, 25).text)
    assert run.evaluate(rows(190, 10))["macro_f1"] > 0.97
    assert run.model.mixture.prior.softmax(0)[0] < 0.4  # The labels' share of "rare" is a half.


def test_on_random_labels_it_reports_chance_and_is_unsure():
    frame = planted.topics(1000)
    frame["label"] = [*random.Random(0).choices("ab", k=800), *[None] * 200]
    run = train(frame)
    figures, scored = run.inspect()["figures"], sum(n for *_, n in run.inspect()["confusion"])
    assert_counts(round(scored * figures["cv_accuracy"]), scored, 0.5)
    assert scored > 600 and figures["cv_low"] < figures["cv_accuracy"] < figures["cv_high"] < 0.65
    assert run.predict(planted.topics(100, 1)).confidence.mean() < 0.6


def test_copies_of_a_text_do_not_flatter_it():
    once = subjects(120).assign(label=random.Random(1).choices("ab", k=120))
    found = train(pd.concat([once, once.assign(text=once.text.str.upper() + "!")] * 5)).inspect()
    assert sum(count for *_, count in found["confusion"]) == 120
    assert_counts(round(120 * found["figures"]["cv_accuracy"]), 120, 0.5)


@pytest.mark.parametrize("count", [2, 3, 7])
def test_every_fold_hides_as_many_of_each_class(count):
    classes = [label for label in range(4) for _ in range(count)]
    found = folds(range(len(classes)), classes, seed=0)
    assert sorted(row for fold in found for row in fold.scored) == list(range(len(classes)))
    for hidden, scored in found:
        assert set(scored) <= set(hidden) and len(set(hidden)) == len(hidden)
        assert sorted(classes[row] for row in hidden) == sorted([*range(4)] * -(-count // 5))


def test_copies_among_the_unlabelled_texts_make_no_class_of_their_own():
    known, texts = planted.topics(9), planted.topics(60, 1).text.tolist()
    run = train(known, unlabeled=texts + [" ".join(planted.FILLER)] * 2000)
    assert run.model.mixture.prior.softmax(0).max() < 0.4


def test_a_run_keeps_no_rare_token_of_an_unlabelled_text_and_no_pair_of_rare_words():
    plain = train(planted.topics(30), unlabeled=["hi", "re", "fw"])._task.schema["ngrams"]
    rows = [f"{x} zelda quill caught measles" for x in ("hi", "re", "fw 4111111111")]
    new = train(planted.topics(30), unlabeled=rows)._task.schema["ngrams"].keys() - plain.keys()
    assert "wzelda" in new and not any(name[0] == "p" or "111" in name for name in new)


def test_every_label_is_trained_on():
    frame = table([(f"word{'abcdefghij'[n // 40]}{n}x", n % 2) for n in range(400)])
    assert train(frame).evaluate(frame)["accuracy"] == 1


def test_folds_spread_each_class_and_hide_an_only_text_once():
    classes = [0] * 10 + [1] * 5 + [2, 2]
    found = folds([*range(15), "same", "same"], classes, seed=0)
    assert sorted(row for fold in found for row in fold.hidden) == list(range(17))
    assert sorted(row for fold in found for row in fold.scored) == list(range(16))
    assert all(sorted(classes[row] for row in fold.scored)[:3] == [0, 0, 1] for fold in found)
    assert [len(fold.scored) for fold in folds(range(30_000), [0, 1] * 15_000, 0)] == [2000]


@pytest.mark.parametrize("truth", [(2.0, 0.0), (0.5, 1.0)])
def test_weighing_recovers_planted_weights(truth):
    logits = torch.randn(2, 24_000, 4)
    blend = truth[0] * logits[0] + truth[1] * logits[1]
    labels = torch.distributions.Categorical(logits=blend).sample()
    weights, guesses = choose_powers(logits, labels)
    chances = blend.softmax(1)
    centred = logits - (chances * logits).sum(2, keepdim=True)
    information = torch.einsum("nc,inc,jnc->ij", chances, centred, centred)  # Fisher's
    assert_near(weights, truth, information.inverse().diag().sqrt(), sharper_than=0.1)
    assert (weights == 0).tolist() == [weight == 0 for weight in truth]
    assert (guesses == blend.argmax(1)).float().mean() > 0.97


def test_a_large_pool_is_cut_whatever_its_order(monkeypatch):
    monkeypatch.setattr(batches, "MOST_UNLABELLED", 50)
    known, pool = planted.topics(9), planted.topics(200, 1).text
    a, b = (train(known, unlabeled=texts).predict_proba(pool) for texts in (pool, pool[::-1]))
    assert a.to_numpy() == pytest.approx(b.to_numpy(), abs=1e-4)


def test_many_classes_get_fewer_features(monkeypatch):
    monkeypatch.setattr("pyro_nlp.tasks.classification.documents._NGRAM_WEIGHTS", 300)
    run = train(planted.topics(60))
    assert run.model.regression.sparse.numel() == 300
    assert run.evaluate(planted.topics(30, 1))["accuracy"] > 0.9


def test_its_probabilities_are_the_product_of_the_two_powers():
    run, unseen = train(planted.topics(30), allow_foreign=False), planted.topics(5, 1)
    run.model.powers.copy_(torch.tensor([0.3, 0.2]))
    batch, model = run.batch(unseen, labels=False), run.model
    regression = model.regression(batch.ngrams, batch.vectors).softmax(1)
    product = regression**0.3 * model.mixture.joint(batch).exp() ** 0.2
    expected = (product / product.sum(1, keepdim=True)).detach().numpy()
    assert run.predict_proba(unseen).to_numpy() == pytest.approx(expected, abs=1e-5)


def test_what_training_passes_over_is_counted(monkeypatch):
    frame, more = planted.topics(12), [f"rose number {i}" for i in range(9)] * 2
    for module in batches, documents:
        monkeypatch.setattr(module, "MOST_UNLABELLED", 5)
    assert train(frame, unlabeled=more).inspect()["screened"] == {
        "unlabelled examples left out: EM fits at most 5 different texts": 4
    }
    long = sum(len(text.split()) > 5 for text in frame.text)
    run = pyro_nlp.train("ssvae", frame, decoder="lstm", max_words=5, epochs=1, hidden_size=4)
    assert run.inspect()["screened"] == {
        "training examples changed: the decoder trains on their first --max-words 5": long
    }
