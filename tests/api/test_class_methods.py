"""Probabilities, scores by class, the estimator, and the page that shows a classifier."""

import inspect
import json

import joblib
import numpy as np
import pandas as pd
import planted
import pytest
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import pyro_nlp
from pyro_nlp import InputError, TextClassifier
from pyro_nlp.cli import main


def train(name, frame, **options):
    return pyro_nlp.train(name, frame, **{"quiet": True, "epochs": 2, **options})


@pytest.fixture(scope="module")
def run():
    return train("classifier", planted.topics(90), labels_per_class=5)


@pytest.mark.parametrize(
    "name", ["classifier", "ssvae", "rationale", "structured-attention", "structured-attention-qa"]
)
def test_probabilities_agree_with_the_predictions(name):
    frame = planted.PLANTED[pyro_nlp.catalogue.entries()[name].task.name][0](24)
    run, asked = train(name, frame), frame[::-3]
    chances, predicted = run.predict_proba(asked), run.predict(asked)
    assert chances.index.equals(asked.index) and chances.sum(axis=1).to_numpy() == pytest.approx(1)
    assert chances.idxmax(axis=1).tolist() == predicted.prediction.tolist()
    assert chances.max(axis=1).tolist() == pytest.approx(predicted.confidence.tolist(), abs=1e-5)
    assert np.trace(run.confusion(asked)) / len(asked) == run.evaluate(asked)["accuracy"]


def test_scores_and_confusion_are_scikit_learns(run):
    frame = planted.topics(40, 1)
    frame.loc[:9, "label"] = ["garden"] * 7 + ["moon"] * 3
    guesses, names = run.predict(frame).prediction, sorted({*frame.label})
    shouted = frame.assign(label=frame.label.where(frame.label == "moon", frame.label.str.upper()))
    scores, confusion = run.scores(shouted), run.confusion(shouted)
    expected = precision_recall_fscore_support(frame.label, guesses, zero_division=0)
    assert list(scores) == ["precision", "recall", "f1", "support"]
    assert scores.index.tolist() == confusion.index.tolist() == list(confusion) == names
    assert pytest.approx(np.array(expected)) == scores.to_numpy().T
    assert (confusion.to_numpy() == confusion_matrix(frame.label, guesses)).all()


@pytest.mark.parametrize("name", ["tagger", "partial-crf", "semi-markov-crf"])
def test_a_taggers_scores_are_by_type_of_entity(name):
    run, frame = train(name, planted.entities(32)), planted.entities(30, 1)
    scores, whole = run.scores(frame), run.evaluate(frame)
    starts = pd.Series([tag[2:] for tags in frame.tags for tag in tags if tag[0] == "B"])
    assert scores.support.to_dict() == starts.value_counts().to_dict()
    recall = (scores.recall * scores.support).sum() / scores.support.sum()
    assert recall == pytest.approx(whole["recall"])
    assert run.confusion(frame).sum(axis=1)[scores.index].equals(scores.support.rename(None))


def test_a_model_without_classes_says_so():
    topics = train("prodlda", planted.topics(30), num_topics=2)
    ratings = train("rationale", planted.cued(8).assign(label=range(8)), target="rating")
    for each, message in (topics, "no "), (ratings, "ratings"):
        for method in each.predict_proba, each.scores, each.confusion:
            with pytest.raises(InputError, match=message):
                method(planted.cued(2).assign(label=1))


def test_a_list_of_files_is_not_read_as_texts(run, tmp_path):
    planted.topics(3).to_csv(tmp_path / "a.csv")
    with pytest.raises(InputError, match="holds files"):
        run.predict([str(tmp_path / "a.csv")])
    for texts in ["sick"], ("rain", "goal"), pd.Series(["a", "b"]).array, pd.Index(["a"]):
        assert run.predict(texts).text.tolist() == list(texts)
    with pytest.raises(InputError, match="texts alone.*'label'"):
        train("classifier", ["some text", "more"])


@pytest.mark.parametrize("value", [3, None])
def test_an_unknown_keyword_is_an_error_in_every_method(value, tmp_path):
    runs = [train(name, planted.topics(12)) for name in ("classifier", "prodlda", "sentence-vae")]
    given = {"data": ["oven"], "output": tmp_path / "a.csv", "path": tmp_path, "text": "a _"}
    for name, method in inspect.getmembers(pyro_nlp.Run, inspect.isfunction):
        needed = [x for x in inspect.signature(method).parameters.values() if x.default is x.empty]
        arguments = [given.get(x.name, "a") for x in needed[1:] if x.kind != x.VAR_KEYWORD]
        for each in runs * (not name.startswith("_")):
            with pytest.raises((InputError, TypeError), match="nonsense|Train one of"):
                method(each, *arguments, nonsense=value)


def test_the_command_prints_where_it_stands_and_scores_by_class(tmp_path, capsys, caplog):
    planted.topics(60).to_csv(path := str(tmp_path / "a.csv"), index=False)
    main(
        [
            "train",
            "classifier",
            "--train",
            path,
            "--labels-per-class",
            "5",
            "--out",
            str(tmp_path / "r"),
        ]
    )
    printed = capsys.readouterr().out
    assert "Cross-validated accuracy on" in printed and "Cross-validated" not in caplog.text
    assert "From the labels alone: " in printed and "Unlabelled text was used: 45" in printed
    main(["evaluate", str(tmp_path / "r"), path, "--by-class"])
    assert capsys.readouterr().out.split()[:5] == ["precision", "recall", "f1", "support", "garden"]
    main(["evaluate", str(tmp_path / "r"), path, "--by-class", "--json"])
    assert json.loads(capsys.readouterr().out)["harbour"]["support"] == 20


