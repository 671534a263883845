"""LinearChainCRF against enumeration, on both back ends."""

import itertools
import math

import pyro
import pyro.distributions as dist
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pyro.infer import TraceEnum_ELBO
from pyro.ops.provenance import get_provenance, track_provenance
from torch.distributions import kl_divergence
from torch.testing import assert_close

from pyro_nlp.distributions import LinearChainCRF

pytestmark = pytest.mark.parametrize("backend", ["compiled", "torch-struct"])
properties = settings(max_examples=30, derandomize=True, deadline=None, database=None)


@st.composite
def chains(draw):
    """Ragged scores of any size, with NaN in padding and some parts forbidden."""
    torch.manual_seed(draw(st.integers(0, 10_000)))
    size, width = draw(st.integers(1, 3)), draw(st.integers(1, 4))
    lengths = torch.tensor(draw(st.lists(st.integers(1, width), min_size=1, max_size=3)))
    rows, scale = len(lengths), draw(st.sampled_from([1.0, 1.0, 100.0, 1e6]))
    lead = draw(st.sampled_from([(), (width - 1,), (rows, 1), (rows, width - 1)]))
    shapes = (rows, width, size), (*lead, size, size), (size,), (rows, size)
    scores = [scale * torch.randn(shape, dtype=torch.float64) for shape in shapes]
    if draw(st.booleans()):  # Tag 0 stays open throughout.
        for part in scores:
            part[..., 1:][torch.rand(part[..., 1:].shape) < 0.3] = -math.inf
    scores[0][torch.arange(width) >= lengths[:, None]] = math.nan
    return [part.requires_grad_() for part in scores], lengths


def build(scores, lengths, backend):
    return LinearChainCRF(*scores[:2], lengths, start=scores[2], end=scores[3], backend=backend)


def listed(scores, lengths):
    """For each row, its allowed taggings (padded with 0) and their scores."""
    emissions, transitions, start, end = scores
    rows, width, size = emissions.shape
    transitions = transitions.expand(rows, width - 1, size, size)
    for b, n in enumerate(lengths.tolist()):
        found = {}
        for y in itertools.product(range(size), repeat=n):
            total = start[y[0]] + end[b, y[-1]] + sum(emissions[b, t, y[t]] for t in range(n))
            total = total + sum(transitions[b, t, y[t], y[t + 1]] for t in range(n - 1))
            if total > -math.inf:
                found[y + (0,) * (width - n)] = total
        yield torch.tensor(list(found)), torch.stack(list(found.values()))


def brute_force(scores, lengths):
    width, size = scores[0].shape[1:]
    rows = []
    for (values, totals), n in zip(listed(scores, lengths), lengths, strict=True):
        log_p = totals.log_softmax(0)
        hot = torch.eye(size, dtype=torch.float64)[values] * (torch.arange(width) < n)[:, None]
        rows.append(
            [
                totals.logsumexp(0),
                torch.einsum("k,knc->nc", log_p.exp(), hot),
                torch.einsum("k,kni,knj->nij", log_p.exp(), hot[:, :-1], hot[:, 1:]),
                -(log_p.exp() * log_p).sum(),
            ]
        )
    return [torch.stack(column) for column in zip(*rows, strict=True)]


def gradients(result, scores, weights=None, **options):
    total = (result if weights is None else result * weights).sum()
    return torch.autograd.grad(total, scores, retain_graph=True, materialize_grads=True, **options)


@properties
@given(case=chains())
def test_quantities_and_their_gradients(backend, case):
    chain = build(*case, backend)
    ours = chain.log_partition, chain.marginals, chain.edge_marginals, chain.entropy()
    for found, expected in zip(ours, brute_force(*case), strict=True):
        assert_close(found, expected, atol=1e-6, rtol=1e-6)
        weights = torch.randn_like(expected)
        assert_close(
            gradients(found, case[0], weights),
            gradients(expected, case[0], weights),
            atol=1e-5,
            rtol=1e-5,
        )


@properties
@given(case=chains())
def test_mode_top_k_and_log_prob(backend, case):
    chain = build(*case, backend)
    values, log_probs = chain.top_k(5)
    for b, (taggings, totals) in enumerate(listed(*case)):
        best, order = totals.log_softmax(0).sort(descending=True)
        count = min(len(order), 5)
        assert torch.equal(chain.mode[b], taggings[order[0]])
        assert_close(log_probs[:count, b], best[:count], atol=1e-6, rtol=1e-6)
        assert torch.equal(values[0, b], taggings[order[0]])
        assert (log_probs[count:, b] == -math.inf).all()


@properties
@given(case=chains())
def test_kl(backend, case):
    scores, lengths = case
    size = scores[0].size(-1)
    other = [
        torch.randn(s).double() for s in (scores[0].shape, (size, size), size, scores[3].shape)
    ]
    expected = []
    for (values, p), (every, q) in zip(listed(*case), listed(other, lengths), strict=True):
        q = q.log_softmax(0)[(values[:, None] == every).all(-1).int().argmax(1)]
        expected.append((p.softmax(0) * (p.log_softmax(0) - q)).sum())
    found = kl_divergence(build(*case, backend), build(other, lengths, backend))
    assert_close(found, torch.stack(expected), atol=1e-6, rtol=1e-6)


def plain(scale=1.0):
    torch.manual_seed(0)
    scores = [torch.randn(shape).double() for shape in ((2, 4, 3), (3, 3), (3,), (2, 3))]
    scores[0][0, 1, 2] *= scale
    return [part.requires_grad_() for part in scores], torch.tensor([3, 2])


