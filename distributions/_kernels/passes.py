"""Passes over a program's chart, for four rows at once.

The inside pass makes each rule a distribution over its terms, their *shares*. Marginals, their
derivatives and samples all follow from the shares. In a *soft* pass, a rule's log-value is the mean
of its terms' under those shares, not their log-sum-exp: the relaxation of Corro and Titov (2019).
"""

from typing import Any

import numpy as np
from numpy import ndarray

from . import program as field
from .chart import (
    CHANGE,
    DIGITS,
    LOG,
    MASS,
    MEAN,
    PLAIN,
    POWER,
    SCALE,
    SHIFT,
    TANGENT,
    TOP,
    add,
    exp,
    maximum,
)
from .jit import inline, routine
from .lanes import all_above, exponent, if_above, load, spread, store, two_to

# The rows of `marks`, by slot: whether its rule used plain floats, and a run from it has them.
IS_PLAIN, HAS_PLAIN = range(2)
_ENOUGH = 1e-200  # What underflows in a sum of products cannot matter beside this.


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
    if rules[index, field.KIND] & field.FINAL:
        return rules[index, field.SHORTEST] not in lengths
    return rules[index, field.SHORTEST] > lengths[0]


@inline
def term(chart: ndarray, plain: bool, left: int, right: int, shift: Any) -> Any:
    """left * right, over 2 ** shift unless ``plain``."""
    if plain:
        return load(chart, PLAIN, left) * load(chart, PLAIN, right)
    digits = load(chart, DIGITS, left) * load(chart, DIGITS, right)
    return digits * two_to(_both(chart, POWER, left, right) - shift)


@inline
def _is_even(rule: tuple[int, ...]) -> bool:
    """Whether both strides are 1. Loops are twice as quick if they are compiled for that."""
    return rule[3] == 1 and rule[5] == 1


@inline
def _even(rule: tuple[int, ...]) -> Any:
    return rule[0], rule[1], rule[2], 1, rule[4], 1, rule[6]


@inline
def dot(chart: ndarray, rule: tuple[int, ...]) -> Any:
    """The sum of a rule's terms in plain floats. Four sums at once keep the processor busy."""
    _, _, left, left_step, right, right_step, count = rule
    a = b = c = d = spread(0.0)
    whole = count // 4 * 4 * _is_even(rule)
    for i in range(0, whole, 4):
        a += term(chart, True, left + i, right + i, a)
        b += term(chart, True, left + i + 1, right + i + 1, a)
        c += term(chart, True, left + i + 2, right + i + 2, a)
        d += term(chart, True, left + i + 3, right + i + 3, a)
    for i in range(whole, count):
        a += term(chart, True, left + i * left_step, right + i * right_step, a)
    return (a + b) + (c + d)


@routine
def _align(chart: ndarray, first: int, count: int) -> None:
    """Set a run's PLAIN, with its largest power taken out and kept in its first slot's TOP."""
    top = spread(-np.inf)
    for slot in range(first, first + count):
        top = maximum(load(chart, POWER, slot), top)
    for slot in range(first, first + count):
        store(
            chart, PLAIN, slot, load(chart, DIGITS, slot) * two_to(load(chart, POWER, slot) - top)
        )
    store(chart, TOP, first, top)


@routine
def _soften(rules: ndarray, index: int, chart: ndarray) -> None:
    target, weight, left, left_step, right, right_step, count = fields(rules, index)
    shift, scale, mean = load(chart, SHIFT, target), load(chart, SCALE, target), spread(0.0)
    for _ in range(count):
        share = scale * term(chart, False, left, right, shift)
        mean += if_above(share, 0.0, share * _both(chart, LOG, left, right), 0.0)
        left, right = left + left_step, right + right_step
    store(chart, MEAN, target, mean)
    log = if_above(scale, 0.0, mean + load(chart, LOG, weight), -np.inf)
    digits, power = exp(log)
    set_target(chart, LOG, rules, index, log)
    set_target(chart, DIGITS, rules, index, digits)
    set_target(chart, POWER, rules, index, power)


