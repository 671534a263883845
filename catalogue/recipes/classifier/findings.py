"""What the classifier reports: how good it is, what it confuses, and each class's words."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable

from ....data.tokenizer import is_word
from ....data.vocabulary import RESERVED
from ....tasks.base import Examples, Row
from ....tasks.classification.batches import MOST_UNLABELLED
from ....tasks.reports import is_witnessed
from ...top_words import best, common_first
from ..estimates import FEWEST_POOLED, ONLY_RULES, Estimate
from .parameters import Built, tested

_NO_FIGURE = (
    "The labels cannot support a figure for the accuracy, since nearly every class has only one "
    "text. Label two different texts or more in each class."
)


def summarize(system: Built, labeled: Examples, _: Examples) -> Row:
    """Each row of "confusion" has a true class, a predicted one and their count."""
    task, model = system.task, system.model
    unlabelled = task.schema["documents"] - len(labeled)
    like = f"on texts like the {'unlabelled' if unlabelled >= FEWEST_POOLED else 'labelled'} ones"
    scored = [labeled[row] for row in tested(task, labeled, range(len(labeled)))]
    if not all(map(is_witnessed, scored)):
        return {"figures": {}, "findings": [ONLY_RULES.format("accuracy", "two texts a class")]}
    if any(example.trust is not None for example in scored):
        like = f"against the annotators' consensus, {like}"
    found = (_several if task.multi_label else _single)(system, unlabelled, like)
    if unlabelled >= FEWEST_POOLED and len(labeled) >= 30:  # Fewer cannot tell what is foreign.
        share = model.familiarity.foreign[0].item()
        found["figures"]["foreign_share"] = share if share > 0.025 else 0.0
        found["findings"].append(
            f"About {share:.0%} of the unlabelled texts look foreign to every class. The column "
            "novelty ranks them, and --reject gives them no class."
            if share > 0.025
            else "The labels give no sign that many of the unlabelled texts are foreign."
        )
    counts = dict(zip(task.labels, task.schema["label_counts"], strict=True))
    few = [label for label in sorted(counts, key=counts.__getitem__) if counts[label] < 3]
    found["findings"].append(
        "To improve it, label the texts that `pyro-nlp suggest` or `run.to_label` picks"
        + f", and more of {_listed(few)}, which have under three labels" * bool(few)
        + "."
    )
    return found


def _single(system: Built, unlabelled: int, like: str) -> Row:
    task, model = system.task, system.model
    labels, guesses, _ = model.trials[:, model.trials[0] >= 0].tolist()
    met = Counter(zip(labels, guesses, strict=True))
    own, other = model.powers.tolist() if unlabelled else (1.0, 0.0)
    figures, findings = {"unlabelled_weight": other / (own + other)}, [_NO_FIGURE]
    if model.estimates[0].any():
        whole, alone = (Estimate(*row) for row in model.estimates.tolist())
        figures |= whole.figures("cv", "accuracy")
        findings = [whole.sentence(f"Cross-validated accuracy {like}")]
        if unlabelled and any(alone):
            findings.append(alone.sentence("From the labels alone"))
        figures |= (alone if any(alone) else whole).figures("labels_alone", "accuracy")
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
    errors = [
        f"{task.labels[a]!r} for {task.labels[b]!r} ({count} of {labels.count(a)})"
        for (a, b), count in met.most_common()
        if a != b and labels.count(a) > 1
    ]
    if errors:
        findings.append(f"Of the held-out texts, it most often took {', '.join(errors[:3])}.")
    confusion = [[task.labels[a], task.labels[b], count] for (a, b), count in sorted(met.items())]
    return {"figures": figures, "findings": findings, "confusion": confusion}


def _several(system: Built, unlabelled: int, like: str) -> Row:
    task, model = system.task, system.model
    whole, (right, predicted, true) = Estimate(*model.estimates[0].tolist()), model.counts
    findings = [whole.sentence(f"Cross-validated micro-F1 {like}")]
    for verb, counts in ("missed", true - right), ("wrongly gave", predicted - right):
        worst = counts.argsort(descending=True, stable=True)[: int((counts > 0).sum())]
        if labels := [task.labels[number] for number in worst[:3].tolist()]:
            findings.append(f"Of the held-out labels, it most often {verb} {_listed(labels)}.")
    return {"figures": whole.figures("cv", "micro_f1"), "findings": findings}


def _listed(labels: Iterable[Hashable]) -> str:
    names = list(map(repr, labels))
    return ", ".join(names[:5]) + f" and {len(names) - 5} others" * (len(names) > 5)


def top_words(system: Built, count: int) -> dict[Hashable, list[str]]:
    """Ranked by their scores in the regression and in the mixture, each times its power."""
    _, task, model, _guide = system
    assert task.ngrams is not None
    columns = {word: i for word, i in task.ngrams.columns().items() if is_word(word)}
    weights = model.regression.sparse[list(columns.values()), : len(task.labels)].T
    ids = task.words.encode(columns)
    known = [*RESERVED, *task.words.counts]
    names = [known[i] if i else word for word, i in zip(columns, ids, strict=True)]
    sides, powers = [(weights, names)], [1.0]
    if not task.multi_label:
        probs, powers = model.mixture.words.softmax(1), model.powers.tolist()
        sides.append((probs * (probs / probs.mean(0)).log(), known[len(RESERVED) :]))

    def rank(wanted: Callable[[str], bool]) -> list[list[str]]:
        found = [defaultdict[str, float](float) for _ in task.labels]
        for (scores, words), power in zip(sides, powers, strict=True):
            for own, values in zip(found, best(scores, words, wanted, 4 * count), strict=True):
                highest = max(values.values(), default=0)
                for word in (word for word, value in values.items() if value > 0 and power):
                    own[word] += power * values[word] / highest
        return [sorted(own, key=own.__getitem__, reverse=True) for own in found]

    return dict(zip(task.labels, common_first(task, rank, count), strict=True))
