"""The trees of a binary grammar. Their program serves only k-best lists and max-marginals."""

import numpy as np
from numpy import ndarray

from .._kernels.program import FINAL, ZERO
from .base import Structure
from .builder import Builder


class Derivations(Structure):
    """Tables: spans ``[N, N, A + T]``, terminals ``[N, T]``, root ``[A]``, and then either the
    rules ``[A, A + T, A + T]`` or their three factors."""

    @property
    def nodes(self) -> int:
        return self.sizes[0] * (self.options + 2) // 2

    @property
    def terms(self) -> int:
        return self.nodes * (self.width + self.sizes[2])

    def includes(self, other: Structure) -> bool:
        return super().includes(other) and other.shapes[2:] == self.shapes[2:]

    def needs(self) -> list[ndarray]:
        first, last, symbol = np.ogrid[: self.width, : self.width, : self.options]
        fits = np.where(symbol < self.sizes[2], first < last, first == last)
        always = [np.ones([1] * len(shape), int) for shape in self.shapes[2:]]
        return [np.where(fits, last + 1, self.width + 1), first[..., 0] + 1, *always]

    def write(self, builder: Builder) -> ndarray:
        spans, terminals, root, rules = (builder.table(builder.slots(*x)) for x in self.shapes)
        width, size, count = self.width, self.options, len(root)
        inside, goals = builder.slots(width, width, size), builder.slots(width)
        n = np.arange(width)
        words = spans[n, n, count:]
        builder.add(
            inside[n, n, count:], weight=words, left=(terminals, 0), need=n[:, None] + 1, level=0
        )
        i, j = (x[:, None, None] for x in np.triu_indices(width, 1))
        b, c = np.ogrid[:size, :size]
        # The first and last place where a left child b can end, if the right child is c.
        low = np.maximum(i + (b < count), (j - 1) * (c >= count))
        high = np.minimum(np.where(b < count, j, i), j - 1 - (c < count))
        pairs, possible, low = builder.slots(*low.shape), low <= high, np.minimum(low, j - 1)
        builder.add(
            pairs,
            left=(np.where(possible, inside[i, low, b], ZERO), size),
            right=(np.where(possible, inside[low + 1, j, c], ZERO), width * size),
            count=np.where(possible, high - low + 1, 1),
            need=j + 1,
            level=2 * (j - i),
        )
        i, j, a = i[..., 0], j[..., 0], np.arange(count)
        builder.add(
            inside[i, j, a],
            weight=spans[i, j, a],
            left=(pairs[:, :1, 0], 1),
            right=(rules[:, 0, 0], 1),
            count=size * size,
            need=j + 1,
            level=2 * (j - i) + 1,
        )
        tops = np.where(n > 0, inside[0, :, 0], ZERO), n > 0
        builder.add(
            goals,
            left=tops,
            right=(root[0], 1),
            count=count,
            need=n + 1,
            kind=FINAL,
            level=2 * width,
        )
        return goals
