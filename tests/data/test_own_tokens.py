"""Tokens that their owner has made, and Hugging Face data sets."""

import datasets
import pandas as pd
import planted
import pytest

import pyro_nlp
from pyro_nlp.data.tokenizer import is_spaced, tokenize

WORDS = [["足球", "比赛", "的", "球员"], ["银行", "股票", "的", "コーヒー"]] * 10


def train(name, data, **options):
    return pyro_nlp.train(name, data, **{"epochs": 1, "quiet": True, **options})


def test_spaces_between_words_are_told_from_other_spaces():
    assert is_spaced(["我们 去 北京 了"]) and is_spaced(["ฉัน ไป ตลาด"])
    for text in "我们去北京了 然后坐火车回上海", "我 们 去 北 京", "we go", "我们用 Python 写程序":
        assert not is_spaced([text])
    assert tokenize("去北京 了, IL-2", True) == ["去北京", "了", ",", "IL", "-", "2"]
    assert tokenize("北" * 13, True) == ["北"] * 13


@pytest.mark.parametrize("name", ["classifier", "rationale", "prodlda", "language-model", "tagger"])
def test_lists_and_spaced_text_keep_their_words(name, tmp_path):
    rest = {"label": ["a", "b"] * 10, "tags": "B-X O O O"}
    options = {"max_share": 1} if name == "prodlda" else {}
    for column in {"text": list(map(" ".join, WORDS))}, {"text": WORDS}, {"tokens": WORDS}:
        run = train(name, pd.DataFrame(column | rest), **options)
        assert set(run._task.words.counts) == {*WORDS[0], *WORDS[1]}
    run.save(tmp_path)
    assert pyro_nlp.load(tmp_path).config.tokenize("足球") == ["足球"]


def test_a_model_of_characters_reads_spaced_text_as_characters():
    frame = pd.DataFrame({"text": map("".join, WORDS), "label": ["a", "b"] * 10})
    found = train("classifier", frame).predict_proba(["足球 比赛", "足球比赛"])
    assert found.iloc[0].tolist() == pytest.approx(found.iloc[1].tolist())


def test_a_datasets_numbers_have_their_names():
    frame, names = planted.topics(30), list(planted.TOPICS)
    numbers = [names.index(label) if row < 12 else -1 for row, label in enumerate(frame.label)]
    rows = datasets.Dataset.from_dict({"text": frame.text.tolist(), "label": numbers})
    rows = rows.cast_column("label", datasets.ClassLabel(names=names))
    run = train("classifier", datasets.DatasetDict(train=rows, validation=rows.select(range(3))))
    assert "dev_accuracy" in run.history and "18 texts" in " ".join(run.inspect()["findings"])
    assert run.predict(rows.select([20, 4])).prediction.tolist() == frame.label[[20, 4]].tolist()
    with pytest.raises(pyro_nlp.InputError, match="no test split"):
        run.evaluate(datasets.DatasetDict(train=rows))

    rows = datasets.Dataset.from_dict({"tokens": [["in", "Oslo"]] * 4, "ner_tags": [[0, 1]] * 4})
    rows = rows.cast_column(
        "ner_tags", datasets.Sequence(datasets.ClassLabel(names=["O", "B-LOC"]))
    )
    assert train("tagger", rows).scores(rows).support.to_dict() == {"LOC": 4}
