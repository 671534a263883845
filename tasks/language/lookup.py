"""The database operator: which entities a turn is about, by search or by name."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...data.dialogues import Wish
from ...data.domain import Domain, Entity, meets
from ...data.language.references import Names, Reference


class Focus(NamedTuple):
    """The entities under discussion. Naming one suspends the search until the user resumes it."""

    matches: Sequence[Entity] = ()  # those that have the name, or else meet the constraints
    entity: Entity | None = None  # the one whose facts a reply gives
    requests: tuple[str, ...] = ()  # the details that this turn asks for
    named: bool = False
    missing: str = ""  # what the user asked for and the domain lacks
    offered: Entity | None = None  # the entity that the search last offered
    stated: Mapping[str, str] = {}  # the values that the user has plainly given so far
    changed: bool = False  # whether this turn brought up something else
    unclear: bool = False  # whether the user may have meant another entity


def look_up(domain: Domain, wish: Wish, said: Reference, another: bool, last: Focus) -> Focus:
    """Updates the focus after a turn. ``another`` is true if the user wants another entity."""
    stated = {**last.stated, **({} if said.owners.known else said.stated)}
    return _focus(domain, wish, said, another, last)._replace(stated=stated)


def _focus(domain: Domain, wish: Wish, said: Reference, another: bool, last: Focus) -> Focus:
    asking = bool(wish.requests or said.asked)
    names = said.owners if asking else said.names
    requests = tuple(dict.fromkeys([*said.asked, *wish.requests]))
    moving_on = (another or bool(said.declined)) and not asking
    passed = {*said.declined, *([last.entity[domain.key]] if last.entity else [])}
    if names.unknown or (names.known and not (moving_on and passed.issuperset(names.known))):
        held = {slot: x for slot, x in last.stated.items() if wish.constraints.get(slot) == x}
        return _by_name(domain, names, said, held, requests, last)
    if last.named and len(last.matches) > 1:
        meant = [entity for entity in last.matches if meets(entity, {**said.stated, **said.facts})]
        if 0 < len(meant) < len(last.matches):  # The user has said which of them.
            only, requests = None if meant[1:] else meant[0], requests or last.requests
            return Focus(meant, only, requests, True, "", last.offered, changed=True)
    if last.named and not (said.searches or moving_on):
        return last._replace(requests=requests, changed=False, unclear=not names.exact)

    matches = domain.query(wish.constraints)
    current = last.offered if said.goes_back or last.entity not in matches else last.entity
    wanted = [entity for entity in matches if entity[domain.key] not in said.declined] or matches
    if current is None or current not in wanted:
        entity = max(wanted, key=len, default=None)
    else:
        entity = wanted[(wanted.index(current) + another) % len(wanted)]
    changed = entity != last.entity
    unclear = not names.exact or (changed and (last.named or last.entity is not None))
    return Focus(
        matches, entity, wish.requests, False, "", entity, changed=changed, unclear=unclear
    )


def _by_name(
    domain: Domain,
    names: Names,
    said: Reference,
    constraints: Mapping[str, str],
    requests: tuple[str, ...],
    last: Focus,
) -> Focus:
    """Constraints only choose among the entities that share a name."""
    found, missing = list[Entity](), [names.unknown] if names.unknown else []
    for name in names.known:
        rows = domain.by_name.get(name, [])
        missing += [] if rows else [name]
        for wanted in said.facts, said.stated, constraints:
            rows = [entity for entity in rows if meets(entity, wanted)] or rows
        found += {tuple(entity.items()): entity for entity in rows}.values()
    entity = found[0] if len(found) == 1 and not missing else None
    # A stated value that the entity lacks is a question, as in "Is X a dentist?"
    doubted = [x for x in said.stated if entity and entity.get(x) != said.stated[x]]
    requests = tuple(dict.fromkeys([*requests, *doubted]))
    changed = entity is None or entity != last.entity
    focus = Focus(found, entity, requests, True, " or ".join(missing), last.offered)
    return focus._replace(changed=changed, unclear=not names.exact)
