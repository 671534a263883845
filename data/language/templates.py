"""Delexicalisation: replacing a domain's slots and values in text by placeholders."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import regex

from ..domain import DONTCARE, Domain
from ..tokenizer import is_content, lowered, normalize, tokenize

COUNT = "[count]"  # the number of matching entities
ADVERB = "-ly"  # follows a value, as in "cheaply"
POSSESSIVE = "'s"  # follows a name
_SHORTEST_PART = 3  # A name or detail is recognised by this many of its first words.
_SYMBOLS = regex.compile(r"[\W_]")
_LEADING_ZERO = regex.compile(r"^0+(?=\d{7})")  # People drop it from telephone numbers.
_INSIDE_A_CLAUSE = regex.compile(r"[^\w.,;:!?]|_")


def value_of(field: str) -> str:
    return f"[value_{'_'.join(field.split())}]"


def slot_of(field: str) -> str:
    return f"[slot_{'_'.join(field.split())}]"


class Meaning(NamedTuple):
    placeholder: str
    field: str = ""
    value: str = ""


class Template(NamedTuple):
    tokens: list[str]  # words in lower case, and placeholders
    written: list[str]  # what the text has for each
    values: list[tuple[int, str, str]]  # a position, and a field and value that may be meant there


class Delexicalizer:
    """Replaces the longest phrases that it knows, from left to right.

    Case, spaces and hyphens do not matter, nor any punctuation in a phrase that has a digit.

    :param former: names that are still recognised, though the database no longer has them.
    """

    def __init__(self, domain: Domain, former: Iterable[str] = ()) -> None:
        self.most = len(domain.entities)
        self.endings = {ADVERB: {*domain.informable}, POSSESSIVE: {domain.key}}
        self.meanings: dict[str, list[Meaning]] = {}
        for phrase, meaning in _phrases(domain, former):
            listed = self.meanings.setdefault(_key(_trimmed(tokenize(phrase)) or [phrase]), [])
            if meaning not in listed:
                listed.append(meaning)
        stems = (_SYMBOLS.sub("", key).lstrip("0") for key in self.meanings)
        bare = (stem + ending[1:] for stem in stems for ending in self.endings)
        self.beginnings = {key[:end] for key in bare for end in range(len(key) + 1)}

    def __call__(
        self, text: str, *, reply: bool = False, state: Mapping[str, str] | None = None
    ) -> Template:
        """Build a template. A ``reply`` has counts and no `DONTCARE`. ``state`` picks the slot of
        an ambiguous value."""
        words, template, start = tokenize(text), Template([], [], []), 0
        while start < len(words):
            end, meanings, ending = self._longest(words, start)
            meanings = [m for m in meanings if not (reply and m.value == DONTCARE)]
            if meanings:
                said = [m for m in meanings if state and state.get(m.field) == m.value]
                place = len(template.tokens)
                template.values.extend((place, m.field, m.value) for m in meanings if m.field)
                token = (said or meanings)[0].placeholder
            else:
                end, token = start + 1, "".join(lowered(words[start]).split())
                if reply and token.isdecimal() and len(token) < 10 and int(token) <= self.most:
                    token = COUNT
            written = " ".join(words[start:end])
            template.tokens.extend([token, ending] if ending else [token])
            stem = written[:-2].rstrip("'’ ") or written
            template.written.extend([stem, written[-2:]] if ending else [written])
            start = end
        return template

    def _longest(self, words: list[str], start: int) -> tuple[int, list[Meaning], str]:
        """Where the phrase ends, what it may mean, and any ending that it has."""
        found: tuple[int, list[Meaning], str] = start + 1, [], ""
        bare = ""
        for end in range(start + 1, len(words) + 1):
            letters = _SYMBOLS.sub("", normalize(words[end - 1]))
            if not letters and end > start + 1:  # A phrase ends on a word.
                continue
            bare += letters
            if bare.lstrip("0") not in self.beginnings:
                break
            key = _key(words[start:end])
            owns = lowered("".join(words[start:end])).endswith(POSSESSIVE)
            ending = POSSESSIVE if owns else ADVERB
            stem = self.meanings.get(key.removesuffix(ending[1:]), [])
            if key in self.meanings:
                found = end, self.meanings[key], ""
            elif stem := [meaning for meaning in stem if meaning.field in self.endings[ending]]:
                found = end, stem, ending
            if not letters:
                break
        return found


def _key(words: Sequence[str]) -> str:
    joined = "".join(map(normalize, words))
    if not any(map(str.isdigit, joined)):
        return _INSIDE_A_CLAUSE.sub("", joined) or joined
    return _LEADING_ZERO.sub("", _SYMBOLS.sub("", joined))


def _trimmed(words: list[str]) -> list[str]:
    places = [place for place, word in enumerate(words) if _SYMBOLS.sub("", word)]
    return words[places[0] : places[-1] + 1] if places else []


def _plain(name: str) -> str:
    """Strip a name's accents and punctuation, as users often do."""
    letters = unicodedata.normalize("NFKD", name.replace("&", " and "))
    return regex.sub(r"(?<=\p{Latin})\p{M}+|[.,;:!?]", "", letters)


def _phrases(domain: Domain, former: Iterable[str]) -> Iterator[tuple[str, Meaning]]:
    """Where a phrase has several meanings, the first is preferred."""
    wordings = domain.wordings
    for slot, values in domain.informable.items():
        for value in values:
            yield from ((text, Meaning(value_of(slot), slot, value)) for text in wordings(value))
    facts = [
        Meaning(value_of(field), field, entity[field])
        for field in (domain.key, *domain.requestable)
        for entity in domain.entities
        if field in entity
    ]
    yield from ((fact.value, fact) for fact in facts)
    for field in domain.key, *domain.details:
        yield from ((text, Meaning(slot_of(field))) for text in wordings(field))
    for text in domain.paraphrases.get(DONTCARE, []):
        yield text, Meaning(value_of(DONTCARE), value=DONTCARE)
    whole = {fact.value for fact in facts}
    for fact in facts:  # People drop a name's article, and the end of a long name or address.
        words = fact.value.split()
        parts = [words[:end] for end in range(_SHORTEST_PART, len(words))]
        parts += [words[1:]] if words[1:] and normalize(words[0]) == "the" else []
        for part in parts:
            if is_content(part[-1]) and " ".join(part) not in whole:
                yield " ".join(part), fact
    name, now = value_of(domain.key), {_key(tokenize(x)) for x in domain.by_name}
    gone = [x for x in former if _key(tokenize(x)) not in now]
    for each in *domain.by_name, *gone:
        meaning = Meaning(name, domain.key, each)
        yield from ((text, meaning) for text in (each, _plain(each)) if text.strip())
