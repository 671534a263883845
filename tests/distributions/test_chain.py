"""What only chains have: transitions that broadcast, and marginals of edges."""

import itertools
import math

import pytest
import torch
from enumeration import BY_NAME, gradients
from torch.distributions import kl_divergence
from torch.testing import assert_close

from pyro_nlp.distributions import LinearChainCRF

LENGTHS = torch.tensor([4, 1, 3])


def listed(emissions, transitions):
    """For each row, its taggings one-hot and their log-probabilities."""
    tables = emissions, transitions.expand(3, 3, 2, 2), torch.zeros(2), torch.zeros(2)
    rows = BY_NAME["stepwise-chain"].rows(tables, LENGTHS)
    return [(hot, totals.log_softmax(0)) for _, totals, hot in rows]


@pytest.mark.parametrize("shape", [(2, 2), (1, 2), (1, 3, 2, 2), (3, 1, 2, 2), (3, 3, 2, 1)])
def test_edge_marginals_and_kl_under_any_transitions(backend, shape):
    tables = [torch.randn(s).double().requires_grad_() for s in ((3, 4, 2), shape, (1, 3, 2, 2))]
    chain, other = (
        LinearChainCRF(tables[0], t, LENGTHS, by_step=t.dim() > 2, backend=backend)
        for t in tables[1:]
    )
    p, q = listed(*tables[:2]), listed(tables[0], tables[2])
    edges = [torch.einsum("k,kni,knj->nij", log.exp(), hot[:, :-1], hot[:, 1:]) for hot, log in p]
    kl = [(a.exp() * (a - b)).sum() for (_, a), (_, b) in zip(p, q, strict=True)]
    for found, expected in (chain.edge_marginals, edges), (kl_divergence(chain, other), kl):
        weights, expected = torch.randn_like(found), torch.stack(expected)
        assert_close(found, expected)
        assert_close(gradients(found, tables, weights), gradients(expected, tables, weights))


def test_batch_axes_broadcast_against_each_other(backend):
    emissions, transitions = torch.randn(3, 4, 2), torch.randn(2, 1, 2, 2)
    found = LinearChainCRF(emissions, transitions, backend=backend).log_partition
    for i, j in itertools.product(range(2), range(3)):
        assert_close(found[i, j], LinearChainCRF(emissions[j], transitions[i, 0]).log_partition)


def test_one_token_takes_a_matrix_for_each_of_no_steps(backend):
    chain = LinearChainCRF(
        torch.zeros(2, 1, 3), torch.zeros(2, 0, 3, 3), by_step=True, backend=backend
    )
    assert_close(chain.log_partition, torch.full((2,), math.log(3)))
    assert chain.edge_marginals.shape == (2, 0, 3, 3)


@pytest.mark.parametrize("steps", [1, 9])
@pytest.mark.cpu
def test_large_shared_transitions_get_their_gradient_without_a_copy_for_each_row(steps):
    tables = [
        torch.randn(s).double().requires_grad_() for s in ((120, 10, 100), (1, steps, 100, 100))
    ]
    weights = torch.randn(120).double()
    found = LinearChainCRF(*tables, by_step=True).log_partition
    forward = tables[0][:, 0]
    for t in range(1, 10):
        forward = (forward.exp() @ tables[1][0, (t - 1) % steps].exp()).log() + tables[0][:, t]
    expected = gradients(forward.logsumexp(-1), tables, weights)
    assert_close(gradients(found, tables, weights), expected)


def test_a_tag_that_is_hopeless_at_first_can_win_in_the_end(backend):
    emissions = torch.tensor([[0.0, -400.0]] * 3 + [[-350.0, 0.0]] * 4).double()
    chain = LinearChainCRF(emissions, torch.eye(2).double().log(), backend=backend)
    assert chain.log_partition.item() == pytest.approx(-1200)
    assert_close(chain.marginals[:, 1], torch.ones(7).double())


@pytest.mark.parametrize("rows", [2, 3, 5])
@pytest.mark.parametrize("by_step", [False, True])
def test_by_step_alone_tells_steps_from_rows(rows, by_step):
    emissions, matrices = torch.randn(rows, 4, 2), torch.randn(3 if by_step else rows, 2, 2)
    chain = LinearChainCRF(emissions, matrices, by_step=by_step)
    alone = LinearChainCRF(emissions[1], matrices if by_step else matrices[1], by_step=by_step)
    assert_close(chain.tilt(torch.zeros(6, 1, 4, 2)).log_partition[5, 1], alone.log_partition)
    assert torch.equal(chain.transitions, matrices)


@pytest.mark.parametrize("shape", [(3, 1), (1, 3), (3, 3)])
def test_axes_that_look_meant_for_steps_are_pointed_out(shape):
    with pytest.warns(UserWarning, match="by_step=True"):
        LinearChainCRF(torch.zeros(3, 4, 2), torch.zeros(*shape, 2, 2))
    with pytest.raises(ValueError, match="by_step=True"):
        LinearChainCRF(torch.zeros(2, 4, 2), torch.zeros(*shape[:1], 3, 2, 2))
