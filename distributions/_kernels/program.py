"""A dynamic program as data, which one set of kernels runs for every kind of structure.

A program fills the numbered slots of a chart. Some slots are leaves, which hold the exponentials
of scores. Every other is the target of one rule:

    target = weight * sum(left[i] * right[i] for i in range(count))

where ``left`` and ``right`` are evenly spaced runs of slots. Rules are ordered by the sentence
length from which they are needed, so that a short row runs only the start of the program.
"""

from typing import NamedTuple

from numpy import ndarray

TABLES = 4  # The kernels take this many arrays of scores; those not needed are empty.
ONE, ZERO = 0, 1  # Constant slots.

# A rule's fields. If ONLY is positive, none but rows of that length need the rule.
TARGET, WEIGHT, LEFT, LEFT_STEP, RIGHT, RIGHT_STEP, COUNT, KIND, ONLY = range(9)

SUM = 0
MATRIX = 1  # A sum whose runs are contiguous and shared, whole, with other such rules.
INVERSE = 2  # target = 1 / left[0]

CELL, SLOT, NEED = range(3)  # A leaf's fields. NEED is the least length that can use it.


class Program(NamedTuple):
    rules: ndarray  # [R, 9]
    stops: ndarray  # [N + 1], how many rules a row of each length runs
    goals: ndarray  # [N + 1], the slot that then holds its partition function
    leaves: ndarray  # [L, 3], by table and then by need
    bounds: ndarray  # [TABLES + 1], where each table's leaves begin
    origins: ndarray  # [slots]: a rule, or -2 - cell for a leaf of the first table, or else -1
    levels: ndarray  # [R]; a rule reads only leaves and the targets of lower levels
