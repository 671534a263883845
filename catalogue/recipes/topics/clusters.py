"""The clusters from which EM starts, and how many there are.

Each text is linked to its nearest neighbours, and its features are averaged along the links. That
draws a topic's texts together even where two of them share no word. k-means then cuts them apart.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from ....tasks import SeededTopics
from ....tasks.topics import Bag
from .parameters import MOST_CHOSEN

_NEIGHBOURS = 15
_STEPS, _STEPS_BESIDE_ENCODER = 4, 1  # of averaging; words need more, since they are sparse
_DIMENSIONS = 100  # of the words' latent semantic analysis
_WORDS_BESIDE_ENCODER, _LONG = 0.1, 100  # their share of the cosine, which doubles for long texts
_RESTARTS, _ROUNDS = 10, 15
_TIGHT = 0.3
_CLEAN, _LEAST_MODULARITY = 0.98, 0.3  # the share of the links that stay within clean topics
_SAME = 0.9  # the cosine from which a seeded topic is one of the clusters
_RARE = 0.1  # Seeds in fewer texts than this share of a mean cluster's anchor nothing.
_ROWS_AT_ONCE = 500
Sparse = Any  # scipy's, which is slow to import


class Sample(NamedTuple):
    """Different texts."""

    bags: Sequence[Bag]
    copies: np.ndarray  # how many texts each stands for
    vectors: np.ndarray  # [N, D], of length 1


class Clusters(NamedTuple):
    members: np.ndarray  # each text's cluster: the seeded ones first, and then the largest
    size: int  # the number of clusters
    modularity: float


def clusters(
    task: SeededTopics, texts: Sample, seeds: np.ndarray, count: int | None, seed: int
) -> Clusters:
    """:param seeds: ``[S, V]``, 1 at each seeded topic's words."""
    from scipy.sparse import diags
    from sklearn.decomposition import TruncatedSVD
    from sklearn.feature_extraction.text import TfidfTransformer
    from sklearn.preprocessing import normalize

    (bags, copies, vectors), (counts, parts) = texts, _counts(task, texts.bags)
    weights = TfidfTransformer(sublinear_tf=True).fit_transform(counts @ parts)
    room = len(bags) / (1.5 * count) if count else len(bags) ** 0.5
    neighbours = int(np.clip(room, 1, min(_NEIGHBOURS, len(bags) - 1)))
    with warnings.catch_warnings(action="ignore"):  # There may be too few texts that differ.
        analysis = TruncatedSVD(min(_DIMENSIONS, *weights.shape), random_state=seed % 2**32)
        graph = _nearest(weights, neighbours)
        features = _smoothed(graph, normalize(analysis.fit_transform(weights)), _STEPS)
        if vectors.size:
            share = _WORDS_BESIDE_ENCODER * (1 + min(task.mean_length() / _LONG, 1))
            features = np.hstack([(1 - share) ** 0.5 * vectors, share**0.5 * features])
            graph = _nearest(features, neighbours)
            features = _smoothed(graph, features, _STEPS_BESIDE_ENCODER)
        is_chosen, graph = count is None, graph + diags(copies - 1)
        if count is None:
            fine = _k_means(features, copies, min(MOST_CHOSEN, max(len(bags) // 3, 2)), seed, 2)
            count = _best_count(graph, fine)
        members = _k_means(features, copies, count := min(count, len(bags)), seed, _RESTARTS)
    if len(seeds):
        members, count = _steered(features, copies, members, count, counts @ seeds.T, is_chosen)
    sizes = np.bincount(members, copies, count)
    sizes[: len(seeds)] = np.inf
    members = np.argsort(np.argsort(-sizes, kind="stable"))[members]
    return Clusters(members, count, _modularity(_links(graph, members)))


def _counts(task: SeededTopics, bags: Sequence[Bag]) -> tuple[Sparse, Sparse]:
    """The texts' counts ``[N, V]``, and a map by which a phrase also counts for its words."""
    from scipy.sparse import csr_matrix
    from sklearn.feature_extraction.text import CountVectorizer

    ids, repeats = (np.concatenate([getattr(x, name) for x in bags]) for name in ("ids", "repeats"))
    ends = np.cumsum([0, *(len(bag.ids) for bag in bags)])
    counts = csr_matrix((repeats, ids, ends), (len(bags), len(task.symbols)), np.float32)
    return counts, CountVectorizer(analyzer=list, dtype=np.float32).fit_transform(task.parts())


def _nearest(rows: Any, count: int) -> Sparse:
    """A symmetric graph that links each row to the ``count`` with the largest positive cosines."""
    from scipy.sparse import csr_matrix
    from sklearn.utils.extmath import safe_sparse_dot

    size, found = rows.shape[0], []
    for start in range(0, size, _ROWS_AT_ONCE):
        cosines = safe_sparse_dot(rows[start : start + _ROWS_AT_ONCE], rows.T, dense_output=True)
        np.fill_diagonal(cosines[:, start:], -1)
        found.append(torch.as_tensor(cosines).topk(count))
    values, columns = (torch.cat(side).flatten().numpy() for side in zip(*found, strict=True))
    links = (values > 1e-6).astype(np.float32), columns, count * np.arange(size + 1)
    graph = csr_matrix(links, (size, size))
    return (graph + graph.T) / 2


def _smoothed(graph: Sparse, features: np.ndarray, steps: int) -> np.ndarray:
    from sklearn.preprocessing import normalize

    for _ in range(steps):
        features = (features + graph @ features) / (1 + np.asarray(graph.sum(1)))
    return normalize(features - features.mean(0))


def _k_means(
    features: np.ndarray, weights: np.ndarray, count: int, seed: int, restarts: int
) -> np.ndarray:
    from sklearn.cluster import KMeans

    means = KMeans(count, n_init=restarts, random_state=seed % 2**32)
    return means.fit_predict(features, sample_weight=weights)


def _links(graph: Sparse, members: np.ndarray) -> np.ndarray:
    """The share of the graph's links that joins each pair of clusters."""
    clustered = np.eye(members.max() + 1, dtype=np.float32)[members]
    return clustered.T @ (graph @ clustered) / max(graph.sum(), 1e-9)


def _modularity(links: np.ndarray) -> float:
    return float(np.trace(links) - (links.sum(0) ** 2).sum())


def _best_count(graph: Sparse, members: np.ndarray) -> int:
    """Merges the clusters pair by pair while that raises the modularity, and counts the rest.

    Modularity is the share of the links that stay within a cluster, less what chance would give.
    It would cut even one topic in two. Tightly linked pairs are therefore merged as well, if that
    leaves topics between which hardly any link runs.
    """
    links = _merged(_links(graph, members), lambda x: x - np.outer(x.sum(0), x.sum(0)))
    fewer = _merged(links, _tightness)
    if np.trace(fewer) >= _CLEAN and _modularity(fewer) >= _LEAST_MODULARITY:
        links = fewer
    return max(int((links.diagonal() > 0).sum()), 2)


def _tightness(links: np.ndarray) -> np.ndarray:
    """Positive if a pair's links are many, beside what chance would give were it alone."""
    own = links.diagonal()[:, None] + links
    return links * (own + own.T) / (own * own.T).clip(1e-12) - _TIGHT


def _merged(links: np.ndarray, gains: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    while (size := len(links)) > 2 and (scores := gains(links) * (1 - np.eye(size))).max() > 0:
        first, second = divmod(int(scores.argmax()), size)
        merge = np.eye(size)
        merge[second, first] = 1
        merge = np.delete(merge, second, 1)
        links = merge.T @ links @ merge
    return links


def _steered(
    features: np.ndarray,
    weights: np.ndarray,
    members: np.ndarray,
    count: int,
    hits: np.ndarray,
    may_grow: bool,
) -> tuple[np.ndarray, int]:
    """Adds a centre for each seeded topic, drops the least useful others, and runs k-means on.

    A seeded topic's centre stays at least halfway towards its anchor: the texts with its seeds.

    :param hits: ``[N, S]``, each text's uses of each topic's seeds.
    :param may_grow: whether seeds that mark only a part of a cluster add a topic to the count.
    """
    from sklearn.preprocessing import normalize

    weighted = features * weights[:, None]
    is_common = weights @ (hits > 0) >= _RARE * weights.sum() / count
    anchors = normalize(np.sqrt(hits).T @ weighted) * is_common[:, None]
    free, seeded = normalize(np.eye(count)[members].T @ weighted), len(anchors)
    if may_grow:
        count = max(count + seeded - ((anchors @ free.T).max(0) >= _SAME).sum(), seeded + 1)
    centres = np.vstack([anchors, free])
    while len(centres) > max(count, seeded):
        cosines = features @ centres.T
        second, first = np.partition(cosines, -2, axis=1)[:, -2:].T
        losses = np.bincount(cosines.argmax(1), weights * (first - second), len(centres))
        centres = np.delete(centres, seeded + losses[seeded:].argmin(), 0)
    numbers = np.eye(len(centres))
    for _ in range(_ROUNDS):
        centres[:seeded] = normalize(centres[:seeded] + anchors) * is_common[:, None]
        members = (features @ centres.T - 2 * ~centres.any(1)).argmax(1)
        centres = normalize(numbers[members].T @ weighted + 1e-3 * centres)
    # Where seeds are too rare to hold a cluster, their own texts start the topic.
    lost = hits * ((hits * numbers[members][:, :seeded]).sum(0) < hits.sum(0) / 2)
    return np.where(lost.any(1), lost.argmax(1), members), len(centres)
