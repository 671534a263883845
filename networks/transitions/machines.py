"""Transition systems, which advance many states at once. States are NumPy arrays, a row each."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy import ndarray


class View(NamedTuple):
    """The features and legal decisions of R states."""

    words: ndarray  # [R, word_slots]: positions from 1, or 0 for none
    labels: ndarray  # [R, label_slots]: earlier decisions' labels from 1, or 0 for none
    legal: ndarray  # [R, decisions]


class Machine(Protocol):
    """A transition system. A finished state allows only decision 0, which changes nothing."""

    decisions: int
    labels: int
    word_slots: int
    label_slots: int
    steps_per_word: int

    def start(self, lengths: ndarray, width: int) -> ndarray: ...

    def view(self, states: ndarray) -> View: ...

    def advance(self, states: ndarray, decisions: ndarray) -> None:
        """Apply one decision to each state, in place."""


class Tagger:
    """One decision for each word, from left to right: its tag.

    :param allowed: ``[C+1, C+1]``: which tag may follow which. Index 0 is a sentence's edge.
    """

    steps_per_word = 1

    def __init__(self, allowed: ndarray, behind: int, ahead: int, history: int) -> None:
        self.allowed, self.window = allowed, np.arange(-behind, ahead + 1)
        self.decisions = self.labels = len(allowed) - 1
        self.word_slots, self.label_slots = len(self.window), history

    def start(self, lengths: ndarray, width: int) -> ndarray:
        """A state is the length, the next word, and the last tags from the latest back."""
        states = np.zeros((len(lengths), 2 + self.label_slots), np.int64)
        states[:, 0], states[:, 1] = lengths, 1
        return states

    def view(self, states: ndarray) -> View:
        length, word, history = states[:, :1], states[:, 1:2], states[:, 2:]
        words = word + self.window
        legal = self.allowed[history[:, 0], 1:] & (self.allowed[1:, 0] | (word < length))
        legal = np.where(word > length, np.arange(self.decisions) == 0, legal)
        return View(words * ((words > 0) & (words <= length)), history.copy(), legal)

    def advance(self, states: ndarray, decisions: ndarray) -> None:
        live = states[:, 1] <= states[:, 0]
        states[live, 3:] = states[live, 2:-1]
        states[live, 2] = decisions[live] + 1
        states[live, 1] += 1


# The rows of a parser's state. Each has a cell for every word, and cell 0 stands for no word.
_COUNTS, _STACK, _HEAD, _LABEL, _LEFT, _RIGHT, _NEXT_LEFT, _NEXT_RIGHT = range(8)
_LENGTH, _NEXT, _DEPTH = range(3)  # the cells of _COUNTS


class ArcStandard:
    """Arc-standard parsing: 0 shifts, and 1 + l and 1 + L + l make left and right arcs labelled l.

    The last decision attaches the remaining word to the root as a right arc. The features are those
    of Chen and Manning (2014): three stack words, four buffer words, the two outermost children on
    each side of the top two stack words, and those words' outermost grandchildren.

    :param allowed: boolean ``[2, L]``: the relations allowed under the root, and under a word.
    """

    steps_per_word, word_slots, label_slots = 2, 19, 12

    def __init__(self, allowed: ndarray) -> None:
        self.labels = allowed.shape[1]
        self.decisions = 1 + 2 * self.labels
        root, inner = allowed
        none = np.zeros_like(root)
        self.moves = np.array([[1, *none, *none], [0, *inner, *inner], [0, *none, *root]], bool)

    def start(self, lengths: ndarray, width: int) -> ndarray:
        states = np.zeros((len(lengths), 8, width + 3), np.int16)
        states[:, _COUNTS, _LENGTH], states[:, _COUNTS, _NEXT] = lengths, 1
        return states

    def view(self, states: ndarray) -> View:
        length, word, depth = states[:, _COUNTS, :3].T[..., None]
        rows = np.arange(len(states))[:, None]
        stack = states[rows, _STACK, np.maximum(depth - np.arange(3), 0)]
        buffer = word + np.arange(4)
        lines = np.repeat([_LEFT, _RIGHT, _NEXT_LEFT, _NEXT_RIGHT], 2)
        children = states[rows, lines, np.tile(stack[:, :2], 4)]
        below = np.hstack([children, states[rows, lines[:4], children[:, :4]]])
        spent = word > length
        kinds = np.hstack([~spent | (depth == 0), depth > 1, spent & (depth == 1)])
        legal = kinds.astype(np.float32) @ self.moves > 0
        words = np.hstack([stack, buffer * (buffer <= length), below])
        return View(words, states[rows, _LABEL, below], legal)

    def advance(self, states: ndarray, decisions: ndarray) -> None:
        length, word, depth = states[:, _COUNTS, :3].T.copy()
        shift = np.flatnonzero((decisions == 0) & (word <= length))
        states[shift, _STACK, depth[shift] + 1] = word[shift]
        states[shift, _COUNTS, _NEXT : _DEPTH + 1] += 1
        rows = np.flatnonzero(decisions)
        right, label = np.divmod(decisions[rows] - 1, self.labels)
        top = depth[rows]
        head, child = states[rows, _STACK, top - right], states[rows, _STACK, top - 1 + right]
        states[rows, _HEAD, child], states[rows, _LABEL, child] = head, label + 1
        states[rows, _NEXT_LEFT + right, head] = states[rows, _LEFT + right, head]
        states[rows, _LEFT + right, head] = child * (head > 0)
        states[rows, _STACK, top - 1] = head
        states[rows, _COUNTS, _DEPTH] -= 1

    def oracle(self, heads: Sequence[int], relations: Sequence[int]) -> list[int]:
        """The decisions that build a tree, each arc as early as possible.

        The list is incomplete if arcs cross or there are several roots.
        """
        waiting = np.bincount(heads, minlength=len(heads) + 1).tolist()
        stack, decisions = list[int](), []
        for word in range(1, len(heads) + 1):
            stack.append(word)
            decisions.append(0)
            while len(stack) > 1:
                right = heads[stack[-1] - 1] == stack[-2]
                child, head = (stack[-1], stack[-2]) if right else (stack[-2], stack[-1])
                if heads[child - 1] != head or waiting[child]:
                    break
                decisions.append(1 + right * self.labels + relations[child - 1])
                stack[-2:] = [head]
                waiting[head] -= 1
        return [*decisions, 1 + self.labels + relations[stack[0] - 1]]

    def arcs(self, decisions: ndarray, lengths: ndarray) -> tuple[ndarray, ndarray]:
        """The heads and relations ``[R, N]`` that ``decisions [R, 2N]`` build."""
        width = decisions.shape[1] // 2
        states = self.start(lengths, width)
        for step in decisions.T:
            self.advance(states, step)
        built = states[:, :, 1 : width + 1].astype(np.int64)
        return built[:, _HEAD], np.maximum(built[:, _LABEL] - 1, 0)
