"""The classifier where a text has any number of labels."""

import json
import random

import numpy as np
import pandas as pd
import pytest
import torch
from planted.subjects import several_subjects
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, f1_score
from sklearn.preprocessing import MultiLabelBinarizer

import pyro_nlp
from pyro_nlp import InputError, TextClassifier
from pyro_nlp.catalogue.recipes.classifier.regression import SigmoidRegression
from pyro_nlp.cli import main
from pyro_nlp.data.ngrams import SparseRows

ROWS, TEST = several_subjects(100), several_subjects(200, 1)
matrix = MultiLabelBinarizer(classes=list("abcd")).fit_transform


def train(frame, **options):
    return pyro_nlp.train("classifier", frame, **{"quiet": True, **options})


def flipped(frame, rate):
    draw = random.Random(len(frame))
    return frame.assign(
        label=[[x for x in "abcd" if (x in own) != (draw.random() < rate)] for own in frame.label]
    )


@pytest.fixture(scope="module")
def run():
    return train(ROWS)


def test_the_regression_finds_each_labels_optimum_under_its_own_variances():
    x, targets = torch.randn(60, 8) / 4, (torch.rand(60, 3) < 0.4).float()
    rows, emphasis = csr_array(x.numpy()), torch.rand(8, 3) / 10
    sparse = SparseRows(*map(torch.from_numpy, (rows.indptr, rows.indices, rows.data)), 8)
    logits = SigmoidRegression(8, 0, 3).fit(sparse, x[:, :0], targets, torch.ones(60), emphasis)
    for label in range(3):
        scaled = (x * emphasis[:, label].sqrt()).double()
        peer = LogisticRegression(C=100, fit_intercept=False, tol=1e-8).fit(
            scaled, targets[:, label]
        )
        assert logits[:, label].numpy() == pytest.approx(peer.decision_function(scaled), abs=0.02)


def test_it_learns_the_planted_labels_and_survives_saving(run, tmp_path):
    run.save(tmp_path)
    found = pyro_nlp.load(tmp_path).predict(TEST)
    assert (found.prediction.map(sorted) == TEST.label).mean() > 0.95
    assert [] in found.prediction.tolist() and found.confidence.between(0, 1).all()
    assert run.inspect()["figures"]["cv_low"] < run.evaluate(TEST)["micro_f1"]
    assert all(words[0].startswith(f"x{label}") for label, words in run.top_words().items())
    assert "Cross-validated micro-F1" in run.report(TEST)._repr_html_()


def test_its_figures_are_scikit_learns(run):
    noisy = flipped(TEST, 0.2)
    true, found, figures = (
        matrix(noisy.label),
        matrix(run.predict(noisy).prediction),
        run.evaluate(noisy),
    )
    assert figures["accuracy"] == pytest.approx(accuracy_score(true, found))
    for kind in "micro", "macro":
        assert figures[f"{kind}_f1"] == pytest.approx(f1_score(true, found, average=kind))
    assert run.scores(noisy).f1.tolist() == pytest.approx(f1_score(true, found, average=None))


def test_its_probabilities_are_calibrated_under_noisy_labels():
    run, test = (
        train(flipped(several_subjects(600), 0.15)),
        flipped(several_subjects(1500, 1), 0.15),
    )
    probs, there = run.predict_proba(test).to_numpy(), matrix(test.label)
    for part in probs < 0.3, (probs >= 0.3) & (probs < 0.6), probs >= 0.6:
        assert probs[part].mean() == pytest.approx(there[part].mean(), abs=0.06)


def test_an_empty_list_is_no_class_and_an_empty_cell_no_label():
    frame = ROWS.assign(label=ROWS.label.where(ROWS.index < 60))
    run = train(frame)
    assert run.evaluate(frame)["examples"] == 60
    assert set(run.to_label(frame, 100).index) == set(range(60, 100))


def studio(text, labels):
    def answer(choices, day):
        return {
            "created_at": f"2020-01-0{day}",
            "result": [{"value": {"choices": choices}}] * bool(choices),
        }

    return {"data": {"text": text}, "annotations": [answer(labels, 2), answer(["old"], 1)]}


TOOLS = {
    "doccano": lambda text, labels: {"text": text, "label": labels},
    "prodigy": lambda text, labels: {"text": text, "accept": labels, "answer": "accept"},
    "spacy": lambda text, labels: {"text": text, "cats": {x: float(x in labels) for x in "abcd"}},
    "label-studio": studio,
    "label-studio-flat": lambda text, labels: {
        "text": text,
        "label": labels[0] if len(labels) == 1 else {"choices": labels},
    },
}


