"""Biased pathwise gradient estimators for discrete sites.

At a CRF's site, the model receives a tensor shaped like the marginals in place of tags or heads.
"""

from collections.abc import Callable
from typing import Any, Unpack

import pyro.distributions as dist
from pyro.poutine.messenger import Messenger
from torch import Tensor

from ..distributions import RelaxedCategorical
from ..distributions._crf import CRF
from ..distributions.recurrence import Choice
from .kl import annealed
from .objectives import Common, Pathwise
from .traces import AnyDistribution, Batch, Program, Site, SiteNames

Mean = Callable[[AnyDistribution, Tensor], Tensor]


class _Swap(Messenger):
    """Applies ``change`` to each latent CRF or ``OneHotCategorical``, or only that at ``site``."""

    def __init__(
        self, change: Callable[[AnyDistribution], AnyDistribution], site: str | None = None
    ) -> None:
        self.change, self.site = change, site

    def _pyro_sample(self, msg: Site) -> None:
        chosen = self.site in (None, msg["name"]) and not msg["is_observed"]
        if chosen and isinstance(msg["fn"], (CRF, dist.OneHotCategorical)):
            msg["fn"] = self.change(msg["fn"])


def _as_crf(fn: AnyDistribution) -> CRF:
    return fn if isinstance(fn, CRF) else Choice(fn.logits)


class Gumbel(Pathwise):
    """Relaxes each latent ``OneHotCategorical`` by Gumbel-softmax, and each CRF by perturb-and-MAP.

    The gradient is biased, but the KL term is the exact discrete one. The temperature decays
    geometrically from ``start`` to ``end`` over ``anneal_steps`` updates. If that is None, it
    decays over the whole training phase.
    """

    def __init__(
        self,
        start: float = 1.0,
        end: float = 0.1,
        anneal_steps: int | None = 1000,
        **common: Unpack[Common],
    ) -> None:
        super().__init__(**common)
        self.start, self.end, self.anneal_steps = start, end, anneal_steps

    def temperature(self, step: int) -> float:
        return self.start * (self.end / self.start) ** annealed(step, self.anneal_steps)

    def plan(self, steps: int) -> int:
        if self.anneal_steps is None:
            self.anneal_steps = steps
        return super().plan(steps)

    def loss(self, model: Program, guide: Program, batch: Batch, step: int) -> Tensor:
        def relaxed(fn: AnyDistribution) -> AnyDistribution:
            if isinstance(fn, CRF):
                return fn.relaxed(self.temperature(step))
            return RelaxedCategorical(self.temperature(step), fn.logits, validate_args=False)

        return super().loss(_Swap(relaxed)(model), _Swap(relaxed)(guide), batch, step)


class ImplicitMLE(Pathwise):
    """Differentiates each latent CRF and ``OneHotCategorical`` by implicit MLE.

    Samples stay discrete and the KL is exact. See ``ImplicitCRF`` for the gradient and ``step``.
    """

    def __init__(self, step: float = 1.0, **common: Unpack[Common]) -> None:
        super().__init__(**common)
        self.step = step

    def loss(self, model: Program, guide: Program, batch: Batch, step: int) -> Tensor:
        model, guide = (_Swap(lambda x: _as_crf(x).implicit(self.step))(f) for f in (model, guide))
        return super().loss(model, guide, batch, step)


class StraightThrough(Pathwise):
    """Samples a discrete ``site`` exactly, and backpropagates through its mean instead.

    For a CRF or a ``OneHotCategorical``, the mean is the marginals and the KL is exact.

    :param mean: for any other distribution, a function ``mean(distribution, sample)`` that returns
        a differentiable surrogate for the sample. The site's log q is then left out of the loss.
    """

    def __init__(self, site: str, mean: Mean | None = None, **common: Unpack[Common]) -> None:
        super().__init__(exact_kl=mean is None, **common)
        self.site, self.mean = site, mean
        self.names = SiteNames("StraightThrough", [site])

    def loss(self, model: Program, guide: Program, batch: Batch, step: int) -> Tensor:
        own = _PassThrough(self.site, self.mean)

        def through(fn: AnyDistribution) -> AnyDistribution:
            return _as_crf(fn).straight_through() if own.gives_parts else fn

        guide = own(guide) if self.mean else _Swap(through, self.site)(guide)
        return super().loss(_Swap(through, self.site)(model), guide, batch, step)

    def advice(self) -> str:
        return (
            f"StraightThrough serves only {self.site!r}, and needs a mean unless that is an exact "
            "CRF, with no mask of its own, or a OneHotCategorical"
        )


class _PassThrough(Messenger):
    def __init__(self, site: str, mean: Any) -> None:
        self.site, self.mean, self.gives_parts = site, mean, mean is None

    def _pyro_sample(self, msg: Site) -> None:
        if msg["name"] == self.site:
            msg["fn"] = _HardDraw(msg["fn"], self.mean)

    def _pyro_post_sample(self, msg: Site) -> None:
        if msg["name"] == self.site:
            self.gives_parts = msg["fn"].event_dim > msg["fn"].base.event_dim


class _HardDraw(dist.TorchDistribution):
    """Samples lazily, so that outer handlers see the site even if sampling fails."""

    has_rsample = True

    def __init__(self, base: AnyDistribution, mean: Mean) -> None:
        self.base, self.stand_in = base, mean
        super().__init__(base.batch_shape, base.event_shape, validate_args=False)

    def expand(self, batch_shape: Any, _instance: object = None) -> "_HardDraw":
        return _HardDraw(self.base.expand(batch_shape), self.stand_in)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        draw = self.base.sample(sample_shape)
        mean = self.stand_in(self.base, draw)
        if isinstance(self.base, CRF) and mean.dim() > draw.dim():  # Tags or heads become parts.
            draw = self.base._parts(draw)
            self._event_shape = draw.shape[-self.base.event_dim - 1 :]
        return draw + (mean - mean.detach())

    def log_prob(self, value: Tensor) -> Tensor:
        return value.new_zeros(value.shape[: value.dim() - self.event_dim])
