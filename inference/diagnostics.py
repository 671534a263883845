"""Whether a code says anything about its text."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_ACTIVE_VARIANCE = 0.01


def mutual_information(family: Callable[[Tensor], Any], parameters: Tensor) -> float:
    """E[log q(code | text) - log q(code)], from one draw for each of ``parameters [B, P]``.

    q(code) averages the B posteriors, so the estimate cannot exceed log B.
    """
    posteriors = family(parameters)
    codes = posteriors.sample()
    marginal = torch.cat([posteriors.log_prob(c[:, None]).logsumexp(-1) for c in codes.split(64)])
    return (posteriors.log_prob(codes) - marginal).mean().item() + math.log(len(codes))


def active_units(means: Tensor) -> int:
    """How many dimensions of the posterior ``means [B, K]`` have a variance of 0.01 or more."""
    return int((means.var(0, correction=0) >= _ACTIVE_VARIANCE).sum())
