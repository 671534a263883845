"""The strongest simple methods that we know, where a system's other baselines are trivial."""

import tempfile
import time
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from functools import partial
from itertools import combinations
from statistics import fmean
from typing import Any

import numpy as np
import pycrfsuite
import torch
import torch.nn.functional as F
from peers import token_features
from runs import Systems
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from pyro_nlp.catalogue import find_entry
from pyro_nlp.data import find_corpus, tokenize
from pyro_nlp.data.linking.mentions import Mention
from pyro_nlp.data.parsing.brackets import Tree, parse_tree
from pyro_nlp.data.parsing.charts import chains
from pyro_nlp.data.tokenizer import locate
from pyro_nlp.distributions import DependencyCRF, TreeCRF
from pyro_nlp.tasks import Linking, metrics
from pyro_nlp.tasks.classification.rationales import Rationales, _hits
from pyro_nlp.tasks.language.rouge import rouge, words
from pyro_nlp.tasks.parsing.constituency import bracket_scores


def _voted(mentions: Sequence[Mention]) -> list[str | None]:
    """Three rounds of 0.25 log prior + 2 log(1 + expected links to other mentions' candidates)."""
    linked = defaultdict(set)
    for candidate in (c for mention in mentions for c in mention.candidates):
        for other in set(candidate.links) - {candidate.entity}:
            linked[candidate.entity].add(other)
            linked[other].add(candidate.entity)
    beliefs = [dict[str, float]() for _ in mentions]
    for _ in range(1 + 3):  # The first sees no links.
        everyone: Counter[str] = Counter()
        for own in beliefs:
            everyone.update(own)
        for i, (mention, own) in enumerate(zip(mentions, beliefs, strict=True)):
            weights = {}
            for c in mention.candidates:
                links = sum(everyone[x] - own.get(x, 0.0) for x in linked[c.entity])
                weights[c.entity] = (c.prior + 1e-6) ** 0.25 * (1 + links) ** 2
            beliefs[i] = {x: weight / sum(weights.values()) for x, weight in weights.items()}
    return [max(own, key=own.__getitem__, default=None) for own in beliefs]


def link_votes(split: str = "test") -> Systems:
    table = find_corpus("aida-pprforned").load(split)
    documents = Linking.scorable(Linking.parse(None, table, True))
    pairs = [x for d in documents for x in zip(d.label, _voted(d.mentions), strict=True) if x[0]]
    return {"Voting by links": [{"f1": metrics.accuracy(*zip(*pairs, strict=True))}]}


_BUCKETS = 2**20


def _ids(symbols: Iterable[str]) -> np.ndarray:
    return np.array([zlib.crc32(x.encode()) for x in ("<s>", *symbols, "</s>")], np.int64)


def _hashed(templates: Sequence[Sequence[Any]], buckets: int) -> Tensor:
    """``[..., templates]``: a number for each conjunction of arrays that broadcast."""
    found = []
    for number, parts in enumerate(templates):
        for part in parts:
            number = (number * 1_000_003 + part + 1) % 2_147_483_629
        found.append(number % buckets)
    return torch.from_numpy(np.stack(np.broadcast_arrays(*found), -1))


def _fit(
    shape: tuple[int, int], rows: Sequence[Any], loss: Callable[..., Tensor], epochs: int
) -> Callable[[Tensor], Tensor]:
    """A linear model by AdaGrad, a sentence at a time. Returns its scores of features."""
    weights = torch.zeros(shape, requires_grad=True)
    optimizer, order = torch.optim.Adagrad([weights], 0.1), np.random.default_rng(0)

    def scores(features: Tensor) -> Tensor:
        flat = F.embedding_bag(features.flatten(0, -2), weights, mode="sum", sparse=True)
        return flat.view(*features.shape[:-1], -1)

    with torch.sparse.check_sparse_tensor_invariants(False):
        for index in np.concatenate([order.permutation(len(rows)) for _ in range(epochs)]):
            optimizer.zero_grad()
            loss(scores, rows[index]).backward()
            optimizer.step()
    return torch.no_grad()(scores)


