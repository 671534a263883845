"""A label has one identity, in a DataFrame and in any file of it."""

import numpy as np
import pandas as pd
import planted
import pytest

import pyro_nlp
from pyro_nlp import InputError
from pyro_nlp.data import Table
from pyro_nlp.tasks import Classification, DocumentOptions

SAVERS = {
    "a.csv": lambda frame, path: frame.to_csv(path, index=False),
    "a.tsv": lambda frame, path: frame.to_csv(path, sep="\t"),
    "a.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "a.json": lambda frame, path: frame.to_json(path, orient="records", indent=1),
    "a.xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "a.parquet": lambda frame, path: frame.to_parquet(path),
}


def labelled(labels, dtype=None):
    texts = ["goal match team", "bank tax trade"] * 12
    return pd.DataFrame(
        {"text": texts, "label": pd.Series(labels * (24 // len(labels)), dtype=dtype)}
    )


def train(data, **options):
    return pyro_nlp.train("classifier", data, epochs=8, quiet=True, **options)


def classes(labels, **options):
    config = DocumentOptions(**options)
    return Classification.fit(
        config, Classification.examples(config, Table(labelled(labels)), True)
    ).labels


@pytest.mark.parametrize(
    "labels, dtype",
    [
        ([1, 0], None),
        ([-7, 10**14], "Int64"),
        ([True, False], object),
        ([True, False], "boolean"),
        ([3, 4], "category"),
        (["b", "a"], "category"),
        ([0.1, 2.5], "float32"),
    ],
    ids=str,
)
def test_labels_with_gaps_come_back_and_score_the_same_from_any_file(labels, dtype, tmp_path):
    frame = labelled([*labels, None, None], dtype)
    train(frame).save(tmp_path / "run")
    run = pyro_nlp.load(tmp_path / "run")
    found = run.predict(frame).prediction[:2].tolist()
    assert found == labels and type(found[0]) is type(labels[0])
    want = run.evaluate(frame)
    assert want["accuracy"] == 1 and want["examples"] == 12
    for name, save in SAVERS.items():
        if dtype != "float32" or name in ("a.csv", "a.parquet"):  # The others add digits.
            save(frame, tmp_path / name)
            assert run.evaluate(tmp_path / name) == want, name
    assert train(tmp_path / "a.csv").evaluate(frame)["accuracy"] == 1


def test_the_bins_of_pandas_are_classes(tmp_path):
    frame = labelled([1, 9]).assign(label=lambda x: pd.cut(x.label, [0, 5, 10]))
    run = train(frame)
    frame.to_csv(tmp_path / "a.csv")
    assert run.evaluate(tmp_path / "a.csv")["accuracy"] == 1


def test_spellings_of_one_class_merge_under_the_commonest_and_training_says_so(caplog):
    assert classes(["Sport", "İYİ", "sport", "iyi", "sport", "iyi"]) == ["iyi", "sport"]
    assert "'sport' = 'Sport'" in caplog.text and "--exact-labels" in caplog.text
    assert classes(["1.0", "0", "1", "0", "1", "0.0"]) == ["0", "1"]
    assert classes(["1.1", "1.10", "007", "7"]) == ["007", "1.1", "1.10", "7"]
    assert classes(["a", "A", "1", "1.0"], exact_labels=True) == ["1", "1.0", "A", "a"]


def test_evaluation_and_sampling_take_any_spelling_but_no_foreign_labels():
    run = train(labelled(["Sport", "money"]), labels_per_class=5)
    assert run.evaluate(labelled(["SPORT", "Money"]))["accuracy"] == 1
    assert run.sample(1, label="sport").label[0] == "Sport"
    with pytest.raises(InputError, match="saw none of the labels"):
        run.evaluate(labelled([0, 1]))


def test_every_model_with_classes_merges_them():
    frame = planted.attention.claims(12)
    frame.loc[0, "label"] = "YES"
    run = pyro_nlp.train("structured-attention", frame, epochs=1, hidden_size=4, quiet=True)
    assert run._task.labels == ["maybe", "no", "yes"]


@pytest.mark.parametrize(
    "several", [["a", "b"], np.array([1, 2]), {"a", "b"}, "['a', 'b']", "['a' 'b']", "a|b", "a, b"]
)
def test_several_labels_on_a_row_are_refused(several):
    with pytest.raises(InputError, match="row 2 has several labels.*takes one"):
        classes(["a", "b", several])


def test_a_list_of_one_label_is_that_label_and_a_name_may_hold_a_comma():
    assert classes([["a"], "['b']", [], "food, drink"]) == ["a", "b", "food, drink"]
    assert classes(["a|b", "a|d", "C#", "C"]) == ["C", "C#", "a|b", "a|d"]
    with pytest.raises(InputError, match="several labels"):
        classes(["a|b", "b|c"])


@pytest.mark.parametrize("name", ["tagger", "partial-crf", "global-transition-tagger"])
def test_a_taggers_integer_tags_come_back_as_integers(name, tmp_path):
    frame = pd.DataFrame({"tokens": [["a", "b"], ["b"]] * 8, "tags": [[0, 10], [10]] * 8})
    options = {"epochs": 8, "batch_size": 4, "learning_rate": 0.03, "hidden_size": 8, "quiet": True}
    pyro_nlp.train(name, frame, **options).save(tmp_path / "run")
    run = pyro_nlp.load(tmp_path / "run")
    frame.to_csv(tmp_path / "a.csv")
    assert run.predict(frame).prediction[0] == [0, 10]
    assert run.evaluate(tmp_path / "a.csv")["accuracy"] == 1


@pytest.mark.parametrize("separator", ";,\t")
def test_a_decimal_comma_is_a_decimal_point(tmp_path, separator):
    stars = [x / 2 for x in range(1, 11)]
    frame = pd.DataFrame({"text": [f"word{x}" for x in "abcdefghij"] * 2, "label": stars * 2})
    commas = frame.assign(label=[f"{x:g}".replace(".", ",") for x in frame.label])
    commas.to_csv(path := tmp_path / "a.csv", sep=separator, index=False)
    assert pyro_nlp.train("classifier", path, quiet=True).evaluate(frame)["accuracy"] == 1
    rated = pyro_nlp.train("rationale", path, target="rating", epochs=1, quiet=True)
    assert rated._task.schema["rating_mean"] == 2.75


def test_a_comma_between_numbers_that_may_be_no_decimal_is_refused():
    frame = pd.DataFrame({"text": ["a", "b", "c"], "label": ["1", "2", "1,2"]})
    with pytest.raises(InputError, match="row 2 has several labels"):
        pyro_nlp.train("classifier", frame)
    with pytest.raises(InputError, match="'1,200' is not a rating"):
        pyro_nlp.train("rationale", frame.assign(label=["1", "2", "1,200"]), target="rating")
