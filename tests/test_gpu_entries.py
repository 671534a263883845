"""Every entry trains briefly on a GPU, and its saved run opens there and on the CPU.

``PYRO_NLP_DEVICE`` names the device, as ``make gpu`` does.
"""

import os

import pytest
import torch
from planted import OPTIONS
from test_catalogue import CASES, assert_same, corpus

import pyro_nlp
from pyro_nlp.catalogue import Sampling, entries

DEVICE = os.environ.get("PYRO_NLP_DEVICE", "cuda" * torch.cuda.is_available())


@pytest.mark.skipif(not DEVICE, reason="needs a CUDA device")
@pytest.mark.parametrize("case", CASES, ids=str)
def test_an_entry_trains_reloads_and_predicts(case, tmp_path):
    (name, variant), folder = case, tmp_path / "run"
    options = {**OPTIONS.get(name, {}), **variant, "epochs": 1, "quiet": True}
    run = pyro_nlp.train(name, corpus(name, 180), out=folder, device=DEVICE, **options)
    there, on_cpu = (pyro_nlp.load(folder, device=device) for device in (DEVICE, "cpu"))
    learnt, unseen = [*run.model.parameters(), *run.guide.parameters()], corpus(name, 6, seed=1)
    for each, device in (run, DEVICE), (there, DEVICE), (on_cpu, "cpu"):
        own = [*each.model.parameters(), *each.guide.parameters()]
        assert {x.device.type for x in own} <= {torch.device(device).type}
        torch.testing.assert_close(own, learnt, rtol=0, atol=0, check_device=False)
    expected = run.predict(unseen)
    assert_same(there.predict(unseen), expected)
    # The devices round and draw differently, and a model this young is full of near ties.
    assert on_cpu.predict(unseen).shape == expected.shape
    assert there.evaluate(unseen).keys() == on_cpu.evaluate(unseen).keys()
    assert not entries()[name].ability(Sampling) or len(there.sample(2)) == 2
