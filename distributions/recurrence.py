import inspect
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import chain, count
from typing import Any, ClassVar, Self

import torch
from pyro.ops.provenance import get_provenance, track_provenance
from torch import Size, Tensor

from ._ambiguity import BONUS, is_structure, only, search_by_size, search_under
from ._checks import Check, as_lengths, as_scores, bad_shape, broadcast, first
from ._crf import CRF, Backend
from ._transforms import anywhere, transformed, untraced
from ._written import Written, unpack
from .chart import Chart, Weights

_AXIS = re.compile(r"([^\W\d]\w*)([+-]\d+)?|(\d+)")
_SEARCH_EVERY = 100  # instances of one size


class RecurrenceCRF(CRF):
    """The base class for a CRF that you define by its ``axes`` and its ``recurrence``.

        class Choice(RecurrenceCRF):
            axes = {"logits": "C"}
            recurrence = staticmethod(lambda chart, logits: logits.sum())

    The constructor takes the score tables, in the order of ``axes`` or by name, and then
    ``lengths``, which is a tuple of tensors if there are several. It also takes ``backend``,
    ``enumerable`` and ``validate_args``. Any cell that a row's total does not read is padding.

    :cvar axes: each table's axes after its batch axes, such as ``{"arcs": "N, N+1"}``. An axis is a
    number, or a name that stands for one size in all tables, plus or minus a number.
    :cvar values: the tables whose cells a value marks with 1, by default the first. Several tables
    are flattened and concatenated, and ``split`` separates them. A structure must use each such
    cell at most once, and no two structures may use the same set. Cells of other tables may be used
    any number of times.
    """

    axes: ClassVar[Mapping[str, str]] = {}
    values: ClassVar[Sequence[str]] = ()
    _noun, _indicators = "structure", True
    _form = "mark with 1 the cells that one structure uses, and the rest with 0"

    @staticmethod
    def recurrence(*arguments: Any, **tables: Any) -> Any:
        """Return the total weight of all structures, given a ``Chart`` and each table by name.

        To support ragged batches, return a dict of totals keyed by length, or ``chart.by_length``.
        This runs once for each class and size, and at some smaller sizes, so an option needs a
        subclass.
        """
        raise NotImplementedError("Write the static method recurrence(chart, *tables).")

    @untraced
    def __init__(
        self,
        *arguments: Any,
        backend: Backend = "auto",
        enumerable: bool = False,
        validate_args: bool | None = None,
        **named: Any,
    ) -> None:
        kind: Any = type(self)
        signature, _, groups = _declared(kind)
        tables = dict(signature.bind(*arguments, **named).arguments)
        lengths = tables.pop("lengths", None)
        tables = {name: as_scores(name, tables[name]) for name in kind.axes}
        sizes = _sizes(kind, tables, groups[0])
        structure, self._sound = _structure(kind, sizes), _is_sound(kind, sizes)
        layouts, shapes = structure.layouts, dict(chain.from_iterable(structure.layouts))
        groups = [[name for name, _ in layout] for layout in layouts]
        if "" in shapes:
            tables[""] = tables[groups[0][0]].new_zeros(1)
        rows = {name: table.shape[: -len(shapes[name])] for name, table in tables.items()}
        checks: list[Any] = []
        each, numbers = _goals(structure, lengths, tables[groups[0][0]].device, checks)
        broadcast({**rows, "lengths": numbers.shape})
        joined = {", ".join(group): _pack(group, tables, rows) for group in groups}
        numbers = track_provenance(numbers, get_provenance(lengths))
        self._layouts = layouts
        super().__init__(structure, joined, numbers, backend, enumerable, validate_args, checks)
        self.lengths: Any = each[0] if len(each) == 1 else each
        self._search()

    def _to_check(self, names: Sequence[str]) -> Iterator[tuple[str, Tensor, Callable[[], Tensor]]]:
        for index, layout in enumerate(self._layouts):
            for name, table in unpack(layout, self._scores.tables[index]).items():
                yield name, table, partial(self._usable_in, index, name)

    def _usable_in(self, index: int, name: str) -> Tensor:
        return unpack(self._layouts[index], self._usable(index))[name]

    def _search(self) -> None:
        """On a device, and beside matrix products, a search would take many times the call."""
        structure = self._scores.structure
        if self._validate_args and not (self._sound or transformed(self._scores.tables)):
            cheap = self._is_local and not self._engine.multiplies(self._scores)
            if cheap or next(structure.kept("searches", count)) % _SEARCH_EVERY == 0:
                search_under(self._scores)

    def constrain(self, allowed: Tensor) -> Self:
        given = super().constrain(allowed)
        given._search()
        return given

    def split(self, value: Tensor) -> dict[str, Tensor]:
        """Split a value, or the marginals, into one tensor for each table in ``values``."""
        return unpack(self._layouts[0], value)

    @property
    @untraced
    def counts(self) -> dict[str, Tensor]:
        """How often each cell of each table is used, in expectation; differentiable."""
        counts = self._engine.expectations(self._scores, len(self._layouts))[1]
        parts = map(unpack, self._layouts, map(self._result, counts))
        return {name: x for part in parts for name, x in part.items() if name}

    def _well_formed(self, value: Tensor) -> Tensor:
        return is_structure(self._engine, self._scores, value)

    def _soft_score(self, parts: Tensor) -> Tensor:
        """Score soft parts. Other tables get their expected counts under the parts' logits."""
        if len(self._layouts) == 1:
            return self._scores.soft_mean([parts])
        logits = parts.where((parts > 0) & (parts < 1), 0.5).logit()
        logits = logits.where(parts > 0, -torch.inf).where(parts < 1, BONUS)
        _, (_, others) = self._engine.expectations(only(self._scores, logits), 2)
        return self._scores.soft_mean([parts, others])


