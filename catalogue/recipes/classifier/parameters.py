"""The parameters of the classifier and of its mixture."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ....data.vocabulary import RESERVED
from ....distributions._sparse import sparse_product
from ....inference.traces import joint_by_value
from ....tasks import FeaturizedDocuments, ReportedClassification
from ....tasks.base import Examples
from ....tasks.reports import is_witnessed
from ...entry import System
from ..votes import Votes
from .cross_validation import Fold
from .familiarity import Familiarity
from .regression import SoftmaxRegression


class MixtureParameters(nn.Module):
    """The mixture's parameters and its M-step. A subclass's ``forward`` is its Pyro model.

    :param smoothing: the pseudo-count of each word in each class.
    :ivar prior: ``[C]`` logits of the classes, and ``words`` ``[C, V]`` those of their words.
    :ivar directions: ``[C, D]``, of the classes' pretrained vectors as seen from ``centre``.
    :ivar length: of a text that is drawn.
    """

    shares: Tensor
    centre: Tensor

    def __init__(self, task: ReportedClassification, smoothing: float) -> None:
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

    def direction(self, batch: FeaturizedDocuments) -> Tensor:
        """The unit vector from the centre to each text's vector. At the centre it is arbitrary."""
        return F.normalize(batch.vectors - (self.centre - 1e-6), dim=-1)

    def joint(self, batch: FeaturizedDocuments) -> Tensor:
        """``[B, C]``: log p(text, label) for each label, from a trace of the model."""
        return joint_by_value(self, batch, "label", self.prior)

    def maximize(self, parts: Sequence[tuple[FeaturizedDocuments, Tensor]]) -> None:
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


class ClassifierParameters(nn.Module):
    """A subclass's ``forward`` is the Pyro model.

    :ivar regression: has one more output if some texts were labelled as of no class.
    :ivar powers: of the regression and of the mixture.
    :ivar trials: ``[3, labelled texts]``, from cross-validation: a held-out text's class, the
        model's guess, and the guess from the labels alone. Past the held-out texts it is -1.
    :ivar estimates: ``[2, 3]``: the ``Estimate`` of its accuracy, and of that from the labels
        alone. It is 0 where the labels support none.
    """

    powers: Tensor
    trials: Tensor
    estimates: Tensor

    def __init__(self, task: ReportedClassification, mixture: MixtureParameters) -> None:
        super().__init__()
        sizes, classes = feature_sizes(task), len(task.labels)
        self.mixture, self.familiarity = mixture, Familiarity(*sizes, classes)
        self.regression = SoftmaxRegression(*regression_sizes(task), len(task.source_labels))
        self.sources = Votes(task, task.sources, task.schema.get("sources"))
        labelled = sum(task.schema["label_counts"])
        self.register_buffer("powers", torch.tensor([1.0, 0.0]))
        self.register_buffer("trials", torch.full((3, labelled), -1, dtype=torch.int32))
        self.register_buffer("estimates", torch.zeros(2, 3))


def feature_sizes(task: ReportedClassification) -> tuple[int, int]:
    """How many sparse and dense features a text has."""
    return len(task.schema["ngrams"]), task.pretrained.size if task.pretrained else 0


def regression_sizes(task: ReportedClassification) -> tuple[int, int]:
    sparse, dense = feature_sizes(task)
    return sparse, dense + len(task.features)


def weights_of(labeled: Examples) -> Tensor:
    """1 for a trusted label, and less for a consensus."""
    return torch.tensor([1.0 if e.trust is None else e.trust for e in labeled])


def tested(task: ReportedClassification, labeled: Examples, rows: Sequence[int]) -> list[int]:
    """Those that cross-validation scores. What rules alone have labelled is no test."""
    witnessed = [row for row in rows if is_witnessed(labeled[row])]
    return witnessed if len(witnessed) >= min(2 * len(task.labels), len(rows)) else [*rows]


def featurized(task: ReportedClassification, examples: Examples) -> FeaturizedDocuments:
    batch = task.collate(examples)
    assert isinstance(batch, FeaturizedDocuments)
    return batch


def held_out_batches(
    task: ReportedClassification,
    labeled: Examples,
    known: FeaturizedDocuments,
    folds: Sequence[Fold],
) -> list[FeaturizedDocuments]:
    """Each fold's scored texts, with the features that they would have as new texts."""
    by_feature, found = known.ngrams.transposed(), []
    for hidden, scored in folds:
        used = by_feature.values.new_ones(len(labeled), 1)
        used[hidden] = 0
        found.append(batch := featurized(task, [labeled[row] for row in scored]))
        vars(batch)["ngrams"] = known.inventory.as_new(batch.ngrams, (by_feature @ used)[:, 0] > 0)
    return found


Built = System[Any, ReportedClassification, Any, Any]
