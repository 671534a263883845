"""A dynamic program as data, which one set of kernels runs for every kind of structure.

A program fills the numbered slots of a chart. Some slots are leaves, which hold the exponentials
of scores. Every other is the target of one rule:

    target = weight * sum(left[i] * right[i] for i in range(count))

where ``left`` and ``right`` are evenly spaced runs of slots. Rules are ordered roughly by the
sentence length from which they are needed, so that a short row runs only the start of the program.
"""

from typing import NamedTuple

from numpy import ndarray

TABLES = 4  # The kernels take this many arrays of scores; those not needed are empty.
ONE, ZERO, NOWHERE = range(3)  # Two constant slots, and one that no rule reads.

# A rule's fields. SHORTEST is the least length that needs the rule. TWIN is a second slot for the
# target, so that a chart can be read along both its rows and its columns without strides.
TARGET, WEIGHT, LEFT, LEFT_STEP, RIGHT, RIGHT_STEP, COUNT, KIND, SHORTEST, TWIN = range(10)

SUM = 0
INVERSE = 1  # target = 1 / left[0]
FINAL = 2  # A sum that only rows of just its SHORTEST length need.

# A leaf's fields. NEED is the least length that can use it. For GROUP, see `tree`.
CELL, SLOT, NEED, GROUP = range(4)

NONE, CHAIN, TREE, ELIMINATION = range(4)  # Quick passes, each in the module of that name.


class Program(NamedTuple):
    rules: ndarray  # [R, 10]
    stops: ndarray  # [N + 1], how many rules a row of each length runs
    goals: ndarray  # [N + 1], the slot that then holds its partition function
    leaves: ndarray  # [L, 4], by table and then by need
    bounds: ndarray  # [TABLES + 1], where each table's leaves begin
    origins: ndarray  # [slots]: a rule, or -2 - cell for a leaf of the first table, or else -1
    levels: ndarray  # [R]; a rule reads only leaves and the targets of lower levels
    quick: int  # which quick passes suit it
    # For CHAIN: the number of tags; then the first slots of the emissions, the transitions (to,
    # from), the start and end scores, and the prefix sums. For ELIMINATION: the number of words,
    # the first slots of the arcs and of a spare matrix, and whether there is a single root.
    layout: tuple[int, ...]  # always of six
    inner: bool  # for TREE: whether there are leaves of group N
    growth: float  # for TREE: n tokens have at most exp(growth * n) structures
