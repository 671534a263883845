"""Every member of every CRF against enumeration, on both back ends."""

import math
import os

import pytest
import torch
from draws import assert_counts, assert_frequencies
from enumeration import BY_NAME, gradients
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from torch.distributions import kl_divergence
from torch.testing import assert_close

properties = settings(
    max_examples=5 if os.environ.get("TRITON_INTERPRET") == "1" else 15,
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
cases = st.fixed_dictionaries(
    {
        "seed": st.integers(0, 10_000),
        "lengths": st.lists(st.sampled_from([4, 3, 2, 1]), min_size=1, max_size=6),
        "spare": st.integers(0, 1),
        "scale": st.sampled_from([1.0, 100.0, 1e6]),
        "shift": st.sampled_from([0.0, -1e6, 1e5]),
        "forbid": st.sampled_from([0.5, 0.0]),
        "share": st.booleans(),
    }
)
ROUNDING = {"atol": 1e-6, "rtol": 1e-6}


def make(family, seed=0, lengths=(3, 1, 2), spare=1, scale=1.0, shift=0.0, forbid=0.0, share=True):
    """Ragged scores with NaN in padding. Whatever is forbidden, each row keeps a structure."""
    torch.manual_seed(seed)
    width, lengths = max(lengths) + spare, torch.tensor(lengths)
    tables = [table + shift for table in family.scores(width, len(lengths), scale=scale)]
    for b, n in enumerate(lengths.tolist()):
        values, counts = family.listing(n, width)
        spared = torch.randint(len(values), ())
        for table, count in zip(tables, counts, strict=True):
            table[b][(torch.rand(table[b].shape) < forbid) & (count[spared] == 0)] = -math.inf
    tables[0][family.padding(lengths, width)] = math.nan
    if share:
        tables[1:] = [table.amax(0) for table in tables[1:]]
    return [table.requires_grad_() for table in tables], lengths


def assert_same_with_gradient(found, expected, tables):
    assert_close(found, expected, **ROUNDING)
    weights = torch.randn_like(expected)
    ours, theirs = gradients(found, tables, weights), gradients(expected, tables, weights)
    assert_close(ours, theirs, atol=1e-5, rtol=1e-5)


def position(values, listed):
    """Where each of ``values [S, ...]`` stands among the listed ones; it must be there."""
    same = (values[:, None] == listed).flatten(2).all(-1)
    assert same.any(1).all()
    return same.int().argmax(1)


@properties
@given(case=cases)
def test_sums_and_their_gradients(family, backend, case):
    tables, lengths = make(family, **case)
    crf = family.build(tables, lengths, backend=backend)
    ours = crf.log_partition, crf.marginals, crf.entropy()
    for found, expected in zip(ours, family.exact(tables, lengths), strict=True):
        assert_same_with_gradient(found, expected, tables)


@properties
@given(case=cases)
def test_mode_top_k_samples_and_log_prob(family, backend, case):
    tables, lengths = make(family, **case)
    crf = family.build(tables, lengths, backend=backend)
    (values, log_probs), mode, drawn = crf.top_k(12), crf.mode, crf.sample([3])
    expected = []
    for b, (listed, totals, _) in enumerate(family.rows(tables, lengths)):
        count = min(int(totals.isfinite().sum()), 12)
        places = position(values[:count, b], listed)
        assert len(set(places.tolist())) == count
        assert_close(totals[places], totals.topk(count).values, atol=1e-7, rtol=0)
        assert_close(totals[position(mode[None, b], listed)[0]], totals.max(), atol=1e-7, rtol=0)
        assert (values[count:, b] == -1).all() and (log_probs[count:, b] == -math.inf).all()
        assert (totals.log_softmax(0)[position(drawn[:, b], listed)] > -30).all()
        expected.append(totals.log_softmax(0)[places])
    assert_same_with_gradient(log_probs.T[log_probs.T.isfinite()], torch.cat(expected), tables)


@properties
@given(case=cases)
def test_kl_and_its_gradient(family, backend, case):
    tables, lengths = make(family, **case)
    other, _ = make(family, lengths=case["lengths"], spare=case["spare"], share=False, seed=1)
    expected = []
    both = zip(family.rows(tables, lengths), family.rows(other, lengths), strict=True)
    for (_, p, _), (_, q, _) in both:
        p, q = p[p.isfinite()].log_softmax(0), q.log_softmax(0)[p.isfinite()]
        expected.append((p.exp() * (p - q)).sum())
    found = kl_divergence(*(family.build(t, lengths, backend=backend) for t in (tables, other)))
    assert_same_with_gradient(found, torch.stack(expected), tables + other)


@pytest.mark.large
@pytest.mark.parametrize("scale", [1.0, 1e4])
def test_kl_is_infinite_just_where_q_forbids_a_structure_of_p(family, backend, scale):
    tables, lengths = make(family, lengths=[3] * 30, forbid=0.6, scale=scale)
    other, _ = make(family, lengths=[3] * 30, forbid=0.1, seed=1)
    both = zip(family.rows(tables, lengths), family.rows(other, lengths), strict=True)
    expected = [bool((p.isfinite() & q.isinf()).any()) for (_, p, _), (_, q, _) in both]
    found = kl_divergence(*(family.build(t, lengths, backend=backend) for t in (tables, other)))
    assert (found == math.inf).tolist() == expected and not found.isnan().any()
    assert len(set(expected)) == 2


@pytest.mark.parametrize("seed, lengths", [(9504, [4, 4, 3, 4]), (3279, [2, 1, 2, 4, 3])])
def test_a_large_shift_leaves_a_sparse_non_projective_entropy_alone(backend, seed, lengths):
    family = BY_NAME["non-projective"]
    tables, lengths = make(family, seed, lengths, spare=0, shift=-1e6, forbid=0.5)
    found = family.build(tables, lengths, backend=backend).entropy()
    assert_close(found, family.exact(tables, lengths)[2], atol=1e-7, rtol=0)


def test_second_and_third_derivatives(family, backend):
    tables, lengths = make(family, forbid=0.2)
    crf, results = family.build(tables, lengths, backend=backend), []
    for value in crf.log_partition, family.exact(tables, lengths)[0]:
        results.append([])
        for _ in range(2):
            value = sum(g.sin().sum() for g in gradients(value.sin(), tables, create_graph=True))
            results[-1] += gradients(value, tables)
    assert_close(*results)


@pytest.mark.parametrize("forbid, shift", [(0.0, 0.0), (0.3, 1e6)])
def test_samples_have_the_right_frequencies(family, backend, forbid, shift):
    tables, lengths = make(family, lengths=(4, 2), spare=0, forbid=forbid, shift=shift)
    count = 5_000 if backend == "compiled" else 1_000  # The reference draws one at a time.
    drawn = family.build(tables, lengths, backend=backend).expand([2, 2]).sample([count])
    for b, (listed, totals, _) in enumerate(family.rows(tables, lengths)):
        places, chances = position(drawn[:, :, b].flatten(0, 1), listed), totals.softmax(0)
        assert_frequencies(places.bincount(minlength=len(listed)), 2 * count, chances)
        alike = (places[::2] == places[1::2]).sum()  # The two copies draw independently.
        assert_counts(alike, count, chances @ chances)


def test_the_support_is_listed_once_and_has_mass_one(family, backend):
    tables, lengths = make(family, lengths=(2, 4, 1), forbid=0.2)
    crf = family.build(tables, lengths, backend=backend, enumerable=True)
    values = crf.enumerate_support()
    log_probs = crf.log_prob(values)
    for b, (listed, totals, _) in enumerate(family.rows(tables, lengths)):
        places = position(values[: len(listed), b], listed)
        assert len(set(places.tolist())) == len(listed)
        assert_close(log_probs[: len(listed), b], totals.log_softmax(0)[places])
        assert (values[len(listed) :, b] == -1).all()
    assert_close(log_probs.exp().sum(0), torch.ones(3).double())
    assert crf.support.check(values).all()
    assert crf.expand([5, 3]).enumerate_support(expand=False).shape[:3] == (len(values), 1, 3)


def test_the_support_holds_nothing_else(family):
    tables, lengths = make(family, lengths=[4], spare=0)
    ((listed, _, _),) = family.rows(tables, lengths)
    values = listed[torch.randint(len(listed), (2_000,))].flatten(1)
    real = ~family.padding(lengths, 4).flatten() if family.indicators else torch.ones(4)
    for _ in range(2):
        cells = real.float().multinomial(len(values), replacement=True)[:, None]
        top = 2 if family.indicators else tables[0].size(-1) + 1
        values.scatter_(1, cells, torch.randint(top, cells.shape).to(values))
    values = values.view(-1, 1, *listed.shape[1:])
    expected = (values == listed).flatten(2).all(-1).any(1, keepdim=True)
    crf = family.build(tables, lengths, validate_args=False)
    assert torch.equal(crf.support.check(values), expected)
    assert torch.equal(crf.log_prob(values).isfinite(), expected)
    assert expected.any() and not expected.all()


def test_constrain_gives_the_probability_of_a_partial_annotation(family, backend):
    tables, lengths = make(family, lengths=(4, 3))
    crf = family.build(tables, lengths, backend=backend)
    allowed = make(family, lengths=(4, 3), forbid=0.4, seed=1)[0][0] != -math.inf
    expected = [
        totals.log_softmax(0)[(parts * ~mask).flatten(1).sum(1) == 0].logsumexp(0)
        for (_, totals, parts), mask in zip(family.rows(tables, lengths), allowed, strict=True)
    ]
    given = crf.constrain(allowed)
    assert type(given) is type(crf) and not given.marginals[~allowed].any()
    assert_same_with_gradient(
        given.log_partition - crf.log_partition, torch.stack(expected), tables
    )


@pytest.mark.large
def test_samples_without_replacement_have_the_right_order(family):
    tables, lengths = make(family, lengths=(2, 1), spare=0, forbid=0.2)
    count = 600
    values, log_probs = (
        family.build(tables, lengths).expand([count, 2]).sample_without_replacement(3)
    )
    for b, (listed, totals, _) in enumerate(family.rows(tables, lengths)):
        p, found = totals.softmax(0).detach(), min(int(totals.isfinite().sum()), 3)
        places = torch.stack([position(x, listed) for x in values[:found, :, b]])
        assert (values[found:, :, b] == -1).all() and places.sort(0).values.diff(dim=0).all()
        assert_close(log_probs[:found, :, b].exp(), p[places])
        if found > 1:
            chances = (p[:, None] * p / (1 - p[:, None])).fill_diagonal_(0).flatten()
            seen = (places[0] * len(p) + places[1]).bincount(minlength=len(chances))
            assert_frequencies(seen, count, chances)


@pytest.mark.large
def test_samples_without_replacement_from_a_peak_are_the_best(family, backend):
    tables, lengths = make(family, lengths=(3, 1, 2), scale=3e3, forbid=0.2)
    crf = family.build(tables, lengths, backend=backend)
    assert_close(crf.sample_without_replacement(4)[1], crf.top_k(4)[1], **ROUNDING)


def test_straight_through_draws_are_structures_with_the_marginals_gradient(family, backend):
    tables, lengths = make(family, forbid=0.2)
    hard = family.build(tables, lengths, backend=backend).straight_through()
    drawn, weights = hard.rsample(), torch.randn_like(tables[0])
    expected = gradients(family.exact(tables, lengths)[1], tables, weights)
    assert_close(gradients(drawn, tables, weights), expected)
    for b, (_, totals, parts) in enumerate(family.rows(tables, lengths)):
        log_prob = totals.log_softmax(0)[position(drawn[None, b], parts)[0]]
        assert_close(hard.log_prob(drawn)[b], log_prob)


def test_implicit_mle_compares_two_best_structures(family, backend):
    tables, lengths = make(family, forbid=0.2)
    weights = 3 * torch.randn_like(tables[0])
    torch.manual_seed(1)
    drawn = family.build(tables, lengths, backend=backend).implicit(2.0).rsample()
    torch.manual_seed(1)
    noisy = tables[0] - torch.empty_like(tables[0]).exponential_().log()
    rows = (family.rows([x, *tables[1:]], lengths) for x in (noisy, noisy - 2 * weights))
    first, second = map(list, rows)
    assert_close(drawn, torch.stack([parts[totals.argmax()] for _, totals, parts in first]))
    gap = sum(totals.max() for _, totals, _ in first) - sum(totals.max() for _, totals, _ in second)
    assert_close(gradients(drawn, tables, weights), gradients(gap / 2, tables))


def relaxed_sample(family, tables, lengths, temperature, backend):
    torch.manual_seed(1)
    return family.build(tables, lengths, backend=backend).relaxed(temperature).rsample()


def test_a_cold_relaxation_is_the_best_structure_under_gumbel_noise(family, backend):
    tables, lengths = make(family, forbid=0.2)
    torch.manual_seed(1)
    noisy = [tables[0] - torch.empty_like(tables[0]).exponential_().log(), *tables[1:]]
    best = [parts[totals.argmax()] for _, totals, parts in family.rows(noisy, lengths)]
    assert_close(relaxed_sample(family, tables, lengths, 1e-5, backend), torch.stack(best))


def test_relaxed_gradients_match_finite_differences_and_the_other_back_end(family):
    tables, lengths = make(family, lengths=(4, 1, 3), forbid=0.1)
    inputs = [*tables, torch.tensor(0.7, dtype=torch.float64, requires_grad=True)]
    moves, weights = [torch.randn_like(x) for x in inputs], torch.randn_like(tables[0])

    def soft(step, backend="auto"):
        *moved, temperature = (x + step * move for x, move in zip(inputs, moves, strict=True))
        return relaxed_sample(family, moved, lengths, temperature, backend)

    assert_same_with_gradient(soft(0.0), soft(0.0, "torch-struct"), inputs)
    found = gradients(soft(0.0), inputs, weights)
    slope = sum((gradient * move).sum() for gradient, move in zip(found, moves, strict=True))
    assert_close(slope, ((soft(1e-6) - soft(-1e-6)) * weights).sum() / 2e-6, **ROUNDING)
    assert slope.abs() > 1e-4


def test_a_relaxation_scores_hard_values_as_the_crf_does(family, backend):
    tables, lengths = make(family, lengths=[3], share=False)
    ((_, totals, parts),) = family.rows(tables, lengths)
    relaxed = family.build(tables, lengths, backend=backend).relaxed(0.1)
    assert_same_with_gradient(relaxed.log_prob(parts), totals.log_softmax(0), tables)
    sparse = family.build(*make(family, forbid=0.3), backend=backend).relaxed(0.5)
    assert sparse.log_prob(sparse.rsample([50])).isfinite().all()
