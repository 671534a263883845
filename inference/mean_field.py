"""The loss of ``TraceMeanField_ELBO``, without the densities that it computes and never uses."""

from typing import Any

import torch
from pyro import poutine
from pyro.distributions.util import scale_and_mask
from pyro.poutine.util import site_is_subsample
from torch import Tensor
from torch.distributions import kl_divergence

from .kl import Program


def mean_field_loss(model: Program, guide: Program, batch: Any) -> Tensor:
    """Every latent must be reparameterised. Nothing is validated."""
    guide_trace = poutine.trace(guide).get_trace(batch)
    model_trace = poutine.trace(poutine.replay(model, guide_trace)).get_trace(batch)
    proposed, loss = _sites(guide_trace), []
    for name, site in _sites(model_trace).items():
        if site["is_observed"]:
            loss.append(-_log_prob(site))
            continue
        own = proposed.pop(name)
        try:
            loss.append(_total(kl_divergence(own["fn"], site["fn"]), own))
        except NotImplementedError:
            loss.append(_log_prob(own) - _log_prob(site))
    return sum([*loss[1:], *map(_log_prob, proposed.values())], loss[0])


def _sites(trace: Any) -> dict[str, Any]:
    nodes = trace.nodes.items()
    return {name: s for name, s in nodes if s["type"] == "sample" and not site_is_subsample(s)}


def _log_prob(site: Any) -> Tensor:
    return _total(site["fn"].log_prob(site["value"], *site["args"], **site["kwargs"]), site)


def _total(terms: Tensor | float, site: Any) -> Tensor:
    return scale_and_mask(torch.as_tensor(terms), site["scale"], site["mask"]).sum()