class Choice(RecurrenceCRF):
    """A ``OneHotCategorical`` as a CRF."""

    axes = {"logits": "C"}

    @staticmethod
    def recurrence(chart: Chart, logits: Weights) -> Weights:
        return logits.sum()


@lru_cache(128)
def _declared(
    kind: Any,
) -> tuple[inspect.Signature, dict[str, list[tuple[str, int]]], list[list[str]]]:
    """Parse ``axes`` into the constructor's signature, each table's (name, offset) axes, and the
    tables' names in groups: those that a value marks, and then any others."""
    axes = {}
    for name, layout in kind.axes.items():
        found = [_AXIS.fullmatch(axis.replace(" ", "")) for axis in str(layout).split(",")]
        if not all(found) or name in ("lengths", "backend", "enumerable", "validate_args"):
            raise ValueError(
                f"{kind.__name__}.axes has {name!r}: {layout!r}. Give a table a name of its own, "
                "and axes such as 'N, N+1, 2'."
            )
        axes[name] = [(x[1] or "", int(x[2] or x[3] or 0)) for x in found if x]
    values = [kind.values] if isinstance(kind.values, str) else list(kind.values or list(axes)[:1])
    if not values or not set(values) <= set(axes) or len(set(values)) < len(values):
        raise ValueError(
            f"{kind.__name__}.axes must name its tables, and values some of them, once each. They "
            f"name {list(axes)} and {values}."
        )
    slot = inspect.Parameter.POSITIONAL_OR_KEYWORD
    given = [inspect.Parameter(name, slot) for name in axes]
    signature = inspect.Signature([*given, inspect.Parameter("lengths", slot, default=None)])
    others = [name for name in axes if name not in values]
    return signature, axes, [group for group in (values, others) if group]


Sizes = tuple[tuple[str, int], ...]  # of the named axes


