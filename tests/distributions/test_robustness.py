"""Awkward input, on both back ends. Most of these make torch-struct 0.5 wrong or crash it."""

import math
import pickle
from copy import deepcopy

import pytest
import torch
from draws import assert_mean
from enumeration import BY_NAME, Chain, SemiMarkov, gradients
from torch.distributions import kl_divergence
from torch.testing import assert_close

from pyro_nlp.distributions import DependencyCRF, LinearChainCRF, SemiMarkovCRF, TreeCRF


def everything(crf):
    """Each member's result, with the same random numbers each time."""
    torch.manual_seed(0)
    soft = crf.relaxed(0.5).rsample()
    sums = crf.log_partition, crf.marginals, crf.entropy(), kl_divergence(crf, crf)
    return [*sums, crf.mode, *crf.top_k(2), crf.log_prob(crf.sample()), soft]


@pytest.mark.large
@pytest.mark.parametrize("lengths", [[4, 1, 2, 3, 4], [2, 3], [1, 1]])
def test_each_row_is_as_if_alone_however_wide_its_padding(family, backend, lengths):
    tables, lengths = family.scores(60, len(lengths)), torch.tensor(lengths)
    crf = family.build(tables, lengths, backend=backend)
    total, marginals = crf.log_partition, crf.marginals
    for b, n in enumerate(lengths.tolist()):
        corners = [tuple(map(slice, shape)) for shape in family.shapes(n)]
        alone = [table[b][corner][None] for table, corner in zip(tables, corners, strict=True)]
        expected = family.exact(alone, lengths[b, None])
        assert_close(total[b], expected[0][0])
        assert_close(marginals[b][corners[0]], expected[1][0])
        assert_close(marginals[b].sum(), expected[1].sum())


def test_a_width_of_one(family, backend):
    tables = family.scores(1, 2)
    found = everything(family.build(tables, backend=backend))
    assert_close(found[:3], family.exact(tables, torch.tensor([1, 1])))


@pytest.mark.parametrize("junk", [math.nan, math.inf, -math.inf, 1e30])
def test_padding_changes_nothing(family, backend, junk):
    tables, lengths = family.scores(4, 2), torch.tensor([3, 1])
    padding = family.padding(lengths, 4)
    clean = family.build(tables, lengths, backend=backend)
    dirty = family.build(
        [tables[0].masked_fill(padding, junk), *tables[1:]], lengths, backend=backend
    )
    rounding = 1e-12 * (backend == "triton")  # Its threads add in no fixed order.
    assert_close(everything(dirty), everything(clean), atol=rounding, rtol=0)
    value, padding = clean.sample(), padding if family.indicators else padding.all(-1)
    assert not value[padding].any()
    for spoilt in value.masked_fill(padding, -100), value.double().masked_fill(padding, junk):
        assert torch.equal(clean.log_prob(spoilt), clean.log_prob(value))


@pytest.mark.parametrize("shift", [-20.0, 90.0, 1e5, -1e9])
@pytest.mark.parametrize("name", ["projective", "non-projective", "non-projective-forest"])
def test_shifting_all_arcs_moves_only_the_partition(backend, name, shift):
    family = BY_NAME[name]
    (arcs,) = family.scores(4, 1)
    total, marginals, _ = family.exact([arcs], torch.tensor([4]))
    crf = family.build([arcs + shift], backend=backend)
    assert_close(crf.log_partition - 4 * shift, total, atol=1e-5, rtol=0)
    assert_close(crf.marginals, marginals, atol=1e-6, rtol=0)


@pytest.mark.parametrize("mask", [-1e4, -1e9, -1e30, torch.finfo(torch.float32).min])
def test_a_very_low_score_acts_as_a_mask(family, backend, mask):
    tables = family.scores(4, 2, dtype=torch.float32)
    crf = family.build(tables, backend=backend)
    best = crf.mode if family.indicators else torch.eye(tables[0].size(-1))[crf.mode]
    allowed = (torch.rand(best.shape) < 0.5) | (best > 0)
    low = family.build([tables[0].where(allowed, mask), *tables[1:]], backend=backend)
    assert_close(everything(low)[:5], everything(crf.constrain(allowed))[:5])


