"""An inside pass in plain float64, which is quicker for trees and says when it cannot be trusted.

The program has one table, whose leaves fall into groups: a structure over n tokens uses one leaf
from each of groups 0 to n - 1, and n - 1 from group N if there is one.
Dividing each group by its largest leaf thus changes no probability. Then no leaf is above 1, so
whatever underflows in a slot changes Z by at most 1e-300 times the number of structures. If Z is
far above that, the result stands. If not, the caller runs ``passes.inside`` instead.
"""

import numpy as np
from numpy import ndarray

from . import program as field
from .chart import LOG, LOWEST, PLAIN, ROOM, SCALE, TOP, maximum, plain_exp, reciprocal
from .jit import routine
from .lanes import load, spread, store
from .passes import IS_PLAIN, dot, fields, idle, set_target
from .program import Program


@routine
def _read(leaves: ndarray, width: int, chart: ndarray) -> None:
    for group in range(width + 1):
        store(chart, TOP, group, spread(LOWEST))
    for i in range(len(leaves)):
        slot, group = leaves[i, field.SLOT], leaves[i, field.GROUP]
        store(chart, TOP, group, maximum(load(chart, LOG, slot), load(chart, TOP, group)))
    for i in range(len(leaves)):
        slot, group = leaves[i, field.SLOT], leaves[i, field.GROUP]
        store(chart, PLAIN, slot, plain_exp(load(chart, LOG, slot) - load(chart, TOP, group)))
    store(chart, PLAIN, field.ONE, spread(1.0))


@routine
def inside(
    program: Program,
    leaves: ndarray,
    rows: tuple[int, ...],
    lengths: tuple[int, ...],
    chart: ndarray,
    marks: ndarray,
    totals: ndarray,
) -> bool:
    """Fill each target's PLAIN and SCALE, and the rows' totals. Return whether they stand."""
    width, rules = len(program.goals) - 1, program.rules
    if not program.growth * lengths[0] < ROOM:
        return False  # The sums could overflow.
    _read(leaves, width, chart)
    for index in range(program.stops[lengths[0]]):
        if not idle(rules, index, lengths):
            rule = fields(rules, index)
            total, marks[IS_PLAIN, rule[0]] = dot(chart, rule), True
            store(chart, SCALE, rule[0], reciprocal(total))
            set_target(chart, PLAIN, rules, index, total * load(chart, PLAIN, rule[1]))
    for lane, n in enumerate(lengths):
        total = np.log(chart[PLAIN, program.goals[n], lane])
        if not program.growth * n - ROOM < total < ROOM:
            return False
        for group in range(n):
            total += chart[TOP, group, lane]
        if program.inner and n > 1:
            total += (n - 1) * chart[TOP, width, lane]
        totals[rows[lane]] = total
    return True