def _sizes(kind: Any, tables: Mapping[str, Tensor], values: Sequence[str]) -> Sizes:
    sizes = {"": 0}
    for name, axes in _declared(kind)[1].items():
        shape = tables[name].shape[-len(axes) :]
        if len(shape) < len(axes) or (name in values and 0 in shape):
            raise bad_shape(name, tables[name], f"[..., {kind.axes[name]}], with cells in it")
        for (axis, offset), size in zip(axes, shape, strict=True):
            if sizes.setdefault(axis, size - offset) != size - offset:
                known = f", where {axis} is {sizes[axis]}" if axis else ""
                raise bad_shape(name, tables[name], f"[..., {kind.axes[name]}]{known}")
    return tuple(sizes.items())[1:]


@lru_cache(1024)
def _structure(kind: Any, sizes: Sizes) -> Written:
    (_, axes, groups), size = _declared(kind), dict(sizes)
    shapes = {x: tuple(size.get(axis, 0) + offset for axis, offset in axes[x]) for x in axes}
    if any(n < (x in groups[0]) for x in axes for n in shapes[x]):
        raise ValueError(f"{kind.__name__} has no cells at the sizes {size}.")
    if len(groups) > 1 and not any(math.prod(shapes[name]) for name in groups[1]):
        # The kernels take no empty table, so it gains a cell that nothing reads.
        groups, shapes[""] = [groups[0], [*groups[1], ""]], (1,)
    layouts = tuple(tuple((name, shapes[name]) for name in group) for group in groups)
    packed = (x[0][1] if len(x) == 1 else (sum(math.prod(s) for _, s in x),) for x in layouts)
    return Written(tuple(packed), kind, layouts)


@lru_cache(128)
def _is_sound(kind: Any, sizes: Sizes) -> bool:
    """Return whether the recurrence is proved unambiguous. Raise if it is proved ambiguous."""
    own = _structure(kind, sizes)
    return search_by_size(own, dict(sizes), lambda small: _structure(kind, tuple(small.items())))


def _pack(names: Sequence[str], tables: Mapping[str, Tensor], rows: Mapping[str, Size]) -> Tensor:
    if len(names) == 1:
        return tables[names[0]]
    shape = broadcast({name: rows[name] for name in names})
    return torch.cat([tables[x].flatten(len(rows[x])).expand(*shape, -1) for x in names], -1)


def _goals(
    structure: Written, lengths: Any, device: torch.device, checks: list[Check]
) -> tuple[tuple[Tensor, ...], Tensor]:
    """Return the validated lengths, and the number of the goal (the total) that each row uses."""
    table, kind = structure.graph.numbers, structure.kind.__name__
    if lengths is not None and not table.ndim:
        raise ValueError(f"For lengths, {kind}.recurrence must return a dict of goals by length.")
    given = [None] * table.ndim if lengths is None else [lengths] if table.ndim == 1 else lengths
    if not isinstance(given, (tuple, list)) or len(given) != table.ndim:
        raise ValueError(
            f"{kind}'s goals have {table.ndim} lengths; pass a tuple of as many tensors, or None."
        )
    names = ["lengths"] if table.ndim == 1 else [f"lengths[{i}]" for i in range(table.ndim)]
    each = {
        name: as_lengths(own, size - 1, device, name=name, least=0, later=checks)
        for name, own, size in zip(names, given, table.shape, strict=True)
    }
    flat = torch.zeros(broadcast({x: own.shape for x, own in each.items()}), device=device).long()
    for own, size in zip(each.values(), table.shape, strict=True):
        flat = flat * size + own
    numbers = structure.kept(
        ("numbers", device), lambda: torch.tensor(table.ravel(), device=device)
    )
    numbers = numbers.index_select(0, flat.flatten()).view(flat.shape)

    def explain() -> None:
        if anywhere(wrong := numbers == 0):
            raise ValueError(
                f"{kind}.recurrence returns no goal for lengths{first(wrong)}. Correct that "
                "length, or add its goal."
            )

    checks.append((numbers > 0, explain))
    return tuple(each.values()), numbers
