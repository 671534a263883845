"""A recurrence at one size, as rules in an order. Every back end starts from this."""

from collections.abc import Callable, Mapping
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from ._kernels import ordering
from ._kernels.program import COUNT, LEFT, NOWHERE, ONE, RIGHT, TARGET, WEIGHT
from .chart import Chart, Step, Totals, Weights


class Schedule(NamedTuple):
    origins: ndarray  # [slots], each one's rule
    needs: ndarray  # [slots], the number of the first goal that needs each, or else 0
    levels: ndarray  # [slots]; a rule reads only lower levels, but a copy has its source's
    read: ndarray  # [slots], whether a rule reads it
    fault: ndarray  # the path to a slot that is undefined or needs itself, if there is one


def schedule(rules: ndarray, size: int, given: int, goals: ndarray) -> Schedule:
    """Order ``rules`` over ``size`` slots, of which the first ``given`` need no rule."""
    origins = np.full(size, ordering.UNDEFINED, np.int32)
    origins[:given] = ordering.GIVEN
    origins[rules[:, TARGET]] = np.arange(len(rules))
    found = np.zeros(size, np.int32), np.zeros(size, np.int32), np.zeros(size, bool)
    fault = ordering.visit(rules, origins, goals, *found, np.zeros((size, 3), np.int32))
    return Schedule(origins, *found, fault)


def is_copy(rules: ndarray) -> ndarray:
    return (rules[:, LEFT] == ONE) & (rules[:, RIGHT] == ONE) & (rules[:, COUNT] == 1)


def homes(rules: ndarray, needs: ndarray) -> ndarray:
    """For each slot that a goal needs, the one that it is a copy of; or else itself."""
    found = np.arange(len(needs), dtype=np.int32)
    copies = rules[is_copy(rules) & (needs[rules[:, TARGET]] > 0)]
    targets, sources = copies[:, TARGET], copies[:, WEIGHT]
    while (found[targets] != sources).any():
        found[targets] = sources
        sources = found[sources]
    return found


class Graph:
    """Runs ``recurrence(chart, tables)``, and checks what it wrote.

    :ivar rules: ``[R, 7]``, with the fields of a ``Step``. Those of ``steps`` come first, in order.
    :ivar goals: the slot of each total, by its number. Number 0 is the empty structure.
    :ivar numbers: the goal's number for each length or tuple of lengths, or 0 if it has none.
    :ivar bounds: where each table's slots begin.
    """

    def __init__(
        self, name: str, shapes: Mapping[str, tuple[int, ...]], recurrence: Callable[..., Any]
    ) -> None:
        chart, self.name, bounds = Chart(), name, [NOWHERE + 1]
        tables = {}
        for own, shape in shapes.items():
            tables[own] = chart.new(own, *shape)
            tables[own]._assignable = False
            bounds.append(chart._size)
        self.goals = np.append(ONE, self._goals(chart, recurrence(chart, tables)))
        self.steps, self.size, self.bounds = chart._steps, chart._size, bounds
        self.rules = np.empty((sum(x.target.size for x in self.steps), len(Step._fields)), np.int32)
        for step, rules in zip(self.steps, self.by_step(self.rules), strict=True):
            for column, field in enumerate(step):
                rules[..., column] = field
        single = np.fromiter(map(int, chain.from_iterable(chart._single)), np.int32).reshape(
            -1, len(Step._fields)
        )
        self.rules = np.concatenate([self.rules, single])
        self.order = schedule(self.rules, self.size, bounds[-1], self.goals)
        self._check(chart)
        self.terms = int(self.rules[:, COUNT].sum(dtype=np.int64))

    def by_step(self, column: ndarray) -> list[ndarray]:
        """Split an array with an entry for each rule into views shaped like the steps."""
        found, start = [], 0
        for step in self.steps:
            own, start = column[start : start + step.target.size], start + step.target.size
            found.append(own.reshape(step.target.shape + column.shape[1:]))
        return found

    @cached_property
    def final(self) -> ndarray:
        """For each rule, whether it serves as one goal and as nothing else."""
        slots, counts = np.unique(self.goals, return_counts=True)
        found, lone = np.zeros(len(self.rules), bool), slots[counts == 1]
        origins = self.order.origins[lone[~self.order.read[lone]]]
        found[origins[origins >= 0]] = True
        return found & ~is_copy(self.rules)

    def _goals(self, chart: Chart, found: Any) -> Any:
        if isinstance(found, Totals):
            slots = found.weights._slots()
            numbers = 1 + np.arange(slots.size).reshape(slots.shape)
            self.numbers = np.pad(numbers, (found.first, 0))
            return slots.ravel()
        goals = found if isinstance(found, dict) else {(): found}
        keys = {key if isinstance(key, tuple) else (key,): goal for key, goal in goals.items()}
        ranks = {len(key) for key in keys}
        lengths = np.array(ordered := sorted(keys) if len(ranks) == 1 else [(-1,)])
        whole = not lengths.size or (lengths.dtype.kind in "iu" and lengths.min() >= 0)
        if not whole or any(
            x.shape if isinstance(x, Weights) else not isinstance(x, int) for x in keys.values()
        ):
            raise ValueError(
                f"{self.name}.recurrence must return one weight, a dict with one for each length "
                "or tuple of lengths, or chart.by_length(totals)."
            )
        self.numbers = np.zeros((lengths.max(0) + 1).tolist(), np.int64)
        self.numbers[tuple(lengths.T)] = np.arange(1, len(keys) + 1) if lengths.size else 1
        return [chart._weights(keys[key])._slots() for key in ordered]

    def _check(self, chart: Chart) -> None:
        targets, path = self.rules[:, TARGET], self.order.fault
        if (twice := self.order.origins[targets] != np.arange(len(targets))).any():
            raise ValueError(
                f"In {self.name}, {chart._name(targets[twice][0])} is assigned twice. Write all "
                "its alternatives in one sum."
            )
        if not len(path):
            return
        start = int((path == path[-1]).argmax())
        if start < len(path) - 1:
            names = [name for name in map(chart._name, path[start:-1]) if name]
            cycle = " needs ".join([*names[:6], *["..."] * (len(names) > 6), names[0]])
            raise ValueError(f"{self.name} is circular: {cycle}. Make each read smaller cells.")
        *readers, missing = (name for name in map(chart._name, path) if name)
        raise ValueError(
            f"In {self.name}, {readers[-1] if readers else 'a goal'} reads {missing}, which is "
            "never assigned. Assign it, 0 if it cannot occur, or narrow the sum."
        )
