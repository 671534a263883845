"""What a run folder gives away of one person's record."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import planted
import pytest
from forcing import interrupted_at
from saved_runs.write import CASES

import pyro_nlp
from pyro_nlp.catalogue import entries
from pyro_nlp.data import Words, tokenize
from pyro_nlp.data.hashing import hashed, sealed, unsealed
from pyro_nlp.data.vocabulary import rare_words

SECRET = ["Zyxwelda", "Quixwyzz", "7405918263"]
PIECES = {word.lower()[i : i + 5] for word in SECRET for i in range(len(word) - 4)}
RECORD = " ".join(SECRET * 2)
SAVED = Path(__file__).parent / "saved_runs"


def with_record(row, task):
    """The row, with the secret wherever it has words."""
    if task == "semantic-parsing":
        name = SECRET[0].lower()
        return {"source": f"towns near {name} {RECORD}", "target": f"(near x {name})"}
    changes = {
        **dict.fromkeys(["text", "source", "target", "question"], lambda x: f"{x} {RECORD}"),
        "facts": lambda facts: [f"{fact} {RECORD}" for fact in facts],
        "tokens": lambda tokens: (SECRET * len(tokens))[: len(tokens)],
        "tree": lambda tree: re.sub(r"\w+(?=\))", lambda x: SECRET[x.start() % 3], tree),
        "turns": lambda turns: [
            turn | {side: f"{turn[side]} {RECORD}" for side in ("user", "system")} for turn in turns
        ],
    }
    return {name: changes.get(name, lambda x: x)(cell) for name, cell in row.items()}


def table(case, copies=3):
    """One record among other rows. Its copies must not make it count as common."""
    name, corpus, _ = CASES[case]
    rows = corpus(24).to_dict("records")
    rows[:1] = [with_record(rows[0], entries()[name].task.name)] * copies
    return pd.DataFrame(rows).rename(index="patient-{}".format)


def named(path):
    """The pieces of the secret that the folder's files have."""
    content = b"".join(file.read_bytes() for file in path.iterdir() if file.is_file()).lower()
    digits = re.compile(rb"\d+\.\d+")  # A figure has any five of them by chance.
    return {x for x in [*PIECES, "patient-"] if x.encode() in digits.sub(b"", content)}


@pytest.mark.parametrize("case", sorted({*entries(), "mixture"} - {"prototype-editor"}))
def test_a_folder_names_no_word_of_one_record_and_still_reads_it(case, tmp_path, caplog):
    (name, _, options), frame = CASES[case], table(case)
    run = pyro_nlp.train(name, frame, out=tmp_path, quiet=True, **options | {"epochs": 1})
    assert not named(tmp_path)
    assert ("Share it only" in caplog.text) == (name == "lidm")
    assert pyro_nlp.load(tmp_path).predict(frame[2:5]).equals(run.predict(frame[2:5]))


@pytest.mark.parametrize(
    ("name", "kept"), [("prototype-editor", "26 training sentences"), ("lidm", "whole database")]
)
def test_a_model_that_keeps_data_by_design_says_so_whenever_it_saves(name, kept, tmp_path, caplog):
    options = CASES[name][2] | {"epochs": 1}
    pyro_nlp.train(name, table(name), out=tmp_path / "a", quiet=True, **options)
    pyro_nlp.load(tmp_path / "a").save(tmp_path / "b")
    assert caplog.text.count(kept) == 2
    assert bool(named(tmp_path / "b")) == (name == "prototype-editor")


def test_a_translator_says_how_many_rare_words_of_its_own_it_keeps(tmp_path, caplog):
    name, corpus, options = CASES["variational-attention"]
    frame = corpus(40)
    frame.loc[:1, "target"] += " walrus"
    pyro_nlp.train(name, frame, out=tmp_path, quiet=True, **options | {"epochs": 1})
    assert "holds rare words of the targets (1)" in caplog.text


@pytest.mark.parametrize("case", ["mixture", "tagger", "prodlda", "structvae"])
def test_a_checkpoint_names_none_and_resumes_to_the_same_end(case, tmp_path, monkeypatch):
    (name, _, options), frame = CASES[case], table(case)
    options = options | {"epochs": 2, "quiet": True}
    whole = pyro_nlp.train(name, frame, **options)
    with interrupted_at(monkeypatch, whole.history.phase.iloc[-1], 1):
        assert pyro_nlp.train(name, frame, out=tmp_path, **options).interrupted
    assert not named(tmp_path)
    resumed = pyro_nlp.train(name, frame, out=tmp_path, resume=True, quiet=True)
    assert not named(tmp_path)
    pd.testing.assert_frame_equal(resumed.predict(frame), whole.predict(frame), atol=1e-4)


def test_word_vectors_are_kept_without_their_words(tmp_path):
    (tmp_path / "vectors.txt").write_text("".join(f"{word} 0.5 1.5\n" for word in SECRET))
    options = CASES["tagger"][2] | {"word_vectors": tmp_path / "vectors.txt", "epochs": 1}
    frame = table("tagger")
    run = pyro_nlp.train("tagger", frame, out=tmp_path / "run", quiet=True, **options)
    assert not named(tmp_path / "run")
    assert pyro_nlp.load(tmp_path / "run").predict(frame).equals(run.predict(frame))


def test_an_old_run_is_saved_again_without_its_words(tmp_path):
    old = shutil.copytree(SAVED / "format-2" / "lstm-crf", tmp_path / "old")
    names = {x for tokens in planted.entities(64).tokens for x in tokens if x.endswith("ville")}
    pyro_nlp.load(old).save(tmp_path / "new")
    before, after = ((tmp_path / x / "schema.json").read_text() for x in ("old", "new"))
    assert any(name in before for name in names) and "ville" not in after


@pytest.mark.parametrize("name", ["classifier", "prodlda", "language-model"])
def test_the_order_of_a_vocabulary_is_not_that_of_the_text(name, tmp_path):
    frame, saved = planted.topics(9), []
    for order in 1, -1:
        frame.loc[4, "text"] = " ".join(SECRET[::order] * 25)
        pyro_nlp.train(name, frame, epochs=1, quiet=True, out=tmp_path, overwrite=True)
        saved.append(list(json.loads((tmp_path / "schema.json").read_text())["words"]))
    assert saved[0] == saved[1] and hashed("zyxwelda") in saved[0]


def test_a_word_is_rare_under_three_texts_however_often_they_have_it():
    texts = ["a b b b c", "A, b b b c!", "a b d", "a e"]
    assert rare_words(map(tokenize, texts)) == {*"bcde,!"}


@pytest.mark.parametrize("copies, others, rare", [(9, 0, True), (10, 190, False), (10, 200, True)])
def test_a_stock_phrase_is_no_record(copies, others, rare):
    texts = [["thanks"]] * copies + [[f"w{i}"] for i in range(others)]
    assert ("thanks" in rare_words(texts)) == rare


def test_a_hashed_word_keeps_its_number_and_is_shown_as_unknown():
    words = Words.fit(["Straße", "weg", "weg"])
    saved = Words(words.concealed(lambda word: word != "weg"))
    assert saved.encode(["STRASSE", "Weg", "pfad"]) == words.encode(["straße", "weg", "pfad"])
    assert saved.symbols[2:] == ["weg", "<unk>"]
    assert unsealed(sealed("de el", "del"), "del") == "de el"
