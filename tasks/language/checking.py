from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ...data.domain import DONTCARE, Domain, Entity
from ...data.language.filling import Lexicalizer
from ...data.language.templates import COUNT, slot_of, value_of
from ...data.vocabulary import UNKNOWN, Vocabulary
from .lookup import Focus

_MOST_LISTED = 5  # entities in one reply
_DENIALS = frozenset({"no", "not", "none", "nothing", "sorry", "unfortunately", "cannot"})


class Said(NamedTuple):
    tokens: Sequence[str]
    text: str
    fixed: bool = False


def refusing_words(replies: Iterable[tuple[Sequence[str], bool]]) -> list[str]:
    """Finds the words that occur almost only in replies given when no entity matched."""
    without, total = Counter[str](), Counter[str]()
    for tokens, matched in replies:
        words = {token for token in tokens if token.isalpha()}
        total.update(words)
        without.update(() if matched else words)
    return sorted(word for word, count in without.items() if count >= max(0.9 * total[word], 2))


class Checker:
    """Checks replies. ``refusing`` has the ids of words that mean that nothing matches."""

    def __init__(
        self, domain: Domain, lexicalizer: Lexicalizer, words: Vocabulary, refusing: Iterable[int]
    ) -> None:
        self.domain, self.lexicalizer, self.name = domain, lexicalizer, value_of(domain.key)
        self.denials = _DENIALS.union(words.symbols[number] for number in refusing)
        # No recorded reply gave these, so the decoder cannot.
        self.untaught = {x for x in domain.requestable if words.encode([value_of(x)]) == [UNKNOWN]}

    def __call__(
        self,
        tokens: Sequence[str],
        focus: Focus,
        constraints: Mapping[str, str],
        asked: Sequence[str],
        answers: bool,
    ) -> Said:
        """Fills in the decoder's ``tokens``, or returns a fixed sentence instead.

        :param asked: the details that the user asked for by name.
        :param answers: whether the reply must be about an entity; a farewell need not be.
        """
        entity, denies = focus.entity, any(x in self.denials or x.endswith("n't") for x in tokens)
        own = Said(tokens, self.lexicalizer.fill(tokens, entity, focus.matches, constraints))
        if entity is None and focus.named:
            return _joined(self._several(focus)) if answers or denies or focus.changed else own
        if entity is None:
            return self._no_match(constraints) if answers and not denies else own
        wanted = [*dict.fromkeys([*focus.requests, *(x for x in asked if x not in constraints)])]
        lacks = any(x not in entity for x in wanted if x in self.domain.requestable)
        ignores = focus.named and focus.changed and not asked and self.name not in tokens
        untaught = not self.untaught.isdisjoint(wanted)
        if lacks or untaught or ignores or self._evades(tokens, focus, denies):
            return _joined(self._facts(entity, wanted, ()))
        gives = any(value_of(detail) in tokens for detail in self.domain.requestable)
        if focus.unclear and gives and self.name not in tokens:
            return Said([self.name, ":", *tokens], f"{entity[self.domain.key]}: {own.text}")
        return own

    def _evades(self, tokens: Sequence[str], focus: Focus, denies: bool) -> bool:
        """Whether a reply about an entity fails to answer, in a way that could mislead."""
        omits = any(value_of(detail) not in tokens for detail in focus.requests)
        if not focus.named:  # Digits in place of a placeholder were memorised in training.
            refuses = (
                focus.changed and denies and self.name not in tokens and "problem" not in tokens
            )
            return refuses or (omits and any(x[0].isdigit() for x in tokens))
        if not focus.requests:
            return focus.changed and denies
        describes = not self.domain.informable.keys().isdisjoint(focus.requests)
        return omits or (describes and self.name not in tokens)

    def _no_match(self, constraints: Mapping[str, str]) -> Said:
        slots = [slot for slot, value in constraints.items() if value != DONTCARE]
        wish = [x for slot in slots for x in ("and", slot_of(slot), value_of(slot))][1:]
        return self._sentence(f"sorry , there is no match for {' '.join(wish)} .", constraints)

    def _several(self, focus: Focus) -> Iterator[Said]:
        """Reports any name that was not found, and describes each entity that was."""
        if focus.missing:
            template = f"sorry , there is no match for {self.name} ."
            yield self._sentence(template, {self.domain.key: focus.missing})
        if len(focus.matches) > _MOST_LISTED:
            tokens = f"there are {COUNT} matches for that name . which do you mean ?".split()
            yield Said(tokens, self.lexicalizer.fill(tokens, None, focus.matches, {}))
            return
        for entity in focus.matches:
            twins = [x for x in focus.matches if x[self.domain.key] == entity[self.domain.key]]
            apart = [x for x in self.domain.details if len({twin.get(x) for twin in twins}) > 1]
            apart = [x for x in apart if x in entity and x not in focus.requests]
            yield from self._facts(entity, focus.requests, apart[:2])

    def _facts(
        self, entity: Entity, details: Sequence[str], apart: Sequence[str]
    ) -> Iterator[Said]:
        """States the entity's ``details``. The fields ``apart`` distinguish it from namesakes."""
        marks = " , ".join(map(value_of, apart))
        name = f"{self.name} ( {marks} )" if apart else self.name
        for detail in details:
            slot, value = slot_of(detail), value_of(detail)
            known = f"the {slot} of {name} is {value} ."
            unknown = f"no {slot} is listed for {name} ."
            yield self._sentence(known if detail in entity else f"sorry , {unknown}", entity)
        if not details:
            fields = [x for x in dict.fromkeys([*self.domain.informable, *apart]) if x in entity]
            facts = " , ".join(f"{slot_of(x)} {value_of(x)}" for x in fields)
            yield self._sentence(f"{self.name} is listed{f' with {facts}' * bool(facts)} .", entity)

    def _sentence(self, template: str, facts: Mapping[str, str]) -> Said:
        tokens = template.split()
        return Said(tokens, self.lexicalizer.fill(tokens, dict(facts), [], {}), True)


def _joined(sentences: Iterable[Said]) -> Said:
    parts = list(sentences)
    return Said([x for part in parts for x in part.tokens], " ".join(x.text for x in parts), True)