def test_roots_and_projectivity_belong_to_the_instance(backend):
    options = [{"projective": p, "single_root": r} for p in (True, False) for r in (True, False)]
    crfs = [DependencyCRF(torch.zeros(3, 4), backend=backend, **o) for o in options]
    assert [round(crf.log_partition.exp().item()) for crf in crfs] == [7, 12, 9, 16]
    assert kl_divergence(crfs[0], crfs[3]).item() == pytest.approx(math.log(16 / 7))
    with pytest.raises(NotImplementedError, match="every tree of the first"):
        kl_divergence(crfs[1], crfs[2])


def test_rows_and_cells_get_noise_of_their_own(backend):
    chain = LinearChainCRF(torch.zeros(3_000, 2, 2), torch.zeros(2, 2), backend=backend)
    soft = chain.relaxed(1.0).rsample()[..., 0]  # Each is uniform on (0, 1).
    assert len(soft.unique()) > 0.99 * soft.numel()
    standard = (soft - 0.5) * 12**0.5
    assert_mean(standard.prod(1), 0, sharper_than=0.11)
    assert_mean(standard.square().mean(1), 1, sharper_than=0.07)


def test_a_row_with_no_structure(family, backend):
    tables = family.scores(3, 2)
    tables[0][1, int(family.name == "alignment")] = -math.inf
    crf = family.build([t.requires_grad_() for t in tables], backend=backend)
    alone = family.build([table[0] for table in tables])
    assert_close(crf.log_partition, torch.stack([alone.log_partition, torch.tensor(-math.inf)]))
    assert crf.log_prob(alone.mode)[1] == -math.inf and (crf.top_k(2)[0][:, 1] == -1).all()
    assert not crf.marginals[1].any() and crf.entropy()[1] == 0
    for result in crf.log_partition, crf.marginals.square(), crf.entropy():
        assert all(g.isfinite().all() and not g[1].any() for g in gradients(result, tables))
    for request in crf.sample, lambda: crf.mode, crf.relaxed(1.0).rsample:
        with pytest.raises(ValueError, match=r"Row \[1\] allows no"):
            request()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
@pytest.mark.parametrize("tracked", [False, True])
def test_every_grad_mode_leaves_inputs_alone(family, backend, mode, tracked):
    tables = [table.requires_grad_(tracked) for table in family.scores(3, 2)]
    before = deepcopy(tables)
    expected = everything(family.build(before, torch.tensor([3, 2]), backend=backend))
    with mode():
        given = tables if tracked else [table.clone() for table in tables]
        found = everything(family.build(given, torch.tensor([3, 2]), backend=backend))
    assert_close(found, expected)
    assert_close(given, before, atol=0, rtol=0)
    assert all(table.requires_grad == tracked and table.grad is None for table in given)
    assert any(x.requires_grad for x in found) == (tracked and mode is torch.enable_grad)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script.*")
def test_forward_mode_and_torch_func(family, backend):
    first, *rest = family.scores(3, 2)
    direction, lengths = torch.randn_like(first), torch.tensor([3, 2])
    marginals = family.exact([first, *rest], lengths)[1]

    def build(scores):
        return family.build([scores, *rest], lengths, backend=backend)

    def total(scores):
        return build(scores).log_partition.sum()

    with torch.autograd.forward_ad.dual_level():
        dual = total(torch.autograd.forward_ad.make_dual(first, direction))
        slope = torch.autograd.forward_ad.unpack_dual(dual).tangent
    assert_close(slope, (marginals * direction).sum())
    assert_close(torch.func.grad(total)(first), marginals)
    _, found = torch.func.jvp(lambda x: build(x).marginals, (first,), (direction,))
    _, expected = torch.func.jvp(
        lambda x: family.exact([x, *rest], lengths)[1], (first,), (direction,)
    )
    assert_close(found, expected)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_and_autocast_lose_nothing(family, backend, dtype):
    tables = [table.requires_grad_() for table in family.scores(9, 2, dtype=dtype, scale=5.0)]
    expected = everything(family.build([table.float() for table in tables], backend=backend))
    with torch.autocast(tables[0].device.type, dtype):
        crf = family.build(tables, backend=backend)
        assert_close(everything(crf), expected)
        assert crf.support.check(crf.sample([50])).all()
    assert_close(gradients(crf.log_partition, tables)[0], expected[1].to(dtype))


