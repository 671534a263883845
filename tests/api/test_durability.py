"""Training that is killed or fills the disk, folders that are shared, and damaged ones."""

import errno
import itertools
import json
import multiprocessing
import os
import pickle
import shutil
import signal
import stat
import sys

import planted
import pytest
import safetensors.torch
import torch

import pyro_nlp
from pyro_nlp import InputError
from pyro_nlp.api import folder
from pyro_nlp.inference import trainer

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


def test_a_missing_checksum_summary_or_option_is_an_error(tmp_path):
    def spoiled(name):
        shutil.rmtree(tmp_path / "copy", ignore_errors=True)
        return shutil.copytree(tmp_path / "run", tmp_path / "copy") / name

    train(out=tmp_path / "run")
    path = spoiled(folder.WEIGHTS)
    safetensors.torch.save_file(safetensors.torch.load(path.read_bytes()), path)
    with pytest.raises(InputError, match="checksum"):
        pyro_nlp.load(path.parent)
    spoiled(folder.SUMMARY).unlink()
    with pytest.raises(InputError, match="summary.json is missing"):
        pyro_nlp.load(path.parent)
    for change, message in ({"zz": 1}, "unknown option 'zz'"), ({}, "lacks the option 'select'"):
        manifest = json.loads((path := spoiled(folder.MANIFEST)).read_text())
        manifest["config"] |= change
        manifest["config"].pop("" if change else "select", None)
        path.write_text(json.dumps(manifest))
        for use in pyro_nlp.load, lambda out: train(out=out, resume=True):
            with pytest.raises(InputError, match=message):
                use(path.parent)


def forked(work):
    process = multiprocessing.get_context("fork").Process(target=work)
    process.start()
    return process


def killed_at(number, where, work):
    """Whether SIGKILL came before that change to the files under ``where``, or the work ended."""

    def child():
        changes = itertools.count()

        def hook(event, arguments):
            writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
            moves = event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir")
            if (writes or moves) and str(where) in str(arguments[0]) and next(changes) == number:
                os.kill(os.getpid(), signal.SIGKILL)

        sys.addaudithook(hook)
        work()

    (process := forked(child)).join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


@pytest.mark.filterwarnings("ignore:.*fork")
def test_after_a_real_kill_at_any_change_the_old_run_or_the_new_one_opens(tmp_path):
    """The old run has files that the new one lacks, and the user has one of their own."""
    (vectors := tmp_path / "vectors.txt").write_text("fillera 1 2\n")
    old = train(out=tmp_path / "old", word_vectors=vectors)
    new = pyro_nlp.train("ssvae", planted.topics(9), epochs=1, quiet=True)
    (tmp_path / "old" / "notes.txt").write_text("mine")
    found = []
    for number in itertools.count():
        out = shutil.copytree(tmp_path / "old", tmp_path / str(number))
        if not killed_at(number, out, lambda out=out: new.save(out, overwrite=True)):
            break
        opened = pyro_nlp.load(out)
        found.append(opened.name)
        assert torch.equal(weights(opened), weights(new if opened.name == "ssvae" else old))
        new.save(out, overwrite=True)
        assert set(os.listdir(out)) == {folder.MANIFEST, *folder.ALWAYS, "notes.txt"}
    assert found == sorted(found) and min(map(found.count, ("rationale", "ssvae"))) > 5


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("number", [12, 27, 31, 58])
def test_training_that_is_really_killed_resumes_to_the_same_end(tmp_path, monkeypatch, number):
    monkeypatch.setattr(trainer, "_EPOCH_SAVE_SECONDS", 0)
    train(out=tmp_path, seed=1)
    assert killed_at(number, tmp_path, lambda: train(out=tmp_path, overwrite=True))
    seed = pyro_nlp.load(tmp_path).config.seed
    assert torch.equal(weights(train(out=tmp_path, resume=True)), weights(train(seed=seed)))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_folder_has_one_owner_and_its_readers_never_see_a_mixture(tmp_path):
    runs = [train(seed=seed) for seed in range(2)]
    with folder.Owner(tmp_path) as owner:
        owner.claim(folder.ALWAYS)
        for write in lambda: train(out=tmp_path), lambda: runs[0].save(tmp_path, overwrite=True):
            with pytest.raises(InputError, match="Another process is writing"):
                write()
    runs[0].save(tmp_path)
    writer = forked(lambda: [runs[n % 2].save(tmp_path, overwrite=True) for n in range(60)])
    while writer.is_alive():
        opened = pyro_nlp.load(tmp_path)
        assert torch.equal(weights(opened), weights(runs[opened.config.seed]))
    assert writer.exitcode == 0


@pytest.mark.parametrize("name", [folder.MANIFEST, folder.SCHEMA, folder.CHECKPOINT])
def test_a_users_file_under_one_of_our_names_is_never_replaced(tmp_path, name):
    (tmp_path / name).write_text('{"format": 1}')
    with pytest.raises(InputError, match=f"{name} is no part of a run"):
        train(out=tmp_path, overwrite=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ['{"format": 1}']


def test_overwriting_removes_only_our_own_files_and_keeps_a_private_run_private(tmp_path):
    train(out=tmp_path).report().save(tmp_path / folder.REPORT)
    (tmp_path / "encoder.json").write_text("mine")
    (tmp_path / folder.SCHEMA).chmod(0o600)
    train(out=tmp_path, overwrite=True)
    assert not (tmp_path / folder.REPORT).exists()
    (tmp_path / folder.REPORT).write_text("mine")
    train().save(tmp_path, overwrite=True)
    assert {(tmp_path / x).read_text() for x in (folder.REPORT, "encoder.json")} == {"mine"}
    assert stat.S_IMODE((tmp_path / folder.SCHEMA).stat().st_mode) == 0o600
