"""``HiddenMarkov`` against a sum over every path of states, and against Pyro's ``DiscreteHMM``."""

import itertools
import math
import pickle

import pyro
import pyro.distributions as dist
import pytest
import torch
from draws import assert_frequencies, assert_posterior
from enumeration import gradients
from pyro.infer import MCMC, NUTS
from torch.testing import assert_close

from pyro_nlp.distributions import HiddenMarkov

LENGTHS = [4, 1, 3]
OBSERVATIONS = {  # the shape of a parameter, and its distribution
    "shared": ((2, 5), lambda x: dist.Categorical(logits=x)),
    "by step": ((4, 2), lambda x: torch.distributions.LogNormal(x, 1.0)),
    "words by row": ((3, 2, 5), lambda x: dist.Categorical(logits=x)),
    "vectors by row": ((3, 2, 2), lambda x: dist.Normal(x, 1.0).to_event(1)),
}


@pytest.mark.parametrize("kind", OBSERVATIONS)
@pytest.mark.parametrize("rows", [(), (3,)])
def test_against_enumeration(backend, kind, rows):
    shape, make = OBSERVATIONS[kind]
    tables = [torch.randn(s).double().requires_grad_() for s in ((2,), (*rows, 2, 2), shape)]
    options = {"lengths": torch.tensor(LENGTHS), "by_step": kind == "by step", "backend": backend}
    hmm = HiddenMarkov(*tables[:2], make(tables[2]), **options)
    value = hmm.sample()
    assert value.shape[:2] == (3, 4) and not value[1, 1:].any()
    each, expected = make(tables[2][:, None] if "row" in kind else tables[2]).expand([3, 4, 2]), []
    fits = each.log_prob(value.where(value != 0, int(kind == "by step")).unsqueeze(2))
    value[1, 1:] = math.nan if value.is_floating_point() else -100
    for b, n in enumerate(LENGTHS):
        paths = torch.cartesian_prod(*[torch.arange(2)] * n).view(-1, n)
        moves = tables[1].expand(3, 2, 2)[b].log_softmax(-1)[paths[:, :-1], paths[:, 1:]].sum(1)
        joint = tables[0].log_softmax(0)[paths[:, 0]] + moves + fits[b, range(n), paths].sum(1)
        expected.append(joint.logsumexp(0))
        states = torch.nn.functional.pad(paths, (0, 4 - n))[:, None]
        assert_close(hmm.posterior(value).log_prob(states)[:, b], joint.log_softmax(0))
    found, expected = hmm.log_prob(value), torch.stack(expected)
    assert_close([found, *gradients(found, tables)], [expected, *gradients(expected, tables)])
    plain = HiddenMarkov(*(t.detach() for t in tables[:2]), make(tables[2].detach()), **options)
    assert pickle.loads(pickle.dumps(plain.support)).check(value).all()


def test_against_discrete_hmm_whose_initial_state_comes_a_step_earlier():
    before, moves = torch.randn(5, 3), torch.randn(5, 3, 3).log_softmax(-1)
    observations, value = dist.Normal(torch.randn(3), 1.0), torch.randn(7, 5, 6)
    initial = (before[..., None] + moves).logsumexp(-2)
    theirs = dist.DiscreteHMM(before, moves[:, None], observations)
    assert_close(HiddenMarkov(initial, moves, observations).log_prob(value), theirs.log_prob(value))


@pytest.mark.large
def test_samples_have_the_right_frequencies():
    observations = dist.Bernoulli(torch.tensor([0.1, 0.8]))
    hmm = HiddenMarkov(torch.randn(2), 2 * torch.randn(2, 2), observations, 3)
    values = torch.cartesian_prod(*[torch.arange(2.0)] * 3)
    seen = (hmm.expand([100]).sample([50]).view(-1, 1, 3) == values).all(-1).sum(0)
    assert_frequencies(seen, 5_000, hmm.log_prob(values).exp())


@pytest.mark.large
def test_nuts_finds_the_posterior_of_a_states_stickiness():
    observations, lengths = dist.Normal(torch.tensor([-1.0, 1.0]), 0.7), torch.randint(2, 9, [25])

    def hmm(stay):
        return HiddenMarkov(
            torch.zeros(2), stay[..., None, None] * torch.eye(2), observations, lengths
        )

    seen = hmm(torch.tensor(1.5)).sample()

    def model():
        stay = pyro.sample("stay", dist.Normal(0.0, 1.0))
        with pyro.plate("rows", 25):
            pyro.sample("seen", hmm(stay), obs=seen)

    grid = torch.linspace(-2, 5, 200)
    weights = (hmm(grid[:, None]).log_prob(seen).sum(1) - grid.square() / 2).softmax(0)
    mcmc = MCMC(NUTS(model), num_samples=450, warmup_steps=40, disable_progbar=True)
    mcmc.run()
    assert_posterior(mcmc.get_samples()["stay"], grid, weights)


def test_states_with_supports_of_their_own():
    observations = dist.Uniform(torch.tensor([0.0, 1.0]), torch.tensor([2.0, 3.0]))
    hmm = HiddenMarkov(torch.zeros(2), torch.zeros(2, 2), observations)
    assert hmm.log_prob(torch.tensor([0.5, 1.5, 2.5])).exp().item() == pytest.approx(1 / 32)
    with pytest.raises(ValueError, match=r"value\[1\] is outside"):
        hmm.log_prob(torch.tensor([0.5, 4.0]))


