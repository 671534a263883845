"""Finds the order of rules that were written in any."""

import numpy as np
from numpy import ndarray

from .jit import kernel
from .passes import fields
from .program import ONE

GIVEN, UNDEFINED = -1, -2  # the origins of slots without a rule


@kernel
def visit(
    rules: ndarray,
    origins: ndarray,
    goals: ndarray,
    needs: ndarray,
    levels: ndarray,
    read: ndarray,
    known: ndarray,
) -> ndarray:
    """Search down from each goal but the first, and fill the zeros of a ``Schedule``.

    ``known`` holds the stride, length and level of the last run that was searched from each slot.
    Runs that share a start are then searched once, so the time grows with rules and not terms.
    """
    stack = np.empty((len(rules) + 2, 4), np.int32)  # a slot, its operand, a place in it, a level
    for turn in range(1, len(goals)):
        slot, height = goals[turn], 0
        while True:
            if origins[slot] == GIVEN and not needs[slot]:
                needs[slot] = turn
            elif needs[slot] <= 0:  # It is -1 while the slot is on the stack.
                stack[height, 0], stack[height, 1], stack[height, 2] = slot, 0, -1
                height += 1
                if origins[slot] == UNDEFINED or needs[slot]:
                    return stack[:height, 0].copy()
                needs[slot] = -1
            if not height:
                break
            own, side, i, level = stack[height - 1]
            _, first, left, left_step, right, right_step, terms = fields(rules, origins[own])
            slot, step, count = np.int64(ONE), 0, 1
            if side:
                first, step = (left, left_step) if side == 1 else (right, right_step)
                count = terms if step else 1
                first, step = min(first, first + step * (count - 1)), abs(step)
            if i < 0:
                resumed = known[first, 0] == step and known[first, 1] <= count
                i, level = known[first, 1] * resumed, known[first, 2] * resumed
            while i < count and needs[first + i * step] > 0:
                read[first + i * step], level = True, max(level, levels[first + i * step])
                i += 1
            if i < count:
                slot, stack[height - 1, 2], stack[height - 1, 3] = first + i * step, i, level
                continue
            if step:
                known[first, 0], known[first, 1], known[first, 2] = step, count, level
            levels[own] = max(levels[own], level)
            stack[height - 1, 1], stack[height - 1, 2] = side + 1, -1
            if side == 2:
                levels[own] += not (left == right == ONE and terms == 1)
                needs[own], height = turn, height - 1
    return stack[:0, 0].copy()
