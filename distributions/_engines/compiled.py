"""The compiled back end: Numba kernels on the CPU, and BLAS for large matrix products."""

from collections.abc import Sequence
from contextlib import suppress

from torch import Tensor

from .._structure import Scores
from . import many_states
from .base import Found, Gradients, Pass, Unfit
from .launch import Launch, new_seed
from .tensors import Tensors, precisions


class Compiled(Tensors):
    """It tries a structure's own kernel, then matrix products, and then the general kernel."""

    def first(self, scores: Scores, kept: int, soft: bool, wanted: Sequence[bool]) -> Pass:
        if not soft and (kernel := scores.structure.kernel(1)):
            found = (launch := Launch(scores, kernel)).first(kept, soft, wanted)
            if launch.stands:
                return found
        elif not soft and scores.structure.looped:
            for dtype in precisions(scores, kept):
                with suppress(Unfit):
                    return many_states.first(scores, kept, wanted, dtype)
        return super().first(scores, kept, soft, wanted)

    def second(
        self, scores: Scores, soft: bool, wanted: Sequence[bool], total: Tensor, counts: Gradients
    ) -> Gradients:
        if not soft and (kernel := scores.structure.kernel(2)):
            found = (launch := Launch(scores, kernel)).second(soft, wanted, total, counts)
            if launch.stands:
                return found
        return super().second(scores, soft, wanted, total, counts)

    def exact_first(self, scores: Scores, kept: int, soft: bool, wanted: Sequence[bool]) -> Pass:
        return Launch(scores).first(kept, soft, wanted)

    def exact_second(
        self, scores: Scores, soft: bool, wanted: Sequence[bool], total: Tensor, counts: Gradients
    ) -> Gradients:
        return Launch(scores).second(soft, wanted, total, counts)

    def decode(self, scores: Scores, count: int | None) -> Found:
        launch = Launch(scores)
        return launch.decode(1, -1) if count is None else launch.decode(count, new_seed())


COMPILED = Compiled()
