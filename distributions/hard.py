import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Size, Tensor
from torch.autograd.function import once_differentiable

from ._exact import Exact
from ._semirings import gumbel
from ._sites import refuse_infer_discrete
from ._transforms import gradients_through, transformed, untraced
from .relaxed import Parts, positive


class StraightThroughCRF(Parts):
    """Exact samples that take the marginals' gradient. Create it by ``crf.straight_through()``.

    That gradient is exact for a cost that is linear in the parts, and biased for any other.
    """

    @untraced
    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        crf = self.base_dist
        marginals = crf.marginals
        return crf._parts(crf.sample(sample_shape)) + (marginals - marginals.detach())


class ImplicitCRF(Parts):
    """Perturb-and-MAP with implicit MLE (Niepert et al., 2021). Create it by ``crf.implicit``.

    A sample z is the best structure under scores with Gumbel noise added to each part. The backward
    pass adds ``-step`` times z's gradient to those scores and decodes z'. The scores' gradient is
    (z - z') / ``step``. Too small a step gives mostly zeros, and a large one gives more bias.
    """

    def __init__(self, base_dist: Exact, step: float) -> None:
        self.step = float(positive("step", step))
        super().__init__(base_dist)

    @untraced
    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        crf, shape = self.base_dist, self._extended_shape(Size(sample_shape))
        crf._require_room(shape, "A sample")
        refuse_infer_discrete(crf)
        if transformed(tables := crf._scores.tables):
            raise NotImplementedError("implicit has no rule for torch.func; use backward.")
        noise = gumbel(shape, tables[0].new_empty((), dtype=torch.float64))
        return crf._tracked(_Implicit.apply((crf, noise, self.step), *tables))


def _best(crf: Exact, tables: Sequence[Tensor], noise: Tensor) -> Tensor:
    shape = noise.shape[: -len(crf._scores.structure.shapes[0])]
    scores = crf._scores._replace(tables=(tables[0] + noise, *tables[1:]), shape=shape)
    totals, choices = crf._engine.best(scores)
    crf._require_structure(totals)
    return crf._values(choices, shape)[0]


class _Implicit(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, request: Any, *tables: Tensor) -> Tensor:
        crf, noise, _ = ctx.request = request
        ctx.drawn = _best(crf, tables, noise)
        ctx.save_for_backward(*tables)
        return crf._parts(ctx.drawn).clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (crf, noise, step), tables = ctx.request, ctx.saved_tensors
        moved = _best(crf, tables, noise - step * grad)

        def gap(*tables: Tensor) -> list[Tensor]:
            own = copy.copy(crf)
            own._scores = crf._scores._replace(tables=tables)
            return [(own._score(ctx.drawn) - own._score(moved)).sum() / step]

        return None, *gradients_through(gap, tables, [noise.new_ones(())])
