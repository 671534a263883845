import re
from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable, Mapping, Sequence

from ..domain import DONTCARE, Domain, Entity
from ..tokenizer import capitalized, tokenize
from .templates import ADVERB, COUNT, POSSESSIVE, Template, slot_of, value_of

_VOWEL_SOUND = re.compile(r"(?i)(?!eu|uni|us[eu]|one)[aeiou]|hour")
_ENDS_A_SENTENCE = frozenset(".!?")
_NO_SPACE_BEFORE = frozenset(".,!?;:)%-/'。、，？！")
_NO_SPACE_AFTER = frozenset("(-/'$£€。、，？！")


def usual_wordings(templates: Iterable[Template]) -> dict[str, str]:
    """Return the commonest casing of words and wording of slots, alone and after each token."""
    seen: dict[str, Counter[str]] = defaultdict(Counter)
    for tokens, written, _ in templates:
        for before, token, text in zip([".", *tokens], tokens, written, strict=False):
            if token.startswith("[slot_"):
                seen[token][text.lower()] += 1
                seen[f"{before} {token}"][text.lower()] += 1
            elif before not in _ENDS_A_SENTENCE and text.lower() == token:
                seen[token][text] += 1
    usual = {token: texts.most_common(1)[0][0] for token, texts in seen.items()}
    return {token: text for token, text in sorted(usual.items()) if text != token}


class Lexicalizer:
    def __init__(self, domain: Domain, wordings: Mapping[str, str], words: Collection[str]) -> None:
        self.letters = set("".join(words))
        self.english = all(word in words for word in ("a", "an", "the"))
        fields = domain.key, *domain.details
        self.fields = {value_of(field): field for field in fields}
        self.wordings = {slot_of(field): field for field in fields} | dict(wordings)

    def lacking(self, entity: Entity | None, state: Mapping[str, str]) -> list[str]:
        """The placeholders that ``fill`` has no value for."""
        facts = _facts(entity, state)
        absent = (placeholder for placeholder, field in self.fields.items() if field not in facts)
        return [*absent, value_of(DONTCARE)]

    def fill(
        self,
        tokens: Sequence[str],
        entity: Entity | None,
        matches: Sequence[Entity],
        state: Mapping[str, str],
    ) -> str:
        """Fill placeholders from ``entity`` or, if there is none, from the user's constraints.

        A placeholder that is repeated in a list ("X, Y or Z") runs through the other matches.
        """
        words: list[str] = []
        facts, listed = _facts(entity, state), list[str]()
        for place, (before, token) in enumerate(zip([".", *tokens], tokens, strict=False)):
            if field := self.fields.get(token):
                listed = listed if token in tokens[max(place - 3, 0) : place] else []
                known = (each.get(field) for each in (facts, *matches))
                listed.append(next((x for x in known if x and x not in listed), facts[field]))
                if before in ("a", "an") and self.english:
                    words[-1] = "an" if _VOWEL_SOUND.match(listed[-1]) else "a"
                words.append(listed[-1])
            elif token == COUNT:
                words.append(str(len(matches)))
            else:
                usual = self.wordings.get(token, token)
                words.append(self.wordings.get(f"{before} {token}", usual))
        return _join(words, self.letters)


def _facts(entity: Entity | None, state: Mapping[str, str]) -> Entity:
    return entity or {slot: value for slot, value in state.items() if value != DONTCARE}


def _join(words: Sequence[str], letters: Container[str]) -> str:
    text = ""
    for before, word in zip([".", *words], words, strict=False):
        if word in (ADVERB, POSSESSIVE):
            text += word.removeprefix("-")
            continue
        if before in _ENDS_A_SENTENCE and word.split()[0].replace("'", "").isalpha():
            word = capitalized(word, letters)
        seam = text[-1:] + word[0]
        unspaced = seam.isalpha() and len(tokenize(seam)) > 1  # as Chinese is
        tight = not text or unspaced or word in _NO_SPACE_BEFORE or before in _NO_SPACE_AFTER
        text += word if tight else f" {word}"
    return text
