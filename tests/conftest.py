import shlex

import planted
import pyro
import pytest
import torch

from pyro_nlp.cli import main

torch.set_num_threads(1)  # The tensors here are tiny, and threads only slow them.


@pytest.fixture(autouse=True)
def fresh_state():
    torch.manual_seed(0)
    pyro.clear_param_store()


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds news.csv, and gives what it printed."""
    monkeypatch.chdir(tmp_path)
    planted.topics(60).to_csv("news.csv", index=False)

    def run(line):
        main(shlex.split(line))
        return capsys.readouterr().out

    return run
