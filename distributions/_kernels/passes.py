"""Passes over a program's chart, ``[planes, slots, LANES]``, for four rows at once.

A slot's number is DIGITS * 2 ** POWER, with digits near 1 and a whole float64 for the power. That
has the range of log space, but a sum of products needs no exp or log. Zero is (0, -inf).

The inside pass makes each rule a distribution over its terms, their *shares*. Marginals, their
derivatives and samples all follow from the shares. In a *soft* pass, a rule's log-value is the mean
of its terms' under those shares, not their log-sum-exp: the relaxation of Corro and Titov (2019).
"""

import math
from typing import Any

import numpy as np
from numpy import ndarray

from . import program as field
from .jit import inline, routine
from .lanes import all_above, exponent, if_above, load, nearest, spread, store, two_to

(
    LOG,  # a leaf's score; in a soft or max pass, any slot's log-value
    DIGITS,
    POWER,
    SHIFT,  # the power of two that was taken out of a rule's terms
    SCALE,  # what then turns those terms into shares
    ALIGNED,  # a number over 2 ** COMMON of its run, for MATRIX rules; or see `plain`
    COMMON,  # kept at the run's first slot
    MASS,  # d log Z / d log-value: how often a structure uses the slot
    SLOPE,  # the derivative of the log-value along a direction in the scores
    CHANGE,  # and that of MASS
    MEAN,  # a soft rule's log-value before its weight
) = range(11)
PLANES = 11

# Planes of `marks`: whether the run that starts at a slot is aligned, and its rule used that.
READY, QUICK = range(2)

LOWEST = float(np.finfo(np.float64).min)
_SAFE = 1e-200  # Beside a sum above this, terms that underflowed are nothing.
_LN2_HIGH = math.floor(math.log(2) * 2**32) / 2**32
_LN2_LOW = 1.9082149292705877e-10  # ln 2 - _LN2_HIGH
_SERIES = tuple(1 / math.factorial(n) for n in range(12, -1, -1))


@inline
def maximum(a: Any, b: Any) -> Any:
    return if_above(a, b, a, b)


@inline
def _add(chart: ndarray, plane: int, slot: int, amount: Any) -> None:
    store(chart, plane, slot, load(chart, plane, slot) + amount)


@inline
def _both(chart: ndarray, plane: int, left: int, right: int) -> Any:
    return load(chart, plane, left) + load(chart, plane, right)


@inline
def fields(rules: ndarray, index: int) -> tuple[int, int, int, int, int, int, int]:
    """A rule's target, weight, left, left step, right, right step and count."""
    rule = rules[index]
    return (
        np.int64(rule[field.TARGET]),
        np.int64(rule[field.WEIGHT]),
        np.int64(rule[field.LEFT]),
        np.int64(rule[field.LEFT_STEP]),
        np.int64(rule[field.RIGHT]),
        np.int64(rule[field.RIGHT_STEP]),
        np.int64(rule[field.COUNT]),
    )  # type: ignore[return-value]


@inline
def set_target(chart: ndarray, plane: int, rules: ndarray, index: int, value: Any) -> None:
    store(chart, plane, rules[index, field.TARGET], value)
    store(chart, plane, rules[index, field.TWIN], value)


@inline
def _received(chart: ndarray, plane: int, rules: ndarray, index: int) -> Any:
    return _both(chart, plane, rules[index, field.TARGET], rules[index, field.TWIN])


@inline
def idle(rules: ndarray, index: int, lengths: tuple[int, ...]) -> bool:
    """Whether rows of these lengths, longest first, can do without a rule."""
    if rules[index, field.KIND] == field.FINAL:
        return rules[index, field.SHORTEST] not in lengths
    return rules[index, field.SHORTEST] > lengths[0]


@inline
def exp(x: Any) -> tuple[Any, Any]:
    """The digits and power of exp(x)."""
    power = nearest(x * (1 / math.log(2)))
    rest = x - power * _LN2_HIGH - power * _LN2_LOW
    rest = maximum(if_above(rest, 0.5, 0.5, rest), spread(-0.5))  # Huge scores leave only noise.
    digits = spread(0.0)
    for coefficient in _SERIES:
        digits = digits * rest + coefficient
    return if_above(power, -np.inf, digits, 0.0), power


@inline
def exponentiate(chart: ndarray, slot: int) -> None:
    """Set a slot's number from its LOG."""
    digits, power = exp(load(chart, LOG, slot))
    store(chart, DIGITS, slot, digits)
    store(chart, POWER, slot, power)


@inline
def term(chart: ndarray, quick: bool, left: int, right: int, shift: Any) -> Any:
    """left * right / 2 ** shift."""
    if quick:
        return load(chart, ALIGNED, left) * load(chart, ALIGNED, right)
    digits = load(chart, DIGITS, left) * load(chart, DIGITS, right)
    return digits * two_to(_both(chart, POWER, left, right) - shift)


