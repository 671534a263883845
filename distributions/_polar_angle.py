"""The angle between a von Mises-Fisher draw and its mean direction, in d dimensions.

Its density on [0, pi] is proportional to exp(kappa * (cos - 1)) * sin ** (d - 2). That is smooth
and has one peak, so quadrature around the peak gives its integrals to about 12 digits for any d
and kappa, where Bessel functions overflow. All tensors are float64.
"""

from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ._transforms import anywhere

_NODES, _DEVIATIONS = 96, 14


@cache
def _legendre() -> tuple[np.ndarray, np.ndarray]:
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    return (nodes + 1) / 2, np.log(weights / 2)


def _gap(angle: Tensor) -> Tensor:
    """1 - cos, without cancellation."""
    return 2 * (angle / 2).sin().square()


def _log_density(angle: Tensor, kappa: Tensor, d: int) -> Tensor:
    return torch.xlogy(d - 2, angle.sin()) - kappa * _gap(angle)


def _peak(kappa: Tensor, d: int) -> tuple[Tensor, Tensor]:
    """Return the mode, and the distance from it beyond which the mass is negligible."""
    kappa = kappa.detach().clamp(min=1e-100)
    root = d - 2 + torch.hypot(2 * kappa, kappa.new_tensor(d - 2.0))
    cos, sin = 2 * kappa / root, (2 * (d - 2) / root).sqrt()
    return torch.atan2(sin, cos), _DEVIATIONS * (kappa * cos + root / 2 * (d > 2)).rsqrt()


def _rule(start: Tensor, stop: Tensor, kappa: Tensor, d: int) -> tuple[Tensor, Tensor]:
    """Return quadrature nodes between two angles, and log(weight * density) at each."""
    nodes, log_weights = (torch.as_tensor(x, device=kappa.device) for x in _legendre())
    start, stop = start.clamp(0, torch.pi)[..., None], stop.clamp(0, torch.pi)[..., None]
    angles = start + (stop - start) * nodes
    return angles, log_weights + (stop - start).abs().log() + _log_density(
        angles, kappa[..., None], d
    )


def moments(kappa: Tensor, d: int) -> tuple[Tensor, Tensor]:
    """The log of the density's integral, and the mean of 1 - cos. Both are differentiable."""
    mode, reach = _peak(kappa, d)
    angles, logs = _rule(mode - reach, mode + reach, kappa, d)
    return logs.logsumexp(-1), (logs.softmax(-1) * _gap(angles)).sum(-1)


def _draw(kappa: Tensor, d: int) -> Tensor:
    """Wood's (1994) rejection method, written in terms of 1 - cos."""
    b = (d - 1) / (2 * kappa + torch.hypot(2 * kappa, kappa.new_tensor(d - 1.0)))
    centre, half = 2 * b / (1 + b), kappa.new_full((*kappa.shape, 2), (d - 1) / 2)
    gaps, waiting = torch.full_like(kappa, torch.nan), kappa.isfinite()
    while anywhere(waiting):
        z = torch._sample_dirichlet(half)[..., 0]  # Beta.sample fails under torch.func.
        gap = 2 * b * z / (1 - z + b * z)
        ratio = (centre + gap - centre * gap) / (centre * (2 - centre))
        accept = kappa * (centre - gap) + (d - 1) * ratio.log() >= torch.rand_like(z).log()
        gaps, waiting = gap.where(waiting & accept, gaps), waiting & ~accept
    return 2 * (gaps / 2).sqrt().asin()


def _angle_derivative(kappa: Tensor, angle: Tensor, d: int) -> Tensor:
    """Return d angle / d kappa at a fixed quantile."""
    reach, mean = _peak(kappa, d)[1], moments(kappa, d)[1]
    # Either tail gives the derivative of the quantile; in the nearer, no terms cancel.
    side = torch.where(_gap(angle) > mean, 1.0, -1.0)
    angles, logs = _rule(angle, angle + side * reach, kappa, d)
    relative = (logs - _log_density(angle, kappa, d)[..., None]).exp()
    return side * (relative * (mean[..., None] - _gap(angles))).sum(-1)


class _Quantile(torch.autograd.Function):
    """Implicit reparameterisation gradients (Figurnov et al., 2018), which are unbiased."""

    generate_vmap_rule = True

    @staticmethod
    def forward(kappa: Tensor, angle: Tensor, d: int) -> Tensor:
        return angle.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        ctx.d = inputs[2]
        ctx.save_for_backward(inputs[0], output)
        ctx.save_for_forward(inputs[0], output)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        kappa, angle = ctx.saved_tensors
        return grad * _angle_derivative(kappa, angle, ctx.d), None, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Tensor:
        kappa, angle = ctx.saved_tensors
        return tangents[0] * _angle_derivative(kappa, angle, ctx.d)


def rsample(kappa: Tensor, d: int) -> Tensor:
    return _Quantile.apply(kappa, _draw(kappa.detach(), d), d)
