"""Non-projective trees by the matrix-tree theorem, in a few batched operations on any device.

The Laplacian's diagonal is a sum that its determinant cancels again, so rounding acts like a change
of 1e-16 in the root's weights. The inverse's largest entry says how much that can matter. A row
where it is too large gets a total of NaN and no gradient, for the caller to redo.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from .._structure import Scores

_MOST_AMPLIFIED = 1e5


class Determinant:
    """For a single root, the root's weights replace the first column (Koo et al., 2007)."""

    def __init__(self, scores: Scores) -> None:
        structure, lengths = scores.structure, scores.flat_lengths()
        self.single_root = structure.single_root  # type: ignore[attr-defined]
        real = structure.real(lengths)
        arcs = scores.flat(0).view(real.shape).double().where(real, -torch.inf)
        self.spare = ~real[..., 0]
        top = arcs.amax(-1).masked_fill_(self.spare, 0.0)
        self.weights = (arcs - top.unsqueeze(-1)).exp_()
        matrix = self._laplacian(self.weights)
        matrix.diagonal(0, 1, 2).add_(self.spare)
        factors, pivots, _ = torch.linalg.lu_factor_ex(matrix)
        eye = torch.eye(structure.width, dtype=arcs.dtype, device=arcs.device)
        inverse = torch.linalg.lu_solve(factors, pivots, eye, adjoint=True)
        sound = torch.linalg.vector_norm(inverse, torch.inf, (1, 2), True) < _MOST_AMPLIFIED
        total = factors.diagonal(0, 1, 2).abs().log_().add_(top).sum(1)
        self.total, self.inverse = total.where(sound.view(-1), torch.nan), inverse.where(sound, 0.0)
        self.weights = self.weights.where(sound, 0.0)
        self.marginals = self._by_arc(self.inverse).mul_(self.weights).clamp_(0.0, 1.0)

    def _laplacian(self, weights: Tensor) -> Tensor:
        matrix = -weights[..., 1:]
        diagonal = matrix.sum(-1).neg_() if self.single_root else weights.sum(-1)
        matrix.diagonal(0, 1, 2).copy_(diagonal)
        if self.single_root:
            matrix[..., 0] = weights[..., 0]
        return matrix

    def _by_arc(self, on_matrix: Tensor) -> Tensor:
        """Take a gradient at the Laplacian back to the weights."""
        if not self.single_root:
            return on_matrix.diagonal(0, 1, 2).unsqueeze(-1) - F.pad(on_matrix, (1, 0))
        rest = F.pad(on_matrix[..., 1:], (1, 0))
        return torch.cat([on_matrix[..., :1], rest.diagonal(0, 1, 2).unsqueeze(-1) - rest], -1)

    def second(self, total: Tensor, counts: Tensor) -> Tensor:
        """The gradient of total * log Z + sum(counts * marginals), ``[rows, N, N + 1]``."""
        slopes = counts.reshape(self.weights.shape).where(self.marginals > 0, 0.0)
        moved = self.inverse @ self._laplacian(self.weights * slopes).mT @ self.inverse
        own = self.marginals * (slopes + total.reshape(-1, 1, 1))
        return own - self.weights * self._by_arc(moved)
