"""The default classifier beside logistic regression and naive Bayes EM, on the same labels."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import peers
import torch
from practice_jobs import MINILM
from runs import Systems
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

import pyro_nlp
from pyro_nlp.data import find_corpus, tokenize
from pyro_nlp.data.tokenizer import Tokens
from pyro_nlp.networks.transformer import Transformer

CORPORA = "banking77", "ag-news", "bbc-news", "trec", "sst", "yelp-sentences"
UNSEEN = "20ng", "rationales-movies"  # No default was chosen on these.
VECTORS: dict[str, torch.Tensor] = {}  # MiniLM's, by text


@contextmanager
def encoding_once() -> Iterator[list[float]]:
    """All runs share MiniLM's one pass over a text. The list takes the CPU seconds of that."""
    compute, spent = Transformer._compute, []

    def recall(source: Transformer, rows: Sequence[Tokens], pooled: bool) -> list[torch.Tensor]:
        start, new = time.process_time(), {row.text: row for row in rows if row.text not in VECTORS}
        VECTORS.update(zip(new, compute(source, list(new.values()), pooled), strict=True))
        spent.append(time.process_time() - start)
        return [VECTORS[row.text] for row in rows]

    with patch.object(Transformer, "_compute", recall):
        yield spent


def calibration_error(confidences: np.ndarray, right: np.ndarray) -> float:
    """Over ten bins of equal width."""
    bins = np.minimum(10 * confidences, 9).astype(int)
    return float(np.abs(np.bincount(bins, right - confidences)).sum() / len(right))


def _ours(train: pd.DataFrame, test: pd.DataFrame, **options: Any) -> dict[str, Any]:
    with encoding_once() as encoding:
        start = time.process_time()
        run = pyro_nlp.train("classifier", train, quiet=True, **options)
        seconds = time.process_time() - start - sum(encoding)
        found = run.predict(test)
    right = (found.prediction == found.label).to_numpy()
    error = calibration_error(found.confidence.to_numpy(), right)
    return {"accuracy": right.mean(), "ece": error, "cpu": seconds, **run.inspect()["figures"]}


def _features(texts: pd.Series, encoder: str | None) -> Callable[[pd.Series], Any]:
    if encoder is None:
        return TfidfVectorizer(sublinear_tf=True).fit(texts).transform
    source = Transformer.fetch(encoder[3:], None)

    def encode(texts: pd.Series) -> np.ndarray:
        rows = [tokenize(text) for text in texts]
        with encoding_once():
            parts = [source(rows[i : i + 256], pooled=True) for i in range(0, len(rows), 256)]
        return normalize(np.concatenate([vector for part in parts for vector in part]))

    return encode


def compared(corpus: str, encoder: str | None, labels: int | None = 0, draws: int = 5) -> Systems:
    """:param labels: at most, for each class. 0 is 10, or 5 past ten classes; None is all."""
    train, test = (find_corpus(corpus).load(x).frame[["text", "label"]] for x in ("train", "test"))
    few, features, systems = labels == 0, _features(train.text, encoder), defaultdict(list)
    labels = (10 if train.label.nunique() <= 10 else 5) if few else labels or len(train)
    asked = features(test.text)
    for seed in range(draws):
        known = train.sample(frac=1, random_state=seed).groupby("label").head(labels)
        given = train.assign(label=known.label)
        fitted = LogisticRegression(C=100).fit(features(known.text), known.label)
        systems["`classifier`"].append(_ours(given, test, seed=seed, encoder=encoder))
        systems["Logistic regression"].append({"accuracy": fitted.score(asked, test.label)})
        if few:
            systems["Naive Bayes EM"].append(peers.naive_bayes_em(given, test))
            systems["`classifier`, labels alone"].append(
                _ours(known, test, seed=seed, encoder=encoder)
            )
    return systems


def german() -> Systems:
    """Five labels a class, beside a regression on characters, which needs no stop words."""
    train, test = (find_corpus("10kgnad").load(x).frame for x in ("train", "test"))
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    asked, systems = characters.fit(train.text).transform(test.text), defaultdict(list)
    for seed in range(5):
        known = train.sample(frac=1, random_state=seed).groupby("label").head(5)
        fitted = LogisticRegression(C=100).fit(characters.transform(known.text), known.label)
        systems["`classifier`"].append(_ours(train.assign(label=known.label), test, seed=seed))
        systems["Regression on characters"].append({"accuracy": fitted.score(asked, test.label)})
    return systems


JOBS: dict[str, Callable[[], Systems]] = {
    "few-10kgnad": german,
    **{f"few-{x}": partial(compared, x, None) for x in (*CORPORA, *UNSEEN)},
    **{f"few-minilm-{x}": partial(compared, x, MINILM) for x in CORPORA},
    **{f"hundred-{x}": partial(compared, x, None, 100, 1) for x in CORPORA},
    **{f"hundred-minilm-{x}": partial(compared, x, MINILM, 100, 1) for x in CORPORA},
    **{f"all-{x}": partial(compared, x, None, None, 1) for x in CORPORA},
    **{f"all-minilm-{x}": partial(compared, x, MINILM, None, 1) for x in CORPORA[:-1]},
}
