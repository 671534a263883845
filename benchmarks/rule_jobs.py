"""The experiments on lists, keywords and nested entities."""

import os
import random
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import peers
import pycrfsuite
from crowd_jobs import Figures, by_seed
from runs import Systems
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression

import pyro_nlp
from pyro_nlp.data import Table, find_corpus, read_table, schemes
from pyro_nlp.data.rules import Matcher, read_rules
from pyro_nlp.tasks import Example, GivenTagging

MATCHING = "Matching the list"


def _folder(name: str) -> Path:
    return Path(os.environ["PYRO_NLP_DATA"], name)


def matching(rules: pd.DataFrame) -> Callable[[Sequence[str]], list[str]]:
    """The tags that ``tagger`` reads from the rules."""
    matcher = Matcher(read_rules(Table(rules)))
    return lambda tokens: GivenTagging.rules_answers(None, Example(tokens), matcher(tokens))


def _tagger(data: Any, test: Any, seed: int, **options: Any) -> dict[str, float]:
    start = time.process_time()
    run = pyro_nlp.train("tagger", data, seed=seed, calibrate=False, quiet=True, **options)
    return {"seconds": time.process_time() - start} | run.evaluate(test)


def core_dictionary() -> pd.DataFrame:
    path = _folder("bc5cdr-dictionary") / "dict_core.txt"
    rows = (line.split("\t") for line in path.read_text().splitlines())
    return pd.DataFrame(rows, columns=["label", "pattern"])


def dictionary(seed: int, split: str = "test") -> Figures:
    train, test = (find_corpus("bc5cdr").load(x).frame for x in ("train", split))
    rules = core_dictionary()
    return {
        "`tagger`": _tagger(train[["tokens"]], test, seed, rules=rules),
        MATCHING: peers.scores(test.tags, map(matching(rules), test.tokens)),
    }


def _crfsuite(train: pd.DataFrame, test: pd.DataFrame, match: Any) -> dict[str, float]:
    """Its usual features, and the list's tags on each word and its two neighbours."""

    def features(tokens: Sequence[str]) -> list[list[str]]:
        tags = [
            "O",
            *schemes.write_tags(schemes.find_spans(match(tokens)), len(tokens), "iobes"),
            "O",
        ]
        rows = enumerate(peers.token_features(tokens))
        return [[*row, *(f"list{k}={tags[i + k]}" for k in range(3))] for i, row in rows]

    trainer = pycrfsuite.Trainer(
        params={"c1": 0.1, "c2": 0.1, "max_iterations": 100}, verbose=False
    )
    for tokens, tags in zip(train.tokens, train.tags, strict=True):
        trainer.append(features(tokens), tags)
    with tempfile.TemporaryDirectory() as folder:
        trainer.train(path := str(Path(folder) / "model"))
        (tagger := pycrfsuite.Tagger()).open(path)
        return peers.scores(test.tags, [tagger.tag(features(x)) for x in test.tokens])


def listed(corpus: str, count: int, seed: int, split: str = "test") -> Figures:
    """The list has each name in 1,000 other training sentences, under its commonest type."""
    frame, test = (find_corpus(corpus).load(x).frame for x in ("train", split))
    train = peers.some_sentences(corpus, count, seed)
    others = frame.drop(train.index).sample(1000, random_state=seed)
    names = pd.DataFrame(
        {"pattern": " ".join(tokens[start:end]), "label": label}
        for tokens, tags in zip(others.tokens, others.tags, strict=True)
        for start, end, label in schemes.find_spans(tags)
    )
    rules = names.value_counts().reset_index().drop_duplicates("pattern")[["pattern", "label"]]
    return {
        "`tagger` on both": _tagger(train, test, seed, rules=rules),
        "`tagger` on the sentences": _tagger(train, test, seed),
        MATCHING: peers.scores(test.tags, map(matching(rules), test.tokens)),
        "CRFsuite on both": _crfsuite(train, test, matching(rules)),
    }


