"""Training a model of the catalogue and scoring it on test data."""

import resource
import time
from typing import Any

import pyro_nlp

Systems = dict[str, list[dict[str, Any]]]
SEEDS = range(3)


def named(model: str, options: dict[str, Any]) -> str:
    """A table's name for a system: its model and flags."""
    flags = [
        f"--{name.replace('_', '-')} {value}".removesuffix(" True")
        for name, value in options.items()
    ]
    return f"`{' '.join([model, *flags])}`"


def trained(model: str, corpus: str, also_on: str | None = None, **options: Any) -> dict[str, Any]:
    start = time.monotonic()
    run = pyro_nlp.train(model, corpus, quiet=True, **options)
    figures = {"options": options, "seconds": time.monotonic() - start, **run.evaluate(corpus)}
    figures["epochs"] = run.history.epoch.iloc[-1]
    if also_on:
        figures[also_on] = run.evaluate(also_on)
    return figures


def timed(model: str, corpus: str, **options: Any) -> dict[str, Any]:
    """As ``trained``, with the test set's time and the process's peak memory."""
    start = time.monotonic()
    run = pyro_nlp.train(model, corpus, quiet=True, **options)
    middle, last = time.monotonic(), run.history.iloc[-1]
    figures = {"options": options, "seconds": middle - start, **run.evaluate(corpus)}
    return figures | {
        "test_seconds": time.monotonic() - middle,
        "peak_megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        "epochs": last.epoch,
        "screened": run.inspect().get("screened", {}),
    }


def seeds(model: str, corpus: str, **options: Any) -> list[dict[str, Any]]:
    return [trained(model, corpus, seed=seed, **options) for seed in SEEDS]
