"""A model and a guide under each of Pyro's idioms, with their terms written out beside them.

A latent y is one of two structures in each row; -inf forbids all the others. Every row has the same
odds, so the mean of an estimator is a sum over a few cases in which all rows draw alike.
"""

import itertools
import math
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache

import pyro
import pyro.distributions as dist
import torch
from enumeration import BY_NAME, Chain, Family
from pyro import poutine

from pyro_nlp.distributions import HiddenMarkov, LowRankChainCRF, PairwiseCRF

ROWS, WIDTH = 2, 3


class Category(Family):
    indicators, name = True, "category"

    def shapes(self, width):
        return ((3,),)

    def uses(self, n):
        return ([(0, (k,))] for k in range(3))

    def build(self, tables, lengths, enumerable):
        return dist.OneHotCategorical(logits=tables[0])


class LowRank(Chain):
    def build(self, tables, lengths, enumerable):
        emissions, steps, start, end = tables
        factors = steps[:, 0], torch.eye(self.size).double().log()
        return LowRankChainCRF(emissions, *factors, lengths, start=start, end=end, enumerable=True)


class Graph(Family):
    name = "graph"

    def shapes(self, width):
        return (width, 2), (width, width, 2, 2)

    def uses(self, n):
        for y in itertools.product(range(2), repeat=n):
            pairs = [(1, (i, j, y[i], y[j])) for i, j in itertools.combinations(range(n), 2)]
            yield [(0, cell) for cell in enumerate(y)] + pairs

    def build(self, tables, lengths, enumerable):
        return PairwiseCRF(*tables, lengths)


class Readings(Family):
    """Both states give the same words, whose probabilities are thus a product."""

    name = "hidden-markov"

    def shapes(self, width):
        return ((width, 2),)

    def uses(self, n):
        return ([(0, cell) for cell in enumerate(y)] for y in itertools.product(range(2), repeat=n))

    def build(self, tables, lengths, enumerable):
        real = torch.arange(WIDTH)[:, None] < lengths[:, None, None]
        words = dist.Categorical(logits=tables[0].where(real, 0.0)[..., None, :])
        states = torch.zeros(2).double(), torch.eye(2).double()
        return HiddenMarkov(*states, words, lengths, by_step=True)


CRFS = "chain semi-markov tree projective non-projective siblings alignment ctc grammar recurrence"
FAMILIES = [BY_NAME[name] for name in CRFS.split()]
FAMILIES += [Category(), LowRank("low-rank", 2, False), Graph(), Readings()]
IDIOMS = {  # and how many times each row counts
    "plain": [1, 1],
    "mask": [0, 1],
    "scale": [3, 3],
    "scales by row": [0.5, 2],
    "tempered": [1, 1],
    "subsample": [5, 5],
    "nested plates": [1, 1],
    "particles": [ROWS, ROWS],
    "global latent": [1, 1],
    "two latents": [1, 1],
    "forbidden": [1, 1],
    "ragged": [1, 1],
}


@cache
def two_structures(family, n):
    """Their values, the uses of each table's cells, and a cell that only the first has. No third
    structure is made of their cells."""
    values, counts = family.listing(n, WIDTH)
    parts = counts[0].flatten(1) > 0
    for pair in map(list, itertools.combinations(range(len(parts)), 2)):
        own = parts[pair[0]] & ~parts[pair[1]]
        if own.any() and (parts <= parts[pair].any(0)).all(1).sum() == 2:
            cell = torch.eye(len(own)).double()[own.long().argmax()].view(counts[0].shape[1:])
            return values[pair], [count[pair] for count in counts], cell
    raise AssertionError(f"{family} has no such two")


