"""Intentions labelled automatically: replies with the same content words form a cluster."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

import snowballstemmer

from ...data.language.templates import ADVERB
from ...data.tokenizer import is_content, normalize

_STEMMER = snowballstemmer.stemmer("porter")  # Unlike its successor, it never changes.
stem = lru_cache(maxsize=2**16)(_STEMMER.stemWord)


def signature(reply: Sequence[str]) -> str:
    """The set of a delexicalised reply's placeholders and stemmed content words."""
    content = (token for token in reply if is_content(token) and token != ADVERB)
    return " ".join(sorted({stem(normalize(token)) for token in content}))


def largest_clusters(replies: Iterable[Sequence[str]], most: int) -> list[str]:
    counts = Counter(map(signature, replies))
    return [words for words, count in counts.most_common(most) if count > 1]
