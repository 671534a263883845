"""Word alignments written ``i-j``, where i and j index space-separated words from 0."""

import re
from collections.abc import Iterable, Sequence, Set
from typing import NamedTuple

from ..errors import InputError
from ..tokenizer import Split

Link = tuple[int, int]
_LINK = re.compile(r"([0-9]{1,6})([-?p])([0-9]{1,6})")


class Links(NamedTuple):
    sure: frozenset[Link]
    possible: frozenset[Link]  # with the sure ones


def read_links(text: str, source: str, target: str, where: str) -> Links:
    """``i?j`` and ``ipj`` are links that are only possible."""
    sizes, kinds = (len(source.split()), len(target.split())), {}
    for item in text.split():
        if not (found := _LINK.fullmatch(item)):
            raise InputError(f"{where}: {item!r} is no link. Write each as i-j, between spaces.")
        link = int(found[1]), int(found[3])
        if link[0] >= sizes[0] or link[1] >= sizes[1]:
            raise InputError(
                f"{where}: the link {item} lies outside a pair of {sizes[0]} and {sizes[1]} words. "
                "Count from 0, with the source first."
            )
        kinds[link] = found[2]
    return Links(frozenset(link for link in kinds if kinds[link] == "-"), frozenset(kinds))


def written_links(links: Iterable[Link]) -> str:
    return " ".join(f"{i}-{j}" for i, j in sorted(links))


def word_numbers(text: str, split: Split) -> list[int]:
    """Return the index of the space-separated word that contains each token."""
    return [number for number, word in enumerate(text.split()) for _ in split(word)]


def error_rate(gold: Sequence[Links], predicted: Sequence[Set[Link]]) -> float:
    """The alignment error rate of Och and Ney (2003)."""
    pairs = list(zip(gold, predicted, strict=True))
    right = sum(len(links & own.sure) + len(links & own.possible) for own, links in pairs)
    total = sum(len(links) + len(own.sure) for own, links in pairs)
    return 1 - right / total if total else 0.0
