import itertools
import math

import pyro
import pytest
import torch
from draws import assert_frequencies
from enumeration import gradients
from pyro.ops.provenance import get_provenance, track_provenance
from torch.testing import assert_close

from pyro_nlp.distributions import PairwiseCRF

VALUES = torch.tensor(list(itertools.product(range(3), repeat=5)))
HOT = torch.eye(3).double()[VALUES]


def forest(seed, scale=1.0, forbid=0.0, loops=False):
    """Five variables in a random forest, numbered at random, with NaN off its edges."""
    torch.manual_seed(seed)
    edges, order = torch.zeros(5, 5, dtype=torch.bool), torch.randperm(5).tolist()
    for k in range(1, 5 - seed % 2):
        edges[tuple(sorted([order[k], order[k - 1 if seed < 2 else torch.randint(k, ())]]))] = True
    edges |= (torch.rand(5, 5) < 0.6 * loops).triu(1)
    unary, pairs = scale * torch.randn(5, 3).double(), scale * torch.randn(5, 5, 3, 3).double()
    for table in unary, pairs:
        table[..., 1:][torch.rand(table[..., 1:].shape) < forbid] = -math.inf
    pairs[~edges] = math.nan
    return unary.requires_grad_(), pairs.requires_grad_(), edges


def scores(unary, pairs, edges):
    total = unary[torch.arange(5), VALUES].sum(-1)
    for i, j in edges.nonzero():
        total = total + pairs[i, j, VALUES[:, i], VALUES[:, j]]
    return total


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("scale, forbid", [(1.0, 0.0), (1.0, 0.4), (1e6, 0.2)])
@pytest.mark.parametrize("loops", [False, True])
def test_forests_and_small_graphs_are_exact_whatever_the_rounds(seed, scale, forbid, loops):
    *tables, edges = forest(seed, scale, forbid, loops)
    crf = PairwiseCRF(*tables, edges=edges, rounds=1, most_listed=3**5 * loops)
    totals = scores(*tables, edges)
    allowed = totals.isfinite()
    log_p, hot = totals[allowed].log_softmax(0), HOT[allowed]
    both = torch.einsum("k,kia,kjb->ijab", log_p.exp(), hot, hot) * edges[..., None, None]
    best = totals[:, None, None].where(HOT > 0, -math.inf).max(0).values
    for found, expected in [
        (crf.log_partition, totals.logsumexp(0)),
        (crf.marginals, torch.tensordot(log_p.exp(), hot, 1)),
        (crf.edge_marginals, both),
        (crf.max_marginals, best.softmax(-1)),
        (crf.entropy(), -log_p.exp() @ log_p),
        (crf.log_prob(VALUES[allowed]), log_p),
    ]:
        weights = torch.randn_like(expected)
        assert_close(found, expected)
        assert_close(gradients(found, tables, weights), gradients(expected, tables, weights))
    assert crf.is_exact and torch.equal(crf.mode, VALUES[totals.argmax()])
    assert_close(crf.score(VALUES), totals)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("loops", [False, True])
def test_samples_from_a_forest_or_a_small_graph_are_exact(seed, loops):
    *tables, edges = forest(seed, forbid=0.2, loops=loops)
    drawn = PairwiseCRF(*tables, edges=edges).sample([20_000])
    seen = (drawn * 3 ** torch.arange(4, -1, -1)).sum(-1).bincount(minlength=len(VALUES))
    assert_frequencies(seen, 20_000, scores(*tables, edges).softmax(0))


def test_the_mode_of_a_tree_breaks_ties_consistently():
    pairs = torch.zeros(3, 3, 2, 2)
    pairs[0, 2], pairs[1, 2] = torch.eye(2), 1 - torch.eye(2)
    crf = PairwiseCRF(torch.zeros(3, 2), pairs)
    assert crf.is_exact and crf.score(crf.mode) == 2


