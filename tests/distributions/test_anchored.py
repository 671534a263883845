"""The grammar's CRF and the CRF over labelled spans, against enumeration."""

import itertools
import math

import pytest
import torch
from draws import assert_frequencies
from torch.testing import assert_close

from pyro_nlp.distributions.anchored import AnchoredCRF, Grammar, cell
from pyro_nlp.distributions.spans import SpanCRF

# Phrases 0 and 1, tags 2 and 3. Phrase 1 never covers one word.
BINARY = [(0, 0, 1), (0, 2, 0), (0, 1, 3), (1, 2, 3), (1, 3, 1), (1, 0, 2), (0, 3, 2)]
UNARY = [(0, 0), (1, 1), (0, 1), (0, 1), (2, 2), (3, 3), (0, 2)]
GRAMMAR, LENGTHS, CELLS = Grammar(2, 2, BINARY, UNARY), [4, 1, 3], 10


def derivations(tables, i, k):
    """(top symbol, {cell: 1 + unary rule}, score) for all that covers words i to k."""
    words, spans, splits, tops, unaries, _ = tables
    c = cell(i, k)
    bottoms = [(2 + tag, {}, words[i, tag]) for tag in range(2) if i == k]
    for j in range(i + 1, k + 1):
        sides = derivations(tables, i, j - 1), derivations(tables, j, k)
        for (b, left, x), (d, right, y) in itertools.product(*sides):
            bottoms += [
                (rule[0], left | right, x + y + spans[c, rule[0]] + splits[j, r])
                for r, rule in enumerate(GRAMMAR.binary)
                if rule[1:] == (b, d)
            ]
    return [
        (top, chart | {c: u + 1}, score + unaries[u] + tops[c, top % 2] * (top != bottom))
        for (symbol, chart, score), (u, (top, bottom)) in itertools.product(
            bottoms, enumerate(UNARY)
        )
        if bottom == symbol
    ]


def listed(charts, scores):
    values = [[chart.get(c, 0) for c in range(CELLS)] for chart in charts]
    return torch.tensor(values), torch.stack(scores)


def anchored(scale=1.0):
    shapes = (4, 2), (CELLS, 2), (4, len(BINARY)), (CELLS, 2), (len(UNARY),), (4,)
    tables = [(scale * torch.randn(3, *s, dtype=torch.float64)).requires_grad_() for s in shapes]
    rows = []
    for row, n in enumerate(LENGTHS):
        own = [table[row] for table in tables]
        found = derivations(own, 0, n - 1)
        rows.append(listed([x[1] for x in found], [x[2] + own[5][x[0]] for x in found]))
    return AnchoredCRF(GRAMMAR, tables, torch.tensor(LENGTHS)), tables, rows


def spans(scale=1.0, labels=2):
    """Each set of spans that holds the whole and has no two that cross, with any labels."""
    table = (scale * torch.randn(3, CELLS, labels, dtype=torch.float64)).requires_grad_()
    rows = []
    for row, n in enumerate(LENGTHS):
        places, charts = [(i, k) for k in range(n) for i in range(k + 1)], []
        for marks in itertools.product([0, 1], repeat=len(places)):
            used = list(itertools.compress(places, marks))
            if (0, n - 1) in used and not any(a < c <= b < d for a, b in used for c, d in used):
                named = itertools.product(range(1, labels + 1), repeat=len(used))
                charts += [dict(zip((cell(*s) for s in used), x, strict=True)) for x in named]
        values = torch.tensor([[chart.get(c, 0) for c in range(CELLS)] for chart in charts])
        marks = torch.nn.functional.one_hot(values, labels + 1)[..., 1:]
        rows.append((values, (marks * table[row]).sum((1, 2))))
    return SpanCRF(table, torch.tensor(LENGTHS)), [table], rows


@pytest.mark.parametrize("scale", [1.0, 30.0])
@pytest.mark.parametrize("make", [anchored, spans])
def test_partition_gradient_mode_and_log_prob(make, scale):
    crf, tables, rows = make(scale)
    expected, weights = torch.stack([scores.logsumexp(0) for _, scores in rows]), torch.randn(3)
    assert_close(crf.log_partition, expected)
    sides = (
        torch.autograd.grad((x * weights).sum(), tables) for x in (crf.log_partition, expected)
    )
    assert_close(*sides)
    assert torch.equal(crf.mode, torch.stack([values[scores.argmax()] for values, scores in rows]))
    picks = [torch.randint(len(values), (20,)) for values, _ in rows]
    value = torch.stack([values[i] for (values, _), i in zip(rows, picks, strict=True)], 1)
    logs = [scores.log_softmax(0)[i] for (_, scores), i in zip(rows, picks, strict=True)]
    assert_close(crf.log_prob(value), torch.stack(logs, 1))


@pytest.mark.parametrize("make", [anchored, lambda: spans(labels=1)])
def test_samples_have_the_right_frequencies_and_nothing_else_has_mass(make):
    crf, _, rows = make()
    drawn = crf.expand([2, 3]).sample([1000]).flatten(0, 1)
    for row, (values, scores) in enumerate(rows):
        assert_frequencies((drawn[:, row, None] == values).all(-1).sum(0), 2000, scores.softmax(0))
    spoiled = drawn[:300].scatter(
        -1, torch.randint(CELLS, (300, 3, 1)), torch.randint(2, (300, 3, 1))
    )
    valid = (spoiled[:, 0, None] == rows[0][0]).all(-1).any(-1)
    assert 0 < valid.sum() < 300 and torch.equal(crf.log_prob(spoiled)[:, 0] > -math.inf, valid)


