"""Turns a recurrence's graph into a ``Program`` for the compiled kernels."""

import math

import numpy as np
from numpy import ndarray

from .._graph import Graph, homes, is_copy, schedule
from .._kernels import program as field
from .._kernels.program import COUNT, LEFT, NOWHERE, ONE, RIGHT, TARGET, WEIGHT, Program
from .._structure import Structure

_RUNS = LEFT, RIGHT  # Each one's stride is the next field.
_SHARED = 4  # A run is aligned if it has this many slots, and this many rules read it.
# Rules run by blocks of lengths, and within a block by level, so that a tree's rows of the chart
# are read once for each block while that block's columns stay in the cache.
_BLOCK = 8


def program(structure: Structure) -> Program:
    return structure.kept("program", lambda: _lowered(structure))


def _aligned(graph: Graph) -> tuple[ndarray, ndarray, int]:
    """Give each run of a matrix product a copy of its own, so that it can share one scale.

    Returns the rules with those copies added, which of the former are aligned, and the slots.
    """
    rules, size, chosen = graph.rules, graph.size, np.zeros(len(graph.rules), bool)
    for step, marks in zip(graph.steps, graph.by_step(chosen), strict=True):
        marks[...] = min(np.size(step.left), np.size(step.right)) * _SHARED <= marks.size
    chosen &= (rules[:, COUNT] >= _SHARED) & (graph.order.needs[rules[:, TARGET]] > 0)
    index = np.flatnonzero(chosen & (rules[:, LEFT + 1] != 0) & (rules[:, RIGHT + 1] != 0))
    runs = np.concatenate([rules[index][:, [side, side + 1, COUNT]] for side in _RUNS])
    whole = np.ascontiguousarray(runs).view("V12").ravel()
    _, firsts, which, uses = np.unique(whole, True, True, True)
    which = which.reshape(2, -1)
    index, which = index[shared := (uses[which] >= _SHARED).all(0)], which[:, shared]
    if not len(index):
        return rules, index, size
    first, step, count = runs[firsts].T
    count = count * np.isin(np.arange(len(count)), which)
    starts, owners = count.cumsum() - count, np.repeat(np.arange(len(count)), count)
    copies = np.tile(np.array([0, 0, ONE, 0, ONE, 0, 1], np.int32), (len(owners), 1))
    copies[:, TARGET] = size + np.arange(len(owners))
    copies[:, WEIGHT] = first[owners] + step[owners] * (np.arange(len(owners)) - starts[owners])
    rules = np.concatenate([rules, copies])
    for side, own in zip(_RUNS, which, strict=True):
        rules[index, side], rules[index, side + 1] = size + starts[own], 1
    return rules, index, size + len(owners)


def _touched(rules: ndarray, goals: ndarray, size: int) -> ndarray:
    """Mark the slots that are read, and those within a run, whose stride must stay even."""
    found, long = np.zeros(size, bool), rules[:, COUNT] > 2
    found[: NOWHERE + 1] = found[goals] = found[rules[:, WEIGHT]] = True
    edges = np.zeros(size + 1, np.int64)
    for side in _RUNS:
        ends = rules[:, side], rules[:, side] + rules[:, side + 1] * (rules[:, COUNT] - 1)
        found[ends[0]] = found[ends[1]] = True
        edges += np.bincount(np.minimum(*ends)[long], minlength=size + 1)
        edges -= np.bincount(np.maximum(*ends)[long], minlength=size + 1)
    return found | (edges[:-1].cumsum() > 0)


def _lowered(structure: Structure) -> Program:
    graph, (groups, growth) = structure.graph, structure.gauge() or (0, math.inf)
    (rules, aligned, size), given = _aligned(graph), graph.bounds[-1]
    order = schedule(rules, size, given, graph.goals) if len(aligned) else graph.order
    extra = np.zeros((len(rules), 3), np.int32)
    extra[: len(graph.rules), 0] = field.FINAL * graph.final
    extra[aligned, 0] |= field.ALIGNED
    extra[:, 1], extra[:, 2] = order.needs[rules[:, TARGET]], NOWHERE
    home = homes(rules, order.needs)
    rules, goals = np.hstack([rules, extra])[extra[:, 1] > 0], home[graph.goals]

    # A copy of a score is one more leaf, and the first copy of a rule's target is its twin.
    copies = np.flatnonzero(is_copy(rules))
    sources = rules[copies, WEIGHT] = home[rules[copies, WEIGHT]]
    of_scores, of_rules = copies[(sources > NOWHERE) & (sources < given)], copies[sources >= given]
    twinned, firsts = np.unique(rules[of_rules, WEIGHT], return_index=True)
    twins, slots = np.full(size, NOWHERE, np.int32), rules[of_scores, TARGET]
    twins[twinned] = rules[of_rules[firsts], TARGET]
    rules = np.delete(rules, np.concatenate([of_scores, of_rules[firsts]]), 0)
    rules[:, field.TWIN] = twins[rules[:, TARGET]]
    levels = 2 * order.levels[rules[:, TARGET]] + is_copy(rules)
    blocks = rules[:, field.SHORTEST] // _BLOCK
    rules, levels = rules[turns := np.lexsort((levels, blocks))], levels[turns]

    # Slots that nothing uses are left out, and the rest move up.
    used = _touched(rules, goals, size)
    read = np.flatnonzero(used[:given] & (order.needs[:given] > 0))
    slots = np.concatenate([read[read > NOWHERE], slots])
    used[slots] = used[rules[:, TARGET]] = used[rules[:, field.TWIN]] = True
    place = used.cumsum(dtype=np.int32) - 1
    for side in _RUNS:
        rules[:, side + 1] = place[rules[:, side] + rules[:, side + 1]] - place[rules[:, side]]
        rules[rules[:, COUNT] == 1, side + 1] = 1  # The kernels' quickest loops take that stride.
    columns = [TARGET, WEIGHT, LEFT, RIGHT, field.TWIN]
    rules[:, columns] = place[rules[:, columns]]

    tables = np.searchsorted(graph.bounds, home[slots], "right") - 1
    cells, needs = home[slots] - np.array(graph.bounds)[tables], order.needs[slots]
    group = np.broadcast_to(groups, structure.shapes[0]).flat[cells * (tables == 0)]
    leaves = np.stack([cells, place[slots], needs, group], 1, dtype=np.int32)
    origins = np.full(place[-1] + 1 | 1, -1, np.int32)  # An odd size spreads planes over the cache.
    origins[rules[:, TARGET]] = origins[rules[:, field.TWIN]] = np.arange(len(rules))
    origins[place[slots[tables == 0]]], origins[NOWHERE] = -2 - cells[tables == 0], -1
    return Program(
        rules=rules,
        stops=np.searchsorted(blocks[turns], np.arange(len(goals)) // _BLOCK, "right"),
        goals=place[goals].astype(np.int64),
        leaves=leaves[np.lexsort((needs, tables))],
        bounds=np.append(0, np.bincount(tables, minlength=len(structure.shapes)).cumsum()),
        origins=origins,
        levels=levels,
        growth=growth,
        inner=bool((group == structure.width).any()),
    )
