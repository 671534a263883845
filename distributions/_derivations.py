"""The recurrences of grammars, which ``grammar`` makes distributions of."""

import numpy as np

from ._kernels import grammar
from ._structure import Kernel, Structure
from .chart import Chart, Totals, Weights

_MOST_RULES = 2**21  # With more, a copy for each lane of the kernel takes too much memory.


class _Parses(Structure):
    """Tables: spans ``[N, N, A + T]``, terminals ``[N, T]``, root ``[A]``, and then the rules.

    The chart ``inside`` holds the A nonterminals by first word, then by words less 1.
    """

    softens = False

    def includes(self, other: Structure) -> bool:
        return super().includes(other) and other.shapes[2:] == self.shapes[2:]

    def _start(self, chart: Chart, spans: Weights, terminals: Weights) -> tuple[Weights, Weights]:
        """Return the words' weights under each preterminal, and the chart."""
        n, count, i = self.width, self.sizes[2], np.arange(self.width)
        inside = chart.new("inside", n, n, count)
        inside[0, 0] = 0  # One word has no tree.
        return (terminals * spans[i, i, count:])[:], inside


class Derivations(_Parses):
    """The rules are ``[A, A + T, A + T]``. Those with a word as a child are applied to it once."""

    def recurrence(
        self, chart: Chart, spans: Weights, terminals: Weights, root: Weights, rules: Weights
    ) -> Totals:
        n, a, (words, inside) = self.width, len(root), self._start(chart, spans, terminals)
        # By word, parent and sibling, for a word on the left and for one on the right.
        first = (words[: n - 1, None, :, None] * rules[:, a:]).sum(2)[:]
        last = (words[2:, None, None] * rules[:, :a, a:]).sum(3)[:]
        phrases = chart.new("phrases", a, a, a)
        phrases[:] = rules[:, :a, :a]
        for w in range(1, n):
            i, k = np.arange(n - w), np.arange(1, w - 1)
            if w == 1:
                below = (first[:, :, a:] * words[1:, None]).sum(2)
            else:
                below = (first[: n - w, :, :a] * inside[1 : n - w + 1, w - 1, None]).sum(2)
                below += (last[w - 2 :] * inside[: n - w, w - 1, None]).sum(2)
            if w > 2:
                rights = inside[i[:, None] + k + 1, w - 1 - k]
                pairs = (inside[: n - w, 1 : w - 1, :, None] * rights[:, :, None]).sum(1)[:]
                below += (pairs[:, None] * phrases).sum((2, 3))
            inside[: n - w, w] = below * spans[i, i + w, :a]
        return chart.by_length((inside[0] * root).sum(1), first=1)

    def kernel(self, depth: int) -> Kernel | None:
        if depth > 1 or self.sizes[3] > _MOST_RULES:
            return None
        layout = grammar.layout(self.width, self.sizes[2], self.shapes[1][1])
        return Kernel(grammar.differentiate, layout, 2, layout[-1] + 2, self.width * self.sizes[3])


class FactoredDerivations(_Parses):
    """The rules are head ``[A, R]``, and left and right ``[R, A + T]``.

    Children are combined in rank space (Yang et al., 2021). A maximum picks one rank for each node.
    """

    def recurrence(
        self,
        chart: Chart,
        spans: Weights,
        terminals: Weights,
        root: Weights,
        head: Weights,
        left: Weights,
        right: Weights,
    ) -> Totals:
        n, a, (words, inside) = self.width, len(root), self._start(chart, spans, terminals)
        starting, ending = (chart.new(name, n, len(left), n) for name in ("starting", "ending"))
        below, symbols = words, slice(a, None)
        for w in range(1, n):
            i = np.arange(n - w)
            starting[: n - w, :, w - 1] = (below[: n - w, None] * left[:, symbols]).sum(2)
            ending[w:, :, n - w] = (below[1:, None] * right[:, symbols]).sum(2)
            ranks = (starting[: n - w, :, :w] * ending[w:, :, n - w :]).sum(2)
            inside[: n - w, w] = (ranks[:, None] * head).sum(2) * spans[i, i + w, :a]
            below, symbols = inside[: n - w, w], slice(a)
        return chart.by_length((inside[0] * root).sum(1), first=1)
