"""Softmax regression over sparse and dense features."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...data.ngrams import SparseRows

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

        Those weights are a sum of the rows' features, so conjugate gradients work on each row's
        share in that sum. No copy of the weights is then needed, however many classes there are.
        Returns every row's logits.
        """
        by_feature, used = sparse.transposed(), used[:, None].to(dense)

        def logits_of(shares: Tensor) -> Tensor:
            self.sparse.copy_(by_feature @ (self.emphasis * shares))
            self.dense.copy_(dense.T @ shares)
            return self(sparse, dense)

        def cost(shares: Tensor, logits: Tensor) -> Tensor:
            losses = F.cross_entropy(logits, labels, reduction="none")
            return _dot(losses, used[:, 0]) + _dot(shares, logits) / (2 * _VARIANCE)

        # Each name with "seen" is the one without, as the logits see it.
        shares = logits = way = way_seen = before = used.new_zeros(len(used), self.dense.size(1))
        rows, sizes = torch.arange(len(used), device=used.device), list[Tensor]()
        for _ in range(_ROUNDS):
            probs = beliefs(logits)
            slope = used * probs + shares / _VARIANCE
            slope[rows, labels] -= used[:, 0]
            slope_seen = logits_of(slope)
            sizes.append(_dot(slope, slope_seen))
            if sizes[-1] <= _TOLERANCE**2 * sizes[0]:
                break
            memory = (_dot(slope - before, slope_seen) / sizes[-2:][0]).clamp(min=0)
            memory = memory * (memory * _dot(way, slope_seen) < sizes[-1])  # Never go uphill.
            way, way_seen, before = memory * way - slope, memory * way_seen - slope_seen, slope
            centred = way_seen - (probs * way_seen).sum(1, keepdim=True)
            curvature = _dot(used * probs, centred.square()) + _dot(way, way_seen) / _VARIANCE
            length, now = -_dot(way, slope_seen) / curvature, cost(shares, logits)
            for _ in range(30):  # Newton's step, halved until it helps.
                if cost(shares + length * way, logits + length * way_seen) < now:
                    break
                length = length / 2
            else:
                break
            shares, logits = shares + length * way, logits + length * way_seen
        return logits_of(shares)


def beliefs(logits: Tensor) -> Tensor:
    """The softmax, kept above the denormal numbers, which would slow every later product."""
    return (logits - logits.amax(-1, keepdim=True)).clamp(min=-40).softmax(-1)


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum()
