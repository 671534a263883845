"""Phrases that count as one word, such as "credit card" and "tarjeta de crédito"."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

import regex

from ..tokenizer import UNSPACED_PART, is_word

Phrase = tuple[str, ...]  # of normalised tokens
_FEWEST_TEXTS = 5
_COVER = 0.3  # the least share of its rarer word's uses
_NPMI = 0.4
_ORDER = 4  # It is this many times as frequent as its words in the other order.
_WHOLE = 0.7  # A phrase of three words has this share of each of its pairs' uses.
_MOST_BETWEEN = 2  # function words
_TIGHT = regex.compile(rf" (?=-)|(?<=[-']) |(?<={UNSPACED_PART}\p{{M}}*) (?={UNSPACED_PART})")


def find_phrases(texts: Sequence[Sequence[str]], is_content: Callable[[str], bool]) -> list[Phrase]:
    """The phrases of these different texts, from the longest and commonest."""
    words = Counter(word for text in texts for word in text)
    frequent = {word for word, count in words.items() if count >= _FEWEST_TEXTS}
    found = [list(_pairs(text, is_content, frequent)) for text in texts]
    spans = [(text, own) for text, own in zip(texts, found, strict=True) if own]
    pairs = Counter(tuple(text[a:b]) for text, own in spans for a, b in own)
    total = words.total()

    def holds(pair: Phrase, count: int) -> bool:
        first, last = words[pair[0]], words[pair[-1]]
        npmi = math.log(count * total / (first * last)) / math.log(total / count)
        is_ordered = count >= _ORDER * pairs[pair[::-1]]
        return count >= _COVER * min(first, last) and npmi >= _NPMI and is_ordered

    kept = Counter({x: n for x, n in pairs.items() if n >= _FEWEST_TEXTS and holds(x, n)})
    triples, needs = Counter[Phrase](), dict[Phrase, float]()
    for text, own in spans:
        ends = {a: b for a, b in own if tuple(text[a:b]) in kept}
        for a, b in ((a, b) for a, b in ends.items() if b - 1 in ends):
            parts, whole = (text[a:b], text[b - 1 : ends[b - 1]]), tuple(text[a : ends[b - 1]])
            triples[whole] += 1
            needs[whole] = _WHOLE * max(kept[tuple(part)] for part in parts)
    whole_ones = Counter({x: count for x, count in triples.items() if count >= needs[x]})
    ranked = [x for own in (whole_ones, kept) for x in sorted(own, key=lambda x: (-own[x], x))]
    phrases = Phrases(ranked)  # A phrase may lose most of its uses to others that overlap it.
    spread = Counter(
        x for text in texts for x in {tuple(text[a:b]) for a, b in phrases.spans(text)}
    )
    return [phrase for phrase in ranked if spread[phrase] >= _FEWEST_TEXTS]


def _pairs(
    text: Sequence[str], is_content: Callable[[str], bool], frequent: set[str]
) -> Iterator[tuple[int, int]]:
    """Spans of two content words with at most some function words between, or with a hyphen."""
    last = -1
    for i, word in enumerate(text):
        if is_content(word):
            if last >= 0 and word in frequent and i - last <= _MOST_BETWEEN + 1:
                yield last, i + 1
            last = i if word in frequent else -1
        elif not is_word(word):
            last = -1
            sides = text[max(i - 1, 0) : i + 2 : 2] if word == "-" and i else ()
            if len(sides) == 2 and all(x.isalnum() for x in sides) and any(map(is_content, sides)):
                yield i - 1, i + 2


class Phrases:
    """Finds phrases in a text. Of two that overlap, the one that is listed first wins."""

    def __init__(self, phrases: Iterable[Sequence[str]]) -> None:
        self.ranks = {tuple(phrase): rank for rank, phrase in enumerate(phrases)}
        self.sizes: dict[str, set[int]] = {}
        for phrase in self.ranks:
            self.sizes.setdefault(phrase[0], set()).add(len(phrase))

    def spans(self, text: Sequence[str]) -> list[tuple[int, int]]:
        matches = [
            (rank, i, i + size)
            for i, word in enumerate(text)
            for size in self.sizes.get(word, ())
            if i + size <= len(text)
            and (rank := self.ranks.get(tuple(text[i : i + size]))) is not None
        ]
        taken, found = set[int](), []
        for _, start, end in sorted(matches):
            if taken.isdisjoint(range(start, end)):
                taken.update(range(start, end))
                found.append((start, end))
        return found


def spelled(tokens: Sequence[str]) -> str:
    """A phrase as it is written."""
    return _TIGHT.sub("", " ".join(tokens))
