"""The classifier where a text has any number of labels.

    labels[c] ~ Bernoulli(sigmoid(slope * regression(text)[c] + offset))    [..., B, C]

A label is usually told by a few words. So each weight has its own prior variance, which is large
if its feature occurs mostly with that label. Unlabelled texts, under a first fit's probabilities,
sharpen those counts. Cross-validation chooses the slope and the offset, which calibrate it.
"""

from dataclasses import replace
from typing import Any

import pyro
import torch
from pyro.distributions import Bernoulli
from torch import Tensor, nn

from ....data.ngrams import SparseRows
from ....inference import Budget, Enumerated, Phase, Schedule, Solved, Stream
from ....tasks import FeaturizedDocuments, ReportedClassification
from ....tasks.base import Examples
from ....tasks.classification.batches import pool
from ..estimates import FEWEST_POOLED, Score, estimate
from ..votes import Votes
from .cross_validation import Fold, folds, near_copies
from .familiarity import Familiarity, familiarity
from .parameters import (
    Built,
    feature_sizes,
    featurized,
    held_out_batches,
    regression_sizes,
    tested,
    weights_of,
)
from .regression import SigmoidRegression

_UNLABELLED_WEIGHT = 0.5
_USUAL = 1.0, 1.5  # the slope and the offset before calibration, and their prior's mean


class MultiLabelClassifier(nn.Module):
    """:ivar estimates: ``[1, 3]``: the ``Estimate`` of its micro-F1.
    :ivar counts: ``[3, C]``: each label's held-out texts that are right, predicted and true.
    """

    calibration: Tensor
    estimates: Tensor
    counts: Tensor

    def __init__(self, task: ReportedClassification) -> None:
        super().__init__()
        sizes = *feature_sizes(task), len(task.labels)
        self.regression = SigmoidRegression(*regression_sizes(task), len(task.labels))
        self.familiarity = Familiarity(*sizes)
        self.sources = Votes(task, task.sources, task.schema.get("sources"), several=True)
        self.register_buffer("calibration", torch.tensor(_USUAL))
        self.register_buffer("estimates", torch.zeros(1, 3))
        self.register_buffer("counts", torch.zeros(3, len(task.labels)))

    def forward(self, batch: FeaturizedDocuments) -> Tensor:
        prior = Bernoulli(logits=self.logits(batch)).to_event(1)
        with pyro.plate("documents", len(batch), dim=-1):
            labels = pyro.sample("labels", prior, obs=batch.labels)
            if batch.reports is not None:
                no, yes = self.sources.evidence(batch.reports, len(batch)).unbind(-1)
                pyro.factor("answers", yes.where(labels > 0, no).sum(-1))
        return labels

    def logits(self, batch: FeaturizedDocuments) -> Tensor:
        slope, offset = self.calibration
        return slope * self.regression(_flattened(batch), batch.dense) + offset

    def posterior(self, batch: Any) -> Any:
        no, yes = self.sources.evidence(batch.reports, len(batch)).unbind(-1)
        return Bernoulli(logits=self.logits(batch) + yes - no).to_event(1)


def _flattened(batch: FeaturizedDocuments) -> SparseRows:
    """Between TF-IDF and presence, since a longer text should not dilute a label's word."""
    values = batch.ngrams.values
    return batch.ngrams._replace(values=(values + 0.1 * values.sign()) / 1.5)


def _presence(batch: FeaturizedDocuments) -> SparseRows:
    return batch.ngrams._replace(values=torch.ones_like(batch.ngrams.values)).transposed()


def _variances(together: Tensor, texts: Tensor, members: Tensor, total: Tensor) -> Tensor:
    """``[F, C]``, from how many texts have a feature and a label, the feature, and the label."""
    base = members / total
    spread = texts * (1 - texts / total).clamp(min=0) * total * base * (1 - base)
    correlation = ((together - texts * base) / (spread + 1).sqrt()).clamp(min=0)
    relative = correlation / correlation.amax(0).clamp(min=1e-3)
    return 10 * (together / (texts + 1.5)) ** 3 * relative.sqrt()


