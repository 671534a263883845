"""The entry point for log Z and its first two derivatives."""

from typing import Any

import numpy as np
from numpy import ndarray

from . import chain, elimination, passes
from .chart import CHANGE, LOG, MASS, TANGENT, maximum
from .jit import bare_kernel, routine
from .lanes import LANES, if_above, load, pick, put, spread, store
from .program import CELL, SLOT, TABLES, TREE, Program
from .rows import QUICK, SOFT, Tables, Workspace, four, group, reaches, upward


@routine
def _fill(chart: ndarray, plane: int, value: float) -> None:
    for slot in range(chart.shape[1]):
        store(chart, plane, slot, spread(value))


@routine
def _read_slopes(
    program: Program, directions: Tables, rows: Any, lengths: Any, chart: ndarray
) -> None:
    for table in range(TABLES):
        array, leaves = directions.arrays[table], program.leaves
        ends, owners = reaches(program, table, lengths), four(directions.owners[table], rows)
        for i in range(program.bounds[table], ends[0] if len(array) else 0):
            cell, slot, found = np.uint32(leaves[i, CELL]), leaves[i, SLOT], spread(0.0)
            for lane in range(LANES):
                found = put(found, lane, array[np.uint64(owners[lane]), cell])
            mass = load(chart, MASS, slot)  # A part that is never used may hold anything.
            store(chart, TANGENT, slot, if_above(maximum(mass, 0.0 - mass), 0.0, found, 0.0))


@routine
def _write(
    program: Program, out: Tables, rows: Any, lengths: Any, chart: ndarray, plane: int, factor: Any
) -> None:
    for table in range(TABLES):
        array, leaves = out.arrays[table], program.leaves
        if not len(array):
            continue
        ends, owners = reaches(program, table, lengths), four(out.owners[table], rows)
        for i in range(program.bounds[table], ends[0]):
            cell, found = np.uint32(leaves[i, CELL]), factor * load(chart, plane, leaves[i, SLOT])
            for lane in range(LANES):
                if i < ends[lane]:
                    array[np.uint64(owners[lane]), cell] += pick(found, lane)


@bare_kernel
def differentiate(
    program: Program,
    scores: Tables,
    all_lengths: ndarray,
    order: ndarray,
    work: Workspace,
    totals: ndarray,
    depth: int,
    soft: bool,
    weights: ndarray,
    directions: Tables,
    out: Tables,
    narrow: Tables,
    chains: bool | None,
    trees: bool | None,
    spanning: bool | None,
) -> None:
    """Write log Z to ``totals`` for the rows in ``order``, which runs from long to short.

    At ``depth`` 1, also add the gradient of weights * log Z to ``out``. At depth 2, add that of
    weights * log Z + sum(directions * marginals). ``narrow`` is like ``out``, in float32.
    """
    chart, mode = work.chart, np.int64(SOFT if soft else QUICK)
    for first in range(0, len(order), LANES):
        rows = group(order, first)
        lengths, used = four(all_lengths, rows), min(LANES, len(order) - first)
        goals, rules = four(program.goals, lengths), program.rules[: program.stops[lengths[0]]]
        mode = upward(
            program, scores, rows, lengths, work, first == 0, mode, chains, trees, spanning
        )
        for lane in range(used):
            totals[rows[lane]] = chart[LOG, goals[lane], lane]
        if depth == 0:
            continue
        _fill(chart, MASS, 0.0)
        for lane in range(used):
            chart[MASS, goals[lane], lane] = totals[rows[lane]] != -np.inf
        general = mode != QUICK or program.quick == TREE
        pairs = len((out if depth == 1 else directions).arrays[1]) + len(narrow.arrays[1]) > 0
        if chains is not None and not general:
            chain.outside(program, lengths[0], chart, pairs, len(scores.arrays[1]) == 1)
        if spanning is not None and not general:
            elimination.outside(program, chart)
        if general:
            passes.outside(rules, lengths, chart, mode == QUICK)
        if depth == 2:
            _fill(chart, TANGENT, 0.0)
            _fill(chart, CHANGE, 0.0)
            _read_slopes(program, directions, rows, lengths, chart)
            for lane in range(used):
                if totals[rows[lane]] != -np.inf:
                    chart[CHANGE, goals[lane], lane] = weights[rows[lane]]
            if chains is not None and not general:
                chain.changes(program, lengths[0], chart, pairs, len(scores.arrays[1]) == 1)
            if spanning is not None and not general:
                elimination.changes(program, chart)
            if general:
                passes.slopes(rules, lengths, chart, mode == QUICK)
                passes.changes(rules, lengths, chart, mode == QUICK, soft)
        factor = spread(0.0)
        for lane in range(used):
            weight = weights[rows[lane]] if depth == 1 else 1.0
            if totals[rows[lane]] != -np.inf:
                factor = put(factor, lane, np.nan if np.isnan(totals[rows[lane]]) else weight)
        plane = MASS if depth == 1 else CHANGE
        _write(program, out, rows, lengths, chart, plane, factor)
        _write(program, narrow, rows, lengths, chart, plane, factor)


@bare_kernel
def weigh(counts: tuple[ndarray, ...], weights: ndarray, out: Tables) -> None:
    """Add each row's ``counts``, times its weight, to its place in ``out``."""
    for table in range(TABLES):
        source, target = counts[table], out.arrays[table]
        for row in range(len(source)):
            owner, weight = out.owners[table, row], weights[row]
            for cell in range(source.shape[1]):
                target[owner, cell] += weight * source[row, cell]
