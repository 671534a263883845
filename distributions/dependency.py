import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ._checks import as_scores, bad_shape
from ._crf import CRF, Backend
from ._engines import reference
from ._engines.spanning import Spanning
from ._structure import Structure
from ._transforms import untraced
from .chart import Chart, Totals, Weights


@dataclass(frozen=True)
class Arcs(Structure):
    """One table: arcs ``[N, N + 1]``."""

    single_root: bool

    def includes(self, other: Structure) -> bool:
        nested = isinstance(other, (ProjectiveTree, type(self)))
        return nested and isinstance(other, Arcs) and other.single_root >= self.single_root

    def needs(self, table: int) -> np.ndarray:
        word, head = np.ogrid[1 : self.width + 1, : self.width + 1]
        return np.maximum(word, head) * (word != head)


class Spans:
    """A chart of spans over n positions, kept twice so that a span's parts lie in runs: by first
    position and width, and by last position and n - 1 - width."""

    def __init__(self, chart: Chart, name: str, n: int) -> None:
        self.starting, self.ending = (chart.new(f"{name} {by}", n, n) for by in ("from", "to"))
        self.n = n

    def put(self, width: int, first: int, weights: Any) -> None:
        """Assign all the spans of one width that start at ``first`` or later."""
        cells = slice(first, self.n - width), width
        self.starting[cells] = weights
        self.ending[first + width :, self.n - 1 - width] = self.starting[cells]

    def join(self, other: "Spans", width: int, first: int, least: int = 0, gap: int = 0) -> Weights:
        """Sum over the ways to make those spans of one of ours, at ``least`` so wide, a ``gap`` and
        one of the ``other``'s."""
        ours = self.starting[first : self.n - width, least : least + width]
        widest = self.n - 1 - width + least + gap
        return (ours * other.ending[first + width :, widest : widest + width]).sum(1)


class ProjectiveTree(Arcs):
    torch_struct = staticmethod(reference.projective)

    def recurrence(self, chart: Chart, arcs: Weights) -> Totals:
        """Eisner's algorithm, with the root at position 0. A span has its head at one end and
        reaches to the ``right`` or the ``left``. An open span is an arc with all that it covers."""
        n = self.width + 1
        right, left, open_right, open_left = (Spans(chart, name, n) for name in "RLrl")
        right.put(0, 0, 1)
        left.put(0, 1, 1)
        for w in range(1, n):
            i, j = np.arange(1, n - w), np.arange(1 + w, n)
            halves = right.join(left, w, 1, gap=1)[:]
            open_right.put(w, 1, halves * arcs[j - 1, i])
            open_left.put(w, 1, halves * arcs[i - 1, j])
            # A single root has no earlier child.
            earlier = right.starting[0, : 1 if self.single_root else w]
            before = (earlier * left.ending[w, n - w :][: len(earlier)]).sum()
            open_right.starting[0, w] = before * arcs[w - 1, 0]
            right.put(w, 0, open_right.join(right, w, 0, least=1))
            left.put(w, 1, left.join(open_left, w, 1))
        return chart.by_length(right.starting[0, 1:], first=1)

    def gauge(self) -> tuple[np.ndarray, float]:
        return np.arange(self.width)[:, None], math.log(27 / 4)


class MatrixTree(Arcs):
    def recurrence(self, chart: Chart, arcs: Weights) -> Totals:
        """The matrix-tree theorem, by an elimination that never subtracts, so nothing cancels.

        The determinant is a product of pivots. Eliminating word k, the last that is left, has the
        pivot d = sum_h w[k, h] and sends arcs into k onwards: w[i, h] += w[i, k] * w[k, h] / d
        (Grassmann, Taksar and Heyman, 1985). For a single root, root arcs count as infinitesimal:
        they enter no pivot but word 0's. Rows must be full, and word 0 must be able to stand above
        every other, which ``_engines.spanning`` arranges.
        """
        n, total = self.width, chart.new("total", self.width + 1)
        into, onward = chart.new("into", n, n), chart.new("onward", n + 1, n)  # [i, k] and [h, k]
        total[n] = 1
        for k in range(n):
            row = arcs[k, : k + 1] + (into[k, k + 1 :] * onward[: k + 1, k + 1 :]).sum(1)
            into[:k, k] = arcs[:k, k + 1] + (into[:k, k + 1 :] * onward[k + 1, k + 1 :]).sum(1)
            pivot = row[int(self.single_root and k > 0) :].sum()[()]
            onward[: k + 1, k], total[k] = row * chart._reciprocal(pivot), total[k + 1] * pivot
        return chart.by_length(total[:1], first=1)


