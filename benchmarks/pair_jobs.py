"""The experiments on compression and semantic parsing."""

import time
from collections.abc import Callable
from functools import partial
from statistics import fmean
from typing import Any

from runs import Systems, seeds, trained
from sklearn.feature_extraction.text import TfidfVectorizer

import pyro_nlp
from pyro_nlp.data import find_corpus
from pyro_nlp.tasks.language.rouge import rouge, words

GOOGLE, ATIS = "compression-google", "atis-lambda"
DISTILGPT2 = "hf:distilbert/distilgpt2"


def _rows(corpus: str, split: str) -> tuple[list[str], list[str]]:
    frame = find_corpus(corpus).load(split).frame
    return list(frame.source), list(frame.target)


def first_words(count: int) -> dict[str, float]:
    pairs = [(words(source), target) for source, target in zip(*_rows(GOOGLE, "test"), strict=True)]
    scores = [rouge(target, " ".join(source[:count])) for source, target in pairs]
    kept = sum(len(source[:count]) for source, _ in pairs) / sum(len(s) for s, _ in pairs)
    return {"kept": kept, **{name: fmean(score[name] for score in scores) for name in scores[0]}}


def nearest_utterance(corpus: str) -> dict[str, float]:
    """Answer with the form of the training utterance that is nearest by TF-IDF."""
    (known, forms), (asked, gold) = _rows(corpus, "train"), _rows(corpus, "test")
    vectors = TfidfVectorizer(token_pattern=r"\S+", ngram_range=(1, 2)).fit(known)
    nearest = (vectors.transform(asked) @ vectors.transform(known).T).toarray().argmax(1)
    return {"exact_match": fmean(forms[i] == form for i, form in zip(nearest, gold, strict=True))}


def compression() -> Systems:
    start = time.monotonic()
    run = pyro_nlp.train("compression", GOOGLE, max_minutes=20, quiet=True)
    cost = {"seconds": time.monotonic() - start, "epochs": run.history.epoch.iloc[-1]}
    return {
        "`compression`": [run.evaluate(GOOGLE) | cost],
        "`--decoding abstractive`": [run.evaluate(GOOGLE, decoding="abstractive")],
        "The first 14 words": [first_words(14)],
    }


def structvae(corpus: str) -> Systems:
    figures = trained("structvae", corpus, max_minutes=20)
    return {"`structvae`": [figures], "Nearest utterance": [nearest_utterance(corpus)]}


def few_labels(model: str, corpus: str, labels: int, name: str, **options: Any) -> Systems:
    return {name: seeds(model, corpus, labels=labels, max_minutes=5, **options)}


def priors(model: str, corpus: str, labels: int, **options: Any) -> Systems:
    """The same updates on both sides, with no limit of time."""
    trained = partial(seeds, model, corpus, labels=labels, **options)
    return {"Its own prior": trained(), "`--prior` DistilGPT2": trained(prior=DISTILGPT2)}


_compression = partial(few_labels, "compression", GOOGLE, 1000)
_structvae = partial(few_labels, "structvae", ATIS, 500)
_ALONE = "Labels alone (`--ignore-unlabeled`)"
JOBS: dict[str, Callable[[], Systems]] = {
    "compression-all": compression,
    "compression-1000": partial(_compression, "`compression`"),
    "compression-1000-alone": partial(_compression, _ALONE, ignore_unlabeled=True),
    "compression-1000-vectors": partial(_compression, "`--joint-steps 0`", joint_steps=0),
    "compression-priors": partial(priors, "compression", GOOGLE, 1000, joint_steps=200),
    "structvae-priors": partial(priors, "structvae", "geoquery", 150, joint_steps=50),
    "structvae-atis": partial(structvae, ATIS),
    "structvae-geoquery": partial(structvae, "geoquery"),
    "structvae-500": partial(_structvae, "`structvae`"),
    "structvae-500-alone": partial(_structvae, _ALONE, ignore_unlabeled=True, epochs=65),
    "structvae-500-self": partial(_structvae, "`--self-training`", self_training=True),
    "structvae-500-random": partial(
        _structvae,
        "`--draws random --baseline leave-one-out`",
        draws="random",
        baseline="leave-one-out",
    ),
}
