"""Ranking words for ``run.top_words``."""

from collections.abc import Callable, Sequence

from torch import Tensor

from ..data.hashing import is_hash
from ..tasks import Task

Ranking = Callable[[Callable[[str], bool]], list[list[str]]]


def common_first(task: Task, rank: Ranking, count: int) -> list[list[str]]:
    """Rare words only fill up a list, so a saved run, which does not name them, has its start.

    :param rank: from a test of a word, each class's or topic's best words among those that pass.
    """
    common = rank(lambda word: not task.is_rare(word))
    if all(len(own) >= count for own in common):
        return [own[:count] for own in common]
    rare = rank(lambda word: task.is_rare(word) and not is_hash(word))
    return [(first + rest)[:count] for first, rest in zip(common, rare, strict=True)]


def best(
    scores: Tensor, words: Sequence[str], wanted: Callable[[str], bool], count: int
) -> list[dict[str, float]]:
    """For each row of ``scores [K, words]``, the highest among the ``wanted`` words, in order."""
    places = [place for place, word in enumerate(words) if wanted(word)]
    values, ranks = (x.tolist() for x in scores[:, places].topk(min(count, len(places))))
    return [
        {words[places[rank]]: value for rank, value in zip(*own, strict=True)}
        for own in zip(ranks, values, strict=True)
    ]


def top_of_vocabulary(task: Task, scores: Tensor, count: int) -> list[list[str]]:
    """From ``scores [K, V]``, which leave out the reserved symbols."""
    words = list(task.words.counts)
    return common_first(task, lambda x: [[*own] for own in best(scores, words, x, count)], count)
