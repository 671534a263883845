"""Writing a recurrence. The common tests run one, with valence, against enumeration."""

import itertools
import math

import numpy as np
import pytest
import torch
from enumeration import gradients
from torch.testing import assert_close

from pyro_nlp.distributions import AlignmentCRF, LinearChainCRF, RecurrenceCRF, TreeCRF


def written(recurrence, values=(), **axes):
    members = {"axes": axes, "values": values, "recurrence": staticmethod(recurrence)}
    return type("Mine", (RecurrenceCRF,), members)


def edits(chart, swap, drop, add):
    """Written from the end backwards, so that each cell is read before it is assigned."""
    best = chart.new("best", len(drop) + 1, len(add) + 1)
    cells = list(itertools.product(*map(range, best.shape)))
    for i, j in reversed(cells):
        ways = [best[i - 1, j] * drop[i - 1, j]] if i else []
        ways += [best[i, j - 1] * add[j - 1]] if j else []
        ways += [best[i - 1, j - 1] * swap[i - 1, j - 1]] if i and j else []
        best[i, j] = sum(ways) if ways else 1
    return {cell: best[cell] for cell in cells}


def test_two_lengths_and_values_from_two_tables(backend):
    kind = written(edits, ("drop", "swap"), swap="N, M", drop="N, M+1", add="M")
    tables = [torch.randn(s).double().requires_grad_() for s in ((4, 3, 2), (3, 3), (2,))]
    swap, drop, add = tables
    steps = torch.zeros(4, 4, 3, 3).double()
    steps[:, 1:, 1:, 0], steps[:, 1:, :, 1], steps[:, :, 1:, 2] = swap, drop, add
    lengths = torch.tensor([3, 1, 2, 0]), torch.tensor([2, 2, 1, 2])
    dirty = swap.where((torch.arange(2) < lengths[1][:, None])[:, None], math.nan)
    ours = kind(dirty, drop, add=add, lengths=lengths, backend=backend)
    theirs = AlignmentCRF(steps, *lengths)
    found, expected = ((x.log_partition, x.entropy(), x.top_k(5)[1]) for x in (ours, theirs))
    assert_close(found, expected)
    assert_close(gradients(found[0], tables), gradients(expected[0], tables))
    assert_close(ours.split(ours.mode)["drop"], theirs.mode[:, 1:, :, 1])
    assert_close(ours.counts["add"], theirs.marginals[:, :, 1:, 2].sum(1))
    drawn = ours.sample_without_replacement(30)[1]
    assert_close(drawn.sort(0, descending=True).values, theirs.top_k(30)[1])


def test_whole_arrays_at_a_time_and_a_table_that_is_used_again(backend):
    def tagging(chart, emissions, transitions):
        sums = [emissions[0]]
        for weights in list(emissions)[1:]:
            sums.append((sums[-1][:, None] * transitions).sum(0) * weights)
        return {n + 1: own.sum() for n, own in enumerate(sums)}

    given = torch.randn(2, 5, 3), torch.randn(3, 3), torch.tensor([5, 3])
    ours = written(tagging, emissions="N, C", transitions="C, C")(*given, backend=backend)
    theirs = LinearChainCRF(*given)
    assert_close(ours.log_prob(ours.mode), theirs.log_prob(theirs.mode))
    assert_close(ours.counts["transitions"], theirs.edge_marginals.sum(1))


def test_uneven_indices_many_factors_and_sums_over_two_axes(backend):
    def bracketing(chart, spans, a, b, c, d):
        n = len(spans)
        inside = chart.new("inside", n, n)
        for i, j in itertools.combinations_with_replacement(range(n), 2):
            k = np.random.default_rng(0).permutation(np.arange(i, j))[:, None]
            below = inside[i, k] * inside[k + 1, j] * spans[i, j] * a[0] * b[0] * c[0] * d[0]
            inside[i, j] = below.sum() if i < j else spans[i, i].sum()
        return inside[0, n - 1]

    kind = written(bracketing, spans="N, N, C", a="1", b="1", c="1", d="1")
    spans, others = torch.randn(6, 6, 2).double(), torch.randn(4, 1).double()
    ours, theirs = kind(spans, *others, backend=backend), TreeCRF(spans)
    assert_close(ours.log_partition, theirs.log_partition + 5 * others.sum())
    assert_close([ours.marginals, *ours.top_k(4)], [theirs.marginals, *theirs.top_k(4)])


