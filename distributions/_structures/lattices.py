import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from .._kernels.program import FINAL, ONE
from .base import Structure
from .builder import Builder


class Alignment(Structure):
    """One table: steps ``[N + 1, M + 1, 3]``. Lengths n and m are numbered n * (M + 1) + m + 1."""

    @property
    def width(self) -> int:
        return self.lines

    @property
    def nodes(self) -> int:
        return 2 * self.lines

    @property
    def terms(self) -> int:
        return self.cells

    def needs(self) -> list[ndarray]:
        i, j = np.indices(self.shapes[0][:2])
        possible = np.stack([(i > 0) & (j > 0), i > 0, j > 0], -1)
        return [np.where(possible, (i * j.shape[1] + j + 1)[..., None], self.width + 1)]

    def real(self, lengths: Tensor, table: int = 0) -> Tensor:
        side = self.shapes[0][1]
        columns = torch.arange(side, device=lengths.device)[:, None]
        return super().real(lengths) & (columns <= ((lengths - 1) % side)[..., None, None, None])

    def write(self, builder: Builder) -> ndarray:
        """Two neighbouring antidiagonals make a staircase, along which a point's three
        predecessors lie side by side. Each point is on two staircases, so it has a twin."""
        rows, side = self.shapes[0][:2]
        i, j = np.indices((rows, side))
        steps = builder.slots(rows, side, 3)  # from above, along the diagonal, from the left
        builder.table(steps[..., [1, 0, 2]])
        stairs, places = np.stack([i + j, i + j + 1]), np.stack([2 * i, 2 * i + 1])
        order = np.lexsort((places.ravel(), stairs.ravel())).argsort()
        near, far = builder.slots(2 * rows * side)[order].reshape(2, rows, side)
        first = np.where(i > 0, near[i - 1, j], near[i, j - 1])
        builder.add(
            near,
            twin=far,
            left=(np.where(i + j > 0, first, ONE), 1),
            right=(np.where(i + j > 0, np.where(i > 0, steps[..., 0], steps[..., 2]), ONE), 1),
            count=np.where((i > 0) & (j > 0), 3, 1),
            need=i * side + j + 1,
            level=i + j,
        )
        return near.ravel()


class Frames(Structure):
    """One table: emissions ``[N, V]``. It has no program, but is turned into a ``Trellis``."""

    @property
    def nodes(self) -> int:
        return 0

    def needs(self) -> list[ndarray]:
        return [np.arange(self.width)[:, None] + 1]


class Trellis(Structure):
    """Paths that move on by at most two states a frame, and may start and end in any.

    Tables: emissions ``[N, S]``, and moves ``[S, 3]`` into a state from 2, 1 and 0 states back.
    """

    @property
    def nodes(self) -> int:
        return self.sizes[0] + self.width

    @property
    def terms(self) -> int:
        return 3 * self.sizes[0]

    def needs(self) -> list[ndarray]:
        return [np.arange(self.width)[:, None] + 1, np.full((1, 1), 2)]

    def write(self, builder: Builder) -> ndarray:
        emissions, moves = (builder.table(builder.slots(*shape)) for shape in self.shapes)
        prefix, goals = builder.slots(*emissions.shape), builder.slots(self.width)
        state, n = np.arange(self.options), np.arange(self.width) + 1
        back = np.minimum(state, 1 + state % 2)  # Even states are blanks, which no skip reaches.
        builder.add(prefix[0], weight=emissions[0], need=1, level=0)
        builder.add(
            prefix[1:],
            weight=emissions[1:],
            left=(prefix[:-1] - back, 1),
            right=(moves[:, 2] - back, 1),
            count=back + 1,
            need=n[1:, None],
            level=n[:-1, None],
        )
        last = prefix[:, 0], 1
        builder.add(goals, left=last, count=self.options, need=n, kind=FINAL, level=self.width)
        return goals