class DependencyCRF(CRF):
    """An arc-factored CRF over dependency trees: a tree's score is the sum of its arcs' scores.

        heads = DependencyCRF(torch.randn(8, 5, 6)).mode  # 8 sentences of 5 words

    Values are heads, long ``[..., N]``, numbered as in CoNLL-U: 0 is the root, and word i of the
    tensor is head i + 1. Self-arcs, and arcs past a row's length, are padding. For labelled arcs,
    see ``LabelledDependencyCRF``.

    :param arcs: ``[..., N, N+1]``: word, head.
    :param lengths: ``[...]``, each from 0 to N. Every row is full by default.
    :param projective: whether crossing arcs are forbidden, including arcs from the root.
    :param single_root: whether exactly one word attaches to the root.
    :param backend: ``"auto"`` is ``"compiled"`` on the CPU and ``"torch"`` elsewhere.
    :param enumerable: whether Pyro may enumerate all trees.
    """

    _noun, _indicators = "tree", False
    _form = (
        "heads run from 0 to the length and form no cycle; crossing arcs need projective=False, "
        "and several roots need single_root=False"
    )

    @untraced
    def __init__(
        self,
        arcs: Tensor,
        lengths: Tensor | None = None,
        *,
        projective: bool = True,
        single_root: bool = True,
        backend: Backend = "auto",
        enumerable: bool = False,
        validate_args: bool | None = None,
    ) -> None:
        arcs = as_arcs(arcs)
        self.projective, self.single_root = bool(projective), bool(single_root)
        kind = ProjectiveTree if projective else MatrixTree
        structure = kind((tuple(arcs.shape[-2:]),), self.single_root)
        super().__init__(structure, {"arcs": arcs}, lengths, backend, enumerable, validate_args)

    @property
    def arcs(self) -> Tensor:
        return self._table(0)

    @property
    def _engine(self) -> Any:
        return super()._engine if self.projective else Spanning(super()._engine)

    def _well_formed(self, value: Tensor) -> Tensor:
        return is_tree(value, self.lengths, self.projective, self.single_root)


def as_arcs(arcs: Any) -> Tensor:
    layout = "[..., N, N+1], with the root's scores in column 0"
    arcs = as_scores("arcs", arcs, layout, 2)
    if arcs.size(-1) != arcs.size(-2) + 1:
        raise bad_shape("arcs", arcs, layout)
    return arcs


def is_tree(heads: Tensor, lengths: Tensor, projective: bool, single_root: bool) -> Tensor:
    """Return whether ``heads``, which are from 0 to N with 0 in padding, form a valid tree."""
    words = torch.arange(1, heads.size(-1) + 1, device=heads.device)
    real, above = words <= lengths[..., None], torch.nn.functional.pad(heads, (1, 0))
    for _ in range(heads.size(-1).bit_length()):
        above = above.gather(-1, above)
    formed = (above == 0).all(-1) & (heads <= lengths[..., None]).all(-1)
    if single_root:
        formed = formed & (((heads == 0) & real).sum(-1) == 1)
    if projective:
        low, high = heads.minimum(words), heads.maximum(words) * real
        begins_inside = (low[..., None] < low[..., None, :]) & (low[..., None, :] < high[..., None])
        crossing = begins_inside & (high[..., None] < high[..., None, :])
        formed = formed & ~crossing.flatten(-2).any(-1)
    return formed
