"""Distributions over unit vectors. Densities are per unit of the sphere's area."""

import math
from collections.abc import Sequence

import torch
from pyro.distributions import TorchDistribution, constraints
from pyro.ops.provenance import detach_provenance, get_provenance, track_provenance
from torch import Size, Tensor
from torch.distributions import register_kl
from torch.distributions.constraints import Constraint
from torch.nn.functional import normalize

from . import _polar_angle
from ._checks import as_scores, broadcast, expanded, first
from ._transforms import anywhere

_MILD = 20  # the largest concentration at which log_prob may use a matrix product


def _log_area(d: int) -> float:
    return math.log(2) + d / 2 * math.log(math.pi) - math.lgamma(d / 2)


def _dimension(d: int) -> Size:
    if d < 2:
        raise ValueError(f"The vectors have {d} components; a sphere needs 2 or more.")
    return Size([d])


class HypersphericalUniform(TorchDistribution):
    """The uniform distribution on the unit sphere in R^size, with density 1 / surface area."""

    arg_constraints: dict[str, Constraint] = {}
    support = constraints.sphere
    has_rsample = True

    def __init__(
        self,
        size: int,
        *,
        dtype: torch.dtype | None = None,
        device: torch.device | str | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._log_density = torch.tensor(0.0, dtype=dtype, device=device)
        super().__init__(Size(), _dimension(size), validate_args=validate_args)
        self._log_density -= _log_area(size)

    def expand(
        self, batch_shape: Sequence[int], _instance: object = None
    ) -> "HypersphericalUniform":
        return expanded(self, batch_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = self._log_density.new_empty(self._extended_shape(tuple(sample_shape))).normal_()
        return normalize(noise, dim=-1)

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        shape = torch.broadcast_shapes(self.batch_shape, value.shape[:-1])
        return self._log_density.to(value.device).expand(shape)

    def entropy(self) -> Tensor:
        return -self._log_density.expand(self.batch_shape)


class VonMisesFisher(TorchDistribution):
    """Unit vectors z with density proportional to exp(concentration * z . loc), in any dimension.

    Samples are exact, and their gradients by both parameters are unbiased.

    :param loc: ``[..., d]``, the mean direction. It is scaled to unit length.
    :param concentration: ``[...]``, 0 or more; 0 is uniform.
    """

    arg_constraints: dict[str, Constraint] = {}
    support = constraints.sphere
    has_rsample = True

    def __init__(
        self, loc: Tensor, concentration: float | Tensor, validate_args: bool | None = None
    ) -> None:
        loc = as_scores("loc", loc, "[..., d]", 1)
        if not isinstance(concentration, Tensor):
            concentration = loc.new_tensor(concentration)
        shape = broadcast({"loc": loc.shape[:-1], "concentration": concentration.shape})
        super().__init__(shape, _dimension(loc.size(-1)), validate_args=validate_args)
        length = torch.linalg.vector_norm(loc.double(), dim=-1)
        if self._validate_args:
            if anywhere(wrong := ~((length > 0) & length.isfinite())):
                raise ValueError(f"loc{first(wrong)} has no direction; it is 0, NaN or infinite.")
            if anywhere(wrong := ~((concentration >= 0) & concentration.isfinite())):
                raise ValueError(f"concentration{first(wrong)} must be finite, and 0 or more.")
        self._direction, self._kappa = loc / length[..., None], concentration.to(length)
        self.loc, self.concentration = self._direction.to(loc.dtype), concentration

    def expand(self, batch_shape: Sequence[int], _instance: object = None) -> "VonMisesFisher":
        return expanded(self, batch_shape)

    @property
    def mode(self) -> Tensor:
        return self.loc.expand(self._extended_shape())

    @property
    def mean(self) -> Tensor:
        """The mean, which lies inside the sphere."""
        return self.mode * self._result(1 - self._moments()[1])[..., None]

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape, direction = self._extended_shape(tuple(sample_shape)), self._direction
        kappa = detach_provenance(self._kappa).expand(shape[:-1])
        angle = _polar_angle.rsample(kappa, shape[-1])[..., None]
        noise = torch.randn(shape, dtype=angle.dtype, device=angle.device)
        aside = normalize(noise - (noise * direction).sum(-1, keepdim=True) * direction, dim=-1)
        value = (angle.cos() * direction + angle.sin() * aside).to(self.loc.dtype)
        return track_provenance(value, get_provenance(self._kappa))

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        direction = self._direction
        pairs = torch.broadcast_shapes(value.shape, direction.shape).numel()
        if pairs > max(value.numel(), direction.numel()) and not anywhere(self._kappa > _MILD):
            # Many values against many directions: a matrix product, whose rounding is harmless.
            kind = torch.double if torch.double in (value.dtype, self.loc.dtype) else torch.float
            gap = 1 - torch.einsum("...d,...d->...", value.to(kind), direction.to(kind))
        else:
            gap = (value - direction).square().sum(-1) / 2  # 1 - cos, without cancellation
        return self._result(-self._kappa * gap - self._moments()[0])

    def entropy(self) -> Tensor:
        return self._result(self._entropy())

    def _moments(self) -> tuple[Tensor, Tensor]:
        """The log of the integral of exp(concentration * (cos - 1)), and the mean of 1 - cos."""
        (d,) = self.event_shape
        log_integral, gap = _polar_angle.moments(self._kappa, d)
        return log_integral + _log_area(d - 1), gap

    def _entropy(self) -> Tensor:
        log_integral, gap = self._moments()
        return log_integral + self._kappa * gap

    def _result(self, result: Tensor, other: Size | tuple[()] = ()) -> Tensor:
        shape = torch.broadcast_shapes(result.shape, self.batch_shape, other)
        return result.to(self.loc.dtype).expand(shape)


def _require_same_sphere(p: TorchDistribution, q: TorchDistribution) -> None:
    if p.event_shape != q.event_shape:
        raise ValueError(
            f"The KL divergence needs one sphere, but vectors have {p.event_shape[0]} components "
            f"in p and {q.event_shape[0]} in q."
        )


@register_kl(VonMisesFisher, HypersphericalUniform)
def _kl_vmf_uniform(p: VonMisesFisher, q: HypersphericalUniform) -> Tensor:
    _require_same_sphere(p, q)
    return p._result(_log_area(p.event_shape[0]) - p._entropy(), q.batch_shape)


@register_kl(VonMisesFisher, VonMisesFisher)
def _kl_vmf_vmf(p: VonMisesFisher, q: VonMisesFisher) -> Tensor:
    _require_same_sphere(p, q)
    gap, apart = p._moments()[1], (p._direction - q._direction).square().sum(-1) / 2
    cross = q._moments()[0] + q._kappa * (gap + apart - gap * apart)
    return p._result(cross - p._entropy(), q.batch_shape)


@register_kl(HypersphericalUniform, HypersphericalUniform)
def _kl_uniform_uniform(p: HypersphericalUniform, q: HypersphericalUniform) -> Tensor:
    _require_same_sphere(p, q)
    return p._log_density.new_zeros(torch.broadcast_shapes(p.batch_shape, q.batch_shape))
