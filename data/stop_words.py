"""The languages of a corpus, and their function words. All words here are normalised."""

import tomllib
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cache
from importlib.resources import files
from itertools import pairwise
from typing import NamedTuple, Self

import regex
import stopwordsiso

from .tokenizer import english_stop_words, is_word, normalize

_MOST_TEXTS, _MOST_WORDS = 5000, 200  # that are read to find the languages
_LEAD = 2  # stop words by which a text must favour a language, to count for it
_LEAST_SHARE = 0.01  # of the texts, for a language beside the main one
_RATE = 0.1  # A homograph is at least this frequent, beside the stop word.
# A Japanese word in hiragana alone is mostly grammar. A noun among them often has a case particle.
_KANA, _PARTICLES = regex.compile(r"\p{Hiragana}+(?<!..しい)"), frozenset("をがはのにも")
_FEWEST_USES, _WITH_PARTICLE = 3, 0.3


@cache
def listed(language: str) -> frozenset[str]:
    """A language's stop words. The library's English list has many nouns, so we keep our own."""
    if language == "en":
        return english_stop_words()
    corrections = tomllib.loads((files(__package__) / "stop_words.toml").read_text("utf-8"))
    added, kept = (corrections[x].get(language, "").split() for x in ("add", "keep"))
    words = filter(is_word, [*stopwordsiso.stopwords(language), *added])
    return frozenset(map(normalize, words)) - frozenset(map(normalize, kept))


def has_list(language: str) -> bool:
    return bool(stopwordsiso.has_lang(language))


def language_of(words: Collection[str], languages: Sequence[str], lead: int = 0) -> str | None:
    """The language with most stop words here, if it has ``lead`` more than any other."""
    counts = Counter({x: len(listed(x).intersection(words)) for x in languages})
    (best, most), (_, rival) = [*counts.most_common(2), ("", 0)][:2]
    return best if most >= rival + lead else None


class StopWords(NamedTuple):
    """The function words of a corpus.

    :ivar homographs: stop words of one of its languages that are content words in another, as the
        German "war" is in English. They are stop words only in the first language's texts.
    :ivar nouns: the Japanese words in hiragana that are content words.
    """

    languages: Sequence[str]
    homographs: Collection[str] = ()
    nouns: Collection[str] = ()

    @classmethod
    def of(cls, texts: Sequence[Sequence[str]]) -> Self:
        """English always counts, since texts in most languages quote it."""
        some = texts[:: 1 + len(texts) // _MOST_TEXTS]
        sample = [set(map(normalize, tokens[:_MOST_WORDS])) for tokens in some]
        languages = _languages(sample)
        nouns = _nouns(some) if "ja" in languages else []
        return cls(languages, _homographs(sample, languages), nouns)

    def holds(self, word: str) -> bool:
        """Whether it is a stop word in every text."""
        if any(word in listed(language) for language in self.languages):
            return word not in self.homographs
        return "ja" in self.languages and word not in self.nouns and bool(_KANA.fullmatch(word))

    def in_text(self, words: Collection[str]) -> Collection[str]:
        """The homographs that are stop words in this text's language."""
        if found := {word for word in self.homographs if word in words}:
            return found & listed(str(language_of(words, self.languages)))
        return found


@cache
def _by_word() -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for language in sorted(stopwordsiso.langs()):
        for word in (x for x in listed(language) if len(x) > 1 or not x.isascii()):
            found.setdefault(word, []).append(language)
    return found


def _languages(texts: Sequence[set[str]]) -> list[str]:
    """Adds languages one by one, while some explains enough texts that the others do not."""
    tables = [Counter(x for word in words for x in _by_word().get(word, ())) for words in texts]
    found, best = ["en"], [table["en"] for table in tables]
    while True:
        gains, wins = Counter[str](), Counter[str]()
        for table, most in zip(tables, best, strict=True):
            own = {x: count - most for x, count in table.items() if count >= most + _LEAD}
            gains.update(own)
            wins.update(own.keys())
        least = max(_LEAST_SHARE * len(texts), min(2, len(texts) / 4))
        if not (able := sorted(x for x in wins if wins[x] >= least)):
            return found
        found.append(language := max(able, key=gains.__getitem__))
        best = [max(most, table[language]) for table, most in zip(tables, best, strict=True)]


def _homographs(texts: Sequence[set[str]], languages: Sequence[str]) -> list[str]:
    spread, sizes = {x: Counter[str]() for x in languages}, Counter[str]()
    for words in texts if len(languages) > 1 else ():
        if language := language_of(words, languages, _LEAD):
            spread[language].update(words)
            sizes[language] += 1
    return sorted(
        {
            word
            for own in sizes
            for other in sizes
            for word in listed(own) - listed(other) - listed("en")
            if spread[other][word]
            and spread[other][word] / sizes[other] >= _RATE * spread[own][word] / sizes[own]
        }
    )


def _nouns(texts: Sequence[Sequence[str]]) -> list[str]:
    uses, marked = Counter[str](), Counter[str]()
    for word, after in (pair for text in texts for pair in pairwise([*text, ""])):
        if len(word) > 1 and _KANA.fullmatch(word):
            uses[word] += 1
            marked[word] += after in _PARTICLES
    return sorted(x for x in uses if marked[x] >= max(_FEWEST_USES, _WITH_PARTICLE * uses[x]))
