"""Training the classifier: the regression, EM for the mixture, and cross-validation of both."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ....data.tokenizer import gist
from ....inference import Budget, Enumerated, Phase, Schedule, Solved, Stream
from ....networks.layers import softmax
from ....tasks import Classification, FeaturizedDocuments
from ....tasks.base import Examples
from ....tasks.classification.batches import pool
from .cross_validation import Fold, choose_powers, folds
from .parameters import Built, MixtureParameters

_ROUNDS = 20
_LABEL_WEIGHT = 20.0  # A labelled text counts as this many unlabelled ones.


class CrossValidatedEM(nn.Module):
    """Fits the regression and the mixture, and beside them a copy of each for every fold.

    A copy never sees its fold's texts. Its predictions for them choose the model's two powers.
    """

    answers: Tensor  # [2, held-out texts, C]: the regressions' logits, and the mixtures'
    rounds: Tensor

    def __init__(self, system: Built, labeled: Examples, unlabeled: Examples) -> None:
        super().__init__()
        self.system, (config, task, model, _) = system, system
        self.known = _features(task, labeled)
        self.unknown = _features(task, pool(unlabeled)) if unlabeled else None
        assert self.known.labels is not None
        self.labels = self.known.labels
        self.folds = folds([gist(e.tokens) for e in labeled], self.labels.tolist(), config.seed)
        self.scored = self.labels[[row for fold in self.folds for row in fold.scored]]
        self.tests = [_features(task, [labeled[row] for row in x.scored]) for x in self.folds]
        self.copies = [copy.deepcopy(model.mixture) for _ in self.folds]
        self.saved_copies = nn.ModuleList(self.copies)
        shape = 2, len(self.scored), len(task.labels)
        self.register_buffer("answers", model.mixture.prior.new_zeros(shape))
        self.register_buffer("rounds", torch.tensor(0))

    def start(self) -> float:
        """Fits the regressions, and starts the mixtures from the labelled texts."""
        known, model = self.known, self.system.model
        for fold, answers in zip(self.folds, self._by_fold(0), strict=True):
            logits = model.regression.fit(
                known.ngrams, known.vectors, self.labels, self._rows_outside(fold)
            )
            answers.copy_(logits[fold.scored])
        logits = model.regression.fit(
            known.ngrams, known.vectors, self.labels, self._rows_outside(None)
        )
        centre = torch.cat([x.vectors for x in (known, self.unknown) if x is not None]).mean(0)
        for mixture, hidden in self._mixtures():
            mixture.centre.copy_(centre)
            mixture.maximize([(known, self._label_weights(hidden, 1.0))])
        self._choose_powers()
        model.trials[2] = model.trials[1]
        return F.cross_entropy(logits, self.labels).item()

    def round(self) -> float:
        """An E-step and an M-step. The loss is of the unlabelled texts, or else of the others."""
        if self.unknown is None:
            return (
                -self.system.model.mixture.joint(self.known)
                .gather(1, self.labels[:, None])
                .mean()
                .item()
            )
        for mixture, fold in self._mixtures():
            given = self.known, self._label_weights(fold, _LABEL_WEIGHT)
            if not self.rounds:  # Under their full weight, the labels give surer first guesses.
                mixture.maximize([given])
            joint = mixture.joint(self.unknown)
            mixture.maximize([given, (self.unknown, softmax(joint))])
        self.rounds += 1
        self._choose_powers()
        return -joint.logsumexp(1).mean().item()

    def figures(self) -> dict[str, float]:
        right = self.system.model.trials[1, : len(self.scored)] == self.scored
        return {"cv_accuracy": right.float().mean().item()} if self.folds else {}

    def _choose_powers(self) -> None:
        for mixture, test, answers in zip(self.copies, self.tests, self._by_fold(1), strict=True):
            # The classes are as frequent among held-out texts as among the labels, not the pool.
            answers.copy_(mixture.joint(test) - mixture.prior + mixture.shares.log())
        model, (powers, guesses) = self.system.model, choose_powers(self.answers, self.scored)
        model.powers.copy_(powers)
        model.trials[:2, : len(guesses)] = torch.stack([self.scored, guesses])

    def _mixtures(self) -> list[tuple[MixtureParameters, Fold | None]]:
        """Each with the fold that it must not see. The model's own is the last."""
        return [*zip(self.copies, self.folds, strict=True), (self.system.model.mixture, None)]

    def _by_fold(self, side: int) -> Sequence[Tensor]:
        return self.answers[side].split(list(map(len, self.tests))) if self.folds else ()

    def _rows_outside(self, fold: Fold | None) -> Tensor:
        used = self.answers.new_ones(len(self.labels))
        used[fold.hidden if fold else []] = 0
        return used

    def _label_weights(self, fold: Fold | None, weight: float) -> Tensor:
        weights = self._rows_outside(fold)[:, None] * weight
        empty = weights.new_zeros(len(weights), self.answers.size(2))
        return empty.scatter(1, self.labels[:, None], weights)


def _features(task: Classification, examples: Examples) -> FeaturizedDocuments:
    batch = task.collate(examples)
    assert isinstance(batch, FeaturizedDocuments)
    return batch


def schedule(system: Built, labeled: Examples, unlabeled: Examples) -> Schedule:
    """No step takes a gradient. The objective and the stream serve to check model and guide."""
    em, texts = (
        CrossValidatedEM(system, labeled, unlabeled),
        [replace(e, label=None) for e in labeled],
    )
    whole = [Stream(texts, len(texts), bucketed=False)]
    start, rounds = Solved(em.start, em), Solved(em.round, em, em.figures)
    phases = [
        Phase("labels", Enumerated(), whole, Budget(warm_up=True), strategy=start),
        Phase(
            "em", Enumerated(), whole, Budget(_ROUNDS if unlabeled else 1, time=4), strategy=rounds
        ),
    ]
    return Schedule({}, phases)
