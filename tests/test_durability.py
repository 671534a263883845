"""Training that is killed or fills the disk, damaged folders, and the runs of each format."""

import errno
import itertools
import json
import os
import pickle
import shutil
from pathlib import Path

import planted
import pytest
import torch

import pyro_nlp
from pyro_nlp import InputError
from pyro_nlp.api import folder
from pyro_nlp.catalogue import entries
from pyro_nlp.data import read_table
from pyro_nlp.inference import trainer

SAVED = Path(__file__).parent / "saved_runs"
OPTIONS = {"epochs": 2, "batch_size": 8, "warm_up_steps": 0, "gate": "independent", "quiet": True}


def train(**options):
    return pyro_nlp.train(
        "rationale", planted.cued(8), dev=planted.cued(4, 1), **OPTIONS, **options
    )


def weights(run):
    return torch.cat([p.flatten() for m in (run.model, run.guide) for p in m.parameters()])


def test_the_folder_at_any_moment_opens_and_resumes_to_the_same_end(tmp_path, monkeypatch):
    """A kill leaves the disk as it is, so each copy is what one would leave, drafts and all."""
    copies, sync = [], os.fsync

    def copying(descriptor):
        sync(descriptor)
        if (tmp_path / "run" / folder.MANIFEST).exists():
            copies.append(shutil.copytree(tmp_path / "run", tmp_path / str(len(copies))))

    with monkeypatch.context() as patch:
        patch.setattr(trainer, "_EPOCH_SAVE_SECONDS", 0)
        patch.setattr(os, "fsync", copying)
        unbroken = train(out=tmp_path / "run")
    assert len(copies) > 10 and all(list(copy.glob(".*")) for copy in copies)
    for copy in copies:
        assert len(pyro_nlp.load(copy).predict(planted.cued(1))) == 1
        assert torch.equal(weights(train(out=copy, resume=True)), weights(unbroken))
        assert torch.equal(weights(pyro_nlp.load(copy)), weights(unbroken))
        assert not list(copy.glob(".*"))


@pytest.mark.parametrize("writes", [3, 6, 7, 13])
def test_a_full_disk_is_named_and_keeps_the_last_checkpoint(tmp_path, monkeypatch, writes):
    count, out = itertools.count(), tmp_path / "run"

    def filling(_):
        if next(count) >= writes:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(InputError, match="No space left"):
        patch.setattr(trainer, "_EPOCH_SAVE_SECONDS", 0)
        patch.setattr(os, "fsync", filling)
        train(out=out)
    assert out.exists() == (writes >= 6) and not list(tmp_path.rglob(".*"))
    assert torch.equal(weights(train(out=out, resume=out.exists())), weights(train()))


@pytest.mark.parametrize("name", [folder.WEIGHTS, folder.CHECKPOINT])
def test_one_changed_bit_is_noticed(tmp_path, name):
    train(out=tmp_path)
    content = bytearray((tmp_path / name).read_bytes())
    content[-9] ^= 1
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name} is missing or damaged.*checksum"):
        pyro_nlp.load(tmp_path) and train(out=tmp_path, resume=True)


@pytest.mark.parametrize("name", [folder.MANIFEST, folder.SCHEMA, folder.WEIGHTS])
def test_a_pickle_or_the_wrong_json_is_refused_unrun(tmp_path, name):
    class Touching:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    train().save(tmp_path)
    for content in pickle.dumps(Touching()), b"[]", b'{"words": 3, "format": 1}':
        (tmp_path / name).write_bytes(content)
        with pytest.raises(InputError, match=f"{name} is missing or damaged"):
            pyro_nlp.load(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_each_format_has_a_saved_run_of_each_entry():
    assert {path.name for path in (SAVED / "format-1").iterdir()} >= set(entries())


@pytest.mark.parametrize("path", sorted(SAVED.glob("format-*/[!u]*")), ids=lambda path: path.name)
def test_saved_runs_open_whole_and_predict_as_they_did(path):
    def assert_near(found, expected):
        if isinstance(expected, list | dict):
            assert len(found) == len(expected)
            for key in expected if isinstance(expected, dict) else range(len(expected)):
                assert_near(found[key], expected[key])
        else:
            near = pytest.approx(expected, abs=1e-4) if isinstance(expected, float) else expected
            assert found == near

    run, expected = pyro_nlp.load(path), read_table(path / "expected.jsonl").frame
    found = run.predict(path / "input.jsonl")[list(expected)]
    assert_near(json.loads(found.to_json(orient="records")), expected.to_dict("records"))
    assert len(run.history) and "Predictions" in run.report(path / "input.jsonl").sections
