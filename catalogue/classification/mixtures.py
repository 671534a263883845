"""What a mixture of classes is told with, and its EM, which cross-validation watches."""

import copy
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from pyro import poutine
from torch import Tensor, nn

from ...data.tokenizer import gist, is_word
from ...data.vocabulary import RESERVED
from ...distributions._sparse import sparse_product
from ...guides import BlendGuide
from ...inference import Budget, Enumerated, Phase, Schedule, Solved, Stream, TrainingOptions
from ...inference.cross_validation import Fold, folds, weigh
from ...inference.traces import joint_by_value
from ...networks.classification.regression import SoftmaxRegression, beliefs
from ...networks.decoders import observable
from ...tasks import Classification, Profiles
from ...tasks.base import Examples
from ...tasks.classification.batches import pool
from ..entry import System
from ..top_words import best, common_first

_ROUNDS = 20
_LABEL_WEIGHT = 20.0  # A labelled text counts as this many unlabelled ones.
_BESIDE_ENCODER = 0.25  # the n-grams' part in the regression, where an encoder's vector has 1


class ClassProfiles(nn.Module):
    """A mixture's weights and its M-step. The story is its subclass's ``forward``.

    :param smoothing: the weight that every word has in every class beforehand.
    :ivar prior: ``[C]`` logits of the classes, and ``words`` ``[C, V]`` those of their words.
    :ivar directions: ``[C, D]``, of the classes' pretrained vectors as seen from ``centre``.
    :ivar length: of a text that is drawn.
    """

    shares: Tensor
    centre: Tensor

    def __init__(self, task: Classification, smoothing: float) -> None:
        super().__init__()
        counts = torch.tensor(task.schema["label_counts"])
        spread = torch.tensor(task.schema["documents_with_word"][len(RESERVED) :])
        size = task.pretrained.size if task.pretrained else 0
        self.register_buffer("shares", counts / counts.sum(), persistent=False)  # of the labels
        self.register_buffer("centre", torch.zeros(size))
        self.prior = nn.Parameter(self.shares.log())
        self.words = nn.Parameter(spread.log().repeat(len(counts), 1))
        self.directions = nn.Parameter(torch.ones(len(counts), size))
        self.length = max(round(spread.sum().item() / task.schema["documents"]), 1)
        self.smoothing = max(smoothing, 1e-6)

    def direction(self, batch: Profiles) -> Tensor:
        """Of each text's vector, from the centre. One that lies there gets an arbitrary one."""
        return F.normalize(batch.vectors - (self.centre - 1e-6), dim=-1)

    def joint(self, batch: Profiles) -> Tensor:
        """``[B, C]``: log p(text, label) for each label, as the story has it."""
        return joint_by_value(self, batch, "label", self.prior)

    def maximize(self, parts: Sequence[tuple[Profiles, Tensor]]) -> None:
        """The M-step, from batches and their texts' weights in each class, ``[B, C]``."""
        counts, directions = torch.zeros_like(self.prior), torch.full_like(self.directions, 1e-6)
        words = self.words.new_full(self.words.T.shape, self.smoothing)
        for batch, weights in parts:
            counts += weights.sum(0)
            words += sparse_product(batch.bag_by_word, weights)
            directions += weights.T @ self.direction(batch)
        # Halfway to the labels' shares. Left free, one class would swallow its neighbours.
        self.prior.copy_(((counts / counts.sum() + self.shares) / 2).log())
        self.words.copy_(words.log().T)
        self.directions.copy_(F.normalize(directions, dim=-1))


Mixed = System[TrainingOptions, Classification, ClassProfiles, BlendGuide]


def regression(task: Classification, encoded: bool) -> SoftmaxRegression:
    sizes = len(task.schema["ngrams"]), task.pretrained.size if task.pretrained else 0
    return SoftmaxRegression(*sizes, len(task.labels), _BESIDE_ENCODER if encoded else 1.0)


