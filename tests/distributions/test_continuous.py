"""Distributions on the sphere and the simplex, against series, integrals and closed forms."""

import math

import pyro
import pytest
import torch
from draws import assert_frequencies, assert_mean
from enumeration import gradients
from pyro.distributions import OneHotCategorical
from pyro.ops.provenance import get_provenance, track_provenance
from torch.distributions import MultivariateNormal, kl_divergence
from torch.testing import assert_close

from pyro_nlp.distributions import (
    HypersphericalUniform,
    LogisticNormalDirichlet,
    RelaxedCategorical,
    SoftmaxNormal,
    VonMisesFisher,
)


def bessel(d, kappa):
    """log E[exp(kappa * cos)] on the uniform sphere, and its derivative, by the Bessel series."""
    m = torch.arange(200 + 2 * int(kappa.item())).double()
    terms = 2 * m * (kappa / 2).log() - (m + 1).lgamma() - (m + d / 2).lgamma() + math.lgamma(d / 2)
    return terms.logsumexp(0), terms.softmax(0) @ (2 * m / kappa)


@pytest.mark.parametrize(
    "d, kappa, expected", [(3, 5, 1.3031), (25, 100, 18.8025), (50, 80, 19.5152)]
)
def test_the_kl_to_the_uniform_has_its_known_values(d, kappa, expected):
    found = kl_divergence(VonMisesFisher(torch.randn(d), kappa), HypersphericalUniform(d))
    assert found.item() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("d", [2, 3, 4, 25, 1000, 20_000])
@pytest.mark.parametrize("kappa", [1e-3, 1.0, 30.0, 1e3, 1e5])
def test_the_density_and_kl_with_their_gradients(d, kappa):
    kappa = torch.tensor(kappa, dtype=torch.float64, requires_grad=True)
    vmf = VonMisesFisher(torch.randn(d).double(), kappa)
    uniform, (log_mean, cos) = HypersphericalUniform(d, dtype=torch.float64), bessel(d, kappa)
    value = uniform.sample()
    for found, expected in [
        (vmf.log_prob(value) - uniform.log_prob(value), kappa * value @ vmf.loc - log_mean),
        (kl_divergence(vmf, uniform), kappa * cos - log_mean),
        (uniform.entropy() - vmf.entropy(), kappa * cos - log_mean),
        (vmf.mean @ vmf.loc, cos),
    ]:
        assert_close(found, expected, atol=1e-7, rtol=1e-7)
        assert_close(gradients(found, [kappa]), gradients(expected, [kappa]))


def test_densities_and_kls_on_the_circle():
    angles = torch.arange(2000).double() * math.tau / 2000
    circle = torch.stack([angles.cos(), angles.sin()], -1)
    p, q = (VonMisesFisher(torch.randn(2).double(), kappa) for kappa in (7.0, 2.0))
    for each in p, VonMisesFisher(p.loc, 0.0), HypersphericalUniform(2, dtype=torch.float64):
        assert each.log_prob(circle).exp().mean().item() == pytest.approx(1 / math.tau)
    log_p, log_q = p.log_prob(circle), q.log_prob(circle)
    assert_close(kl_divergence(p, q), math.tau * (log_p.exp() * (log_p - log_q)).mean())


@pytest.mark.parametrize("d, kappa", [(2, 0.5), (2, 300.0), (3, 5.0), (50, 80.0), (200, 1e4)])
def test_samples_and_their_gradients_have_the_right_means(d, kappa):
    count, probe = 10_000, torch.randn(d).double()
    loc, kappa = (
        torch.randn(d).double().requires_grad_(),
        torch.tensor(kappa).double().requires_grad_(),
    )
    copies = [x.expand(count, *x.shape) for x in (loc, kappa)]
    drawn, direction = VonMisesFisher(*copies).rsample(), loc / loc.norm()
    assert_close(drawn.norm(dim=-1), torch.ones(count).double())
    cos = bessel(d, kappa)[1]
    for found, expected, size in [
        (drawn @ probe, cos * direction @ probe, probe.norm()),
        ((drawn @ direction.detach()) ** 2, 1 - (d - 1) * cos / kappa, 1),
    ]:
        samples = [found, *gradients(found, copies)]
        means = [expected, *gradients(expected, [loc, kappa])]
        for each, mean, unit in zip(samples, means, [1, loc.norm(), kappa], strict=True):
            assert_mean(each, mean, sharper_than=0.06 * size / unit)


