import numpy as np
import torch
import torch.nn.functional as F
from pyro.ops.provenance import get_provenance, track_provenance
from torch import Tensor

from ._checks import Check, as_lengths, as_scores, bad_shape, broadcast
from ._crf import CRF, Backend
from ._kernels import grid
from ._structure import Kernel, Structure
from ._transforms import untraced
from .chart import Chart, Totals, Weights


class Alignment(Structure):
    """One table: steps ``[N + 1, M + 1, 3]``. Lengths n and m are numbered n * (M + 1) + m + 1."""

    def recurrence(self, chart: Chart, steps: Weights) -> Totals:
        n, m = (size - 1 for size in steps.shape[:2])
        paths, before = chart.new("paths", n + 1, m + 1), chart.new("before", n, m, 3)
        paths[0, 0] = 1
        paths[1:, 0], paths[0, 1:] = paths[:n, 0] * steps[1:, 0, 1], paths[0, :m] * steps[0, 1:, 2]
        before[..., 0], before[..., 1], before[..., 2] = paths[:n, :m], paths[:n, 1:], paths[1:, :m]
        paths[1:, 1:] = (before * steps[1:, 1:]).sum(2)
        return chart.by_length(paths)

    def kernel(self, depth: int) -> Kernel | None:
        side, slots = self.shapes[0][1], self.cells + 2 * self.shapes[0][1]
        found = Kernel(grid.differentiate, side, grid.PLANES, slots, 4 * self.cells)
        return found if depth == 1 else None

    @property
    def width(self) -> int:
        return self.lines

    def needs(self, table: int) -> np.ndarray:
        i, j = np.indices(self.shapes[0][:2])
        return (i * j.shape[1] + j + 1)[..., None] * (np.stack([i * j, i, j], -1) > 0)

    def real(self, lengths: Tensor, table: int = 0) -> Tensor:
        side = self.shapes[0][1]
        columns = torch.arange(side, device=lengths.device)[:, None]
        return super().real(lengths) & (columns <= ((lengths - 1) % side)[..., None, None, None])


class AlignmentCRF(CRF):
    """A CRF over monotone alignments of two sequences: paths from (0, 0) to their two lengths.

        AlignmentCRF(torch.randn(6, 8, 3)).marginals  # sequences of 5 and 7 tokens

    A path's score is the sum of its steps' scores. Values are 0/1 tensors shaped like ``steps``.
    Steps that end past either length, or start outside the grid, are padding.

    :param steps: ``[..., N+1, M+1, 3]``: the step that arrives at (i, j) from (i-1, j-1), from
        (i-1, j) and from (i, j-1).
    :param lengths: ``[...]``, each from 0 to N. Every row is full by default.
    :param other_lengths: ``[...]``, each from 0 to M, likewise.
    :param backend: ``"auto"`` is ``"compiled"`` on the CPU and ``"torch"`` elsewhere.
    :param enumerable: whether Pyro may enumerate all alignments.
    """

    _noun, _indicators = "alignment", True
    _form = "mark with 1 the steps of one path from (0, 0) to the two lengths, and the rest with 0"

    @untraced
    def __init__(
        self,
        steps: Tensor,
        lengths: Tensor | None = None,
        other_lengths: Tensor | None = None,
        *,
        backend: Backend = "auto",
        enumerable: bool = False,
        validate_args: bool | None = None,
    ) -> None:
        layout = "[..., N+1, M+1, 3]"
        steps = as_scores("steps", steps, layout, 3)
        if steps.size(-1) != 3:
            raise bad_shape("steps", steps, layout)
        (rows, side), checks = steps.shape[-3:-1], list[Check]()
        n = as_lengths(lengths, rows - 1, steps.device, least=0, later=checks)
        m = as_lengths(
            other_lengths, side - 1, steps.device, name="other_lengths", least=0, later=checks
        )
        broadcast({"steps": steps.shape[:-3], "lengths": n.shape, "other_lengths": m.shape})
        both = track_provenance(n * side + m + 1, get_provenance((lengths, other_lengths)))
        structure = Alignment(((rows, side, 3),))
        super().__init__(
            structure, {"steps": steps}, both, backend, enumerable, validate_args, checks
        )
        self.lengths, self.other_lengths = n, m

    @property
    def steps(self) -> Tensor:
        return self._table(0)

    def _well_formed(self, value: Tensor) -> Tensor:
        """Check flow conservation: only the path's two ends have unequal steps in and out."""
        both, down, across = F.pad(value.double(), (0, 0, 0, 1, 0, 1)).unbind(-1)
        leaving = both[..., 1:, 1:] + down[..., 1:, :-1] + across[..., :-1, 1:]
        kept = (value.sum(-1) - leaving).flatten(-2)
        points = torch.arange(kept.size(-1), device=value.device)
        ends = (points == self._scores.lengths[..., None] - 1).long() - (points == 0).long()
        return (kept == ends).all(-1)
