"""The entry point for best structures and samples: a walk down from each row's goal."""

import numpy as np
from numpy import ndarray

from . import draws, passes
from .chart import LOG, SCALE, SHIFT
from .jit import bare_kernel, inline
from .lanes import LANES, load, pick, spread
from .program import Program
from .rows import BEST, QUICK, Tables, four, group, upward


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
    chart: ndarray, marks: ndarray, rule: tuple[int, ...], lane: int, uniform: float
) -> int:
    target, _, left, left_step, right, right_step, count = rule
    quick = marks[passes.IS_PLAIN, target]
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
    chart: ndarray,
    marks: ndarray,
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
    random, mode = seed >= 0, np.int64(QUICK if seed >= 0 else BEST)
    for first in range(0, len(order), LANES):
        rows = group(order, first)
        lengths = four(all_lengths, rows)
        rules = program.rules[: program.stops[lengths[0]]]
        mode = upward(program, scores, rows, lengths, chart, marks, totals, first == 0, mode)
        for lane in range(min(LANES, len(order) - first)):
            row, goal = rows[lane], program.goals[lengths[lane]]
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
                        i = _random_term(chart, marks, rule, lane, uniform)
                    elif count > 1:
                        i = _best_term(chart, rule, lane)
                    for slot in weight, left + i * left_step, right + i * right_step:
                        stack[height] = slot
                        height += 1
