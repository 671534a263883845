"""A dialogue system's domain: an ontology, a database and paraphrases."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from .errors import InputError, suggestion
from .formats.cells import LISTS
from .formats.reading import json_parts, read_table
from .formats.records import read_object
from .tables import Table, is_table
from .tokenizer import lowered, normalize

_log = logging.getLogger(__name__)
DONTCARE = "dontcare"
UNSAID = 0  # A slot's values are numbered: unsaid, `DONTCARE`, then the ontology's.
_SPECIAL = {"any": DONTCARE, DONTCARE: DONTCARE, "none": None, "exist": None}
Entity = dict[str, str]


@dataclass(frozen=True)
class Domain:
    informable: dict[str, list[str]]  # the slots that a user may constrain, with their values
    requestable: list[str]  # the other fields that a user may ask for
    key: str  # the field that names an entity
    entities: list[Entity]
    paraphrases: dict[str, list[str]]  # of slots, values and `DONTCARE`

    @cached_property
    def details(self) -> list[str]:
        """Everything that a user may ask for."""
        return [*self.informable, *self.requestable]

    @cached_property
    def numbers(self) -> dict[str, dict[str, int]]:
        return {
            slot: {normalize(value): n for n, value in enumerate([DONTCARE, *values], UNSAID + 1)}
            for slot, values in self.informable.items()
        }

    @cached_property
    def sizes(self) -> list[int]:
        """The number of values of each slot, counting unsaid and ``DONTCARE``."""
        return [UNSAID + 2 + len(values) for values in self.informable.values()]

    def number(self, slot: str, value: str | None) -> int:
        return UNSAID if value is None else self.numbers[slot][normalize(value)]

    @cached_property
    def by_name(self) -> dict[str, list[Entity]]:
        found: dict[str, list[Entity]] = {}
        for entity in self.entities:
            found.setdefault(entity[self.key], []).append(entity)
        return found

    def with_database(self, database: Path) -> "Domain":
        """Return a copy with another database. Known values keep their numbers."""
        table = _read_database(database)
        if table.frame.empty:
            raise InputError(f"{database} has no entities. Give a row for each.")
        fields = self.key, *self.details
        if absent := [field for field in fields if table.find(field) is None]:
            raise InputError(
                f"{database} lacks the fields {absent}, which the model was trained with. It has "
                f"{list(table.frame.columns)}. Add or rename them; a cell may be empty."
            )
        known = {slot: {normalize(x): x for x in xs} for slot, xs in self.informable.items()}
        entities, values = _entities(table, known, self.requestable, self.key)
        return replace(self, informable=values, entities=entities)

    def wordings(self, term: str) -> list[str]:
        return [term, *self._paraphrases.get(normalize(term), [])]

    @cached_property
    def _paraphrases(self) -> dict[str, list[str]]:
        return {normalize(term): phrases for term, phrases in self.paraphrases.items()}

    def value(self, slot: str, number: int) -> str:
        return DONTCARE if number == UNSAID + 1 else self.informable[slot][number - UNSAID - 2]

    def spell(self, slot: str, value: str, where: str) -> str:
        """Return the ontology's spelling of an annotated value."""
        if slot not in self.informable:
            hint = suggestion(slot, self.informable)
            raise InputError(f"{where}: the ontology has no informable slot {slot!r}. {hint}")
        if normalize(value) not in self.numbers[slot]:
            raise InputError(
                f"{where}: the ontology has no {slot} {value!r}. Correct the label, or train with "
                "an ontology that lists the value."
            )
        return self.value(slot, self.numbers[slot][normalize(value)])

    def query(self, constraints: Mapping[str, str]) -> list[Entity]:
        return [entity for entity in self.entities if meets(entity, constraints)]


def meets(entity: Entity, constraints: Mapping[str, str]) -> bool:
    return all(value in (DONTCARE, entity.get(slot)) for slot, value in constraints.items())


def read_domain(ontology: Path, database: Path, paraphrases: Path | None = None) -> Domain:
    """Read a domain's files. Values that occur only in the database are added to their slots."""
    informable, requestable, key = _read_ontology(ontology)
    table = _read_database(database)
    entities, values = _entities(table, informable, requestable, key)
    for field in key, *informable, *requestable:
        if not any(field in entity for entity in entities):
            raise InputError(
                f"No entity of {database} has the field {field!r}, which {ontology} calls for. "
                'Add the field, or change the ontology; its "key" is the field that holds names.'
            )
    terms = [key, *values, *requestable, *(value for each in values.values() for value in each)]
    phrases = {} if paraphrases is None else _read_paraphrases(paraphrases, terms)
    return Domain(values, requestable, key, entities, phrases)


def _entities(
    table: Table, informable: dict[str, dict[str, str]], requestable: list[str], key: str
) -> tuple[list[Entity], dict[str, list[str]]]:
    """Return the entities and each slot's values. ``informable`` maps normal forms to spellings."""
    entities: list[Entity] = [{} for _ in range(len(table.frame))]
    for field in key, *informable, *requestable:
        for row, cell in enumerate(table.find(field) or []):
            if cell is None and field != key:
                continue
            value = word(cell, f"{table.where(row)}: the {field}")
            if field in informable:
                value = informable[field].setdefault(normalize(value), value)
            entities[row][field] = value
    return entities, {slot: list(spellings.values()) for slot, spellings in informable.items()}


def word(cell: object, what: str) -> str:
    """A name or value as text. JSON's numbers and truth values are taken as they are written."""
    if not isinstance(cell, str | int | float) or not str(cell).strip():
        raise InputError(f"{what} is {cell!r}. Give one string or number.")
    return str(cell).lower() if isinstance(cell, bool) else str(cell).strip()


def words(cells: Any, what: str) -> list[str]:
    if not isinstance(cells, LISTS):
        raise InputError(f"{what} is {cells!r}. Give a list.")
    return [word(cell, f"{what} has an item that") for cell in cells]


def _read_ontology(path: Path) -> tuple[dict[str, dict[str, str]], list[str], str]:
    content = read_object(path)
    slots = content.get("informable")
    if not isinstance(slots, dict) or not slots:
        raise InputError(f'{path} needs "informable": {{"SLOT": ["VALUE", ...], ...}}.')
    informable = {
        slot: {
            normalize(value): value
            for value in words(values, f"{path}: {slot!r}")
            if normalize(value) != DONTCARE
        }
        for slot, values in slots.items()
    }

    def fields(part: str) -> list[str]:
        listed = content.get(part, [])
        return words(list(listed) if isinstance(listed, dict) else listed, f"{path}: {part!r}")

    key = word(content.get("key", [*fields("other"), "name"][0]), f"{path}: 'key'")
    if key in informable:
        raise InputError(
            f"{path}: {key!r} names the entities. Take it out of the informable slots."
        )
    asked = dict.fromkeys(fields("requestable"))
    return informable, [field for field in asked if field not in (key, *informable)], key


def _read_database(path: Path) -> Table:
    return read_table(path) if is_table(path) else next(json_parts(path))


def _read_paraphrases(path: Path, terms: list[str]) -> dict[str, list[str]]:
    known = _SPECIAL | {normalize(term): lowered(term) for term in terms}
    found: dict[str, list[str]] = {}
    for term, phrases in read_object(path).items():
        if normalize(term) not in known:
            _log.warning("%s: %r is no slot or value of the domain, and is left out.", path, term)
        elif name := known[normalize(term)]:
            found.setdefault(name, []).extend(words(phrases, f"{path}: {term!r}"))
    return found
