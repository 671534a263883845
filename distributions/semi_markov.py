import numpy as np
import torch
from torch import Tensor

from ._checks import as_scores, bad_shape, borders
from ._crf import CRF, Backend
from ._engines import reference
from ._structure import Structure
from ._transforms import untraced
from .chart import Chart, Totals, Weights


class Segmentation(Structure):
    """Tables: segments ``[N, K, C]``, transitions ``[C, C]``, start and end ``[C]``."""

    torch_struct = staticmethod(reference.segmentation)

    def recurrence(
        self, chart: Chart, segments: Weights, transitions: Weights, start: Weights, end: Weights
    ) -> Totals:
        """``before`` a segment with this first token and label, ``after`` one with this last."""
        n, longest, size = segments.shape
        before, after = chart.new("before", n, size), chart.new("after", n, size)
        before[0] = start
        before[1:] = (after[: n - 1, :, None] * transitions).sum(1)
        for last in [*np.arange(min(longest, n))[:, None], np.arange(longest, n)]:
            extra = np.arange(min(longest, last.max(initial=0) + 1))
            first = last[:, None] - extra
            after[last] = (before[first] * segments[first, extra]).sum(1)
        return chart.by_length((after * end).sum(1), first=1)


class SemiMarkovCRF(CRF):
    """A CRF over segmentations of a sentence into labelled segments (Sarawagi and Cohen, 2004).

        SemiMarkovCRF(torch.randn(10, 4, 3), torch.randn(3, 3)).mode  # segments of up to 4 tokens

    A segmentation's score is the sum of its segments' scores and the transitions between their
    labels. Values are 0/1, shaped like ``segments``. Segments past a row's length are padding.

    :param segments: ``[..., N, K, C]``: first token, length - 1, label.
    :param transitions: ``[..., C, C]``: from, to.
    :param lengths: ``[...]``, each from 0 to N. Every row is full by default.
    :param start: ``[..., C]``, added for the first segment's label.
    :param end: ``[..., C]``, added for each row's last.
    :param backend: ``"auto"`` is ``"compiled"`` on the CPU and ``"torch"`` elsewhere.
    :param enumerable: whether Pyro may enumerate all segmentations.
    """

    _noun, _indicators = "segmentation", True
    _form = "mark segments with 1 so that each token lies in exactly one, and the rest with 0"

    @untraced
    def __init__(
        self,
        segments: Tensor,
        transitions: Tensor,
        lengths: Tensor | None = None,
        *,
        start: Tensor | None = None,
        end: Tensor | None = None,
        backend: Backend = "auto",
        enumerable: bool = False,
        validate_args: bool | None = None,
    ) -> None:
        segments = as_scores("segments", segments, "[..., N, K, C]", 3)
        transitions, size = as_scores("transitions", transitions), segments.size(-1)
        if transitions.shape[-2:] != (size, size):
            raise bad_shape("transitions", transitions, f"[..., {size}, {size}]")
        structure = Segmentation((tuple(segments.shape[-3:]), (size, size), (size,), (size,)))
        tables = {"segments": segments, "transitions": transitions, **borders(segments, start, end)}
        super().__init__(structure, tables, lengths, backend, enumerable, validate_args)

    @property
    def segments(self) -> Tensor:
        return self._table(0)

    @property
    def transitions(self) -> Tensor:
        return self._table(1)

    def _well_formed(self, value: Tensor) -> Tensor:
        starts, ends = _edges(value.double().sum(-1, keepdim=True))
        covers = (starts - ends).cumsum(-2) + ends
        real = torch.arange(value.size(-3), device=value.device) < self.lengths[..., None]
        return (covers[..., 0] == real).all(-1)

    def _soft_score(self, parts: Tensor) -> Tensor:
        starts, ends = _edges(parts)
        pairs, last = ends[..., :-1, :].mT @ starts[..., 1:, :], (ends * self._is_last()).sum(-2)
        return self._scores.soft_mean([parts, pairs, starts[..., 0, :], last])


def _edges(parts: Tensor) -> tuple[Tensor, Tensor]:
    """How many segments of each label start and end at each token, ``[..., N, C]``."""
    width, longest, size = parts.shape[-3:]
    first, extra = (torch.arange(n, device=parts.device) for n in (width, longest))
    last = (first[:, None] + extra).clamp(max=width - 1).flatten()
    ends = parts.new_zeros(*parts.shape[:-3], width, size).index_add(
        -2, last, parts.flatten(-3, -2)
    )
    return parts.sum(-2), ends
