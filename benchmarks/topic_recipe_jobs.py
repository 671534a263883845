"""The recipe for topics beside NMF, k-means and BERTopic, on the same texts and vectors."""

import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
from few_label_jobs import encoding_once
from practice_jobs import MINILM
from runs import SEEDS, Systems
from sklearn.cluster import KMeans
from sklearn.decomposition import NMF
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.metrics import normalized_mutual_info_score

import pyro_nlp
from pyro_nlp.data import find_corpus, tokenize
from pyro_nlp.data.stop_words import listed
from pyro_nlp.data.tokenizer import is_word, normalize
from pyro_nlp.tasks.topics.coherence import coherence, diversity

MULTILINGUAL = "hf:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# A child's peak memory includes its parent's, so a small process starts the command.
_USED = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss)
"""
Found = dict[str, Any]  # each text's "topic", each topic's "words", and other figures


def _words(language: str, text: str) -> list[str]:
    words = map(normalize, tokenize(text))
    return [x for x in words if len(x) > 1 and is_word(x) and x not in listed(language)]


def _scored(found: Found, rows: pd.DataFrame) -> dict[str, float]:
    """A text holds a word or phrase if it has those tokens in a row, whichever system lists it."""

    def spaced(text: str) -> str:
        return f" {' '.join(map(normalize, tokenize(text)))} "

    topic, words = found.pop("topic"), found.pop("words", None)
    found |= {"nmi": normalized_mutual_info_score(rows.label, topic)}
    if words is None:
        return found | {"num_topics": len(set(topic))}
    wanted = {word: spaced(word) for own in words for word in own}
    held = [[x for x in wanted if wanted[x] in text] for text in map(spaced, rows.text)]
    scores = {"coherence": fmean(coherence(words, held)), "diversity": diversity(words)}
    return found | scores | {"num_topics": len(words)}


def _ours(model: str, texts: pd.Series, foreign: Sequence[str], **options: Any) -> Found:
    run = pyro_nlp.train(model, texts, quiet=True, **options)
    topic = run.predict(texts).prediction
    found = {"topic": topic, "words": [*run.top_words().values()], "unfit": (topic < 0).mean()}
    return found | ({"foreign": (run.predict(foreign).prediction < 0).mean()} if foreign else {})


def _nmf(texts: pd.Series, words: Callable[[str], list[str]], count: int, seed: int) -> Found:
    weights = TfidfVectorizer(analyzer=words, min_df=2, sublinear_tf=True)
    model = NMF(count, init="nndsvda", max_iter=400, random_state=seed)
    topic = model.fit_transform(weights.fit_transform(texts)).argmax(1)
    best = weights.get_feature_names_out()[np.argsort(-model.components_)[:, :10]]
    return {"topic": topic, "words": best.tolist()}


def _bertopic(
    texts: pd.Series,
    vectors: np.ndarray,
    words: Callable[[str], list[str]],
    count: int,
    seed: int,
    k_means: bool,
) -> Found:
    """With HDBSCAN's clusters merged to ``count`` and its outliers assigned, or with k-means."""
    from bertopic import BERTopic
    from umap import UMAP

    model = BERTopic(
        language="multilingual",  # Otherwise it drops every letter outside ASCII.
        umap_model=UMAP(15, 5, metric="cosine", min_dist=0.0, random_state=seed),
        hdbscan_model=KMeans(count, n_init=10, random_state=seed) if k_means else None,
        vectorizer_model=CountVectorizer(analyzer=words),
        nr_topics=None if k_means else count + 1,
    )
    topic, _ = model.fit_transform(texts.tolist(), vectors)
    if -1 in topic:
        topic = model.reduce_outliers(
            texts.tolist(), topic, strategy="embeddings", embeddings=vectors
        )
    best = [[x for x, _ in own if x] for number, own in model.get_topics().items() if number >= 0]
    return {"topic": topic, "words": best}


def compared(corpus: str) -> Systems:
    language, encoder = ("de", MULTILINGUAL) if corpus == "10kgnad" else ("en", MINILM)
    rows = pd.concat([find_corpus(corpus).load(split).frame for split in ("train", "test")])
    rows = rows.sample(min(len(rows), 3000), random_state=0).reset_index(drop=True)
    texts, count, words = rows.text, rows.label.nunique(), partial(_words, language)
    reviews = find_corpus("yelp-sentences").load("test").frame.text.sample(300, random_state=0)
    foreign, systems = reviews.tolist() * (language == "en"), defaultdict(list)
    with encoding_once():
        first = pyro_nlp.train("topics", texts, encoder=encoder, epochs=1, quiet=True)
        vectors = first.batch(texts).vectors.numpy()
        for seed in SEEDS:
            ours = partial(_ours, texts=texts, foreign=foreign, seed=seed, num_topics=count)
            means = KMeans(count, n_init=10, random_state=seed)
            bertopic = partial(_bertopic, texts, vectors, words, count, seed)
            makers: dict[str, Callable[[], Found]] = {
                "`topics`": partial(ours, "topics"),
                "`topics`, choosing the count": partial(ours, "topics", num_topics=None),
                "`prodlda`": partial(ours, "prodlda"),
                "NMF": partial(_nmf, texts, words, count, seed),
                "`topics`, encoder": partial(ours, "topics", encoder=encoder),
                "k-means, encoder": lambda means=means: {"topic": means.fit_predict(vectors)},
                "BERTopic": partial(bertopic, k_means=False),
                "BERTopic with k-means": partial(bertopic, k_means=True),
            }
            for name, make in makers.items():
                start, found = time.process_time(), make()
                systems[name].append(
                    _scored(found | {"seconds": time.process_time() - start}, rows)
                )
    return systems


def scale() -> Systems:
    """The whole command, on 100,000 different sentences of reviews."""
    texts = pd.concat(
        find_corpus("yelp-sentences").load(x).frame.text for x in ("train", "dev", "test")
    )
    texts = texts.drop_duplicates().sample(100_000, random_state=0)
    with tempfile.TemporaryDirectory() as folder:
        texts.to_csv(path := Path(folder) / "texts.csv", index=False)
        command = "train", "topics", "--train", path, "--num-topics", "50", "--out", f"{folder}/run"
        measured = [sys.executable, "-c", _USED, sys.executable, "-m", "pyro_nlp", *command]
        seconds, kilobytes = map(float, subprocess.check_output(measured).split()[-2:])
    figures = {"seconds": seconds, "megabytes": kilobytes / 1024}
    return {"`topics`": [figures]}


JOBS: dict[str, Callable[[], Systems]] = {
    **{f"topics-{x}": partial(compared, x) for x in ("banking77", "10kgnad", "ag-news", "trec")},
    "topics-scale": scale,
}
