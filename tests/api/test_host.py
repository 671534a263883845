"""What the caller's process has set neither changes our results nor is changed by us."""

import csv
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import planted
import pyro
import pytest
import torch
from torch.distributions import Distribution

import pyro_nlp
from pyro_nlp.catalogue import entries

SAVED = Path(__file__).parents[1] / "saved_runs" / "format-1"


def work(tmp_path, **options):
    frame, small = planted.entities(8), {"hidden_size": 4, "epochs": 1, "quiet": True}
    frame.to_csv(tmp_path / "a.csv")
    pyro_nlp.train("tagger", frame, out=tmp_path / "r", overwrite=True, **small, **options)
    tagger = pyro_nlp.load(tmp_path / "r", **options)
    classifier = pyro_nlp.train("classifier", planted.topics(9), quiet=True, **options)
    return tagger.predict(tmp_path / "a.csv").to_json(), classifier.evaluate(planted.topics(9))


def state():
    flags = Distribution._validate_args, pyro.infer.util.is_validation_enabled()
    modes = torch.is_grad_enabled(), torch.get_default_dtype(), torch.is_autocast_enabled("cpu")
    draws = torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist()
    return flags, modes, draws, csv.field_size_limit()


@contextmanager
def setting(change, value, usual):
    change(value)
    try:
        yield
    finally:
        change(usual)


@pytest.mark.parametrize(
    "habit",
    [
        torch.no_grad,
        torch.inference_mode,
        lambda: torch.autocast("cpu"),
        lambda: torch.device("meta"),
        lambda: setting(torch.set_default_dtype, torch.float64, torch.float32),
        lambda: setting(Distribution.set_default_validate_args, False, True),
        lambda: setting(csv.field_size_limit, 1000, csv.field_size_limit()),
        lambda: pyro.poutine.scale(scale=1e-9),
    ],
    ids=["no-grad", "inference", "autocast", "device", "float64", "validation", "csv", "handler"],
)
def test_a_habit_of_the_caller_changes_nothing_and_is_left_as_it_was(habit, tmp_path):
    want = work(tmp_path)
    with habit():
        before = state()
        assert work(tmp_path) == want and state() == before


@pytest.mark.parametrize("name", entries())
def test_a_runs_own_programs_work_under_float64(name):
    path = SAVED.with_name("format-3") / name
    run = pyro_nlp.load(path)
    with setting(torch.set_default_dtype, torch.float64, torch.float32):
        batch = run.batch(path / "input.jsonl")
        drawn = pyro.poutine.trace(run.guide).get_trace(batch)
        story = pyro.poutine.trace(pyro.poutine.replay(run.model, drawn)).get_trace(batch)
        assert torch.as_tensor(story.log_prob_sum()).isfinite()


def test_the_first_use_leaves_validation_off():
    code = "import torch, pyro_nlp; D = torch.distributions.Distribution; "
    code += "D.set_default_validate_args(False); pyro_nlp.train; print(D._validate_args)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_gpus_generator_is_left_as_it_was(device, tmp_path):
    torch.cuda.manual_seed(7)
    before = torch.cuda.get_rng_state()
    work(tmp_path, device=device)
    assert torch.equal(torch.cuda.get_rng_state(), before)


def test_threads_get_the_serial_answers_even_while_one_trains(tmp_path):
    def use(name):
        if name == "training":
            return work(tmp_path)
        data = SAVED / name / "input.jsonl"
        return runs[name].evaluate(data), runs[name].predict(data).to_json()

    runs = {name: pyro_nlp.load(SAVED / name) for name in ("ssvae", "gsm", "lstm-crf")}
    names = [*runs, "training", *runs, *runs]
    want = list(map(use, names))
    with (
        setting(sys.setswitchinterval, 1e-5, sys.getswitchinterval()),
        ThreadPoolExecutor(4) as pool,
    ):
        assert list(pool.map(use, names)) == want


def test_a_device_without_float64_is_refused_before_any_data_is_read():
    with pytest.raises(pyro_nlp.InputError, match="mps has no float64"):
        pyro_nlp.train("tagger", "no such file.conll", device="mps")