@pytest.mark.parametrize("tool", TOOLS)
def test_a_tools_export_gives_the_same_model(run, tool, tmp_path):
    rows = [TOOLS[tool](*row) for row in ROWS.itertuples(index=False)]
    (path := tmp_path / "export.json").write_text(json.dumps(rows))
    other = train(path)
    pd.testing.assert_frame_equal(other.predict_proba(TEST), run.predict_proba(TEST))
    assert other.evaluate(path) == run.evaluate(ROWS)


def test_a_rejected_answer_is_no_label_in_prodigys_files_alone():
    frame = pd.DataFrame({"text": list("abcde"), "label": list("xyxyz")})
    frame["answer"] = ["accept"] * 4 + ["reject"]
    assert list(train(frame.assign(_input_hash=range(5))).top_words()) == ["x", "y"]
    assert list(train(frame).top_words()) == ["x", "y", "z"]
    assert list(train(frame, label_column="answer").top_words()) == ["accept", "reject"]


def test_columns_that_only_share_a_tools_names_are_not_read(run):
    pool = TEST[["text"]].assign(annotations="call back", labels="inbox", data="2020-01-01")
    assert len(run.to_label(pool, 5)) == 5
    with pytest.raises(InputError, match="no column 'text'"):
        run.predict(pool.rename(columns={"text": "testo"}))


def test_new_labels_join_those_in_a_tools_own_column(run):
    both = pd.concat([ROWS[:60].rename(columns={"label": "labels"}), ROWS[60:]])
    pd.testing.assert_frame_equal(train(both).predict_proba(TEST), run.predict_proba(TEST))


def test_doccanos_unread_rows_are_unlabelled(run, caplog):
    unread = TEST.assign(label=[[] for _ in TEST.label])
    export = pd.concat([ROWS, unread], ignore_index=True).assign(id=range(300), Comments="")
    assert train(export).evaluate(TEST)["micro_f1"] > 0.95 and "count as unlabelled" in caplog.text
    assert run.to_label(export).index.min() >= 99 and len(run.to_label(unread)) == 50


def test_a_separator_and_lists_in_a_csv_file_give_the_same_model(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ROWS.to_csv("lists.csv", index=False)
    ROWS.assign(label=[" ; ".join(x) or "none" for x in ROWS.label]).to_csv("a.csv", index=False)
    with pytest.raises(InputError, match="a.csv, line .* several labels.*--label-separator"):
        train("a.csv")
    main(
        [
            "train",
            "classifier",
            "--train",
            "a.csv",
            "--label-separator",
            ";",
            "--none-label",
            "none",
            "--out",
            "r",
        ]
    )
    main(["predict", "r", "a.csv", "--output", "b.csv"])
    for other in pyro_nlp.load("r"), train("lists.csv"):
        pd.testing.assert_frame_equal(other.predict_proba(TEST), run.predict_proba(TEST))
    assert pd.read_csv("b.csv").prediction.map(json.loads).map(sorted).tolist() == [*ROWS.label]


def test_lists_of_one_label_are_one_class_a_text_unless_asked():
    frame = ROWS[ROWS.label.map(len) < 2]
    assert isinstance(train(frame).predict(TEST[:1]).prediction.item(), str)
    assert isinstance(train(frame, multi_label=True).predict(TEST[:1]).prediction.item(), list)


def test_a_missing_label_is_an_issue(run):
    row = ROWS.label.map(len).idxmax()
    frame = ROWS.assign(label=[own[1:] if i == row else own for i, own in ROWS.label.items()])
    found = run.label_issues(frame)
    assert found.index[0] == row and sorted(found.prediction[row]) == ROWS.label[row]


@pytest.mark.parametrize("form", [np.array, pd.DataFrame, csr_array, np.ndarray.tolist])
def test_the_estimator_takes_and_gives_indicator_matrices(form):
    y = matrix(ROWS.label).astype(float)
    y[80:] = np.nan
    fitted = clone(TextClassifier()).fit(ROWS.text, form(np.c_[y, 0 * y[:, 0]]))
    true = np.c_[matrix(TEST.label), np.zeros(200)]
    assert fitted.classes_.tolist() == [0, 1, 2, 3, 4] and fitted.predict_proba(["a"]).shape == (
        1,
        5,
    )
    assert fitted.score(TEST.text, true) == accuracy_score(true, fitted.predict(TEST.text)) > 0.9


def test_the_estimator_refuses_other_tables():
    for y in ROWS.label.tolist(), 2 * matrix(ROWS.label):
        with pytest.raises(InputError, match="no indicator matrix"):
            TextClassifier().fit(ROWS.text, y)
