"""What the classifier reports: its cross-validated accuracy, and each class's words."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable

from ....data.tokenizer import is_word
from ....data.vocabulary import RESERVED
from ....tasks.base import Examples, Row
from ....tasks.classification.batches import MOST_UNLABELLED
from ...top_words import best, common_first
from .cross_validation import interval
from .parameters import Built


def summarize(system: Built, *_: Examples) -> Row:
    """Each row of "confusion" has a true class, a predicted one and their count."""
    task, model = system.task, system.model
    labels, guesses, alone = model.trials[:, model.trials[0] >= 0]
    labelled = model.trials.size(1)
    unlabelled = task.schema["documents"] - labelled
    own, other = model.powers.tolist() if unlabelled else (1.0, 0.0)
    figures = {"unlabelled_weight": other / (own + other)}
    findings = []
    if len(labels):
        for key, name, found in (
            ("cv", "Cross-validated accuracy", guesses),
            ("labels_alone", "From the labels alone", alone),
        ):
            share = (found == labels).double().mean().item()
            low, high = interval(share, len(labels))
            figures |= {f"{key}_accuracy": share, f"{key}_low": low, f"{key}_high": high}
            findings.append(f"{name}: {share:.1%} (95% interval {low:.1%} to {high:.1%}).")
        findings.append(
            f"{len(labels):,} of the {labelled:,} labelled rows were held out and scored."
        )
    else:
        findings.append(
            "No accuracy can be cross-validated. Label two texts or more in each class."
        )
    texts = f"{unlabelled:,} texts"
    if unlabelled > MOST_UNLABELLED:
        texts = f"up to {MOST_UNLABELLED:,} of the {texts}"
    if not unlabelled:
        findings.append("Unlabelled text was not used: training had none.")
    elif other:
        weight = f"{figures['unlabelled_weight']:.0%}"
        findings.append(
            f"Unlabelled text was used: {texts}, with a weight of {weight} in each answer."
        )
    else:
        findings.append(
            "Unlabelled text was not used, but to tell rare words from common ones: the held-out "
            "labels were predicted better without it."
        )
    met = sorted(Counter(zip(labels.tolist(), guesses.tolist(), strict=True)).items())
    confusion = [[task.labels[a], task.labels[b], count] for (a, b), count in met]
    return {"figures": figures, "findings": findings, "confusion": confusion}


def top_words(system: Built, count: int) -> dict[Hashable, list[str]]:
    """Ranked by their scores in the regression and in the mixture, each times its power."""
    _, task, model, _guide = system
    assert task.ngrams is not None
    columns = {word: i for word, i in task.ngrams.columns().items() if is_word(word)}
    probs = model.mixture.words.softmax(1)
    gains = probs * (probs / probs.mean(0)).log()
    weights = model.regression.sparse[list(columns.values())].T
    ids = task.words.encode(columns)
    known = [*RESERVED, *task.words.counts]
    names = [known[i] if i else word for word, i in zip(columns, ids, strict=True)]
    sides = (weights, names), (gains, known[len(RESERVED) :])

    def rank(wanted: Callable[[str], bool]) -> list[list[str]]:
        found = [defaultdict[str, float](float) for _ in task.labels]
        for (scores, words), power in zip(sides, model.powers.tolist(), strict=True):
            for own, values in zip(found, best(scores, words, wanted, 4 * count), strict=True):
                highest = max(values.values(), default=0)
                for word in (word for word, value in values.items() if value > 0 and power):
                    own[word] += power * values[word] / highest
        return [sorted(own, key=own.__getitem__, reverse=True) for own in found]

    return dict(zip(task.labels, common_first(task, rank, count), strict=True))
