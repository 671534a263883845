"""Regular expressions as automata over bytes, compiled by outlines-core.

Its compiler has no limit and cannot be interrupted, so it runs in a process of its own.
"""

import re
import subprocess
import sys
from functools import lru_cache
from itertools import pairwise

import numpy as np

from ._tables import MOST_STATES, Moves, require_room

SECONDS = 3
# The library cannot match an empty text, so every match is given a last byte of 0.
_COMPILER = f"""
import sys
from array import array
from outlines_core import Index, Vocabulary

pattern = sys.stdin.buffer.read().decode()
symbols = Vocabulary(256, {{bytes([byte]): [byte] for byte in range(256)}})
try:
    index = Index("(?:" + pattern + r")\\x00$", symbols)
except ValueError as error:
    sys.exit(str(error))
moves, start, finals = index.get_transitions(), index.get_initial_state(), index.get_final_states()
numbers = {{state: n for n, state in enumerate([start, *sorted(moves.keys() - {{start}})])}}
for state in list(numbers)[: {MOST_STATES + 1}]:
    row = array("i", [-1] * 257)
    for byte, target in moves[state].items():
        row[byte] = numbers.get(target, -1)
    row[256] = moves[state].get(0) in finals
    sys.stdout.buffer.write(row)
"""
_PIECE = re.compile(r"(?s)\\[pPxuU]\{[^}]*\}|\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\(\?[a-zA-Z]+\)|.")
_STARTS, _ENDS = ("^", r"\A"), ("$", r"\Z", r"\z")


@lru_cache(32)
def compiled(pattern: str) -> Moves:
    """The automaton that accepts the UTF-8 of each text that the whole pattern matches."""
    command, given = [sys.executable, "-P", "-c", _COMPILER], _unanchored(pattern).encode()
    try:
        done = subprocess.run(command, input=given, capture_output=True, timeout=SECONDS)
    except subprocess.TimeoutExpired:
        raise ValueError(
            f"The pattern {pattern[:60]!r} has too many states to compile in {SECONDS} seconds, "
            f"and the limit is {MOST_STATES:,} states. Simplify it, or use fewer phrases."
        ) from None
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().splitlines() or ["no reason"]
        raise ValueError(
            f"The pattern {pattern[:60]!r} does not compile ({cause[-1][:100]}). Write it as for "
            "Rust's regex: escape any literal brace or bracket, and use no look-around, "
            "back-reference or \\b."
        )
    rows = np.frombuffer(done.stdout, np.int32).reshape(-1, 257)
    require_room(len(rows), 1)
    return Moves.of(rows[:, :256], np.arange(256), rows[:, 256] > 0).minimal()


def _unanchored(pattern: str) -> str:
    """The whole pattern must match in any case, so anchors at its ends say nothing."""
    pieces = _PIECE.findall(pattern)
    depths = np.cumsum([0, *((piece == "(") - (piece == ")") for piece in pieces)])
    if depths.min() < 0 or depths[-1]:
        raise ValueError(f"The pattern {pattern[:60]!r} has an unmatched parenthesis. Escape it.")
    if any(a in ("*", "+", "?", "}") and b == "+" for a, b in pairwise(pieces)):
        raise ValueError(f"The pattern {pattern[:60]!r} has a possessive +. Leave that out.")
    first = next((i for i, piece in enumerate(pieces) if not piece.startswith("(?")), 0)
    edges = {
        first - 1,
        len(pieces),
        *(i for i, x in enumerate(pieces) if x == "|" and not depths[i]),
    }
    pieces = [
        x
        for i, x in enumerate(pieces)
        if not ((x in _STARTS and i - 1 in edges) or (x in _ENDS and i + 1 in edges))
    ]
    if not {*_STARTS, *_ENDS}.isdisjoint(pieces):
        raise ValueError(
            f"The pattern {pattern[:60]!r} has ^ or $ inside it. The whole text must match in any "
            "case, so leave that out, or escape it."
        )
    return "".join(pieces)


def containing(phrases: list[str]) -> Moves:
    """Accepts the texts in which any of the phrases occurs."""
    escaped = ("".join(rf"\x{{{ord(letter):x}}}" for letter in phrase) for phrase in phrases)
    return compiled(f"(?s).*(?:{'|'.join(escaped)}).*")