@routine
def _align(chart: ndarray, marks: ndarray, first: int, count: int) -> None:
    common = spread(LOWEST)
    for slot in range(first, first + count):
        common = maximum(load(chart, POWER, slot), common)
    for slot in range(first, first + count):
        aligned = load(chart, DIGITS, slot) * two_to(load(chart, POWER, slot) - common)
        store(chart, ALIGNED, slot, aligned)
    store(chart, COMMON, first, common)
    marks[READY, first] = True


@inline
def dot(chart: ndarray, left: int, right: int, count: int) -> Any:
    even, odd = spread(0.0), spread(0.0)  # Two sums, so that neither waits for the other.
    for i in range(0, count - 1, 2):
        even += load(chart, ALIGNED, left + i) * load(chart, ALIGNED, right + i)
        odd += load(chart, ALIGNED, left + i + 1) * load(chart, ALIGNED, right + i + 1)
    if count % 2:
        even += load(chart, ALIGNED, left + count - 1) * load(chart, ALIGNED, right + count - 1)
    return even + odd


@routine
def _soften(rules: ndarray, index: int, chart: ndarray, quick: bool) -> None:
    target, weight, left, left_step, right, right_step, count = fields(rules, index)
    shift, scale, mean = load(chart, SHIFT, target), load(chart, SCALE, target), spread(0.0)
    for _ in range(count):
        share = scale * term(chart, quick, left, right, shift)
        mean += if_above(share, 0.0, share * _both(chart, LOG, left, right), 0.0)
        left, right = left + left_step, right + right_step
    store(chart, MEAN, target, mean)
    set_target(
        chart, LOG, rules, index, if_above(scale, 0.0, mean + load(chart, LOG, weight), -np.inf)
    )
    exponentiate(chart, target)
    for plane in DIGITS, POWER:
        set_target(chart, plane, rules, index, load(chart, plane, target))


@routine
def inside(
    rules: ndarray, lengths: tuple[int, ...], chart: ndarray, marks: ndarray, soft: bool
) -> None:
    """Fill each target's number, SHIFT and SCALE."""
    for index in range(len(rules)):
        if idle(rules, index, lengths):
            continue
        target, weight, left, left_step, right, right_step, count = fields(rules, index)
        kind, quick, shift, total = rules[index, field.KIND], False, spread(0.0), spread(0.0)
        if kind == field.INVERSE:
            digits, power = load(chart, DIGITS, left), load(chart, POWER, left)
            store(chart, DIGITS, target, if_above(digits, 0.0, 1.0 / digits, 0.0))
            store(chart, POWER, target, if_above(digits, 0.0, 0.0 - power, -np.inf))
            continue
        if kind == field.MATRIX:
            if not marks[READY, left]:
                _align(chart, marks, left, count)
            if not marks[READY, right]:
                _align(chart, marks, right, count)
            shift, total = _both(chart, COMMON, left, right), dot(chart, left, right, count)
            quick = all_above(if_above(shift, LOWEST, total, 1.0), _SAFE)  # Or a run is all 0.
        if count == 1 and not quick:
            shift = _both(chart, POWER, left, right)
            total = load(chart, DIGITS, left) * load(chart, DIGITS, right)
        elif not quick:
            shift, total = spread(-np.inf), spread(0.0)
            for i in range(count):
                power = _both(chart, POWER, left + i * left_step, right + i * right_step)
                shift = maximum(power, shift)
            for i in range(count):
                total += term(chart, False, left + i * left_step, right + i * right_step, shift)
        marks[READY, target], marks[QUICK, target] = False, quick
        store(chart, SHIFT, target, shift)
        store(chart, SCALE, target, if_above(total, 0.0, 1.0 / total, 0.0))
        if soft:
            _soften(rules, index, chart, quick)
            continue
        total *= load(chart, DIGITS, weight)
        power = exponent(total)
        set_target(chart, DIGITS, rules, index, total * two_to(0.0 - power))
        power += shift + load(chart, POWER, weight)
        set_target(chart, POWER, rules, index, if_above(total, 0.0, power, -np.inf))


# Each of the next three passes calls its inner loop twice, so that the loop is compiled once for
# aligned runs, with nothing to test and steps of 1, and once for the rest. Unless `to_right`, the
# right runs of quick rules are leaves that have no SLOPE and whose MASS nobody wants.


@inline
def _hand_down(
    chart: ndarray, rule: tuple[int, ...], mass: Any, quick: bool, to_right: bool
) -> None:
    target, _, left, left_step, right, right_step, count = rule
    shift, mass = load(chart, SHIFT, target), mass * load(chart, SCALE, target)
    for _ in range(count):
        part = mass * term(chart, quick, left, right, shift)
        _add(chart, MASS, left, part)
        if to_right:
            _add(chart, MASS, right, part)
        left, right = (left + 1, right + 1) if quick else (left + left_step, right + right_step)


