"""Every objective, under each of Pyro's idioms, with each family of distribution.

Each cell has the value that enumeration gives, and the gradient too if the objective is unbiased.
Or it is listed here as one that raises an error which says what to write.
"""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import pyro
import pyro.distributions as dist
import pytest
import torch
from idioms import FAMILIES, IDIOMS, Case
from pyro import poutine
from pyro.infer.autoguide import AutoNormal
from pyro.poutine.messenger import Messenger
from torch.testing import assert_close

from pyro_nlp import inference as ours
from pyro_nlp.inference.traces import is_latent

REWARDS = torch.tensor([1.5, -0.5]).double()


def mean(log_probs, values):
    return (log_probs.exp() * values.where(log_probs > -math.inf, 0.0)).sum(0)


def elbo(case):
    p, q, fit, weights = case.joined()
    return (weights * mean(q, q - p - fit)).sum()


def evidence(case):
    p, _, fit, weights = case.joined()
    return -(weights * (p + fit).logsumexp(0)).sum()


def bound(case, from_prior=False):
    """Of two draws."""
    p, q, fit, weights = case.joined()
    proposal, ratios = (p, fit) if from_prior else (q, p + fit - q)
    pairs = (proposal[:, None] + proposal).flatten(0, 1)
    bounds = ratios[:, None].logaddexp(ratios).flatten(0, 1) - math.log(2)
    return -(weights * mean(pairs, bounds)).sum()


def likelihood_alone(case):
    p, _, fit, weights = case.joined()
    return -(weights * mean(p, fit)).sum()


def first_observed(case):
    p, _, fit = case.tables()
    own = p[0].logsumexp(0)
    return -(case.weights * (own + mean(p[0] - own, fit[0]))).sum()


def reward(case):
    first = case.tables()[0][0].logsumexp(0).exp()
    return -(case.weights * REWARDS * (2 * first - 1)).sum()


def best_guess(case):
    _, q, _, weights = case.joined()
    return -(weights * q.amax(0)).sum()


def exact_evidence(case, **options):
    def posterior(*_):
        fit = case.tables()[2][:, 0]
        return case.law(case.prior, fit[0] - fit[1])

    return ours.ExactEvidence("y", posterior, **options)


def expected_reward(case, **options):
    def earned(trace, _):
        return REWARDS * case.sign(trace.nodes["y"]["value"])

    return ours.ExpectedReward("y", earned, ours.LeaveOneOut(), 2, **options)


class Row(NamedTuple):
    make: Callable
    truth: Callable
    draws: int = 0  # for each example, from the guide; below 0, from the prior
    unbiased: bool = True
    refuses: dict = {}  # idioms and families, and a word of each one's advice


def plainly(kind, *arguments, **own):
    return lambda _, **options: kind(*arguments, **own, **options)


BOUNDS = {"global latent": "For a global latent", "tempered": "Put poutine.scale round"}
UNLISTED = dict.fromkeys(["graph", "hidden-markov"], "enumerable=True")
DISCRETE = [*UNLISTED, "low-rank", "global latent", "two latents"]
OBJECTIVES = {
    "Enumerated": Row(plainly(ours.Enumerated), elbo, refuses=UNLISTED),
    "Marginalized": Row(
        plainly(ours.Marginalized),
        evidence,
        refuses=UNLISTED | dict.fromkeys(["scales by row", "tempered"], "one number"),
    ),
    "Pathwise": Row(plainly(ours.Pathwise), elbo, refuses=dict.fromkeys(IDIOMS, "use Enumerated")),
    "ScoreFunction": Row(plainly(ours.ScoreFunction), elbo, 1),
    "ScoreFunction, exact KL": Row(
        plainly(ours.ScoreFunction, {"y": ours.LeaveOneOut()}, 2, exact_kl=True), elbo, 2
    ),
    "WithoutReplacement": Row(
        plainly(ours.WithoutReplacement, "y", 2),
        elbo,
        refuses=dict.fromkeys([*DISCRETE, "particles"], "WithoutReplacement (needs|serves)"),
    ),
    "ImportanceWeighted": Row(plainly(ours.ImportanceWeighted, 2), bound, 2, refuses=BOUNDS),
    "PriorSamples": Row(
        plainly(ours.PriorSamples, 2), lambda case: bound(case, True), -2, refuses=BOUNDS
    ),
    "ExactEvidence": Row(
        exact_evidence,
        evidence,
        refuses=BOUNDS
        | dict.fromkeys(["global latent", "two latents"], "Observe it")
        | {"hidden-markov": "has no mode"},
    ),
    "Surrogate": Row(
        plainly(ours.Surrogate, "y", lambda law, y: -law.log_prob(y)), first_observed, -1, False
    ),
    "FromPrior": Row(plainly(ours.FromPrior), likelihood_alone, -1, False),
    "ExpectedReward": Row(expected_reward, reward, -2),
    "SelfTraining": Row(plainly(ours.SelfTraining), best_guess, refuses={"hidden-markov": "mode"}),
    **{
        kind.__name__: Row(
            plainly(kind, *arguments), elbo, 1, False, dict.fromkeys(DISCRETE, "reparameterised;")
        )
        for kind, *arguments in [(ours.Gumbel,), (ours.ImplicitMLE,), (ours.StraightThrough, "y")]
    },
}