def test_higher_derivatives(backend):
    scores, lengths = plain()
    results = []
    for value in build(scores, lengths, backend).log_partition, brute_force(scores, lengths)[0]:
        for _ in range(2):
            value = sum(g.sin().sum() for g in gradients(value, scores, create_graph=True))
        results.append(gradients(value, scores))
    assert_close(*results)


@pytest.mark.parametrize("scale", [1.0, 1e4])
def test_samples_have_the_right_frequencies(backend, scale):
    scores, lengths = plain(scale)
    drawn = build(scores, lengths, backend).expand([2, 2]).sample([10_000])
    assert not torch.equal(drawn[:, 0], drawn[:, 1])
    for b, (values, totals) in enumerate(listed(scores, lengths)):
        shares = (drawn[:, :, b, None] == values).all(-1).double().mean((0, 1))
        assert_close(shares, totals.softmax(0).detach(), atol=0.012, rtol=0)
        assert shares.sum() == pytest.approx(1)


def test_constrain_gives_the_probability_of_a_partial_annotation(backend):
    chain = build(*plain(), backend)
    allowed = torch.ones(2, 4, 3, dtype=torch.bool)
    allowed[:, 1, 1:] = False
    ratio = chain.constrain(allowed).log_partition - chain.log_partition
    assert_close(ratio.exp(), brute_force(*plain())[1][:, 1, 0])


def test_a_row_with_no_tagging(backend):
    emissions = torch.zeros(2, 3, 2)
    emissions[1, 1] = -math.inf
    chain = LinearChainCRF(emissions, torch.zeros(2, 2), backend=backend)
    assert_close(chain.log_partition, torch.tensor([math.log(8), -math.inf]))
    assert chain.log_prob(torch.zeros(3).long())[1] == -math.inf
    assert not chain.marginals[1].any()
    with pytest.raises(ValueError, match=r"Row \[1\] allows no tagging"):
        chain.sample()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_grad_modes_and_precision_leave_inputs_alone(backend, mode, dtype):
    with mode():
        emissions = torch.tensor([[0.0, 1.0]] * 3, dtype=dtype)
        chain = LinearChainCRF(emissions, torch.zeros(2, 2, dtype=dtype), backend=backend)
        assert_close(chain.marginals[:, 1], torch.ones(3).sigmoid())
        assert chain.mode.tolist() == [1, 1, 1]
        assert chain.log_prob(chain.sample()).isfinite()
    assert not emissions.requires_grad and not chain.marginals.requires_grad


def test_a_long_chain_stays_normalised(backend):
    chain = LinearChainCRF(torch.full((10_000, 3), 50.0), torch.zeros(3, 3), backend=backend)
    assert chain.log_partition.item() == pytest.approx(10_000 * (50 + math.log(3)))
    assert_close(chain.marginals, torch.full((10_000, 3), 1 / 3))


def test_batch_axes_broadcast(backend):
    emissions, transitions = torch.randn(3, 4, 2), torch.randn(2, 1, 1, 2, 2)
    found = LinearChainCRF(emissions, transitions, backend=backend).log_partition
    for i, j in itertools.product(range(2), range(3)):
        assert_close(found[i, j], LinearChainCRF(emissions[j], transitions[i, 0, 0]).log_partition)


def test_results_keep_provenance(backend):
    transitions = track_provenance(torch.zeros(2, 2), frozenset({"z"}))
    chain = LinearChainCRF(torch.zeros(3, 2), transitions, backend=backend)
    everything = chain.constrain(torch.ones(3, 2, dtype=torch.bool))
    results = chain.log_partition, chain.marginals, chain.entropy(), chain.sample(), everything.mode
    for result in *results, chain.log_prob(torch.zeros(3).long()):
        assert get_provenance(result) == {"z"}


def test_pyro_sums_out_a_ragged_batch(backend):
    scores, lengths = plain()

    def model():
        with pyro.plate("rows", 2):
            chain = LinearChainCRF(*scores[:2], lengths, backend=backend, enumerable=True)
            tags = pyro.sample("tags", chain, infer={"enumerate": "parallel"})
            pyro.sample(
                "x",
                dist.Bernoulli(0.1 + 0.8 * (tags[..., 0] == 1).double()),
                obs=torch.ones(2).double(),
            )

    first = brute_force([*scores[:2], torch.zeros(3), torch.zeros(2, 3)], lengths)[1][:, 0, 1]
    loss = TraceEnum_ELBO(max_plate_nesting=1).loss(model, lambda: None)
    assert loss == pytest.approx(-(0.1 + 0.8 * first).log().sum().item(), abs=1e-5)


@pytest.mark.parametrize(
    "change, message",
    [
        ({"lengths": torch.tensor([2, 5])}, r"lengths\[1\] is 5"),
        ({"lengths": torch.tensor([0, 1])}, r"lengths\[0\] is 0"),
        ({"lengths": torch.tensor([1, 1, 1])}, "do not broadcast"),
        ({"transitions": torch.zeros(2, 2)}, "transitions has shape"),
        ({"start": torch.zeros(2)}, "start has shape"),
        ({"emissions": torch.full((2, 4, 3), math.nan)}, r"emissions\[0, 0, 0\] is NaN"),
        ({"value": torch.full((2, 4), 3)}, r"value\[0\] is outside the support"),
    ],
)
def test_bad_arguments(backend, change, message):
    arguments = {"emissions": torch.zeros(2, 4, 3), "transitions": torch.zeros(3, 3), **change}
    value = arguments.pop("value", None)
    with pytest.raises(ValueError, match=message):
        LinearChainCRF(**arguments, backend=backend, validate_args=True).log_prob(value)
