"""The path that CUDA takes: how many operations it launches, and what it reads back."""

from collections import Counter

import pytest
import torch
from enumeration import BY_NAME, Chain, gradients
from torch.distributions import kl_divergence
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from pyro_nlp.distributions import CTC, DependencyCRF, LinearChainCRF, LowRankPCFG, TreeCRF
from pyro_nlp.distributions import LowRankChainCRF as LowRank
from pyro_nlp.distributions._engines import plan, spanning, sweeps, tensors
from pyro_nlp.distributions._structure import _KEPT
from pyro_nlp.networks import CRFLayer, crf_operators

READS = "_local_scalar_dense", "equal", "nonzero", "_unique2", "masked_select", "lift_fresh"


class Watched(TorchDispatchMode):
    """Counts the operations that are not views, and the traffic with the host either way."""

    def __init__(self, monkeypatch):
        super().__init__()
        self.launched, self.reads = 0, Counter()
        for owner, name in (torch.Tensor, "numpy"), (torch.Tensor, "tolist"), (torch, "from_numpy"):
            monkeypatch.setattr(owner, name, self._noted(name, getattr(owner, name)))

    def _noted(self, name, function):
        def noted(*arguments, **options):
            self.reads[name] += 1
            return function(*arguments, **options)

        return noted

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        name = operation.__name__.split(".")[0]
        self.launched += not operation.is_view
        self.reads.update([name] * (name in READS))
        return operation(*arguments, **options or {})


@pytest.fixture
def warm(monkeypatch):
    def second_call(call):
        call()
        with monkeypatch.context() as patches, Watched(patches) as watched:
            call()
        return watched

    return second_call


@pytest.mark.parametrize(
    "family, most",
    [
        (Chain("chain", 64, False), 400),
        (BY_NAME["projective"], 1100),
        (BY_NAME["unlabelled-tree"], 400),
        (BY_NAME["non-projective"], 55),
    ],
    ids=str,
)
def test_log_z_and_its_gradient_take_few_operations_and_one_read(warm, family, most):
    tables = [x.requires_grad_() for x in family.scores(40, 2, dtype=torch.float32)]
    lengths = torch.tensor([40, 31])
    seen = warm(
        lambda: gradients(family.build(tables, lengths, backend="torch").log_partition, tables)
    )
    assert 30 < seen.launched <= most
    assert seen.reads == {"_local_scalar_dense": 1 + (family.name == "non-projective")}


def test_nothing_is_read_without_validation(warm, family):
    tables, lengths = [x.requires_grad_() for x in family.scores(5, 3)], torch.tensor([5, 1, 3])
    if family.name.startswith("non-projective") or family.name == "recurrence":
        pytest.skip("it searches or checks on the host")

    def members():
        crf = family.build(tables, lengths, backend="torch", validate_args=False)
        soft, given = crf.relaxed(0.5), crf.constrain(tables[0] > -3)
        sums = crf.log_prob(crf.mode), crf.log_prob(crf.sample([2])), crf.marginals.square()
        for result in *sums, crf.entropy(), kl_divergence(given, crf), soft.rsample().square():
            gradients(result, tables)

    assert not warm(members).reads


def test_a_recurrence_is_read_once_for_its_sums(warm):
    family = BY_NAME["recurrence"]
    tables, lengths = [x.requires_grad_() for x in family.scores(9, 2)], torch.tensor([9, 4])
    seen = warm(lambda: gradients(family.build(tables, lengths, backend="torch").entropy(), tables))
    assert seen.reads == {"_local_scalar_dense": 1}


def test_the_layer_is_read_once(warm, monkeypatch):
    monkeypatch.setattr(crf_operators, "chosen", lambda *_: "torch")
    layer, mask = CRFLayer(3, True, constraints=["O", "B-X", "I-X"]), torch.randint(2, (4, 6))
    emissions, tags = torch.randn(4, 6, 3), torch.randint(2, (4, 6))
    expected = layer(emissions, tags, mask)
    monkeypatch.setattr(CRFLayer, "_in_one_call", CRFLayer._log_likelihood)
    assert_close(layer(emissions, tags, mask), expected)
    assert warm(lambda: layer(emissions, tags, mask).backward()).reads == {"_local_scalar_dense": 1}


@pytest.mark.cpu
@pytest.mark.parametrize("validate", [False, True])
def test_errors_stay(validate):
    z, options = torch.zeros, {"backend": "torch", "validate_args": validate}
    for make, message in [
        (lambda: TreeCRF(z(2, 4, 4, 1), torch.tensor([2, 5]), **options), r"lengths\[1\] is 5"),
        (lambda: CTC(z(4, 3), torch.tensor([1, 0]), **options), r"labels\[1\] is the blank"),
        (lambda: DependencyCRF(z(2, 3).log(), **options).mode, "allows no tree"),
    ]:
        with pytest.raises(ValueError, match=message):
            make()


