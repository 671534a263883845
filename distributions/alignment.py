from typing import Any

import torch
import torch.nn.functional as F
from pyro.ops.provenance import get_provenance, track_provenance
from torch import Tensor

from . import _compiled, _grids
from ._checks import as_lengths, as_scores, bad_shape, broadcast
from ._crf import CRF, Backend
from ._structures import Alignment
from ._transforms import untraced


class AlignmentCRF(CRF):
    """A CRF over monotone alignments of two sequences: paths from (0, 0) to their two lengths.

        AlignmentCRF(torch.randn(6, 8, 3)).marginals  # sequences of 5 and 7 tokens

    A path's score is the sum of its steps' scores. Values are 0/1 tensors shaped like ``steps``.
    Steps that end past either length, or start outside the grid, are padding.

    :param steps: ``[..., N+1, M+1, 3]``: the step that arrives at (i, j) from (i-1, j-1), from
        (i-1, j) and from (i, j-1).
    :param lengths: ``[...]``, each from 0 to N. Every row is full by default.
    :param other_lengths: ``[...]``, each from 0 to M, likewise.
    :param backend: ``"auto"`` is ``"compiled"`` on the CPU and plain torch elsewhere.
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
        rows, side = steps.shape[-3:-1]
        n = as_lengths(lengths, rows - 1, steps.device, least=0)
        m = as_lengths(other_lengths, side - 1, steps.device, name="other_lengths", least=0)
        broadcast({"steps": steps.shape[:-3], "lengths": n.shape, "other_lengths": m.shape})
        both = track_provenance(n * side + m + 1, get_provenance((lengths, other_lengths)))
        structure = Alignment(((rows, side, 3),))
        super().__init__(structure, {"steps": steps}, both, backend, enumerable, validate_args)
        self.lengths, self.other_lengths = n, m
        if other_lengths is not None:
            self._clear_padding()

    @property
    def steps(self) -> Tensor:
        return self._table(0)

    def _on(self, backend: Any) -> Any:
        return _grids if backend is _compiled else backend

    def _well_formed(self, value: Tensor) -> Tensor:
        """Check flow conservation: only the path's two ends have unequal steps in and out."""
        both, down, across = F.pad(value.double(), (0, 0, 0, 1, 0, 1)).unbind(-1)
        leaving = both[..., 1:, 1:] + down[..., 1:, :-1] + across[..., :-1, 1:]
        kept = (value.sum(-1) - leaving).flatten(-2)
        points = torch.arange(kept.size(-1), device=value.device)
        ends = (points == self._scores.lengths[..., None] - 1).long() - (points == 0).long()
        return (kept == ends).all(-1)