@pytest.mark.large
def test_several_batch_axes(family, backend):
    tables, lengths = family.scores(3, 2, 4), torch.tensor([3, 1, 2, 3])
    crf = family.build(tables, lengths, backend=backend)
    flat = family.build([t.flatten(0, 1) for t in tables], lengths.repeat(2), backend=backend)
    for found, expected in zip(everything(crf), everything(flat), strict=True):
        assert_close(found.flatten(), expected.flatten())
    wide = family.build([t[:, None] for t in tables], lengths, backend=backend).expand([5, 2, 3, 4])
    assert all(x.shape[:4] == (5, 2, 3, 4) for x in (wide.mode, wide.marginals, wide.entropy()))
    assert wide.log_prob(wide.sample([6])).isfinite().all()
    assert wide.top_k(2)[1].shape == (2, 5, 2, 3, 4)


def test_an_empty_batch(family, backend):
    crf = family.build(family.scores(3, 0), torch.zeros(0).long(), backend=backend)
    assert all(0 in result.shape for result in everything(crf))
    assert family.build(family.scores(3), backend=backend).sample([0]).size(0) == 0


def test_a_crf_can_be_copied_and_pickled(family):
    crf = family.build(family.scores(3, 2))
    assert_close(everything(pickle.loads(pickle.dumps(crf))), everything(deepcopy(crf)))
    support = pickle.loads(pickle.dumps(crf.support))
    assert support.check(crf.mode).all() and not support.check(crf.mode + 9).any()


@pytest.mark.parametrize("scale", [1.0, 8.0, 30.0, 120.0, 1e3])
def test_back_ends_agree_around_the_limits_of_plain_floats(family, scale):
    family = {"chain": Chain("", 21, False), "semi-markov": SemiMarkov("", 4, 9)}.get(
        family.name, family
    )
    tables, lengths = family.scores(24, 12, scale=scale), torch.randint(1, 25, [12])
    tables[0][::2][torch.rand(tables[0][::2].shape) < 0.1] = -1e4
    tables = [tables[0].requires_grad_(), *(table[0].requires_grad_() for table in tables[1:])]
    results, weights = [], torch.randn_like(tables[0])
    for backend in "auto", "torch-struct":
        crf = family.build(tables, lengths, backend=backend)
        total, marginals = crf.log_partition, crf.marginals
        results.append([total, marginals, *gradients(total, tables)])
        results[-1] += [*gradients(marginals, tables, weights), *gradients(crf.entropy(), tables)]
    assert_close(*results, atol=1e-7, rtol=1e-10)


def catalan(n):
    return math.comb(2 * n, n) // (n + 1)