class Case:
    """Its tables have the axes [y, other, row]. The other latent is global, or is one a row."""

    def __init__(self, family, idiom):
        self.family, self.idiom = family, idiom
        self.weights = torch.tensor(IDIOMS[idiom]).double()
        self.nesting = 1 + (idiom in ("nested plates", "particles"))
        self.has_other = idiom in ("global latent", "two latents")
        self.lengths = torch.tensor([WIDTH, WIDTH - (idiom == "ragged")])
        values, counts, cells = zip(
            *(two_structures(family, int(n)) for n in self.lengths), strict=True
        )
        self.values, self.cell = torch.stack(values, 1), torch.stack(cells)
        self.counts = [torch.stack(own, 1) for own in zip(*counts, strict=True)]
        self.prior, self.posterior = self._tables(-0.4), self._tables(0.9)
        self.numbers = torch.tensor([0.7, -0.5, 0.3, 0.8]).double().requires_grad_()
        self.parameters = [*self.prior, *self.posterior, self.numbers]
        self.x = torch.randn(1 + (idiom == "nested plates"), ROWS).double()

    def _scores(self, tables):
        """Of the two structures, [y, row]."""
        terms = (count * table for count, table in zip(self.counts, tables, strict=True))
        return sum(x.flatten(2).sum(2) for x in terms)

    def _by_row(self, numbers):
        return numbers.view(*numbers.shape, *[1] * (self.cell.dim() - 1))

    def _tables(self, log_odds):
        tables = self.family.scores(WIDTH, ROWS)
        tables[0] += self.cell * self._by_row(log_odds + self._scores(tables).diff(dim=0)[0])
        return [table.requires_grad_() for table in tables]

    def law(self, tables, tilt=None):
        """:param tilt: added to the score of each row's first structure."""
        forbids = self.idiom == "forbidden" and tables is self.prior
        first = tables[0] if tilt is None else tables[0] + self.cell * self._by_row(tilt)
        first = first.where(self.counts[0][: 2 - forbids].sum(0) > 0, -math.inf)
        return self.family.build([first, *tables[1:]], self.lengths, enumerable=True)

    def sign(self, y):
        """1 for the first structure and -1 for the second, from tags or from parts."""
        if not y.is_floating_point():
            y = y[..., None] == torch.arange(self.cell.size(-1))
        return 2 * (y * self.cell).flatten(1 - self.cell.dim()).sum(-1) - 1

    @contextmanager
    def rows(self):
        idiom, size = self.idiom, ROWS * (5 if self.idiom == "subsample" else 1)
        with ExitStack() as stack:
            stack.enter_context(pyro.plate("rows", size, subsample=torch.arange(ROWS), dim=-1))
            if idiom == "particles":
                stack.enter_context(pyro.plate("particles", ROWS, dim=-2))
            if idiom == "mask":
                stack.enter_context(poutine.mask(mask=self.weights > 0))
            if idiom.startswith("scale"):
                stack.enter_context(poutine.scale(scale=3.0 if idiom == "scale" else self.weights))
            yield

    def readings(self):
        if self.idiom == "nested plates":
            return pyro.plate("readings", 2, dim=-2)
        return poutine.scale(scale=0.5) if self.idiom == "tempered" else nullcontext()

    def _reading(self, sign, other):
        return dist.Normal(self.numbers[0] * sign + self.numbers[1] * other, 1.0)

    def model(self, observed):
        other = 0.0
        if self.idiom == "global latent":
            other = pyro.sample("other", dist.Bernoulli(logits=self.numbers[2]))
        with self.rows():
            sign = self.sign(pyro.sample("y", self.law(self.prior), obs=observed))
            if self.idiom == "two latents":
                other = pyro.sample("other", dist.Bernoulli(logits=self.numbers[2] * sign))
            with self.readings():
                pyro.sample("x", self._reading(sign, other), obs=self.x.squeeze(0))

    def guide(self, _):
        """It has the two latents in the other order."""
        if self.idiom == "global latent":
            pyro.sample("other", dist.Bernoulli(logits=self.numbers[3]))
        with self.rows():
            if self.idiom == "two latents":
                pyro.sample("other", dist.Bernoulli(logits=self.numbers[3]))
            pyro.sample("y", self.law(self.posterior))

    def tables(self):
        """log p and log q of the latents, and the log-likelihood."""
        sign = torch.tensor([1.0, -1.0]).double()[:, None, None]
        other = torch.arange(1.0 + self.has_other).double()[:, None]
        p, q = (self._scores(x)[:, None].log_softmax(0) for x in (self.prior, self.posterior))
        if self.idiom == "forbidden":
            p = torch.tensor([0.0, -math.inf]).double()[:, None, None].expand_as(p)
        if self.has_other:
            logits = self.numbers[2] * (sign if self.idiom == "two latents" else 1)
            p = p + dist.Bernoulli(logits=logits).log_prob(other)
            q = q + dist.Bernoulli(logits=self.numbers[3]).log_prob(other)
        fit = self._reading(sign, other).log_prob(self.x[:, None, None]).sum(0)
        return p, q, fit * (0.5 if self.idiom == "tempered" else 1)

    def joined(self):
        """Those tables as [outcomes, examples], with each example's weight. A global latent makes
        one example of the whole batch."""
        p, q, fit = self.tables()
        if self.idiom != "global latent":
            return *(x.flatten(0, 1) for x in (p, q, fit)), self.weights
        once = [x.logsumexp(0)[:, 0] for x in (p, q)] + [0]  # Each row's table has its term.
        both = (
            x[:, None, :, 0] + x[None, :, :, 1] - y for x, y in zip((p, q, fit), once, strict=True)
        )
        return *(x.reshape(-1, 1) for x in both), torch.ones(1)
