"""The experiments on tagging with partial labels, segments and untagged text."""

import time
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import peers
from runs import SEEDS, Systems, trained, with_and_without_text

import pyro_nlp
from pyro_nlp.data import find_corpus

BIOMEDICAL = ["bc5cdr", "ncbi-disease", "bc2gm", "bionlp13cg"]
INDONESIAN = "ud-indonesian-gsd-1.4"
_SIZES = {"character_size": 48, "hidden_size": 96}
_TAGGERS = {"semi-markov-crf": _SIZES, "lstm-crf": _SIZES}
_SAME_TYPES = "Gene_or_gene_product=GENE,Simple_chemical=Chemical"


def ours(model: str, corpus: str, labels: int | None, seed: int) -> dict[str, float]:
    """Only the whole corpus comes with its development set."""
    data = peers.some_sentences(corpus, labels, seed) if labels else corpus
    start = time.process_time()
    run = pyro_nlp.train(model, data, seed=seed, quiet=True)
    figures = {"seconds": time.process_time() - start, "epochs": run.history.epoch.iloc[-1]}
    figures["words"] = peers.words_a_second(run.predict, find_corpus(corpus).load("test").frame)
    return figures | run.evaluate(corpus)


def entities(taggers: dict[str, Callable[..., Any]], corpus: str, labels: int | None) -> Systems:
    draws = SEEDS if labels == 200 else [0]
    return {name: [fit(corpus, labels, seed) for seed in draws] for name, fit in taggers.items()}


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
    return {f"`{m}`": [trained(m, corpus, max_minutes=minutes, **x)] for m, x in _TAGGERS.items()}


def segment_speed() -> Systems:
    """Tokens a second, in the second of two epochs and in prediction. Run it alone."""
    systems: Systems = {}
    for corpus, model in product(("bc5cdr", "wnut17"), _TAGGERS):
        frame = find_corpus(corpus).load("train").frame[:1200]
        run = pyro_nlp.train(model, frame, dev=frame[:1], epochs=2, quiet=True, **_TAGGERS[model])
        tokens, start = int(frame.tokens.map(len).sum()), time.monotonic()
        run.predict(frame)
        figures = {"predicting": tokens / (time.monotonic() - start)}
        figures["training"] = tokens / run.history.seconds.diff().iloc[-1]
        systems[f"`{model}` on {corpus}"] = [figures]
    return systems


def few_tags(corpus: str, labels: int) -> Systems:
    systems = with_and_without_text("crf-autoencoder", corpus, labels=labels, dev=corpus)
    return systems | {"CRFsuite": [peers.crfsuite(corpus, labels, seed) for seed in SEEDS]}


def all_tags(name: str, **options: Any) -> Systems:
    return {name: [trained("crf-autoencoder", INDONESIAN, max_minutes=15, **options)]}


_PAPER = {"`lstm-crf`": partial(ours, "lstm-crf"), "CRFsuite": peers.crfsuite}
_RIVALS = {
    "entities": {"`tagger`": partial(ours, "tagger"), "CRFsuite": peers.crfsuite},
    "spacy": {"spaCy": peers.spacy_ner},
}
JOBS: dict[str, Callable[[], Systems]] = {
    **{
        f"{name}-{corpus}-{labels or 'all'}": partial(entities, taggers, corpus, labels)
        for name, taggers in _RIVALS.items()
        for labels, corpus in product((200, 1000, None), ("wnut17", "ncbi-disease", "bc5cdr"))
    },
    "tagger-indonesian": partial(entities, _RIVALS["entities"], INDONESIAN, None),
    "lstm-crf-bc5cdr": partial(entities, _PAPER, "bc5cdr", None),
    "lstm-crf-bc5cdr-200": partial(entities, _PAPER, "bc5cdr", 200),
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
    "autoencoder-english": partial(few_tags, "ud-english-partut", 50),
    "autoencoder-indonesian": partial(few_tags, INDONESIAN, 100),
}
