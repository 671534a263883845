"""Reads four rows of a batch into a chart, and fills it up to their goals."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from . import passes, tree
from .chart import DIGITS, LOG, POWER, set_number
from .jit import inline, routine
from .lanes import LANES, if_above, pick, put, spread, store
from .program import CELL, NEED, ONE, SLOT, SOUND, SPOILT, ZERO, Program

# How a chart is filled. Once a group of rows is too much for plain floats, the rest do not try.
QUICK, EXTENDED, SOFT, BEST = range(4)


class Tables(NamedTuple):
    """Scores, or numbers laid out like them, end to end. Rows of the batch may share a table."""

    wide: ndarray  # in float64
    narrow: ndarray  # or, if this is not empty, in float32
    starts: ndarray  # [tables, B], where each row's cells begin; -1 for a table that is left out


@inline
def get(tables: Tables, place: int) -> float:
    at = np.uint64(place)
    return tables.narrow[at] if len(tables.narrow) else tables.wide[at]


@inline
def gather(tables: Tables, starts: Any, cell: int) -> Any:
    """One cell of four rows."""
    found = spread(0.0)
    for lane in range(LANES):
        found = put(found, lane, get(tables, starts[lane] + cell))
    return found


@inline
def add_one(tables: Tables, place: int, amount: float) -> None:
    if len(tables.narrow):
        tables.narrow[np.uint64(place)] += np.float32(amount)
    else:
        tables.wide[np.uint64(place)] += amount


@inline
def scatter(tables: Tables, starts: Any, cell: int, amounts: Any) -> None:
    for lane in range(LANES):
        add_one(tables, starts[lane] + cell, pick(amounts, lane))


@inline
def four(values: ndarray, index: Any) -> tuple[int, int, int, int]:
    return values[index[0]], values[index[1]], values[index[2]], values[index[3]]


@inline
def lanes(numbers: Any) -> Any:
    return put(put(put(spread(numbers[0]), 1, numbers[1]), 2, numbers[2]), 3, numbers[3])


@inline
def group(order: ndarray, first: int) -> tuple[int, int, int, int]:
    """Four rows from ``first`` on. Lanes that are left over repeat the last row."""
    last = len(order) - 1
    return four(order, (first, min(first + 1, last), min(first + 2, last), min(first + 3, last)))


@routine
def reach(program: Program, table: int, length: int) -> slice:
    """Which of a table's leaves a row of this length can use."""
    low, high = program.bounds[table], program.bounds[table + 1]
    while low < high:
        middle = (low + high) // 2
        if program.leaves[middle, NEED] <= length:
            low = middle + 1
        else:
            high = middle
    return slice(program.bounds[table], low)


@routine
def _read(leaves: ndarray, scores: Tables, starts: Any, lengths: Any, chart: ndarray) -> None:
    """Copy the rows' scores into LOG, with -inf for padding."""
    sizes = lanes(lengths)
    for i in range(len(leaves)):
        found = gather(scores, starts, leaves[i, CELL])
        found = if_above(leaves[i, NEED], sizes, -np.inf, if_above(SPOILT, found, found, SPOILT))
        store(chart, LOG, leaves[i, SLOT], found)


@routine
def upward(
    program: Program,
    scores: Tables,
    rows: Any,
    lengths: Any,
    chart: ndarray,
    marks: ndarray,
    totals: ndarray,
    fresh: bool,
    mode: int,
) -> int:
    """Read four rows and write their totals. Return the mode that did it."""
    for slot, log in (ONE, 0.0), (ZERO, -np.inf):
        store(chart, LOG, slot, spread(log))
        set_number(chart, slot)
    for table in range(len(scores.starts)):
        starts, leaves = scores.starts[table], program.leaves[reach(program, table, lengths[0])]
        whole = not len(leaves) or leaves[-1, NEED] <= lengths[-1]
        if table and not fresh and whole and starts[0] == starts[-1]:
            continue  # A table that all rows share is still there, as those before were no shorter.
        _read(leaves, scores, four(starts, rows), lengths, chart)
        if mode == QUICK and not tree.inside(program, leaves, rows, lengths, chart, marks, totals):
            mode = EXTENDED
        for i in range(len(leaves) if QUICK < mode < BEST else 0):
            set_number(chart, np.int64(leaves[i, SLOT]))
    rules = program.rules[: program.stops[lengths[0]]]
    if mode == BEST:
        passes.maximise(rules, lengths, chart)
    elif mode != QUICK:
        passes.inside(rules, lengths, chart, marks, mode == SOFT)
    for lane in range(LANES):
        row, goal = rows[lane], program.goals[lengths[lane]]
        if mode == EXTENDED:
            totals[row] = chart[POWER, goal, lane] * math.log(2) + np.log(chart[DIGITS, goal, lane])
        elif mode != QUICK:
            totals[row] = chart[LOG, goal, lane]
        totals[row] = totals[row] if totals[row] < SOUND else np.nan
    return mode
