import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.distributions import Distribution

_ACTIVE_VARIANCE = 0.01


def mutual_information(posteriors: Sequence[Distribution]) -> float:
    """Estimate E[log q(code | text) - log q(code)] from one sample for each text.

    q(code) averages the B texts' posteriors, so the estimate cannot exceed log B.
    """
    codes = [q.sample() for q in posteriors]
    own = torch.cat([q.log_prob(code) for q, code in zip(posteriors, codes, strict=True)])
    marginal = [
        torch.cat([q.log_prob(some[:, None]) for q in posteriors], -1).logsumexp(-1)
        for some in torch.cat(codes).split(64)
    ]
    return (own - torch.cat(marginal)).mean().item() + math.log(len(own))


def active_units(means: Tensor) -> int:
    """Count the dimensions in which the posterior ``means [B, K]`` have variance 0.01 or more."""
    return int((means.var(0, correction=0) >= _ACTIVE_VARIANCE).sum())
