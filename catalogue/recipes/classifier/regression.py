"""Logistic regression over sparse and dense features, with one class a text or any number."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ....data.ngrams import SparseRows
from ....networks.layers import softmax

_VARIANCE = 100.0  # of each weight's Gaussian prior
_ROUNDS, _TOLERANCE = 100, 1e-3  # It ends once the gradient has shrunk to this share.


class Linear(nn.Module):
    """Scores each class by a weighted sum of a text's features."""

    def __init__(self, sparse: int, dense: int, classes: int) -> None:
        super().__init__()
        self.sparse = nn.Parameter(torch.zeros(sparse, classes))
        self.dense = nn.Parameter(torch.zeros(dense, classes))

    def forward(self, sparse: SparseRows, dense: Tensor) -> Tensor:
        return sparse @ self.sparse + dense @ self.dense


class SoftmaxRegression(Linear):
    """The scores are the logits of a categorical distribution."""

    @staticmethod
    def probabilities(logits: Tensor) -> Tensor:
        return softmax(logits)

    @staticmethod
    def _losses(logits: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(logits, targets, reduction="none")[:, None]

    @staticmethod
    def _curvatures(probs: Tensor, change: Tensor) -> Tensor:
        """The losses' second derivatives along ``change``."""
        return probs * (change - (probs * change).sum(1, keepdim=True)).square()

    @torch.no_grad()
    def fit(
        self,
        sparse: SparseRows,
        dense: Tensor,
        targets: Tensor,
        used: Tensor,
        emphasis: float | Tensor = 1.0,
    ) -> Tensor:
        """Set the weights to their posterior's mode, and return every row's logits.

        The optimal weights are a linear combination of the rows' features, so conjugate gradients
        search over its coefficients. torch's L-BFGS takes about twice as long on banking77, and
        keeps a dozen copies of the weights.

        :param targets: ``[N, C]``, 1 for a row's classes.
        :param used: ``[N]``, 1 for the rows to learn from.
        :param emphasis: multiplies the prior variance of the sparse weights, or of each.
        """
        by_feature, used = sparse.transposed(), used[:, None].to(dense)

        def logits_of(coefficients: Tensor) -> Tensor:
            self.sparse.copy_(by_feature @ coefficients).mul_(emphasis)
            self.dense.copy_(dense.T @ coefficients)
            return self(sparse, dense)

        def cost(coefficients: Tensor, logits: Tensor) -> Tensor:
            prior = _dot(coefficients, logits) / (2 * _VARIANCE)
            return _dot(self._losses(logits, targets), used) + prior

        # x_logits is the change in the logits when the coefficients change by x.
        zeros, norms = torch.zeros_like(targets), list[Tensor]()
        coefficients = logits = direction = direction_logits = previous = zeros
        for _ in range(_ROUNDS):
            probs = self.probabilities(logits)
            gradient = used * (probs - targets) + coefficients / _VARIANCE
            gradient_logits = logits_of(gradient)
            norms.append(_dot(gradient, gradient_logits))
            if norms[-1] <= _TOLERANCE**2 * norms[0]:
                break
            beta = (_dot(gradient - previous, gradient_logits) / norms[-2:][0]).clamp(min=0)
            beta = beta * (beta * _dot(direction, gradient_logits) < norms[-1])  # so it descends
            direction, previous = beta * direction - gradient, gradient
            direction_logits = beta * direction_logits - gradient_logits
            curvature = _dot(used, self._curvatures(probs, direction_logits))
            curvature += _dot(direction, direction_logits) / _VARIANCE
            length, now = -_dot(direction, gradient_logits) / curvature, cost(coefficients, logits)
            for _ in range(30):  # Newton's step, halved until it helps.
                moved = coefficients + length * direction, logits + length * direction_logits
                if cost(*moved) < now:
                    break
                length = length / 2
            else:
                break
            coefficients, logits = moved
        return logits_of(coefficients)


class SigmoidRegression(SoftmaxRegression):
    """Each score is the logit of its own Bernoulli distribution."""

    @staticmethod
    def probabilities(logits: Tensor) -> Tensor:
        return logits.sigmoid()

    @staticmethod
    def _losses(logits: Tensor, targets: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(logits, targets, reduction="none")

    @staticmethod
    def _curvatures(probs: Tensor, change: Tensor) -> Tensor:
        return probs * (1 - probs) * change.square()


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum()
