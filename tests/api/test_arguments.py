"""Whatever value an option or an argument gets, the call works or raises ``InputError``."""

import inspect
import math
import random
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from saved_runs.write import CASES

import pyro_nlp
from pyro_nlp import InputError, Run
from pyro_nlp.catalogue import entries
from pyro_nlp.data.options import within_limits

SAVED = Path(__file__).parents[1] / "saved_runs" / "format-3"
NUMBERS = [-1, 0, 1, 2, 3, 10**12, 2**63 - 1, 2**70, np.int64(2), np.float32(0.5), True]
NUMBERS += [0.999999999, 1e-30, 5e-324, 1e30, 1e308, -1e30, math.inf, math.nan]
TEXTS = [
    "",
    " ",
    ".",
    "1",
    "a b " * 100,
    "x" * 5000,
    "a\0",
    "\ud83d",
    "meta",
    "text",
    "hf:",
    "~none",
]
OTHERS = [
    None,
    b"a",
    [],
    ["a", "b"],
    (1, 2),
    {},
    np.zeros(2),
    object(),
    Path("gone"),
    pd.DataFrame(),
]
VALUES = NUMBERS + TEXTS + OTHERS
TRAININGS = 4  # for each entry: all else is checked only as far as the options themselves


def works_or_refuses(call, *arguments, **options):
    try:
        return call(*arguments, **options)
    except InputError as error:
        assert len(str(error)) > 20
        return None
    except Exception as error:
        error.add_note(f"with {options}")
        raise


def accepted(name):
    """Each option with each odd value that the entry's config takes."""
    config = entries()[name].config

    def limited(**odd):
        return within_limits(config(**CASES[name][2] | odd), odd)

    pairs = ({field.name: value} for field in fields(config) for value in VALUES)
    return [x for x in pairs if works_or_refuses(limited, **x) is not None]


@pytest.mark.parametrize("name", entries())
def test_any_option_trains_or_is_refused(name, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[1])
    _, corpus, options = CASES[name]
    for odd in random.Random(name).sample(accepted(name), TRAININGS):
        given = options | {"epochs": 1} | odd
        if run := works_or_refuses(pyro_nlp.train, name, corpus(12), quiet=True, **given):
            works_or_refuses(run.predict, corpus(2, 1))


def test_any_argument_of_train_and_load_works_or_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    usual = {"model": "ssvae", "data": CASES["ssvae"][1](6), "epochs": 1, "quiet": True}
    for value in VALUES:
        for name in set(inspect.signature(pyro_nlp.train).parameters) - {"options"}:
            works_or_refuses(pyro_nlp.train, **usual | {name: value})
        works_or_refuses(pyro_nlp.load, path=value)
        works_or_refuses(pyro_nlp.load, SAVED / "ssvae", device=value)


METHODS = [x for x, _ in inspect.getmembers(Run, inspect.isfunction) if not x.startswith("_")]
PER_CALL = "beam_size", "text_column", "label_column", "word_bonus", "encoding", "quoting", "zz"


@pytest.mark.parametrize("name", entries())
def test_any_argument_of_a_runs_methods_works_or_is_refused(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run, draw = pyro_nlp.load(SAVED / name), random.Random(name)
    usual = dict.fromkeys(["first", "last", "text", "prototype"], "the _ hen")
    usual |= {"data": CASES[name][1](2), "output": "out.jsonl", "path": "copy"}
    usual |= {"by": "text", "names": {0: "first"}}
    for method in (getattr(run, x) for x in METHODS):
        own = list(inspect.signature(method).parameters)
        given = {key: usual[key] for key in own if key in usual}
        for key in own:
            odd = draw.choice(PER_CALL) if key == "options" else key
            works_or_refuses(method, **given | {odd: draw.choice(VALUES)})


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda run: run.top_words(-1), "n .-n. is -1"),
        (lambda run: run.sample(1, seed=2**70), "seed .--seed. is 1180591620717411303424"),
        (lambda run: run.sample(10**5000), "is too large"),
        (lambda run: run.predict("goal match " * 40), "no file 'goal match.*a list"),
        (lambda run: run.predict(CASES["ssvae"][1](2), "."), "is a folder"),
        (lambda run: run.predict("a.csv", encoding="klingon"), "--encoding. is 'klingon'"),
        (lambda run: pyro_nlp.train("ssvae", "a.csv", latent_size=10**12), "1 to 100,000"),
        (
            lambda run: pyro_nlp.train("lstm-crf", CASES["lstm-crf"][1](2), hidden_size=15_000),
            "too little memory.*--hidden-size",
        ),
    ],
)
def test_a_refusal_names_its_cause(call, message):
    with pytest.raises(InputError, match=message):
        call(pyro_nlp.load(SAVED / "ssvae"))
