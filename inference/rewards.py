from collections.abc import Callable
from typing import Unpack

import torch
from pyro import poutine
from pyro.infer.util import MultiFrameTensor
from pyro.poutine.messenger import Messenger
from torch import Tensor

from .baselines import Baseline
from .objectives import Common, Objective
from .traces import Batch, Program, Site, SiteNames, is_latent, latents, masked, returned
from .weights import weighted


class ExpectedReward(Objective):
    """Maximises a reward by REINFORCE on ``site`` and the model's other latents, with no guide.

    The loss is the negative reward, under the scale and mask of ``site``.

    :param reward: a function ``reward(trace, batch)`` that returns ``[samples, B]``.
    :param samples: the number of samples per example, drawn in a new leftmost plate.
    """

    uses_guide, adds_axes = False, True

    def __init__(
        self,
        site: str,
        reward: Callable[[poutine.Trace, Batch], Tensor],
        baseline: Baseline,
        samples: int,
        **common: Unpack[Common],
    ) -> None:
        super().__init__(**common)
        self.site, self.reward, self.baseline, self.samples = site, reward, baseline, samples
        self.names = SiteNames("ExpectedReward", [site], observed=True)

    def loss(self, model: Program, guide: Program, batch: Batch, step: int) -> Tensor:
        with _Undifferentiated():
            trace = poutine.trace(self.drawing(self.samples, model)).get_trace(batch)
        site: Site = trace.nodes[self.site]
        with torch.no_grad():
            rewards = self.reward(trace, batch)
        shape = site["fn"].batch_shape
        rewards = rewards.reshape(shape) if rewards.numel() == shape.numel() else rewards
        rewards = masked(rewards, site)
        offset, surrogate = self.baseline(rewards, self.baseline.inputs(batch, returned(trace)))
        signal = MultiFrameTensor((site["cond_indep_stack"], weighted(rewards - offset, site)))
        for each in ({self.site: site} | latents(trace)).values():
            score = each["fn"].log_prob(each["value"])
            surrogate = surrogate - (score * signal.sum_to(each["cond_indep_stack"])).sum()
        return (surrogate - surrogate.detach() - weighted(rewards, site).sum()) / self.samples


class _Undifferentiated(Messenger):
    """Replaces ``rsample`` by ``sample``, because a reward has no pathwise gradient."""

    def _pyro_sample(self, msg: Site) -> None:
        if is_latent(msg) and msg["value"] is None and msg["fn"].has_rsample:
            msg["value"] = msg["fn"].sample()