@routine
def inside(
    rules: ndarray, lengths: tuple[int, ...], chart: ndarray, marks: ndarray, soft: bool
) -> None:
    """Fill each target's number, SHIFT and SCALE."""
    for slot in range(marks.shape[1]):
        marks[HAS_PLAIN, slot] = False
    for index in range(len(rules)):
        if idle(rules, index, lengths):
            continue
        rule = target, weight, left, left_step, right, right_step, count = fields(rules, index)
        if not count:
            digits, power = load(chart, DIGITS, weight), load(chart, POWER, weight)
            store(chart, DIGITS, target, if_above(digits, 0.0, 1.0 / digits, 0.0))
            store(chart, POWER, target, if_above(digits, 0.0, 0.0 - power, -np.inf))
            continue
        shift, total, plain = spread(-np.inf), spread(0.0), False
        if rules[index, field.KIND] & field.ALIGNED:
            for first in left, right:
                if not marks[HAS_PLAIN, first]:
                    marks[HAS_PLAIN, first] = True
                    _align(chart, first, count)
            shift, total = _both(chart, TOP, left, right), dot(chart, rule)
            plain = all_above(if_above(shift, -np.inf, total, 1.0), _ENOUGH)
        marks[IS_PLAIN, target] = plain
        if not plain:
            shift, total = spread(-np.inf), spread(0.0)
            for i in range(count):
                power = _both(chart, POWER, left + i * left_step, right + i * right_step)
                shift = maximum(power, shift)
            for i in range(count):
                total += term(chart, False, left + i * left_step, right + i * right_step, shift)
        store(chart, SHIFT, target, shift)
        store(chart, SCALE, target, if_above(total, 0.0, 1.0 / total, 0.0))
        if soft:
            _soften(rules, index, chart)
            continue
        total *= load(chart, DIGITS, weight)
        power = exponent(total)
        set_target(chart, DIGITS, rules, index, total * two_to(0.0 - power))
        power += shift + load(chart, POWER, weight)
        set_target(chart, POWER, rules, index, if_above(total, 0.0, power, -np.inf))


@inline
def _hand_down(chart: ndarray, plain: bool, rule: tuple[int, ...], mass: Any) -> None:
    target, _, left, left_step, right, right_step, count = rule
    shift = mass if plain else load(chart, SHIFT, target)
    for _ in range(count):
        part = mass * term(chart, plain, left, right, shift)
        add(chart, MASS, left, part)
        add(chart, MASS, right, part)
        left, right = left + left_step, right + right_step


@routine
def outside(rules: ndarray, lengths: tuple[int, ...], chart: ndarray, marks: ndarray) -> None:
    """Hand MASS down from the goals, by shares."""
    for index in range(len(rules) - 1, -1, -1):
        if idle(rules, index, lengths):
            continue
        rule = target, weight, _, _, _, _, count = fields(rules, index)
        mass = _received(chart, MASS, rules, index)
        add(chart, MASS, weight, mass if count else 0.0 - mass)
        mass *= load(chart, SCALE, target)
        if marks[IS_PLAIN, target] and _is_even(rule):
            _hand_down(chart, True, _even(rule), mass)
        else:
            _hand_down(chart, marks[IS_PLAIN, target], rule, mass)


@inline
def _slope(chart: ndarray, plain: bool, rule: tuple[int, ...]) -> Any:
    target, weight, left, left_step, right, right_step, count = rule
    shift, total = spread(0.0) if plain else load(chart, SHIFT, target), spread(0.0)
    for _ in range(count):
        total += term(chart, plain, left, right, shift) * _both(chart, TANGENT, left, right)
        left, right = left + left_step, right + right_step
    own = load(chart, TANGENT, weight)
    return total * load(chart, SCALE, target) + own if count else 0.0 - own


@routine
def slopes(rules: ndarray, lengths: tuple[int, ...], chart: ndarray, marks: ndarray) -> None:
    """Carry TANGENT up from the leaves."""
    for index in range(len(rules)):
        if not idle(rules, index, lengths):
            rule, plain = fields(rules, index), marks[IS_PLAIN, rules[index, field.TARGET]]
            quick = plain and _is_even(rule)
            found = _slope(chart, True, _even(rule)) if quick else _slope(chart, plain, rule)
            set_target(chart, TANGENT, rules, index, found)


@inline
def _change(
    chart: ndarray, plain: bool, soft: bool, rule: tuple[int, ...], mass: Any, change: Any
) -> None:
    target, weight, left, left_step, right, right_step, count = rule
    shift, scale = mass if plain else load(chart, SHIFT, target), load(chart, SCALE, target)
    base = change - mass * (load(chart, TANGENT, target) - load(chart, TANGENT, weight))
    for _ in range(count):
        share = scale * term(chart, plain, left, right, shift)
        rate = base + mass * _both(chart, TANGENT, left, right)
        if soft:
            gap = _both(chart, LOG, left, right) - load(chart, MEAN, target)
            rate += if_above(share, 0.0, change * gap, 0.0)
        add(chart, CHANGE, left, share * rate)
        add(chart, CHANGE, right, share * rate)
        left, right = left + left_step, right + right_step


@routine
def changes(
    rules: ndarray, lengths: tuple[int, ...], chart: ndarray, marks: ndarray, soft: bool
) -> None:
    """Hand CHANGE down. At the leaves it is the gradient of sum(MASS * TANGENT) by the scores."""
    for index in range(len(rules) - 1, -1, -1):
        if idle(rules, index, lengths):
            continue
        rule = target, weight, _, _, _, _, count = fields(rules, index)
        change, mass = _received(chart, CHANGE, rules, index), _received(chart, MASS, rules, index)
        add(chart, CHANGE, weight, change if count else 0.0 - change)
        if marks[IS_PLAIN, target] and _is_even(rule) and not soft:
            _change(chart, True, False, _even(rule), mass, change)
        else:
            _change(chart, marks[IS_PLAIN, target], soft, rule, mass, change)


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
