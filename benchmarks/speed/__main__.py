"""Measure speed and memory, and rebuild docs/speed.md. Run it when nothing else is running."""

import argparse
import json
from collections.abc import Callable
from typing import Any

import torch
from machine import machine

from . import topics
from .footprint import scaling, start_up
from .page import RESULTS, write_page
from .timing import compare
from .variance import variances

JOBS: dict[str, Callable[[], Any]] = {
    "one-thread": lambda: compare(1),
    "two-threads": lambda: compare(2),
    "scaling": scaling,
    "start-up": start_up,
    "variance": variances,
    "topic-steps": topics.steps,
    "topic-scaling": topics.scaling,
    "gpu": lambda: {"gpu": torch.cuda.get_device_name(), **compare(1, "cuda", rounds=3)},
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("jobs", nargs="*", help=f"of {', '.join(JOBS)}; all but gpu by default")
names = parser.parse_args().jobs or [name for name in JOBS if name != "gpu"]
if unknown := set(names) - set(JOBS):
    parser.error(f"no job is called {unknown.pop()}; choose from {', '.join(JOBS)}")
RESULTS.mkdir(exist_ok=True)
for name in names:
    setting = machine("numba", "torch-struct", "supar", "pytorch-crf")
    text = json.dumps({"machine": setting, **JOBS[name]()}, indent=1)
    (RESULTS / f"{name}.json").write_text(text + "\n")
    print(f"Wrote {name}.json", flush=True)
write_page()
