"""Each estimator's mean gradient against the exact one, on a model small enough to sum by hand."""

import itertools
import math

import pyro
import pyro.distributions as dist
import pytest
import torch
from draws import assert_mean, assert_near, interval
from forcing import Force, mean_gradient
from torch import nn
from torch.testing import assert_close

from pyro_nlp.inference import (
    ConstantBaseline,
    Enumerated,
    Gumbel,
    ImportanceWeighted,
    KLControl,
    LearnedBaseline,
    LeaveOneOut,
    Marginalized,
    Pathwise,
    PriorSamples,
    ScoreFunction,
    importance_bound,
)

DATA = torch.tensor([-1.0, 2.0])
CHOICES = torch.eye(3)


class Mixture:
    def __init__(self):
        torch.manual_seed(1)
        self.parameters = [torch.randn(3, requires_grad=True) for _ in range(3)]
        self.prior, self.means, self.slopes = self.parameters

    def model(self, x):
        with pyro.plate("rows", len(x), dim=-1):
            z = pyro.sample("z", dist.OneHotCategorical(logits=self.prior))
            pyro.sample("x", dist.Normal(z @ self.means, 1.0), obs=x)

    def guide(self, x):
        with pyro.plate("rows", len(x), dim=-1):
            pyro.sample("z", dist.OneHotCategorical(logits=x[:, None] * self.slopes))

    def tables(self, x):
        """log q(z|x), log p(z) and log p(x|z), each [B, 3]."""
        fit = dist.Normal(self.means, 1.0).log_prob(x[:, None])
        return (x[:, None] * self.slopes).log_softmax(-1), self.prior.log_softmax(-1), fit

    def exact(self, x, weight=1.0, free_bits=0.0):
        log_q, log_p, fit = self.tables(x)
        kl = (log_q.exp() * (log_q - log_p)).sum(-1).clamp(min=free_bits)
        return (weight * kl - (log_q.exp() * fit).sum(-1)).sum()

    def gradient(self, loss):
        return torch.cat(torch.autograd.grad(loss, self.parameters))


def draws(*shape):
    return [
        CHOICES[list(z)].view(*shape, 3)
        for z in itertools.product(range(3), repeat=math.prod(shape))
    ]


def learned():
    return LearnedBaseline(nn.Linear(1, 1), lambda x: x[:, None])


CONTROLS = [
    (KLControl(("z",)), 1.0, 0.0),
    (KLControl(("z",), anneal_steps=20, start=0.0), 0.25, 0.0),
    (KLControl(("z",), anneal_steps=10, start=0.0, free_bits=0.5), 0.5, 0.5),
]


@pytest.mark.parametrize("kl, weight, free_bits", CONTROLS)
def test_enumeration_is_exact(kl, weight, free_bits):
    toy = Mixture()
    loss, exact = (
        Enumerated(kl=[kl])(toy.model, toy.guide, DATA, 5),
        toy.exact(DATA, weight, free_bits),
    )
    assert_close(loss, exact)
    assert_close(toy.gradient(loss), toy.gradient(exact))


def test_a_kl_weight_of_zero_is_allowed():
    toy = Mixture()
    objective = Enumerated(kl=[KLControl(("z",), anneal_steps=10, start=0.0)])
    assert_close(objective(toy.model, toy.guide, DATA, 0), toy.exact(DATA, 0.0))


@pytest.mark.parametrize("kl, weight, free_bits", [CONTROLS[0], CONTROLS[2]])
@pytest.mark.parametrize("rows", [1, 2])
@pytest.mark.parametrize(
    "baseline, samples",
    [(None, 1), (None, 2), (ConstantBaseline, 1), (learned, 1), (learned, 2), (LeaveOneOut, 2)],
)
def test_score_function_is_unbiased(baseline, samples, rows, kl, weight, free_bits):
    toy, x = Mixture(), DATA[:rows]
    objective = ScoreFunction({"z": baseline()} if baseline else {}, samples, kl=[kl])
    objective(toy.model, toy.guide, DATA)  # The baseline now has a history, from another size.
    values = draws(samples, rows) if samples > 1 else draws(rows)
    loss, gradient = mean_gradient(
        objective, toy.model, toy.guide, x, "z", values, toy.parameters, 5
    )
    exact = toy.exact(x, weight, free_bits)
    assert_close(loss, exact.detach(), atol=1e-4, rtol=1e-4)
    assert_close(gradient, toy.gradient(exact), atol=1e-4, rtol=1e-4)
    assert not pyro.get_param_store().keys()


