"""The back end of batched tensors, which runs on any device."""

from collections.abc import Sequence
from contextlib import suppress

import torch
from torch import Tensor

from .._structure import Scores
from .base import Engine, Found, Gradients, Pass, Sums, Unfit, choices, shaped
from .launch import Launch
from .plan import products
from .products import Products
from .sweeps import Sweeps

_DRAWN_AT_ONCE = 2**24  # numbers in the masses, or in the terms of all stages


def _may_be_narrow(scores: Scores) -> bool:
    """Return whether float32 products are exact enough, which a torch setting can change."""
    if any(not table.is_cpu or table.dtype != torch.float32 for table in scores.tables):
        return False
    try:
        return scores.structure.rough and torch.get_float32_matmul_precision() == "highest"
    except RuntimeError:  # It was set for one back end.
        return False


def _passed(sweeps: Sweeps, kept: int, wanted: Sequence[bool]) -> Pass:
    sums = shaped(sweeps.scores, sweeps.total, [sweeps.counts(i) for i in range(kept)])
    sweeps.saved.clear()
    return *sums, lambda weights: sweeps.gradients(wanted, weights)


class Tensors(Engine):
    def by_products(self, scores: Scores, kept: int, soft: bool, counted: bool) -> Products:
        if soft or not self.multiplies(scores):
            raise Unfit
        return Products(scores, kept, torch.float64, counted)

    def multiplies(self, scores: Scores) -> bool:
        return bool(products(scores.structure))

    def first_by_products(
        self, scores: Scores, kept: int, soft: bool, wanted: Sequence[bool]
    ) -> Pass:
        counted = kept > 0 or any(wanted)
        if kept < 2 and not soft and _may_be_narrow(scores) and self.multiplies(scores):
            with suppress(Unfit):
                return _passed(Products(scores, kept, torch.float32, counted), kept, wanted)
        return _passed(self.by_products(scores, kept, soft, counted), kept, wanted)

    def first(self, scores: Scores, kept: int, soft: bool, wanted: Sequence[bool]) -> Pass:
        with suppress(Unfit):
            return self.first_by_products(scores, kept, soft, wanted)
        sweeps = Sweeps(scores, kept, "soft" if soft else "sum")
        if kept or any(wanted):
            sweeps.down()
        return _passed(sweeps, kept, wanted)

    def second(
        self, scores: Scores, soft: bool, wanted: Sequence[bool], total: Tensor, counts: Gradients
    ) -> Gradients:
        with suppress(Unfit):
            return self.by_products(scores, len(counts), soft, True).second(wanted, total, counts)
        sweeps = Sweeps(scores, len(counts), "soft" if soft else "sum")
        sweeps.down()
        return sweeps.second(wanted, total, counts)

    def taped(self, scores: Scores, kept: int, soft: bool) -> Sums:
        sweeps = Sweeps(scores, kept, "soft" if soft else "sum", taped=True)
        if kept:
            sweeps.down()
        return _passed(sweeps, kept, ())[:2]

    def decode(self, scores: Scores, count: int | None) -> Found:
        sweeps, found = Sweeps(scores, 1, "max" if count is None else "sum"), []
        each = sweeps.rows * (sweeps.plan.columns + sweeps.plan.terms) + 1
        most = max(_DRAWN_AT_ONCE // each, 1)
        for done in range(0, count or 1, most):
            sweeps.down(None if count is None else min(most, count - done))
            used = sweeps.counts(0)
            found.append(choices(scores, used[None] if count is None else used))
        return sweeps.total, torch.cat(found)

    def listed(self, scores: Scores, k: int) -> Found:
        return Launch(scores).k_best(k)

    def max_marginals(self, scores: Scores) -> Tensor:
        found = Sweeps(scores, 1, "max", taped=True).max_marginals()
        return found.reshape(*scores.shape, *scores.structure.shapes[0])


TENSORS = Tensors()
