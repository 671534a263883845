"""Limits on length follow the training data, and a row that meets one is counted."""

import re
from pathlib import Path

import pandas as pd
import pytest
from planted.attention import OPTIONS, bitext

import pyro_nlp
from pyro_nlp.data.vocabulary import END

TRANSLATORS = ["structured-attention-translation", "variational-attention"]
SAVED = Path(__file__).parents[1] / "saved_runs"
LETTERS = "".join(chr(0x4E00 + n) for n in range(120))  # Each is a token.


def train(name, data, **options):
    return pyro_nlp.train(name, data, quiet=True, **OPTIONS[name] | options)


def pairs(*rows):
    return pd.DataFrame(rows, columns=["source", "target"])


def endless(run):
    run.model.translator.output.bias.data[END] = -60
    return run


def cuts(caplog):
    found = re.findall(r"(\d+ of \d+) rows reached the limit", caplog.text)
    caplog.clear()
    return found


@pytest.mark.parametrize("name", TRANSLATORS)
def test_a_long_translation_of_a_short_source_comes_whole(name, caplog):
    frame = pairs(("poem", LETTERS[:24]), ("a b c d e f g h i j k l", LETTERS[-2:]))
    run = train(name, pd.concat([frame] * 2), epochs=80, average=0)
    for size in 1, 4:
        for rows in frame, frame[:1]:
            found = run.predict(rows, beam_size=size)
            assert found.prediction.tolist() == rows.target.tolist()
            assert found.truncated.tolist() == [False] * len(rows)
    assert run.predict(frame, word_bonus=20).prediction.tolist() == frame.target.tolist()
    assert run.predict(frame, align="prior").truncated.tolist() == [False, False]
    assert run.evaluate(frame)["truncated"] == 0 and not cuts(caplog)


@pytest.mark.parametrize("name", TRANSLATORS)
@pytest.mark.parametrize("size", [1, 3])
def test_a_row_that_reaches_its_own_limit_is_marked_and_counted_once(
    name, size, caplog, tmp_path, monkeypatch
):
    run = endless(train(name, pairs(*[("a b", "x " * 6)] * 2), epochs=1, beam_size=size))
    run.model.translator.output.bias.data[END + 1] = 60  # It is sure of every word.
    frame = pairs(("", "x"), ("a " * 9, "x"), ("a " * 3, "x"))
    found = run.predict(frame)
    assert found.prediction.str.split().map(len).tolist() == [0, 2 * 30 + 10, 2 * 12 + 10]
    assert found.truncated.tolist() == [False, True, True] and not found.confidence[1:].any()
    assert cuts(caplog) == ["2 of 3"]
    assert run.evaluate(frame)["truncated"] == 2 / 3 and cuts(caplog) == ["2 of 3"]
    monkeypatch.setattr("pyro_nlp.api.run._ROWS_AT_ONCE", 1)
    frame.to_csv(tmp_path / "a.csv", index=False)
    run.predict_file(tmp_path / "a.csv", tmp_path / "b.txt")
    assert cuts(caplog) == ["2 of 3"]


@pytest.mark.parametrize("version", [1, 2])
def test_an_old_run_has_room_for_any_target_that_it_could_have_learned(version, caplog):
    run = endless(pyro_nlp.load(SAVED / f"format-{version}" / "variational-attention"))
    (row,) = run.predict(["Fuchs"], beam_size=1).itertuples()
    assert row.truncated and cuts(caplog) == ["1 of 1"]
    assert run.batch(["Fuchs"], labels=False).limits > run.config.max_length


def test_long_pairs_are_trained_on_unless_they_are_few():
    long, name = pairs(("poem", LETTERS)), TRANSLATORS[0]
    runs = [train(name, pd.concat([bitext(20), *[long] * n]), epochs=1) for n in (1, 2)]
    assert [run.config.max_length for run in runs] == [100, 120]
    assert ["screened" in run.inspect() for run in runs] == [True, False]


def test_long_stories_are_trained_on_whole_and_longer_ones_are_counted(caplog):
    def stories(padding):
        moves = [f"The key is in the {room}." for room in ("shed", "hall")]
        facts = [[*x, *["It rains."] * padding] for x in (moves, moves[::-1])]
        return pd.DataFrame({"facts": facts, "question": "Where?", "label": ["hall", "shed"]})

    run = train("structured-attention-qa", stories(58), epochs=1, hops=1)
    first, second = run.attention(stories(58))
    assert first["facts"].iloc[0, 0] != pytest.approx(second["facts"].iloc[0, 1], rel=1e-4)
    run.predict(stories(58))
    assert run.config.max_facts == 60 and "--max-facts" not in caplog.text
    run.predict(pd.concat([stories(59), stories(3)]))
    assert "2 of 4 rows have facts before the last --max-facts 60" in caplog.text
