"""Entry points that run a program over a batch, four rows of like length at a time."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from . import chain, draws, elimination, passes, tree
from .chart import CHANGE, DIGITS, LOG, MASS, POWER, SCALE, SHIFT, SLOPE, set_number
from .jit import bare_kernel, inline, routine
from .lanes import LANES, load, pick, spread, store
from .program import CELL, CHAIN, ELIMINATION, NEED, NONE, ONE, SLOT, TABLES, TREE, ZERO, Program

# How a chart is filled. Once a group of rows is too much for plain floats, the rest do not try.
_PLAIN, _EXTENDED, _SOFT, _BEST = range(4)


class Tables(NamedTuple):
    """Scores, or numbers laid out like them. Several rows of the batch may share a table's row."""

    arrays: tuple[ndarray, ...]  # TABLES of [M, cells]; M is 0 for a table that is left out
    owners: ndarray  # [TABLES, B], which of its M rows belongs to each row of the batch


class Workspace(NamedTuple):
    chart: ndarray  # [PLANES, slots, LANES]
    spoilt: ndarray  # [TABLES, LANES], whether NaN or +inf lies in a real position


@inline
def _four(values: ndarray, index: Any) -> tuple[int, int, int, int]:
    return values[index[0]], values[index[1]], values[index[2]], values[index[3]]


@inline
def _group(order: ndarray, first: int) -> tuple[int, int, int, int]:
    """Four rows from ``first`` on. Lanes that are left over repeat the last row."""
    last = len(order) - 1
    return _four(order, (first, min(first + 1, last), min(first + 2, last), min(first + 3, last)))


@routine
def _reach(program: Program, table: int, length: int) -> int:
    """Where the leaves of a table end that a row of this length can use."""
    low, high = program.bounds[table], program.bounds[table + 1]
    while low < high:
        middle = (low + high) // 2
        if program.leaves[middle, NEED] <= length:
            low = middle + 1
        else:
            high = middle
    return low


@routine
def _fill(chart: ndarray, plane: int, value: float) -> None:
    for slot in range(chart.shape[1]):
        store(chart, plane, slot, spread(value))


@routine
def _read(
    program: Program, scores: Tables, table: int, rows: Any, lengths: Any, work: Workspace
) -> None:
    """Copy the rows' scores into LOG, with -inf for padding."""
    array, first = scores.arrays[table], program.bounds[table]
    leaves = program.leaves[first : _reach(program, table, lengths[0])]
    for lane in range(LANES):
        real, spoilt = _reach(program, table, lengths[lane]) - first, False
        row = scores.owners[table, rows[lane]]
        for i in range(len(leaves)):
            score = array[row, np.uint32(leaves[i, CELL])] if i < real else -np.inf
            spoilt |= not score < np.inf
            work.chart[LOG, np.uint32(leaves[i, SLOT]), lane] = score if score < np.inf else 0.0
        work.spoilt[table, lane] = spoilt


