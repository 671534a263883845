"""The base class of the exact CRFs, with their lists of structures and their relaxations."""

import copy
import math
import operator

import torch
from torch import Size, Tensor

from . import _distinct
from ._engines.choice import Backend
from ._exact import Exact
from ._sites import refuse_infer_discrete
from ._structure import Scores
from ._transforms import untraced
from .hard import ImplicitCRF, StraightThroughCRF
from .relaxed import RelaxedCRF

__all__ = ["CRF", "Backend"]
_MOST_ENUMERATED = 100_000


class CRF(Exact):
    @untraced
    def top_k(self, k: int) -> tuple[Tensor, Tensor]:
        """The ``k`` best structures and their log-probabilities, each along a new first axis.

        If a row has fewer than ``k``, the remaining values are -1 with log-probability ``-inf``.
        """
        k = self._count(k)
        return self._listed(self._list(self._scores, k).expand(self._extended_shape((k,))))

    @untraced
    def sample_without_replacement(self, k: int) -> tuple[Tensor, Tensor]:
        """``k`` distinct structures in the order drawn, and their log-probabilities, as ``top_k``.

        Each draw costs a log-partition for each of its parts or, in a recurrence, each cell.
        """
        k = self._count(k)
        self._require_room(self._extended_shape((k,)), "A sample")
        return self._listed(_distinct.draw(self, k))

    def _listed(self, values: Tensor) -> tuple[Tensor, Tensor]:
        past = (values == -1).flatten(-self.event_dim).all(-1)
        return self._tracked(values), self.log_prob(values).masked_fill(past, -torch.inf)

    def _count(self, k: int) -> int:
        if (k := operator.index(k)) < 1:
            raise ValueError(f"k is {k}; ask for at least one {self._noun}.")
        return k

    def relaxed(self, temperature: float | Tensor) -> RelaxedCRF:
        """Return a perturb-and-MAP relaxation with ``rsample``. Its gradient is biased."""
        return RelaxedCRF(self, temperature)

    def straight_through(self) -> StraightThroughCRF:
        """Return a version whose exact 0/1 samples take the marginals' gradient (biased)."""
        return StraightThroughCRF(self)

    def implicit(self, step: float) -> ImplicitCRF:
        """Return a version whose 0/1 samples are differentiated by implicit MLE (biased)."""
        return ImplicitCRF(self, step)

    @untraced
    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every well-formed value. Shorter rows' lists are filled with values of -1."""
        if not self.has_enumerate_support:
            raise NotImplementedError(f"Pass enumerable=True to list every {self._noun}.")
        refuse_infer_discrete(self)
        structure, lengths = self._scores.structure, self._scores.lengths
        tables = tuple(torch.zeros((), device="cpu").expand(cells) for cells in structure.shapes)
        distinct, which = self._alike(lengths.cpu())
        flat = Scores(structure, tables, distinct, distinct.shape)
        local = copy.copy(self)
        local.backend = "compiled"
        log_count = float(local._engine.expectations(flat, 0)[0].max())
        if log_count > math.log(_MOST_ENUMERATED + 0.5):
            raise ValueError(
                f"About 10^{log_count / math.log(10):.1f} {self._noun}s are too many to list (at "
                f"most {_MOST_ENUMERATED:,}); use sample, marginals or top_k."
            )
        count = max(round(math.exp(log_count)), 1)
        self._require_room(Size([count]) + lengths.shape + self.event_shape, "The support")
        values = self._list(flat, count).reshape(count, -1, *self.event_shape)[:, which.flatten()]
        ones = [1] * (len(self.batch_shape) - lengths.dim())
        values = values.reshape(count, *ones, *lengths.shape, *self.event_shape)
        return values.expand(self._extended_shape((count,))) if expand else values

    def _alike(self, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Return the distinct lengths, which determine the support, and each row's index."""
        return lengths.unique(return_inverse=True)

    def _list(self, scores: Scores, k: int) -> Tensor:
        """Return the ``k`` best values, with all of the batch axes. The search runs on the CPU."""
        self._require_room(Size([k]) + scores.shape + self.event_shape, "A list")
        found, choices = self._engine.k_best(scores, k)
        shape = Size([1] * (len(self.batch_shape) - len(scores.shape))) + scores.shape
        past = (torch.arange(k, device="cpu")[:, None] >= found.cpu().flatten()).to(
            self._scores.lengths.device
        )
        past = past.view(k, *shape, *[1] * self.event_dim)
        return self._values(choices, shape).masked_fill(past, -1)
