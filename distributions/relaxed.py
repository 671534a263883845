"""Relaxations of discrete distributions: soft values with pathwise, biased gradients.

Their ``log_prob``, ``entropy`` and KL are those of the discrete distribution, with ``log_prob``
extended to soft values. A relaxation's own density would underflow at low temperatures, and in an
ELBO it would not bound the discrete model's evidence.
"""

from collections.abc import Sequence
from numbers import Real
from typing import Any, Self

import torch
from pyro.distributions import OneHotCategorical, TorchDistribution, constraints
from pyro.ops.provenance import extract_provenance, track_provenance
from torch import Size, Tensor
from torch.distributions import register_kl
from torch.distributions.constraints import Constraint

from ._checks import as_scores, expanded, first
from ._exact import Exact
from ._semirings import gumbel
from ._sites import refuse_infer_discrete
from ._transforms import anywhere, untraced

_ROUNDING = 1e-6  # by which a marginal may exceed 1


def positive(name: str, number: float | Tensor) -> Any:
    value = number.detach().tolist() if isinstance(number, Tensor) else number
    if not (isinstance(value, Real) and 0 < float(value) < torch.inf):
        raise ValueError(f"{name} is {value}; pass one positive number.")
    return number


class RelaxedCategorical(OneHotCategorical):
    """The Gumbel-softmax relaxation (Jang et al., 2017; Maddison et al., 2017), in log space.

    Samples are softmax((logits + Gumbel noise) / temperature), whose arg max is an exact draw.

    :param logits: ``[..., C]``; ``-inf`` forbids a class.
    :param straight_through: whether to return that one-hot draw with the soft sample's gradient.
    """

    has_rsample = True
    has_enumerate_support = False
    support: Any = constraints.simplex

    def __init__(
        self,
        temperature: float | Tensor,
        logits: Tensor,
        *,
        straight_through: bool = False,
        validate_args: bool | None = None,
    ) -> None:
        self.temperature, self.straight_through = (
            positive("temperature", temperature),
            straight_through,
        )
        logits = as_scores("logits", logits, "[..., C]", 1)
        super().__init__(logits=logits.log_softmax(-1), validate_args=validate_args)

    def expand(self, batch_shape: Sequence[int], _instance: object = None) -> "RelaxedCategorical":
        wider = self._get_checked_instance(RelaxedCategorical, _instance)
        wider.temperature, wider.straight_through = self.temperature, self.straight_through
        return super().expand(batch_shape, wider)

    def log_rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """The logarithm of a soft sample. It stays finite where the sample underflows to 0."""
        closed = self.logits == -torch.inf
        noisy = self.logits + gumbel(self._extended_shape(tuple(sample_shape)), self.logits)
        scaled = noisy.masked_fill(closed, 0.0) / self.temperature
        return scaled.masked_fill(closed, -torch.inf).log_softmax(-1)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        soft = self.log_rsample(tuple(sample_shape)).exp()
        if not self.straight_through:
            return soft
        hard = torch.zeros_like(soft).scatter(-1, soft.argmax(-1, keepdim=True), 1.0)
        return hard + (soft - soft.detach())

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.rsample(tuple(sample_shape)).detach()

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        unused = (value == 0) & (self.logits == -torch.inf)
        return (value * self.logits.masked_fill(unused, 0.0)).sum(-1)

    def entropy(self) -> Tensor:
        return -(self.logits.exp() * self.logits.where(self.logits > -torch.inf, 0.0)).sum(-1)


@register_kl(RelaxedCategorical, torch.distributions.OneHotCategorical)
def categorical_kl(p: Any, q: Any) -> Tensor:
    """A KL in log space. Torch's underflows, and has NaN gradients at logits of ``-inf``."""
    ours, theirs = p.logits > -torch.inf, q.logits > -torch.inf
    gap = p.logits.where(ours, 0.0) - q.logits.where(theirs, 0.0)
    return (p.logits.exp() * gap).sum(-1).masked_fill((ours & ~theirs).any(-1), torch.inf)


class Parts(TorchDistribution):
    """The base of CRF wrappers whose values are differentiable and shaped like the marginals."""

    arg_constraints: dict[str, Constraint] = {}
    has_rsample = True

    def __init__(self, base_dist: Exact) -> None:
        self.base_dist, event_shape = base_dist, Size(base_dist._scores.structure.shapes[0])
        super().__init__(base_dist.batch_shape, event_shape, base_dist._validate_args)

    @constraints.dependent_property(is_discrete=False)
    def support(self) -> Any:
        return constraints.independent(constraints.unit_interval, self.event_dim)

    def expand(self, batch_shape: Sequence[int], _instance: object = None) -> Self:
        wider = expanded(self, batch_shape)
        wider.base_dist = self.base_dist.expand(batch_shape)
        return wider

    @untraced
    def log_prob(self, value: Tensor) -> Tensor:
        """Extend the CRF's ``log_prob`` to soft values, counting a transition as a product."""
        crf = self.base_dist
        value, origin = crf._unwrap(value, self.event_shape)
        value = value.double().where(crf._usable(0), 0.0)
        if self._validate_args:
            fits = ((value >= 0) & (value <= 1 + _ROUNDING)).flatten(-self.event_dim).all(-1)
            if anywhere(~fits):
                raise ValueError(
                    f"value{first(~fits)} is outside the support; parts are from 0 to 1."
                )
        return crf._normalised(crf._soft_score(value), origin)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy()


class RelaxedCRF(Parts):
    """The perturb-and-MAP relaxation of a CRF. Create it by ``crf.relaxed(temperature)``.

    Values are shaped like the marginals. Each part's score gets Gumbel noise, and the decoder runs
    with a softmax in place of each arg max (Corro and Titov, 2019). Non-projective trees and
    grammars use the marginals of the noisy scores divided by the temperature (Paulus et al., 2020).
    As the temperature falls, values approach the noisy arg max, which is not an exact CRF sample.
    """

    def __init__(self, base_dist: Exact, temperature: float | Tensor) -> None:
        self.temperature = positive("temperature", temperature)
        super().__init__(base_dist)

    @untraced
    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        crf, shape = self.base_dist, self._extended_shape(Size(sample_shape))
        refuse_infer_discrete(crf)
        crf._require_room(shape, "A sample")
        found: Any = extract_provenance(self.temperature)
        tables = [table.double() for table in crf._scores.tables]
        tables[0] = tables[0] + gumbel(shape, tables[0])
        for i, table in enumerate(tables):  # NaN and -inf must not reach a temperature's gradient.
            finite = table.isfinite()
            tables[i] = (table.where(finite, 0.0) / found[0]).where(finite, table)
        scores = crf._scores._replace(tables=tuple(tables), shape=shape[: -self.event_dim])
        totals, (parts,) = crf._engine.expectations(scores, 1, scores.structure.softens)
        crf._require_structure(totals)
        parts = parts - (parts.detach() - 1).clamp(min=0.0)  # Rounding may leave 1 + 1e-16.
        return track_provenance(crf._tracked(parts), found[1])
