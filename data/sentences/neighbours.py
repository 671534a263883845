from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

_BANDS, _ROWS = 40, 4  # Sets at distance 0.4 share a band 99.6% of the time; at 0.8, 6%.
_PER_BAND = 8  # candidates taken from a bucket, which bounds the work on stock phrases
_AT_ONCE = 256  # queries


class _Sets:
    """Sets of ids, end to end. An empty one holds the id ``num_words`` alone."""

    def __init__(self, texts: Sequence[Sequence[int]], num_words: int) -> None:
        sets = [set(text) or {num_words} for text in texts]
        self.sizes = np.fromiter(map(len, sets), np.int64)
        self.flat = np.fromiter(chain.from_iterable(sets), np.int64)
        self.starts = self.sizes.cumsum() - self.sizes


class NeighbourIndex:
    """Finds, among ``texts`` of ids below ``num_words``, those near a query by Jaccard distance.

    The distances that it reports are exact, but it may miss a neighbour.
    """

    def __init__(self, texts: Sequence[Sequence[int]], num_words: int) -> None:
        self.num_words, self.sets = num_words, _Sets(texts, num_words)
        # RandomState's stream is frozen, so a saved run finds the same neighbours in any numpy.
        random = np.random.RandomState(0)
        self.hashes = random.randint(2**31, size=(_BANDS, num_words + 1, _ROWS), dtype=np.int32)
        self.mix = random.randint(2**62, size=_ROWS, dtype=np.int64)
        self.bands = []
        for keys in self._keys(self.sets):
            shuffled = random.permutation(len(keys))  # so that each band offers other members
            order = shuffled[keys[shuffled].argsort(kind="stable")]
            self.bands.append((keys[order], order))

    def _keys(self, sets: _Sets) -> Iterator[Any]:
        for table in self.hashes:
            yield np.minimum.reduceat(table[sets.flat], sets.starts) @ self.mix

    def search(self, queries: Sequence[Sequence[int]]) -> Iterator[tuple[Any, Any]]:
        """For each query, the numbers of its candidates and their distances, nearest first."""
        for start in range(0, len(queries), _AT_ONCE):
            asked = _Sets(queries[start : start + _AT_ONCE], self.num_words)
            owners, found = self._candidates(asked)
            distances = self._distances(asked, owners, found)
            order = np.lexsort((distances, owners))
            cuts = np.searchsorted(owners, np.arange(1, len(asked.sizes)))
            yield from ((found[part], distances[part]) for part in np.split(order, cuts))

    def nearest(self, queries: Sequence[Sequence[int]]) -> list[int]:
        """Each query's nearest candidate or, if the hashes offer none, the nearest of all texts."""
        pairs = zip(queries, self.search(queries), strict=True)
        return [int(near[0]) if len(near) else self._scan(query) for query, (near, _) in pairs]

    @cached_property
    def _holders(self) -> list[Any]:
        flat, sizes = self.sets.flat, self.sets.sizes
        counts = np.bincount(flat, minlength=self.num_words + 1)
        return np.split(np.arange(len(sizes)).repeat(sizes)[flat.argsort()], counts.cumsum()[:-1])

    def _scan(self, query: Sequence[int]) -> int:
        words, sizes = set(query) or {self.num_words}, self.sets.sizes
        holders = np.concatenate([self._holders[word] for word in words])
        shared = np.bincount(holders, minlength=len(sizes))
        return int((shared / (sizes + len(words) - shared)).argmax())

    def _candidates(self, asked: _Sets) -> tuple[Any, Any]:
        total, pairs = len(self.sets.sizes), []
        own = np.add.reduceat(self.hashes[0, asked.flat, 0].astype(np.int64), asked.starts)
        for keys, (known, order) in zip(self._keys(asked), self.bands, strict=True):
            low, high = np.searchsorted(known, keys), np.searchsorted(known, keys, "right")
            rows, steps = np.nonzero(np.arange(_PER_BAND) < (high - low)[:, None])
            places = low[rows] + (own[rows] + steps) % (high - low)[rows]
            pairs.append(rows * total + order[places])
        return np.divmod(np.unique(np.concatenate(pairs)), total)

    def _distances(self, asked: _Sets, owners: Any, found: Any) -> Any:
        holds = np.zeros((len(asked.sizes), self.num_words + 1), bool)
        holds[np.arange(len(holds)).repeat(asked.sizes), asked.flat] = True
        sizes = self.sets.sizes[found]
        pair = np.arange(len(found)).repeat(sizes)
        cells = np.arange(len(pair)) + (self.sets.starts[found] - sizes.cumsum() + sizes)[pair]
        shared = np.bincount(pair, holds[owners[pair], self.sets.flat[cells]], len(found))
        return 1 - shared / (sizes + asked.sizes[owners] - shared)
