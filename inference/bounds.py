import math
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple, Unpack

import pyro
import torch
from pyro.distributions import Delta
from torch import Tensor
from torch.distributions import kl_divergence

from ..distributions._semirings import Log
from .audit import SAMPLES, Audit, prior_is_settled
from .objectives import Common, Objective
from .traces import Batch, Program, Site, log_prob, masked, paired, run, sites
from .weights import common_plates, shared_scale, summed_to, weighted


class Drawn:
    """Sums the log-probabilities of traced sites into tensors of shape ``[samples, examples]``.

    :param joint: the sites whose terms make up log p.
    :param proposal: the latent sites that make up log q.
    :param by_row: whether the plate at ``dim=-1`` alone indexes the examples. Otherwise all the
        plates that contain every site do.
    """

    def __init__(
        self, joint: Iterable[Site], proposal: Iterable[Site], by_row: bool = False
    ) -> None:
        self.joint, self.proposal = list(joint), list(proposal)
        self.plates = common_plates(self.joint + self.proposal)
        if by_row:
            self.plates = frozenset(x for x in self.plates if x[0] == SAMPLES or x[1] == -1)
        sizes = {x.dim: x.size for x in self.joint[0]["cond_indep_stack"]}
        self.dims = {dim for _, dim in self.plates}
        self.shape = [sizes[dim] if dim in self.dims else 1 for dim in range(min(self.dims), 0)]

    def total(self, terms: Iterable[Tensor]) -> Tensor:
        zero = self.joint[0]["value"].new_zeros((), dtype=torch.get_default_dtype())
        return self.spread(sum((summed_to(x, self.dims, len(self.shape)) for x in terms), zero))

    def spread(self, terms: Tensor) -> Tensor:
        return terms.expand(self.shape).reshape(self.shape[0], -1)

    def scale(self) -> Tensor | float:
        found = shared_scale(self.joint + self.proposal, self.plates)
        return self.spread(found)[0] if isinstance(found, Tensor) else found

    def log_weights(self, in_weights: bool = True) -> tuple[Tensor, Tensor]:
        """Return log p - log q, and the unmasked log q of the sites that have no ``rsample``.

        :param in_weights: whether to subtract log q. Pass False if ``joint`` omits an equal prior.
        """
        q = [(site, site["fn"].log_prob(site["value"])) for site in self.proposal]
        own = [-masked(terms, site) for site, terms in q if in_weights]
        scores = (terms for site, terms in q if not site["fn"].has_rsample)
        return self.total([*map(log_prob, self.joint), *own]), self.total(scores)

    def divergence(self) -> Tensor:
        """The KL from guide to prior, in closed form at each site that has one."""
        priors, terms = {x["name"]: x for x in self.joint if not x["is_observed"]}, []
        in_guide, in_model = [site["name"] for site in self.proposal], list(priors)
        for site in self.proposal:
            name, prior = site["name"], priors.get(site["name"])
            closed = prior is not None and not isinstance(site["fn"], Delta)
            if closed and prior_is_settled(name, in_guide, in_model[: in_model.index(name)]):
                with suppress(NotImplementedError):
                    terms.append(masked(kl_divergence(site["fn"], priors[name]["fn"]), site))
                    continue
            terms += [log_prob(site), *([] if prior is None else [-log_prob(prior)])]
        return self.total(terms)


def draw(model: Program, guide: Program, batch: Batch) -> tuple[list[Site], list[Site], list[Site]]:
    """Return the model's sites, the guide's latent sites, and the guide's factors."""
    joint, own = (list(sites(trace).values()) for trace in paired(model, guide, batch))
    factors, proposal = ([x for x in own if x["is_observed"] == seen] for seen in (True, False))
    return joint, proposal, factors


class Estimates(NamedTuple):
    log_weights: Tensor  # [samples, B]: log p - log q, whose mean estimates the ELBO
    divergences: Tensor  # [samples, B], whose mean estimates the KL; 0 where nothing is latent


