"""The tagger's claimed F1, its temperature, and the tags that a row brings to prediction."""

import itertools
import random

import pandas as pd
import planted
import pytest
import torch

import pyro_nlp
from pyro_nlp import InputError
from pyro_nlp.catalogue.recipes.tagger import calibration
from pyro_nlp.inference.traces import distribution

SMALL = {"embedding_size": 8, "hidden_size": 8, "character_size": 0, "quiet": True}


def coin_flips(rows, seed):
    """A capitalised name is an entity, of type PER with probability 0.7, whatever the text."""
    draw, records = random.Random(seed), []
    for _ in range(rows):
        name = "".join(draw.choices("bdgkmnoau", k=6)).title()
        tag = "B-PER" if draw.random() < 0.7 else "B-LOC"
        records.append(([draw.choice(planted.FILLER), name, "."], ["O", tag, "O"]))
    return pd.DataFrame(records, columns=["tokens", "tags"])


def spans(run, frame):
    found = run.predict(frame)
    pairs = zip(found.spans, found.tags, strict=True)
    rows = [(x["confidence"], tags[1] == f"B-{x['label']}") for own, tags in pairs for x in own]
    return pd.DataFrame(rows, columns=["confidence", "right"]).mean()


@pytest.mark.parametrize("dev", [None, coin_flips(300, 2)], ids=["folds", "dev"])
def test_the_claim_and_the_confidences_hold_on_new_text(dev, tmp_path):
    pyro_nlp.train("tagger", coin_flips(200, 0), dev=dev, epochs=15, out=tmp_path, **SMALL)
    run, test = pyro_nlp.load(tmp_path), coin_flips(1000, 1)
    figures, calibrated = run.inspect()["figures"], spans(run, test)
    assert figures["cv_low"] - 0.03 < run.evaluate(test)["f1"] < figures["cv_high"] < 0.85
    assert "F1" in run.inspect()["findings"][0]
    assert calibrated.confidence == pytest.approx(
        calibrated.right, abs=0.07 if dev is not None else 0.12
    )
    run.model.temperature.fill_(1)
    raw = spans(run, test)
    assert raw.right == calibrated.right and raw.confidence > calibrated.confidence + 0.03


def test_untagged_text_moves_the_claim_and_adds_no_word():
    tagged = pd.concat([coin_flips(60, 0), planted.entities(60)]).sample(frac=1, random_state=0)
    runs = [
        pyro_nlp.train("tagger", tagged, unlabeled=pool[["tokens"]], epochs=8, **SMALL)
        for pool in (coin_flips(100, 1), planted.entities(100, 1))
    ]
    hard, easy = (run.inspect()["figures"]["cv_f1"] for run in runs)
    assert hard < easy - 0.05 and runs[0]._task.words.counts == runs[1]._task.words.counts


def test_too_few_sentences_give_no_figure_and_calibration_can_be_left_out():
    found = pyro_nlp.train("tagger", coin_flips(49, 0), epochs=1, **SMALL).inspect()
    assert "figures" not in found and "50 different tagged sentences" in found["findings"][0]
    run = pyro_nlp.train("tagger", coin_flips(50, 0), epochs=1, calibrate=False, **SMALL)
    assert run.model.temperature == 1 and "findings" not in run.inspect()


def test_calibration_changes_no_prediction_and_its_claim_follows_the_training(tmp_path):
    frame, test = planted.entities(64), planted.entities(100, 1)
    options = {**SMALL, "feature_share": 0, "character_size": 8, "learning_rate": 0.01}
    run = pyro_nlp.train("tagger", frame, epochs=1, out=tmp_path, **options)
    plain = pyro_nlp.train("tagger", frame, epochs=1, calibrate=False, **options)
    assert run.predict(test).prediction.tolist() == plain.predict(test).prediction.tolist()
    longer = pyro_nlp.train("tagger", frame, epochs=40, out=tmp_path, resume=True, quiet=True)
    for own in run, longer:
        assert own.inspect()["figures"]["cv_f1"] == pytest.approx(
            own.evaluate(test)["f1"], abs=0.25
        )
    assert longer.evaluate(test)["f1"] > run.evaluate(test)["f1"] + 0.5