class CrossValidatedFit:
    """Fits the regression without each fold, and then on all the labels.

    :param trust: each labelled row's weight. Given that, every row is held out in some fold.
    """

    def __init__(
        self, system: Built, labeled: Examples, unlabeled: Examples, trust: Tensor | None = None
    ) -> None:
        config, task, self.model, _ = system
        self.known, texts = featurized(task, labeled), pool(unlabeled)
        self.unknown = featurized(task, texts) if texts else None
        assert self.known.labels is not None
        self.targets, rows = self.known.labels, tested(task, labeled, range(len(labeled)))
        groups = near_copies([labeled[row].tokens for row in rows], same := [0] * len(rows))
        self.folds = [
            Fold(*([rows[i] for i in part] for part in fold))
            for fold in folds(groups, same, config.seed, trust is not None)
        ]
        self.trust = weights_of(labeled).to(self.targets) * (1 if trust is None else trust)
        self.rows = [row for fold in self.folds for row in fold.scored]
        self.tests = held_out_batches(task, labeled, self.known, self.folds)

    def fit(self, used: Tensor) -> Tensor:
        """Trains on the ``used`` rows, and returns every row's logits."""
        known, regression, targets = self.known, self.model.regression, self.targets

        def counted(batch: FeaturizedDocuments, labels: Tensor, weights: Tensor) -> list[Tensor]:
            present, weighted = _presence(batch), weights[:, None] * labels
            return [present @ weighted, present @ weights[:, None], weighted.sum(0), weights.sum()]

        def solved(counts: list[Tensor]) -> Tensor:
            # With more labels, the other features can be allowed more.
            variances = _variances(*counts) + (0.25 * (used.sum() / 1000) ** 1.5).clamp(0.01, 0.5)
            variances[known.inventory.constant] = 3.0
            return regression.fit(_flattened(known), known.dense, targets, used, variances)

        logits = solved(counts := counted(known, targets, used))
        if (texts := self.unknown) is None:
            return logits
        guesses = (regression(_flattened(texts), texts.dense) + _USUAL[1]).sigmoid()
        more = counted(texts, guesses, used.new_full([len(texts)], _UNLABELLED_WEIGHT))
        return solved([a + b for a, b in zip(counts, more, strict=True)])

    def __call__(self) -> float:
        model, known, targets = self.model, self.known, self.targets
        own, trust = model.familiarity, self.trust
        divisors, logits, cosines = own.fit_means(known, targets), [], []
        for (hidden, _), test in zip(self.folds, self.tests, strict=True):
            used = trust.index_fill(0, torch.tensor(hidden, device=trust.device), 0)
            self.fit(used)
            logits.append(model.regression(_flattened(test), test.dense))
            own.fit_means(known, targets * used[:, None], divisors)
            cosines.append(own.cosines(test))
        fitted, truth = self.fit(trust), targets[self.rows]
        own.fit_means(known, targets)
        model.calibration.copy_(_calibration(torch.cat(logits), truth))
        slope, offset = model.calibration
        self.held_out = slope * torch.cat(logits) + offset
        probs, pooled, promised = self.held_out.sigmoid(), trust[:0], None
        if (texts := self.unknown) is not None:
            chances = (slope * model.regression(_flattened(texts), texts.dense) + offset).sigmoid()
            pooled = own.of(texts, chances)
            promised = _f1(chances, chances) if len(texts) >= FEWEST_POOLED else None
        familiar = familiarity(torch.cat(cosines), probs)[truth.any(1)]
        own.fit_scale(familiar, trust[:0], pooled, len(familiar))
        model.estimates[0] = torch.tensor(estimate(_f1(probs, truth), _f1(probs, probs), promised))
        model.counts.copy_(torch.stack([(probs > 0.5) * truth, probs > 0.5, truth]).sum(1))
        return -Bernoulli(logits=fitted).log_prob(targets).sum(1).mean().item()


def _f1(probs: Tensor, truth: Tensor) -> Score:
    return Score.of(2 * ((probs > 0.5) * truth).sum(1), ((probs > 0.5) + truth).sum(1))


def _calibration(logits: Tensor, truth: Tensor) -> Tensor:
    """The slope and offset that best predict the held-out labels, under a prior round the usual."""
    slopes, offsets = 2 ** torch.arange(-3, 1.3, 0.125), torch.arange(-4, 4.1, 0.2)
    grid = torch.cartesian_prod(slopes, offsets).to(logits)
    values, places = (10 * logits).round().unique(return_inverse=True)  # Bins keep the grid cheap.
    yes, no = (places.flatten().bincount(x.flatten(), len(values)) for x in (truth, 1 - truth))
    scaled = grid[:, :1] * values / 10 + grid[:, 1:]
    fit = nn.functional.logsigmoid(scaled) @ yes + nn.functional.logsigmoid(-scaled) @ no
    prior = -((grid[:, 0].log() / 0.3) ** 2 + (grid[:, 1] - _USUAL[1]) ** 2) / 2
    return (fit + prior).softmax(0) @ grid


def schedule(system: Built, labeled: Examples, unlabeled: Examples) -> Schedule:
    """One step solves it. The objective and the stream serve to check model and guide."""
    whole = [Stream([replace(e, label=None) for e in labeled], len(labeled), bucketed=False)]
    solve = Solved(CrossValidatedFit(system, labeled, unlabeled))
    return Schedule(
        {}, [Phase("labels", Enumerated(), whole, Budget(warm_up=True), strategy=solve)]
    )


def cross_validate(system: Built, labeled: Examples, unlabeled: Examples, trust: Tensor) -> Tensor:
    """Each row's held-out logits."""
    (fit := CrossValidatedFit(system, labeled, unlabeled, trust))()
    return fit.held_out[torch.tensor(fit.rows).argsort()]
