"""Measure speed and memory, and rebuild docs/speed.md. Run it when nothing else is running."""

import argparse
import json
from collections.abc import Callable
from importlib import import_module
from typing import Any

from machine import machine

from . import duels, kernels, operations, recurrences, structures
from .footprint import scaling, start_up
from .page import RESULTS, write_page
from .timing import compare


def _later(module: str, job: str) -> Callable[[], Any]:
    """Only the jobs that need the models import them."""
    return lambda: getattr(import_module(f".{module}", __package__), job)()


JOBS: dict[str, Callable[[], Any]] = {
    "one-thread": lambda: compare(1),
    "two-threads": lambda: compare(2),
    "layer": duels.layers,
    "many-states": duels.many_states,
    "long-trees": duels.long_trees,
    "structures": structures.peers,
    "low-rank-grammar": structures.low_rank,
    "operations": operations.operations,
    "recurrences": recurrences.recurrences,
    "hidden-markov": duels.hidden_markov,
    "automata": _later("language", "automata"),
    "language-models": _later("language", "language_models"),
    "kernels": kernels.kernels,
    "scaling": scaling,
    "start-up": start_up,
    "one-sentence": _later("training", "one_sentence"),
    "training": _later("training", "rates"),
    "long-sentences": _later("parser", "long_sentences"),
    "variance": _later("variance", "variances"),
    "topic-steps": _later("topics", "steps"),
    "topic-scaling": _later("topics", "scaling"),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("jobs", nargs="*", help=f"of {', '.join(JOBS)}; all by default")
names = parser.parse_args().jobs or list(JOBS)
if unknown := set(names) - set(JOBS):
    parser.error(f"no job is called {unknown.pop()}; choose from {', '.join(JOBS)}")
RESULTS.mkdir(exist_ok=True)
for name in names:
    setting = machine("numba", "torch-struct", "supar", "pytorch-crf")
    text = json.dumps({"machine": setting, **JOBS[name]()}, indent=1)
    (RESULTS / f"{name}.json").write_text(text + "\n")
    print(f"Wrote {name}.json", flush=True)
write_page()