def _arc_features(tokens: Sequence[str], upos: Sequence[str]) -> Tensor:
    """After McDonald et al. (2005): words and tags at, around and between an arc's ends."""
    words, ends = _ids(x.lower() for x in tokens), _ids(x[-3:] for x in tokens)
    tags, (d, h) = _ids(upos), np.ogrid[1 : len(tokens) + 1, : len(tokens) + 1]
    pair = tags[d], tags[h]
    templates = [(x[d],) for x in (words, tags)] + [(x[h],) for x in (words, tags)]
    templates += [(x[d], y[h]) for x in (words, ends, tags) for y in (words, ends, tags)]
    templates += [(*pair, tags[d + a], tags[h + b]) for a in (-1, 0, 1) for b in (-1, 0, 1)]
    for tag in "VERB", "AUX", "NOUN", "PUNCT", "CCONJ", "SCONJ", "ADP":
        seen = np.cumsum([0, *(x == tag for x in upos)])
        templates.append(
            (*pair, np.minimum(seen[np.maximum(d, h) - 1] - seen[np.minimum(d, h)], 2))
        )
    side, far = d < h, np.digitize(abs(d - h), [2, 3, 4, 5, 6, 11])
    return _hashed([(*x, *more) for x in templates for more in ([side], [side, far])], 4 * _BUCKETS)


def linear_arcs(corpus: str, split: str = "test") -> Systems:
    """Given gold UPOS. It learns each word's head on its own, and decodes a projective tree."""
    train, test = (
        list(find_corpus(corpus).load(x).frame[["tokens", "upos", "heads"]].itertuples(index=False))
        for x in ("train", split)
    )

    def loss(scores: Any, row: Any) -> Tensor:
        arcs, heads = scores(_arc_features(*row[:2]))[..., 0], torch.tensor(list(map(int, row[2])))
        return F.cross_entropy(arcs, heads, reduction="sum")

    start, scores = time.monotonic(), _fit((4 * _BUCKETS, 1), train, loss, 3)
    figures = {"seconds": time.monotonic() - start}
    found = torch.cat([DependencyCRF(scores(_arc_features(*x[:2]))[..., 0]).mode for x in test])
    figures["uas"] = metrics.accuracy([int(h) for row in test for h in row[2]], found.tolist())
    return {"A linear model of arcs": [figures]}


