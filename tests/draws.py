"""Comparisons whose tolerance is five standard errors, measured from independent draws."""

import torch


def interval(draws):
    """Where the mean over the first axis surely lies."""
    draws = torch.as_tensor(draws).detach().double()
    mean, error = draws.mean(0), draws.std(0) / len(draws) ** 0.5
    return mean - 5 * error, mean + 5 * error


def assert_mean(draws, expected, sharper_than):
    """The interval holds ``expected``, and would show a bias of ``sharper_than``."""
    low, high = interval(draws)
    assert ((low <= expected) & (expected <= high)).all(), (low, expected, high)
    assert (high - low < 2 * sharper_than).all(), f"too few draws: {(high - low) / 2}"
