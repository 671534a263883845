"""Deterministic automata as arrays, and the operations on them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ._transforms import outside_transforms

MOST_STATES, MOST_CELLS = 20_000, 100_000_000
FAR = 2**30  # the distance of a state that cannot be reached
_MOST_REFINEMENTS = 200


def require_room(states: int, classes: int) -> None:
    advice = "Use fewer phrases, or a simpler pattern: [A-Za-z] needs far fewer states than \\w."
    if states > MOST_STATES:
        raise ValueError(f"The automaton needs over {MOST_STATES:,} states, the limit. {advice}")
    if states * classes > MOST_CELLS:
        raise ValueError(
            f"The automaton has {states:,} states and tells {classes:,} kinds of symbol apart, and "
            f"the limit on their product is {MOST_CELLS:,}. {advice}"
        )


def numbered(rows: ndarray) -> tuple[ndarray, ndarray]:
    """The first index of each distinct row, in order, and each row's number among those."""
    seen = dict[bytes, int]()
    numbers = [seen.setdefault(row.tobytes(), len(seen)) for row in np.ascontiguousarray(rows)]
    return np.unique(numbers, return_index=True)[1], np.array(numbers)


def _distances(neighbours: Sequence[Iterable[int]], starts: Iterable[int]) -> ndarray:
    found = dict.fromkeys(queue := list(starts), 0)
    for state in queue:
        for other in (x for x in neighbours[state] if x not in found):
            found[other] = found[state] + 1
            queue.append(other)
    return np.array([found.get(state, FAR) for state in range(len(neighbours))])


class OnDevice(NamedTuple):
    table: Tensor
    classes: Tensor
    accepting: Tensor
    order: Tensor  # the symbols, in the order of their classes
    ends: Tensor  # [C + 1]: where each class starts in that order, and where the last ends


@dataclass(frozen=True, eq=False)
class Moves:
    """Symbols that act alike in every state form a class, and share a column.

    :ivar table: ``[Q, C]``, the next state or -1.
    :ivar classes: ``[V]``, each symbol's column.
    """

    table: ndarray
    classes: ndarray
    accepting: ndarray

    @classmethod
    def of(cls, table: ndarray, classes: ndarray, accepting: ndarray) -> Self:
        """Merges equal columns, and drops those that no symbol has."""
        used, classes = np.unique(classes, return_inverse=True)
        columns = table.T.astype(np.int32, copy=False)[used]
        first, numbers = numbered(columns)
        return cls(np.ascontiguousarray(columns[first].T), numbers[classes], accepting)

    @cached_property
    def order(self) -> ndarray:
        return np.argsort(self.classes, kind="stable")

    @cached_property
    def ends(self) -> ndarray:
        return np.append(0, np.bincount(self.classes).cumsum())

    def on(self, device: torch.device) -> OnDevice:
        if device not in (kept := vars(self).setdefault("_on", {})):
            with torch.inference_mode(False), outside_transforms():
                arrays = (getattr(self, name) for name in OnDevice._fields)
                kept[device] = OnDevice(*(torch.as_tensor(x, device=device) for x in arrays))
        return kept[device]

    @cached_property
    def successors(self) -> list[list[int]]:
        found = []
        for row in self.table:
            is_next = np.zeros(len(self.table) + 1, bool)
            is_next[row] = True
            found.append(is_next[:-1].nonzero()[0].tolist())
        return found

    @cached_property
    def distances(self) -> ndarray:
        """The fewest symbols that lead from each state to an accepting one."""
        predecessors: list[list[int]] = [[] for _ in self.table]
        for state, successors in enumerate(self.successors):
            for other in successors:
                predecessors[other].append(state)
        return _distances(predecessors, self.accepting.nonzero()[0].tolist())

    def trimmed(self) -> "Moves":
        """Without the states that no accepted sequence visits, except the start."""
        useful = (_distances(self.successors, [0]) < FAR) & (self.distances < FAR)
        kept = useful | (np.arange(len(useful)) == 0)
        return self._renumbered(kept.nonzero()[0], np.where(useful, kept.cumsum() - 1, -1))

    def minimal(self) -> "Moves":
        """Moore's algorithm. An automaton that needs too many rounds keeps its states."""
        own = self.trimmed()
        first, blocks = numbered(own.accepting[:, None])
        for _ in range(_MOST_REFINEMENTS):
            targets = np.append(blocks, -1).astype(np.int32)
            count = len(first)
            first, blocks = numbered(np.hstack([targets[:-1, None], targets[own.table]]))
            if len(first) == count:
                return own._renumbered(first, blocks)
        return own

    def _renumbered(self, kept: ndarray, numbers: ndarray) -> "Moves":
        table = np.append(numbers, -1).astype(np.int32)[self.table[kept]]
        return Moves.of(table, self.classes, self.accepting[kept])

    def complement(self, barred: Iterable[int] = ()) -> "Moves":
        """Accepts the other sequences, except those with a ``barred`` symbol."""
        table = np.pad(self.table, ((0, 1), (0, 1)), constant_values=-1)
        table[:, :-1][table[:, :-1] < 0] = len(self.table)
        classes = self.classes.copy()
        classes[list(barred)] = self.table.shape[1]
        return Moves.of(table, classes, np.append(~self.accepting, True))

    def union(self, other: "Moves") -> "Moves":
        return self.complement().product(other.complement()).complement().trimmed()

    def product(self, other: "Moves") -> "Moves":
        """Runs both at once, over the pairs of states that can be reached."""
        first, classes = numbered(np.stack([self.classes, other.classes], 1))
        ours, theirs, size = self.classes[first], other.classes[first], len(other.table)
        numbers, pairs, rows = {-1: -1, 0: 0}, [0], []
        for pair in pairs:
            require_room(len(pairs), len(first))
            a, b = self.table[pair // size, ours].astype(int), other.table[pair % size, theirs]
            codes, places = np.unique(np.where((a < 0) | (b < 0), -1, a * size + b), False, True)
            for code in (code for code in codes.tolist() if code not in numbers):
                numbers[code] = len(pairs)
                pairs.append(code)
            rows.append(np.array([numbers[code] for code in codes.tolist()], np.int32)[places])
        a, b = np.divmod(pairs, size)
        return Moves(np.stack(rows), classes, self.accepting[a] & other.accepting[b]).trimmed()
