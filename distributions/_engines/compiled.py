"""The compiled back end: Numba kernels on the CPU, and BLAS for large matrix products."""

from collections.abc import Sequence
from contextlib import suppress

from torch import Tensor

from .._structure import Scores
from .base import Found, Gradients, Pass, Unfit
from .launch import Launch, new_seed
from .tensors import Tensors


class Compiled(Tensors):
    def first(self, scores: Scores, kept: int, soft: bool, wanted: Sequence[bool]) -> Pass:
        """A structure's ``shortcut`` is tried first. It takes these arguments but ``soft``."""
        if scores.structure.shortcut and not soft:
            with suppress(Unfit):
                return scores.structure.shortcut(scores, kept, wanted)
        with suppress(Unfit):
            return self.first_by_products(scores, kept, soft, wanted)
        return Launch(scores).first(kept, soft, wanted)

    def second(
        self, scores: Scores, soft: bool, wanted: Sequence[bool], total: Tensor, counts: Gradients
    ) -> Gradients:
        with suppress(Unfit):
            return self.by_products(scores, len(counts), soft, True).second(wanted, total, counts)
        return Launch(scores).second(soft, wanted, total, counts)

    def decode(self, scores: Scores, count: int | None) -> Found:
        launch = Launch(scores)
        return launch.decode(1, -1) if count is None else launch.decode(count, new_seed())


COMPILED = Compiled()
