"""What a user's turn refers to: entities of the database, things that it lacks, and details.

Known names are found in any language. The cues for everything else are English.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import NamedTuple

from ..domain import Domain
from ..tokenizer import is_content, normalize, tokenize
from ..vocabulary import UNKNOWN, Vocabulary
from .templates import POSSESSIVE, Template, slot_of, value_of


def _ending(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?:^| )(?:{pattern})$")


# Each of these matches the words just before a phrase.
_OWNER = _ending(r"(of|for|at|to|about|is|does|call|reach)( the)?")
_PREPOSITION = _ending(r"(of|for|at)( the)?")
_CALLED = _ending(r"(called|named)( the)?")
_SPEAKER = _ending(r"i'm|i am|my \S+ is|this is")
_INDEFINITE = _ending(r"an?|any|some|another")
_SOUGHT = _ending(r"(^|[.?!,] |(need|want|for|find|like|about|there|me|recommend) )(an?|any)")
_DECLINED = _ending(
    r"(not|than|instead of|besides|except|near|next to|close to|(not|\S+n't) (want|like))( the)?"
)
_NEGATED = _ending(r"(no|not|\S+n't|dont|never|without|than|instead of|except)( (?!then)\w+){0,3}")
_NO_NAME = _ending(r"i|we|you|may|can|could|please|an?|my|(like|want\w*|need|have|forgot|meant) to")
# These match anywhere in a turn.
_ABOUT_IT = re.compile(r"\b(is|are|does|do) (it|they|that|this)\b")
_GOING_BACK = re.compile(r"\b(the first|earlier|previous|original|suggested|recommended|back to)\b")
_ANOTHER = re.compile(
    r"\b(another|something else|somewhere else|anything else|(any|there) others?)\b"
)
_SEARCHING = re.compile(r"\b(suggest|suggestions?|recommend|recommendations?|preference)\b")
_QUOTES = frozenset("\"'“‘«")
_NO_NAMES = frozenset(
    normalize(word)
    for word in """place places spot venue location business shop store office branch restaurant
    hotel site ones option choice number numbers info information details contact name please thanks
    thank ok okay yes no not sorry hi hello hey instead actually maybe tell give find call need want
    like know first second third last next previous earlier original nearest closest best good nice
    telephone establishment different whichever
    suggested recommended mentioned today tonight tomorrow lunch dinner reference sure course monday
    tuesday wednesday thursday friday saturday sunday""".split()  # noqa: SIM905
)


class Names(NamedTuple):
    known: tuple[str, ...] = ()  # as the database spells them, or did in training
    unknown: str = ""  # a name or wish that the domain lacks, as the user wrote it
    exact: bool = True  # whether every name was given in full, with no unknown word nearby


class Reference(NamedTuple):
    names: Names = Names()  # if the turn asks for no detail
    owners: Names = Names()  # if it does, when an unknown phrase is likelier to be a name
    declined: tuple[str, ...] = ()  # names, as in "not X"
    stated: Mapping[str, str] = {}  # the slots for which it plainly gives one value
    facts: Mapping[str, str] = {}  # the details of an entity that it quotes, such as an address
    asked: tuple[str, ...] = ()  # the details that it calls by their names
    searches: bool = False  # whether it speaks of a search, rather than of one entity
    goes_back: bool = False  # to what the search had offered


class Referrer:
    """Resolves a turn's references. A word outside ``words`` may belong to an unknown name."""

    def __init__(self, domain: Domain, words: Vocabulary) -> None:
        self.domain, self.words, self.name = domain, words, value_of(domain.key)
        self.values = {value_of(slot) for slot in domain.informable}
        self.spelled = {name: [*map(normalize, tokenize(name))] for name in domain.by_name}
        self.in_names = {word for words in self.spelled.values() for word in words}
        ends = Counter(words[-1] for words in self.spelled.values() if words[1:])
        self.kinds = {word for word, count in ends.items() if count > 1}  # such as "clinic"

    def __call__(self, turn: Template) -> Reference:
        text, tokens = " ".join(turn.tokens), turn.tokens
        given: dict[str, set[str]] = {}
        times = Counter(place for place, _, _ in turn.values)
        for place, field, value in turn.values:
            plain = times[place] == 1 and any(map(is_content, tokenize(turn.written[place])))
            if plain and field in self.domain.informable and not _follows(_NEGATED, turn, place):
                given.setdefault(field, set()).add(value)
        about_it, back = bool(_ABOUT_IT.search(text)), bool(_GOING_BACK.search(text))
        valued = {field for _, field, _ in turn.values} & self.domain.informable.keys()
        other = bool(_ANOTHER.search(text))
        declined = tuple(
            value
            for place, field, value in turn.values
            if field == self.domain.key and (other or _follows(_DECLINED, turn, place))
        )
        return Reference(
            self._names(turn, asking=False),
            self._names(turn, asking=True),
            declined,
            {} if about_it else {slot: min(x) for slot, x in given.items() if len(x) == 1},
            {field: value for _, field, value in turn.values if field in self.domain.requestable},
            tuple(
                detail
                for detail in self.domain.details
                if (about_it if detail in valued else slot_of(detail) in tokens)
            ),
            not about_it and bool(valued or declined or back or other or _SEARCHING.search(text)),
            back,
        )

    def _names(self, turn: Template, asking: bool) -> Names:
        known, partial, unknown, exact = list[str](), list[str](), "", True
        for span in self._phrases(turn):
            if _follows(_DECLINED, turn, span[0]) or _follows(_SPEAKER, turn, span[0]):
                continue
            said = re.sub("(?i)['’]s$", "", " ".join(turn.written[place] for place in span))
            places = [place for place in span if turn.tokens[place] == self.name]
            strange = [place for place in span if self._is_strange(turn.tokens[place])]
            exact = exact and not strange
            if places and any(
                _is_capitalised(turn, x) or turn.tokens[x].isdigit() for x in strange
            ):
                unknown = said  # as "Maple Clinic West" is, beside a "Maple Clinic"
            elif places:
                for place in places:
                    found, whole = self._meant(turn, place)
                    known, exact = known + found, exact and whole
            elif self._is_name(turn, span, strange, asking):
                found = self._holding([x for i in span for x in tokenize(turn.written[i])])
                partial, unknown = partial + found, unknown if found else said
            elif strange and self._is_wish(turn, span):
                unknown = unknown or said
        known += [] if unknown else partial
        return Names(tuple(dict.fromkeys(known)), unknown, exact and not partial)

    def _phrases(self, turn: Template) -> Iterator[list[int]]:
        """The runs of names, values and other words that a name could hold."""

        def may_name(place: int) -> bool:
            token = turn.tokens[place]
            if token.startswith("[") and token != "[":
                return token == self.name or token in self.values
            continues = place > 0 and is_content(turn.tokens[place - 1])
            if continues and token.isdigit():  # as in "Gate 12"
                return turn.written[place - 1][0].isupper() or turn.tokens[place - 1] == self.name
            if continues and _is_capitalised(turn, place):
                return is_content(token) and token not in ("please", "thanks")
            return is_content(token) and normalize(token).removesuffix(POSSESSIVE) not in _NO_NAMES

        runs = groupby(range(len(turn.tokens)), may_name)
        return (list(places) for inside, places in runs if inside)

    def _is_strange(self, token: str) -> bool:
        plain = not token.startswith("[") and normalize(token) not in self.kinds
        return plain and self.words.encode([token]) == [UNKNOWN]

    def _meant(self, turn: Template, place: int) -> tuple[list[str], bool]:
        """The names that a placeholder stands for, and whether one was given whole."""
        written = turn.written[place]
        as_verb = _follows(_NO_NAME, turn, place) or turn.tokens[place + 1 :][:1] == ["for"]
        if as_verb and written.isalpha() and not _is_capitalised(turn, place):
            return [], True  # "May I ask" names no restaurant called Ask.
        names = [x for at, field, x in turn.values if (at, field) == (place, self.domain.key)]
        whole = [name for name in names if _letters(name) == _letters(written)]
        return whole or names, bool(whole)

    def _is_name(self, turn: Template, span: list[int], strange: list[int], asking: bool) -> bool:
        """Whether a phrase with no known name in it is used as a name."""
        own = [place for place in span if turn.tokens[place] not in self.values]
        words = [normalize(turn.tokens[place]) for place in own]
        if not set(words) - self.kinds or _follows(_INDEFINITE, turn, span[0]):
            return False
        if _follows(_CALLED, turn, span[0]):
            return True
        capitals = [place for place in span if _is_capitalised(turn, place)]
        proper = bool(set(capitals) & set(strange if len(capitals) < 2 else own))
        owns = turn.tokens[span[-1]].endswith(POSSESSIVE)
        before_slot = "".join(turn.tokens[span[-1] + 1 :][:1]) in map(
            slot_of, self.domain.requestable
        )
        cued = _follows(_OWNER, turn, span[0])
        if strange and strange[0] < span[-1] and words[-1] in self.kinds and own == span:
            return True
        if not asking:
            searching = any(x in self.values for i, x in enumerate(turn.tokens) if i not in span)
            return proper and cued and not searching
        if proper and (cued or owns or before_slot or len(capitals) > 1):
            return True
        like_a_name = len(own) > 1 and self.in_names.issuperset(words)
        return bool(strange or like_a_name) and (owns or _follows(_PREPOSITION, turn, span[0]))

    def _is_wish(self, turn: Template, span: list[int]) -> bool:
        """Return whether an unknown phrase stands where a value would: "I need a cardiologist"."""
        open_slots = [x for x in self.domain.informable if value_of(x) not in turn.tokens]
        if not open_slots or any(turn.tokens[place] in self.values for place in span):
            return False
        slot_follows = set(turn.tokens[span[-1] + 1 :][:1]) & set(map(slot_of, open_slots))
        last_is_strange = self._is_strange(turn.tokens[span[-1]])
        return bool(slot_follows and last_is_strange) or _follows(_SOUGHT, turn, span[0])

    def _holding(self, tokens: list[str]) -> list[str]:
        words = {normalize(token).removesuffix(POSSESSIVE) for token in tokens}
        return [
            name
            for name, spelled in self.spelled.items()
            if words <= {word.removesuffix(POSSESSIVE) for word in spelled}
        ]


def _follows(cue: re.Pattern[str], turn: Template, place: int) -> bool:
    before = (token for token in turn.tokens[max(place - 5, 0) : place] if token not in _QUOTES)
    return cue.search(" ".join(before)) is not None


def _is_capitalised(turn: Template, place: int) -> bool:
    """Return whether a word is capitalised mid-sentence, in a text that is not all capitals."""
    opens = not place or turn.tokens[place - 1] in (".", "!", "?")
    return turn.written[place][0].isupper() and not opens and any(map(str.islower, turn.written))


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, normalize(text).removeprefix("the ")))