@torch.no_grad()
def estimate(
    model: Program, guide: Program, batch: Batch, samples: int, at_once: int, nesting: int = 1
) -> Estimates:
    """Estimate log-weights and KLs from ``samples`` draws of the guide, ``at_once`` at a time."""
    weights, divergences = [], []
    for done in range(0, samples, at_once):
        size = min(at_once, samples - done)
        plate = pyro.plate(SAMPLES, size, dim=-1 - nesting)
        with Audit(nesting, True) as audit:
            found = draw(plate(audit.following(model)), plate(guide), batch)
        drawn = Drawn(*found[:2], by_row=True)
        drawn.scale()  # Raises if the scale varies within a row. The estimates are unscaled.
        weights.append(drawn.log_weights()[0])
        divergences.append(drawn.divergence().to(weights[-1]))
    return Estimates(torch.cat(weights), torch.cat(divergences))


def importance_bound(
    model: Program,
    guide: Program,
    batch: Batch,
    samples: int,
    *,
    at_once: int = 10,
    max_plate_nesting: int = 1,
) -> Tensor:
    """Return a lower bound on log p(x), ``[B]``. One sample gives the ELBO, and more tighten it."""
    weights = estimate(model, guide, batch, samples, at_once, max_plate_nesting).log_weights
    return weights.logsumexp(0) - math.log(samples)


class ImportanceWeighted(Objective):
    """The importance-weighted bound, with VIMCO at discrete sites (Mnih and Rezende, 2016).

    A sample that the model forbids has weight 0. If all of an example's do, the loss is ``inf``.
    """

    adds_axes = True

    def __init__(self, samples: int = 5, **common: Unpack[Common]) -> None:
        super().__init__(**common)
        if samples < 2:
            raise ValueError(f"samples is {samples}; give 2 or more, or use an ELBO objective.")
        if self.kl:
            raise ValueError("This bound has no KL term to weigh; leave out kl, or use an ELBO.")
        self.samples = samples

    def loss(self, model: Program, guide: Program, batch: Batch, step: int) -> Tensor:
        model, guide = (self.drawing(self.samples, program) for program in (model, guide))
        joint, proposal, factors = draw(model, guide, batch)
        drawn = Drawn(joint, proposal)
        extra = sum(weighted(x["fn"].log_prob(x["value"]), x).sum() for x in factors)
        return extra / self.samples - (drawn.scale() * _vimco(*drawn.log_weights())).sum()


class PriorSamples(ImportanceWeighted):
    """The importance-weighted bound with the prior as its proposal. It needs no guide."""

    uses_guide = False

    def loss(self, model: Program, guide: Program, batch: Batch, step: int) -> Tensor:
        found = run(self.drawing(self.samples, model), batch).values()
        seen = [site for site in found if site["is_observed"]]
        if not seen:
            raise ValueError("The model observes nothing, so it has no bound. Give a site obs=.")
        drawn = Drawn(seen, (site for site in found if not site["is_observed"]))
        return -(drawn.scale() * _vimco(*drawn.log_weights(in_weights=False))).sum()


def _vimco(weights: Tensor, scores: Tensor) -> Tensor:
    """Return each example's bound, as a surrogate whose gradient is the VIMCO estimator."""
    count, total = len(weights), Log.sum(weights, 0)
    with torch.no_grad():  # Each baseline replaces one log-weight by the mean of the finite others.
        possible = weights > -torch.inf
        finite, others = weights.where(possible, 0.0), possible.sum(0) - possible.long()
        guess = ((finite.sum(0) - finite) / others.clamp(min=1)).where(others > 0, -torch.inf)
        ends = torch.full_like(weights[:1], -torch.inf)
        before = torch.cat([ends, weights[:-1].logcumsumexp(0)])
        after = torch.cat([weights[1:].flip(0).logcumsumexp(0).flip(0), ends])
        credit = total - before.logaddexp(after).logaddexp(guess)
        credit = credit.where(others > 0, math.log(count) * possible)  # No other is finite.
    return total - math.log(count) + (credit * (scores - scores.detach())).sum(0)