@routine
def _upward(
    program: Program,
    scores: Tables,
    rows: Any,
    lengths: Any,
    work: Workspace,
    fresh: bool,
    mode: int,
) -> int:
    """Read four rows and leave their totals in their goals' LOG. Return the mode that did it."""
    chart, read, packed = work.chart, np.int64(0), len(scores.arrays[1]) == 1
    for slot, log in (ONE, 0.0), (ZERO, -np.inf):
        store(chart, LOG, slot, spread(log))
        set_number(chart, slot)
    for table in range(TABLES):
        whole = _reach(program, table, lengths[-1]) == program.bounds[table + 1]
        # A table that all rows share is still there, as the rows before were no shorter.
        if fresh or not (table and whole and len(scores.arrays[table]) == 1):
            _read(program, scores, table, rows, lengths, work)
            read |= 1 << table
    if mode == _PLAIN:
        if program.quick == CHAIN:
            stands = chain.inside(program, lengths, chart, read, packed)
        elif program.quick == TREE:
            leaves = program.leaves[: _reach(program, np.int64(0), lengths[0])]
            stands = tree.inside(program, leaves, lengths, chart)
        else:
            stands = program.quick == ELIMINATION and elimination.inside(program, chart)
        mode = _PLAIN if stands else _EXTENDED
    rules = program.rules[: program.stops[lengths[0]]]
    if mode == _BEST:
        passes.maximise(rules, lengths, chart)
    elif mode != _PLAIN:
        for table in range(TABLES):
            for i in range(program.bounds[table], _reach(program, table, lengths[0])):
                set_number(chart, np.int64(program.leaves[i, SLOT]))
        passes.inside(rules, lengths, chart, mode == _SOFT)
    for lane in range(LANES):
        goal = program.goals[lengths[lane]]
        if mode == _EXTENDED:
            log = np.log(chart[DIGITS, goal, lane])
            chart[LOG, goal, lane] = chart[POWER, goal, lane] * math.log(2) + log
        for table in range(TABLES):
            if work.spoilt[table, lane]:
                chart[LOG, goal, lane] = np.nan
    return mode


@routine
def _read_slopes(
    program: Program, directions: Tables, row: int, length: int, chart: ndarray, lane: int
) -> None:
    for table in range(TABLES):
        array = directions.arrays[table]
        leaves = program.leaves[program.bounds[table] : _reach(program, table, length)]
        for i in range(len(leaves) if len(array) else 0):
            slot = np.uint32(leaves[i, SLOT])
            if chart[MASS, slot, lane] != 0.0:  # A part that is never used may hold anything.
                owner = directions.owners[table, row]
                chart[SLOPE, slot, lane] = array[owner, np.uint32(leaves[i, CELL])]


@routine
def _write(
    program: Program, out: Tables, row: int, length: int, plane: ndarray, lane: int, factor: float
) -> None:
    for table in range(TABLES):
        array = out.arrays[table]
        leaves = program.leaves[program.bounds[table] : _reach(program, table, length)]
        owner = out.owners[table, row]
        for i in range(len(leaves) if len(array) else 0):
            cell, slot = np.uint32(leaves[i, CELL]), np.uint32(leaves[i, SLOT])
            array[owner, cell] += factor * plane[slot, lane]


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
) -> None:
    """Write log Z to ``totals`` for the rows in ``order``, which runs from long to short.

    At ``depth`` 1, also add the gradient of weights * log Z to ``out``. At depth 2, add that of
    weights * log Z + sum(directions * marginals).
    """
    chart, mode = work.chart, np.int64(_SOFT if soft else _PLAIN)
    for first in range(0, len(order), LANES):
        rows = _group(order, first)
        lengths, used = _four(all_lengths, rows), min(LANES, len(order) - first)
        goals, rules = _four(program.goals, lengths), program.rules[: program.stops[lengths[0]]]
        mode = _upward(program, scores, rows, lengths, work, first == 0, mode)
        for lane in range(used):
            totals[rows[lane]] = chart[LOG, goals[lane], lane]
        if depth == 0:
            continue
        _fill(chart, MASS, 0.0)
        for lane in range(used):
            chart[MASS, goals[lane], lane] = totals[rows[lane]] != -np.inf
        quick = program.quick if mode == _PLAIN else NONE
        pairs = len((out if depth == 1 else directions).arrays[1]) > 0
        if quick == CHAIN:
            chain.outside(program, lengths[0], chart, pairs, len(scores.arrays[1]) == 1)
        elif quick == ELIMINATION:
            elimination.outside(program, chart)
        else:
            passes.outside(rules, lengths, chart, mode == _PLAIN)
        if depth == 2:
            _fill(chart, SLOPE, 0.0)
            _fill(chart, CHANGE, 0.0)
            for lane in range(used):
                _read_slopes(program, directions, rows[lane], lengths[lane], chart, lane)
                if totals[rows[lane]] != -np.inf:
                    chart[CHANGE, goals[lane], lane] = weights[rows[lane]]
            if quick == CHAIN:
                chain.changes(program, lengths[0], chart, pairs, len(scores.arrays[1]) == 1)
            elif quick == ELIMINATION:
                elimination.changes(program, chart)
            else:
                passes.slopes(rules, lengths, chart, mode == _PLAIN)
                passes.changes(rules, lengths, chart, mode == _PLAIN, soft)
        for lane in range(used):
            row = rows[lane]
            factor = np.nan if np.isnan(totals[row]) else weights[row] if depth == 1 else 1.0
            if totals[row] != -np.inf:
                plane = chart[MASS if depth == 1 else CHANGE]
                _write(program, out, row, lengths[lane], plane, lane, factor)


