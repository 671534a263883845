"""How much a text is like the known classes' texts, and so whether it is foreign."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ....tasks import FeaturizedDocuments
from ....tasks.classification.foreign import Foreign
from .regression import Linear

_DEVIATIONS = np.linspace(-8, 8, 129)  # at which the table of familiarities is kept
_FEWEST = 5  # held-out texts, for a table
_WORDS_BESIDE_ENCODER = 0.25  # their share of the cosine
_SURE, _ALLOWED = 0.9, 0.03  # a confidence, and the share of foreign texts that may pass it
_ALWAYS = 0.2  # the share of known texts that may pass it in any case
# A class that is truly new looks this much more familiar than one that the regression has learned.
_UNLEARNED = 1.4


class Familiarity(Linear):
    """A text's familiarity is the largest, over the classes, of its cosine to the class's mean text
    times the root of the regression's probability. Means, unlike the texts, can be saved.

    :ivar table: the root of the familiarity at each of ``_DEVIATIONS``, among held-out texts.
    :ivar foreign: the fields of the ``Foreign`` that the unlabelled texts showed.
    :ivar threshold: the familiarity that few texts of a new class would reach.
    """

    table: Tensor
    foreign: Tensor
    threshold: Tensor

    def __init__(self, sparse: int, dense: int, classes: int) -> None:
        super().__init__(sparse, dense, classes)
        self.register_buffer("table", torch.zeros(len(_DEVIATIONS)))
        self.register_buffer("foreign", torch.zeros(2))
        self.register_buffer("threshold", torch.tensor(0.0))

    def cosines(self, batch: FeaturizedDocuments) -> Tensor:
        """``[B, C]``."""
        return self(batch.ngrams, batch.vectors).clamp(min=0)

    def of(self, batch: FeaturizedDocuments, probs: Tensor) -> Tensor:
        """``[B]``, given the regression's ``probs``."""
        return familiarity(self.cosines(batch), probs)

    def deviation(self, familiar: Tensor) -> Tensor:
        """Standard normal on known texts, and larger on foreign ones. It is NaN with no table."""
        if not self.table.any():
            return torch.full_like(familiar, math.nan)
        found = np.interp(-_numpy(familiar.sqrt()), -_numpy(self.table), _DEVIATIONS)
        return torch.as_tensor(found).to(familiar)

    def foreign_chance(self, familiar: Tensor, labelled: float = math.inf) -> Tensor:
        """The probability that a text is foreign. It is 1 if it has nothing of any class."""
        mixture = Foreign(*self.foreign.tolist())
        found = mixture.chance(self.deviation(familiar), labelled).nan_to_num(0)
        return found.where(familiar > 0, 1.0)

    def known_chance(
        self, batch: FeaturizedDocuments, regression: Tensor, probs: Tensor, labelled: int
    ) -> Tensor:
        """The probability that a text is of a known class, given the regression's and the model's.

        A class that nobody has labelled can look just like one that is known. So the chance is
        also low enough that only a text above ``threshold`` gets a confidence over 0.9.
        """
        if not self.foreign.any():  # It was never fitted.
            return probs.new_ones(len(probs))
        familiar, uniform = self.of(batch, regression).detach(), 1 / probs.size(1)
        excess = 20 * (familiar.sqrt() - self.threshold.sqrt()).clamp(min=-0.001)
        ceiling = 1 - (1 - _SURE) * (-excess).exp()
        most = (ceiling - uniform) / (probs.detach().amax(1) - uniform).clamp(min=1e-6)
        # At 0, a text whose words only the mixture knows would lose its likeliest class.
        return torch.minimum(1 - self.foreign_chance(familiar, labelled), most).clamp(min=0.01)

    def novelty(self, batch: FeaturizedDocuments, regression: Tensor) -> Tensor:
        """The share of the known classes' texts that look more familiar."""
        return torch.special.ndtr(self.deviation(self.of(batch, regression)).cpu().double())

    @torch.no_grad()
    def fit_means(
        self, batch: FeaturizedDocuments, members: Tensor, divisors: Tensor | None = None
    ) -> Tensor:
        """Set each class's direction from its ``members [N, C]``, and return their divisors.

        :param divisors: to use instead. A mean of fewer texts is longer, so with its own length a
            fold's texts would look less familiar than new ones will.
        """
        shares = members / members.sum(0).clamp(min=1)
        self.sparse.copy_(batch.ngrams.transposed() @ shares)
        self.sparse[batch.inventory.constant] = 0
        self.dense.copy_(batch.vectors.T @ shares)
        if divisors is None:
            squared = batch.ngrams._replace(values=batch.ngrams.values.square())
            sparse = (squared @ self.sparse.new_ones(len(self.sparse), 1))[:, 0] - 1
            sides = (self.sparse, sparse), (self.dense, batch.vectors.square().sum(1))
            divisors = torch.stack([_divisors(*side, members) for side in sides])
        words = _WORDS_BESIDE_ENCODER if len(self.dense) else 1.0
        self.sparse.mul_(words / batch.inventory.length / divisors[0])
        self.dense.mul_((1 - words) / divisors[1])
        return divisors

    def fit_scale(self, known: Tensor, orphaned: Tensor, pool: Tensor, count: float) -> None:
        """From the familiarities of held-out texts, of those without their class, and of a pool.

        :param count: how many held-out texts are as good as these, for judging the pool.
        """
        self.table.zero_()
        self.threshold.fill_(1.0)
        if len(reference := known if len(known) >= _FEWEST else pool) >= _FEWEST:
            self.table.copy_(torch.as_tensor(_table(_numpy(reference.sqrt()))))
        if len(orphaned) >= _FEWEST:
            nearest = _UNLEARNED * orphaned.quantile(1 - _ALLOWED)
            self.threshold.copy_(torch.minimum(nearest, known.quantile(1 - _ALWAYS)))
        found = Foreign.among(self.deviation(pool), count)
        self.foreign.copy_(torch.tensor(found))


