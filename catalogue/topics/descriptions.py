"""What a user is shown of any model's topics, given its proportions and its top words."""

import warnings
from collections.abc import Callable, Hashable, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from pyro import poutine
from torch import Tensor

from ...data.tokenizer import gist
from ...data.topics.boilerplate import without_links
from ...data.vocabulary import FEWEST_TEXTS
from ...inference.schedule import in_batches
from ...inference.traces import run
from ...tasks.base import Row
from ...tasks.topics.bags import Bag, Bagging, Shares
from ...tasks.topics.coherence import coherence, diversity
from ..abilities import Rows
from ..entry import System
from ..generation import refuse_label, spell_bags

SCORED_WORDS = 10
_EXCERPT = 200  # characters
_MOST_MAPPED = 200  # topics
Listed = dict[Hashable, list[str]]
Themed = System[Any, Bagging[Any], Any, Any]


def sample(system: Themed, count: int, label: Hashable) -> Rows:
    refuse_label(label)
    drawn = run(poutine.uncondition(system.model), system.task.blank(count))["words"]["value"]
    return [{"text": text} for text in spell_bags(system.task, drawn)]


def word_figures(task: Bagging[Any], topics: Listed, bags: Sequence[Bag]) -> dict[str, float]:
    """With the coherence over ``bags``, if there are any."""
    listed = list(topics.values())
    found = {"coherence": fmean(coherence(listed, task.known_words(bags)))} if bags else {}
    return found | {"diversity": diversity(listed), "num_topics": len(listed)}


def describe(
    predict: Callable[[Any, Any], Tensor | Shares],
    top_words: Callable[[Any, int], Listed],
    system: Themed,
    bags: Sequence[Bag],
    words: int,
    documents: int,
) -> Rows:
    """A row for each topic. A topic's own texts are those that have more of it than of any other.

    Its "presence" is the share of those that hold each word, and its "place" is on a map. Its most
    typical documents have a large share of it, and are like its others in their words.
    """
    from scipy.sparse import csr_array  # These are slow to import.
    from sklearn.preprocessing import normalize

    task, (shares, fits) = system.task, _shares(predict, system, bags)
    listed = list(top_words(system, max(words, SCORED_WORDS)).values())
    scores = coherence([x[:SCORED_WORDS] for x in listed], task.known_words(bags))
    ids, ends = np.concatenate([x.ids for x in bags]), np.cumsum([0, *(len(x.ids) for x in bags)])
    held = csr_array((np.ones(len(ids), np.float32), ids, ends), (len(bags), len(task.symbols)))
    members = (shares.argmax(1)[:, None] == np.arange(len(listed))) & fits[:, None]
    presence = (held.T @ members.astype(np.float32)).T / members.sum(0).clip(1)[:, None]
    vectors = normalize(held.multiply(1 - task.shares().log().numpy()).tocsr())
    centres = normalize((vectors.T @ (members + np.float32(1e-3) * shares)).T)
    typical = shares * (vectors @ centres.T + 0.05)
    means = shares[fits].sum(0, dtype=float) / max(fits.sum(), 1)
    numbers, places, rows = {x: i for i, x in enumerate(task.symbols)}, _places(centres), []
    for k, topic in enumerate(listed):
        order = np.argsort(-typical[:, k])
        best = _distinct([bags[i] for i in order[members[order, k]][: 20 * documents]], documents)
        rows.append(
            {
                "words": topic[:words],
                "share": means[k].item(),
                "texts": members[:, k].sum().item(),
                "coherence": scores[k],
                "presence": [round(presence[k, numbers[x]].item(), 4) for x in topic[:words]],
                "place": places[k],
                "documents": [b.name if isinstance(b.name, int) else str(b.name) for b in best],
                "excerpts": [_excerpt(bag) for bag in best],
            }
        )
    return rows


def summary(task: Bagging[Any], topics: Rows, texts: int) -> Row:
    """What a run keeps of the ``topics`` that were described on its training ``texts``."""
    rare = {word for topic in topics for word in topic["words"] if task.is_rare(word)}
    warning = (
        f"{len(rare)} of the topics' words are in fewer than {FEWEST_TEXTS} different texts, so a "
        "saved run will not show them. Give more texts."
    )
    return {
        "figures": {"coherence": fmean(topic["coherence"] for topic in topics)},
        "topics": [{k: x[k] for k in x if k not in ("documents", "excerpts")} for x in topics],
        "texts": texts,
        "warnings": [warning] * bool(rare),
    }


def _shares(
    predict: Callable[[Any, Any], Tensor | Shares], system: Themed, bags: Sequence[Bag]
) -> tuple[np.ndarray, np.ndarray]:
    order, parts = [], []
    for numbers in in_batches(bags, system.config.batch_size):
        order += numbers
        own = [bags[i] for i in numbers]
        parts.append(Shares.of(predict(system, system.task.collate(own)), own))
    shares, fits = (np.concatenate([x.cpu() for x in side]) for side in zip(*parts, strict=True))
    return shares[np.argsort(order)], fits[np.argsort(order)]


def _distinct(bags: Sequence[Bag], count: int) -> list[Bag]:
    """The first ``count``, with copies of an earlier one last."""
    firsts = {gist(bag.tokens): i for i, bag in reversed([*enumerate(bags)])}.values()
    return [bags[i] for i in sorted(range(len(bags)), key=lambda i: i not in firsts)[:count]]


def _excerpt(bag: Bag) -> str:
    text = bag.unrepeated or bag.text
    if text.lstrip()[:9].lower().startswith(("<!doctype", "<html")):
        text = " ".join(without_links(text, "").split())
    return " ".join(text[:_EXCERPT].split()) + "…" * (len(text) > _EXCERPT)


def _places(centres: np.ndarray) -> list[list[float] | None]:
    """Points in the plane, near each other where the topics' texts share their words."""
    from scipy.stats import rankdata
    from sklearn.manifold import smacof

    if not 3 <= len(centres) <= _MOST_MAPPED:
        return [None] * len(centres)
    # Most topics are about equally far apart. Ranks keep what differences there are.
    ranks = rankdata(-(centres @ centres.T).round(5), axis=1) - 1
    distances = np.sqrt(ranks * ranks.T) / len(centres)
    with warnings.catch_warnings(action="ignore"):
        points, _ = smacof(distances, n_init=4, max_iter=100, random_state=0)
    return np.nan_to_num(points).round(3).tolist()
