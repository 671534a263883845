"""Training the classifier: the regression, EM for the mixture, and cross-validation of both."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ....inference import Budget, Enumerated, Phase, Schedule, Solved, Stream
from ....networks.layers import softmax
from ....tasks.base import Examples
from ....tasks.classification.batches import pool
from ..estimates import FEWEST_POOLED, Score, estimate
from .cross_validation import Fold, choose_powers, folds, near_copies
from .familiarity import familiarity, without_own_class
from .parameters import (
    Built,
    ClassifierParameters,
    MixtureParameters,
    featurized,
    held_out_batches,
    tested,
    weights_of,
)

_ROUNDS = 20
_LABEL_WEIGHT = 20.0  # A labelled text counts as this many unlabelled ones.
_BESIDE_ENCODER = 0.25  # multiplies the prior variance of the n-grams' weights, given an encoder
# With a smaller share of foreign texts, EM loses more by doubting unfamiliar ones than it gains.
_FEW_FOREIGN = 0.1
_MOST_PROBED = 1000  # unlabelled texts whose confidences stand for the pool's
_SURER = 0.1  # log odds by which the model is surer than its folds, and no better
_MOST_ALONE = 0.75  # If a larger share of the labels is alone in its class, no figure is given.


class CrossValidatedEM(nn.Module):
    """Fits the regression and the mixture, and beside them a copy of each for every fold.

    A copy never sees its fold's texts. Its predictions for them choose the model's two powers, show
    how familiar known texts look, and estimate the accuracy.

    :param trust: each labelled row's weight. Given that, every row is held out in some fold.
    """

    answers: Tensor  # [2, held-out texts, outputs]: the regressions' logits, and the mixtures'
    rounds: Tensor

    def __init__(
        self, system: Built, labeled: Examples, unlabeled: Examples, trust: Tensor | None = None
    ) -> None:
        super().__init__()
        self.system, (config, task, model, _) = system, system
        self.classes, outputs = len(task.labels), model.regression.sparse.size(1)
        numbers = [self.classes if task.is_none(e.label) else task.number(e.label) for e in labeled]
        self.labels = torch.tensor(numbers, device=model.powers.device).clamp(max=outputs)
        self.targets = F.one_hot(self.labels, outputs + 1)[:, :outputs].to(model.powers)
        self.trust = (self.targets.any(1).cpu() * weights_of(labeled)).to(self.targets)
        self.trust *= 1 if trust is None else trust
        self.known, texts = featurized(task, labeled), pool(unlabeled)
        self.unknown = featurized(task, texts) if texts else None
        step = 2 if len(texts) < 400 else 5
        self.probed = list(range(0, len(texts), step))[:_MOST_PROBED]
        probing = len(texts) >= FEWEST_POOLED and trust is None
        self.probe = featurized(task, [texts[i] for i in self.probed]) if probing else None

        rows = [row for row, number in enumerate(numbers) if number < self.classes]
        rows = tested(task, labeled, rows)
        own = [numbers[row] for row in rows]
        groups = near_copies([labeled[row].tokens for row in rows], own)
        self.folds = [
            Fold(*([rows[i] for i in part] for part in fold))
            for fold in folds(groups, own, config.seed, every=trust is not None)
        ]
        self.rows = [row for fold in self.folds for row in fold.scored]
        self.scored = self.labels[self.rows]
        self.tests = held_out_batches(task, labeled, self.known, self.folds)
        taught = [(self._rows_outside(x) @ self.targets)[self.labels[x.scored]] for x in self.folds]
        self.taught = torch.cat(taught) > 0  # whether its fold had any text of its class
        self.copies = [copy.deepcopy(model.mixture) for _ in self.folds]
        self.saved_copies = nn.ModuleList(self.copies)
        self.register_buffer("answers", model.powers.new_zeros(2, len(self.rows), outputs))
        self.register_buffer("rounds", torch.tensor(0))

    @property
    def model(self) -> ClassifierParameters:
        return self.system.model

    def start(self) -> float:
        """Fits the regressions, and starts the mixtures from the labelled texts."""
        known, model = self.known, self.model
        emphasis = _BESIDE_ENCODER if self.system.config.encoder else 1.0
        given = known.ngrams, known.dense, self.targets
        for fold, test, answers in zip(self.folds, self.tests, self._by_fold(0), strict=True):
            model.regression.fit(*given, self._rows_outside(fold), emphasis)
            answers.copy_(model.regression(test.ngrams, test.dense))
        logits = model.regression.fit(*given, self._rows_outside(None), emphasis)
        centre = torch.cat([x.vectors for x in (known, self.unknown) if x is not None]).mean(0)
        for mixture, hidden in self._mixtures():
            mixture.centre.copy_(centre)
            mixture.maximize([(known, self._label_weights(hidden, 1.0))])
        self._validate(model.mixture)
        model.trials[2], model.estimates[1] = model.trials[1], model.estimates[0]
        return F.cross_entropy(logits, self.targets).item()

    def round(self, validated: bool = True) -> float:
        """An E-step and an M-step. The loss is of the unlabelled texts, or else of the others."""
        if self.unknown is None:
            joint = self.model.mixture.joint(self.known)
            return -(joint * self._label_weights(None, 1.0)).sum(1).mean().item()
        for mixture, fold in self._mixtures():
            given = self.known, self._label_weights(fold, _LABEL_WEIGHT)
            if not self.rounds:  # Under their full weight, the labels give surer first guesses.
                mixture.maximize([given])
            joint = mixture.joint(self.unknown)
            weights = self.known_chances[:, None] * softmax(joint)
            mixture.maximize([given, (self.unknown, weights)])
        self.rounds += 1
        if validated:  # A text that the mixture has learned from looks clearer than a new one.
            unprobed, weights[self.probed] = copy.deepcopy(mixture), 0
            unprobed.maximize([given, (self.unknown, weights)])
            self._validate(unprobed)
        return -joint.logsumexp(1).mean().item()

    def figures(self) -> dict[str, float]:
        estimated = self.model.estimates[0]
        return {"cv_accuracy": estimated[0].item()} if estimated.any() else {}

    def held_out(self) -> Tensor:
        """``[held-out texts, C]``: their logits under the model's powers."""
        return torch.einsum("k,knc->nc", self.model.powers, self.answers[..., : self.classes])

    @cached_property
    def known_chances(self) -> Tensor:
        """Fits the model's familiarity, and gives each unlabelled text's weight in EM."""
        own, members = self.model.familiarity, self.targets[:, : self.classes]
        divisors, cosines = own.fit_means(self.known, members), []
        for fold, test in zip(self.folds, self.tests, strict=True):
            own.fit_means(self.known, members * self._rows_outside(fold)[:, None], divisors)
            cosines.append(own.cosines(test))
        own.fit_means(self.known, members)
        parts = torch.cat(cosines), self.answers[0], self.scored
        near, logits, labels = (part[self.taught] for part in parts)
        pooled, count = members.new_zeros(0), float(len(labels))
        if (texts := self.unknown) is not None:
            probs = softmax(self.model.regression(texts.ngrams, texts.dense))
            # If the pool is mostly of one class, only that class's held-out texts bear on it.
            shares, counts = probs.mean(0), labels.bincount(minlength=probs.size(1)).clamp(min=1)
            pooled, count = own.of(texts, probs), 1 / (shares**2 / counts).sum().item()
        orphaned = without_own_class(near, logits, labels)
        own.fit_scale(familiarity(near, softmax(logits)), orphaned, pooled, count)
        if self.system.config.allow_foreign and own.foreign[0] > _FEW_FOREIGN:
            chances = 1 - own.foreign_chance(pooled)
            return chances / chances.mean().clamp(min=0.1)  # The pool keeps its whole weight.
        return torch.ones_like(pooled)

    def _validate(self, unprobed: MixtureParameters) -> None:
        """Chooses the powers, and estimates the accuracy under them."""
        for mixture, test, answers in zip(self.copies, self.tests, self._by_fold(1), strict=True):
            # The classes are as frequent among held-out texts as among the labels, not the pool.
            answers[:, : self.classes] = mixture.joint(test) - mixture.prior + mixture.shares.log()
        model, taught, _ = self.model, self.taught, self.known_chances
        chosen = choose_powers(self.answers[:, taught, : self.classes], self.scored[taught])
        model.powers.copy_(chosen.weights)
        # Without its class, a text is an error. Such texts stand for the classes with no label.
        logits = self.held_out()
        logits[~taught, self.scored[~taught]] = -torch.inf
        confidences, guesses = softmax(logits).max(1)
        guesses[taught] = chosen.guesses
        room = model.trials.size(1)
        model.trials[:2, : len(guesses)] = torch.stack([self.scored, guesses])[:, :room]
        if (alone := (~taught).float().mean().item()) > _MOST_ALONE:
            return
        promised = None
        if (probe := self.probe) is not None:
            own = model.regression(probe.ngrams, probe.dense)[:, : self.classes]
            logits = model.powers[0] * own + model.powers[1] * unprobed.joint(probe)
            promised = Score.of(softmax(logits).amax(1))
        found, expected = Score.of((guesses == self.scored).float()), Score.of(confidences)
        # Where many classes have one label, a fold lacks too much for its confidences to compare.
        trust = max(1 - 2.5 * alone, 0.0)
        result = estimate(found, expected, promised, surer=_SURER, trust=trust)
        model.estimates[0] = torch.tensor(result)

    def _mixtures(self) -> list[tuple[MixtureParameters, Fold | None]]:
        """Each with the fold that it must not see. The model's own is the last."""
        return [*zip(self.copies, self.folds, strict=True), (self.model.mixture, None)]

    def _by_fold(self, side: int) -> Sequence[Tensor]:
        return self.answers[side].split(list(map(len, self.tests)))

    def _rows_outside(self, fold: Fold | None) -> Tensor:
        used = self.trust.clone()
        used[fold.hidden if fold else []] = 0
        return used

    def _label_weights(self, fold: Fold | None, weight: float) -> Tensor:
        return self.targets[:, : self.classes] * (weight * self._rows_outside(fold)[:, None])


def schedule(system: Built, labeled: Examples, unlabeled: Examples) -> Schedule:
    """No step takes a gradient. The objective and the stream serve to check model and guide."""
    em = CrossValidatedEM(system, labeled, unlabeled)
    whole = [Stream([replace(e, label=None) for e in labeled], len(labeled), bucketed=False)]
    start, rounds = Solved(em.start, em), Solved(em.round, em, em.figures)
    budget = Budget(_ROUNDS if unlabeled else 1, time=4)
    phases = [
        Phase("labels", Enumerated(), whole, Budget(warm_up=True), strategy=start),
        Phase("em", Enumerated(), whole, budget, strategy=rounds),
    ]
    return Schedule({}, phases)


def cross_validate(system: Built, labeled: Examples, unlabeled: Examples, trust: Tensor) -> Tensor:
    """Each row's held-out logits, or NaN if it is its class's only text."""
    em = CrossValidatedEM(system, labeled, unlabeled, trust)
    em.start()
    for left in reversed(range(_ROUNDS if unlabeled else 0)):
        em.round(validated=not left)
    found = em.answers.new_full((len(labeled), em.classes), torch.nan)
    found[em.rows] = em.held_out().where(em.taught[:, None], torch.nan)
    return found