@pytest.mark.parametrize(
    "member, reduce", [("marginals", torch.sum), ("max_marginals", torch.amax)]
)
def test_cycles_follow_the_damped_update(member, reduce):
    unary, pairs = torch.randn(4, 3).double(), torch.randn(4, 4, 3, 3).double()
    tables = [unary.requires_grad_(), pairs.requires_grad_()]
    messages = dict.fromkeys(itertools.permutations(range(4), 2), torch.ones(3).double() / 3)

    def heard(i, but=None):
        return math.prod(
            (messages[k, i] for k in range(4) if k not in (i, but)), start=unary[i].exp()
        )

    for _ in range(3):
        new = {}
        for i, j in messages:
            sent = reduce(heard(i, j)[:, None] * (pairs[i, j] if i < j else pairs[j, i].T).exp(), 0)
            new[i, j] = 0.3 * messages[i, j] + 0.7 * sent / sent.sum()
        messages = new
    expected = torch.stack([heard(i) / heard(i).sum() for i in range(4)])
    crf = PairwiseCRF(unary, pairs, rounds=3, damping=0.3, most_listed=0)
    weights = torch.randn(4, 3)
    found = getattr(crf, member)
    assert_close(found, expected)
    assert_close(gradients(found, tables, weights), gradients(expected, tables, weights))
    assert not crf.is_exact


def test_weak_cycles_are_nearly_exact():
    tables = torch.randn(5, 3).double(), 0.2 * torch.randn(5, 5, 3, 3).double()
    totals = scores(*tables, torch.ones(5, 5).triu(1))
    crf = PairwiseCRF(*tables, rounds=30, most_listed=3**5 - 1)
    assert 1e-6 < abs(crf.log_partition - totals.logsumexp(0)) < 0.01
    assert_close(crf.approximate_log_prob(VALUES), totals - crf.log_partition)
    with pytest.raises(NotImplementedError, match="approximate_log_prob"):
        pyro.poutine.trace(lambda: pyro.sample("y", crf)).get_trace().log_prob_sum()


def test_each_row_is_as_if_alone_in_any_precision_and_mode():
    unary, pairs = torch.randn(2, 5, 6, 2).bfloat16(), torch.randn(5, 6, 6, 2, 2).bfloat16()
    unary[:, 1, 2:], lengths = math.nan, torch.tensor([6, 2, 4, 1, 3])
    with torch.inference_mode(), torch.autocast(unary.device.type, torch.bfloat16):
        crf = PairwiseCRF(unary, pairs, lengths, rounds=1, most_listed=16)
        found = crf.log_partition, crf.entropy(), crf.marginals, crf.mode
    assert crf.is_exact.tolist() == [[False, True, True, True, True]] * 2
    for b, n in enumerate(lengths.tolist()):
        alone = PairwiseCRF(
            unary[1, b, :n].float(), pairs[b, :n, :n].float(), rounds=1, most_listed=16
        )
        expected = alone.log_partition, alone.entropy(), alone.marginals, alone.mode
        assert_close([x[1, b] if x.dim() == 2 else x[1, b, :n] for x in found], list(expected))
        assert not found[2][:, b, n:].any() and not found[3][:, b, n:].any()


def test_it_is_a_site_that_keeps_provenance_and_takes_constraints():
    unary, pairs, edges = forest(0)
    crf = PairwiseCRF(unary, track_provenance(pairs, frozenset({"z"})), edges=edges)
    allowed = torch.ones(5, 3, dtype=torch.bool)
    allowed[0, 1:] = False
    given = crf.constrain(allowed)
    assert_close((given.log_partition - crf.log_partition).exp(), crf.marginals[0, 0])
    with pyro.plate("rows", 4):
        labels = pyro.sample("labels", given)
    assert labels.shape == (4, 5) and not labels[:, 0].any() and get_provenance(labels) == {"z"}
    nothing = crf.constrain(allowed & False)
    assert nothing.log_partition == -math.inf
    with pytest.raises(ValueError, match="allows no labels"):
        nothing.sample()


z = torch.zeros


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: PairwiseCRF(z(2, 3), z(2, 2, 3)), "pairs has shape"),
        (lambda: PairwiseCRF(z(2, 1), z(2, 2, 1, 1) / 0), r"pairs\[0, 1, 0, 0\] is NaN"),
        (lambda: PairwiseCRF(z(2, 1), z(2, 2, 1, 1), damping=1), "damping"),
        (lambda: PairwiseCRF(z(2, 1), z(2, 2, 1, 1)).log_prob(z(2) + 1), "outside the support"),
        (lambda: PairwiseCRF(z(9, 9), z(9, 9, 9, 9)).expand([10**9]).marginals, "GB"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises((ValueError, MemoryError), match=message):
        make()