def test_baselines_lower_the_variance():
    toy, x = Mixture(), torch.tensor([3.0, 9.0])

    def squared_errors(baseline, steps):
        """Of the gradient for each of many pairs of rows, once the baseline has learnt."""
        objective = ScoreFunction({"z": baseline} if baseline else {}, samples=4)
        optimizer = torch.optim.Adam([*objective.parameters(), torch.zeros(1)], 0.05)
        toy.slopes = torch.zeros(3, requires_grad=True)
        (exact,) = torch.autograd.grad(toy.exact(x), toy.slopes)
        for _ in range(steps):
            optimizer.zero_grad()
            objective(toy.model, toy.guide, x.repeat(8)).backward()
            optimizer.step()
        toy.slopes = torch.zeros(8_000, 3, requires_grad=True)
        (found,) = torch.autograd.grad(objective(toy.model, toy.guide, x.repeat(4_000)), toy.slopes)
        return (found.view(-1, 2, 3).sum(1) - exact).square().sum(1)

    none, constant = squared_errors(None, 0), squared_errors(ConstantBaseline(), 150)
    assert interval(none / 2 - constant)[0] > 0
    assert interval(constant / 2 - squared_errors(learned(), 150))[0] > 0
    assert interval(constant / 2 - squared_errors(LeaveOneOut(), 0))[0] > 0


def test_importance_weighted_gradient_is_unbiased_for_a_discrete_guide():
    toy = Mixture()
    log_q, log_p, fit = toy.tables(DATA)
    weights = log_p + fit - log_q
    bounds = torch.logaddexp(weights[:, :, None], weights[:, None, :]) - math.log(2)
    exact = -((log_q[:, :, None] + log_q[:, None, :]).exp() * bounds).sum()
    loss, gradient = mean_gradient(
        ImportanceWeighted(2), toy.model, toy.guide, DATA, "z", draws(2, 2), toy.parameters
    )
    assert_close(loss, exact.detach(), atol=1e-4, rtol=1e-4)
    assert_close(gradient, toy.gradient(exact), atol=1e-4, rtol=1e-4)


def test_the_bound_approaches_each_rows_evidence_whatever_the_scale():
    toy = Mixture()
    log_q, log_p, fit = toy.tables(DATA)
    model, guide = (pyro.poutine.scale(program, scale=7.0) for program in (toy.model, toy.guide))
    bound = importance_bound(model, guide, DATA, 1_000_001, at_once=100_000)
    variance = (2 * (log_p + fit).log_softmax(-1) - log_q).exp().sum(-1) - 1  # of a relative weight
    assert_near(bound, (log_p + fit).logsumexp(-1), (variance / 1e6).sqrt(), sharper_than=0.05)


@pytest.mark.parametrize("exact_kl", [True, False])
@pytest.mark.parametrize("free_bits", [0.0, 0.3])
def test_pathwise_gradient_matches_the_closed_form(exact_kl, free_bits):
    loc, scale = torch.tensor([0.1, 1.5], requires_grad=True), torch.tensor(0.8, requires_grad=True)
    x = torch.ones(20_000, 2)

    def model(x):
        with pyro.plate("rows", len(x)):
            z = pyro.sample("z", dist.Normal(torch.zeros(2), 1.0).to_event(1))
            pyro.sample("x", dist.Normal(z, 1.0).to_event(1), obs=x)

    def guide(x):
        with pyro.plate("rows", len(x)):
            pyro.sample("z", dist.Normal(loc, scale).to_event(1))

    objective = Pathwise(exact_kl, kl=[KLControl(("z",), 10, 0.0, free_bits)])
    losses = (objective(model, guide, x, 5) / len(x) for _ in range(40))
    found = torch.stack([torch.hstack(torch.autograd.grad(y, (loc, scale))) for y in losses])
    kl = (0.5 * (scale**2 + loc**2 - 1) - scale.log()).clamp(min=free_bits)
    exact = (0.5 * kl + 0.5 * ((1 - loc) ** 2 + scale**2)).sum()
    assert_mean(found, torch.hstack(torch.autograd.grad(exact, (loc, scale))), sharper_than=0.03)


