import math
from collections.abc import Sequence
from typing import Self

import torch
from pyro.distributions import Independent, Normal, TorchDistribution, constraints
from torch import Tensor
from torch.distributions import register_kl
from torch.distributions.constraints import Constraint

from ._checks import as_scores, broadcast, expanded, first


def _require_positive(name: str, values: Tensor) -> None:
    if (wrong := ~((values > 0) & values.isfinite())).any():
        raise ValueError(f"{name}{first(wrong)} must be positive and finite.")


class SoftmaxNormal(TorchDistribution):
    """softmax(h) for h ~ Normal(``loc``, ``scale``), each ``[..., K]``: a logistic normal.

    ``log_prob`` and the KL are exact on the simplex, under the same base measure as a Dirichlet.
    With a large scale the proportions underflow, so sample ``logits`` and take the softmax later.
    """

    arg_constraints: dict[str, Constraint] = {}
    support = constraints.simplex
    has_rsample = True

    def __init__(self, loc: Tensor, scale: Tensor, validate_args: bool | None = None) -> None:
        loc, scale = as_scores("loc", loc, "[..., K]", 1), as_scores("scale", scale)
        shape = broadcast({"loc": loc.shape, "scale": scale.shape})
        self.loc, self.scale = loc.expand(shape), scale.expand(shape)
        super().__init__(shape[:-1], shape[-1:], validate_args=validate_args)
        if self._validate_args:
            _require_positive("scale", scale)
            if (wrong := ~loc.isfinite()).any():
                raise ValueError(f"loc{first(wrong)} must be finite.")

    def expand(self, batch_shape: Sequence[int], _instance: object = None) -> Self:
        return expanded(self, batch_shape)

    @property
    def logits(self) -> Independent:
        """The Gaussian over h. Papers use its KL, which is an upper bound on the simplex's KL."""
        normal = Normal(self.loc, self.scale, validate_args=False)
        return normal.expand(self._extended_shape()).to_event(1)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        value = self.logits.rsample(tuple(sample_shape)).softmax(-1)
        return value.clamp(min=torch.finfo(value.dtype).tiny)

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        logs = value.double().where(value > 0, 1.0).log()
        constant = (self.event_shape[0] - 1) * math.log(2 * math.pi)
        result = (self._log_determinant() - self._distance(logs) - constant) / 2 - logs.sum(-1)
        return self._result(result.where((value > 0).all(-1), -torch.inf))

    # The softmax ignores a constant shift of h, so the next two methods project that out.
    def _distance(self, point: Tensor) -> Tensor:
        precision, offset = self.scale.double() ** -2, point - self.loc
        shift = (precision * offset).sum(-1, keepdim=True) / precision.sum(-1, keepdim=True)
        return (precision * (offset - shift).square()).sum(-1)

    def _log_determinant(self) -> Tensor:
        logs = -2 * self.scale.double().log()
        return logs.sum(-1) - logs.logsumexp(-1)

    def _result(self, result: Tensor) -> Tensor:
        return result.to(self.loc.dtype).expand(
            torch.broadcast_shapes(result.shape, self.batch_shape)
        )


class LogisticNormalDirichlet(SoftmaxNormal):
    """The Laplace approximation to Dirichlet(``concentration [..., K]``) in the softmax basis.

    As in Srivastava and Sutton (2017), with a the concentration:

        loc[k] = log a[k] - mean(log a)
        scale[k] ** 2 = (1 - 2 / K) / a[k] + sum(1 / a) / K ** 2
    """

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        self.concentration = alpha = as_scores("concentration", concentration, "[..., K]", 1)
        size = alpha.size(-1)
        if size < 2:
            raise ValueError("concentration has one component; proportions need 2 or more.")
        if self._validate_args if validate_args is None else validate_args:
            _require_positive("concentration", alpha)
        variance = (1 - 2 / size) / alpha + (1 / alpha).sum(-1, keepdim=True) / size**2
        loc = alpha.log() - alpha.log().mean(-1, keepdim=True)
        super().__init__(loc, variance.sqrt(), validate_args)


@register_kl(SoftmaxNormal, SoftmaxNormal)
def _kl_softmax_normal(p: SoftmaxNormal, q: SoftmaxNormal) -> Tensor:
    if p.event_shape != q.event_shape:
        raise ValueError("The KL divergence needs proportions with equally many components.")
    precision = q.scale.double() ** -2
    weights = precision * (1 - precision / precision.sum(-1, keepdim=True))
    spread = (weights * p.scale.double().square()).sum(-1) - (p.event_shape[0] - 1)
    total = spread + q._distance(p.loc.double()) + p._log_determinant() - q._log_determinant()
    return p._result(q._result(total / 2))