class Drawing(Messenger):
    """Every row's draws are these ``outcomes`` of y and the other latent."""

    def __init__(self, case, outcomes):
        self.case, self.outcomes = case, torch.tensor(outcomes)

    def _pyro_sample(self, msg):
        if is_latent(msg) and msg["value"] is None:
            law, (y, other) = msg["fn"], self.outcomes.T
            values = (self.case.counts[0] if law.has_rsample else self.case.values)[y]
            values = values if msg["name"] == "y" else other.double()[:, None]
            values = values[:, *[None] * (self.case.nesting - 1)] if len(y) > 1 else values[0]
            msg["value"] = values.expand(law.shape()) if law.batch_shape else values[0]


def estimated(case, name):
    """The mean of the objective's losses, with that of their gradients."""
    row, observed = OBJECTIVES[name], case.values[0] if name == "Surrogate" else None
    objective = row.make(case, max_plate_nesting=case.nesting)
    if not row.draws:
        return objective(case.model, case.guide, None)
    chances, total = case.tables()[row.draws > 0][..., 0].detach().exp(), 0.0
    chances = chances if observed is None else chances[:1] / chances[0].sum()
    for outcomes in itertools.product(chances.nonzero().tolist(), repeat=abs(row.draws)):
        with Drawing(case, outcomes):
            loss = objective(case.model, case.guide, observed)
        total = total + math.prod(chances[tuple(x)] for x in outcomes) * loss
    return total


def gradient(loss, parameters):
    loss = loss + 0 * parameters[-1].sum()  # It may be a constant.
    found = torch.autograd.grad(loss, parameters, materialize_grads=True)
    return torch.cat([x.flatten() for x in found])


@pytest.mark.filterwarnings("ignore:Encountered")
@pytest.mark.parametrize("name", OBJECTIVES)
@pytest.mark.parametrize("family", FAMILIES, ids=repr)
def test_each_idiom_gives_what_enumeration_does_or_says_what_to_write(family, name):
    row = OBJECTIVES[name]
    for idiom in IDIOMS:
        case = Case(family, idiom)
        if advice := [row.refuses[x] for x in (idiom, family.name) if x in row.refuses]:
            with pytest.raises(ValueError, match="|".join(advice)):
                estimated(case, name)
            continue
        truth = row.truth(case)
        try:
            found = estimated(case, name)
        except ours.NonFiniteLoss as error:
            assert truth == math.inf and "constrain the guide" in str(error), idiom
            continue
        assert_close(
            found, truth, msg=lambda text, idiom=idiom: f"{idiom}: {text}", atol=1e-5, rtol=0
        )
        if truth.isfinite() and row.unbiased:
            gaps = gradient(found, case.parameters) - gradient(truth, case.parameters)
            assert gaps.abs().max() < 1e-5, idiom
        elif name == "ImportanceWeighted":
            assert gradient(found, case.parameters).isfinite().all()


class Nodes(Messenger):
    """Each Gaussian draw is a deviation above or below its mean, which averages any quadratic."""

    def __init__(self, signs):
        self.signs = iter(signs)

    def _pyro_sample(self, msg):
        if is_latent(msg) and msg["value"] is None and not isinstance(msg["fn"], dist.Delta):
            msg["value"] = msg["fn"].mean + next(self.signs) * msg["fn"].stddev