@bare_kernel
def weigh(counts: tuple[ndarray, ...], weights: ndarray, out: Tables) -> None:
    """Add each row's ``counts``, times its weight, to its place in ``out``."""
    for table in range(TABLES):
        source, target = counts[table], out.arrays[table]
        for row in range(len(source)):
            owner, weight = out.owners[table, row], weights[row]
            for cell in range(source.shape[1]):
                target[owner, cell] += weight * source[row, cell]


@inline
def _best_term(chart: ndarray, rule: tuple[int, ...], lane: int) -> int:
    _, _, left, left_step, right, right_step, count = rule
    chosen, best = 0, -np.inf
    for i in range(count):
        score = chart[LOG, left + i * left_step, lane] + chart[LOG, right + i * right_step, lane]
        if score > best:
            chosen, best = i, score
    return chosen


@inline
def _random_term(
    chart: ndarray, rule: tuple[int, ...], lane: int, uniform: float, quick: bool
) -> int:
    target, _, left, left_step, right, right_step, count = rule
    chosen, shift = 0, spread(0.0) if quick else load(chart, SHIFT, target)
    for i in range(count):
        term = passes.term(chart, quick, left + i * left_step, right + i * right_step, shift)
        share = pick(term, lane) * chart[SCALE, target, lane]
        if share > 0.0:
            chosen, uniform = i, uniform - share
            if uniform < 0.0:
                break
    return chosen


@bare_kernel
def decode(
    program: Program,
    scores: Tables,
    all_lengths: ndarray,
    order: ndarray,
    work: Workspace,
    totals: ndarray,
    seed: int,
    stack: ndarray,
    options: int,
    choices: ndarray,
) -> None:
    """Draw structures or, given a negative ``seed``, find the best.

    The first table is read as lines of ``options`` cells. ``choices [S, B, lines]`` gets the cell
    used in each line that has one, and ``totals`` gets log Z or the best score.
    """
    random, mode = seed >= 0, np.int64(_PLAIN if seed >= 0 else _BEST)
    for first in range(0, len(order), LANES):
        rows = _group(order, first)
        lengths = _four(all_lengths, rows)
        rules = program.rules[: program.stops[lengths[0]]]
        mode = _upward(program, scores, rows, lengths, work, first == 0, mode)
        for lane in range(min(LANES, len(order) - first)):
            row, goal = rows[lane], program.goals[lengths[lane]]
            totals[row] = work.chart[LOG, goal, lane]
            for draw in range(len(choices) if totals[row] > -np.inf else 0):
                state = draws.start(seed, draw * len(totals) + row)
                stack[0], height = goal, 1
                while height:
                    height -= 1
                    origin = program.origins[stack[height]]
                    if origin < -1:
                        line, option = divmod(-2 - origin, options)
                        choices[draw, row, line] = option
                    if origin < 0:
                        continue
                    rule, i = passes.fields(rules, origin), 0
                    _, weight, left, left_step, right, right_step, count = rule
                    if count > 1 and random:
                        state, uniform = draws.uniform(state)
                        i = _random_term(work.chart, rule, lane, uniform, mode == _PLAIN)
                    elif count > 1:
                        i = _best_term(work.chart, rule, lane)
                    for slot in weight, left + i * left_step, right + i * right_step:
                        stack[height] = slot
                        height += 1