def test_structures_that_contain_each_other(backend):
    kind = written(lambda chart, x: math.prod(1 + item for item in x) + 0 * x[0], x="N")
    logits = torch.randn(3).double()
    subsets = kind(logits, backend=backend, enumerable=True)
    for values in subsets.enumerate_support(), subsets.sample_without_replacement(8)[0]:
        expected = torch.distributions.Bernoulli(logits=logits).log_prob(values).sum(1)
        assert_close(subsets.log_prob(values), expected)
        assert len(values.unique(dim=0)) == len(values) == 8


def test_a_deep_derivation_and_the_first_call_under_vmap():
    def line(chart, x):
        sums = chart.new("sums", 3000)
        sums[0], sums[1:] = x.sum(), sums[:2999]
        return sums[2999]

    kind, scores = written(line, x="N"), torch.randn(2, 4)
    state = torch.get_rng_state()
    assert torch.equal(torch.vmap(lambda x: kind(x).mode)(scores).argmax(1), scores.argmax(1))
    assert torch.equal(state, torch.get_rng_state())


def test_tables_come_by_name_and_may_be_empty(backend):
    def recurrence(chart, steps, first):
        return first[torch.arange(len(first))].sum() * (1 + steps.sum())

    crf = written(recurrence, first="N", steps="N-1")(
        torch.zeros(1), torch.zeros(0), backend=backend
    )
    assert crf.log_prob(crf.mode) == 0 and crf.counts["steps"].shape == (0,)


def assigning(*pairs):
    def recurrence(chart, x):
        own = chart.new("own", 3)
        for index, value in pairs:
            own[index] = value(own, x)
        return own[0]

    return recurrence


@pytest.mark.parametrize(
    "recurrence, message",
    [
        (assigning((0, lambda own, x: own[1] * x[0])), r"own\[0\] reads own\[1\], which is never"),
        (assigning(), r"a goal reads own\[0\]"),
        (
            assigning((0, lambda own, x: own[2]), (2, lambda own, x: own[0] + x[0])),
            r"own\[0\] needs own\[2\] needs own\[0\]",
        ),
        (
            assigning((1, lambda own, x: 1), (slice(3), lambda own, x: 0)),
            r"own\[1\] is assigned twice",
        ),
        (assigning(([2, 2], lambda own, x: 1)), r"own\[2\] is assigned twice"),
        (assigning((0, lambda own, x: x)), "Is a sum missing"),
        (assigning((0, lambda own, x: x[-1])), "x has the negative index -1"),
        (assigning((0, lambda own, x: x[3])), r"x has shape \[3\]"),
        (assigning((0, lambda own, x: x * x[:2])), r"\[2\] and \[3\] do not broadcast"),
        (assigning((0, lambda own, x: 0.5 * x[0])), "not 0.5"),
        (lambda chart, x: x.__setitem__(0, 1), "only to an array from chart.new"),
        (lambda chart, x: x[0] or x[1], "not on weights"),
        (lambda chart, x: x, "must return one weight"),
        (lambda self, chart, x: x[0], r"@staticmethod of \(chart, x\)"),
        (lambda chart, x: x.sum(1), "no axis 1"),
        (lambda chart, x: None, "must return one weight"),
        (lambda chart, x: x[1] * x[1], r"uses x\[1\] more than once"),
        (lambda chart, x: x[0] * x[1] + x[1] * x[0], "in several ways"),
        (lambda chart, x: {1: x[0], (1, 2): x[1]}, "must return one weight"),
    ],
)
def test_a_faulty_recurrence_is_explained(recurrence, message):
    with pytest.raises((ValueError, IndexError, TypeError), match=message):
        written(recurrence, x="N")(torch.zeros(3))


