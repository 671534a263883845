"""Language models at Pyro sites, and sequential Monte Carlo, against enumeration."""

import math
import re

import pyro
import pytest
import torch
from pyro.infer import Predictive, Trace_ELBO, TraceEnum_ELBO, TraceGraph_ELBO, config_enumerate
from tiny_models import ended, language_model, listed
from torch.testing import assert_close

from pyro_nlp.distributions import Automaton, LanguageModel
from pyro_nlp.inference import (
    Enumerated,
    ImportanceWeighted,
    LeaveOneOut,
    ScoreFunction,
    SelfTraining,
    WithoutReplacement,
    sequential_monte_carlo,
)

QUESTIONS, ANSWERS = torch.tensor([[1, 2], [3, 3]]), torch.tensor([[2, 0], [1, 3]])
PATTERN, SYMBOLS = "[ab]*cc?", "$abc"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Reasoning:
    """question -> rationale -> answer, where the guide is a second model."""

    def __init__(self):
        self.reader, self.writer = language_model().double(), language_model("t5", seed=1).double()

    def model(self, batch):
        with pyro.plate("rows", 2, dim=-1):
            prior = LanguageModel(self.reader, QUESTIONS, max_length=2, enumerable=True)
            why = pyro.sample("why", prior)
            prompt = torch.cat(torch.broadcast_tensors(QUESTIONS, why), -1)
            mask = torch.cat([torch.ones_like(why), prior.real(why)], -1)
            answers = LanguageModel(self.reader, prompt, prompt_mask=mask, max_length=2)
            pyro.sample("answer", answers, obs=ANSWERS)

    def guide(self, batch):
        with pyro.plate("rows", 2, dim=-1):
            pyro.sample("why", LanguageModel(self.writer, QUESTIONS, max_length=2, enumerable=True))

    def exact(self):
        """The ELBO and the evidence."""
        elbo = evidence = 0
        for question, answer in zip(QUESTIONS.tolist(), ANSWERS, strict=True):
            (whys, p), (_, q) = (listed(x, question, 2) for x in (self.reader, self.writer))
            found = (listed(self.reader, question + x[x > 0].tolist(), 2) for x in whys)
            joint = p + torch.cat([y[(x == answer).all(-1)] for x, y in found])
            elbo, evidence = elbo + q.exp() @ (joint - q), evidence + joint.logsumexp(0)
        return elbo, evidence

    def slopes(self, loss=None):
        if loss is not None:
            loss.backward()
        found = [x.lm_head.weight.grad.flatten() for x in (self.reader, self.writer)]
        self.reader.zero_grad(), self.writer.zero_grad()
        return found


@pytest.fixture(scope="module")
def reasoning():
    found = Reasoning()
    elbo, evidence = found.exact()
    return found, elbo.item(), evidence.item(), found.slopes(-elbo)


def assert_near(found, expected, share):
    assert all((a - b).norm() <= share * b.norm() for a, b in zip(found, expected, strict=True))


@pytest.mark.parametrize(
    "objective, share",
    [
        (Enumerated(), 1e-5),
        (WithoutReplacement("why", 13), 1e-3),
        (ScoreFunction({"why": LeaveOneOut()}, 50_000), 0.1),
    ],
    ids=lambda x: type(x).__name__,
)
def test_our_objectives_give_the_elbo_and_its_gradient(reasoning, objective, share):
    own, elbo, _, slopes = reasoning
    loss = objective(own.model, own.guide, [0, 0])
    assert loss.item() == pytest.approx(-elbo, rel=share)
    assert_near(own.slopes(loss), slopes, share)


@pytest.mark.parametrize("kind", [Trace_ELBO, TraceGraph_ELBO, TraceEnum_ELBO])
def test_pyros_losses_give_them_too(reasoning, kind):
    own, elbo, _, slopes = reasoning
    guide = config_enumerate(own.guide) if kind is TraceEnum_ELBO else own.guide
    count = 2 if kind is TraceEnum_ELBO else 100_000

    def model(batch):
        pyro.module("reader", own.reader)
        own.model(batch)

    with pyro.get_param_store().scope():
        loss = kind(count, 1, vectorize_particles=True).loss_and_grads(model, guide, None)
    assert loss == pytest.approx(-elbo, rel=0.01)
    assert_near(own.slopes(), slopes, 0.2)


def test_the_weighted_bound_beams_and_predictions(reasoning):
    own, _, evidence, _ = reasoning
    bound = ImportanceWeighted(20_000)(own.model, own.guide, [0, 0])
    assert -bound.item() == pytest.approx(evidence, abs=0.1)
    for objective in SelfTraining(2), ScoreFunction(samples=3, beam=True):
        assert objective(own.model, own.guide, [0, 0]).isfinite()
    drawn = Predictive(own.model, guide=own.guide, num_samples=5, parallel=True)(None)
    assert drawn["answer"].shape[0] == 5


@pytest.mark.parametrize("kind, steered", [("gpt2", False), ("t5", True)])
def test_smc_estimates_the_conditional_and_its_normaliser_without_bias(kind, steered):
    """Rows are independent runs of six particles, so resampling matters."""
    model, runs = language_model(kind), 4000
    accepted = ended(4, 4, lambda x: re.fullmatch(PATTERN, "".join(SYMBOLS[i] for i in x)))

    def potential(prefixes):
        return (1.5 * (prefixes == 1).sum(-1)).where(prefixes[..., 0] != 2, -math.inf)

    lm = LanguageModel(model, QUESTIONS, max_length=4).expand([runs, 2])
    automaton = Automaton.from_regex(PATTERN, SYMBOLS)
    found, weights = sequential_monte_carlo(
        lm, automaton, particles=6, potential=potential if steered else None
    )
    for row, question in enumerate(QUESTIONS.tolist()):
        values, masses = listed(model, question, 4)
        masses = (masses + (potential(values) if steered else 0)).detach().exp()
        masses *= torch.tensor([tuple(x) in accepted for x in values.tolist()])
        hits = (found[:, :, row, None] == values).all(-1)
        estimates = (hits * weights[:, :, row, None].exp()).mean(0)
        for each, truth in (estimates, masses), (estimates.sum(1), masses.sum()):
            error = 4.5 * each.std(0) / runs**0.5 + 2e-3 * masses.sum()
            assert ((each.mean(0) - truth).abs() <= error).all()
        masked = lm.constrain(automaton).log_prob(values[:, None, None])[:, 0, row].exp()
        assert (masked - masses / masses.sum()).abs().sum() > 0.1


def test_smc_with_nothing_to_correct_and_with_nothing_left():
    lm = LanguageModel(language_model(), QUESTIONS, max_length=3)
    values, weights = sequential_monte_carlo(lm, particles=5)
    assert values.shape == (5, 2, 3)
    assert_close(weights, torch.zeros(5, 2))
    _, weights = sequential_monte_carlo(lm, particles=5, potential=lambda x: -math.inf + x[..., 0])
    assert (weights == -math.inf).all()
    with pytest.raises(ValueError, match=r"float tensor \[5, 2\]"):
        sequential_monte_carlo(lm, particles=5, potential=lambda x: x)
