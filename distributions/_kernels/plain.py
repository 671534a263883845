"""An inside pass in plain float64, which is quicker for trees and says when it cannot be trusted.

The program has one table, and its runs have steps of 1. Its leaves fall into groups: a structure
over n tokens uses one leaf from each of groups 0 to n - 1, and n - 1 leaves from group N if there
is one. Dividing each group by its largest leaf thus changes no probability. Then no leaf is above 1, so whatever
underflows in a slot changes Z by at most 1e-300 times the number of structures. If Z is far above
that, the result stands. If not, the caller runs ``passes.inside`` instead.
"""

import numpy as np
from numpy import ndarray

from . import program as field
from .jit import routine
from .lanes import if_above, load, spread, store, two_to
from .passes import (
    ALIGNED,
    COMMON,
    LOG,
    LOWEST,
    QUICK,
    SCALE,
    dot,
    exp,
    fields,
    idle,
    maximum,
    set_target,
)
from .program import Program

_TINY = 1e-300
ROOM = 640.0  # exp(-640) is 1e22 times _TINY.


@routine
def _read(leaves: ndarray, width: int, chart: ndarray) -> None:
    for group in range(width + 1):
        store(chart, COMMON, group, spread(LOWEST))
    for i in range(len(leaves)):
        slot, group = leaves[i, field.SLOT], leaves[i, field.GROUP]
        store(chart, COMMON, group, maximum(load(chart, LOG, slot), load(chart, COMMON, group)))
    for i in range(len(leaves)):
        slot, group = leaves[i, field.SLOT], leaves[i, field.GROUP]
        digits, power = exp(load(chart, LOG, slot) - load(chart, COMMON, group))
        store(chart, ALIGNED, slot, digits * two_to(power))
    store(chart, ALIGNED, field.ONE, spread(1.0))


@routine
def inside(
    program: Program, leaves: ndarray, lengths: tuple[int, ...], chart: ndarray, marks: ndarray
) -> bool:
    """Fill each target's ALIGNED and SCALE, and each goal's LOG. Return whether they stand."""
    width, rules = len(program.goals) - 1, program.rules
    _read(leaves, width, chart)
    for index in range(program.stops[lengths[0]]):
        if idle(rules, index, lengths):
            continue
        target, weight, left, _, right, _, count = fields(rules, index)
        if rules[index, field.KIND] == field.INVERSE:
            store(chart, ALIGNED, target, 1.0 / load(chart, ALIGNED, left))
            continue
        total = dot(chart, left, right, count)
        store(chart, SCALE, target, if_above(total, _TINY, 1.0 / total, 0.0))
        set_target(chart, ALIGNED, rules, index, total * load(chart, ALIGNED, weight))
        marks[QUICK, target] = True
    for lane, n in enumerate(lengths):
        total = np.log(chart[ALIGNED, program.goals[n], lane])
        if not program.growth * n - ROOM < total < ROOM:
            return False
        for group in range(n):
            total += chart[COMMON, group, lane]
        if program.inner and n > 1:
            total += (n - 1) * chart[COMMON, width, lane]
        chart[LOG, program.goals[n], lane] = total
    return True
