"""A dynamic program as data, which one set of kernels runs for every kind of structure.

A program fills the numbered slots of a chart. Some slots are leaves, which hold the exponentials
of scores. Every other is the target of one rule:

    target = weight * sum(left[i] * right[i] for i in range(count))

where ``left`` and ``right`` are evenly spaced runs of slots; with a count of 0, the target is
1 / weight. Rules are ordered roughly by the sentence length from which they are needed, so that a
short row runs only the start of the program.
"""

from typing import NamedTuple

from numpy import ndarray

ONE, ZERO, NOWHERE = range(3)  # Two constant slots, and one that no rule reads.

# A rule's fields. SHORTEST is the least length that needs the rule. TWIN is a second slot for the
# target, so that a chart can be read along both its rows and its columns without long strides.
TARGET, WEIGHT, LEFT, LEFT_STEP, RIGHT, RIGHT_STEP, COUNT, KIND, SHORTEST, TWIN = range(10)

FINAL = 1  # A bit of KIND: only rows of just its SHORTEST length need the rule.
ALIGNED = 2  # Another: it is part of a matrix product, and its runs overlap no others of those.

# A leaf's fields. NEED is the least length that can use it. For GROUP, see `tree`.
CELL, SLOT, NEED, GROUP = range(4)

# NaN and +inf are read as this score. It reaches a total only if its cell is not padding, and a
# total above the second number is then reported as NaN.
SPOILT, SOUND = 1e250, 1e200


class Program(NamedTuple):
    rules: ndarray  # [R, 10]
    stops: ndarray  # [N + 1], how many rules a row of each length runs
    goals: ndarray  # [N + 1], the slot that then holds its partition function
    leaves: ndarray  # [L, 4], by table and then by need; a cell may have several
    bounds: ndarray  # [tables + 1], where each table's leaves begin
    origins: ndarray  # [slots]: a rule, or -2 - cell for a leaf of the first table, or else -1
    levels: ndarray  # [R]; a rule reads only leaves and the targets of lower levels
    growth: float  # for `tree`: n tokens have at most exp(growth * n) structures
    inner: bool  # and whether there are leaves of group N
