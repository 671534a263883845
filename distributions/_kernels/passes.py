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
    ALIGNED,  # a number over 2 ** COMMON of its run, for MATRIX rules
    COMMON,  # kept at the run's first slot
    MASS,  # d log Z / d log-value: how often a structure uses the slot
    SLOPE,  # the derivative of the log-value along a direction in the scores
    CHANGE,  # and that of MASS
    MEAN,  # a soft rule's log-value before its weight
) = range(11)
PLANES = 11

# Planes of `marks`: whether the run that starts at a slot is aligned, and its rule used that.
READY, QUICK = range(2)

_LOWEST = float(np.finfo(np.float64).min)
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
def _idle(rules: ndarray, index: int, lengths: tuple[int, ...]) -> bool:
    only = rules[index, field.ONLY]
    return only > 0 and only not in lengths


@inline
def exponentiate(chart: ndarray, slot: int) -> None:
    """Set a slot's number from its LOG."""
    x = load(chart, LOG, slot)
    power = nearest(x * (1 / math.log(2)))
    rest = x - power * _LN2_HIGH - power * _LN2_LOW
    rest = maximum(if_above(rest, 0.5, 0.5, rest), spread(-0.5))  # Huge scores leave only noise.
    digits = spread(0.0)
    for coefficient in _SERIES:
        digits = digits * rest + coefficient
    store(chart, DIGITS, slot, if_above(power, -np.inf, digits, 0.0))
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
    common = spread(_LOWEST)
    for slot in range(first, first + count):
        common = maximum(load(chart, POWER, slot), common)
    for slot in range(first, first + count):
        aligned = load(chart, DIGITS, slot) * two_to(load(chart, POWER, slot) - common)
        store(chart, ALIGNED, slot, aligned)
    store(chart, COMMON, first, common)
    marks[READY, first] = True


@inline
def _dot(chart: ndarray, left: int, right: int, count: int) -> Any:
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
    store(chart, LOG, target, if_above(scale, 0.0, mean + load(chart, LOG, weight), -np.inf))
    exponentiate(chart, target)


@routine
def inside(
    rules: ndarray, lengths: tuple[int, ...], chart: ndarray, marks: ndarray, soft: bool
) -> None:
    """Fill each target's number, SHIFT and SCALE."""
    for index in range(len(rules)):
        if _idle(rules, index, lengths):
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
            shift, total = _both(chart, COMMON, left, right), _dot(chart, left, right, count)
            quick = all_above(total, _SAFE)
        if not quick:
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
        store(chart, DIGITS, target, total * two_to(0.0 - power))
        power += shift + load(chart, POWER, weight)
        store(chart, POWER, target, if_above(total, 0.0, power, -np.inf))


@inline
def _hand_down(chart: ndarray, quick: bool, rule: tuple[int, ...], steps: tuple[int, int]) -> None:
    target, _, left, _, right, _, count = rule
    shift, mass = load(chart, SHIFT, target), load(chart, MASS, target) * load(chart, SCALE, target)
    for _ in range(count):
        part = mass * term(chart, quick, left, right, shift)
        _add(chart, MASS, left, part)
        _add(chart, MASS, right, part)
        left, right = left + steps[0], right + steps[1]


@routine
def outside(rules: ndarray, lengths: tuple[int, ...], chart: ndarray, marks: ndarray) -> None:
    """Hand MASS down from the goals, by shares."""
    for index in range(len(rules) - 1, -1, -1):
        if _idle(rules, index, lengths):
            continue
        rule = fields(rules, index)
        target, weight, left, left_step, _, right_step, _ = rule
        if rules[index, field.KIND] == field.INVERSE:
            _add(chart, MASS, left, 0.0 - load(chart, MASS, target))
            continue
        _add(chart, MASS, weight, load(chart, MASS, target))
        if marks[QUICK, target]:  # Each branch compiles to a loop of its own.
            _hand_down(chart, True, rule, (1, 1))
        else:
            _hand_down(chart, False, rule, (left_step, right_step))


@routine
def slopes(rules: ndarray, lengths: tuple[int, ...], chart: ndarray, marks: ndarray) -> None:
    """Carry SLOPE up from the leaves."""
    for index in range(len(rules)):
        if _idle(rules, index, lengths):
            continue
        target, weight, left, left_step, right, right_step, count = fields(rules, index)
        if rules[index, field.KIND] == field.INVERSE:
            store(chart, SLOPE, target, 0.0 - load(chart, SLOPE, left))
            continue
        quick, shift, total = marks[QUICK, target], load(chart, SHIFT, target), spread(0.0)
        for _ in range(count):
            total += term(chart, quick, left, right, shift) * _both(chart, SLOPE, left, right)
            left, right = left + left_step, right + right_step
        store(chart, SLOPE, target, total * load(chart, SCALE, target) + load(chart, SLOPE, weight))


@routine
def changes(
    rules: ndarray, lengths: tuple[int, ...], chart: ndarray, marks: ndarray, soft: bool
) -> None:
    """Hand CHANGE down. At the leaves it is the gradient of sum(MASS * SLOPE) by the scores."""
    for index in range(len(rules) - 1, -1, -1):
        if _idle(rules, index, lengths):
            continue
        target, weight, left, left_step, right, right_step, count = fields(rules, index)
        change, mass = load(chart, CHANGE, target), load(chart, MASS, target)
        if rules[index, field.KIND] == field.INVERSE:
            _add(chart, CHANGE, left, 0.0 - change)
            continue
        _add(chart, CHANGE, weight, change)
        quick = marks[QUICK, target]
        shift, scale = load(chart, SHIFT, target), load(chart, SCALE, target)
        slope = load(chart, SLOPE, target) - load(chart, SLOPE, weight)
        for _ in range(count):
            share = scale * term(chart, quick, left, right, shift)
            rate = change + mass * (_both(chart, SLOPE, left, right) - slope)
            if soft:
                gap = _both(chart, LOG, left, right) - load(chart, MEAN, target)
                rate += if_above(share, 0.0, change * gap, 0.0)
            _add(chart, CHANGE, left, share * rate)
            _add(chart, CHANGE, right, share * rate)
            left, right = left + left_step, right + right_step


@routine
def maximise(rules: ndarray, lengths: tuple[int, ...], chart: ndarray) -> None:
    """Fill each target's LOG with the score of its best derivation."""
    for index in range(len(rules)):
        if _idle(rules, index, lengths):
            continue
        target, weight, left, left_step, right, right_step, count = fields(rules, index)
        best = spread(-np.inf)
        for _ in range(count):
            best = maximum(_both(chart, LOG, left, right), best)
            left, right = left + left_step, right + right_step
        store(chart, LOG, target, best + load(chart, LOG, weight))
