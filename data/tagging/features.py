"""Spelling features of a token, for predicting its own tag and its neighbours' tags."""

import re
from collections import Counter
from collections.abc import Iterable

from ..tokenizer import normalize, visible
from ..vocabulary import ranked

DISTANCES = 0, -1, 1, -2, 2  # from the token that is tagged to the one that is read
_LONGEST = 40  # Of a longer token, only the two ends are read.


def features_of(token: str) -> list[list[str]]:
    """For each of ``DISTANCES``, the names of its features."""
    if len(token := visible(token)) > _LONGEST:
        token = token[: _LONGEST // 2] + token[-_LONGEST // 2 :]
    word, outline = normalize(token), "".join(map(_kind, token))
    shared = [f"word {word}", "shape " + re.sub(r"(.)\1+", r"\1", outline)]
    own = ["any", f"outline {outline[:6]}"]
    own += (f"first {size} {word[:size]}" for size in range(1, 5))
    own += (f"last {size} {word[-size:]}" for size in range(1, 6))
    own += (f"within {word[i : i + 3]}" for i in range(1, min(len(word) - 3, 12)))
    near = {0: own, 1: [f"last 3 {word[-3:]}"], 2: []}
    return [[f"{distance} {x}" for x in shared + near[abs(distance)]] for distance in DISTANCES]


def _kind(character: str) -> str:
    if character.isalpha():
        return "A" if character.isupper() else "a"
    return "0" if character.isdigit() else character


def commonest_features(tokens: Iterable[str], size: int) -> list[str]:
    """At most ``size`` names, each of which occurs twice or more."""
    counts = Counter[str]()
    for token, times in Counter(tokens).items():
        for names in features_of(token):
            for name in names:
                counts[name] += times
    return list(ranked(counts, min_count=2))[:size]
