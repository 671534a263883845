from collections.abc import Callable, Sequence

from torch import Tensor

from ..data.hashing import is_hash
from ..tasks import Task

Ranking = Callable[[Callable[[str], bool]], list[list[str]]]


def common_first(task: Task, rank: Ranking, count: int) -> list[list[str]]:
    """Ranks common words before rare ones, so a saved run, which hashes those, lists the same.

    :param rank: given a word filter, returns each class's or topic's best words.
    """
    common = rank(lambda word: not task.is_rare(word))
    if all(len(own) >= count for own in common):
        return [own[:count] for own in common]
    rare = rank(lambda word: task.is_rare(word) and not is_hash(word))
    return [(first + rest)[:count] for first, rest in zip(common, rare, strict=True)]


def best(
    scores: Tensor, words: Sequence[str], wanted: Callable[[str], bool], count: int
) -> list[dict[str, float]]:
    """The ``count`` best ``wanted`` words and their scores, for each row of ``scores``."""
    places = [place for place, word in enumerate(words) if wanted(word)]
    values, ranks = (x.tolist() for x in scores[:, places].topk(min(count, len(places))))
    return [
        {words[places[rank]]: value for rank, value in zip(*own, strict=True)}
        for own in zip(ranks, values, strict=True)
    ]


def top_of_vocabulary(task: Task, scores: Tensor, count: int) -> list[list[str]]:
    """The top words for each row of ``scores [K, V]``, where V excludes reserved symbols."""
    words = list(task.words.counts)
    return common_first(task, lambda x: [[*own] for own in best(scores, words, x, count)], count)
