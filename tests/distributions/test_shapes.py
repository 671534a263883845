"""One rule for shapes: a latent goes in as Pyro gives it, whichever counts happen to be equal."""

import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer import Predictive, Trace_ELBO, TraceEnum_ELBO
from pyro.infer.autoguide import AutoNormal
from pyro.infer.mcmc.util import initialize_model
from torch.testing import assert_close

from pyro_nlp.distributions import (
    PCFG,
    HiddenMarkov,
    LinearChainCRF,
    LowRankChainCRF,
    SemiMarkovCRF,
)

ROWS, WIDTH = 3, 4


def varied(*shape):
    return torch.arange(torch.Size(shape).numel()).view(shape).double().sin()


LENGTHS, SCORES = torch.tensor([4, 2, 3]), varied(ROWS, WIDTH, 2)
START, MOVES, NORMAL = varied(2), varied(2, 2), dist.Normal(varied(2), 1.0)
KINDS = {  # from a latent [..., 2, 2]
    "chain": lambda x: LinearChainCRF(SCORES, x, LENGTHS),
    "start": lambda x: LinearChainCRF(SCORES, MOVES, LENGTHS, start=x[..., 0]),
    "low rank": lambda x: LowRankChainCRF(SCORES, x, MOVES, LENGTHS),
    "semi-Markov": lambda x: SemiMarkovCRF(varied(ROWS, WIDTH, 2, 2), x, LENGTHS),
    "grammar": lambda x: PCFG(SCORES[..., :1], x[..., None, :, :], START[:1], LENGTHS),
    "hidden moves": lambda x: HiddenMarkov(START, x, NORMAL, LENGTHS),
    "hidden means": lambda x: HiddenMarkov(START, MOVES, dist.Normal(x[..., 0], 1.0), LENGTHS),
    "hidden words": lambda x: HiddenMarkov(START, MOVES, dist.Categorical(logits=x), LENGTHS),
}
PRIOR = dist.Normal(0 * MOVES, 1.0).to_event(2)


@pytest.fixture(params=KINDS)
def make(request):
    return KINDS[request.param]


def model_of(make, seen, local=False, change=lambda x: x):
    def model():
        matrix = None if local else pyro.sample("matrix", PRIOR)
        with pyro.plate("rows", ROWS):
            matrix = pyro.sample("matrix", PRIOR) if local else matrix
            pyro.sample("seen", make(change(matrix)), obs=seen)

    return model


def joint(make, seen, matrix):
    """A row at a time, so that nothing broadcasts."""
    rows = matrix.expand(ROWS, 2, 2)
    return PRIOR.log_prob(matrix).sum() + sum(make(x).log_prob(seen)[i] for i, x in enumerate(rows))


@pytest.mark.parametrize("count", [ROWS, WIDTH, 2, 7])
@pytest.mark.parametrize("local", [False, True])
def test_vectorised_particles(make, count, local):
    seen, matrices = make(MOVES).sample(), torch.randn(count, ROWS if local else 1, 2, 2).double()

    def guide():
        with pyro.plate("rows", ROWS) if local else poutine.scale(scale=1.0):
            pyro.sample("matrix", dist.Delta(matrices, event_dim=2))

    elbo = Trace_ELBO(count, max_plate_nesting=1, vectorize_particles=True)
    expected = -sum(joint(make, seen, x) for x in matrices) / count
    assert elbo.loss(model_of(make, seen, local), guide) == pytest.approx(expected.item())
    with pytest.raises(ValueError, match=r"no unsqueeze|do not broadcast|Shape mismatch"):
        elbo.loss(model_of(make, seen, local, lambda x: x.unsqueeze(-3)), guide)


@pytest.mark.parametrize("count", [ROWS, WIDTH, 2])
def test_enumeration(make, count):
    seen, matrices = make(MOVES).sample(), torch.randn(count, 2, 2).double()

    def model():
        which = pyro.sample(
            "which", dist.Categorical(torch.ones(count).double()), infer={"enumerate": "parallel"}
        )
        with pyro.plate("rows", ROWS):
            pyro.sample("seen", make(matrices[which]), obs=seen)

    expected = torch.stack([make(x).log_prob(seen).sum() for x in matrices]).exp().mean().log()
    elbo = TraceEnum_ELBO(count, max_plate_nesting=1, vectorize_particles=True)
    assert elbo.loss(model, lambda: None) == pytest.approx(-expected.item())


def assert_predicts(make, predictive, matrices):
    seen = make(MOVES).sample()
    assert predictive()["seen"].shape == (len(matrices), *seen.shape)
    law = predictive.get_vectorized_trace().nodes["seen"]["fn"]
    assert_close(law.log_prob(seen), torch.stack([make(x).log_prob(seen) for x in matrices]))


@pytest.mark.parametrize("count", [ROWS, WIDTH, 2])
def test_predictive_in_parallel(make, count):
    matrices = torch.randn(count, 2, 2).double()
    given = {"matrix": matrices[:, None]}
    assert_predicts(make, Predictive(model_of(make, None), given, parallel=True), matrices)


@pytest.mark.parametrize("count", [ROWS, WIDTH, 2])
@pytest.mark.parametrize("change", [lambda x: x, torch.sin])
def test_samples_as_mcmc_gives_them_are_aligned_or_refused(make, count, change):
    """They are known by their shape, and where the rows have their count only by identity."""
    matrices = torch.randn(count, 2, 2).double()
    predictive = Predictive(
        model_of(make, None, change=change), {"matrix": matrices}, parallel=True
    )
    sliced = make in (KINDS["start"], KINDS["grammar"], KINDS["hidden means"])
    if sliced or (count == ROWS and (change is torch.sin or make is KINDS["hidden words"])):
        with pytest.raises(ValueError, match=rf"Reshape them .* to \[{count}, 1, 2, 2\]"):
            predictive()
    else:
        assert_predicts(make, predictive, change(matrices))


def test_an_autoguide_gives_a_hidden_markov_models_parameters_to_predictive():
    def model(seen=None):
        moves = pyro.sample("moves", dist.Dirichlet(torch.ones(2, 2)).to_event(1))
        means = pyro.sample("means", dist.Normal(torch.zeros(2), 100.0).to_event(1))
        with pyro.plate("rows", ROWS):
            readings = dist.Normal(means, 1e-3)
            pyro.sample("seen", HiddenMarkov(torch.zeros(2), moves.log(), readings, 1), obs=seen)

    (guide := AutoNormal(model, init_scale=50.0))(torch.zeros(ROWS, 1))
    drawn = Predictive(model, guide=guide, num_samples=5, parallel=True)()
    assert ((drawn["seen"] - drawn["means"]).abs().amin(-1) < 0.01).all()


def test_the_potential_of_mcmc(make):
    seen, matrix = make(MOVES).sample(), torch.randn(2, 2).double()
    potential = initialize_model(model_of(make, seen), initial_params={"matrix": matrix})[1]
    assert_close(potential({"matrix": matrix}), -joint(make, seen, matrix))
