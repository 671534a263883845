"""Runs a program in plain torch, a level at a time, on any device and in any semiring."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ._kernels.program import CELL, COUNT, ONE, SLOT, TWIN, ZERO, Program
from ._structures import Structure
from ._structures.semirings import Max


def _levels(program: Program) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each level's targets with their twins, and the slots that its rules read: the left
    factors, as many right factors, and then the weight."""
    order = np.argsort(program.levels, kind="stable")
    for rules in np.split(program.rules[order], np.flatnonzero(np.diff(program.levels[order])) + 1):
        target, weight, left, left_step, right, right_step, count = rules.T[: COUNT + 1, :, None]
        i = np.arange(count.max())
        runs = [
            np.where(i < count, first + i * step, ZERO)
            for first, step in ((left, left_step), (right, right_step))
        ]
        yield np.stack([target[:, 0], rules[:, TWIN]], 1), np.hstack([*runs, weight])


def _index(slots: np.ndarray, like: Tensor) -> Tensor:
    return torch.as_tensor(slots, dtype=torch.long, device=like.device)


def _leaves(program: Program, table: int, like: Tensor) -> tuple[Tensor, Tensor]:
    """Return the chart slots of a table's leaves, and the cells that they hold."""
    leaves = program.leaves[program.bounds[table] : program.bounds[table + 1]]
    return _index(leaves[:, SLOT], like), _index(leaves[:, CELL], like)


def _factors(chart: Tensor, runs: np.ndarray) -> Sequence[Tensor]:
    return chart[..., _index(runs, chart)].split(runs.shape[1] // 2, -1)


def _inside(program: Program, tables: Sequence[Tensor], semiring: Any) -> Tensor:
    like = torch.cat([table[..., :1] for table in tables], -1)  # Under vmap, mapped if any is.
    chart = like.new_full((*like.shape[:-1], len(program.origins)), -torch.inf)
    chart[..., ONE] = 0.0
    for table, scores in enumerate(tables):
        slots, cells = _leaves(program, table, chart)
        chart[..., slots] = scores[..., cells]
    for targets, runs in _levels(program):
        lefts, rights, weights = _factors(chart, runs)
        chart[..., _index(targets, chart)] = semiring.sum(lefts + rights)[..., None] + weights
    return chart


def total(structure: Structure, tables: Sequence[Tensor], lengths: Tensor, semiring: Any) -> Tensor:
    """The semiring's sum ``[..., B]``, for flat tables ``[..., B, cells]`` with finite padding."""
    program = structure.program()
    rows = torch.arange(len(lengths), device=lengths.device)
    return _inside(program, tables, semiring)[..., rows, _index(program.goals, rows)[lengths]]


def max_marginals(structure: Structure, tables: Sequence[Tensor], lengths: Tensor) -> Tensor:
    """Return the best score that uses each cell of the first table, by a max-plus outside pass."""
    program = structure.program()
    inside = _inside(program, tables, Max)
    goals = _index(program.goals, lengths)[lengths]
    outside = torch.full_like(inside, -torch.inf).scatter(-1, goals[:, None], 0.0)
    for targets, runs in reversed([*_levels(program)]):
        lefts, rights, weights = _factors(inside, runs)
        above = outside[:, _index(targets, inside)].amax(-1, keepdim=True)
        rest = (lefts + rights).amax(-1, keepdim=True)
        found = torch.cat([above + weights + rights, above + weights + lefts, above + rest], -1)
        slots = _index(runs, inside).flatten().expand(len(inside), -1)
        outside = outside.scatter_reduce(-1, slots, found.flatten(1), "amax")
    slots, cells = _leaves(program, 0, inside)
    found, closed = (inside + outside)[:, slots], torch.full_like(tables[0], -torch.inf)
    return closed.scatter_reduce(-1, cells.expand_as(found), found, "amax")