@routine
def outside(
    rules: ndarray, lengths: tuple[int, ...], chart: ndarray, marks: ndarray, to_right: bool
) -> None:
    """Hand MASS down from the goals, by shares."""
    for index in range(len(rules) - 1, -1, -1):
        if idle(rules, index, lengths):
            continue
        rule, mass = fields(rules, index), _received(chart, MASS, rules, index)
        target, weight, left = rule[:3]
        if rules[index, field.KIND] == field.INVERSE:
            _add(chart, MASS, left, 0.0 - mass)
            continue
        _add(chart, MASS, weight, mass)
        if marks[QUICK, target]:
            _hand_down(chart, rule, mass, True, to_right)
        else:
            _hand_down(chart, rule, mass, False, True)


@inline
def _slope(chart: ndarray, left: int, right: int, to_right: bool) -> Any:
    return _both(chart, SLOPE, left, right) if to_right else load(chart, SLOPE, left)


@inline
def _mean_slope(chart: ndarray, rule: tuple[int, ...], quick: bool, to_right: bool) -> Any:
    target, _, left, left_step, right, right_step, count = rule
    shift, total = load(chart, SHIFT, target), spread(0.0)
    for _ in range(count):
        total += term(chart, quick, left, right, shift) * _slope(chart, left, right, to_right)
        left, right = (left + 1, right + 1) if quick else (left + left_step, right + right_step)
    return total * load(chart, SCALE, target)


@routine
def slopes(
    rules: ndarray, lengths: tuple[int, ...], chart: ndarray, marks: ndarray, to_right: bool
) -> None:
    """Carry SLOPE up from the leaves."""
    for index in range(len(rules)):
        if idle(rules, index, lengths):
            continue
        rule = fields(rules, index)
        target, weight, left = rule[:3]
        if rules[index, field.KIND] == field.INVERSE:
            slope = 0.0 - load(chart, SLOPE, left)
        elif marks[QUICK, target]:
            slope = _mean_slope(chart, rule, True, to_right)
        else:
            slope = _mean_slope(chart, rule, False, True)
        set_target(chart, SLOPE, rules, index, slope + load(chart, SLOPE, weight))


@inline
def _hand_down_change(
    chart: ndarray,
    rule: tuple[int, ...],
    mass: Any,
    change: Any,
    quick: bool,
    to_right: bool,
    soft: bool,
) -> None:
    target, weight, left, left_step, right, right_step, count = rule
    shift, scale = load(chart, SHIFT, target), load(chart, SCALE, target)
    base = change - mass * (load(chart, SLOPE, target) - load(chart, SLOPE, weight))
    for _ in range(count):
        share = scale * term(chart, quick, left, right, shift)
        rate = base + mass * _slope(chart, left, right, to_right)
        if soft:
            gap = _both(chart, LOG, left, right) - load(chart, MEAN, target)
            rate += if_above(share, 0.0, change * gap, 0.0)
        _add(chart, CHANGE, left, share * rate)
        _add(chart, CHANGE, right, share * rate)
        left, right = (left + 1, right + 1) if quick else (left + left_step, right + right_step)


@routine
def changes(
    rules: ndarray,
    lengths: tuple[int, ...],
    chart: ndarray,
    marks: ndarray,
    to_right: bool,
    soft: bool,
) -> None:
    """Hand CHANGE down. At the leaves it is the gradient of sum(MASS * SLOPE) by the scores."""
    for index in range(len(rules) - 1, -1, -1):
        if idle(rules, index, lengths):
            continue
        rule = fields(rules, index)
        target, weight, left = rule[:3]
        change, mass = _received(chart, CHANGE, rules, index), _received(chart, MASS, rules, index)
        if rules[index, field.KIND] == field.INVERSE:
            _add(chart, CHANGE, left, 0.0 - change)
            continue
        _add(chart, CHANGE, weight, change)
        if marks[QUICK, target] and not soft:
            _hand_down_change(chart, rule, mass, change, True, to_right, False)
        else:
            _hand_down_change(chart, rule, mass, change, marks[QUICK, target], True, soft)


@routine
def maximise(rules: ndarray, lengths: tuple[int, ...], chart: ndarray) -> None:
    """Fill each target's LOG with the score of its best derivation."""
    for index in range(len(rules)):
        if idle(rules, index, lengths):
            continue
        _, weight, left, left_step, right, right_step, count = fields(rules, index)
        best = spread(-np.inf)
        for _ in range(count):
            best = maximum(_both(chart, LOG, left, right), best)
            left, right = left + left_step, right + right_step
        set_target(chart, LOG, rules, index, best + load(chart, LOG, weight))
