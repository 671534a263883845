"""The experiments on sentence models."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from runs import Systems, named

import pyro_nlp
from pyro_nlp.data import find_corpus

YELP, PTB = "yelp-sentences", "ptb-lm"
# For each corpus: minutes a model, one test sentence in how many, and importance samples.
SETTINGS = {YELP: (15, 25, 100), PTB: (3, 1, 5)}


def sentences(corpus: str, model: str, label: str | None = None, **options: Any) -> Systems:
    minutes, every, draws = SETTINGS[corpus]
    start = time.monotonic()
    run = pyro_nlp.train(model, corpus, quiet=True, **{"max_minutes": minutes} | options)
    last = run.history.iloc[-1].drop(["phase", "loss"]).astype(float)
    cost = {"seconds": time.monotonic() - start, "last_epoch": last.to_dict()}
    # An editor's draws are for each of several prototypes.
    draws = {"language-model": None, "prototype-editor": 4}.get(model, draws)
    test = find_corpus(corpus).load("test")
    test = replace(test, frame=test.frame[::every])
    figures = run.evaluate(test, importance_samples=draws)
    return {label or named(model, options): [{"options": options, **cost, **figures}]}


_yelp, _ptb = partial(sentences, YELP), partial(sentences, PTB)
_PLAIN = {"label": "Plain VAE", "anneal_steps": 0, "word_dropout": 0}
_ANNEALED = {"word_dropout": 0, "anneal_shape": "linear", "anneal_start": 0.1}
JOBS: dict[str, Callable[[], Systems]] = {
    "yelp-language-model": partial(_yelp, "language-model"),
    "yelp-plain-vae": partial(_yelp, "sentence-vae", **_PLAIN),
    "yelp-annealing": partial(_yelp, "sentence-vae", "Annealing alone", **_ANNEALED),
    "yelp-annealing-short": partial(
        _yelp, "sentence-vae", "Annealing alone, 2 minutes", max_minutes=2, **_ANNEALED
    ),
    "yelp-sentence-vae": partial(_yelp, "sentence-vae", anneal_steps=3552),  # two epochs
    "yelp-dilated-vae": partial(_yelp, "dilated-vae"),
    "yelp-vmf-vae": partial(_yelp, "vmf-vae"),
    "yelp-semi-amortized-vae": partial(_yelp, "semi-amortized-vae"),
    "yelp-lagging-vae": partial(_yelp, "lagging-vae"),
    "yelp-prototype-editor": partial(_yelp, "prototype-editor"),
    "ptb-language-model": partial(_ptb, "language-model"),
    "ptb-sentence-vae": partial(_ptb, "sentence-vae"),
    "ptb-vmf-vae": partial(_ptb, "vmf-vae"),
    "ptb-vmf-inputless": partial(_ptb, "vmf-vae", word_dropout=1),
    **{
        f"ptb-dilated-{field}": partial(_ptb, "dilated-vae", field=field)
        for field in (15, 63, 125, 187)
    },
}
