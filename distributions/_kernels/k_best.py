"""The k best derivations of a program, merged rule by rule (Huang and Chiang, 2005)."""

import heapq

import numpy as np
from numpy import ndarray

from .jit import inline, kernel, routine
from .passes import fields, idle
from .program import CELL, NEED, SLOT, TARGET, ZERO, Program
from .rows import Tables, get


@inline
def _home(program: Program, slot: int) -> int:
    """The slot itself, or the target of which it is the twin."""
    origin = program.origins[slot]
    return slot if origin < 0 else program.rules[origin, TARGET]


@routine
def _operands(program: Program, index: int, i: int) -> tuple[int, int, int]:
    _, weight, left, left_step, right, right_step, _ = fields(program.rules, index)
    left, right = _home(program, left + i * left_step), _home(program, right + i * right_step)
    return left, right, _home(program, weight)


@kernel
def capacities(program: Program, k: int) -> ndarray:
    """How many derivations each slot has, or ``k`` if that is fewer."""
    room = np.ones(len(program.origins))
    for index in range(len(program.rules)):
        rule, total = fields(program.rules, index), 0.0
        for i in range(rule[-1]):
            left, right, weight = _operands(program, index, i)
            total += room[left] * room[right] * room[weight]
        room[rule[0]] = min(total, k)
    return room


@kernel
def k_best(
    program: Program,
    scores: Tables,
    lengths: ndarray,
    order: ndarray,
    starts: ndarray,
    options: int,
    choices: ndarray,
    found: ndarray,
) -> None:
    """Fill ``choices [k, B, lines]`` as ``decode`` does, and count each row's in ``found``.

    A slot's derivations lie from ``starts[slot]`` on, best first. Each is a term of the slot's rule
    and a rank for each of that term's three operands.
    """
    rules = program.rules
    values, pointers = np.empty(starts[-1]), np.empty((starts[-1], 4), np.int32)
    sizes = np.empty(len(program.origins), np.int64)
    for row in order:
        length = lengths[row]
        for slot in range(len(sizes)):
            sizes[slot], values[starts[slot]] = slot != ZERO, 0.0
        for table in range(len(scores.starts)):
            for leaf in program.leaves[program.bounds[table] : program.bounds[table + 1]]:
                if leaf[NEED] <= length:
                    score = get(scores, scores.starts[table, row] + leaf[CELL])
                    sizes[leaf[SLOT]], values[starts[leaf[SLOT]]] = score > -np.inf, score
        heap = [(0.0, 0, 0, 0, 0)]
        for index in range(program.stops[length]):
            if idle(rules, index, (length,)):
                continue
            rule = fields(rules, index)
            target, size = rule[0], 0
            heap.clear()
            for i in range(rule[-1]):
                left, right, weight = _operands(program, index, i)
                if sizes[left] and sizes[right] and sizes[weight]:
                    score = values[starts[left]] + values[starts[right]] + values[starts[weight]]
                    heap.append((-score, i, 0, 0, 0))
            heapq.heapify(heap)
            while len(heap) and starts[target] + size < starts[target + 1]:
                cost, i, a, b, c = heapq.heappop(heap)
                place, size = starts[target] + size, size + 1
                values[place] = -cost
                for column, pointer in enumerate((i, a, b, c)):
                    pointers[place, column] = pointer
                left, right, weight = _operands(program, index, i)
                successors = (a, b, c + 1), (a, b + 1, c), (a + 1, b, c)
                for n in range(1 if c else 2 if b else 3):  # So that no triple comes up twice.
                    x, y, z = successors[n]
                    if x < sizes[left] and y < sizes[right] and z < sizes[weight]:
                        score = values[starts[left] + x] + values[starts[right] + y]
                        heapq.heappush(heap, (-(score + values[starts[weight] + z]), i, x, y, z))
            sizes[target] = size
        found[row] = sizes[program.goals[length]]
        for rank in range(found[row]):
            stack = [(np.int64(program.goals[length]), np.int64(rank))]
            while len(stack):
                node, position = stack.pop()
                origin = program.origins[node]
                if origin < -1:
                    line, option = divmod(-2 - origin, options)
                    choices[rank, row, line] = option
                elif origin >= 0:
                    chosen = pointers[starts[node] + position]
                    for column, operand in enumerate(_operands(program, origin, chosen[0])):
                        stack.append((operand, np.int64(chosen[column + 1])))
