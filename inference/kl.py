"""KL terms, handled from outside the model: annealing, free bits and closed forms."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import pyro
from pyro.poutine.messenger import Messenger
from pyro.poutine.runtime import effectful
from torch import Tensor
from torch.distributions import Categorical, Independent, OneHotCategorical, kl_divergence

from ..distributions.relaxed import categorical_kl
from .traces import AnyDistribution, Program, Site, SiteNames


def divergence(q: AnyDistribution, p: AnyDistribution) -> Tensor:
    """``kl_divergence``, with a finite gradient where a categorical's logits are ``-inf``."""
    listed = any(isinstance(q, x) and isinstance(p, x) for x in (Categorical, OneHotCategorical))
    return categorical_kl(q, p) if listed else kl_divergence(q, p)


def annealed(step: int, steps: int | None) -> float:
    """Return the fraction of the annealing that is complete at ``step``."""
    if steps is None:
        raise ValueError("anneal_steps is None. Give a number, or call the objective's plan first.")
    return min(step / steps, 1.0) if steps else 1.0


@dataclass(frozen=True)
class KLControl:
    """KL annealing and free bits for the latent ``sites``.

        Pathwise(kl=[KLControl(("code",), anneal_steps=1000, free_bits=0.1)])

    The KL weight moves from ``start`` to ``end`` over ``anneal_steps`` updates, or over half of the
    phase if that is None. With ``free_bits``, each dimension of each example's KL counts as at
    least that many nats, which needs a closed-form KL.
    """

    sites: tuple[str, ...]
    anneal_steps: int | None = 0
    start: float = 0.01
    free_bits: float = 0.0
    end: float = 1.0
    shape: Literal["linear", "sigmoid"] = "linear"

    def __post_init__(self) -> None:
        if isinstance(self.sites, str):
            object.__setattr__(self, "sites", (self.sites,))

    @cached_property
    def names(self) -> SiteNames:
        return SiteNames("KLControl", self.sites)

    def weight(self, step: int) -> float:
        if (done := annealed(step, self.anneal_steps)) == 1:
            return self.end
        if self.shape == "sigmoid":  # The logistic curve from -5 to 5, stretched to meet both ends.
            done = (1 + math.tanh(5 * done - 2.5) / math.tanh(2.5)) / 2
        return self.start + (self.end - self.start) * done

    def apply(self, model: Program, guide: Program, step: int) -> tuple[Program, Program]:
        posteriors: dict[str, Any] = {}
        weight, (model, guide) = self.weight(step), self.names.watch(model, guide)
        return (
            _Weigh(self, weight, posteriors, in_guide=False)(model),
            _Weigh(self, weight, posteriors, in_guide=True)(guide),
        )


@effectful(type="kl_weight")
def _kl_weight(site: str) -> float:
    return 1.0


def kl_weight(site: str) -> float:
    """Return the KL weight of ``site`` under the running objective, or 1 if none is running."""
    return float(_kl_weight(site))


class _Weigh(Messenger):
    def __init__(
        self, control: KLControl, weight: float, posteriors: dict[str, Any], in_guide: bool
    ) -> None:
        self.control, self.weight = control, weight
        self.posteriors, self.in_guide = posteriors, in_guide

    def _governs(self, msg: Site) -> bool:
        return msg["name"] in self.control.sites and not msg["is_observed"]

    def _pyro_sample(self, msg: Site) -> None:
        if self._governs(msg):
            msg["scale"] = msg["scale"] * self.weight  # Unlike poutine.scale, this admits 0.

    def _pyro_kl_weight(self, msg: Site) -> None:
        if msg["args"][0] in self.control.sites:
            msg["value"] = self.weight

    def _pyro_post_sample(self, msg: Site) -> None:
        if not (self.control.free_bits and self._governs(msg)):
            return
        if self.in_guide:
            self.posteriors[msg["name"]] = msg["fn"]
            return
        q, p = self.posteriors[msg["name"]], msg["fn"]
        rank = len(p.batch_shape)
        while isinstance(q, Independent) and isinstance(p, Independent):
            q, p = q.base_dist, p.base_dist
        shortfall = (self.control.free_bits - divergence(q, p)).relu()
        for _ in range(len(p.batch_shape) - rank):
            shortfall = shortfall.sum(-1)
        pyro.factor(f"{msg['name']}_free_bits", -self.weight * shortfall)
