"""An inside pass in plain float64, which is quicker for trees and says when it cannot be trusted.

The program has one table, and its runs have steps of 1. Its leaves fall into groups: a structure
over n tokens uses one leaf from each of groups 0 to n - 1, and n - 1 from group N if there is one.
Dividing each group by its largest leaf thus changes no probability. Then no leaf is above 1, so
whatever underflows in a slot changes Z by at most 1e-300 times the number of structures. If Z is
far above that, the result stands. If not, the caller runs ``passes.inside`` instead.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from . import program as field
from .chart import LOG, LOWEST, PLAIN, ROOM, SCALE, TOP, maximum, reciprocal, set_plain
from .jit import inline, routine
from .lanes import load, spread, store
from .passes import fields, idle, set_target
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
        set_plain(chart, slot, load(chart, TOP, group))
    store(chart, PLAIN, field.ONE, spread(1.0))


@inline
def _dot(chart: ndarray, left: int, right: int, count: int) -> Any:
    total = spread(0.0)
    for i in range(count):
        total += load(chart, PLAIN, left + i) * load(chart, PLAIN, right + i)
    return total


@routine
def inside(program: Program, leaves: ndarray, lengths: tuple[int, ...], chart: ndarray) -> bool:
    """Fill each target's PLAIN and SCALE, and each goal's LOG. Return whether they stand."""
    width, rules = len(program.goals) - 1, program.rules
    if not program.growth * lengths[0] < ROOM:
        return False  # The sums could overflow.
    _read(leaves, width, chart)
    for index in range(program.stops[lengths[0]]):
        if idle(rules, index, lengths):
            continue
        target, weight, left, _, right, _, count = fields(rules, index)
        total = _dot(chart, left, right, count)
        store(chart, SCALE, target, reciprocal(total))
        set_target(chart, PLAIN, rules, index, total * load(chart, PLAIN, weight))
    for lane, n in enumerate(lengths):
        total = np.log(chart[PLAIN, program.goals[n], lane])
        if not program.growth * n - ROOM < total < ROOM:
            return False
        for group in range(n):
            total += chart[TOP, group, lane]
        if program.inner and n > 1:
            total += (n - 1) * chart[TOP, width, lane]
        chart[LOG, program.goals[n], lane] = total
    return True
