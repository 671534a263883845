"""The experiments on parsers, transition systems and linkers."""

import io
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from runs import Systems, named, seeds, timed
from udtools.udeval import evaluate, load_conllu

import pyro_nlp
from pyro_nlp.data import find_corpus
from pyro_nlp.data.parsing.brackets import parse_tree
from pyro_nlp.tasks import Linking, metrics
from pyro_nlp.tasks.parsing.constituency import bracket_scores

AIDA, CRAFT = "aida-pprforned", "craft-treebank"
SWEDISH, ENGLISH = "ud-swedish-talbanken", "ud-english-partut"


def one(model: str, corpus: str, minutes: float, **options: Any) -> Systems:
    return {named(model, options): [timed(model, corpus, max_minutes=minutes, **options)]}


_SWEDISH_TENTH = {"labels": 429, "dev": SWEDISH, "max_minutes": 10}
_ENGLISH_HUNDRED = {"labels": 100, "dev": ENGLISH, "ignore_upos": True, "max_minutes": 3}


def few_trees(setting: dict[str, Any], name: str, **options: Any) -> Systems:
    return {name: seeds("perturb-and-parse", setting["dev"], **options, **setting)}


def right_branching() -> Systems:
    """Given gold tags, each bracket takes the label that most often opens at its first tag."""
    train, test = (
        [
            tree
            for text in find_corpus(CRAFT).load(split).frame.tree
            if (tree := parse_tree(text, "")).tokens
        ]
        for split in ("train", "test")
    )
    counts = Counter(
        (t.tags[start], label) for t in train for start, _, label in t.brackets if start
    )
    labels = {tag: label for (tag, label), _ in reversed(counts.most_common())}
    guesses = []
    for tree in test:
        size = len(tree.tokens)
        inner = [(i, size, labels[tag]) for i, tag in enumerate(tree.tags) if i and tag in labels]
        guesses.append(replace(tree, brackets=[(0, size, "S"), *inner]))
    figures = bracket_scores(test, guesses)
    return {"Right-branching trees": [{x: figures[x] for x in ("f1", "precision", "recall")}]}


def next_word(corpus: str) -> Systems:
    trees = [list(map(int, heads)) for heads in find_corpus(corpus).load("test").frame.heads]
    guesses = [
        (word + 1) % (len(heads) + 1) for heads in trees for word in range(1, len(heads) + 1)
    ]
    return {"The next word": [{"uas": metrics.accuracy(sum(trees, []), guesses)}]}


def linker(model: str, **options: Any) -> Systems:
    return {named(model, options): seeds(model, AIDA, max_minutes=3, **options)}


def most_linked() -> Systems:
    documents = Linking.scorable(Linking.parse(None, find_corpus(AIDA).load("test"), True))
    pairs = [
        (m, gold) for d in documents for m, gold in zip(d.mentions, d.label, strict=True) if gold
    ]
    right = sum(mention.candidates[0].entity == gold for mention, gold in pairs)
    return {"The most-linked candidate": [{"f1": right / len(pairs)}]}


def _both(job: str, model: str, corpus: str, minutes: float) -> dict[str, Callable[[], Systems]]:
    run = partial(one, model, corpus, minutes)
    return {job: run, f"{job}-local": partial(run, normalization="local")}


def udeval(gold: str, predicted: Path) -> dict[str, float]:
    sides = (
        load_conllu(io.StringIO(x), "a file", {}) for x in (gold, predicted.read_text("utf-8"))
    )
    found = evaluate(*sides)
    return {name.lower(): found[name].f1 for name in ("Words", "Sentences", "UPOS", "UAS", "LAS")}


def from_raw_text(run: pyro_nlp.Run, corpus: str, split: str = "test") -> Systems:
    """One run on the gold tokens, and on their text with five sentences to a paragraph."""
    table = find_corpus(corpus).load(split)
    texts = [line.partition(" = ")[2] for line in table.source if line.startswith("# text = ")]
    inputs = {
        "Gold tokens and UPOS": table,
        "Gold tokens": table.frame[["tokens"]],
        "Raw paragraphs": [" ".join(texts[i : i + 5]) for i in range(0, len(texts), 5)],
    }
    systems = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, data in inputs.items():
            run.predict(data, path := Path(folder) / "out.conllu")
            systems[name] = [udeval("\n".join(table.source), path)]
    return systems


def raw(corpus: str) -> Systems:
    return from_raw_text(pyro_nlp.train("perturb-and-parse", corpus, quiet=True), corpus)


JOBS: dict[str, Callable[[], Systems]] = {
    **{f"raw-{x}": partial(raw, f"ud-english-{x}") for x in ("partut", "ewt")},
    "craft-anchored": partial(one, "anchored-crf-parser", CRAFT, 10),
    "craft-span": partial(one, "span-parser", CRAFT, 10),
    "craft-right-branching": right_branching,
    **_both("transition-swedish", "global-transition", SWEDISH, 5),
    **_both("transition-english", "global-transition", ENGLISH, 2.5),
    **_both("transition-tagger", "global-transition-tagger", ENGLISH, 1.5),
    **_both("transition-compressor", "global-transition-compressor", "compression-google", 3.5),
    "perturb-all": partial(one, "perturb-and-parse", SWEDISH, 6),
    "perturb-429": partial(few_trees, _SWEDISH_TENTH, "`perturb-and-parse`"),
    "perturb-429-alone": partial(
        few_trees, _SWEDISH_TENTH, "Labels alone (`--ignore-unlabeled`)", ignore_unlabeled=True
    ),
    "perturb-100": partial(few_trees, _ENGLISH_HUNDRED, "`perturb-and-parse`"),
    "perturb-100-alone": partial(
        few_trees, _ENGLISH_HUNDRED, "Labels alone", ignore_unlabeled=True
    ),
    "next-word-swedish": partial(next_word, SWEDISH),
    "next-word-english": partial(next_word, ENGLISH),
    "aida-global": partial(linker, "entity-linker"),
    "aida-with-votes": partial(linker, "entity-linker", votes=3),
    "aida-local": partial(one, "entity-linker", AIDA, 3, local=True),
    "aida-ment-norm": partial(one, "latent-relation-linker", AIDA, 3),
    "aida-rel-norm": partial(one, "latent-relation-linker", AIDA, 3, normalization="rel-norm"),
    "aida-most-linked": most_linked,
}