@pytest.mark.parametrize("kind", [ours.Pathwise, ours.Enumerated, ours.ScoreFunction])
@pytest.mark.parametrize("idiom", sorted({*IDIOMS, "masked prior"} - {"forbidden", "ragged"}))
def test_gaussian_latents_under_each_idiom(kind, idiom):
    """The guide draws a before b, where the model draws a given b."""
    case = Case(FAMILIES[0], idiom if idiom in IDIOMS else "plain")
    loc, slope, spread = numbers = torch.tensor([0.4, -0.8, 0.6]).double().requires_grad_()
    local = idiom != "global latent"
    x, share = case.x.squeeze(0), 0.5 if idiom == "tempered" else 1.0

    def model(_):
        b = None if local else pyro.sample("b", dist.Normal(0.0, 1.0))
        with case.rows():
            b = pyro.sample("b", dist.Normal(0.0, 1.0)) if local else b
            with poutine.mask(mask=idiom != "masked prior"):
                a = pyro.sample("a", dist.Normal(b, 1.0))
            with case.readings():
                pyro.sample("x", dist.Normal(a, 1.0), obs=x)

    def guide(_):
        b = None if local else pyro.sample("b", dist.Normal(loc, spread))
        with case.rows():
            a = pyro.sample("a", dist.Normal(loc if local else slope * b, spread))
            if local:
                pyro.sample("b", dist.Normal(slope * a, spread))

    first, second = (loc, spread**2), (slope * loc, (slope**2 + 1) * spread**2)
    (a, a_variance), (b, b_variance) = (first, second) if local else (second, first)
    gap, entropy = (
        (1 - slope) ** 2 * (loc**2 + spread**2) + spread**2,
        dist.Normal(0, spread).entropy(),
    )
    constant = math.log(2 * math.pi) / 2
    of_b, of_a = (
        (b**2 + b_variance) / 2 + constant,
        (gap / 2 + constant) * (idiom != "masked prior"),
    )
    fit = (((case.x - a) ** 2 + a_variance) / 2 + constant).sum(0)
    exact = (case.weights * (share * fit + of_a - entropy)).sum()
    exact = exact + (of_b - entropy) * (case.weights.sum() if local else 1)
    found = 0.0
    for signs in itertools.product([-1, 1], repeat=2):
        with Nodes(signs):
            found = found + kind(max_plate_nesting=case.nesting)(model, guide, None) / 4
    assert_close(found, exact)
    assert_close(*(torch.autograd.grad(x, numbers, retain_graph=True) for x in (found, exact)))


def test_an_autoguides_jacobian_counts_under_the_exact_kl():
    def model(_):
        pyro.sample("rate", dist.LogNormal(torch.tensor(1.0), 0.1))

    guide = AutoNormal(model, init_loc_fn=lambda _: torch.tensor(math.e), init_scale=0.1)
    assert_close(ours.Pathwise()(model, guide, None).detach(), torch.zeros(()), atol=1e-4, rtol=0)


@pytest.mark.parametrize("exact_kl", [False, True])
def test_a_reward_that_passes_through_text_reaches_the_guide(exact_kl):
    case = Case(FAMILIES[0], "plain")

    def model(_):
        with case.rows():
            y = pyro.sample("y", case.law(case.prior))
            texts = ["".join(map(str, row)) for row in y.tolist()]
            pyro.factor("reward", torch.tensor([text.count("1") for text in texts]).double())

    p, q, _, _ = case.joined()
    exact, found = mean(q, q - p - (case.values == 1).sum(-1)).sum(), 0.0
    for y in range(2):
        with Drawing(case, [(y, 0)]):
            loss = ours.ScoreFunction(exact_kl=exact_kl)(model, case.guide, None)
        found = found + q[y, 0].exp().detach() * loss
    assert_close(gradient(found, case.parameters), gradient(exact, case.parameters))


@pytest.mark.parametrize("name", ["Enumerated", "ScoreFunction, exact KL", "ImportanceWeighted"])
@pytest.mark.parametrize("validation", [True, False])
def test_plates_deeper_than_the_objective_expects_are_refused(name, validation):
    def model(_):
        with pyro.plate("rows", 2):
            y = pyro.sample("y", dist.Bernoulli(0.5))
            with pyro.plate("readings", 2):
                pyro.sample("x", dist.Normal(y, 1.0), obs=torch.zeros(2, 2))

    def guide(_):
        with pyro.plate("rows", 2):
            pyro.sample("y", dist.Bernoulli(0.5))

    with pyro.validation_enabled(validation), pytest.raises(ValueError, match="max_plate_nesting"):
        OBJECTIVES[name].make(None)(model, guide, None)


@pytest.mark.parametrize("name", ["Enumerated", "Pathwise", "ScoreFunction", "ImportanceWeighted"])
def test_a_latent_that_the_guide_lacks_is_refused(name):
    case = Case(FAMILIES[0], "plain")
    with pyro.validation_enabled(False), pytest.raises(ValueError, match="the guide lacks"):
        OBJECTIVES[name].make(case)(case.model, lambda _: None, None)


def test_exact_evidence_refuses_a_mask_that_its_posterior_cannot_know_of():
    case = Case(FAMILIES[0], "plain")

    def model(_):
        with case.rows():
            sign = case.sign(pyro.sample("y", case.law(case.prior)))
            with poutine.mask(mask=torch.tensor([True, False])):
                pyro.sample("x", dist.Normal(sign, 1.0), obs=case.x[0])

    with pytest.raises(ValueError, match="different masks"):
        exact_evidence(case)(model, None, None)
