"""Training a model of the catalogue and scoring it on test data."""

import resource
import time
from dataclasses import replace
from typing import Any

import pyro_nlp
from pyro_nlp.catalogue import Entry, System, find_entry
from pyro_nlp.inference import Schedule
from pyro_nlp.tasks.base import Examples

Systems = dict[str, list[dict[str, Any]]]
SEEDS = range(3)


def named(model: str, options: dict[str, Any]) -> str:
    """A table's name for a system: its model and flags."""
    flags = [
        f"--{name.replace('_', '-')} {value}".removesuffix(" True")
        for name, value in options.items()
    ]
    return f"`{' '.join([model, *flags])}`"


def trained(
    model: str | Entry, corpus: str, also_on: str | None = None, **options: Any
) -> dict[str, Any]:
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


def seeds(model: str | Entry, corpus: str, **options: Any) -> list[dict[str, Any]]:
    return [trained(model, corpus, seed=seed, **options) for seed in SEEDS]


def with_and_without_text(
    model: str, corpus: str, epochs_alone: int | None = None, **options: Any
) -> Systems:
    """With unlabelled text, with only the word vectors that it gives, and with none."""
    entry = find_entry(model)

    def vectors_alone(system: System, labeled: Examples, unlabeled: Examples) -> Schedule:
        entry.plan(system, labeled, unlabeled)  # It starts the vectors.
        return entry.plan(system, labeled, [])

    ablated = replace(entry, name=f"{model}-vectors", schedule=vectors_alone)
    return {
        f"`{model}`": seeds(model, corpus, **options),
        "The text's word vectors alone": seeds(ablated, corpus, epochs=epochs_alone, **options),
        "Labels alone": seeds(model, corpus, epochs=epochs_alone, ignore_unlabeled=True, **options),
    }
