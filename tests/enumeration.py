"""Each CRF family by brute force: every structure is listed straight from its definition."""

import itertools
import math
from functools import cache

import numpy as np
import torch
from pyro.ops.provenance import extract_provenance

from pyro_nlp.distributions import (
    CTC,
    PCFG,
    AlignmentCRF,
    Automaton,
    AutomatonCRF,
    DependencyCRF,
    LinearChainCRF,
    RecurrenceCRF,
    SemiMarkovCRF,
    SiblingDependencyCRF,
    TreeCRF,
)
from pyro_nlp.distributions._checks import as_scores


class Family:
    """``uses(n)`` yields, for each structure over n tokens, the (table, cell) of each part."""

    indicators = False

    def __repr__(self):
        return self.name

    def width(self, tables):
        return tables[0].size(1)

    @cache  # noqa: B019
    def listing(self, n, width):
        """Values [K, ...], and for each table how often they use each cell, [K, ...]."""
        structures = list(self.uses(n))
        arrays = [np.zeros((len(structures), *shape)) for shape in self.shapes(width)]
        for k, parts in enumerate(structures):
            for table, cell in parts:
                arrays[table][(k, *cell)] += 1
        counts = [torch.tensor(array) for array in arrays]
        return counts[0] if self.indicators else counts[0].argmax(-1), counts

    def scores(self, width, *batch, scale=1.0, dtype=torch.float64):
        return [scale * torch.randn(*batch, *shape, dtype=dtype) for shape in self.shapes(width)]

    def rows(self, tables, lengths):
        """For each row: every well-formed value, its score and its parts in the first table."""
        width = self.width(tables)
        for b, n in enumerate(lengths.tolist()):
            values, counts = self.listing(n, width)
            totals = 0.0
            for table, count in zip(tables, counts, strict=True):
                table = table.double().expand(len(lengths), *count.shape[1:])[b]
                totals = totals + (count * table.where(count > 0, 0.0)).flatten(1).sum(1)
            yield values, totals, counts[0]

    def exact(self, tables, lengths):
        """log Z, marginals and entropy, for rows that allow something."""
        found = []
        for _, totals, parts in self.rows(tables, lengths):
            allowed = totals > -math.inf
            log_p = totals[allowed].log_softmax(0)
            marginals = torch.tensordot(log_p.exp(), parts[allowed], 1)
            found.append([totals[allowed].logsumexp(0), marginals, -(log_p.exp() * log_p).sum()])
        return [torch.stack(column) for column in zip(*found, strict=True)]

    def padding(self, lengths, width):
        """The cells of the first table that no structure uses."""
        return torch.stack([self.listing(n, width)[1][0].sum(0) == 0 for n in lengths.tolist()])


class Chain(Family):
    def __init__(self, name, size, stepwise):
        self.name, self.size, self.stepwise = name, size, stepwise

    def shapes(self, width):
        steps = max(width - 1, 1) if self.stepwise else 1
        return (width, self.size), (steps, self.size, self.size), (self.size,), (self.size,)

    def build(self, tables, lengths=None, **options):
        emissions, steps, start, end = tables
        options |= {"start": start, "end": end, "by_step": True}
        return LinearChainCRF(emissions, steps, lengths, **options)

    def uses(self, n):
        for y in itertools.product(range(self.size), repeat=n):
            pairs = [(1, (t * self.stepwise, y[t], y[t + 1])) for t in range(n - 1)]
            yield [*((0, cell) for cell in enumerate(y)), *pairs, (2, y[:1]), (3, y[-1:])]


class SemiMarkov(Family):
    indicators = True

    def __init__(self, name, longest, size):
        self.name, self.longest, self.size = name, longest, size

    def shapes(self, width):
        return (width, self.longest, self.size), (self.size, self.size), *[(self.size,)] * 2

    def build(self, tables, lengths=None, **options):
        return SemiMarkovCRF(*tables[:2], lengths, start=tables[2], end=tables[3], **options)

    def uses(self, n, start=0, before=None):
        if start == n:
            yield [(3, (before,))]
        for extra, label in itertools.product(
            range(min(self.longest, n - start)), range(self.size)
        ):
            step = [(2, (label,)) if before is None else (1, (before, label))]
            for rest in self.uses(n, start + extra + 1, label):
                yield [(0, (start, extra, label)), *step, *rest]