def joint(initial, moves, fits):
    """Every path over ``fits [N, C]``, with its log-probability."""
    paths = torch.cartesian_prod(*[torch.arange(len(initial))] * len(fits)).view(-1, len(fits))
    steps = moves.log_softmax(-1)[paths[:, :-1], paths[:, 1:]].sum(1)
    return paths, initial.log_softmax(0)[paths[:, 0]] + steps + fits[range(len(fits)), paths].sum(1)


@pytest.mark.parametrize("kind", ["numbers", "words", "components", "masked"])
def test_missing_readings_are_summed_out(kind):
    initial, moves, own = tables = [torch.randn(x).requires_grad_() for x in (2, (2, 2), (2, 3))]
    value, gaps = torch.tensor([1.0, 0.0, 2.0, 1.0]), torch.tensor([True, False, True, False])
    law = dist.Categorical(logits=own) if kind == "words" else dist.LogNormal(own[:, 0], 1.0)
    value = value + (kind != "words")
    fits = law.log_prob(value[:, None]) * ~gaps[:, None]
    if kind == "components":
        law, value, gaps = dist.Normal(own, 1.0), torch.randn(4, 3), torch.rand(4, 3) < 0.5
        fits, law = (law.log_prob(value[:, None]) * ~gaps[:, None]).sum(-1), law.to_event(1)
    law = law.mask(~gaps[:, None]) if kind == "masked" else law
    found = HiddenMarkov(initial, moves, law).log_prob(value.masked_fill(gaps, math.nan))
    expected = joint(initial, moves, fits)[1].logsumexp(0)
    assert_close([found, *gradients(found, tables)], [expected, *gradients(expected, tables)])


def test_filtered_states_and_the_next_reading_follow_from_each_prefix():
    initial, moves, law = torch.randn(3), torch.randn(3, 3), dist.Normal(torch.randn(3), 1.0)
    value, lengths, following = torch.randn(3, 4), [4, 0, 2], torch.tensor(0.3)
    hmm = HiddenMarkov(initial, moves, law, torch.tensor(lengths))
    filtered, ahead = hmm.filtered(value), hmm.forecast(value).log_prob(following)
    for row, n in enumerate(lengths):
        fits, total = law.log_prob(torch.cat([value[row, :n], following[None]])[:, None]), 0.0
        for t in range(n):
            paths, logs = joint(initial, moves, fits[: t + 1])
            assert_close(filtered[row, t], logs.softmax(0) @ torch.eye(3)[paths[:, -1]])
            total = logs.logsumexp(0)
        assert_close(ahead[row], joint(initial, moves, fits)[1].logsumexp(0) - total)
        assert not filtered[row, n:].any()
    assert hmm.log_prob(value)[1] == 0


def test_bad_arguments():
    z, normal = torch.zeros, dist.Normal(torch.zeros(4, 2), 1.0)
    for make, message in [
        (lambda: HiddenMarkov(z(3), z(3, 3), normal), r"batch shape \[4, 2\].*to_event"),
        (lambda: HiddenMarkov(z(2), z(2, 2).log(), normal), r"transitions\[0\] holds"),
        (lambda: HiddenMarkov(z(2), z(2, 2), normal, 5, by_step=True), "lengths is 5"),
        (lambda: HiddenMarkov(z(2), z(2, 2), normal, by_step=True).log_prob(z(3)), r"\[..., 4\]"),
        (lambda: HiddenMarkov(z(2), z(2, 2), normal).log_prob(z(3, 4)), "by_step=True"),
        (lambda: HiddenMarkov(z(2), z(2, 2), dist.Normal(z(2), 1.0), 5).log_prob(z(3)), "is 5"),
    ]:
        with pytest.raises(ValueError, match=message):
            make()


def test_a_masked_or_expanded_vocabulary_is_never_copied_for_each_token():
    """A copy for each of these tokens would take 400 GB."""
    logits, words = torch.randn(5, 20_000, requires_grad=True), torch.randint(20_000, (1000, 1000))
    mask, chain = torch.rand(1000, 1000, 1) < 0.8, (torch.zeros(5), torch.zeros(5, 5))
    words_of = pyro.distributions.Categorical(logits=logits, validate_args=False)
    found = HiddenMarkov(*chain, words_of.mask(mask)).log_prob(words)
    each = logits.softmax(-1).mean(0).log()[words]  # The states are uniform and independent.
    expected = each.where(mask[..., 0], 0.0).sum(1)
    assert_close(found, expected)
    slopes = (torch.autograd.grad(x.mean(), logits) for x in (found, expected))
    assert_close(*slopes, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("by_step", [False, True])
def test_words_are_drawn_from_their_own_row_and_state(by_step):
    probs, count = torch.rand(2, *[3] * by_step, 2, 4).double(), 4000
    probs[..., 0, 3] = probs[..., 1, 0] = 0.0
    probs /= probs.sum(-1, keepdim=True)
    switch, words = (1 - torch.eye(2)).log(), torch.distributions.Categorical(probs)
    hmm = HiddenMarkov(switch[1], switch, words, torch.tensor([3, 3]), by_step=by_step)
    drawn = hmm.sample([count])
    for row, step in itertools.product(range(2), range(3)):
        chances = (probs[row, step] if by_step else probs[row])[step % 2]
        assert_frequencies(drawn[:, row, step].bincount(minlength=4), count, chances)
