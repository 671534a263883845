"""Non-projective trees, by a matrix-tree computation that never subtracts.

The Laplacian's determinant is a product of pivots. Eliminating word k, the last that is left, has
the pivot d = sum_h w[k, h] and sends arcs into k onwards: w[i, h] += w[i, k] * w[k, h] / d
(Grassmann, Taksar and Heyman, 1985). With only sums, products and quotients, nothing cancels.

For a single root, root arcs count as infinitesimal: they enter no pivot but the last, word 0's.
Rows must be full, and word 0 must be able to stand above every other; see ``_spanning.arrange``.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._kernels.program import ELIMINATION, INVERSE, ONE
from .builder import Builder
from .semirings import Log
from .trees import Arcs


class MatrixTree(Arcs):
    @property
    def nodes(self) -> int:
        return 3 * self.cells

    @property
    def terms(self) -> int:
        return self.width**3 // 3 + self.nodes

    def write(self, builder: Builder) -> Any:
        n = self.width
        arcs = builder.table(builder.slots(*self.shapes[0]))
        # Each arc's detours and final weight; then that weight over its pivot, by head and word.
        detours, final, onward = builder.slots(3, n + 1, n + 1)
        builder.quick, builder.layout = ELIMINATION, (n, arcs[0, 0], final[0, 0], self.single_root)
        pivots, inverses, products = builder.slots(3, n)

        def add(target: Any, turn: Any, step: int, **rule: Any) -> None:
            builder.add(target, need=n, level=5 * (n - 1 - turn) + step, **rule)

        i, h = np.nonzero(self.needs()[0] <= n)
        turn = np.maximum(i, h - 1)  # When this word is eliminated, the arc is final.
        into, out = (final[i, 0] + turn + 2, 1), (onward[h, turn + 1], 1)
        add(detours[i, h], turn, 0, left=into, right=out, count=n - 1 - turn)
        add(final[i, h], turn, 1, left=(arcs[i, h], detours[i, h] - arcs[i, h]), count=2)
        k = np.arange(n)
        first = (k > 0) * int(self.single_root)
        add(pivots, k, 2, left=(final[k, first], 1), count=k + 1 - first)
        add(inverses, k, 3, left=(pivots, 0), kind=INVERSE)
        add(products, -1 - k, 0, weight=np.append(ONE, products[:-1]), left=(pivots, 0))
        i, h = i[h <= i], h[h <= i]
        add(onward[h, i], i, 4, weight=inverses[i], left=(final[i, h], 0))
        return products[-1]

    def total(self, tables: Sequence[Tensor], lengths: Tensor, semiring: Any) -> Tensor:
        """torch-struct's determinant is wrong for shifted or padded scores, so it is not used."""
        # Large logarithms round coarsely, so each word's best score is taken out first.
        top = tables[0].detach().where(self.real(lengths), -torch.inf).amax(-1, keepdim=True)
        top = top.masked_fill(top == -torch.inf, 0.0)
        return self.eliminate(tables[0] - top, Log.plus)[0] + top.sum((1, 2))

    def eliminate(self, arcs: Tensor, plus: Any) -> tuple[Tensor, Tensor]:
        """log Z ``[B]``, and the logs of the final weights ``[B, N, N + 1]``.

        Weights of arcs to the root or an earlier word are divided by their pivots.

        :param plus: a logaddexp. torch's is quickest, but its gradient is NaN at -inf.
        """
        total, factors = arcs.new_zeros(len(arcs)), torch.zeros_like(arcs)
        for k in reversed(range(self.width)):
            out, into = arcs[:, k, : k + 1], arcs[:, :k, k + 1]
            pivot = Log.sum(out[:, int(self.single_root and k > 0) :])
            out = out - pivot.masked_fill(pivot == -torch.inf, 0.0)[:, None]
            factors[:, k, : k + 1], factors[:, :k, k + 1] = out.detach(), into.detach()
            arcs = plus(arcs[:, :k, : k + 1], into[..., None] + out[:, None])
            total = total + pivot
        return total, factors
