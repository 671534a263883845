"""Save a tiny run of each entry, for a new format version. Those that exist are never rewritten.

From the tests folder: ``python -m saved_runs.write``.
"""

import os
from dataclasses import fields
from pathlib import Path

import pandas as pd
import planted
import pytest
from forcing import interrupted_at

import pyro_nlp
from pyro_nlp.api.folder import FORMAT
from pyro_nlp.catalogue import entries
from pyro_nlp.data import write_table

_TINY = {
    **dict.fromkeys(["embedding_size", "hidden_size", "width"], 8),
    **dict.fromkeys(["character_size", "guide_size", "decoder_size", "latent_size"], 4),
    **dict.fromkeys(["segment_size", "context_size", "max_facts"], 4),
    **dict.fromkeys(["beam_size", "rounds", "heads", "layers"], 2),
    **{"learning_rate": 0.03, "epochs": 5, "batch_size": 8},
}
_DOMAIN = {name: os.path.relpath(path) for name, path in planted.dialogues.DOMAIN.items()}
_OWN = {"lidm": _DOMAIN, "entity-linker": {"embedding_size": 4}}
_OWN["latent-relation-linker"] = _OWN["entity-linker"]


def capitals(rows, seed=0):
    """Words and labels in several cases, some of which lower-casing does not bring together."""
    texts = ["straße brücke İzmir", "STRASSE straße ırmak", "οδός πόλη ΟΔΟΣ", "πόλη οδός λιμάνι"]
    labels = ["Road", "road", "town", "town"]
    return pd.DataFrame({"text": texts * rows, "label": labels * rows})[seed : seed + rows]


def _case(name, corpus=None, **own):
    entry = entries()[name]
    known = {field.name for field in fields(entry.config)}
    options = planted.OPTIONS.get(name, {}) | {k: v for k, v in _TINY.items() if k in known}
    return name, corpus or planted.PLANTED[entry.task.name][0], options | _OWN.get(name, {}) | own


CASES = {name: _case(name) for name in entries()} | {
    "capitals": _case("ssvae", capitals),
    "mixture": ("classifier", planted.topics, {"labels_per_class": 4}),
    "unfinished-mixture": ("classifier", planted.topics, {"labels_per_class": 4, "epochs": 2}),
    "word-vectors": _case("lstm-crf", word_vectors="saved_runs/vectors.txt"),
    "unfinished-rationale": _case("rationale", warm_up_steps=4, epochs=2),
    "unfinished-tagger": _case("tagger", epochs=2),
    "unfinished-topics": _case("prodlda", capitals, epochs=2),
}
ROWS = 64
# The first format that has a case.
SINCE = {"mixture": 2, "unfinished-mixture": 2, "classifier": 3, "tagger": 3, "topics": 3}


def write(path, name, corpus, options):
    """An unfinished run stops in its last phase. What is expected of it is the unbroken run's."""
    run = pyro_nlp.train(name, corpus(ROWS), quiet=True, **options)
    if path.name.startswith("unfinished"):
        last = run.history.iloc[-1]
        with interrupted_at(pytest.MonkeyPatch(), last.phase, min(10, last.step - 2)):
            assert pyro_nlp.train(name, corpus(ROWS), quiet=True, out=path, **options).interrupted
        write_table(corpus(ROWS), path / "train.jsonl")
    else:
        run.save(path)
    write_table(corpus(4, 1), path / "input.jsonl")
    run.predict(path / "input.jsonl", path / "expected.jsonl")


if __name__ == "__main__":
    for case, arguments in CASES.items():
        if not (folder := Path(__file__).parent / f"format-{FORMAT}" / case).exists():
            write(folder, *arguments)
