from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import combinations
from math import log
from statistics import fmean

from ...data.tokenizer import normalize

Topics = Sequence[Sequence[str]]


def coherence(topics: Topics, documents: Sequence[Iterable[str]]) -> list[float]:
    """For each topic, the mean NPMI of its pairs of words, by the documents that hold them.

    A pair that is never together scores -1, and one that is in every document 1. A topic
    with no pair scores -1.
    """
    topics = [list(map(normalize, topic)) for topic in topics]
    wanted, holders = {word for topic in topics for word in topic}, defaultdict(set)
    for number, document in enumerate(documents):
        for word in wanted.intersection(map(normalize, document)):
            holders[word].add(number)

    def npmi(a: set[int], b: set[int]) -> float:
        both, total = len(a & b), len(documents)
        if both in (0, total):
            return 1.0 if both else -1.0
        return log(both * total / (len(a) * len(b))) / log(total / both)

    pairs = ([npmi(holders[a], holders[b]) for a, b in combinations(t, 2)] for t in topics)
    return [fmean(own or [-1.0]) for own in pairs]


def diversity(topics: Topics) -> float:
    return len({word for topic in topics for word in topic}) / max(sum(map(len, topics)), 1)


def copies(topics: Topics) -> int:
    """How many topics have seven tenths or more of their words in one earlier topic."""
    sets = [set(topic) for topic in topics]
    return sum(any(len(s & t) >= 0.7 * len(s) for t in sets[:i]) for i, s in enumerate(sets))
