"""The runs that each released format saved, and what a run folder holds."""

import json
import shutil
import zlib
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import torch
from saved_runs.write import CASES, SINCE

import pyro_nlp
from pyro_nlp import InputError
from pyro_nlp.api import folder
from pyro_nlp.catalogue import entries
from pyro_nlp.catalogue.registry import catalogued
from pyro_nlp.data import read_table
from pyro_nlp.inference.trainer import Trainer

SAVED = Path(__file__).parent / "saved_runs"
FINISHED = sorted(set(SAVED.glob("format-*/*")) - set(SAVED.glob("format-*/unfinished-*")))
# Words that version 1 kept apart are one word now, which changes these two's answers.
REFOLDED = {SAVED / "format-1" / name for name in ("capitals", "unfinished-topics")}


def named(path):
    return f"{path.parent.name}-{path.name}"


def assert_near(found, expected):
    if isinstance(expected, list | dict):
        assert isinstance(expected, dict) or len(found) == len(expected)  # A span may gain keys.
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            assert_near(found[key], expected[key])
    else:
        near = pytest.approx(expected, abs=1e-4) if isinstance(expected, float) else expected
        assert found == near


def assert_predicts_as_it_did(run, path):
    expected = read_table(path / "expected.jsonl").frame
    expected = expected[["prediction"]] if path in REFOLDED else expected
    if path == SAVED / "format-1" / "lidm":  # Where nothing matched, it failed to say so.
        refusal = {"Well,": "Sorry, there is no match for terrain desert."}
        replies = [[refusal.get(text, text) for text in row] for row in expected.prediction]
        expected = expected.drop(columns="templates").assign(prediction=replies)
    found = run.predict(path / "input.jsonl")[list(expected)]
    assert_near(json.loads(found.to_json(orient="records")), expected.to_dict("records"))


def resumed(path, out):
    name = pyro_nlp.load(shutil.copytree(path, out)).name
    return pyro_nlp.train(name, path / "train.jsonl", out=out, resume=True, quiet=True)


def test_each_format_has_a_saved_run_of_each_entry():
    for number in range(1, folder.FORMAT + 1):
        cases = {name for name in CASES if SINCE.get(name, 1) <= number}
        assert {path.name for path in (SAVED / f"format-{number}").iterdir()} == cases


@pytest.mark.parametrize("path", FINISHED, ids=named)
def test_a_finished_run_opens_whole_and_predicts_as_it_did(path, tmp_path):
    run = pyro_nlp.load(path)
    assert_predicts_as_it_did(run, path)
    assert {"Learning curves", "Model"} <= set(run.report().sections)
    run.save(tmp_path)
    assert_predicts_as_it_did(pyro_nlp.load(tmp_path), path)
    summary = (tmp_path / folder.SUMMARY).read_text()
    assert '"examples"' not in summary and '"excerpts"' not in summary


@pytest.mark.parametrize("path", sorted(SAVED.glob("format-*/unfinished-*")), ids=named)
def test_an_unfinished_run_resumes_to_the_end_that_it_would_have_had(path, tmp_path, caplog):
    assert_predicts_as_it_did(resumed(path, tmp_path / "run"), path)
    run = pyro_nlp.load(tmp_path / "run")
    assert run.history.epoch.iloc[-1] == 2 and "starts again" not in caplog.text
    with pytest.raises(InputError, match="no checkpoint for this data"):
        other = read_table(path / "train.jsonl").frame[1:]
        pyro_nlp.train(run.name, other, out=shutil.copytree(path, tmp_path / "b"), resume=True)


@pytest.mark.parametrize("change", ["phases", "groups"])
def test_a_changed_schedule_starts_again_from_the_saved_weights(
    change, tmp_path, monkeypatch, caplog
):
    path, entry = SAVED / "format-1" / "unfinished-tagger", entries()["lstm-crf"]

    def schedule(*arguments):
        usual = entry.plan(*arguments)
        if change == "groups":
            return replace(usual, groups={"other": usual.groups["all"]})
        return replace(usual, phases=[replace(usual.phases[0], name="other")])

    starts, fit = [], Trainer.fit

    def noting(trainer):
        starts.append((trainer.progress.step, {k: x.clone() for k, x in trainer.weights.items()}))
        fit(trainer)

    monkeypatch.setattr(Trainer, "fit", noting)
    resumed(path, tmp_path / "same")
    monkeypatch.setitem(catalogued(), "lstm-crf", replace(entry, objective=None, schedule=schedule))
    assert len(resumed(path, tmp_path / "changed").history) == 2 and "starts again" in caplog.text
    assert [step for step, _ in starts] == [11, 0]
    torch.testing.assert_close(starts[0][1], starts[1][1])


