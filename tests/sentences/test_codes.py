"""What is measured of a code, and the guide that refines one, against exact answers."""

import math

import pandas as pd
import planted
import pytest
import torch
from draws import assert_mean, interval
from pyro import poutine
from pyro.distributions import Normal
from torch.distributions import kl_divergence
from torch.nn.utils import parameters_to_vector, vector_to_parameters

import pyro_nlp
from pyro_nlp.catalogue.autoencoders import figures
from pyro_nlp.inference import Pathwise
from pyro_nlp.inference.diagnostics import active_units, mutual_information


def test_mutual_information_is_that_of_a_gaussian_channel():
    def family(means):
        return Normal(means, 1.0).to_event(1)

    assert mutual_information([*map(family, (torch.zeros(50, 2)).split(30))]) == pytest.approx(
        0, abs=1e-5
    )
    apart = 100 * torch.arange(8.0)[:, None]
    assert mutual_information([*map(family, (apart).split(30))]) == pytest.approx(
        math.log(8), abs=1e-5
    )
    found = [mutual_information([*map(family, x.split(300))]) for x in 2 * torch.randn(40, 1000, 1)]
    assert_mean(found, math.log(1 + 2**2) / 2, sharper_than=0.04)


def test_active_units_vary_between_texts():
    means = torch.tensor([[5.0, 0.09, 0.11, 2.0], [5.0, -0.09, -0.11, -2.0]])
    assert active_units(means) == 2


def test_evaluation_agrees_with_integration_over_a_grid():
    texts = pd.DataFrame({"text": ["apple pear apple", "signal", "stage actor plum usher stage"]})
    options = {**planted.texts.BAGS, "num_topics": 2, "epochs": 3}
    run = pyro_nlp.train("nvdm", planted.texts.documents(30), quiet=True, **options)
    system, batch = run._using({"importance_samples": 1000})._system, run.batch(texts)
    examples = run._examples(run._table(texts, "test"), False)
    grid = torch.cartesian_prod(*[torch.arange(-7, 7, 0.05)] * 2)[:, None]
    with torch.no_grad():
        found = pd.DataFrame(figures(system, examples, True) for _ in range(40))
        words = run.model.linear(grid).log_softmax(-1) * batch.text.counts.to_dense()
        words, prior = words.sum(-1), Normal(0.0, 1.0).log_prob(grid).sum(-1)
        q = run.guide.posterior(batch).log_prob(grid)
    evidence, mass = (words + prior).logsumexp(0) + math.log(0.05**2), q.exp() * 0.05**2
    elbo, sizes = (mass * (words + prior - q)).sum(0), torch.tensor([3, 1, 5])
    expected = {
        "nll": -evidence.mean(),
        "elbo": elbo.mean(),
        "kl": (mass * (q - prior)).sum(0).mean(),
        "reconstruction": -(mass * words).sum(0).mean(),
        "perplexity_per_corpus": (-elbo.sum() / 9).exp(),
        "perplexity_per_document": (-elbo / sizes).mean().exp(),
        "sampled_perplexity_per_document": (-evidence / sizes).mean().exp(),
    }
    assert (found.nll < -found.elbo).all()
    assert found.kl.tolist() == pytest.approx([expected.pop("kl").item()] * 40, rel=1e-3)
    for name, value in expected.items():
        assert_mean(found[name].tolist(), value, sharper_than=0.01 * value.abs())


@pytest.fixture(scope="module")
def refined():
    sizes = {"hidden_size": 4, "embedding_size": 3, "latent_size": 2, "dropout": 0}
    texts = planted.texts.sentences(4)
    options = {"epochs": 1, "refine_steps": 3, "refine_rate": 0.2, "clip_norm": 1e6, **sizes}
    run = pyro_nlp.train("semi-amortized-vae", texts, quiet=True, **options)
    return run.model.double(), run.guide.double(), run.batch(texts)


@pytest.mark.parametrize("part", ["decoder", "encoder"])
def test_the_gradient_passes_through_the_refinement(refined, part):
    model, guide, batch = refined
    weights = list((model if part == "decoder" else guide).parameters())

    def loss():
        torch.manual_seed(1)
        return Pathwise()(model.train(), guide.train(), batch)

    start = parameters_to_vector(weights).detach()
    direction = torch.randn_like(start)
    slope = parameters_to_vector(torch.autograd.grad(loss(), weights)) @ direction
    ends = []
    for shift in 1e-6, -1e-6, 0:
        vector_to_parameters(start + shift * direction, weights)
        ends.append(loss().item())
    assert slope.item() == pytest.approx((ends[0] - ends[1]) / 2e-6, rel=1e-6)


@torch.no_grad()
def test_refinement_improves_a_poor_posterior_at_test_time(refined):
    model, guide, batch = refined
    hook = guide.family.register_forward_hook(lambda *call: call[-1] + 2)
    first = guide.eval().family(guide.encoder.pool(batch.text))
    last = guide.infer(batch)
    hook.remove()

    def elbo(parameters):
        q = guide.family.distribution(parameters)
        story = poutine.condition(model.eval(), {"code": q.sample((200,))})
        sites = poutine.trace(story).get_trace(batch).nodes
        site, prior = sites["words"], sites["code"]["fn"]
        return site["fn"].log_prob(site["value"]) - kl_divergence(q, prior)

    assert (interval(elbo(last) - elbo(first))[0] > 3).all()
