"""The experiments on tagging with partial labels, segments and untagged text."""

import time
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import peers
from runs import SEEDS, Systems, seeds, trained

import pyro_nlp
from pyro_nlp.data import find_corpus

BIOMEDICAL = ["bc5cdr", "ncbi-disease", "bc2gm", "bionlp13cg"]
INDONESIAN = "ud-indonesian-gsd-1.4"
_TAGGERS, _SIZES = ("semi-markov-crf", "lstm-crf"), {"character_size": 48, "hidden_size": 96}
_SAME_TYPES = "Gene_or_gene_product=GENE,Simple_chemical=Chemical"


def joint(name: str, **options: Any) -> Systems:
    start = time.monotonic()
    options |= {"rename": _SAME_TYPES, "max_minutes": 10}
    run = pyro_nlp.train("partial-crf", BIOMEDICAL, quiet=True, **options)
    figures = {"options": options, "seconds": time.monotonic() - start}
    return {name: [figures | {corpus: run.evaluate(corpus) for corpus in BIOMEDICAL}]}


def separate() -> Systems:
    runs = {corpus: trained("partial-crf", corpus, max_minutes=2.5) for corpus in BIOMEDICAL}
    return {"A model for each": [runs | {"seconds": sum(r["seconds"] for r in runs.values())}]}


def segments(corpus: str, minutes: float) -> Systems:
    return {f"`{m}`": [trained(m, corpus, max_minutes=minutes, **_SIZES)] for m in _TAGGERS}


def segment_speed() -> Systems:
    """Tokens a second, in the second of two epochs and in prediction. Run it alone."""
    systems: Systems = {}
    for corpus, model in product(("bc5cdr", "wnut17"), _TAGGERS):
        frame = find_corpus(corpus).load("train").frame[:1200]
        run = pyro_nlp.train(model, frame, dev=frame[:1], epochs=2, quiet=True, **_SIZES)
        tokens, start = int(frame.tokens.map(len).sum()), time.monotonic()
        run.predict(frame)
        figures = {"predicting": tokens / (time.monotonic() - start)}
        figures["training"] = tokens / run.history.seconds.diff().iloc[-1]
        systems[f"`{model}` on {corpus}"] = [figures]
    return systems


def few_tags(name: str, **options: Any) -> Systems:
    options |= {"labels": 895, "dev": INDONESIAN, "max_minutes": 5}
    return {name: seeds("crf-autoencoder", INDONESIAN, **options)}


def few_tags_crfsuite() -> Systems:
    return {"CRFsuite": [peers.crfsuite(INDONESIAN, 895, seed) for seed in SEEDS]}


def all_tags(name: str, **options: Any) -> Systems:
    return {name: [trained("crf-autoencoder", INDONESIAN, max_minutes=15, **options)]}


JOBS: dict[str, Callable[[], Systems]] = {
    "partial-joint": partial(joint, "`partial-crf`"),
    "partial-pooled": partial(joint, "`--pool`", pool=True),
    "partial-separate": separate,
    "segments-bc5cdr": partial(segments, "bc5cdr", 3),
    "segments-wnut17": partial(segments, "wnut17", 1.5),
    "segments-speed": segment_speed,
    "autoencoder-all": partial(all_tags, "`crf-autoencoder`"),
    "autoencoder-all-encoder": partial(
        all_tags,
        "With multilingual MiniLM",
        encoder="hf:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    ),
    "autoencoder-895": partial(few_tags, "`crf-autoencoder`"),
    "autoencoder-895-alone": partial(
        few_tags, "Labels alone (`--ignore-unlabeled`)", ignore_unlabeled=True
    ),
    "autoencoder-895-crfsuite": few_tags_crfsuite,
    "autoencoder-895-hard": partial(few_tags, "`--em hard`", em="hard"),
}