def test_bad_arguments():
    kind, z = written(lambda chart, x, y: {1: x[0], 3: x[2] * y[3]}, x="N", y="N+1"), torch.zeros
    for make, message in [
        (lambda: kind(z(3), z(3)), r"y has shape \[3\]; pass \[..., N\+1\], where N is 3"),
        (lambda: kind(z(3), z(4), [1, 2]), r"no goal for lengths\[1\]"),
        (lambda: kind(z(3), z(4), 4), "lengths is 4"),
        (lambda: kind(z(3), z(4) / 0), r"y\[3\] is NaN"),
        (lambda: kind(z(2, 3), z(5, 4)), r"x \[2\], y \[5\]"),
        (lambda: written(None, x="N * 2")(z(2)), "axes such as"),
        (lambda: written(None, ["y"], x="N")(z(2)), "values some of them"),
    ]:
        with pytest.raises(ValueError, match=message):
            make()


def test_an_array_of_totals_by_length(backend):
    def lattice(chart, down, across):
        (n, m), paths = across.shape, chart.new("paths", len(across), across.shape[1] + 1)
        paths[0, 0], paths[1:, 0] = 1, paths[: n - 1, 0] * down[:, 0]
        paths[0, 1:] = paths[0, :m] * across[0]
        paths[1:, 1:] = paths[: n - 1, 1:] * down[:, 1:] + paths[1:, :m] * across[1:]
        return chart.by_length(paths)

    kind = written(lattice, ("down", "across"), down="N, M+1", across="N+1, M")
    n, m = torch.arange(6)[:, None], torch.arange(4)
    crf = kind(torch.zeros(5, 4), torch.zeros(6, 3), (n, m), backend=backend)
    expected = [[math.comb(i + j, i) for j in range(4)] for i in range(6)]
    assert crf.log_partition.exp().round().tolist() == expected
    assert torch.equal(crf.sample().sum(-1), (n + m).float())


@pytest.mark.parametrize("size", [6, 140])
@pytest.mark.parametrize("scale", [1.0, 300.0])
def test_a_dense_step_is_a_matrix_product(backend, size, scale):
    def tagging(chart, emissions, transitions):
        prefix = chart.new("prefix", emissions.shape)
        prefix[0] = emissions[0]
        for t in range(1, len(prefix)):
            prefix[t] = (transitions * prefix[t - 1, :, None]).sum(0) * emissions[t]
        return chart.by_length(prefix.sum(1), first=1)

    tables = [
        (scale * torch.randn(s)).double().requires_grad_() for s in ((5, 4, size), (size, size))
    ]
    lengths, results = torch.tensor([4, 1, 3, 4, 2]), []
    ours = written(tagging, emissions="N, C", transitions="C, C")(*tables, lengths, backend=backend)
    for crf in ours, LinearChainCRF(*tables, lengths):
        found = crf.log_partition, crf.entropy()
        results.append([*found, *(x for y in found for x in gradients(y, tables))])
    assert_close(*results)


@pytest.mark.parametrize("backend", ["compiled", "torch"])
def test_a_sum_may_be_multiplied_by_itself(backend):
    def squared(chart, a, g):
        total = 0 + g[0]
        return a.sum() * (total * total)

    crf = written(squared, a="C", g="G")(torch.zeros(2), torch.ones(1), backend=backend)
    assert crf.log_partition.exp().item() == pytest.approx(2 * math.e**2)


@pytest.mark.parametrize("backend", ["compiled", "torch"])
def test_a_cycle_that_no_goal_needs_is_passed_over(backend):
    def idle(chart, a):
        ring = chart.new("ring", 3)
        ring[:] = ring[[1, 2, 0]]
        return a.sum()

    crf = written(idle, a="C")(torch.zeros(2), backend=backend)
    assert crf.log_partition.exp().item() == pytest.approx(2)


def test_the_entropy_of_one_float32_table_keeps_its_precision_through_products():
    def steps(chart, a):
        prefix = chart.new("prefix", len(a) + 1, a.shape[1])
        prefix[0] = 1
        prefix[1:] = (prefix[: len(a), :, None] * a).sum(1)
        return prefix[len(a)].sum()

    kind, scores = written(steps, a="N, C, C"), 8 * torch.randn(10, 128, 128)
    shifted = scores - 1000
    assert_close(kind(shifted).entropy(), kind(shifted.double() + 1000).entropy().float())
