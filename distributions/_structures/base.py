"""The interface between the CRFs and their back ends.

A structure writes its dynamic program as a ``Program``: rules that each fill one slot of a chart
with a weight times a dot product of other slots. Leaves are the slots that hold scores, and goals
are the slots that hold the partition function for each length.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, ClassVar, NamedTuple, TypeVar

import torch
from numpy import ndarray
from torch import Size, Tensor

from .._kernels.program import Program
from .._transforms import in_torch_func
from .builder import Builder

T = TypeVar("T")
_KEPT = {100_000: 128, 400_000: 24, 20_000_000: 2}  # how many programs, of up to so many slots


@dataclass(frozen=True)
class Structure:
    """A set of structures whose score is a sum over the cells of a few tables.

    :param shapes: each table's shape, without batch axes. The first begins with the width, N.
    """

    shapes: tuple[tuple[int, ...], ...]
    nested: ClassVar[bool] = False  # Whether one structure may have all the parts of another.

    @property
    def width(self) -> int:
        """The maximum length. If a row has several lengths, one index encodes them all."""
        return self.shapes[0][0]

    @property
    def options(self) -> int:
        """The size of the first table's last axis, of which a structure uses at most one cell."""
        return self.shapes[0][-1]

    @property
    def lines(self) -> int:
        return self.sizes[0] // self.options

    @cached_property
    def sizes(self) -> list[int]:
        return list(map(math.prod, self.shapes))

    @property
    def cells(self) -> int:
        return sum(self.sizes)

    @cached_property
    def slots(self) -> int:
        """About how many slots the program has, without building it."""
        return self.cells + self.nodes

    @property
    def nodes(self) -> int:
        """About how many slots are not leaves."""
        raise NotImplementedError

    @property
    def terms(self) -> int:
        """About how many products the program adds up."""
        raise NotImplementedError

    @property
    def states(self) -> int:
        """The size of the matrices that torch-struct multiplies, or 0 if it uses none."""
        return 0

    def includes(self, other: "Structure") -> bool:
        """Whether each structure of ``other`` is one of these, given equal sizes."""
        return type(other) is type(self)

    def needs(self) -> list[ndarray]:
        """For each table, the least length at which each cell is not padding. They broadcast."""
        raise NotImplementedError

    def write(self, builder: Builder) -> Any:
        """Add the tables and rules, and return the goals."""
        raise NotImplementedError

    def total(self, tables: Sequence[Tensor], lengths: Tensor, semiring: Any) -> Tensor:
        """The semiring's sum ``[B]`` by torch-struct, for tables ``[B, ...]`` padded with 0.

        Without this, the program runs in plain torch.
        """
        raise NotImplementedError

    def program(self) -> Program:
        return _program(self)

    def real(self, lengths: Tensor, table: int = 0) -> Tensor:
        """False in a table's padding. It broadcasts against the table."""
        needs = _needs(self)[table]
        needs = torch.from_numpy(needs).to(lengths.device)
        return needs <= lengths.reshape(*lengths.shape, *[1] * len(self.shapes[table]))


def remembered(make: Callable[..., T]) -> Callable[..., T]:
    """Caches a function of a structure, and of any more arguments, in bounded memory."""
    caches = {slots: lru_cache(count)(make) for slots, count in _KEPT.items()}

    def find(structure: Structure, *more: Hashable) -> T:
        own = structure.slots
        return next((x for slots, x in caches.items() if own <= slots), make)(structure, *more)

    return find


@remembered
def _program(structure: Structure) -> Program:
    builder = Builder(structure.width, structure.needs())
    return builder.finish(structure.write(builder))


@remembered
def _needs(structure: Structure) -> list[Any]:
    return structure.needs()


class Scores(NamedTuple):
    """A batch of structures. Tables and lengths broadcast to ``shape``, unexpanded."""

    structure: Structure
    tables: tuple[Tensor, ...]
    lengths: Tensor
    shape: Size

    def __str__(self) -> str:
        return f"A CRF with scores {[*self.shape, *self.structure.shapes[0]]}"

    def batch_shape(self, table: int) -> Size:
        shape = self.tables[table].shape
        return shape[: -len(self.structure.shapes[table])]

    def pick(self, table: int, cells: Tensor) -> Tensor:
        """A table's scores at the flat indices ``cells [..., n]``, in float64."""
        own, size = self.batch_shape(table), self.structure.sizes[table]
        offsets = torch.arange(0, math.prod(own) * size, size, device=cells.device)
        scores, places = self.tables[table], offsets.view(*own, 1) + cells
        # vmap has no rule for `take`, which alone reads an expanded table without copying it.
        return (scores.flatten()[places] if in_torch_func() else scores.take(places)).double()

    def mean(self, counts: Sequence[Tensor]) -> Tensor:
        """The score of expected ``counts`` of each table's cells. An unused cell adds 0."""
        return self._dot(counts, [count != 0 for count in counts])

    def soft_mean(self, counts: Sequence[Tensor]) -> Tensor:
        """Like ``mean``, but counts of 0 also get a gradient wherever the score is finite.

        If the first counts are fractional, the others are products of them that may match no valid
        structure. A forbidden cell then adds 0.
        """
        first, shapes = counts[0], self.structure.shapes
        whole = ((first == 0) | (first == 1)).flatten(-len(shapes[0])).all(-1)
        masks = [(first != 0) | self.tables[0].isfinite()]
        for count, table, shape in zip(counts[1:], self.tables[1:], shapes[1:], strict=False):
            masks.append((count != 0) & whole[..., *[None] * len(shape)] | table.isfinite())
        return self._dot(counts, masks)

    def _dot(self, counts: Sequence[Tensor], masks: Sequence[Tensor]) -> Tensor:
        total: Any = 0.0
        for index, (count, mask) in enumerate(zip(counts, masks, strict=True)):
            terms = count * self.tables[index].where(mask, 0.0)
            total = total + terms.flatten(-len(self.structure.shapes[index])).sum(-1)
        return total
