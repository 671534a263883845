"""The experiments on sentence models."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from runs import SEEDS, Systems, named

import pyro_nlp
from pyro_nlp.data import find_corpus

YELP, PTB = "yelp-sentences", "ptb-lm"
# For each corpus: minutes a model, one test sentence in how many, and importance samples.
SETTINGS = {YELP: (15, 25, 100), PTB: (3, 1, 5)}


def _trained(model: str, data: Any, **options: Any) -> tuple[pyro_nlp.Run, dict[str, Any]]:
    start = time.monotonic()
    run = pyro_nlp.train(model, data, quiet=True, **options)
    last = run.history.iloc[-1].drop(["phase", "loss"]).astype(float).dropna().to_dict()
    return run, {"options": options, "seconds": time.monotonic() - start, "last_epoch": last}


def sentences(corpus: str, model: str, label: str | None = None, **options: Any) -> Systems:
    minutes, every, draws = SETTINGS[corpus]
    run, cost = _trained(model, corpus, **{"max_minutes": minutes} | options)
    # An editor's draws are for each of several prototypes.
    sampled = {"importance_samples": 1 if model == "prototype-editor" else draws}
    test = find_corpus(corpus).load("test")
    test = replace(test, frame=test.frame[::every])
    figures = run.evaluate(test, **sampled if model != "language-model" else {})
    return {label or named(model, options): [cost | figures]}


def editor() -> Systems:
    """Beside its own language model, and one that has all of its time."""
    limits = [{"max_minutes": 4, "seed": seed} for seed in SEEDS]
    runs = [sentences(YELP, "prototype-editor", "it", **x)["it"][0] for x in limits]
    return {
        "`prototype-editor`": runs,
        "Its language model alone": [{"nll": run["language_model_nll"]} for run in runs],
        **sentences(YELP, "language-model", "`language-model`", **limits[0]),
    }


def lagging(label: str | None = None, **options: Any) -> Systems:
    """Every run has as many updates of the decoder."""
    sizes, runs = {"max_words": 40, "batch_size": 32, "epochs": 3}, []
    train, test = (find_corpus("ag-news").load(x).frame.text for x in ("train", "test"))
    for seed in SEEDS:
        run, cost = _trained("lagging-vae", train, seed=seed, **sizes, **options)
        runs.append(cost | run.evaluate(test[::3], importance_samples=20))
    return {label or named("lagging-vae", options): runs}


_yelp, _ptb = partial(sentences, YELP), partial(sentences, PTB)
_PLAIN = {"label": "Plain VAE", "anneal_steps": 0, "word_dropout": 0}
_ANNEALED = {"word_dropout": 0, "anneal_shape": "linear", "anneal_start": 0.1}
JOBS: dict[str, Callable[[], Systems]] = {
    "yelp-language-model": partial(_yelp, "language-model"),
    "yelp-plain-vae": partial(_yelp, "sentence-vae", **_PLAIN),
    "yelp-annealing-short": partial(
        _yelp, "sentence-vae", "Annealing alone, 2 minutes", max_minutes=2, **_ANNEALED
    ),
    "yelp-sentence-vae": partial(_yelp, "sentence-vae", anneal_steps=3552),  # two epochs
    "yelp-dilated-vae": partial(_yelp, "dilated-vae"),
    "yelp-vmf-vae": partial(_yelp, "vmf-vae"),
    "yelp-semi-amortized-vae": partial(_yelp, "semi-amortized-vae"),
    "yelp-prototype-editor": editor,
    "news-lagging-vae": lagging,
    "news-no-annealing": partial(lagging, anneal_steps=0),
    "news-annealing": partial(lagging, "Annealing alone", updates="joint"),
    "news-plain-vae": partial(lagging, "Plain VAE", updates="joint", anneal_steps=0),
    "ptb-language-model": partial(_ptb, "language-model"),
    "ptb-sentence-vae": partial(_ptb, "sentence-vae"),
    "ptb-vmf-vae": partial(_ptb, "vmf-vae"),
    "ptb-vmf-inputless": partial(_ptb, "vmf-vae", word_dropout=1),
    **{
        f"ptb-dilated-{field}": partial(_ptb, "dilated-vae", field=field)
        for field in (15, 63, 125, 187)
    },
}