def test_marginals_of_the_best_trees_parts():
    crf, _, rows = anchored()
    expected = [
        scores.softmax(0) @ (values[:, c, None] == torch.arange(1, len(UNARY) + 1)).double()
        for (values, scores), best in zip(rows, crf.mode, strict=True)
        for c in best.nonzero()[:, 0]
    ]
    assert_close(crf.unary_marginals(crf.mode > 0), torch.stack(expected))
    crf, _, rows = spans()
    for (values, scores), best, found in zip(
        rows, crf.mode, crf.marginals_of(crf.mode), strict=True
    ):
        assert_close(found, scores.softmax(0) @ ((values == best) & (best > 0)).double())


def textbook(tables, n, total):
    """CKY on scores, one rule at a time. ``total`` is logsumexp or amax."""
    words, spans, splits, tops, unaries, root = tables
    (parent, left, right), (top, bottom) = (torch.tensor(x).T for x in (GRAMMAR.binary, UNARY))
    chart, nothing = {}, torch.full((2,), -1e9).double()

    def by_symbol(scores, symbols):
        return total(scores.where(symbols == torch.arange(4)[:, None], -1e9), -1)

    for k in range(n):
        for i in range(k, -1, -1):
            c, below = cell(i, k), torch.cat([nothing, words[i]])
            if i < k:
                found = [
                    splits[j] + chart[i, j - 1][left] + chart[j, k][right]
                    for j in range(i + 1, k + 1)
                ]
                below = by_symbol(total(torch.stack(found), 0) + spans[c, parent], parent)
            chart[i, k] = by_symbol(
                below[bottom] + unaries + tops[c, top % 2] * (top != bottom), top
            )
    return total(chart[0, n - 1] + root, 0)


def long_tables(n, scale):
    cells = cell(0, n)
    shapes = (n, 2), (cells, 2), (n, len(BINARY)), (cells, 2), (len(UNARY),), (4,)
    return [scale * torch.randn(1, *shape, dtype=torch.float64) for shape in shapes]


@pytest.mark.parametrize("scale", [1.0, 30.0])
@pytest.mark.parametrize("n", [5, 10, 16, 27])
def test_sentences_too_long_to_list_agree_with_textbook_cky(n, scale):
    """They fill several bands and tiles of the kernels, and some of their spans are barred."""
    tables = long_tables(n, scale)
    for k in range(2, n):
        tables[1][0, cell(torch.randint(1, k, ()), k)] = -math.inf
    crf = AnchoredCRF(GRAMMAR, [t.requires_grad_() for t in tables], torch.tensor([n]))
    own = [table[0].clamp(min=-1e9) for table in tables]
    found, expected = crf.log_partition[0], textbook(own, n, torch.logsumexp)
    assert_close(found, expected)
    gradients = torch.autograd.grad(expected, tables)
    assert_close(torch.autograd.grad(found, tables), gradients)
    assert_close(crf.log_prob(crf.mode)[0] + found, textbook(own, n, torch.amax))
    marginals = crf.unary_marginals(torch.ones(1, cell(0, n), dtype=torch.bool))
    assert_close(marginals.sum(0), gradients[4][0])


@pytest.mark.parametrize("bad", [math.nan, math.inf])
@pytest.mark.parametrize("table", [0, 1, 2])
def test_a_score_that_is_no_number_is_refused(table, bad):
    tables = long_tables(13, 1.0)
    tables[table][0, 7] = bad
    crf = AnchoredCRF(GRAMMAR, tables, torch.tensor([13]))
    assert crf.log_partition.isnan()
    with pytest.raises(ValueError, match="NaN"):
        crf.sample()
    with pytest.raises(ValueError, match="NaN"):
        _ = crf.mode


def test_a_flat_tree_counts_once():
    """Of three words, with one label: 2^3 choices for the words, and 3 for a pair."""
    crf = SpanCRF(torch.zeros(1, 6, 1), torch.tensor([3]))
    assert crf.log_partition.exp().item() == pytest.approx(24)


def test_the_hinge_is_the_worst_violation():
    crf, (table,), rows = spans(scale=2.0)
    gold = torch.stack([values[torch.randint(len(values), ())] for values, _ in rows])
    pairs = [(i, k) for k in range(4) for i in range(k + 1)]
    expected = []
    for (values, scores), own in zip(rows, gold, strict=True):
        # A span of gold's with no label costs 1 if some binarisation of the rival has it. Take
        # the costliest by trying every binary tree.
        n = pairs[int(values[0].nonzero().max())][1] + 1
        binary = [
            torch.tensor([pair in tree for pair in pairs])
            for tree in itertools.combinations(pairs[: cell(0, n)], 2 * n - 1)
            if not any(a < c <= b < d for a, b in tree for c, d in tree)
        ]
        costs = [((values != own) & t).sum(-1) - 1e9 * ((values > 0) & ~t).any(-1) for t in binary]
        worst = (scores + torch.stack(costs).amax(0)).max()
        expected.append(worst - scores[(values == own).all(-1)][0])
    found, expected = crf.hinge(gold), torch.stack(expected)
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(x.sum(), table) for x in (found, expected)))
