"""What to label next, and which labels look wrong."""

import json

import numpy as np
import pandas as pd
import planted
import pytest
import torch
from planted.subjects import SHARED, own_words, subjects

import pyro_nlp
from pyro_nlp import InputError
from pyro_nlp.catalogue.recipes.classifier.mistakes import chances_wrong
from pyro_nlp.cli import main
from pyro_nlp.data import read_table, write_table
from pyro_nlp.data.formats.conll import read_sentences

ROWS = subjects(120)
TORN = " ".join(own_words("a")[:4] + own_words("b")[:4] + SHARED[:6])


@pytest.fixture(scope="module")
def run():
    return pyro_nlp.train("classifier", ROWS, quiet=True)


def test_to_label_gives_the_tables_own_unlabelled_rows_the_closest_call_first(run):
    frame = subjects(60, seed=1).assign(source="mail").set_axis([f"id{n}" for n in range(60)])
    frame.loc["id10":, "label"] = None
    frame.loc[["id30", "id31", "id32"], "text"] = TORN, TORN.upper(), frame.text["id0"]
    found = run.to_label(frame, 30)
    pd.testing.assert_frame_equal(found, frame.loc[found.index])
    assert len(found) == 30 and "id30" in found.index[:3] and found.label.isna().all()
    assert set(run.to_label(frame, 99).index) == set(frame.index[10:]) - {"id31", "id32"}
    assert run.to_label(frame[:10]).empty
    assert list(run.to_label(frame.text.tolist(), 2)) == ["text", "label"]


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet", ".jsonl"])
def test_suggest_writes_rows_that_can_be_filled_in_and_appended(run, suffix, tmp_path):
    frame = subjects(40, seed=1).assign(number=range(40))
    frame.loc[5:, "label"] = None
    pool, out = tmp_path / f"pool{suffix}", tmp_path / f"next{suffix}"
    write_table(frame, pool)
    run.save(tmp_path / "run")
    main(["suggest", str(tmp_path / "run"), str(pool), "-n", "7", "--output", str(out)])
    written = read_table(out).frame
    assert list(written) == ["text", "label", "number"]
    assert written.number.astype(int).tolist() == run.to_label(frame, 7).index.tolist()
    with pytest.raises(InputError, match="is the input"):
        run.to_label(pool, output=pool)


def test_other_classifiers_suggest_too_and_other_models_say_that_they_do_not():
    frame = planted.topics(12)
    assert len(pyro_nlp.train("ssvae", frame, epochs=1, quiet=True).to_label(frame.text, 3)) == 3
    topics = pyro_nlp.train("prodlda", frame, epochs=1, num_topics=2, quiet=True)
    with pytest.raises(InputError, match="suggests nothing"):
        topics.to_label(frame)
    with pytest.raises(InputError, match="Train one of: classifier"):
        topics.label_issues(frame)


def test_the_chance_of_a_wrong_label_is_the_planted_posterior():
    logits = 3 * torch.randn(6000, 4)
    true = torch.distributions.Categorical(logits=logits).sample()
    labels = torch.where(torch.rand(6000) < 0.2, torch.randint(4, (6000,)), true)
    own = logits.softmax(1)[range(6000), labels]
    expected = 0.05 * (1 - own) / (0.8 * own + 0.05)
    assert (chances_wrong(logits, labels) - expected).abs().mean() < 0.015


def test_label_issues_finds_planted_mistakes_that_training_has_learned():
    frame, wrong = ROWS.set_axis(ROWS.index + 500), np.arange(500, 620, 15)
    noisy = frame.assign(
        label=frame.label.mask(
            frame.index.isin(wrong), frame.label.map(dict(zip("abcd", "bcda", strict=True)))
        )
    )
    run = pyro_nlp.train("classifier", noisy, quiet=True)
    before, found = run.predict(frame), run.label_issues(noisy)
    assert (
        set(run.label_issues(noisy, 8).index) == set(wrong) >= set(found.index) and len(found) > 4
    )
    assert (found.prediction == frame.label[found.index]).all()
    assert found.chance_wrong.is_monotonic_decreasing and len(run.label_issues(noisy, 20)) == 20
    pd.testing.assert_frame_equal(run.predict(frame), before)


def test_clean_labels_have_no_issue_and_one_text_under_two_labels_always_has(run):
    assert run.label_issues(ROWS).empty
    twice = pd.DataFrame({"text": [TORN, TORN + "!"], "label": ["a", "b"]})
    found = run.label_issues(pd.concat([ROWS, twice], ignore_index=True))
    assert set(found.index) == {120, 121} and found.issue.str.contains("another label").all()


def test_a_few_new_rows_are_judged_by_the_trained_model(run):
    frame = subjects(6, seed=1)
    frame.loc[[0, 1], "label"] = "typo", "a" if frame.label[1] != "a" else "b"
    assert run.label_issues(frame).index.tolist() == [0, 1]


def test_a_tagger_suggests_its_unclear_documents_and_marks_them(tmp_path):
    tagged = planted.entities(40)
    run = pyro_nlp.train("tagger", tagged, epochs=30, quiet=True)
    clear = [" ".join(tokens) for tokens in tagged.tokens[:6]]
    rows = [{"text": text, "label": [], "id": n} for n, text in enumerate([*clear, "Zed ville Q"])]
    (pool := tmp_path / "pool.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert run.to_label(pool, 3).index[0] == 6
    run.save(tmp_path / "run")
    out = tmp_path / "next.jsonl"
    main(
        [
            "suggest",
            str(tmp_path / "run"),
            str(pool),
            "-n",
            "3",
            "--output",
            str(out),
            "--export",
            "doccano",
        ]
    )
    written = read_table(out).frame
    assert written.id.tolist() == run.to_label(pool, 3).index.tolist()
    for text, marks in zip(written.text[1:], written.label[1:], strict=True):
        assert [text[a:b][-5:] for a, b, label in marks if label == "LOC"] == ["ville"]
    mixed = tagged[:5].assign(tags=[*tagged.tags[:3], None, None])
    assert set(run.to_label(mixed).index) == {3, 4}
    blocks = ["".join(f"{token} _\n" for token in tokens) for tokens in tagged.tokens[:6]]
    (tmp_path / "a.conll").write_text("\n".join(blocks))
    picks = run.to_label(tmp_path / "a.conll", 2, tmp_path / "b.conll")
    back = read_sentences(tmp_path / "b.conll").frame
    assert back.values.tolist() == tagged.loc[picks.index].values.tolist()
