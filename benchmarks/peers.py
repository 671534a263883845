"""Classical systems, on the same splits and the same labelled examples as ours."""

import random
import re
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pycrfsuite
from scipy.special import softmax
from sklearn.feature_extraction.text import TfidfVectorizer

from pyro_nlp.data import CORPORA, schemes
from pyro_nlp.data.tokenizer import tokenize
from pyro_nlp.tasks import Example, metrics
from pyro_nlp.tasks.base import keep_labels

Taggings = Iterable[Sequence[str]]


def naive_bayes_em(train: pd.DataFrame, test: pd.DataFrame) -> dict[str, float]:
    vectorizer = TfidfVectorizer(stop_words="english", sublinear_tf=True, max_features=10_000)
    x, classes = vectorizer.fit_transform(train.text), np.unique(train.label.dropna())
    known, given = train.label.notna().to_numpy(), train.label.to_numpy()[:, None] == classes
    beliefs = given.astype(float)
    for _ in range(30):
        counts = x.T @ beliefs + 0.1
        weights = np.log(counts / counts.sum(0))
        beliefs = np.where(known[:, None], given, softmax(x @ weights, axis=1))
    guesses = classes[(vectorizer.transform(test.text) @ weights).argmax(1)]
    return {"accuracy": float(np.mean(guesses == test.label))}


def token_features(tokens: Sequence[str]) -> list[list[str]]:
    words = ["<s>", "<s>", *(token.lower() for token in tokens), "</s>", "</s>"]
    rows = []
    for i, token in enumerate(tokens):
        shape = re.sub(r"\d+", "0", re.sub("[a-z]+", "a", re.sub("[A-Z]+", "A", token)))
        row = ["bias", f"shape={shape}", *(f"word{k}={words[i + k]}" for k in range(5))]
        for size in range(1, 5):
            row += [f"prefix={words[i + 2][:size]}", f"suffix={words[i + 2][-size:]}"]
        rows.append(row)
    return rows


def scores(true: Taggings, found: Taggings) -> dict[str, float]:
    sides = list(true), list(found)
    figures = {"accuracy": metrics.accuracy(*([t for tags in x for t in tags] for x in sides))}
    if schemes.detect_scheme(sides[0]):
        spans = (
            {(i, s) for i, x in enumerate(side) for s in schemes.find_spans(x)} for side in sides
        )
        figures |= metrics.overlap(*spans)
    return figures


def words_a_second(read: Callable[[list[str]], object], test: pd.DataFrame) -> float:
    """From the test set's sentences as raw text."""
    texts, start = list(map(" ".join, test.tokens)), time.process_time()
    read(texts)
    return test.tokens.map(len).sum() / (time.process_time() - start)


def some_sentences(corpus: str, count: int | None, seed: int) -> pd.DataFrame:
    """Those whose tags ``--labels`` would keep."""
    train = CORPORA[corpus].load("train").frame
    examples = keep_labels(list(map(Example, train.tokens, train.tags)), count, seed)
    return train[[example.label is not None for example in examples]][["tokens", "tags"]]


def crfsuite(corpus: str, labels: int | None = None, seed: int = 0) -> dict[str, float]:
    train, test = some_sentences(corpus, labels, seed), CORPORA[corpus].load("test").frame
    start = time.process_time()
    trainer = pycrfsuite.Trainer(
        params={"c1": 0.1, "c2": 0.1, "max_iterations": 100}, verbose=False
    )
    for tokens, tags in zip(train.tokens, train.tags, strict=True):
        trainer.append(token_features(tokens), tags)
    tagger = pycrfsuite.Tagger()

    def tag(sentences: Iterable[Sequence[str]]) -> list[list[str]]:
        return [tagger.tag(token_features(tokens)) for tokens in sentences]

    with tempfile.TemporaryDirectory() as folder:
        trainer.train(path := str(Path(folder) / "model"))
        figures = {"seconds": time.process_time() - start}
        tagger.open(path)
        figures["words"] = words_a_second(lambda texts: tag(map(tokenize, texts)), test)
        return figures | scores(test.tags, tag(test.tokens))


def spacy_ner(corpus: str, labels: int | None = None, seed: int = 0) -> dict[str, Any]:
    """A blank pipeline's ``ner``, with its default network and optimiser, on our schedule."""
    import spacy
    from spacy.tokens import Doc, Span
    from spacy.training import Example as Pair

    spacy.util.fix_random_seed(seed)
    nlp, draw = spacy.blank("en"), random.Random(seed)
    ner = nlp.add_pipe("ner")

    def pair(tokens: Sequence[str], tags: Sequence[str]) -> Pair:
        plain, gold = Doc(nlp.vocab, list(tokens)), Doc(nlp.vocab, list(tokens))
        gold.ents = [Span(gold, *span) for span in schemes.find_spans(tags)]
        return Pair(plain, gold)

    def tags_of(doc: Doc) -> list[str]:
        return ["O" if x.ent_iob_ == "O" else f"{x.ent_iob_}-{x.ent_type_}" for x in doc]

    def scored(frame: pd.DataFrame) -> dict[str, float]:
        docs = ner.pipe(Doc(nlp.vocab, list(tokens)) for tokens in frame.tokens)
        return scores(frame.tags, map(tags_of, docs))

    train = some_sentences(corpus, labels, seed)
    dev, test = (CORPORA[corpus].load(split).frame for split in ("dev", "test"))
    start, pairs = time.process_time(), list(map(pair, train.tokens, train.tags))
    optimizer, best = nlp.initialize(lambda: pairs), (0.0, 0, b"")
    for epoch in range(max(30, 500 * 16 // len(pairs))):
        for batch in spacy.util.minibatch(draw.sample(pairs, len(pairs)), 16):
            nlp.update(batch, sgd=optimizer, drop=0.1)
        best = max(best, (0.0 if labels else scored(dev)["f1"], epoch, ner.model.to_bytes()))
        if epoch - best[1] >= 5:
            break
    ner.model.from_bytes(best[2])
    figures = {"seconds": time.process_time() - start, "version": spacy.__version__}
    figures["words"] = words_a_second(lambda texts: list(nlp.pipe(texts)), test)
    return figures | scored(test)
