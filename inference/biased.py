"""Pathwise gradients through discrete sites. All are biased.

At a CRF's site the model then gets parts, shaped like the marginals, in place of tags or heads.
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
    """Replaces each latent CRF and ``OneHotCategorical``, or only that at ``site``."""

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

    The gradient is biased. The KL stays the exact discrete one. The temperature falls
    geometrically from ``start`` to ``end`` over ``anneal_steps`` updates, or with None over all
    that its ``plan`` is told of.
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
    """Makes each latent CRF and ``OneHotCategorical`` its ``implicit(step)``, with the exact KL.

    Values are hard, and the gradient comes from decoding twice.
    """

    def __init__(self, step: float = 1.0, **common: Unpack[Common]) -> None:
        super().__init__(**common)
        self.step = step

    def loss(self, model: Program, guide: Program, batch: Batch, step: int) -> Tensor:
        model, guide = (_Swap(lambda x: _as_crf(x).implicit(self.step))(f) for f in (model, guide))
        return super().loss(model, guide, batch, step)


class StraightThrough(Pathwise):
    """Draws a discrete ``site`` exactly, but differentiates it as its mean.

    A CRF or a ``OneHotCategorical`` needs nothing more: its mean is its marginals, its KL exact.

    :param mean: for any distribution: from the guide's and a draw, a differentiable stand-in for
        the draw. The site's own log q is then left out of the loss.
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
    """It draws only when asked, so that outer handlers see the site even if drawing fails."""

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