LONG = {
    "chain": (10_000, 3**10_000),
    "semi-markov": (10_000, None),
    "unlabelled-tree": (300, catalan(299)),
    "projective": (300, math.comb(3 * 300 - 2, 299) // 300),
    "non-projective": (300, 300**299),
    "non-projective-forest": (300, 301**299),
}
SHORTER = {  # for the back end that takes a few operations a step
    "chain": (1000, 3**1000),
    "semi-markov": (1000, None),
    "projective": (120, math.comb(3 * 120 - 2, 119) // 120),
}


@pytest.mark.large
@pytest.mark.parametrize("name", LONG)
def test_long_inputs_stay_finite_and_normalised(backend, name):
    family, (width, count) = BY_NAME[name], LONG[name]
    if backend == "torch" and name in SHORTER:
        width, count = SHORTER[name]
    if count:
        uniform = family.build(family.scores(width, scale=0.0), backend=backend)
        assert uniform.log_partition.item() == pytest.approx(math.log(count), rel=1e-12)
    crf = family.build(family.scores(width, scale=30.0, dtype=torch.float32), backend=backend)
    marginals = crf.marginals.double()
    if name == "semi-markov":
        assert (marginals.sum((0, 2)) @ torch.arange(1.0, 4).double()).item() == pytest.approx(
            width
        )
    elif name == "unlabelled-tree":
        assert marginals.sum().item() == pytest.approx(2 * width - 1)
    else:
        assert_close(marginals.sum(-1), torch.ones(width).double(), atol=1e-6, rtol=0)
    best, drawn = crf.log_prob(torch.stack([crf.mode, crf.sample()]))
    assert -math.inf < drawn <= best <= 0 and marginals.min() >= 0


z = torch.zeros


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: LinearChainCRF(z(2, 4, 3), z(3, 3), torch.tensor([2, 5])), r"lengths\[1\] is 5"),
        (lambda: TreeCRF(z(2, 4, 4, 1), torch.tensor([-1, 1])), r"lengths\[0\] is -1"),
        (lambda: TreeCRF(z(2, 4, 4, 1), torch.tensor([1.0, 2.0])), "lengths is torch.float32"),
        (lambda: DependencyCRF(z(2, 4, 5), torch.tensor([1, 1, 1])), "do not broadcast"),
        (lambda: LinearChainCRF(z(4), z(4, 4)), "emissions has shape"),
        (lambda: LinearChainCRF(z(4, 3), z(2, 2)), "transitions has shape"),
        (lambda: LinearChainCRF(z(4, 3), z(3, 3), start=z(2)), "start has shape"),
        (lambda: SemiMarkovCRF(z(4, 2, 3), z(2, 2)), "transitions has shape"),
        (lambda: TreeCRF(z(2, 4, 4)), "C = 1 for trees without labels"),
        (lambda: DependencyCRF(z(4, 4)), "column 0"),
        (lambda: DependencyCRF(z(2, 3), backend="cuda"), "backend is 'cuda'"),
        (lambda: DependencyCRF(z(2, 3) / 0), r"arcs\[0, 0\] is NaN"),
        (lambda: SemiMarkovCRF(z(2, 1, 1), 1 / z(1, 1)), r"transitions\[0, 0\] is NaN or \+inf"),
        (lambda: DependencyCRF(z(2, 3)).log_prob(z(3)), "value has shape"),
        (lambda: DependencyCRF(z(2, 3)).log_prob(torch.tensor([2, 1])), "form no cycle"),
        (lambda: LinearChainCRF(z(1, 3), z(3, 3)).log_prob(z(2, 1) + 3), r"value\[0\] is outside"),
        (lambda: LinearChainCRF(z(1, 3), z(3, 3)).log_prob(z(1) + 0.5), "whole numbers"),
        (lambda: TreeCRF(z(2, 2, 1)).log_prob(z(2, 2, 1)), "2n - 1 spans"),
        (lambda: TreeCRF(z(2, 2, 1)).constrain(z(2, 2, 1)), "boolean mask"),
        (lambda: TreeCRF(z(2, 2, 1)).top_k(0), "at least one"),
        (lambda: TreeCRF(z(2, 2, 1)).relaxed(0.0), "temperature is 0"),
        (lambda: TreeCRF(z(40, 40, 1), enumerable=True).enumerate_support(), r"10\^20.8 trees"),
        (lambda: kl_divergence(TreeCRF(z(2, 2, 1)), TreeCRF(z(2, 2, 1), 1)), "same lengths"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace.*")
def test_tracing_is_refused_since_it_would_freeze_results():
    with pytest.raises(NotImplementedError, match="jit_compile=False"):
        torch.jit.trace(lambda arcs: DependencyCRF(arcs).mode, z(2, 3))


def test_without_validation_nan_spoils_its_own_row_visibly(family, backend):
    tables = family.scores(3, 2)
    cell = family.padding(torch.tensor([3]), 3).flatten().int().argmin()
    tables[family.name == "grammar"][1].flatten()[cell * (family.name != "grammar")] = math.nan
    crf = family.build(tables, backend=backend, validate_args=False)
    assert crf.log_partition.isnan().tolist() == [False, True]
    assert crf.marginals.flatten(1).isnan().any(1).tolist() == [False, True]
    with pytest.raises(ValueError, match=r"Row \[1\] has a score of NaN"):
        crf.sample()


def test_what_cannot_fit_is_refused_with_its_size(family, backend):
    linear = "chain" in family.name or family.name in ("semi-markov", "ctc", "automaton")
    shapes = family.shapes(10**10 if linear else 10**5)
    small = family.build(family.scores(30), backend=backend)

    def huge():
        return family.build([z(()).expand(64, *s) for s in shapes], backend=backend)

    for request in (
        lambda: huge().log_partition,
        lambda: huge().marginals,
        lambda: huge().mode,
        lambda: huge().entropy(),
        lambda: huge().sample(),
        lambda: small.sample([10**12]),
        lambda: small.top_k(10**12),
    ):
        with pytest.raises(MemoryError, match=r"needs about [\d,.]+ GB"):
            request()
