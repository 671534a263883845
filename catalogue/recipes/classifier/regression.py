"""Softmax regression over sparse and dense features."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ....data.ngrams import SparseRows
from ....networks.layers import softmax

_VARIANCE = 100.0  # of each weight's Gaussian prior
_ROUNDS, _TOLERANCE = 100, 1e-3  # It ends once the gradient has shrunk to this share.


class SoftmaxRegression(nn.Module):
    """:param emphasis: multiplies the prior variance of the sparse features' weights."""

    def __init__(self, sparse: int, dense: int, classes: int, emphasis: float = 1.0) -> None:
        super().__init__()
        self.sparse = nn.Parameter(torch.zeros(sparse, classes))
        self.dense = nn.Parameter(torch.zeros(dense, classes))
        self.emphasis = emphasis

    def forward(self, sparse: SparseRows, dense: Tensor) -> Tensor:
        return sparse @ self.sparse + dense @ self.dense

    @torch.no_grad()
    def fit(self, sparse: SparseRows, dense: Tensor, labels: Tensor, used: Tensor) -> Tensor:
        """Set the weights to their posterior's mode, given the rows that are ``used``.

        The optimal weights are a linear combination of the rows' features, so conjugate gradients
        search over its coefficients. torch's L-BFGS takes about twice as long on banking77, and
        keeps a dozen copies of the weights. Returns every row's logits.
        """
        by_feature, used = sparse.transposed(), used[:, None].to(dense)

        def logits_of(coefficients: Tensor) -> Tensor:
            self.sparse.copy_(by_feature @ (self.emphasis * coefficients))
            self.dense.copy_(dense.T @ coefficients)
            return self(sparse, dense)

        def cost(coefficients: Tensor, logits: Tensor) -> Tensor:
            losses = F.cross_entropy(logits, labels, reduction="none")
            return _dot(losses, used[:, 0]) + _dot(coefficients, logits) / (2 * _VARIANCE)

        # x_logits is the change in the logits when the coefficients change by x.
        zeros = used.new_zeros(len(used), self.dense.size(1))
        coefficients = logits = direction = direction_logits = previous = zeros
        rows, norms = torch.arange(len(used), device=used.device), list[Tensor]()
        for _ in range(_ROUNDS):
            probs = softmax(logits)
            gradient = used * probs + coefficients / _VARIANCE
            gradient[rows, labels] -= used[:, 0]
            gradient_logits = logits_of(gradient)
            norms.append(_dot(gradient, gradient_logits))
            if norms[-1] <= _TOLERANCE**2 * norms[0]:
                break
            beta = (_dot(gradient - previous, gradient_logits) / norms[-2:][0]).clamp(min=0)
            beta = beta * (
                beta * _dot(direction, gradient_logits) < norms[-1]
            )  # Keep it a descent.
            direction, direction_logits, previous = (
                beta * direction - gradient,
                beta * direction_logits - gradient_logits,
                gradient,
            )
            centred = direction_logits - (probs * direction_logits).sum(1, keepdim=True)
            curvature = (
                _dot(used * probs, centred.square()) + _dot(direction, direction_logits) / _VARIANCE
            )
            length, now = -_dot(direction, gradient_logits) / curvature, cost(coefficients, logits)
            for _ in range(30):  # Newton's step, halved until it helps.
                if (
                    cost(coefficients + length * direction, logits + length * direction_logits)
                    < now
                ):
                    break
                length = length / 2
            else:
                break
            coefficients, logits = (
                coefficients + length * direction,
                logits + length * direction_logits,
            )
        return logits_of(coefficients)


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum()
