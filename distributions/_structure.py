"""The interface between the CRFs and their back ends."""

import inspect
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, TypeVar

import torch
from numpy import ndarray
from torch import Size, Tensor

from ._graph import Graph
from ._transforms import in_torch_func, outside_transforms

T = TypeVar("T")
_KEPT: dict["Structure", dict[Hashable, Any]] = {}  # from the least lately used to the most
_MOST_KEPT, _MOST_BYTES, _LITTLE = 512, 1e9, 1e5


class Kernel(NamedTuple):
    """A kernel with the arguments of ``derivatives.differentiate``, and the chart that it needs.

    It gives a total of NaN to a row that it cannot vouch for.
    """

    function: Any
    layout: Any  # its first argument
    planes: int
    slots: int
    terms: int  # about how many products it adds up


@dataclass(frozen=True)
class Structure:
    """A set of structures whose score is a sum over the cells of a few tables.

    A subclass has a method ``recurrence(chart, *tables)``, which returns the totals by length.

    :param shapes: each table's shape, without batch axes. The first begins with the width, N.
    """

    shapes: tuple[tuple[int, ...], ...]
    nested: ClassVar[bool] = False  # Whether one structure may have all the parts of another.
    softens: ClassVar[bool] = True  # If not, its relaxation is the marginals.
    looped: ClassVar[bool] = False  # Whether it is a chain that `_engines.many_states` can run.
    torch_struct: ClassVar[Any] = None  # its total by torch-struct; see `_engines.reference`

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

    @property
    def graph(self) -> Graph:
        return self.kept("graph", self.trace)

    def trace(self) -> Graph:
        recurrence = self.recurrence  # type: ignore[attr-defined]
        names = list(inspect.signature(recurrence).parameters)[1:]
        shapes = dict(zip(names, self.shapes, strict=True))
        return Graph(type(self).__name__, shapes, lambda chart, x: recurrence(chart, **x))

    def kernel(self, depth: int) -> Kernel | None:
        """A hand-written kernel for derivatives of this order, which the CPU tries first."""
        return None

    def gauge(self) -> tuple[ndarray, float] | None:
        """For a tree, its cells' groups and its growth, which ``_kernels.tree`` explains."""
        return None

    def includes(self, other: "Structure") -> bool:
        """Whether each structure of ``other`` is one of these, given equal sizes."""
        return type(other) is type(self)

    def needs(self, table: int) -> ndarray:
        """The least length at which each of a table's cells is not padding, or 0 if none is."""
        first, last = self.graph.bounds[table : table + 2]
        return self.graph.order.needs[first:last].reshape(self.shapes[table])

    def real(self, lengths: Tensor, table: int = 0) -> Tensor:
        """False in a table's padding. It broadcasts against the table."""

        def make() -> Tensor:
            needs = torch.tensor(self.needs(table), dtype=torch.int32, device=lengths.device)
            return needs.where(needs > 0, self.width + 1)

        needs = self.kept((table, lengths.device), make)
        return needs <= lengths.reshape(*lengths.shape, *[1] * needs.dim())

    def kept(self, key: Hashable, make: Callable[[], T]) -> T:
        """Return what ``make`` returned for this structure and key, if that is still in memory."""
        own = _KEPT[self] = _KEPT.pop(self, {})
        if key not in own:
            with torch.inference_mode(False), torch.no_grad(), outside_transforms():
                own[key] = make()
            if len(own) == 1 or getattr(own[key], "nbytes", math.inf) > _LITTLE:
                _forget()
        return own[key]


def _forget() -> None:
    total = 0
    for rank, (structure, own) in enumerate(list(_KEPT.items())[::-1]):
        graph = own.get("graph")
        total += 4 * structure.cells + sum(getattr(x, "nbytes", 0) for x in list(own.values()))
        total += 20 * graph.size + 100 * len(graph.rules) if graph else 0
        if rank >= _MOST_KEPT or (rank > 1 and total > _MOST_BYTES):
            _KEPT.pop(structure, None)


class Scores(NamedTuple):
    """A batch of structures. Tables and lengths broadcast to ``shape``, unexpanded."""

    structure: Structure
    tables: tuple[Tensor, ...]
    lengths: Tensor
    shape: Size
    dtype: torch.dtype = torch.float64  # A back end may round the totals to this.

    def __str__(self) -> str:
        return f"A CRF with scores {[*self.shape, *self.structure.shapes[0]]}"

    def batch_shape(self, table: int) -> Size:
        shape = self.tables[table].shape
        return shape[: -len(self.structure.shapes[table])]

    def flat(self, table: int, shared: bool = False) -> Tensor:
        """A table as ``[rows, cells]``; if it may be ``shared`` and is, as ``[1, cells]``."""
        scores, own, size = self.tables[table], self.batch_shape(table), self.structure.sizes[table]
        if own != self.shape and not (shared and own.numel() == 1):
            scores, own = scores.expand(*self.shape, *self.structure.shapes[table]), self.shape
        return scores.reshape(own.numel(), size)

    def flat_lengths(self) -> Tensor:
        own = self.lengths
        return (own if own.shape == self.shape else own.expand(self.shape)).flatten()

    def by_row(self) -> "Scores":
        """The same scores with one batch axis, which every table has."""
        shapes, lengths = enumerate(self.structure.shapes), self.flat_lengths()
        tables = tuple(self.flat(i).unflatten(1, shape) for i, shape in shapes)
        return Scores(self.structure, tables, lengths, lengths.shape)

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