def test_ctrl_c_among_the_folds_keeps_the_model_and_resuming_calibrates(tmp_path, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    frame = coin_flips(60, 0)
    with monkeypatch.context() as patch:
        patch.setattr(calibration, "_folds", interrupted)
        run = pyro_nlp.train("tagger", frame, epochs=2, out=tmp_path, **SMALL)
    assert run.interrupted and run.evaluate(frame)["f1"] > 0.5
    resumed = pyro_nlp.train("tagger", frame, out=tmp_path, resume=True, quiet=True)
    assert "cv_f1" in resumed.inspect()["figures"]


def test_plain_tags_get_an_accuracy():
    frame = coin_flips(60, 0)
    frame["tags"] = [["word", tags[1][2:], "stop"] for tags in frame.tags]
    figures = pyro_nlp.train("tagger", frame, epochs=5, **SMALL).inspect()["figures"]
    assert figures["cv_low"] < (2 + 0.7) / 3 < figures["cv_high"] + 0.05


@pytest.fixture(scope="module")
def run():
    return pyro_nlp.train("tagger", planted.entities(30), epochs=2, **SMALL)


def test_given_tags_condition_the_others_exactly(run):
    row = pd.DataFrame({"tokens": [["fillera", "Bob", "fillerb"]]})
    crf, tags = distribution(run.model, run.batch(row, labels=False), "tags"), run._task.tags
    every = torch.tensor(list(itertools.product(range(len(tags)), repeat=3)))
    fitting = every[[tags[n] in ("B-LOC", "S-LOC") for n in every[:, 1]]]
    probs = crf.log_prob(fitting[:, None])[:, 0].softmax(0)
    found = run.predict(row.assign(tags=[["?", "B-LOC", None]])).iloc[0]
    best = fitting[probs.argmax()]
    assert [tag[2:] for tag in found.prediction] == [tags[n][2:] for n in best]
    (span,) = (x for x in found.spans if x["start"] == 1)
    expected = probs[fitting[:, 1] == best[1]].sum().item()
    assert span["confidence"] == pytest.approx(expected, abs=1e-4) and found.confidence[1] == 1


def test_a_whole_tagging_is_kept_only_if_asked_and_never_in_evaluation(run):
    frame = planted.entities(4, 1)
    frame["tags"] = [["B-LOC"] * len(tokens) for tokens in frame.tokens]
    assert (
        run.predict(frame).prediction.tolist() == run.predict(frame[["tokens"]]).prediction.tolist()
    )
    assert run.predict(frame, keep_tags=True).prediction.tolist() == frame.tags.tolist()
    assert run.evaluate(frame, keep_tags=True) == run.evaluate(frame)


def test_marked_entities_are_kept_across_sentences(run):
    text = "Go to dokville. Then fillera fillerb came."
    row = pd.DataFrame({"text": [text], "label": [[[21, 36, "PER"]]]})
    found = {(x["text"], x["label"]) for x in run.predict(row, keep_tags=True).spans[0]}
    assert ("fillera fillerb", "PER") in found


def test_a_column_file_keeps_its_known_tags(run, tmp_path):
    (tmp_path / "a.conll").write_text("fillera B-PER\nfillerb ?\nfillerc O\n")
    assert run.predict(tmp_path / "a.conll").prediction[0][::2] == ["B-PER", "O"]


@pytest.mark.parametrize(
    "tags, said", [(["?", "B-ORG"], "never saw"), (["?", "O", "O"], "2 tokens")]
)
def test_tags_that_cannot_be_kept_name_their_row(run, tags, said):
    with pytest.raises(InputError, match=f"row 0: .*{said}"):
        run.predict(pd.DataFrame({"tokens": [["a", "b"]], "tags": [tags]}))