def _span_features(tree: Tree) -> Tensor:
    """For the spans of ``np.triu_indices``."""
    words, tags = _ids(x.lower() for x in tree.tokens), _ids(tree.tags)
    i, j = (x + 1 for x in np.triu_indices(len(tree.tokens)))
    size, edges = np.digitize(j - i, [1, 2, 3, 4, 5, 10, 20]), (i - 1, i, j, j + 1)
    templates = [(x[k], size > 0) for x in (words, tags) for k in edges] + [
        (tags[i], tags[j], size)
    ]
    templates += [
        (*(tags[k] for k in x), size > 0) for n in (2, 3, 4) for x in combinations(edges, n)
    ]
    return _hashed(templates, _BUCKETS // 4)


def linear_spans(split: str = "test") -> Systems:
    """Given gold tags. It labels each span on its own, and keeps the best that do not cross."""
    train, test = (
        [
            t
            for x in find_corpus("craft-treebank").load(s).frame.tree
            if (t := parse_tree(x, "")).tokens
        ]
        for s in ("train", split)
    )
    common = Counter(chain for tree in train for chain in chains(tree).values()).most_common(31)
    labels = [(), *(chain for chain, _ in common)]
    numbers = {chain: number for number, chain in enumerate(labels)}

    def loss(scores: Any, tree: Tree) -> Tensor:
        gold = np.zeros((len(tree.tokens),) * 2, np.int64)
        for (start, end), chain in chains(tree).items():
            gold[start, end - 1] = numbers.get(chain, 0)
        gold = torch.from_numpy(gold[np.triu_indices(len(gold))])
        return F.cross_entropy(scores(_span_features(tree)), gold, reduction="sum")

    start, short = time.monotonic(), [tree for tree in train if len(tree.tokens) <= 50]
    scores, guesses = _fit((_BUCKETS // 4, len(labels)), short, loss, 1), []
    seconds = time.monotonic() - start
    for tree in test:
        best, label = scores(_span_features(tree)).softmax(-1)[:, 1:].max(-1)
        n, (i, j) = len(tree.tokens), np.triu_indices(len(tree.tokens))
        gains = torch.zeros(n, n, 1)
        gains[i, j, 0] = (best - 0.25).relu()
        kept = (TreeCRF(gains).mode * gains)[i, j, 0].nonzero()[:, 0].tolist()
        brackets = [(i[k], j[k] + 1, x) for k in kept for x in labels[label[k] + 1]]
        guesses.append(replace(tree, brackets=brackets))
    figures = bracket_scores(test, guesses)
    figures = {x: figures[x] for x in ("f1", "precision", "recall")}
    return {"A linear model of spans, given gold tags": [figures | {"seconds": seconds}]}


def _deletions(split: str) -> tuple[list[list[str]], list[list[str]], list[str]]:
    """Each source's words; whether the target keeps each; and the targets."""
    frame = find_corpus("compression-google").load(split).frame
    sources, tags = [tokenize(text) for text in frame.source], []
    for source, target in zip(sources, map(tokenize, frame.target), strict=True):
        sides = ([word.lower() for word in side] for side in (source, target))
        blocks = SequenceMatcher(None, *sides, autojunk=False).get_matching_blocks()
        kept = {i + n for i, _, size in blocks for n in range(size)}
        tags.append(["keep" if i in kept else "drop" for i in range(len(source))])
    return sources, tags, list(frame.target)


def deleting_crf(split: str = "test") -> Systems:
    """CRFsuite, with the tagger's features and each word's place. It keeps the likelier words."""

    def features(tokens: Sequence[str]) -> list[list[str]]:
        rows = enumerate(token_features(tokens))
        return [[*x, f"{min(i, 40) // 2}", f"of{10 * i // len(tokens)}"] for i, x in rows]

    start, (sources, tags, _) = time.monotonic(), _deletions("train")
    trainer = pycrfsuite.Trainer(params={"c2": 10, "max_iterations": 100}, verbose=False)
    for source, own in zip(sources, tags, strict=True):
        trainer.append(features(source), own)
    tagger, (sources, _, targets), found = pycrfsuite.Tagger(), _deletions(split), []
    with tempfile.TemporaryDirectory() as folder:
        trainer.train(f"{folder}/model")
        figures = {"seconds": time.monotonic() - start}
        tagger.open(f"{folder}/model")
        for source in sources:
            tagger.set(features(source))
            found.append(
                " ".join(x for i, x in enumerate(source) if tagger.marginal("keep", i) > 0.4)
            )
    scores = list(map(rouge, targets, found))
    figures["kept"] = len(words(" ".join(found))) / sum(len(words(" ".join(x))) for x in sources)
    return {
        "A CRF that deletes words": [figures | {x: fmean(s[x] for s in scores) for x in scores[0]}]
    }


def heaviest_words(corpus: str) -> Systems:
    """Logistic regression on TF-IDF. It keeps the 30% of a text's words with the largest weight
    times TF-IDF, of either sign, and then reads only those."""
    config = find_entry("rationale").config()
    train, test = (
        [
            x
            for x in Rationales.parse(config, find_corpus(corpus).load(split), True)
            if x.label is not None
        ]
        for split in ("train", "test")
    )
    vectors = TfidfVectorizer(analyzer=lambda tokens: map(str.lower, tokens), sublinear_tf=True)
    known = vectors.fit_transform([x.tokens for x in train])
    model = LogisticRegression(C=10, max_iter=1000).fit(known, [x.label for x in train])
    kept, hits, luck = [], 0, 0.0
    for text, row in zip(test, vectors.transform([x.tokens for x in test]), strict=True):
        weights = dict(zip(row.indices, abs(row.data * model.coef_[0, row.indices]), strict=True))
        own = [weights.get(vectors.vocabulary_.get(x.lower()), 0.0) for x in text.tokens]
        best = np.argsort(own)[::-1][: max(round(0.3 * len(own)), 1)]
        kept.append([text.tokens[i] for i in best])
        marked = np.array([_hits(text, [place]) for place in locate(text.text, text.tokens)])
        hits, luck = hits + int(marked[best].sum()), luck + marked.mean() * len(best)
    figures = {"accuracy": model.score(vectors.transform(kept), [x.label for x in test])}
    figures["selected"] = (count := sum(map(len, kept))) / sum(map(len, test))
    if luck:
        count = sum(
            len(x) for x, text in zip(kept, test, strict=True) if text.highlights is not None
        )
        figures |= {"highlight_precision": hits / count, "random_precision": luck / count}
    return {"A linear model's heaviest words": [figures]}


JOBS: dict[str, Callable[[], Systems]] = {
    "aida-votes": link_votes,
    "linear-arcs-swedish": partial(linear_arcs, "ud-swedish-talbanken"),
    "linear-arcs-english": partial(linear_arcs, "ud-english-partut"),
    "craft-linear-spans": linear_spans,
    "compression-crf": deleting_crf,
    "heaviest-yelp-sentences": partial(heaviest_words, "yelp-sentences"),
    "heaviest-movies": partial(heaviest_words, "rationales-movies"),
}
