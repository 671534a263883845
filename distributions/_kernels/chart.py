"""A chart, ``[PLANES, slots, LANES]``, and arithmetic on its numbers.

A slot's number is DIGITS * 2 ** POWER, with digits near 1 and a whole float64 for the power. That
has the range of log space, but a sum of products needs no exp or log. Zero is (0, -inf). Trees and
matrix products try plain floats first.
"""

import math
from typing import Any

import numpy as np
from numpy import ndarray

from .jit import inline, routine
from .lanes import if_above, load, nearest, spread, store, two_to

(
    LOG,  # a leaf's score, and in a soft or max pass any slot's log-value
    DIGITS,
    POWER,
    SHIFT,  # the power of two that was taken out of a rule's terms
    SCALE,  # what then turns those terms into shares
    PLAIN,  # the number as an ordinary float, rescaled
    TOP,  # the score or the power that was taken out of a group or a run, to rescale it
    MASS,  # d log Z / d log-value: how often a structure uses the slot
    TANGENT,  # the derivative of the log-value along a direction in the scores
    CHANGE,  # and that of MASS
    MEAN,  # a soft rule's log-value before its weight
) = range(11)
PLANES = 11

LOWEST = float(np.finfo(np.float64).min)
_TINY = 1e-300
ROOM = 640.0  # exp(-ROOM) is 1e22 times _TINY.
_LN2_HIGH = math.floor(math.log(2) * 2**32) / 2**32
_LN2_LOW = 1.9082149292705877e-10  # ln 2 - _LN2_HIGH
_SERIES = tuple(1 / math.factorial(n) for n in range(13))


@inline
def maximum(a: Any, b: Any) -> Any:
    return if_above(a, b, a, b)


@inline
def reciprocal(x: Any) -> Any:
    """1 / x, or 0 where x is too near underflow to matter."""
    return if_above(x, _TINY, 1.0 / x, 0.0)


@inline
def add(chart: ndarray, plane: int, slot: int, amount: Any) -> None:
    store(chart, plane, slot, load(chart, plane, slot) + amount)


@routine
def fill(chart: ndarray, plane: int, count: int) -> None:
    for slot in range(count):
        store(chart, plane, slot, spread(0.0))


@inline
def exp(x: Any) -> tuple[Any, Any]:
    """The digits and power of exp(x)."""
    power = nearest(x * (1 / math.log(2)))
    rest = x - power * _LN2_HIGH - power * _LN2_LOW
    rest = maximum(if_above(rest, 0.5, 0.5, rest), spread(-0.5))  # Huge scores leave only noise.
    c, square = _SERIES, rest * rest  # Estrin's scheme keeps the chain of dependent steps short.
    low = (c[0] + c[1] * rest) + (c[2] + c[3] * rest) * square
    middle = (c[4] + c[5] * rest) + (c[6] + c[7] * rest) * square
    high, fourth = (c[8] + c[9] * rest) + (c[10] + c[11] * rest) * square, square * square
    digits = (low + middle * fourth) + (high + c[12] * fourth) * (fourth * fourth)
    return if_above(power, -np.inf, digits, 0.0), power


@inline
def set_number(chart: ndarray, slot: int) -> None:
    """Set a slot's DIGITS and POWER from its LOG."""
    digits, power = exp(load(chart, LOG, slot))
    store(chart, DIGITS, slot, digits)
    store(chart, POWER, slot, power)


@inline
def plain_exp(x: Any) -> Any:
    digits, power = exp(x)
    return digits * two_to(power)