class Tree(Family):
    indicators = True

    def __init__(self, name, size):
        self.name, self.size = name, size

    def shapes(self, width):
        return ((width, width, self.size),)

    def build(self, tables, lengths=None, **options):
        return TreeCRF(*tables, lengths, **options)

    def uses(self, n, start=0):
        below = [[]] if n == 1 else []
        for k in range(1, n):
            pairs = itertools.product(self.uses(k, start), self.uses(n - k, start + k))
            below += [left + right for left, right in pairs]
        for label, rest in itertools.product(range(self.size), below):
            yield [(0, (start, start + n - 1, label)), *rest]


class Dependency(Family):
    def __init__(self, name, projective, single_root):
        self.name, self.options = name, {"projective": projective, "single_root": single_root}

    def shapes(self, width):
        return ((width, width + 1),)

    def build(self, tables, lengths=None, **options):
        return DependencyCRF(*tables, lengths, **self.options, **options)

    def uses(self, n):
        for heads in itertools.product(range(n + 1), repeat=n):
            above = {0: {0}}
            for word in range(1, n + 1):
                path = [word]
                while path[-1] and len(path) <= n:
                    path.append(heads[path[-1] - 1])
                above[word] = set(path)
            gaps = any(
                head not in above[between]
                for word, head in enumerate(heads, 1)
                for between in range(min(word, head) + 1, max(word, head))
            )
            tree = all(0 in path for path in above.values())
            roots = heads.count(0) == 1 or not self.options["single_root"]
            if tree and roots and not (gaps and self.options["projective"]):
                yield [(0, cell) for cell in enumerate(heads)]


def children(heads, head, side):
    """On the left (0) or the right (1), nearest first, counted from 0."""
    found = [word for word, own in enumerate(heads) if own == head and (word >= head) == side]
    return found if side else found[::-1]


class Siblings(Dependency):
    def shapes(self, width):
        return (width, width + 1), (width, width + 1, width)

    def build(self, tables, lengths=None, **options):
        root = self.options["single_root"]
        return SiblingDependencyCRF(*tables, lengths, single_root=root, **options)

    def uses(self, n):
        for arcs in super().uses(n):
            heads, pairs = [head for _, (_, head) in arcs], []
            for head, side in itertools.product(range(n + 1), range(2)):
                for inner, word in itertools.pairwise(children(heads, head, side)):
                    pairs.append((1, (word, head, inner)))
            yield arcs + pairs


class Valence(RecurrenceCRF):
    axes = {"arcs": "N, N+1", "go": "N, 2, 2", "stop": "N, 2, 2"}

    @staticmethod
    def recurrence(chart, arcs, go, stop):
        n = len(arcs)
        arc, half, done = (chart.new(name, 2, n, n) for name in ("arc", "half", "done"))
        for side, head, end in itertools.product(range(2), range(n), range(n)):
            step = 2 * side - 1
            near = np.arange(head, end, step)
            ready = half[side, head, near] * go[head, side, np.minimum(abs(near - head), 1)]
            below = (ready * done[1 - side, end, near + step]).sum()
            arc[side, head, end] = arcs[end, head + 1] * below
            grown = (arc[side, head, near + step] * done[side, near + step, end]).sum()
            half[side, head, end] = 1 if end == head else grown
            done[side, head, end] = half[side, head, end] * stop[head, side, int(end != head)]
        return {
            m: (arcs[:m, 0] * done[0, :m, 0] * done[1, :m, m - 1]).sum() for m in range(1, n + 1)
        }


class Written(Dependency):
    indicators = True

    def shapes(self, width):
        return (width, width + 1), (width, 2, 2), (width, 2, 2)

    def build(self, tables, lengths=None, **options):
        return Valence(*tables, lengths, **options)

    def uses(self, n):
        for parts in super().uses(n):
            heads = [head for _, (_, head) in parts]
            for word, side in itertools.product(range(n), range(2)):
                count = len(children(heads, word + 1, side))
                parts += [(1, (word, side, min(i, 1))) for i in range(count)]
                parts.append((2, (word, side, min(count, 1))))
            yield parts


