"""The attentional decoder and the beam search, against a listing of every sequence."""

from itertools import product

import pyro
import pytest
import torch
from draws import assert_counts
from forcing import mean_gradient
from torch import nn

from pyro_nlp.data.vocabulary import END, Vocabulary
from pyro_nlp.inference import ConstantBaseline, KLControl, ScoreFunction, SelfTraining
from pyro_nlp.networks import AttentionalDecoder, LSTMDecoder, Memory
from pyro_nlp.networks.copying import follow

WORDS = Vocabulary({"a": 3, "b": 2})  # ids 2 and 3; 4 is an example's own word
LENGTH = 3
SOURCE = torch.tensor([[2, 4, 2, END], [3, END, 0, 0]])
REAL = torch.tensor([[True] * 4, [True, True, False, False]])
KINDS = ["language model", "conditioned", "attention", "any", "ordered", "pointer", "lstm"]


def sequences(ids):
    words = [i for i in ids if i != END]
    rows = [
        [*x] + [END] * (LENGTH - n) for n in range(LENGTH + 1) for x in product(words, repeat=n)
    ]
    return torch.tensor(rows)


def build(kind, dropout=0.0):
    if kind == "lstm":
        return LSTMDecoder(WORDS, 3, 6, LENGTH, 0.0)(torch.randn(2, 3))
    copying = {"any": "any", "ordered": "ordered", "pointer": "ordered"}.get(kind, "none")
    sizes = {"condition_size": 3, "memory_size": 5, "copying": copying, "rare_words": 10**9}
    decoder = AttentionalDecoder(WORDS, 6, LENGTH, dropout, **sizes)
    for weight in decoder.parameters():
        nn.init.normal_(weight, std=0.7)
    condition = None if kind == "language model" else torch.randn(2, 3)
    memory = None if kind in KINDS[:2] else Memory(torch.randn(2, 4, 5), REAL, SOURCE)
    found = decoder(condition, memory, shape=(2,))
    return found.pointer() if kind == "pointer" else found


def listing(distribution):
    values = sequences(range(5))
    return values, distribution.log_prob(values[:, None]).detach()


@pytest.mark.parametrize("kind", KINDS[:-1])
def test_probabilities_sum_to_one_and_samples_follow_them_under_dropout(kind):
    distribution = build(kind, dropout=0.4)
    values, log_probs = listing(distribution)
    assert log_probs.exp().sum(0).tolist() == pytest.approx([1, 1], abs=1e-5)
    draws = distribution.sample((8000,))
    assert_counts((draws == values[:, None, None]).all(-1).sum(1), len(draws), log_probs.exp())


@pytest.mark.parametrize("kind", KINDS)
def test_a_wide_beam_lists_every_sequence_in_order(kind):
    distribution = build(kind)
    values = sequences(range(4 if kind == "lstm" else 5))
    exact = distribution.log_prob(values[:, None]).detach().sort(0, descending=True).values
    found, log_probs = distribution.beam_search(len(values))
    assert torch.allclose(log_probs.exp(), exact.exp(), atol=1e-6)
    listed = log_probs.isfinite()
    assert torch.allclose(distribution.log_prob(found)[listed], log_probs[listed], atol=1e-3)


def test_rows_scored_in_groups_by_length_score_as_they_do_alone():
    decoder = AttentionalDecoder(WORDS, 6, 40, condition_size=3)
    conditions, lengths = torch.randn(12, 3), torch.tensor([2, 40, 0, 3, 1, 38] * 2)
    values = torch.randint(2, 4, (12, 40)).masked_fill(torch.arange(40) >= lengths[:, None], END)
    alone = [decoder(c).log_prob(value) for c, value in zip(conditions, values, strict=True)]
    assert torch.allclose(decoder(conditions).log_prob(values), torch.stack(alone), atol=1e-4)


