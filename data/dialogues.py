"""Dialogue files: a row for each dialogue, in our own layout or in that of CamRest676."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .domain import Domain, word, words
from .errors import InputError
from .files import suffix
from .formats.cells import LISTS
from .formats.reading import json_parts
from .tables import JSON_SUFFIXES, Table

_FIELDS = ("user", "system", "inform", "request")
_FORM = 'Write a turn as {"user": ..., "system": ..., "inform": {...}, "request": [...]}.'


class Wish(NamedTuple):
    """A user's constraints and requests, at one turn or over a whole dialogue."""

    constraints: dict[str, str]
    requests: tuple[str, ...]


class Annotation(NamedTuple):
    turns: tuple[Wish, ...]  # Constraints last until they are changed, requests for one turn.
    goal: Wish


class Transcript(NamedTuple):
    turns: tuple[tuple[str, str | None], ...]  # what the user said, and the reply if there is one
    annotation: Annotation | None


@dataclass(frozen=True)
class DialogueTable(Table):
    domain: Domain | None = field(default=None, kw_only=True)  # a corpus's own


def read_dialogues(path: Path) -> DialogueTable:
    if suffix(path) not in JSON_SUFFIXES:
        raise InputError(f"{path}: dialogues are read from .json or .jsonl. Convert the file.")
    return DialogueTable(**vars(next(json_parts(path))))


def transcripts(table: Table, labels: bool) -> list[Transcript]:
    """Parse a table's dialogues. Annotations are read and validated only if ``labels``."""
    dialogues = table.find("turns") or table.find("dial")
    if dialogues is None:
        if not len(table.frame):
            return []
        raise InputError(
            f'{table.name} has no "turns", only {list(table.frame.columns)}. Write each dialogue '
            f'as {{"turns": [...]}}. {_FORM}'
        )
    goals = table.find("goal") or [None] * len(dialogues)
    return [
        _transcript(turns, goal, labels, table.where(row))
        for row, (turns, goal) in enumerate(zip(dialogues, goals, strict=True))
    ]


def _transcript(given: Any, goal: Any, labels: bool, where: str) -> Transcript:
    if not isinstance(given, list | tuple | np.ndarray):
        raise InputError(f'{where}: "turns" is {given!r}. Give a list. {_FORM}')
    places = [f"{where}, turn {number + 1}" for number in range(len(given))]
    turns = [_turn(turn, place) for turn, place in zip(given, places, strict=True)]
    said = tuple((turn["user"] or "", turn.get("system") or None) for turn in turns)
    if not (labels and any(t.get(key) is not None for t in turns for key in ("inform", "request"))):
        return Transcript(said, None)
    wishes, state = [], dict[str, str]()
    for turn, place in zip(turns, places, strict=True):
        state = state | _constraints(turn.get("inform"), f'{place}: "inform"')
        asked = [] if turn.get("request") is None else turn["request"]
        wishes.append(Wish(state, tuple(words(asked, f'{place}: "request"'))))
    if goal is None:
        details = dict.fromkeys(detail for wish in wishes for detail in wish.requests)
        return Transcript(said, Annotation(tuple(wishes), Wish(state, tuple(details))))
    return Transcript(said, Annotation(tuple(wishes), _goal(goal, where)))


def _turn(turn: Any, where: str) -> Mapping[str, Any]:
    if isinstance(turn, str):
        return {"user": turn}
    if isinstance(turn, Mapping) and "usr" in turn:
        turn = _from_camrest(turn, where)
    if not isinstance(turn, Mapping) or "user" not in turn:
        raise InputError(f'{where} has no "user". {_FORM}')
    for key in map(str, turn.keys() - _FIELDS):  # Other fields are the user's own.
        for meant in get_close_matches(key.lower(), set(_FIELDS) - turn.keys(), 1, cutoff=0.8):
            raise InputError(f"{where}: there is no field {key!r}. Did you mean {meant!r}?")
    for side in "user", "system":
        if not isinstance(turn.get(side), str | None):
            raise InputError(f'{where}: "{side}" is {turn[side]!r}. Give a string.')
    return turn


def _from_camrest(turn: Mapping[str, Any], where: str) -> dict[str, Any]:
    try:
        plain = {"user": turn["usr"]["transcript"], "system": turn.get("sys", {}).get("sent")}
        if "slu" in turn["usr"]:
            pairs = [pair for act in turn["usr"]["slu"] for pair in act["slots"]]
            plain["inform"] = {slot: value for slot, value in pairs if slot != "slot"}
            plain["request"] = [value for slot, value in pairs if slot == "slot"]
    except (AttributeError, LookupError, TypeError, ValueError):
        raise InputError(f'{where} has "usr", but is not laid out as CamRest676. {_FORM}') from None
    return plain


def _goal(goal: Any, where: str) -> Wish:
    asked = [key for key in ("requests", "request-slots") if isinstance(goal, dict) and key in goal]
    if not asked or "constraints" not in goal:
        raise InputError(
            f'{where}: write "goal" as {{"constraints": {{"SLOT": "VALUE"}}, "requests": [...]}}, '
            "or leave it out."
        )
    return Wish(
        _constraints(goal["constraints"], f'{where}: "constraints"'),
        tuple(words(goal[asked[0]], f'{where}: "{asked[0]}"')),
    )


def _constraints(given: Any, what: str) -> dict[str, str]:
    if isinstance(given, LISTS) and all(isinstance(x, LISTS) and len(x) == 2 for x in given):
        given = {str(slot): value for slot, value in given}
    if not isinstance(given, Mapping | None):
        raise InputError(f'{what} is {given!r}. Write it as {{"SLOT": "VALUE"}}.')
    said = {slot: value for slot, value in (given or {}).items() if value is not None}
    return {slot: word(value, f"{what}: the {slot}") for slot, value in said.items()}