def test_an_old_run_gets_new_options_as_it_behaved_and_keeps_its_own():
    classifier, vae = (
        pyro_nlp.load(SAVED / "format-1" / x).config for x in ("ssvae", "lagging-vae")
    )
    assert (classifier.softmax, vae.softmax, vae.inner_steps) == ("full", "clustered", 99)


@pytest.mark.parametrize(
    "case, name",
    [
        ("format-1/ssvae", "ssvae"),
        ("format-1/lstm-crf", "lstm-crf"),
        ("format-2/ssvae", "ssvae"),
        ("format-2/mixture", "classifier"),
        ("format-2/lstm-crf", "tagger"),
        ("format-2/word-vectors", "lstm-crf"),  # Given vectors, it had no linear CRF.
    ],
)
def test_an_old_run_opens_as_the_entry_that_it_really_was(case, name):
    assert pyro_nlp.load(SAVED / case).name == name


def test_an_old_vmf_vae_with_a_gaussian_posterior_is_a_sentence_vae(tmp_path):
    path = shutil.copytree(SAVED / "format-2" / "sentence-vae", tmp_path / "run")
    manifest = json.loads((path / folder.MANIFEST).read_text())
    (path / folder.MANIFEST).write_text(json.dumps(manifest | {"model": "vmf-vae"}))
    assert (run := pyro_nlp.load(path)).name == "sentence-vae"
    assert_predicts_as_it_did(run, path)


def test_a_saved_option_past_todays_limit_still_opens(tmp_path):
    path = shutil.copytree(SAVED / "format-1" / "compression", tmp_path / "run") / folder.MANIFEST
    manifest = json.loads(path.read_text())
    manifest["config"]["joint_steps"] = 10**10
    path.write_text(json.dumps(manifest))
    assert pyro_nlp.load(path.parent).config.joint_steps == 10**10


def test_a_run_from_a_file_resumes_from_its_dataframe(tmp_path):
    frame, options = CASES["ssvae"][1](6).assign(label=[1, 2] * 3), {"out": tmp_path / "run"}
    frame.to_csv(tmp_path / "a.csv")
    pyro_nlp.train("ssvae", tmp_path / "a.csv", epochs=1, quiet=True, **options)
    run = pyro_nlp.train("ssvae", frame, resume=True, epochs=2, quiet=True, **options)
    assert list(run.top_words()) == ["1", "2"]


def test_an_old_run_reads_a_word_in_any_case_and_keeps_its_classes():
    run = pyro_nlp.load(SAVED / "format-1" / "capitals")
    texts = ["brücke İzmir ırmak straße", "BRÜCKE izmir IRMAK STRASSE", "λιμάνι", "ΛΙΜΑΝΙ", "?"]
    sure = run.predict(pd.DataFrame({"text": texts})).confidence.tolist()
    assert sure[0] == sure[1] != sure[4] != sure[2] == sure[3]
    assert list(run.top_words()) == ["Road", "road", "town"] and run.config.exact_labels
    assert not pyro_nlp.load(SAVED / "format-1" / "ssvae").config.exact_labels


def changed(path, name, **values):
    content = json.loads((path / name).read_text())
    (content["config"] if name == folder.MANIFEST else content).update(values)
    (path / name).write_text(json.dumps(content))


@pytest.mark.parametrize("given, read", [("DE", "de"), ("gibberish", "en")])
def test_an_old_tagger_opens_whatever_its_language_was_called(given, read, tmp_path):
    path = shutil.copytree(SAVED / "format-2" / "lstm-crf", tmp_path / "run")
    changed(path, folder.MANIFEST, language=given)
    assert pyro_nlp.load(path).config.language == read


@pytest.mark.parametrize("name", ["lstm-crf", "ssvae", "compression", "variational-attention"])
def test_an_old_run_keeps_an_elision_on_its_word(name):
    old, new = (
        pyro_nlp.load(SAVED / x / name).batch(["l'eau"], labels=False)
        for x in ("format-2", "format-3")
    )
    assert new.text.lengths == old.text.lengths + 1


def test_an_old_linker_keeps_the_vector_of_a_word_that_folding_respells(tmp_path):
    source = SAVED / "format-2" / "entity-linker"
    words = json.loads((source / folder.SCHEMA).read_text())["words"]
    path = shutil.copytree(source, tmp_path / "old")
    changed(path, folder.SCHEMA, words={"straße": 9} | dict([*words.items()][1:]))
    pyro_nlp.load(path).save(tmp_path / "new")
    row = pd.DataFrame({"mentions": [[{"text": "STRASSE", "candidates": ["a", "b"]}]]})
    keys = pyro_nlp.load(tmp_path / "new").batch(row).keys.tolist()
    assert (zlib.crc32("straße".encode()) >> 1 | 1) << 32 | 2 in keys
