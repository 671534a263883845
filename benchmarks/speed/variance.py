"""The variance of a CRF guide's gradient, with a sampled and with an exact KL term."""

from typing import Any

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from pyro_nlp.distributions import DependencyCRF, LinearChainCRF
from pyro_nlp.inference import LeaveOneOut, ScoreFunction

TOKENS, TAGS, DRAWS, SAMPLES = 20, 5, 2_000, 4


def _variance(kind: str, progress: float, baseline: bool, exact_kl: bool) -> float:
    """Each token's tag or head is seen, one-hot, through unit Gaussian noise.

    The posterior is then a CRF too. The guide is ``progress`` of the way there from random scores.
    """
    torch.manual_seed(0)
    size, transitions = TAGS if kind == "chain" else TOKENS + 1, torch.randn(TAGS, TAGS)

    def crf(scores: Tensor) -> Any:
        return LinearChainCRF(scores, transitions) if kind == "chain" else DependencyCRF(scores)

    prior, start, noise = torch.randn(3, TOKENS, size)
    seen = one_hot(crf(prior).sample(), size) + noise
    scores = start.lerp(prior + seen, progress).repeat(DRAWS, 1, 1).requires_grad_()

    def model(_: None) -> None:
        with pyro.plate("draws", DRAWS, dim=-1):
            hot = one_hot(pyro.sample("z", crf(prior)), size).float()
            pyro.sample("x", dist.Normal(hot, 1.0).to_event(2), obs=seen)

    def guide(_: None) -> None:
        with pyro.plate("draws", DRAWS, dim=-1):
            pyro.sample("z", crf(scores))

    objective = ScoreFunction({"z": LeaveOneOut()} if baseline else {}, SAMPLES, exact_kl=exact_kl)
    (gradients,) = torch.autograd.grad(objective(model, guide, None), scores)
    return float(gradients.var(0).sum())


def variances() -> dict[str, Any]:
    rows = [
        {
            "structure": kind,
            "progress": progress,
            "baseline": baseline,
            "sampled": _variance(kind, progress, baseline, False),
            "exact": _variance(kind, progress, baseline, True),
        }
        for kind in ("chain", "projective")
        for baseline, progress in [(False, 0.0), (True, 0.0), (True, 0.5), (True, 0.9)]
    ]
    return {"rows": rows}
