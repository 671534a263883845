"""The importance-weighted bound, taken for each example on its own."""

import math
from typing import Any

import pyro
import torch
from pyro import poutine
from torch import Tensor

from .kl import Program
from .objectives import Objective


def _log_weights(
    model: Program, guide: Program, batch: Any, samples: int, nesting: int
) -> tuple[Tensor, Tensor]:
    """log p - log q, and the discrete sites' part of log q; both ``[samples, B]``.

    Scales (subsampling, annealing) and the guide's factors are no part of p or q.
    """
    with pyro.plate("_importance_samples", samples, dim=-1 - nesting):
        guide_trace = poutine.trace(guide).get_trace(batch)
        model_trace = poutine.trace(poutine.replay(model, guide_trace)).get_trace(batch)
    weights, scores = [], []
    for trace in model_trace, guide_trace:
        sites: dict[str, Any] = poutine.util.prune_subsample_sites(trace).nodes
        for name, site in sites.items():
            if site["type"] != "sample" or (trace is guide_trace and site["is_observed"]):
                continue
            if not any(frame.dim == -1 for frame in site["cond_indep_stack"]):
                raise ValueError(f"A bound per example needs {name!r} in the plate at dim=-1.")
            log_prob = site["fn"].log_prob(site["value"])
            if site["mask"] is not None:
                log_prob = log_prob.where(torch.as_tensor(site["mask"]), 0.0)
            log_prob = log_prob.reshape(samples, -1, log_prob.size(-1)).sum(1)
            weights.append(log_prob if trace is model_trace else -log_prob)
            if trace is guide_trace and not site["fn"].has_rsample:
                scores.append(log_prob)
    zero = torch.zeros_like(weights[0])
    return sum(weights, zero), sum(scores, zero)


@torch.no_grad()
def log_weights(
    model: Program, guide: Program, batch: Any, samples: int, at_once: int, nesting: int = 1
) -> Tensor:
    """log p - log q for draws from the guide, ``[samples, B]``. Their mean estimates the ELBO."""
    sizes = [min(at_once, samples - done) for done in range(0, samples, at_once)]
    return torch.cat([_log_weights(model, guide, batch, size, nesting)[0] for size in sizes])


def importance_bound(
    model: Program,
    guide: Program,
    batch: Any,
    samples: int,
    *,
    at_once: int = 10,
    max_plate_nesting: int = 1,
) -> Tensor:
    """``[B]`` estimates of log p(x). One sample gives the ELBO; more tighten it."""
    weights = log_weights(model, guide, batch, samples, at_once, max_plate_nesting)
    return weights.logsumexp(0) - math.log(samples)


class ImportanceWeighted(Objective):
    """That bound as a loss. Discrete sites get VIMCO's gradient (Mnih and Rezende, 2016)."""

    def __init__(self, samples: int = 5, *, max_plate_nesting: int = 1) -> None:
        super().__init__(max_plate_nesting=max_plate_nesting)
        if samples < 2:
            raise ValueError(f"samples is {samples}; give 2 or more, or use an ELBO objective.")
        self.samples = samples

    def _draw(self, model: Program, guide: Program, batch: Any) -> tuple[Tensor, Tensor]:
        return _log_weights(model, guide, batch, self.samples, self.max_plate_nesting)

    def loss(self, model: Program, guide: Program, batch: Any, step: int) -> Tensor:
        count = self.samples
        weights, scores = self._draw(model, guide, batch)
        total = weights.logsumexp(0)
        with torch.no_grad():  # A sample's baseline puts the others' mean in its place.
            others = (weights.sum(0) - weights) / (count - 1)
            own = torch.eye(count, dtype=torch.bool, device=weights.device)[..., None]
            credit = total - torch.where(own, others, weights).logsumexp(1)
        return -(total - math.log(count) + (credit * (scores - scores.detach())).sum(0)).sum()


class PriorSamples(ImportanceWeighted):
    """That bound with the prior over discrete latents as its proposal, in one run of the model.

    It needs no guide. All sites lie in the plate at ``dim=-1``, and in no other.
    """

    def _draw(self, model: Program, guide: Program, batch: Any) -> tuple[Tensor, Tensor]:
        drawn = poutine.trace(pyro.plate("_importance_samples", self.samples, dim=-2)(model))
        trace: Any = poutine.util.prune_subsample_sites(drawn.get_trace(batch))
        trace.compute_log_prob()
        weights, scores = (
            torch.as_tensor(sum(trace.nodes[name]["log_prob"] for name in names))
            for names in (trace.observation_nodes, trace.stochastic_nodes)
        )
        return weights, scores
