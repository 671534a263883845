"""The experiments on pretrained encoders, and on larger data."""

import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from runs import Systems, named, trained

import pyro_nlp
from pyro_nlp.data import find_corpus

MINILM = "hf:sentence-transformers/all-MiniLM-L6-v2"
_NETWORK = {"character_size": 50, "hidden_size": 100}
_FAMILIES = {  # a model, its corpus and its options
    "classification": ("classifier", "ag-news", {"labels_per_class": 10}),
    "topics": ("prodlda", "20ng", {}),
    "sentences": ("vmf-vae", "trec", {}),
    "language": ("structvae", "geoquery", {}),
    "tagging": ("tagger", "wnut17", {}),
    "parsing": ("perturb-and-parse", "ud-english-partut", {}),
    "transitions": ("global-transition-tagger", "ud-english-partut", {}),
    "linking": ("entity-linker", "aida-pprforned", {}),
    "attention": ("structured-attention", "sick", {}),
}
_TRAIN = """
import dataclasses, pandas, pyro_nlp.data
once = pyro_nlp.data.find_corpus({corpus!r}).load("train")
frame = pandas.concat([once.frame] * {copies}, ignore_index=True)
table = pyro_nlp.data.Table(frame, fixed_columns=True, prepared=once.prepared)
dev = dataclasses.replace(table, frame=frame[:20])
pyro_nlp.train({model!r}, table, dev=dev, epochs=1, quiet=True, **{options!r})
"""


def with_and_without(model: str, corpus: str, **options: Any) -> Systems:
    return {
        f"`{model}` with MiniLM": [trained(model, corpus, encoder=MINILM, **options)],
        f"`{model}`": [trained(model, corpus, **options)],
    }


def fine_tuned() -> Systems:
    options = {"fine_tune": True, "encoder_rate": 1e-4, "feature_share": 0.25, "epochs": 5}
    return {named("tagger", options): [trained("tagger", "bc5cdr", encoder=MINILM, **options)]}


def _cost(code: str) -> dict[str, float]:
    """Of a process of its own, start-up and reading included. The peak is as Linux reports it."""
    peak = "\nprint(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    start = time.monotonic()
    command = [sys.executable, "-c", f"import torch; torch.set_num_threads(1)\n{code}{peak}"]
    kilobytes = int(subprocess.check_output(command).split()[-1])
    return {"seconds": time.monotonic() - start, "megabytes": kilobytes / 1024}


def _both(code: Callable[[int], str]) -> list[dict[str, float]]:
    costs = {copies: _cost(code(copies)) for copies in (1, 10)}
    return [{f"{key}_{n}": value for n, cost in costs.items() for key, value in cost.items()}]


def tenfold(model: str, corpus: str, options: dict[str, Any]) -> Systems:
    given = {"model": model, "corpus": corpus, "options": options}
    return {f"`{model}` on {corpus}": _both(lambda n: _TRAIN.format(copies=n, **given))}


def tenfold_prediction() -> Systems:
    frame = find_corpus("ag-news").load("train").frame
    with tempfile.TemporaryDirectory() as name:
        run, out = str(Path(name) / "run"), str(Path(name) / "out.csv")
        pyro_nlp.train("classifier", frame, epochs=1, out=run, quiet=True)

        def code(copies: int) -> str:
            path = str(Path(name) / "in.csv")
            pd.concat([frame] * 3 * copies).to_csv(path, index=False)
            return f"import pyro_nlp; pyro_nlp.load({run!r}).predict_file({path!r}, {out!r})"

        return {f"`predict` with `classifier`, {3 * len(frame):,} rows": _both(code)}


_MANY_CLASSES = """
import itertools, random, pandas, pyro_nlp, tempfile
draw = random.Random(0)
words = ["x" + "".join(x) for x in itertools.permutations("abcdefghijkl", 4)]
own = [draw.sample(words, 15) for _ in range(1000)]
texts = [" ".join(draw.choices(words, k=8) + draw.choices(x, k=4)) for x in own * 10]
frame = pandas.DataFrame({"text": texts, "label": [*range(1000)] * 5 + [None] * 5000})
with tempfile.TemporaryDirectory() as out:
    pyro_nlp.train("classifier", frame, out=out, quiet=True)
"""

_SAME_FEATURES = """
import pandas
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline, make_union
frame = pandas.read_csv({path!r})
words = TfidfVectorizer(ngram_range=(1, 2), min_df=3, sublinear_tf=True)
pieces = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), min_df=3, sublinear_tf=True)
make_pipeline(make_union(words, pieces), LogisticRegression()).fit(frame.text, frame.label)
"""


def many_labels() -> Systems:
    """Each text is one article's first half and another's second, of one class."""
    articles, draw, rows = find_corpus("ag-news").load("train").frame, random.Random(0), []
    for label, own in articles.groupby("label").text:
        words = [text.split() for text in own]
        for a, b in (draw.sample(words, 2) for _ in range(25_000)):
            rows.append((" ".join(a[: len(a) // 2] + b[len(b) // 2 :]), label))
    with tempfile.TemporaryDirectory() as name:
        path, out = str(Path(name) / "in.csv"), str(Path(name) / "run")
        pd.DataFrame(draw.sample(rows, len(rows)), columns=["text", "label"]).to_csv(path)
        ours = f"import pyro_nlp; pyro_nlp.train('classifier', {path!r}, out={out!r}, quiet=True)"
        size = {"input_megabytes": Path(path).stat().st_size / 1e6}
        return {
            "`classifier`": [_cost(ours) | size],
            "scikit-learn": [_cost(_SAME_FEATURES.format(path=path))],
        }


JOBS: dict[str, Callable[[], Systems]] = {
    "minilm-bc5cdr": partial(with_and_without, "lstm-crf", "bc5cdr", epochs=5, **_NETWORK),
    "minilm-wnut17": partial(with_and_without, "lstm-crf", "wnut17", epochs=8, **_NETWORK),
    "minilm-fine-tuned": fine_tuned,
    "minilm-parser": partial(
        with_and_without, "perturb-and-parse", "ud-english-partut", epochs=10, ignore_upos=True
    ),
    **{f"tenfold-{family}": partial(tenfold, *case) for family, case in _FAMILIES.items()},
    "thousand-classes": lambda: {"`classifier`": [_cost(_MANY_CLASSES)]},
    "many-labels": many_labels,
    "tenfold-prediction": tenfold_prediction,
}
