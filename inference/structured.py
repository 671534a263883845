"""Objectives for a structured site. Each runs the model once and needs no guide."""

from collections.abc import Callable
from itertools import dropwhile
from typing import Unpack

import torch
from pyro import poutine
from pyro.poutine.messenger import Messenger
from torch import Tensor

from .objectives import Common, Objective
from .traces import AnyDistribution, Batch, Program, Site, SiteNames, latents, mode_of, sites
from .weights import plates_of, shared_scale, weighted

# Maps the model's distribution at a site, and the batch, to the posterior.
Posterior = Callable[[AnyDistribution, Batch], AnyDistribution]


class ExactEvidence(Objective):
    """The exact -log p(x), where the posterior over ``site`` is known. Nothing is sampled.

    It evaluates log p(x) = log p(x, z) - log p(z | x) at the posterior mode z. The site must be the
    model's only latent.

    :param posterior: a function ``posterior(prior, batch)``, given the site's distribution.
    :param hard: minimise -log p(x, z) at the likeliest z instead, as hard EM does.
    """

    uses_guide = False

    def __init__(
        self, site: str, posterior: Posterior, hard: bool = False, **common: Unpack[Common]
    ) -> None:
        super().__init__(**common)
        self.site, self.posterior, self.hard = site, posterior, hard
        self.names = SiteNames("ExactEvidence", [site], observed=True)

    def loss(self, model: Program, guide: Program, batch: Batch, step: int) -> Tensor:
        with _Likeliest(self.site, lambda prior: self.posterior(prior, batch)) as found:
            trace = poutine.trace(model).get_trace(batch)
        for name in sorted(latents(trace).keys() - {self.site}):
            raise ValueError(
                f"ExactEvidence sums over {self.site!r} alone, but {name!r} is latent too. Observe "
                "it, or give both a guide and use an ELBO objective."
            )
        loss = -torch.as_tensor(trace.log_prob_sum())
        if self.hard or found.posterior is None:
            return loss
        site, *later = dropwhile(lambda x: x["name"] != self.site, sites(trace).values())
        later = [other for other in later if plates_of(site) <= plates_of(other)]
        shared_scale([site, *later], plates_of(site))
        for other in (other for other in later if not _masked_with(site, other)):
            raise ValueError(
                f"The sites {self.site!r} and {other['name']!r} have different masks, which the "
                "posterior cannot know of. Put poutine.mask round both."
            )
        terms = found.posterior.log_prob(site["value"]).expand(site["fn"].batch_shape)
        return loss + weighted(terms, site).sum()


def _masked_with(site: Site, other: Site) -> bool:
    """Return whether two sites' masks agree. One in more plates may also mask its padding."""
    own, theirs = (torch.as_tensor(x["mask"] is None or x["mask"]) for x in (site, other))
    return bool((own | ~theirs if plates_of(site) < plates_of(other) else own == theirs).all())


class _Likeliest(Messenger):
    posterior: AnyDistribution = None

    def __init__(self, site: str, given: Callable[[AnyDistribution], AnyDistribution]) -> None:
        self.site, self.given = site, given

    def _pyro_sample(self, msg: Site) -> None:
        if msg["name"] == self.site and not msg["is_observed"]:
            self.posterior = self.given(msg["fn"])
            msg["value"] = mode_of(self.posterior, self.site)


class Surrogate(Objective):
    """The negative log-likelihood, with the term of ``site`` replaced by, say, a margin loss.

    :param replacement: a function of the site's distribution and value that returns ``[B]`` losses.
    """

    uses_guide = False

    def __init__(
        self,
        site: str,
        replacement: Callable[[AnyDistribution, Tensor], Tensor],
        **common: Unpack[Common],
    ) -> None:
        super().__init__(**common)
        self.site, self.replacement = site, replacement
        self.names = SiteNames("Surrogate", [site], observed=True)

    def loss(self, model: Program, guide: Program, batch: Batch, step: int) -> Tensor:
        trace = poutine.trace(model).get_trace(batch)
        site: Site = trace.nodes[self.site]
        rest = trace.log_prob_sum(lambda name, other: other["is_observed"] and name != self.site)
        losses = self.replacement(site["fn"], site["value"])
        if losses.dim():
            losses = losses.expand(site["fn"].batch_shape)
        elif any(isinstance(site[key], Tensor) for key in ("scale", "mask")):
            raise ValueError("Under a mask or scales, replacement must return each example's loss.")
        return weighted(losses, site).sum() - rest