class CheckedEM(nn.Module):
    """Fits the regression and the mixture, and beside them a copy of each for every fold.

    A copy never sees its fold's texts. Its answers for them set the guide's two weights.
    """

    answers: Tensor  # [2, held-out texts, C]: the regressions' logits, and the mixtures'
    rounds: Tensor

    def __init__(self, system: Mixed, labeled: Examples, unlabeled: Examples) -> None:
        super().__init__()
        self.system, (config, task, model, _) = system, system
        self.known = _profiles(task, labeled)
        self.unknown = _profiles(task, pool(unlabeled)) if unlabeled else None
        assert self.known.labels is not None
        self.labels = self.known.labels
        self.folds = folds([gist(e.tokens) for e in labeled], self.labels.tolist(), config.seed)
        self.scored = self.labels[[row for fold in self.folds for row in fold.scored]]
        self.tests = [_profiles(task, [labeled[row] for row in x.scored]) for x in self.folds]
        self.copies = [copy.deepcopy(model) for _ in self.folds]
        self.saved_copies = nn.ModuleList(self.copies)
        shape = 2, len(self.scored), len(task.labels)
        self.register_buffer("answers", model.prior.new_zeros(shape))
        self.register_buffer("rounds", torch.tensor(0))

    def start(self) -> float:
        """Everything that the labels alone can teach."""
        known, guide = self.known, self.system.guide
        for fold, answers in zip(self.folds, self._by_fold(0), strict=True):
            logits = guide.regression.fit(known.ngrams, known.vectors, self.labels, self._but(fold))
            answers.copy_(logits[fold.scored])
        logits = guide.regression.fit(known.ngrams, known.vectors, self.labels, self._but(None))
        centre = torch.cat([x.vectors for x in (known, self.unknown) if x is not None]).mean(0)
        for mixture, hidden in self._mixtures():
            mixture.centre.copy_(centre)
            mixture.maximize([(known, self._given(hidden, 1.0))])
        self._weigh()
        guide.trials[2] = guide.trials[1]
        return F.cross_entropy(logits, self.labels).item()

    def round(self) -> float:
        """An E-step and an M-step. The loss is of the unlabelled texts, or else of the others."""
        if self.unknown is None:
            return (
                -self.system.model.joint(self.known).gather(1, self.labels[:, None]).mean().item()
            )
        for mixture, fold in self._mixtures():
            given = self.known, self._given(fold, _LABEL_WEIGHT)
            if not self.rounds:  # Under their full weight, the labels give surer first guesses.
                mixture.maximize([given])
            joint = mixture.joint(self.unknown)
            mixture.maximize([given, (self.unknown, beliefs(joint))])
        self.rounds += 1
        self._weigh()
        return -joint.logsumexp(1).mean().item()

    def figures(self) -> dict[str, float]:
        right = self.system.guide.trials[1, : len(self.scored)] == self.scored
        return {"cv_accuracy": right.float().mean().item()} if self.folds else {}

    def _weigh(self) -> None:
        for mixture, test, answers in zip(self.copies, self.tests, self._by_fold(1), strict=True):
            # The classes are as frequent among held-out texts as among the labels, not the pool.
            answers.copy_(mixture.joint(test) - mixture.prior + mixture.shares.log())
        guide, (weights, guesses) = self.system.guide, weigh(self.answers, self.scored)
        guide.weights.copy_(weights)
        guide.trials[:2, : len(guesses)] = torch.stack([self.scored, guesses])

    def _mixtures(self) -> list[tuple[ClassProfiles, Fold | None]]:
        """Each with the fold that it must not see. The model itself is the last."""
        return [*zip(self.copies, self.folds, strict=True), (self.system.model, None)]

    def _by_fold(self, side: int) -> Sequence[Tensor]:
        return self.answers[side].split(list(map(len, self.tests))) if self.folds else ()

    def _but(self, fold: Fold | None) -> Tensor:
        used = self.answers.new_ones(len(self.labels))
        used[fold.hidden if fold else []] = 0
        return used

    def _given(self, fold: Fold | None, weight: float) -> Tensor:
        weights = self._but(fold)[:, None] * weight
        empty = weights.new_zeros(len(weights), self.answers.size(2))
        return empty.scatter(1, self.labels[:, None], weights)


def _profiles(task: Classification, examples: Examples) -> Profiles:
    batch = task.collate(examples)
    assert isinstance(batch, Profiles)
    return batch


def schedule(system: Mixed, labeled: Examples, unlabeled: Examples) -> Schedule:
    """No step takes a gradient. The objective and the stream serve to check model and guide."""
    em, texts = CheckedEM(system, labeled, unlabeled), [replace(e, label=None) for e in labeled]
    whole = [Stream(texts, len(texts), bucketed=False)]
    start, rounds = Solved(em.start, em), Solved(em.round, em, em.figures)
    phases = [
        Phase("labels", Enumerated(), whole, Budget(warm_up=True), strategy=start),
        Phase(
            "em", Enumerated(), whole, Budget(_ROUNDS if unlabeled else 1, time=4), strategy=rounds
        ),
    ]
    return Schedule({}, phases)


def word_evidence(model: ClassProfiles, batch: Profiles) -> Tensor:
    """``[B]``: the exact log-probability of the known words, each counted once and unweighted."""
    bag = observable(batch.bag.sign())
    story = poutine.block(poutine.condition(model, {"words": bag}), hide=["vector"])
    return joint_by_value(story, batch, "label", model.prior).logsumexp(1)


def top_words(system: Mixed, count: int) -> dict[Hashable, list[str]]:
    """By their gain in the mixture and their weight in the regression, blended as in the guide."""
    _, task, model, guide = system
    assert task.ngrams is not None
    columns = {word: i for word, i in task.ngrams.columns().items() if is_word(word)}
    probs = model.words.softmax(1)
    gains = probs * (probs / probs.mean(0)).log()
    weights = guide.regression.sparse[list(columns.values())].T
    ids = task.words.encode(columns)
    known = [*RESERVED, *task.words.counts]
    names = [known[i] if i else word for word, i in zip(columns, ids, strict=True)]
    sides = (weights, names), (gains, known[len(RESERVED) :])

    def rank(wanted: Callable[[str], bool]) -> list[list[str]]:
        found = [defaultdict[str, float](float) for _ in task.labels]
        for (scores, words), trust in zip(sides, guide.weights.tolist(), strict=True):
            for own, values in zip(found, best(scores, words, wanted, 4 * count), strict=True):
                highest = max(values.values(), default=0)
                for word in (word for word, value in values.items() if value > 0 and trust):
                    own[word] += trust * values[word] / highest
        return [sorted(own, key=own.__getitem__, reverse=True) for own in found]

    return dict(zip(task.labels, common_first(task, rank, count), strict=True))