def _keywords(frame: pd.DataFrame) -> pd.DataFrame:
    """For each class, the five words that are commonest in it and rare elsewhere."""
    counter = CountVectorizer(stop_words="english", binary=True, token_pattern=r"\b[a-z]{3,}\b")
    words, classes = counter.fit_transform(frame.text), pd.get_dummies(frame.label)
    together = words.T @ classes.to_numpy(float)
    merit = (together / (together.sum(1, keepdims=True) + 2)) ** 2 * together**0.7
    best = counter.get_feature_names_out()[np.argsort(-merit, 0, "stable")[:5].T]
    rows = ((word, label) for label, own in zip(classes, best, strict=True) for word in own)
    return pd.DataFrame(rows, columns=["pattern", "label"])


def keywords(corpus: str, seed: int, split: str = "test") -> Figures:
    """A fifth of the training texts choose the keywords, and the others are unlabelled."""
    from snorkel.labeling.model import LabelModel

    frame, test = (find_corpus(corpus).load(x).frame for x in ("train", split))
    aside = frame.sample(frac=0.2, random_state=seed)
    texts, rules = frame.drop(aside.index).text, _keywords(aside)
    predicted = pyro_nlp.train("classifier", texts, rules=rules, seed=seed, quiet=True).predict(
        test.text
    )
    found = {
        "accuracy": np.mean(predicted.prediction.to_numpy() == test.label),
        "confidence": predicted.confidence.mean(),
    }
    classes, numbers = np.unique(rules.label, return_inverse=True)
    counter = CountVectorizer(binary=True, vocabulary=sorted(set(rules.pattern)))
    fired = counter.transform(texts).toarray()[:, [counter.vocabulary_[x] for x in rules.pattern]]
    by_class = (fired @ np.eye(len(classes))[numbers]) > 0  # a labelling function for each class
    votes, heard = np.where(by_class, np.arange(len(classes)), -1), by_class.any(1)
    (model := LabelModel(len(classes), verbose=False)).fit(votes, seed=seed, progress_bar=False)
    ties = np.random.default_rng(seed).random(by_class.shape) / 2
    labels = {
        "Snorkel": model.predict_proba(votes),
        "Majority": fired @ np.eye(len(classes))[numbers] + ties,
    }
    vectorizer, systems = TfidfVectorizer(sublinear_tf=True).fit(texts), {"`classifier`": found}
    for name, own in labels.items():
        regression = LogisticRegression(C=10, max_iter=200).fit(
            vectorizer.transform(texts[heard]), classes[own.argmax(1)[heard]]
        )
        systems[f"{name}, then a regression"] = {
            "accuracy": regression.score(vectorizer.transform(test.text), test.label)
        }
    return systems


def books() -> list[pd.DataFrame]:
    """LitBank's 60 books in a fixed shuffle: 40 to train, 5 to tune and 15 to test."""
    frame = read_table(_folder("litbank")).frame
    frame = frame.iloc[random.Random(0).sample(range(len(frame)), len(frame))]
    return [frame[:40], frame[40:45], frame[45:]]


def _flattened(entities: list[dict[str, Any]]) -> list[schemes.Span]:
    return schemes.outermost(schemes.Span(x["start"], x["end"], x["label"]) for x in entities)


def nested(seed: int, part: int = 2, epochs: int = 8) -> Figures:
    train, test = books()[0], books()[part]
    flat = train.assign(entities=[[list(x) for x in _flattened(own)] for own in train.entities])
    return {
        name: _tagger(data, test, seed, epochs=epochs)
        for name, data in (("`tagger`", train), ("On the outermost entities", flat))
    }


JOBS: dict[str, Callable[[], Systems]] = {
    "dictionary-bc5cdr": partial(by_seed, dictionary),
    **{
        f"list-{corpus}-{count}": partial(by_seed, listed, corpus, count)
        for corpus, count in product(("ncbi-disease", "bionlp13cg"), (100, 200))
    },
    **{f"keywords-{x}": partial(by_seed, keywords, x) for x in ("ag-news", "banking77")},
    "nested-litbank": partial(by_seed, nested),
}
