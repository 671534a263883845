"""Comparisons for tests that sample. Each raises a false alarm about once in 200,000 at most.

The tolerance is five standard errors, and a little more for many cells or few draws. `make gpu`
imports this file without SciPy.
"""

import math
from statistics import NormalDist

import torch

FALSE_ALARMS = 5e-6


def _double(values):
    return torch.as_tensor(values, dtype=torch.float64).detach()


def _errors_allowed(cells, count=None):
    """Where ``count`` draws measure the error, an approximation to Student's quantile."""
    bound = -NormalDist().inv_cdf(FALSE_ALARMS / 2 / cells)
    if count is not None:
        assert count >= 20, f"{count} draws cannot measure their own error"
        bound = math.sqrt((count - 1) * math.expm1(bound**2 * (count - 2.5) / (count - 2) ** 2))
    return max(bound, 5)


def _assert_within(gap, tolerance, sharper_than):
    assert (gap.abs() <= tolerance).all(), f"off by {gap}, where chance explains {tolerance}"
    assert (tolerance < sharper_than).all(), f"too few draws: {tolerance} against {sharper_than}"


def interval(draws):
    """Where the mean over the first axis surely lies."""
    draws = _double(draws)
    mean, error = draws.mean(0), draws.std(0) / len(draws) ** 0.5
    reach = _errors_allowed(mean.numel(), len(draws)) * error
    return mean - reach, mean + reach


def assert_mean(draws, expected, sharper_than, slack=0.0):
    """The interval holds ``expected``, and would show a bias of ``sharper_than``.

    ``slack`` is for what is not chance: rounding, or an approximation's known bias.
    """
    low, high = interval(draws)
    _assert_within((low + high) / 2 - _double(expected), (high - low) / 2 + slack, sharper_than)


def assert_near(found, expected, error, sharper_than, slack=0.0):
    """The same for a single estimate, whose standard error is known."""
    gap = _double(found) - _double(expected)
    _assert_within(gap, _errors_allowed(gap.numel()) * _double(error) + slack, sharper_than)


def assert_unbiased(draw, exact, weights, sharper_than, repeats=40):
    """The losses that ``draw()`` gives have the mean and the mean gradients of ``exact``.

    Each tensor is judged by its norm, of which ``sharper_than`` is a share.
    """
    losses = (draw() for _ in range(repeats))
    draws = [(loss.detach(), *torch.autograd.grad(loss, weights)) for loss in losses]
    wanted = exact.detach(), *torch.autograd.grad(exact, weights, retain_graph=True)
    for found, truth in zip(map(torch.stack, zip(*draws, strict=True)), wanted, strict=True):
        error, size = (found.var(0).sum() / repeats).sqrt(), truth.norm()
        tolerance = _errors_allowed(len(wanted), repeats) * error + 1e-4 * size
        _assert_within((found.mean(0) - truth).norm(), tolerance, sharper_than * size)


def assert_posterior(chain, grid, masses):
    """A Markov chain has the mean and the spread of ``masses`` on the ``grid``.

    Neighbours in a chain are alike, so its draws are the means of 30 stretches.
    """
    mean = masses @ grid
    deviation = (masses @ (grid - mean).square()).sqrt()
    found = torch.stack([chain - mean, (chain - mean).abs()], -1).view(30, -1, 2).mean(1)
    expected = torch.stack([0 * mean, masses @ (grid - mean).abs()])
    assert_mean(found / deviation, expected / deviation, torch.tensor([0.9, 0.5]))


def assert_counts(counts, trials, chances):
    """Each count is a likely one for its binomial. A chance of 0 or 1 allows no exception.

    Chernoff's bound on the tails holds for the rarest cell, where a normal error would not.
    """
    counts, trials, chances = torch.broadcast_tensors(*map(_double, (counts, trials, chances)))
    sides = (counts, trials * chances), (trials - counts, trials * (1 - chances).clamp(min=0))
    surprise = sum(seen.xlogy(seen) - seen.xlogy(expected) for seen, expected in sides)
    odd = ~(surprise <= math.log(2 * counts.numel() / FALSE_ALARMS))
    assert not odd.any(), f"saw {counts[odd]}, and expected {(trials * chances)[odd]}"


def assert_frequencies(counts, trials, chances):
    """``counts [K]`` of every outcome follow ``chances [K]``.

    Running totals from the rarest outcome up show a bias that is spread thinly over many.
    """
    chances, order = _double(chances).sort()
    assert counts.sum() == trials and abs(chances.sum() - 1) < 1e-4, (counts.sum(), chances.sum())
    counts, chances = (torch.cat([x, x.cumsum(0)[1:-1]]) for x in (counts[order], chances))
    assert_counts(counts, trials, chances)