@pytest.mark.parametrize("validation", [True, False])
def test_pathwise_refuses_a_discrete_guide(validation):
    toy = Mixture()
    with pyro.validation_enabled(validation), pytest.raises(ValueError, match="'z' cannot be"):
        Pathwise()(toy.model, toy.guide, DATA)


def test_a_cold_gumbel_relaxation_is_finite_and_near_the_elbo():
    toy, x = Mixture(), DATA.repeat(10_000)
    objective = Gumbel(start=1.0, end=0.01, anneal_steps=10)
    assert objective.temperature(5) == pytest.approx(0.1)
    losses = [objective(toy.model, toy.guide, x, 10) / 10_000 for _ in range(40)]
    exact = toy.exact(DATA)
    slack = 0.01  # The relaxation's bias is of the order of its temperature.
    assert_mean(torch.stack(losses), exact, sharper_than=0.05, slack=slack)
    found = torch.stack([toy.gradient(loss) for loss in losses])
    assert_mean(found, toy.gradient(exact), sharper_than=0.1, slack=slack)


def test_gumbel_takes_the_exact_kl_at_any_temperature():
    toy = Mixture()
    toy.means.data.zero_()
    assert_close(Gumbel(start=5.0)(toy.model, toy.guide, DATA), toy.exact(DATA))


def test_pathwise_without_validation_has_pyros_loss_and_gradient():
    loc = torch.tensor([0.3, -1.0, 2.0], requires_grad=True)

    def weighted(program):
        masked = pyro.poutine.mask(program, loc != -1)
        return pyro.poutine.scale(masked, torch.tensor([0.5, 1.0, 3.0]))

    def model(data):
        with pyro.plate("rows", 3):
            exact = pyro.sample("exact", dist.Normal(0.0, 2.0))
            sampled = pyro.sample("sampled", dist.StudentT(3.0))  # Its KL has no closed form.
            pyro.sample("seen", dist.Normal(exact + sampled, 1.0), obs=data)

    def guide(data):
        with pyro.plate("rows", 3):
            pyro.sample("exact", dist.Normal(loc, 0.5))
            pyro.sample("sampled", dist.Normal(data, loc.exp()))
            pyro.factor("extra", loc.square(), has_rsample=True)

    found = []
    for validated in True, False:
        torch.manual_seed(0)
        with pyro.validation_enabled(validated):
            loss = Pathwise()(weighted(model), weighted(guide), torch.ones(3))
        found.append([loss.item(), *torch.autograd.grad(loss, loc)[0].tolist()])
    assert found[1] == pytest.approx(found[0], rel=1e-5)


def test_marginalizing_gives_the_exact_evidence():
    mixture = Mixture()
    loss = Marginalized()(mixture.model, None, DATA)
    exact = -sum(mixture.tables(DATA)[1:]).logsumexp(-1).sum()
    assert_close(loss, exact)
    assert_close(*(torch.autograd.grad(x, mixture.parameters[:2]) for x in (loss, exact)))


def test_prior_samples_give_the_gradient_of_their_bound():
    mixture, x = Mixture(), DATA[:1]
    _, log_p, (fit,) = mixture.tables(x)
    exact, found = 0.0, 0.0
    for drawn in map(list, itertools.product(range(3), repeat=3)):
        chance = log_p[drawn].sum().exp()
        exact = exact - chance * (fit[drawn].logsumexp(0) - math.log(3))
        forced = Force("z", CHOICES[drawn][:, None])(mixture.model)
        found = found + chance.detach() * PriorSamples(3)(forced, None, x)
    assert_close(found, exact)
    assert_close(
        *(torch.autograd.grad(x, mixture.parameters[:2], None, True) for x in (found, exact))
    )
