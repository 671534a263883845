from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ._checks import as_scores, bad_shape
from ._crf import CRF, Backend
from ._structure import Structure
from ._transforms import untraced
from .chart import Chart, Totals, Weights
from .dependency import Spans, as_arcs, is_tree


@dataclass(frozen=True)
class SiblingTree(Structure):
    """Tables: arcs ``[N, N + 1]`` and siblings ``[N, N + 1, N]``."""

    single_root: bool

    def includes(self, other: Structure) -> bool:
        return isinstance(other, SiblingTree) and other.single_root >= self.single_root

    def recurrence(self, chart: Chart, arcs: Weights, siblings: Weights) -> Totals:
        """As ``ProjectiveTree``, but an open span is its head's first, or grows from the previous
        one by the ``halves`` between two siblings (McDonald and Pereira, 2006)."""
        n = self.width + 1
        right, left, open_right, open_left, halves = (Spans(chart, name, n) for name in "RLrlH")
        right.put(0, 0, 1)
        left.put(0, 1, 1)
        for w in range(1, n):
            halves.put(w, 1, right.join(left, w, 1, gap=1))
            i = np.arange(int(self.single_root), n - w)[:, None]
            j, k = i + w, np.arange(1, w)  # The sibling lies at i + k.
            grown = (
                open_right.starting[i, k]
                * halves.ending[j, n - 1 - w + k]
                * siblings[j - 1, i, i + k - 1]
            )
            ways = left.ending[j[:, 0], n - w] + grown.sum(1)
            open_right.put(w, int(self.single_root), ways * arcs[j - 1, i][:, 0])
            if self.single_root:
                open_right.starting[0, w] = left.ending[w, n - w] * arcs[w - 1, 0]
            i, j = i[i[:, 0] > 0], j[i[:, 0] > 0]
            grown = (
                halves.starting[i, k]
                * open_left.ending[j, n - 1 - w + k]
                * siblings[i - 1, j, i + k - 1]
            )
            ways = right.starting[i[:, 0], w - 1] + grown.sum(1)
            open_left.put(w, 1, ways * arcs[i - 1, j][:, 0])
            right.put(w, 0, open_right.join(right, w, 0, least=1))
            left.put(w, 1, left.join(open_left, w, 1))
        return chart.by_length(right.starting[0, 1:], first=1)


class SiblingDependencyCRF(CRF):
    """A second-order CRF over projective trees, which scores arcs and pairs of adjacent siblings.

        heads = SiblingDependencyCRF(torch.randn(5, 6), torch.randn(5, 6, 5)).mode

    Values are heads, as in ``DependencyCRF``. A head's nearest child on each side has no sibling.

    :param arcs: ``[..., N, N+1]``: word, head.
    :param siblings: ``[..., N, N+1, N]``: word, head, and that head's next nearer child on the same
        side. Words count from 0 and heads from 1. A sibling that does not lie between the word and
        its head is padding, and so are the root's under ``single_root``.
    :param lengths: ``[...]``, each from 0 to N. Every row is full by default.
    :param single_root: whether exactly one word attaches to the root.
    :param backend: ``"auto"`` is ``"compiled"`` on the CPU and ``"torch"`` elsewhere.
    :param enumerable: whether Pyro may enumerate all trees.
    """

    _noun, _indicators = "tree", False
    _form = (
        "heads run from 0 to the length, and neither cross nor form a cycle; several roots need "
        "single_root=False"
    )

    @untraced
    def __init__(
        self,
        arcs: Tensor,
        siblings: Tensor,
        lengths: Tensor | None = None,
        *,
        single_root: bool = True,
        backend: Backend = "auto",
        enumerable: bool = False,
        validate_args: bool | None = None,
    ) -> None:
        arcs, siblings = as_arcs(arcs), as_scores("siblings", siblings)
        n, self.single_root = arcs.size(-2), bool(single_root)
        if siblings.shape[-3:] != (n, n + 1, n):
            raise bad_shape("siblings", siblings, f"[..., {n}, {n + 1}, {n}]: word, head, sibling")
        structure = SiblingTree(((n, n + 1), (n, n + 1, n)), self.single_root)
        tables = {"arcs": arcs, "siblings": siblings}
        super().__init__(structure, tables, lengths, backend, enumerable, validate_args)

    @property
    def arcs(self) -> Tensor:
        return self._table(0)

    @property
    def siblings(self) -> Tensor:
        return self._table(1)

    @property
    @untraced
    def sibling_marginals(self) -> Tensor:
        """Each pair of siblings' probability, shaped like ``siblings``; 0 in padding."""
        return self._result(self._engine.expectations(self._scores, 2)[1][1])

    def _well_formed(self, value: Tensor) -> Tensor:
        return is_tree(value, self.lengths, True, self.single_root)

    def _score(self, value: Tensor) -> Tensor:
        width = value.size(-1)
        words = torch.arange(width, device=value.device)
        reach = (words + 1 - value).abs()
        between = (words - words[:, None]) * (words + 1 - value[..., None]) < 0
        inner = between & (value[..., None] == value[..., None, :])
        found, nearest = (inner * reach[..., None, :]).max(-1)
        pairs = self._scores.pick(1, (words * (width + 1) + value) * width + nearest)
        return super()._score(value) + pairs.where((found > 0) & self._real(), 0.0).sum(-1)

    def _soft_score(self, parts: Tensor) -> Tensor:
        """Count two words as siblings to the degree that they, and none between, share a head."""
        words = torch.arange(parts.size(-2), device=parts.device)
        later, by_head = (words > words[:, None])[:, None], parts.mT[..., None, :, :]
        clear = F.pad((1 - by_head * later)[..., :-1], (1, 0), value=1.0).cumprod(-1) * later
        pairs = parts[..., None] * by_head * (clear + clear.transpose(-1, -3))
        return self._scores.soft_mean([parts, pairs.where(self._usable(1), 0.0)])
