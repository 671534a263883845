"""Figures that several tasks report. All are shares, from 0 to 1."""

from collections import Counter
from collections.abc import Hashable, Sequence, Set


def share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0


def accuracy(gold: Sequence[Hashable], predicted: Sequence[Hashable]) -> float:
    return share(sum(g == p for g, p in zip(gold, predicted, strict=True)), len(gold))


def macro_f1(gold: Sequence[Hashable], predicted: Sequence[Hashable]) -> float:
    """The mean F1 over the classes that either side uses."""
    right = Counter(g for g, p in zip(gold, predicted, strict=True) if g == p)
    uses = Counter(gold) + Counter(predicted)
    return share(sum(2 * right[label] / count for label, count in uses.items()), len(uses))


def overlap(gold: Set[Hashable], predicted: Set[Hashable]) -> dict[str, float]:
    right = len(gold & predicted)
    return {
        "f1": share(2 * right, len(gold) + len(predicted)),
        "precision": share(right, len(predicted)),
        "recall": share(right, len(gold)),
    }
