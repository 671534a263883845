"""Dependency trees as lists of heads. Words count from 1, and head 0 is the root."""

from collections.abc import Sequence


def cycle(heads: Sequence[int]) -> int | None:
    """A word that never reaches the root, if there is one."""
    rooted = {0}
    for start in range(1, len(heads) + 1):
        path, word = set[int](), start
        while word not in rooted:
            if word in path:
                return word
            path.add(word)
            word = heads[word - 1]
        rooted |= path
    return None


def lifted(heads: Sequence[int]) -> list[int]:
    """Projectivise a tree by repeatedly reattaching its shortest non-projective arc to the
    grandparent (Nivre and Nilsson, 2005)."""
    above = [0, *heads]
    while True:
        ancestors: list[set[int]] = []
        for word in range(len(above)):
            ancestors.append({0})
            while word:
                ancestors[-1].add(word := above[word])
        crossing = [
            (abs(head - word), word)
            for word, head in enumerate(above)
            if any(head not in ancestors[k] for k in range(min(head, word) + 1, max(head, word)))
        ]
        if not crossing:
            return above[1:]
        word = min(crossing)[1]
        above[word] = above[above[word]]
