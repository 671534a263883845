import math

import numpy as np
import torch
from torch import Tensor

from ._checks import as_scores, bad_shape
from ._crf import CRF, Backend
from ._engines import reference
from ._structure import Structure
from ._transforms import untraced
from .chart import Chart, Totals, Weights


class Bracketing(Structure):
    """One table: spans ``[N, N, C]``."""

    torch_struct = staticmethod(reference.bracketing)

    def recurrence(self, chart: Chart, spans: Weights) -> Totals:
        """CKY. The chart is kept twice, so that a span's left and right children lie in runs: by
        first word and then from narrow to wide, and by last word from wide to narrow."""
        n, labelled = self.width, spans.sum(2)
        starting, ending = chart.new("starting", n, n), chart.new("ending", n, n)
        for w in range(n):
            below = (starting[: n - w, :w] * ending[w:, n - w :]).sum(1) if w else 1
            starting[: n - w, w] = labelled[np.arange(n - w), np.arange(w, n)] * below
            ending[w:, n - 1 - w] = starting[: n - w, w]
        return chart.by_length(starting[0], first=1)

    def gauge(self) -> tuple[np.ndarray, float]:
        first, last, _ = np.ogrid[: self.width, : self.width, :1]
        return np.where(first == last, first, self.width), math.log(4 * self.options**2)


class TreeCRF(CRF):
    """A CRF over binary constituency trees, with a label on each of the 2n - 1 nodes.

        TreeCRF(torch.randn(8, 5, 5, 3)).marginals  # 8 sentences of 5 words, and 3 labels

    A tree's score is the sum of its labelled spans' scores. Values are 0/1, shaped like ``spans``.
    Spans that end before they start, or past a row's length, are padding.

    :param spans: ``[..., N, N, C]``: first word, last word, label.
    :param lengths: ``[...]``, each from 0 to N. Every row is full by default.
    :param backend: ``"auto"`` is ``"compiled"`` on the CPU and ``"torch"`` elsewhere.
    :param enumerable: whether Pyro may enumerate all labelled trees.
    """

    _noun, _indicators = "tree", True
    _form = "mark 2n - 1 spans that do not cross, each with one label, by 1 and the rest by 0"

    @untraced
    def __init__(
        self,
        spans: Tensor,
        lengths: Tensor | None = None,
        *,
        backend: Backend = "auto",
        enumerable: bool = False,
        validate_args: bool | None = None,
    ) -> None:
        layout = "[..., N, N, C], with C = 1 for trees without labels"
        spans = as_scores("spans", spans, layout, 3)
        if spans.size(-3) != spans.size(-2):
            raise bad_shape("spans", spans, layout)
        structure = Bracketing((tuple(spans.shape[-3:]),))
        super().__init__(structure, {"spans": spans}, lengths, backend, enumerable, validate_args)

    @property
    def spans(self) -> Tensor:
        return self._table(0)

    def _well_formed(self, value: Tensor) -> Tensor:
        return is_bracketing(value, self.lengths)


def is_bracketing(value: Tensor, lengths: Tensor) -> Tensor:
    """Whether 0/1 ``[..., N, N, C]``, with 0 in padding, marks the nodes of a binary tree."""
    labels = value.sum(-1)
    used = labels > 0
    counted = (labels <= 1).flatten(-2).all(-1) & (used.sum((-2, -1)) == 2 * lengths - 1)
    return counted & ~_crosses(used)


def _crosses(spans: Tensor) -> Tensor:
    """Whether spans (i, j) and (k, l) of ``[..., N, N]`` have i < k <= j < l."""
    position = torch.arange(spans.size(-1), device=spans.device)
    furthest = (spans * position).amax(-1)
    inside = (furthest[..., None, :] * (position > position[:, None])).cummax(-1).values
    return (spans & (inside > position)).flatten(-2).any(-1)
