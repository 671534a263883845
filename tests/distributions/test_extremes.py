"""The best structure through each part, and rows of length 0."""

import math

import pytest
import torch
from enumeration import BY_NAME, gradients
from torch.distributions import kl_divergence
from torch.testing import assert_close

from pyro_nlp.distributions import (
    CTC,
    PCFG,
    LabelledDependencyCRF,
    LinearChainCRF,
    LowRankChainCRF,
    PairwiseCRF,
)

LENGTHS = torch.tensor([4, 1, 3])


@pytest.mark.parametrize("forbid", [0.0, 0.15])
def test_max_marginals(family, forbid):
    tables = family.scores(4, 3)
    tables[0][torch.rand(tables[0].shape) < forbid] = -math.inf
    tables = [table.requires_grad_() for table in tables]
    rows = family.rows(tables, LENGTHS)
    best = [x.where(parts.movedim(0, -1) > 0, -math.inf).amax(-1) for _, x, parts in rows]
    found, expected = family.build(tables, LENGTHS).max_marginals, torch.stack(best)
    assert_close(found, expected)
    used, weights = expected.isfinite(), torch.randn(int(expected.isfinite().sum())).double()
    assert_close(*(gradients(x[used], tables, weights) for x in (found, expected)))


def emptied(family, tables, lengths, **options):
    if family.name == "grammar":
        return PCFG(*tables[1:], lengths + (lengths > 0), **options)
    if family.name == "ctc":
        return CTC(*tables, torch.tensor([[2]]), lengths, lengths.clamp(max=1), **options)
    return family.build(tables, lengths, **options)


@pytest.mark.parametrize("lengths", [[3, 0, 2], [0, 0, 0]])
def test_a_row_of_length_0_is_the_empty_structure(family, backend, lengths):
    if family.name in ("alignment", "recurrence"):
        pytest.skip("its own lengths count other things")
    tables, lengths = family.scores(3, 3), torch.tensor(lengths)
    real, options = lengths > 0, {"enumerable": True}
    options |= {} if family.name == "grammar" else {"backend": backend}
    for table in tables:
        table[~real] = math.nan
    tables = [table.requires_grad_() for table in tables]
    crf = emptied(family, tables, lengths, **options)
    rest = emptied(family, [x[real] for x in tables], lengths[real], **options)

    def members(x):
        sums = x.log_partition, x.marginals, x.entropy(), x.log_prob(x.mode), kl_divergence(x, x)
        return [*sums, x.mode]

    for found, expected in zip(members(crf), members(rest), strict=True):
        assert_close(found[real], expected)
        assert not found[~real].any()
    slopes = (gradients(x.log_partition + x.entropy(), tables[-1:]) for x in (crf, rest))
    assert_close(*slopes)
    relaxed = crf.relaxed(1.0)
    assert not crf.sample([2])[:, ~real].any() and not relaxed.rsample()[~real].any()
    assert not relaxed.log_prob(relaxed.rsample())[~real].any()
    assert (crf.max_marginals[~real] == -math.inf).all()
    for _, log_probs in crf.top_k(2), crf.sample_without_replacement(2):
        assert log_probs[:, 1].tolist() == [0, -math.inf]
    assert_close(crf.log_prob(crf.enumerate_support()).logsumexp(0), torch.zeros(3).double())


def test_an_empty_rows_value_is_all_padding():
    chain = LinearChainCRF(torch.randn(2, 3, 2), torch.randn(2, 2), torch.tensor([2, 0]))
    assert chain.log_prob(torch.tensor([[0, 1, -1], [-1, -1, -1]]))[1] == 0


def test_other_distributions_take_a_row_of_length_0():
    lengths = torch.tensor([0, 2])
    for law in (
        LowRankChainCRF(torch.randn(2, 3, 2), torch.randn(2, 1), torch.randn(1, 2), lengths),
        LabelledDependencyCRF(torch.randn(2, 3, 4, 2), lengths),
        PairwiseCRF(torch.randn(2, 3, 2), torch.randn(3, 3, 2, 2), lengths),
    ):
        assert law.log_partition[0] == law.log_prob(law.sample())[0] == 0 != law.log_partition[1]


def test_no_frames_spell_no_labels_but_none():
    spellings = CTC(
        torch.randn(2, 3, 2), torch.tensor([[1]]), 0, torch.tensor([0, 1]), validate_args=False
    )
    assert spellings.log_partition.tolist() == [0, -math.inf]
    assert spellings.log_prob(torch.zeros(2, 3).long()).tolist() == [0, -math.inf]


def test_the_kl_of_a_low_rank_chain():
    family = BY_NAME["chain"]
    factors = [torch.randn(s).double().requires_grad_() for s in [(3, 4, 3), (3, 2), (2, 3)] * 2]
    laws, logs = [], []
    for emissions, left, right in factors[:3], factors[3:]:
        laws.append(LowRankChainCRF(emissions, left, right, LENGTHS))
        tables = emissions, (left.exp() @ right.exp()).log()[None], torch.zeros(3), torch.zeros(3)
        logs.append([totals.log_softmax(0) for _, totals, _ in family.rows(tables, LENGTHS)])
    expected = torch.stack([p.exp() @ (p - q) for p, q in zip(*logs, strict=True)])
    p, q = laws
    for found in kl_divergence(p, q), kl_divergence(p.dense(), q), kl_divergence(p, q.dense()):
        assert_close([found, *gradients(found, factors)], [expected, *gradients(expected, factors)])
