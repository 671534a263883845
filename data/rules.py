"""Phrases and regular expressions, each with a label, and where they match a text."""

import time
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import ahocorasick
import regex

from .errors import InputError
from .formats.cells import whole
from .tables import Table
from .tokenizer import Tokens, locate, normalize, space_unspaced

COLUMNS = "pattern", "label", "regex", "source"
_UNNAMED = "rules"  # the source of a rule that names none
_YES, _NO = {"true", "yes", "y", "x", "1", "1.0"}, {"false", "no", "n", "0", "0.0", "none"}
_LONGEST, _MOST_REPEATS = 10_000, 100_000  # characters in a pattern, and its counts multiplied
_SECONDS, _PER_CHARACTER = 2.0, 2e-5  # the time that an expression may take, and then earns
_PIECE = regex.compile(r"\w+|\S")


class Rule(NamedTuple):
    pattern: str
    label: Any
    regex: bool
    source: str


class Match(NamedTuple):
    start: int
    end: int  # one past the last token
    rule: Rule


def read_rules(table: Table) -> list[Rule]:
    """The distinct rules of a table with the columns pattern and label."""
    columns = [table.find(name) for name in COLUMNS]
    if table.frame.empty or None in columns[:2]:
        raise InputError(
            f"{table.name} has the columns {list(table.frame)} and {len(table.frame)} rows. Rules "
            "need a header with pattern and label, and perhaps regex and source, above some rows."
        )
    found = dict[Rule, None]()
    for row, cells in enumerate(
        zip(*(x or [None] * len(table.frame) for x in columns), strict=True)
    ):
        try:
            if cells[:2] != (None, None):
                found[_rule(*cells)] = None
        except ValueError as error:
            raise InputError(f"{table.where(row)}: {error}") from None
    if not found:
        raise InputError(f"{table.name} has no rule. Give each row a pattern and a label.")
    return list(found)


def _rule(pattern: Any, label: Any, is_regex: Any, source: Any) -> Rule:
    for name, cell in ("pattern", pattern), ("label", label):
        if not isinstance(cell, str | int | float) or not str(cell).strip():
            raise ValueError(f"the {name} is {cell!r}. Give one string or number.")
    pattern, said = str(whole(pattern)), str(is_regex).strip().lower()
    if said not in _YES | _NO:
        raise ValueError(f"regex is {is_regex!r}. Write true or false, or leave it empty.")
    if len(pattern) > _LONGEST:
        raise ValueError(
            f"the pattern has over {_LONGEST:,} characters. Give a row to each phrase."
        )
    if said in _YES:
        _compiled(pattern)
    label = label.strip() if isinstance(label, str) else whole(label)
    return Rule(pattern, label, said in _YES, str(whole(source) if source else _UNNAMED).strip())


def _compiled(pattern: str) -> regex.Pattern:
    repeats = 1
    for count in regex.findall(r"\)\{(\d+)|\{(\d{5,})", pattern):  # The compiler unrolls these.
        repeats *= max(int("".join(count)), 1)
    try:
        if repeats > _MOST_REPEATS:
            raise regex.error(f"it repeats something over {_MOST_REPEATS:,} times")
        return regex.compile(pattern)
    except (regex.error, RecursionError, OverflowError) as error:
        raise ValueError(
            f"{pattern[:80]!r} is no usable regular expression: {error}. Mend it, or set regex to "
            "false."
        ) from None


@lru_cache(maxsize=2**17)
def _spelled(token: str) -> str:
    """Each run of letters and each symbol after a space, so that tokenisers need not agree."""
    return "".join(f" {piece}" for piece in _PIECE.findall(space_unspaced(normalize(token))))


class Matcher:
    """Finds phrases as whole tokens in any case, by Aho-Corasick, and expressions as written."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self.rules, phrases = rules, defaultdict[str, list[Rule]](list)
        self._expressions = {rule: _compiled(rule.pattern) for rule in rules if rule.regex}
        self._seconds = dict.fromkeys(self._expressions, _SECONDS)
        for rule in (rule for rule in rules if not rule.regex):
            phrases["".join(map(_spelled, rule.pattern.split()))].append(rule)
        self._automaton = ahocorasick.Automaton()
        for phrase, own in phrases.items():
            self._automaton.add_word(f"{phrase} ", (len(phrase), own))
        self._automaton.make_automaton()

    def __call__(self, tokens: Sequence[str]) -> list[Match]:
        return [*self._phrases(tokens), *self._searched(tokens)]

    def _phrases(self, tokens: Sequence[str]) -> Iterator[Match]:
        if not len(self._automaton):
            return
        parts = list(map(_spelled, tokens))
        numbers = {at: n for n, at in enumerate(accumulate(map(len, parts), initial=0))}
        for end, (size, rules) in self._automaton.iter("".join(parts) + " "):
            if size and end in numbers and end - size in numbers:
                yield from (Match(numbers[end - size], numbers[end], rule) for rule in rules)

    def _searched(self, tokens: Sequence[str]) -> Iterator[Match]:
        """A match takes in every token that it touches."""
        if not self._expressions:
            return
        text = tokens.text if isinstance(tokens, Tokens) else " ".join(tokens)
        places = tokens.offsets if isinstance(tokens, Tokens) else locate(text, tokens)
        starts, ends = [start for start, _ in places], [end for _, end in places]
        for rule, expression in self._expressions.items():
            allowed, began = self._seconds[rule] + _PER_CHARACTER * len(text), time.thread_time()
            try:
                found = [x.span() for x in expression.finditer(text, timeout=max(allowed, 1e-3))]
            except (TimeoutError, MemoryError):
                self._seconds[rule] = _SECONDS
                raise InputError(
                    f"The rule {rule.pattern[:80]!r} was stopped, since it takes too long on the "
                    f"text {text[:40]!r}. Rewrite it with no repeat inside another, as in (a+)+."
                ) from None
            self._seconds[rule] = min(allowed - time.thread_time() + began, _SECONDS)
            for start, end in found:
                first, last = bisect_right(ends, start), bisect_left(starts, end)
                if start < end and first < last:
                    yield Match(first, last, rule)
