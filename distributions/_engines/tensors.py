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


def precisions(scores: Scores, kept: int) -> list[torch.dtype]:
    """The types to try for products. A torch setting can make those in float32 too coarse."""
    with suppress(RuntimeError):  # It was set for one back end.
        narrow = kept < min(len(scores.tables), 2)  # Entropy subtracts from all tables' counts.
        narrow = narrow and all(x.is_cpu and x.dtype == torch.float32 for x in scores.tables)
        if narrow and torch.get_float32_matmul_precision() == "highest":
            return [torch.float32, torch.float64]
    return [torch.float64]


def _passed(sweeps: Sweeps, kept: int, wanted: Sequence[bool]) -> Pass:
    sums = shaped(sweeps.scores, sweeps.total, [sweeps.counts(i) for i in range(kept)])
    sweeps.saved.clear()
    return *sums, lambda weights: sweeps.gradients(wanted, weights)


class Tensors(Engine):
    def multiplies(self, scores: Scores) -> bool:
        return bool(products(scores.structure))

    def first(self, scores: Scores, kept: int, soft: bool, wanted: Sequence[bool]) -> Pass:
        for dtype in precisions(scores, kept) if not soft and self.multiplies(scores) else ():
            with suppress(Unfit):
                return _passed(Products(scores, kept, dtype, kept > 0 or any(wanted)), kept, wanted)
        return self.exact_first(scores, kept, soft, wanted)

    def second(
        self, scores: Scores, soft: bool, wanted: Sequence[bool], total: Tensor, counts: Gradients
    ) -> Gradients:
        if not soft and self.multiplies(scores):
            with suppress(Unfit):
                return Products(scores, len(counts), torch.float64, True).second(
                    wanted, total, counts
                )
        return self.exact_second(scores, soft, wanted, total, counts)

    def exact_first(self, scores: Scores, kept: int, soft: bool, wanted: Sequence[bool]) -> Pass:
        sweeps = Sweeps(scores, kept, "soft" if soft else "sum")
        if kept or any(wanted):
            sweeps.down()
        return _passed(sweeps, kept, wanted)

    def exact_second(
        self, scores: Scores, soft: bool, wanted: Sequence[bool], total: Tensor, counts: Gradients
    ) -> Gradients:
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