def test_a_bonus_reranks_but_is_not_reported():
    distribution = build("any")
    values, log_probs = listing(distribution)
    winners = []
    for bonus in -30, 1.5, 30:
        best = (log_probs + bonus * (values != END).sum(-1, keepdim=True)).argmax(0)
        found, reported = distribution.beam_search(len(values), bonus=bonus)
        assert torch.equal(found[0], values[best])
        assert torch.allclose(reported[0], log_probs[best, [0, 1]], atol=1e-4)
        winners.append(best)
    assert (winners[0] != winners[-1]).all()


def test_the_pointer_writes_only_its_source_and_sums_over_positions():
    decoder = AttentionalDecoder(WORDS, 6, 1, memory_size=5, copying="any")
    alike = decoder(memory=Memory(torch.ones(2, 4, 5), REAL, SOURCE)).pointer()
    probs = alike.log_prob(torch.arange(5).view(5, 1, 1)).exp().T
    assert torch.allclose(probs, torch.tensor([[0, 0.25, 0.5, 0, 0.25], [0, 0.5, 0, 0.5, 0]]))


def test_the_cursor_takes_the_next_copy_of_each_word():
    words = torch.tensor([[END, 2, 9, 2, 4]])
    cursors, found = follow(SOURCE[:1], words, torch.tensor([-1]))
    assert cursors.tolist() == [[-1, 0, 0, 2, 1]]
    assert found.tolist() == [[False, True, False, True, True]]


class Relay(nn.Module):
    """A latent sequence, whose first symbol conditions an observed one."""

    def __init__(self):
        super().__init__()
        self.prior, self.posterior = (AttentionalDecoder(WORDS, 4, LENGTH) for _ in range(2))
        self.reader = AttentionalDecoder(WORDS, 4, LENGTH, condition_size=LENGTH)
        self.seen = torch.tensor([[3, 2, END]])

    def model(self, batch):
        with pyro.plate("rows", 1):
            latent = pyro.sample("latent", self.prior(shape=(1,)))
            pyro.sample("seen", self.reader(3.0 * latent), obs=self.seen)

    def forward(self, batch):
        with pyro.plate("rows", 1):
            pyro.sample("latent", self.posterior(shape=(1,)))

    def terms(self, values):
        """log q, and the learning signal with the KL weighted by 0.1."""
        log_q, log_p = (part().log_prob(values) for part in (self.posterior, self.prior))
        return log_q, self.reader(3.0 * values).log_prob(self.seen) - 0.1 * (log_q - log_p)


def gradient(loss, parameters):
    return torch.cat([part.flatten() for part in torch.autograd.grad(loss, parameters)])


def test_the_score_function_is_unbiased_for_a_latent_sequence():
    relay, values = Relay(), sequences(range(4))
    parameters = list(relay.parameters())
    objective = ScoreFunction({"latent": ConstantBaseline()}, kl=[KLControl(("latent",), end=0.1)])
    _, found = mean_gradient(
        objective, relay.model, relay, None, "latent", values[:, None], parameters
    )
    log_q, signal = relay.terms(values)
    assert torch.allclose(found, gradient(-(log_q.exp() * signal).sum(), parameters), atol=1e-4)


@pytest.mark.parametrize("floor", [None, "median"])
def test_beam_results_count_equally_and_the_signal_has_a_floor(floor):
    relay = Relay()
    parameters = list(relay.posterior.parameters())
    log_q, signal = relay.terms(relay.posterior().beam_search(5)[0])
    floor = floor and signal.median().item()
    objective = ScoreFunction(
        samples=5, beam=True, floor=floor, kl=[KLControl(("latent",), end=0.1)]
    )
    found = gradient(objective(relay.model, relay, None), parameters)
    signal = signal.detach().clamp(min=floor or -torch.inf)
    assert torch.allclose(found, gradient(-(signal * log_q).mean(), parameters), atol=1e-5)


def test_self_training_raises_the_best_guess():
    relay = Relay()
    _, log_probs = relay.posterior().beam_search(3)
    assert SelfTraining(3)(None, relay, None).item() == pytest.approx(-log_probs[0].item())
    assert relay.training
