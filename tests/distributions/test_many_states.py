"""Chains whose steps share one matrix: the direct kernel, matrix products and low ranks."""

import math

import pytest
import torch
from enumeration import BY_NAME, gradients
from torch.testing import assert_close

from pyro_nlp.distributions import LinearChainCRF, LowRankChainCRF
from pyro_nlp.distributions._engines import launch

LENGTHS = [7, 1, 4, 7, 2, 5]


def in_log_space(emissions, transitions, start, end, lengths=LENGTHS):
    totals = []
    for row, n in zip(emissions.double(), lengths, strict=True):
        sums = row[0] + start
        for t in range(1, n):
            sums = (sums[:, None] + transitions).clamp(min=-1e300).logsumexp(0) + row[t]
        totals.append((sums + end).logsumexp(0))
    return torch.stack(totals)


def drawn(size, dtype=torch.float64, scale=1.0, shift=0.0):
    shapes = (6, 7, size), (size, size), (size,), (size,)
    tables = [scale * torch.randn(shape, dtype=dtype) + shift for shape in shapes]
    tables[0][torch.arange(7) >= torch.tensor(LENGTHS)[:, None]] = math.nan
    return [table.requires_grad_() for table in tables]


def chain(emissions, transitions, start, end):
    return LinearChainCRF(emissions, transitions, torch.tensor(LENGTHS), start=start, end=end)


@pytest.fixture
def no_program(monkeypatch):
    """What is tested must not be the general kernel's answer."""
    monkeypatch.setattr(launch, "program", None)


def assert_exact(tables, **rounding):
    weights, expected = torch.randn(6), in_log_space(*tables)
    assert_close(chain(*tables).log_partition, expected.to(tables[0]))
    found = gradients(chain(*tables).log_partition, tables, weights)
    assert_close(found, gradients(expected, tables, weights), **rounding)
    with torch.no_grad():
        marginals = chain(*tables).marginals
    assert_close(marginals, gradients(expected, tables)[0], **rounding)


@pytest.mark.cpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("size", [1, 4, 5, 12, 17, 127, 128, 150])
def test_every_size_with_shifted_and_forbidden_scores(no_program, size, dtype):
    tables = drawn(size, dtype, scale=2.0, shift=1e4)
    with torch.no_grad():
        tables[1][:, 1:2] = tables[2][1:3] = tables[3][3:4] = -math.inf
        tables[1][2:, 3:4] = tables[0][:, 2, 4:] = -1e9
    assert_exact(tables)


@pytest.mark.parametrize("scale", [6.0, 15.0, 40.0, 150.0, 1e4])
@pytest.mark.parametrize("size", [9, 130])
def test_around_the_limits_of_each_precision(size, scale):
    assert_exact(drawn(size, torch.float32, scale), atol=2e-5, rtol=1e-5)
    assert_exact(drawn(size, torch.float64, scale), atol=1e-9, rtol=1e-9)


@pytest.mark.parametrize("gap", [15.0, 50.0, 120.0, 400.0])
def test_a_state_that_is_hopeless_at_first_can_win_among_many(gap):
    emissions = torch.full((7, 140), -2 * gap)
    emissions[:, :2] = torch.tensor([[0.0, -gap]] * 3 + [[-gap, 0.0]] * 4)
    crf = LinearChainCRF(emissions, torch.eye(140).log())
    assert crf.log_partition.item() == pytest.approx(-3 * gap)
    assert_close(crf.marginals[:, 1], torch.ones(7))


@pytest.mark.cpu
def test_coarse_float32_products_are_not_used(no_program):
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast("cpu", torch.bfloat16):
            assert_exact(drawn(160, torch.float32))
    finally:
        torch.set_float32_matmul_precision("highest")


def test_one_score_in_float64_makes_all_the_results_that_exact():
    emissions, *rest = (table.detach() for table in drawn(5))
    found, expected = (
        chain(x, *rest).marginals for x in (emissions.float(), emissions.float().double())
    )
    assert_close(found, expected, atol=1e-14, rtol=0)


def test_products_have_higher_derivatives_and_keep_a_graph(monkeypatch):
    monkeypatch.setattr("pyro_nlp.distributions.chain.MOST_TAGS", 0)
    tables, results = drawn(3), []
    for total in chain(*tables).log_partition, in_log_space(*tables):
        results.append([*gradients(total, tables), *gradients(total, tables)])
        first = gradients(total.sin(), tables, create_graph=True)
        results[-1] += gradients(sum(x.square().sum() for x in first), tables)
    for marginals in chain(*tables).marginals, gradients(total, tables, create_graph=True)[0]:
        results.append(gradients(marginals.square(), tables))
    assert_close(results[::2], results[1::2])


def low_rank(scale, forbid):
    shapes = (3, 4, 3), (3, 2), (2, 3), (3, 3) if forbid else (3,), (3,)
    tables = [scale * torch.randn(shape).double() for shape in shapes]
    if forbid:
        tables[1][0, 0] = tables[2][1, 1] = -math.inf
    return [table.requires_grad_() for table in tables]


@pytest.mark.parametrize("scale, forbid", [(1.0, False), (1.0, True), (1e3, False)])
def test_a_low_rank_chain_against_enumeration(scale, forbid):
    tables, lengths, family = low_rank(scale, forbid), torch.tensor([4, 1, 3]), BY_NAME["chain"]
    emissions, left, right, start, end = tables
    crf = LowRankChainCRF(emissions, left, right, lengths, start=start, end=end)
    dense = emissions, (left[..., None] + right).clamp(min=-1e9).logsumexp(1)[None], start, end
    found = crf.log_partition, crf.marginals, crf.entropy()
    for ours, theirs in zip(found, family.exact(dense, lengths), strict=True):
        weights = torch.randn_like(theirs)
        assert_close(ours, theirs)
        assert_close(gradients(ours, tables, weights), gradients(theirs, tables, weights))
    values, totals, _ = next(family.rows(dense, lengths))
    possible = totals > -1e8
    log_probs = crf.log_prob(values[:, None])[:, 0]
    assert_close(log_probs, totals.log_softmax(0).where(possible, -math.inf))
    assert torch.equal(crf.mode[0], values[totals.argmax()])
    assert crf.expand([2, 3]).log_prob(crf.sample([5, 2])).isfinite().all()


def test_a_low_rank_never_forms_its_matrix(monkeypatch):
    monkeypatch.setenv("PYRO_NLP_MEMORY_GB", "0.5")
    size = 50_000
    left, right = torch.zeros(size, 2, requires_grad=True), torch.zeros(2, size)
    crf = LowRankChainCRF(torch.zeros(2, 5, size), left, right)
    by_row = LowRankChainCRF(torch.zeros(2, 5, size), left, right, end=torch.ones(2, size))
    assert_close(by_row.log_partition, crf.log_partition + 1, atol=2e-4, rtol=0)
    log_prob = crf.log_prob(torch.zeros(2, 5).long())
    assert_close(log_prob, torch.full((2,), -5 * math.log(size)), atol=2e-4, rtol=0)
    assert gradients(log_prob, [left])[0][0].tolist() == pytest.approx([4, 4], abs=1e-3)
    with pytest.raises(MemoryError, match="50,000 tags"):
        crf.dense()


@pytest.mark.parametrize(
    "left, right, message",
    [((4, 2), (2, 3), "left has shape"), ((3, 2), (3, 2), r"right has shape .* \[..., 2, 3\]")],
)
def test_factors_of_the_wrong_shape(left, right, message):
    with pytest.raises(ValueError, match=message):
        LowRankChainCRF(torch.zeros(5, 3), torch.zeros(left), torch.zeros(right))