def test_a_draws_gradient_keeps_its_quantile():
    kappa = torch.full((200,), 2.0, dtype=torch.float64, requires_grad=True)
    cos = VonMisesFisher(torch.tensor([0.0, 0, 1]).double(), kappa).rsample()[:, 2]
    quantile = ((kappa * (cos + 1)).expm1() / (2 * kappa).expm1()).detach()  # Known for d = 3.
    expected = (quantile * (2 * kappa).expm1()).log1p() / kappa - 1
    assert_close(gradients(cos, [kappa]), gradients(expected, [kappa]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_extreme_concentrations_as_sites(dtype):
    kappa = torch.tensor([0.0, 1e-20, 1e8], requires_grad=True)
    vmf = VonMisesFisher(torch.ones(4, dtype=dtype), track_provenance(kappa, frozenset({"k"})))
    with pyro.plate("particles", 400, dim=-2):
        drawn = pyro.sample("z", vmf)
    assert drawn.shape == (400, 3, 4) and get_provenance(drawn) == {"k"}
    assert (drawn[:, 2] - 0.5).abs().max() < 1e-3
    assert_mean(drawn[:, 0].float(), 0, sharper_than=0.2)  # It is uniform on the sphere.
    assert vmf.log_prob(drawn).isfinite().all() and gradients(drawn, [kappa])[0].isfinite().all()


def test_the_laplace_approximation_to_an_uneven_dirichlet():
    approximation = LogisticNormalDirichlet(torch.tensor([1.0, 2.0, 4.0]))
    gaussian = approximation.expand([2]).logits
    assert_close(gaussian.mean[1], math.log(2) * torch.tensor([-1.0, 0, 1]))
    assert_close(gaussian.variance[1], torch.tensor([19.0, 13.0, 10.0]) / 36)
    sharp = torch.tensor([300.0, 100.0, 600.0])
    drawn = LogisticNormalDirichlet(sharp).sample([4_000])
    assert_mean(drawn, sharp / 1000, sharper_than=2e-3, slack=3e-4)  # It is an approximation.


def test_the_simplex_density_and_kl_are_those_of_gaussian_log_ratios():
    tables = [(torch.rand(2, 4).double() + 0.3).requires_grad_() for _ in range(4)]
    p, q = SoftmaxNormal(*tables[:2]), SoftmaxNormal(*tables[2:])
    contrast = torch.eye(4).double()[:3] - torch.eye(4).double()[3]
    a, b = (
        MultivariateNormal(
            d.loc @ contrast.T, contrast @ d.scale.square().diag_embed() @ contrast.T
        )
        for d in (p, q)
    )
    value = p.sample([5])
    for found, expected in [
        (p.log_prob(value), a.log_prob(value.log() @ contrast.T) - value.log().sum(-1)),
        (kl_divergence(p, q), kl_divergence(a, b)),
    ]:
        assert_close(found, expected)
        assert_close(gradients(found, tables), gradients(expected, tables))
    sparse = LogisticNormalDirichlet(torch.full((50,), 1e-3))
    assert sparse.log_prob(sparse.sample([100])).isfinite().all()


@pytest.mark.parametrize("temperature", [1.0, 0.1, 1e-4])
@pytest.mark.parametrize("hard", [False, True])
def test_a_relaxed_categorical_never_underflows(temperature, hard):
    probs = torch.tensor([0.6, 0.3, 0.1, 0.0])
    logits, prior = probs.log().requires_grad_(), OneHotCategorical(torch.ones(4))
    relaxed = RelaxedCategorical(temperature, logits, straight_through=hard).expand([10_000])
    drawn = relaxed.rsample()
    assert_frequencies(drawn.argmax(-1).bincount(minlength=4), 10_000, probs)
    assert not hard or set(drawn.unique().tolist()) == {0, 1}
    assert relaxed.log_rsample()[:, :3].isfinite().all()
    divergence = kl_divergence(relaxed, prior)
    assert_close(divergence[0], torch.xlogy(probs, 4 * probs).sum())
    if hard or temperature < 0.01:
        assert_mean(relaxed.log_prob(drawn) + math.log(4), divergence[0], sharper_than=0.035)
    for result in drawn.square(), relaxed.log_prob(drawn), divergence, relaxed.entropy():
        (gradient,) = gradients(result, [logits])
        assert gradient.isfinite().all() and gradient[:3].any()
    assert kl_divergence(RelaxedCategorical(temperature, torch.zeros(4)), relaxed)[0] == math.inf


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: VonMisesFisher(torch.zeros(2, 3), 1.0), r"loc\[0\] has no direction"),
        (lambda: VonMisesFisher(torch.ones(3), -1.0), "concentration"),
        (lambda: VonMisesFisher(torch.ones(2, 3), torch.ones(3)), "do not broadcast"),
        (lambda: VonMisesFisher(torch.ones(3), 1.0).log_prob(torch.ones(3)), "support"),
        (lambda: HypersphericalUniform(1), "2 or more"),
        (
            lambda: kl_divergence(VonMisesFisher(torch.ones(3), 1.0), HypersphericalUniform(2)),
            "one sphere",
        ),
        (lambda: LogisticNormalDirichlet(torch.tensor([1.0, 0.0])), r"concentration\[1\]"),
        (lambda: RelaxedCategorical(0.0, torch.zeros(2)), "temperature"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("concentration", [10.0, 1e6])
def test_many_vectors_under_each_of_several_directions(concentration):
    torch.manual_seed(0)
    directions, values = torch.randn(3, 1, 8), torch.nn.functional.normalize(torch.randn(5, 8))
    each = [VonMisesFisher(loc[0], concentration).log_prob(values) for loc in directions]
    found = VonMisesFisher(directions, concentration).log_prob(values)
    torch.testing.assert_close(found, torch.stack(each))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script.*")
def test_a_direction_under_torch_func_and_vectorised_jacobians():
    given = torch.randn(3, 4).double(), torch.tensor([0.5, 4.0, 60.0]).double()

    def members(loc, concentration):
        torch.manual_seed(0)
        law = VonMisesFisher(loc, concentration)
        drawn = law.rsample()
        return torch.cat([drawn, law.log_prob(drawn)[:, None], law.entropy()[:, None]], 1)

    expected = torch.autograd.functional.jacobian(members, given)
    assert expected[1].abs().sum() > 0.1
    assert_close(torch.autograd.functional.jacobian(members, given, vectorize=True), expected)
    assert_close(torch.func.jacrev(members, (0, 1))(*given), expected)
    assert_close(torch.func.jacfwd(members, (0, 1), randomness="same")(*given), expected)
    found = torch.func.grad(lambda *x: members(*x).sum(), 1)(*given)
    assert_close(found, expected[1].sum((0, 1)))
    entropy = torch.func.vmap(lambda *x: VonMisesFisher(*x).entropy())(*given)
    assert_close(entropy, VonMisesFisher(*given).entropy())


def test_a_directions_second_derivative_is_unbiased():
    concentration = torch.full((10_000,), 2.0).double().requires_grad_()
    law = VonMisesFisher(torch.eye(3)[0].double(), concentration)
    (slope,) = torch.autograd.grad(law.rsample()[:, 0].sum(), concentration, create_graph=True)
    (bend,) = torch.autograd.grad(slope.sum(), concentration)
    expected = 2 * math.cosh(2) / math.sinh(2) ** 3 - 1 / 4  # The mean is coth(k) - 1 / k.
    assert_mean(bend, expected, sharper_than=0.1 * abs(expected))