def familiarity(cosines: Tensor, probs: Tensor) -> Tensor:
    """``probs`` may have a further column, for the texts that were labelled as of no class."""
    return (cosines * probs[:, : cosines.size(1)].sqrt()).amax(1)


def without_own_class(cosines: Tensor, logits: Tensor, labels: Tensor) -> Tensor:
    """The familiarity that held-out texts would have if nobody had labelled their class."""
    own = F.one_hot(labels, logits.size(1)).bool()
    return familiarity(cosines, logits.masked_fill(own, -math.inf).softmax(1))


def _divisors(means: Tensor, squares: Tensor, members: Tensor) -> Tensor:
    """Each mean's length, times how tight its class is. Without that, a broad class's texts would
    all look foreign beside a narrow one's.

    :param squares: ``[N]``, the texts' squared lengths.
    """
    lengths, counts = means.norm(dim=0).clamp(min=1e-9), members.sum(0)
    # The sum of each member's projection on the mean of the others.
    totals = ((counts * lengths) ** 2 - squares @ members) / (counts - 1).clamp(min=1) / lengths
    totals, counts = totals.clamp(min=0) * (counts > 1), counts * (counts > 1)
    usual = totals.sum() / counts.sum().clamp(min=1)
    return lengths * ((totals + 1e-6) / (usual + 1e-6) * (counts > 0) + 2) / (counts + 2)


def _table(values: np.ndarray) -> np.ndarray:
    """Their quantiles, from the highest. Beyond them it goes on as a normal distribution would."""
    ranks = torch.arange(1, len(values) + 1, dtype=torch.float64) / (len(values) + 1)
    places = torch.special.ndtri(ranks).numpy()
    beyond = _DEVIATIONS - _DEVIATIONS.clip(places[0], places[-1])
    found = np.interp(_DEVIATIONS, places, np.sort(values)[::-1]) - max(values.std(), 0.03) * beyond
    return found - 1e-4 * _DEVIATIONS  # so that it falls strictly, even where values are tied


def _numpy(values: Tensor) -> np.ndarray:
    return values.detach().cpu().double().numpy()