class Alignment(Family):
    """n tokens are aligned with 1 + n // 2 others."""

    indicators, name = True, "alignment"

    def width(self, tables):
        return tables[0].size(1) - 1

    def shapes(self, width):
        return ((width + 1, width // 2 + 2, 3),)

    def build(self, tables, lengths=None, **options):
        return AlignmentCRF(
            *tables, lengths, None if lengths is None else 1 + lengths // 2, **options
        )

    def uses(self, i, j=None):
        j = 1 + i // 2 if j is None else j
        if i == j == 0:
            yield []
        for kind, (a, b) in enumerate([(i - 1, j - 1), (i - 1, j), (i, j - 1)]):
            for rest in self.uses(a, b) if min(a, b) >= 0 else ():
                yield [*rest, (0, (i, j, kind))]


class Spelling(Family):
    """The blank is 1. Four frames or more spell a repeat, three two labels, and fewer one."""

    name = "ctc"

    def shapes(self, width):
        return ((width, 3),)

    def build(self, tables, lengths=None, **options):
        n = torch.tensor(tables[0].size(-2)) if lengths is None else lengths
        labels = torch.stack([2 + 0 * n, 2 * (n > 3)], -1)
        return CTC(*tables, labels, lengths, 1 + (n > 2), blank=1, **options)

    def uses(self, n):
        for y in itertools.product(range(3), repeat=n):
            spelt = [symbol for symbol, _ in itertools.groupby(y) if symbol != 1]
            if spelt == ([2, 2] if n > 3 else [2, 0] if n > 2 else [2]):
                yield [(0, cell) for cell in enumerate(y)]


class Accepted(Family):
    """Sequences with an even number of 2s, and no 0 after the first. 1 and 3 act alike."""

    moves = [[0, 0, 1, 0], [-1, 1, 2, 1], [-1, 2, 1, 2]]

    def __init__(self, name, size, transitions):
        self.name, self.size, self.transitions = name, size, transitions
        self.automaton = Automaton([row[:size] for row in self.moves], [True, False, True])

    def shapes(self, width):
        return ((width, self.size), (self.size, self.size))[: 1 + self.transitions]

    def build(self, tables, lengths=None, **options):
        return AutomatonCRF(tables[0], self.automaton, *tables[1:], lengths=lengths, **options)

    def uses(self, n):
        for y in itertools.product(range(self.size), repeat=n):
            if y.count(2) % 2 == 0 and 0 not in y[[*y, 2].index(2) :]:
                pairs = [(1, pair) for pair in itertools.pairwise(y)]
                yield [(0, cell) for cell in enumerate(y)] + pairs * self.transitions


class Grammar(Family):
    """Over n + 1 words, as one has no tree. The first table, 0 in a new PCFG, is planted."""

    indicators = True

    def __init__(self, name, phrases, words):
        self.name, self.phrases, self.words = name, phrases, words

    def width(self, tables):
        return tables[0].size(1) - 1

    def shapes(self, width):
        n, size = width + 1, self.phrases + self.words
        return (n, n, size), (n, self.words), (self.phrases, size, size), (self.phrases,)

    def build(self, tables, lengths=None, **options):
        grammar = PCFG(*tables[1:], None if lengths is None else lengths + 1, **options)
        return self.planted(grammar, tables[0])

    def planted(self, grammar, spans):
        spans, origin = extract_provenance(as_scores("spans", spans))
        spans = spans if 0 in spans.stride() else spans.where(grammar._usable(0), 0.0)
        shape = torch.broadcast_shapes(grammar.batch_shape, spans.shape[:-3])
        tables, grammar = (spans, *grammar._scores.tables[1:]), grammar.expand(shape)
        grammar._scores = grammar._scores._replace(tables=tables, shape=shape)
        grammar._provenance |= origin
        return grammar

    def uses(self, n):
        for top, parts in self.trees(0, n):
            yield [*parts, (3, (top,))]

    def trees(self, i, j):
        for t in range(self.words * (i == j)):
            yield self.phrases + t, [(0, (i, i, self.phrases + t)), (1, (i, t))]
        for k, a in itertools.product(range(i, j), range(self.phrases)):
            for (b, left), (c, right) in itertools.product(self.trees(i, k), self.trees(k + 1, j)):
                yield a, [(0, (i, j, a)), (2, (a, b, c)), *left, *right]


FAMILIES = [
    Chain("chain", 3, False),
    Chain("stepwise-chain", 2, True),
    SemiMarkov("semi-markov", 3, 2),
    Tree("tree", 2),
    Tree("unlabelled-tree", 1),
    Dependency("projective", True, True),
    Dependency("projective-forest", True, False),
    Dependency("non-projective", False, True),
    Dependency("non-projective-forest", False, False),
    Siblings("siblings", True, True),
    Alignment(),
    Spelling(),
    Accepted("automaton", 4, False),
    Accepted("automaton-chain", 3, True),
    Grammar("grammar", 2, 1),
    Written("recurrence", True, True),
]
BY_NAME = {family.name: family for family in FAMILIES}


def gradients(result, tables, weights=None, **options):
    total = (result if weights is None else result * weights).sum()
    return torch.autograd.grad(total, tables, retain_graph=True, materialize_grads=True, **options)
