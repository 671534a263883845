"""A pretrained language model as the prior of compression and structvae."""

import shutil

import pandas as pd
import planted
import pytest
import torch
from forcing import interrupted_at
from pyro import poutine
from tiny_models import byte_tokenizer, language_model, next_log_probs, saved

import pyro_nlp
from pyro_nlp import InputError
from pyro_nlp.catalogue import entries

TOKENS = 259


@pytest.fixture
def prior(tmp_path):
    return f"hf:{saved('gpt2', tmp_path / 'prior')}"


def corpus(name, rows):
    return planted.PLANTED[entries()[name].task.name][0](rows)


def train(name, **options):
    small = {"hidden_size": 8, "epochs": 1, "labels": 8, "quiet": True}
    return pyro_nlp.train(name, corpus(name, 16), **small | options)


def log_prior(run, rows, site):
    batch = run.batch(rows)
    found = poutine.trace(run.model).get_trace(batch).nodes[site]
    return found["fn"].log_prob(found["value"])


@pytest.mark.parametrize("name, site", [("compression", "compression"), ("structvae", "program")])
def test_the_prior_is_the_texts_probability_and_the_run_keeps_its_own_copy(
    name, site, prior, tmp_path, monkeypatch
):
    run, rows = train(name, prior=prior), corpus(name, 16)[:1]
    if name == "compression":  # The model has no vector for these words.
        rows = pd.DataFrame({"source": ["the quokka sang, loudly"], "target": ["quokka sang,"]})
    ids = [*byte_tokenizer(whole=True).encode(rows.target[0]), 0]
    model = language_model(size=TOKENS, positions=256)
    expected = sum(next_log_probs(model, [0], ids[:t])[x].item() for t, x in enumerate(ids))
    assert log_prior(run, rows, site).item() == pytest.approx(expected, rel=1e-4)
    assert "prior" not in set(run.history.phase) and run.history.phase.iloc[-1] == "joint"
    with interrupted_at(monkeypatch, "joint", 0):
        train(name, prior=prior, out=tmp_path / "run")
    shutil.rmtree(tmp_path / "prior")
    again = train(name, out=tmp_path / "run", resume=True)
    torch.testing.assert_close(again.guide.state_dict(), run.guide.state_dict())
    loaded = pyro_nlp.load(tmp_path / "run")
    assert log_prior(loaded, rows, site).item() == pytest.approx(expected, rel=1e-4)
    if name == "compression":
        assert len(loaded.sample(1)) == 1


def test_a_model_that_is_no_causal_language_model_is_refused(encoder):
    with pytest.raises(InputError, match="Cannot load the prior .* causal"):
        train("compression", prior=encoder)
    with pytest.raises(InputError, match="write hf:gpt2"):
        train("compression", prior="gpt2")
