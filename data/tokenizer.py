import unicodedata
from collections.abc import Callable, Container, Iterable, Sequence
from functools import cache, lru_cache
from importlib.resources import files
from typing import Self

import regex

# These scripts put no spaces between words, so each written character is a token.
_UNSPACED = "".join(
    rf"\p{{{script}}}"
    for script in ("Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar")
)
# Invisible characters: soft hyphens, joiners, direction marks, selectors and controls.
UNSEEN = r"[\p{Default_Ignorable_Code_Point}[\p{Cc}--[\s\x1c-\x1f]]]"
LETTER = rf"[\w--[{_UNSPACED}{UNSEEN}]]"
_BOND = rf"{UNSEEN}+|{UNSEEN}*['’]{UNSEEN}*|(?<=\d){UNSEEN}*[.,]{UNSEEN}*(?=\d)"
_WORD = rf"{LETTER}+(?:(?:{_BOND}){LETTER}+)*[\u200c\u200d]*"
# The words that French, Italian and Catalan shorten before a vowel, as in l'école.
_ELIDED = (
    r"(?i:[cdjlmnstv]|ch|gl|(?:jus|lors|puis|quoi|quel)?qu|(?:a|co|da|de|ne|que|su)ll"
    r"|un|nessun|quest|anch|senz|tutt|mezz|com|cos|dov|quand|quant)"
    rf"{UNSEEN}*['’ʼ](?={UNSEEN}*(?:(?i:[aeiouyhàáâäæèéêëìíîïòóôöœùúûü])|\d|(?<=[lL].)\p{{Lu}}{{2}}))"
)
SYMBOL = rf"(?![\s\x1c-\x1f{UNSEEN}])\X"
# The long-vowel mark of Japanese belongs to no script. A longer run is no one word.
UNSPACED_PART = rf"[{_UNSPACED}ー]"
_RUN = rf"(?<!{UNSPACED_PART}\p{{M}}*)(?:(?={UNSPACED_PART})\X){{1,12}}+(?!{UNSPACED_PART})"
# A regional flag is a black one with tags that are not drawn themselves.
_NOT_DRAWN = regex.compile(
    rf"(?V1)🏴[\U000e0020-\U000e007f]+(*SKIP)(*FAIL)|{UNSEEN}|(?<=.)\p{{Emoji_Modifier}}"
)
_NOT_SHAPING = regex.compile(rf"(?V1)[{UNSEEN}--[\u200c\u200d\p{{VS}}\U000e0020-\U000e007f]]")
_SEAM = regex.compile(rf"(?={UNSPACED_PART})\X( ?)(?={UNSPACED_PART})")
_UNSPACED_LETTER = regex.compile(rf"(?=[{_UNSPACED}])\X")
_LOST_IN_CAPITALS = regex.compile(r"(?<=[ij]\p{M}*)\u0307|(?<=\p{Greek})\p{M}+")
JOINER = "\u200b"  # No token starts with this.
_ANY_LETTER = regex.compile(r"\p{L}|\p{Extended_Pictographic}|\p{Regional_Indicator}")


Offsets = Sequence[tuple[int, int]]  # start and end, in code points
Split = Callable[[str], list[str]]  # a tokeniser


class Tokens(list[str]):
    """Tokens that know the ``text`` that they come from, and their places in it."""

    __slots__ = "_offsets", "text"

    def __init__(self, tokens: Iterable[str] = (), text: str = "", offsets: Offsets = ()) -> None:
        super().__init__(tokens)
        self.text, self._offsets = text, offsets

    @classmethod
    def at(cls, text: str, offsets: Offsets) -> Self:
        return cls((text[start:end] for start, end in offsets), text, offsets)

    @property
    def offsets(self) -> Offsets:
        self._offsets = self._offsets or locate(self.text, self)
        return self._offsets

    def part(self, start: int, end: int) -> "Tokens":
        """Return a slice of the tokens, with the corresponding substring as its text."""
        own = self.offsets[start:end]
        first, last = (own[0][0], own[-1][1]) if own else (0, 0)
        places = [(a - first, b - first) for a, b in own]
        return Tokens(self[start:end], self.text[first:last], places)


