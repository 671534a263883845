"""Words from text in any script."""

import unicodedata
from collections.abc import Container, Iterable
from functools import cache, lru_cache
from importlib.resources import files

import regex

# These scripts put no spaces between words, so each written character is a token.
_UNSPACED = "".join(
    rf"\p{{{script}}}"
    for script in ("Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar")
)
_LETTER = rf"[[\w\u200c\u200d\u00ad]--[{_UNSPACED}]]"
_TOKEN = regex.compile(
    rf"(?V1){_LETTER}+(?:(?:['’]|(?<=\d)[.,](?=\d)){_LETTER}+)*|(?![\s\u200b\ufeff])\X"
)
_UNSPACED_LETTER = regex.compile(rf"(?=[{_UNSPACED}])\X")
_LOST_IN_CAPITALS = regex.compile(r"(?<=[ij]\p{M}*)\u0307|(?<=\p{Greek})\p{M}+")
JOINER = "\u200b"  # No token starts with this.
_ANY_LETTER = regex.compile(r"\p{L}|\p{Extended_Pictographic}")


def tokenize(text: str) -> list[str]:
    """Words, numbers and single symbols, exactly as written."""
    return _TOKEN.findall(text)


def offsets(text: str) -> list[tuple[int, int]]:
    """The (start, end) characters of each token of ``tokenize``."""
    return [match.span() for match in _TOKEN.finditer(text)]


def joined_tokens(text: str) -> list[str]:
    """As ``tokenize``, with ``JOINER`` before each token that follows no space."""
    words = map(tokenize, text.split())
    return [JOINER * bool(i) + token for word in words for i, token in enumerate(word)]


def spelled_out(tokens: Iterable[str]) -> str:
    """The text of ``joined_tokens``."""
    return "".join(x[1:] if x[0] == JOINER else f" {x}" for x in tokens).lstrip()


@lru_cache(maxsize=2**18)
def lowered(token: str) -> str:
    """A token as it is shown: in lower case, and still spelled right."""
    return unicodedata.normalize("NFKC", token).lower().replace("’", "'")


@lru_cache(maxsize=2**18)
def normalize(token: str) -> str:
    """The form under which tokens are compared, which is the same in any case.

    Beyond Unicode's folding (ß and SS, ς and σ), it drops what capitals leave out or blur: the dot
    that tells i from the Turkish ı, and Greek accents.
    """
    letters = unicodedata.normalize("NFD", lowered(token).casefold().replace("ı", "i"))
    return unicodedata.normalize("NFKC", _LOST_IN_CAPITALS.sub("", letters))


def capitalized(text: str, letters: Container[str]) -> str:
    """With a first capital. An alphabet whose ``letters`` include ı keeps the dot of i."""
    return ("İ" if text[:1] == "i" and "ı" in letters else text[:1].upper()) + text[1:]


def space_unspaced(text: str) -> str:
    """With spaces around each character of a script that has none between its words."""
    return _UNSPACED_LETTER.sub(r" \g<0> ", text)


def is_word(token: str) -> bool:
    """Whether a token has a letter or emoji."""
    return _ANY_LETTER.search(token) is not None


def is_content(word: str) -> bool:
    """Whether a token is a word, and not an English function word."""
    return normalize(word) not in _stop_words() and is_word(word)


@cache
def _stop_words() -> frozenset[str]:
    return frozenset((files(__package__) / "stop_words.txt").read_text("utf-8").split())