def test_the_page_lists_the_unclear_unlabelled_rows_as_excerpts(run):
    clear, torn = "oven " * 300, "<b>oven</b> anchor"
    rows = [(clear, None), ("anchor oven", "kitchen"), (torn, None), (torn, None), ("?!", None)]
    frame = pd.DataFrame([*rows, ("anchor oven", None)], columns=["text", "label"])
    listed = run.inspect(frame)["to_label"]
    assert [row["row"] for row in listed] == ["row 2", "row 0"]
    assert set(listed[0]["classes"]) == {"harbour", "kitchen"}
    report = run.report(frame)
    assert {"Classes", "Confusion", "To label next"} <= set(report.sections)
    page = report._repr_html_()
    assert (
        "Cross-validated accuracy" in page and "&lt;b&gt;oven" in page and "oven " * 60 not in page
    )
    assert sum(own["support"] for own in run.inspect()["classes"]) == 15


@pytest.mark.parametrize(
    "classes, none",
    [(["a", "A", "b, a"], None), (["x", "y", "z"], ""), (["x", "y", "z"], np.nan), ([10, 2, 0], -1),
     ([10.0, 2.0, 0.0], np.nan), ([10, 2, 0], None), ([-1, 0, 1], None), (["x", "y", "z"], "?"),
     (["p", "q", "r"], -1)],
)  # fmt: skip
def test_the_estimator_takes_every_mark_of_an_unlabelled_text(classes, none):
    frame, names = planted.topics(60), dict(zip(planted.TOPICS, classes, strict=True))
    truth = [names[label] for label in frame.label]
    mark = {"missing_label": none} if none in (-1, "?") and classes[0] != "p" else {}
    fitted = TextClassifier(**mark).fit(frame.text.to_numpy(), truth[:12] + [none] * 48)
    assert fitted.classes_.tolist() == sorted(classes)
    assert fitted.predict(frame[["text"]]).tolist() == truth
    assert fitted.classes_[fitted.predict_proba(list(frame.text)).argmax(1)].tolist() == truth
    assert fitted.score(frame.text, [none, truth[0], *truth[2:]]) == pytest.approx(58 / 59)
    assert "48 texts" in " ".join(fitted.run_.inspect()["findings"])


@pytest.mark.parametrize(
    "classes, given", [([-1, 0, 1], {"missing_label": None}), ([-2, -1, 0], {}), ([-1, 1], {})]
)
def test_minus_one_can_be_a_class_that_score_counts(classes, given):
    frame = planted.topics(30)
    labels = frame.label.map(dict(zip(planted.TOPICS, classes, strict=False))).dropna()
    texts = frame.text[labels.index]
    fitted = clone(TextClassifier(**given)).fit(texts, labels)
    assert fitted.classes_.tolist() == classes and fitted.predict(texts).tolist() == list(labels)
    assert fitted.score(texts, [-1] * len(texts)) == pytest.approx(1 / len(classes))


def test_the_estimator_works_in_scikit_learns_tools(tmp_path):
    frame = planted.topics(45)
    texts, labels = frame.text.str.upper(), frame.label
    pipeline = make_pipeline(FunctionTransformer(lambda x: x.str.lower()), TextClassifier(seed=1))
    assert cross_val_score(pipeline, texts, labels, cv=3, scoring="neg_log_loss").min() > -0.3
    search = GridSearchCV(TextClassifier(), {"options": [{"smoothing": 1}, None]}, cv=2)
    joblib.dump(search.fit(texts, labels).best_estimator_, tmp_path / "a")
    assert joblib.load(tmp_path / "a").score(texts, labels) == 1
    assert (
        CalibratedClassifierCV(TextClassifier(), cv=2).fit(texts, labels).score(texts, labels) == 1
    )
    with pytest.raises(NotFittedError):
        clone(search.best_estimator_).predict(texts)


def test_the_estimator_names_bad_input():
    for estimator, texts, labels, message in [
        (TextClassifier(), "one text", ["a"], "X is a str"),
        (TextClassifier(), np.eye(2), [0, 1], "no vectoriser"),
        (TextClassifier(), ["a", "b"], [0], "2 texts and y 1"),
        (TextClassifier(), ["a", "b", "c"], [-1, 0, 1], "missing_label=None"),
        (TextClassifier(missing_label=-1), ["a", "b"], [-1, 1], "two or more"),
        (TextClassifier(missing_label=[]), ["a", "b"], [0, 1], "missing_label is"),
        (TextClassifier(), ["a", "b"], ["x", 1], "mixes"),
        (TextClassifier(), ["a", "b"], np.array(["x", np.nan]), "numpy has made"),
        (TextClassifier(), ["a", "b"], [{"x": 1}, {"y": 1}], "one name or number"),
        (TextClassifier("prodlda"), ["a", "b"], [0, 1], "give a classifier"),
        (TextClassifier(options={"epocs": 1}), ["a", "b"], [0, 1], "epochs"),
    ]:
        with pytest.raises(InputError, match=message):
            estimator.fit(texts, labels)
