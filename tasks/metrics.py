"""Metrics that several tasks report, all from 0 to 1."""

import warnings
from collections.abc import Hashable, Sequence, Set


def share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0


def accuracy(gold: Sequence[Hashable], predicted: Sequence[Hashable]) -> float:
    return share(sum(g == p for g, p in zip(gold, predicted, strict=True)), len(gold))


def macro_f1(gold: Sequence[str], predicted: Sequence[str]) -> float:
    """The mean F1 over the classes that either side uses."""
    from sklearn.metrics import f1_score  # It is slow to import.

    with warnings.catch_warnings(action="ignore"):  # It mistakes many classes for regression.
        return float(f1_score(gold, predicted, average="macro"))


def auc(positive: Sequence[bool], scores: Sequence[float]) -> float:
    """The area under the ROC curve."""
    from sklearn.metrics import roc_auc_score

    return float(roc_auc_score(positive, scores))


def overlap(gold: Set[Hashable], predicted: Set[Hashable]) -> dict[str, float]:
    right = len(gold & predicted)
    return {
        "f1": share(2 * right, len(gold) + len(predicted)),
        "precision": share(right, len(predicted)),
        "recall": share(right, len(gold)),
    }
