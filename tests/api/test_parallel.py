"""Two CPU processes under torchrun."""

import json
import os
import subprocess
import sys

import planted
import pytest
import ranks
import torch
from torch.testing import assert_close

import pyro_nlp
from pyro_nlp.api import training
from pyro_nlp.catalogue import entries
from pyro_nlp.inference import parallel


def test_two_processes_train_every_entry_as_one(tmp_path):
    planted.topics(30).to_csv(tmp_path / "a.csv", index=False)
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    launch += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", ranks.__file__, tmp_path]
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        [sys.executable, *launch], env=environment, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr[-4000:]
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))

    assert first["writes"] and not second["writes"] and done.stdout.count("Saved to") == 1
    assert pyro_nlp.load(tmp_path / "r").name == "classifier"
    assert_close(first["gradient"], ranks.gradient(7))
    assert_close(second["lone"], ranks.gradient(1))
    assert_close(first["counts"], ranks.first_counts())
    assert_close(first["global"], torch.full([8], (1 + 2 + 5) / 4))
    for name in *entries(), "stopped", "timed", "resumed":
        assert_close(first[name][0], second[name][0], rtol=0, atol=0, msg=name)
        assert first[name][1] == second[name][1], name
    assert len(first["stopped"][1]["epoch"]) < 50 and len(set(first["timed"][1]["phase"])) == 3
    assert_close(first["resumed"][0], first["unbroken"][0], rtol=0, atol=0)


@pytest.mark.parametrize("saved", ["cuda", "cuda:0"])
def test_a_resumed_run_takes_the_gpu_of_its_rank(saved, tmp_path, monkeypatch):
    """No GPU is used: training stops where it would first try the device."""
    data, taken = planted.topics(9), []
    pyro_nlp.train("classifier", data, out=tmp_path, quiet=True)
    manifest = json.loads((tmp_path / "run.json").read_text())
    manifest["config"]["device"] = saved
    (tmp_path / "run.json").write_text(json.dumps(manifest))
    monkeypatch.setenv("LOCAL_RANK", "1")
    monkeypatch.setattr(parallel, "_joined", True)
    monkeypatch.setattr(parallel, "size", lambda: 2)
    monkeypatch.setattr(parallel, "from_first", lambda compute: compute())
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "set_device", taken.append)
    monkeypatch.setattr(training, "usable_device", sys.exit)
    with pytest.raises(SystemExit, match="^cuda$"):
        pyro_nlp.train("classifier", data, out=tmp_path, resume=True)
    assert taken == [1]
