"""The entry point for log Z and its first two derivatives."""

import numpy as np
from numpy import ndarray

from . import passes
from .chart import CHANGE, MASS, TANGENT, fill, maximum
from .jit import bare_kernel
from .lanes import LANES, if_above, load, put, spread, store
from .program import CELL, SLOT, Program
from .rows import QUICK, SOFT, Tables, four, gather, group, reach, scatter, upward


@bare_kernel
def differentiate(
    program: Program,
    scores: Tables,
    all_lengths: ndarray,
    order: ndarray,
    chart: ndarray,
    marks: ndarray,
    totals: ndarray,
    depth: int,
    soft: bool,
    weights: ndarray,
    directions: Tables,
    out: Tables,
) -> None:
    """Write log Z to ``totals`` for the rows in ``order``, which runs from long to short.

    At ``depth`` 1, also add the gradient of weights * log Z to ``out``. At depth 2, add that of
    weights * log Z + sum(directions * marginals).
    """
    mode = np.int64(SOFT if soft else QUICK)
    for first in range(0, len(order), LANES):
        rows = group(order, first)
        lengths, used = four(all_lengths, rows), min(LANES, len(order) - first)
        goals, rules = four(program.goals, lengths), program.rules[: program.stops[lengths[0]]]
        mode = upward(program, scores, rows, lengths, chart, marks, totals, first == 0, mode)
        if depth == 0:
            continue
        fill(chart, MASS, chart.shape[1])
        factor = spread(0.0)
        for lane in range(used):
            if totals[rows[lane]] != -np.inf:
                chart[MASS, goals[lane], lane] = 1.0
                weight = weights[rows[lane]] if depth == 1 else 1.0
                factor = put(factor, lane, np.nan if np.isnan(totals[rows[lane]]) else weight)
        passes.outside(rules, lengths, chart, marks)
        if depth == 2:
            fill(chart, TANGENT, chart.shape[1])
            fill(chart, CHANGE, chart.shape[1])
            for table in range(len(scores.starts)):
                leaves = program.leaves[reach(program, table, lengths[0])]
                starts = four(directions.starts[table], rows)
                for i in range(len(leaves) if starts[0] >= 0 else 0):
                    found = gather(directions, starts, leaves[i, CELL])
                    mass = load(chart, MASS, leaves[i, SLOT])  # An unused part may hold anything.
                    found = if_above(maximum(mass, 0.0 - mass), 0.0, found, 0.0)
                    store(chart, TANGENT, leaves[i, SLOT], found)
            for lane in range(used):
                if totals[rows[lane]] != -np.inf:
                    chart[CHANGE, goals[lane], lane] = weights[rows[lane]]
            passes.slopes(rules, lengths, chart, marks)
            passes.changes(rules, lengths, chart, marks, soft)
        for table in range(len(scores.starts)):
            leaves, starts = (
                program.leaves[reach(program, table, lengths[0])],
                four(out.starts[table], rows),
            )
            for i in range(len(leaves) if starts[0] >= 0 else 0):
                found = factor * load(chart, MASS if depth == 1 else CHANGE, leaves[i, SLOT])
                scatter(out, starts, leaves[i, CELL], found)


@bare_kernel
def weigh(counts: Tables, weights: ndarray, sizes: ndarray, out: Tables) -> None:
    """Add each row's ``counts``, times its weight, to its place in ``out``."""
    for table in range(len(sizes)):
        for row in range(len(weights) if len(weights) and counts.starts[table, 0] >= 0 else 0):
            source, target = np.uint64(counts.starts[table, row]), np.uint64(out.starts[table, row])
            wide, narrow = weights[row], np.float32(weights[row])
            for cell in range(np.uint64(sizes[table] if len(out.wide) else 0)):
                out.wide[target + cell] += wide * counts.wide[source + cell]
            for cell in range(np.uint64(0 if len(out.wide) else sizes[table])):
                out.narrow[target + cell] += narrow * counts.narrow[source + cell]
