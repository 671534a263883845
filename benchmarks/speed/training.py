"""How fast one entry of each family trains, and how soon the command answers."""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

import pyro_nlp
from pyro_nlp.data import Table, find_corpus

FAMILIES = {  # a model: its corpus, how many rows of it, and its options
    "tagger": ("bc5cdr", 1200, {}),
    "perturb-and-parse": ("ud-english-partut", 400, {}),
    "global-transition-tagger": ("ud-english-partut", 400, {}),
    "rationale": ("yelp-sentences", 2000, {"warm_up_steps": 0}),
    "prodlda": ("20ng", 3000, {}),
    "vmf-vae": ("trec", 1500, {}),
    "structvae": ("geoquery", 400, {}),
    "entity-linker": ("aida-pprforned", 60, {}),
    "structured-attention": ("sick", 1500, {}),
}


def some_rows(model: str) -> Table:
    corpus, rows, _ = FAMILIES[model]
    whole = find_corpus(corpus).load("train")
    return replace(whole, frame=whole.frame.sample(rows, random_state=0, ignore_index=True))


def trained(model: str, epochs: int = 3) -> pyro_nlp.Run:
    table, options = some_rows(model), FAMILIES[model][2]
    dev = replace(table, frame=table.frame[:2])
    return pyro_nlp.train(model, table, dev=dev, epochs=epochs, quiet=True, **options)


def rates() -> dict[str, Any]:
    """From the quickest epoch of the last phase, after its first."""
    torch.set_num_threads(1)
    found = {}
    for model, (corpus, *_) in FAMILIES.items():
        history = trained(model).history
        last = history[history.phase == history.phase.iloc[-1]]
        seconds, frame = last.seconds.diff().min(), some_rows(model).frame
        found[f"`{model}` on {corpus}"] = row = {"Rows a second": len(frame) / seconds}
        row["ms an update"] = 1000 * seconds / last.step.iloc[0]
        if "tokens" in frame:
            row["Tokens a second"] = float(frame.tokens.map(len).sum() / seconds)
    return found


def _cpu_seconds(*arguments: object) -> float:
    def spent() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    environment = {name: x for name, x in os.environ.items() if name != "OMP_NUM_THREADS"}
    before, command = spent(), [sys.executable, *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True, env=environment)
    return spent() - before


def one_sentence() -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as name:
        run, text, out = (Path(name) / x for x in ("run", "in.txt", "out.jsonl"))
        trained("tagger", epochs=1).save(run)
        text.write_text("Aspirin caused no gastric ulcers.\n")
        commands = {
            "`import torch, pyro, pandas`": ["-c", "import torch, pyro, pandas"],
            "`pyro-nlp predict`": ["-m", "pyro_nlp", "predict", run, text, "--output", out],
        }
        rounds = [[_cpu_seconds(*command) for command in commands.values()] for _ in range(5)]
    medians = map(statistics.median, zip(*rounds, strict=True))
    return {name: {"CPU seconds": x} for name, x in zip(commands, medians, strict=True)}
