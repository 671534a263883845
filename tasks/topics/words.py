"""Which of a text's tokens a topic model counts, and which it joins into phrases."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import chain
from os.path import isfile
from pathlib import Path
from typing import ClassVar

from ...data import InputError
from ...data.files import read_text
from ...data.languages import language_code
from ...data.options import Count, OnResume, Share, refusal
from ...data.stop_words import StopWords, has_list
from ...data.tokenizer import gist, is_word, lowered, normalize
from ...data.topics.boilerplate import BREAK, find_boilerplate, outside, without_links
from ...data.topics.phrases import Phrase, Phrases, find_phrases, spelled
from ..base import Schema
from ..texts import TextOptions

# These may tell classes apart, but not topics: negations, letters, elisions and courtesies.
_EMPTY = re.compile(
    "no|nor|not|never|cannot|.+n't|(?:ca|do|does|did|is)nt|im|ive|[a-z]|.+'"
    "|said|says|mrs?|please|thanks?|hi|hello"
)
_MOST_TOKENS = 1_500_000  # in which phrases and boilerplate are sought


@dataclass(frozen=True, kw_only=True)
class WordOptions(TextOptions):
    # A language, "none", or more words to leave out: a file, or in Python a list. By default the
    # texts' own languages, unless the corpus comes with its own vocabulary.
    stop_words: OnResume[str | list[str] | None] = None
    only_listed: bool = False  # leave out the given --stop-words alone, and no language's
    phrases: bool = True  # count a frequent phrase, such as "credit card", as one word
    clean: bool = True  # leave out links, handles, HTML, and passages that many texts repeat
    # Leave out words in fewer documents than this: by default 5, or 3 for the recipe, and fewer in
    # a small corpus.
    min_documents: Count | None = None
    max_share: Share = 0.7  # leave out words in more than this share of 20 or more documents
    vocabulary_size: Count = 5000  # keep this many of the words that are in most documents

    unspaced_breaks = "dictionary"
    usual_min_documents: ClassVar[int] = 5

    def split(self, text: str) -> list[str]:
        return self.tokenize(without_links(text) if self.clean else text)

    def phrase(self, text: str) -> Phrase:
        return tuple(map(normalize, self.tokenize(text)))

    @property
    def wanted(self) -> Sequence[str]:
        """Words and phrases that the vocabulary keeps if any text has them."""
        return ()


class Wording:
    """Turns a text's tokens into words and phrases. ``schema`` is what a run keeps of it."""

    def __init__(self, schema: Schema) -> None:
        self.schema, self.boilerplate = schema, set(schema["boilerplate"])
        self.stop_words = StopWords(*(schema[name] for name in StopWords._fields))
        self.phrases = Phrases(schema["phrases"])
        self.is_content = lru_cache(2**17)(partial(_is_content, self.stop_words))

    @classmethod
    def fit(
        cls, config: WordOptions, texts: Sequence[Sequence[str]], prepared: bool
    ) -> tuple["Wording", set[str]]:
        """Also returns the texts' stop words, normalised.

        :param prepared: whether the corpus's makers have chosen its words.
        """
        words = set(map(normalize, set[str]().union(*texts)))
        own, given = _stop_words(config, texts, prepared)
        stopped = {x for x in words if is_word(x) and not _is_content(own, x)}
        stopped |= {x for x in words if (x,) in given or (x.removesuffix("'"),) in given}
        is_content = (set(filter(is_word, words)) - stopped - {*own.homographs}).__contains__
        step = 1 + sum(map(len, texts)) // _MOST_TOKENS
        distinct = {gist(text): text for text in texts[::step]}.values()
        sample: Sequence[Sequence[str]] = [list(map(normalize, text)) for text in distinct]
        wanted, boilerplate = list(map(config.phrase, config.wanted)), []
        if config.clean and not prepared:
            boilerplate = find_boilerplate(
                sample, is_content, {*filter(is_content, chain(*wanted))}
            )
        if marks := set(boilerplate):
            sample = [_without(text, outside(text, marks)) for text in sample]
        phrases = [x for x in (*wanted, *sorted(given)) if len(x) > 1]
        stopped |= {normalize(spelled(x)) for x in given}
        if config.phrases and not prepared:
            found = find_phrases(sample, is_content)
            phrases += [x for x in found if given.isdisjoint(zip(x))]
        return cls(own._asdict() | {"boilerplate": boilerplate, "phrases": phrases}), stopped

    def unrepeated(self, tokens: Sequence[str]) -> Sequence[str]:
        """The tokens without the boilerplate."""
        if not self.boilerplate:
            return tokens
        kept = outside(list(map(normalize, tokens)), self.boilerplate)
        return tokens if len(kept) == len(tokens) else _without(tokens, kept)

    def joined(self, tokens: Sequence[str]) -> list[str]:
        """With each phrase as one token, and without the homographs that are stop words here."""
        keys, found = list(map(normalize, tokens)), list(tokens)
        if self.stop_words.homographs and (stopped := self.stop_words.in_text(set(keys))):
            found = [BREAK if x in stopped else word for x, word in zip(keys, found, strict=True)]
        for start, end in sorted(self.phrases.spans(keys), reverse=True):
            found[start:end] = [spelled(tokens[start:end])]
        return found

    def within(self, words: Collection[str]) -> "Wording":
        """Without the phrases and nouns that are not among these normalised words."""
        phrases = [list(x) for x in self.schema["phrases"] if normalize(spelled(x)) in words]
        nouns = [noun for noun in self.stop_words.nouns if noun in words]
        return Wording(self.schema | {"phrases": phrases, "nouns": nouns})


def _is_content(stop_words: StopWords, token: str) -> bool:
    word = normalize(token)
    is_empty = stop_words.languages and _EMPTY.fullmatch(word)
    return is_word(word) and not (is_empty or stop_words.holds(word))


def _without(tokens: Sequence[str], kept: Iterable[int]) -> list[str]:
    found = [BREAK] * len(tokens)
    for place in kept:
        found[place] = tokens[place]
    return found


def _stop_words(
    config: WordOptions, texts: Sequence[Sequence[str]], prepared: bool
) -> tuple[StopWords, set[Phrase]]:
    """Those of the languages, and the words and phrases that the user has listed."""
    choice = config.stop_words or []
    if isinstance(choice, str) and lowered(choice) == "none":
        return StopWords([]), set()
    if isinstance(choice, str) and not isfile(choice):
        return StopWords(list(dict.fromkeys(["en", *map(_language, choice.split(","))]))), set()
    if isinstance(choice, str):
        choice = _entries(read_text(Path(choice)))
    given = set(map(config.phrase, choice)) - {()}
    return StopWords([]) if prepared or config.only_listed else StopWords.of(texts), given


def _entries(text: str) -> list[str]:
    """A file's lines or cells. A long one is a list of words, and one with # a comment."""
    cells = [x for line in text.splitlines() if line[:1] != "#" for x in re.split("[,;\t]", line)]
    is_list = len(cells) == 1 or max((len(cell.split()) for cell in cells), default=0) > 4
    return " ".join(cells).split() if is_list else cells


def _language(name: str) -> str:
    try:
        code = language_code(name.strip())
    except InputError:
        raise refusal("stop_words", name, "a language, none, a file or a list") from None
    if not has_list(code := {"nb": "no", "nn": "no", "fil": "tl"}.get(code, code)):
        raise InputError(f"There are no stop words for {name!r}. Give --stop-words a file of them.")
    return code