def test_only_the_rows_that_are_badly_conditioned_are_eliminated(monkeypatch):
    family, redone, stably = BY_NAME["non-projective-forest"], [], spanning._stably
    monkeypatch.setattr(spanning, "_stably", lambda x, *y: redone.append(x.shape) or stably(x, *y))
    (arcs,), lengths = family.scores(4, 5), torch.tensor([4, 4, 2, 3, 4])
    arcs[1, :, 0] -= 40.0  # The diagonal then rounds the root's weights away.
    found = family.build([arcs.requires_grad_()], lengths, backend="torch").marginals
    expected = family.exact([arcs], lengths)[1]
    assert_close(*([x, *gradients(x.square(), [arcs])] for x in (found, expected)))
    assert redone == [(1,)]


@pytest.fixture
def all_products(monkeypatch):
    """Every wavefront that can be a matrix product is one, and nothing else may stand in."""
    monkeypatch.setattr(plan, "LARGE", 1)
    _KEPT.clear()
    yield lambda: monkeypatch.setattr(tensors, "Sweeps", None)
    _KEPT.clear()


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("scale, forbid", [(1.0, 0.0), (5.0, 0.2), (1e3, 0.0)])
@pytest.mark.parametrize("name", ["chain", "stepwise-chain", "semi-markov", "grammar"])
def test_products_against_enumeration(all_products, name, scale, forbid, shared):
    family, lengths = BY_NAME[name], torch.tensor([4, 1, 3])
    first, *rest = family.scores(4, 3, scale=scale)
    tables = [first.masked_fill(family.padding(lengths, 4), torch.nan), *rest]
    for table, count in zip(tables[1:], family.listing(4, 4)[1][1:], strict=True):
        table[(torch.rand(table.shape) < forbid) & (count[0] == 0)] = -torch.inf
    tables = [(x[0] if shared and i else x).requires_grad_() for i, x in enumerate(tables)]
    if scale < 100:
        all_products()
    crf = family.build(tables, lengths, backend="torch")
    with torch.no_grad():
        assert_close(crf.log_partition, family.exact(tables, lengths)[0])
    ours = crf.log_partition, crf.marginals, crf.entropy()
    for found, expected in zip(ours, family.exact(tables, lengths), strict=True):
        weights = torch.randn_like(expected)
        assert_close(
            *([x, *gradients(x, tables, weights)] for x in (found, expected)), atol=1e-6, rtol=1e-6
        )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_products_of_low_rank(all_products, dtype):
    chain, grammar = [(3, 5, 4), (4, 2), (2, 4)], [(3, 5, 2), (3, 2), (2, 5), (2, 5), (3,)]
    for kind, shapes in (LowRank, chain), (LowRankPCFG, grammar):
        tables = [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]
        crf, results = kind(*tables, torch.tensor([5, 2, 4]), backend="torch"), []
        dense = crf.dense()
        dense.backend = "torch-struct"
        for own in crf, dense:
            found = own.log_partition, own.marginals.square()
            results.append([*found, *(x for y in found for x in gradients(y, tables))])
        assert_close(*results, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("gap", [15.0, 50.0, 400.0])
def test_a_product_that_may_have_underflowed_is_not_believed(gap):
    emissions = torch.full((7, 140), -2 * gap)
    emissions[:, :2] = torch.tensor([[0.0, -gap]] * 3 + [[-gap, 0.0]] * 4)
    crf = LinearChainCRF(emissions, torch.eye(140).log(), backend="torch")
    assert crf.log_partition.item() == pytest.approx(-3 * gap)
    assert_close(crf.marginals[:, 1], torch.ones(7))


def test_a_plan_too_large_to_keep_its_terms_and_indices(family, monkeypatch):
    monkeypatch.setattr(plan, "_MOST_INDEXED", 0)
    monkeypatch.setattr(plan, "_TERMS_AT_ONCE", 5)
    monkeypatch.setattr(sweeps, "_MOST_SAVED", 0)
    _KEPT.clear()
    tables, lengths = [x.requires_grad_() for x in family.scores(4, 2)], torch.tensor([4, 2])
    found = family.build(tables, lengths, backend="torch").entropy()
    _KEPT.clear()
    assert_close(*([x, *gradients(x, tables)] for x in (found, family.exact(tables, lengths)[2])))
