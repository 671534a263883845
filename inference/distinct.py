from typing import Unpack

import pyro.distributions as dist
import torch
from torch import Tensor

from ..distributions import LanguageModel
from ..distributions._crf import CRF
from ..distributions.relaxed import gumbel
from .bounds import Drawn, draw
from .objectives import Common, Objective, _RequirePathwise
from .traces import AnyDistribution, Batch, Program, Site, SiteNames, is_latent
from .weights import weighted


class WithoutReplacement(Objective):
    """Estimates the ELBO by sampling a discrete ``site`` without replacement (Kool et al., 2020).

    This unordered set estimator is unbiased, and exact if the samples cover the guide's support.
    The site must be a CRF, a language model or a categorical, in the plate at ``dim=-1`` and in no
    other. It must come before any other latent site, and those must be reparameterised.
    """

    adds_axes = True

    def __init__(self, site: str, samples: int = 4, **common: Unpack[Common]) -> None:
        super().__init__(**common)
        if samples < 2:
            raise ValueError(f"samples is {samples}; give 2 or more, or use ScoreFunction.")
        self.site, self.samples = site, samples
        self.names = SiteNames("WithoutReplacement", [site])

    def loss(self, model: Program, guide: Program, batch: Batch, step: int) -> Tensor:
        distinct = _Distinct(self.site, self.samples, self.max_plate_nesting)
        model, guide = (self.drawing(self.samples, program) for program in (model, distinct(guide)))
        joint, proposal, factors = draw(model, guide, batch)
        drawn = Drawn(joint, proposal + factors, by_row=True)
        p, q = (
            drawn.total(weighted(site["fn"].log_prob(site["value"]), site) for site in side)
            for side in (drawn.joint, drawn.proposal)
        )
        costs, log_q = q - p, distinct.log_probs
        if log_q is None:
            return costs.mean(0).sum()
        weights, pairs = set_weights(log_q.detach())
        credit = (weights * costs - (pairs * costs).sum(1)).detach()
        log_q = log_q.where(weights > 0, 0.0)
        return (weights * costs + credit * (log_q - log_q.detach())).sum().to(costs.dtype)


class _Distinct(_RequirePathwise):
    log_probs: Tensor | None = None  # [samples, B], -inf past a row's last value

    def __init__(self, site: str, count: int, nesting: int) -> None:
        super().__init__(f"WithoutReplacement serves one discrete site, and has {site!r}")
        self.site, self.count, self.nesting, self.first = site, count, nesting, True

    def _pyro_sample(self, msg: Site) -> None:
        if not is_latent(msg):
            return
        fn, first, self.first = msg["fn"], self.first, False
        if msg["name"] != self.site:
            super()._pyro_sample(msg)
            return
        if not first or len(fn.batch_shape) != 1:
            raise ValueError(
                f"WithoutReplacement needs {self.site!r} to be the guide's first latent site, in "
                "the plate at dim=-1 and in no other. Use ScoreFunction."
            )
        values, self.log_probs = _draw(fn, self.count)
        real = self.log_probs.isfinite().view(self.count, -1, *[1] * fn.event_dim)
        msg["value"] = values.where(real, values[0])[:, *[None] * (self.nesting - 1)]


def _draw(fn: AnyDistribution, count: int) -> tuple[Tensor, Tensor]:
    if isinstance(fn, (CRF, LanguageModel)):
        return fn.sample_without_replacement(count)
    if not isinstance(fn, (dist.Categorical, dist.OneHotCategorical)):
        raise ValueError(
            f"WithoutReplacement needs an exact CRF, a language model or a categorical, not "
            f"{type(fn).__name__}. Leave rows out with poutine.mask, and make a low-rank "
            "chain dense()."
        )
    size = fn.logits.size(-1)
    logits = torch.nn.functional.pad(fn.logits, (0, max(count - size, 0)), value=-torch.inf)
    chosen = (logits + gumbel(logits.shape, logits)).topk(count).indices
    values = fn.enumerate_support(expand=False)[chosen.T.clamp(max=size - 1), 0]
    return values, logits.gather(-1, chosen).T


def set_weights(log_probs: Tensor) -> tuple[Tensor, Tensor]:
    """Return importance weights for ``[k, B]`` samples drawn without replacement.

    The first result, ``[k, B]``, gives an unbiased estimate of an expectation. The second,
    ``[k, k, B]``, does so for a function of two independent samples.

    Sampling without replacement takes the first k arrivals of exponential clocks whose rates are
    the probabilities. Given the time t of the next arrival, dividing by the probability of arriving
    before t is unbiased. The weights average that over t, by the trapezoid rule in log t.
    """
    logs, count = log_probs.double(), len(log_probs)
    rest = (1 - logs.exp().sum(0)).clamp(min=1e-300).log()
    grid = torch.arange(-30, 7, 0.5 / count**0.5, dtype=logs.dtype, device=logs.device)[:, None]
    rates = logs[:, None] + grid - rest  # [k, times, B]: the logs of probability times t
    chances = rates.where(rates < -30, (-(-rates.exp()).expm1()).log())
    chances = chances.where(logs[:, None] > -torch.inf, 0.0)
    times, ratios = (grid - grid.exp() + chances.sum(0)).softmax(0), (logs[:, None] - chances).exp()
    weights = (times * ratios).sum(1)
    pairs = torch.einsum("tb,itb,jtb->ijb", times, ratios, ratios)
    pairs.diagonal().copy_((weights * logs.exp()).T)
    return weights, pairs