def tokenize(text: str, spaced: bool = False, split_elisions: bool = True) -> Tokens:
    """Split text into words, numbers and symbols: ``tokenize("Hi!") == ["Hi", "!"]``.

    :param spaced: whether text in scripts such as Chinese is already segmented by spaces.
    :param split_elisions: whether "l'école" is "l'" and "école".
    """
    return Tokens(_token_pattern(spaced, split_elisions).findall(text), text)


@cache
def _token_pattern(spaced: bool, split_elisions: bool) -> regex.Pattern:
    kinds = [_RUN] * spaced + [_ELIDED] * split_elisions + [_WORD, SYMBOL]
    return regex.compile(f"(?V1){'|'.join(kinds)}")


def locate(text: str, tokens: Iterable[str]) -> list[tuple[int, int]]:
    """Return the (start, end) offsets of tokens that occur in ``text`` in this order."""
    found, end = [], 0
    for token in tokens:
        start = text.index(token, end)
        found.append((start, end := start + len(token)))
    return found


def offsets(text: str) -> Offsets:
    return tokenize(text).offsets


def is_spaced(texts: Iterable[str], least: float = 0.2) -> bool:
    """Return whether text in an unspaced script has been segmented into words by spaces.

    :param least: the share of the gaps between its characters that must be spaces.
    """
    seams = [gap for text in texts for gap in _SEAM.findall(text)]
    return least * len(seams) < seams.count(" ") < 0.9 * len(seams)


def joined_tokens(text: str, split: Split = tokenize) -> list[str]:
    """Tokenise, and prefix ``JOINER`` to each token that has no space before it."""
    words = map(split, text.split())
    return [JOINER * bool(i) + token for word in words for i, token in enumerate(word)]


def spelled_out(tokens: Iterable[str]) -> str:
    """Invert ``joined_tokens``."""
    return "".join(x[1:] if x[0] == JOINER else f" {x}" for x in tokens).lstrip()


@lru_cache(maxsize=2**18)
def lowered(token: str) -> str:
    """Lower-case a token for display. Unlike ``normalize``, this preserves its spelling."""
    shown = unicodedata.normalize("NFKC", _NOT_SHAPING.sub("", token) or token)
    return shown.lower().replace("’", "'").replace("ʼ", "'")


@lru_cache(maxsize=2**18)
def visible(token: str) -> str:
    """Remove invisible characters and emoji skin tones."""
    return _NOT_DRAWN.sub("", token) or token


@lru_cache(maxsize=2**18)
def normalize(token: str) -> str:
    """Return the case-insensitive form under which tokens are compared.

    It keeps the ``visible`` characters and applies Unicode case folding. It also drops distinctions
    that capitals lose: the dot that tells i from the Turkish ı, and Greek accents.
    """
    letters = unicodedata.normalize("NFD", lowered(visible(token)).casefold().replace("ı", "i"))
    return unicodedata.normalize("NFKC", _LOST_IN_CAPITALS.sub("", letters))


def capitalized(text: str, letters: Container[str]) -> str:
    """Capitalise the first letter. If ``letters`` includes the Turkish ı, then i becomes İ."""
    return ("İ" if text[:1] == "i" and "ı" in letters else text[:1].upper()) + text[1:]


def space_unspaced(text: str) -> str:
    """Put spaces around each character of a script that has none between its words."""
    return _UNSPACED_LETTER.sub(r" \g<0> ", text)


@lru_cache(maxsize=2**18)
def is_word(token: str) -> bool:
    """Whether a token has a letter or emoji."""
    return _ANY_LETTER.search(token) is not None


def gist(tokens: Sequence[str]) -> str:
    """Return a key for finding duplicate texts, which ignores case, spacing and punctuation."""
    words = [token for token in tokens if is_word(token) or token[:1].isdigit()]
    return " ".join(map(normalize, words or tokens))


def is_content(word: str) -> bool:
    """Whether a token is a word, and not an English function word."""
    return normalize(word) not in english_stop_words() and is_word(word)


@cache
def english_stop_words() -> frozenset[str]:
    return frozenset((files(__package__) / "stop_words.txt").read_text("utf-8").split())
