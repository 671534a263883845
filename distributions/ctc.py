import math
import operator
from typing import Any, NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from pyro.ops.provenance import detach_provenance, get_provenance, track_provenance
from torch import Tensor

from . import _memory
from ._checks import Check, as_lengths, as_scores, bad_shape, broadcast, first
from ._crf import CRF, Backend
from ._structure import Scores, Structure
from ._transforms import anywhere, untraced
from .chart import Chart, Totals, Weights


class Trellis(Structure):
    """Paths that move on by at most two states a frame, and may start and end in any.

    Tables: emissions ``[N, S]``, and moves ``[S, 3]`` into a state from 2, 1 and 0 states back.
    """

    def recurrence(self, chart: Chart, emissions: Weights, moves: Weights) -> Totals:
        (n, size), prefix = emissions.shape, chart.new("prefix", emissions.shape)
        prefix[0] = emissions[0]
        labels, blanks = np.arange(3, size, 2), np.arange(2, size, 2)  # No skip reaches a blank.
        for back, states in enumerate([[0], [*range(1, min(size, 2)), *blanks], labels]):
            own, ways = np.array(states, int)[:, None], np.arange(2 - back, 3)
            arriving = (prefix[: n - 1, own - 2 + ways] * moves[own, ways]).sum(2)
            prefix[1:, own[:, 0]] = arriving * emissions[1:, own[:, 0]]
        return chart.by_length(prefix.sum(1), first=1)


class Frames(Structure):
    """One table: emissions ``[N, V]``. ``_Aligned`` turns it into a ``Trellis``."""

    def needs(self, table: int) -> np.ndarray:
        return np.arange(self.width)[:, None] + 1


class _States(NamedTuple):
    """The CTC states: a row's labels with blanks around them. Each field is ``[..., 2M + 1]``."""

    symbols: Tensor
    skips: Tensor  # whether it can follow the state two before it
    before: Tensor  # how many frames must come before it
    after: Tensor  # and how many after it

    def usable(self, lengths: Tensor, width: int) -> Tensor:
        """Return whether some alignment is in each state at each frame, ``[..., N, 2M + 1]``."""
        frames = torch.arange(width, device=lengths.device)[:, None]
        ends = lengths[..., None] - self.after.to(lengths.device)
        return (self.before.to(lengths.device)[..., None, :] <= frames) & (
            frames < ends[..., None, :]
        )


def _states(labels: Tensor, counts: Tensor, blank: int, width: int) -> _States:
    """Build the states for ``labels [..., M]``, whose padding must hold blanks."""
    labels = F.pad(labels, (0, 1), value=blank)
    places = torch.arange(labels.size(-1), device=labels.device)
    real, repeats = places < counts[..., None], (labels == labels.roll(1, -1)) & (places > 0)
    ends = ((1 + repeats) * real).cumsum(-1)  # the frames up to and including each label
    total, starts = ends[..., -1:], F.pad(ends, (1, 0))[..., :-1]
    pairs = (
        (torch.full_like(labels, blank), labels),
        (torch.zeros_like(repeats), ~repeats),
        (starts.where(places <= counts[..., None], width), (ends - 1).where(real, width)),
        ((total - ends + 1) * real, total - ends),
    )
    return _States(*(torch.stack(pair, -1).flatten(-2)[..., :-1] for pair in pairs))


class _Aligned(NamedTuple):
    """Runs an engine on the trellis of CTC states, and maps its results back to symbols."""

    engine: Any
    states: _States

    def _trellis(self, scores: Scores) -> tuple[Scores, Tensor]:
        (emissions,), width, device = scores.tables, scores.structure.width, scores.lengths.device
        size = self.states.symbols.size(-1)
        _memory.require(32 * math.prod(scores.shape) * width * size, scores, device)
        symbols = self.states.symbols.to(device)[..., None, :].expand(*scores.shape, width, size)
        chosen = emissions.expand(*scores.shape, -1, -1).gather(-1, symbols)
        chosen = chosen.where(self.states.usable(scores.lengths, width), -torch.inf)
        moves = F.pad(self.states.skips[..., None].to(chosen).log(), (0, 2))
        structure = Trellis(((width, size), (size, 3)))
        return Scores(structure, (chosen, moves), scores.lengths, scores.shape), symbols

    def expectations(
        self, scores: Scores, kept: int, soft: bool = False
    ) -> tuple[Tensor, list[Tensor]]:
        trellis, symbols = self._trellis(scores)
        total, counts = self.engine.expectations(trellis, kept, soft)
        shape = *scores.shape, *scores.structure.shapes[0]
        total = total.masked_fill(self._frameless(scores, total), -torch.inf)
        return total, [x.new_zeros(shape).scatter_add(-1, symbols, x) for x in counts]

    def max_marginals(self, scores: Scores) -> Tensor:
        trellis, symbols = self._trellis(scores)
        found = self.engine.max_marginals(trellis)
        closed = found.new_full((*scores.shape, *scores.structure.shapes[0]), -torch.inf)
        return closed.scatter_reduce(-1, symbols, found, "amax")

    def _frameless(self, scores: Scores, like: Tensor) -> Tensor:
        """Mark the rows that have labels but no frames, which the engine would treat as empty."""
        rows = (scores.lengths == 0) & (self.states.after[..., 0] > 0).to(scores.lengths.device)
        return rows.expand(scores.shape).reshape(like.shape).to(like.device)

    def _search(self, name: str, scores: Scores, *options: int) -> tuple[Tensor, Tensor]:
        trellis, _ = self._trellis(scores)
        found, states = getattr(self.engine, name)(trellis, *options)
        found = found.masked_fill(
            self._frameless(scores, found), 0 if name == "k_best" else -math.inf
        )
        symbols = self.states.symbols.to(states.device).expand(len(states), *scores.shape, -1)
        symbols = symbols.reshape(*states.shape[:2], symbols.size(-1))
        return found, symbols.gather(-1, states.clamp(min=0)).where(states >= 0, -1)

    def best(self, scores: Scores) -> tuple[Tensor, Tensor]:
        return self._search("best", scores)

    def sample(self, scores: Scores, count: int) -> tuple[Tensor, Tensor]:
        return self._search("sample", scores, count)

    def k_best(self, scores: Scores, k: int) -> tuple[Tensor, Tensor]:
        return self._search("k_best", scores, k)


class CTC(CRF):
    """The distribution over CTC alignments of frames to given labels (Graves et al., 2006).

        loss = -CTC(log_probs, labels, lengths, label_lengths).log_partition

    A value is a long tensor ``[..., N]`` with a symbol for each frame. Merging its repeats and
    removing its blanks gives the labels. A row with too few frames for its labels has a
    ``log_partition`` of ``-inf`` and no gradient.

    :param emissions: ``[..., N, V]``. Cells that no alignment uses are padding.
    :param labels: long ``[..., M]``. Only their padding may hold the blank.
    :param lengths: ``[...]``, each from 0 to N. Every row is full by default.
    :param label_lengths: ``[...]``, each from 0 to M, likewise.
    :param blank: the blank's symbol.
    :param backend: ``"auto"`` is ``"compiled"`` on the CPU and ``"torch"`` elsewhere.
    :param enumerable: whether Pyro may enumerate all alignments.
    """

    _noun, _indicators = "spelling", False
    _cure = "give it a frame for each label and one between repeats, "
    _form = "symbols must leave the row's labels once repeats are merged and blanks removed"

    @untraced
    def __init__(
        self,
        emissions: Tensor,
        labels: Tensor,
        lengths: Tensor | None = None,
        label_lengths: Tensor | None = None,
        *,
        blank: int = 0,
        backend: Backend = "auto",
        enumerable: bool = False,
        validate_args: bool | None = None,
    ) -> None:
        emissions = as_scores("emissions", emissions, "[..., N, V]", 2)
        (width, size), device = emissions.shape[-2:], emissions.device
        origin, self.blank = get_provenance((labels, lengths, label_lengths)), operator.index(blank)
        labels = torch.as_tensor(detach_provenance(labels), device=device)
        if not 0 <= self.blank < size:
            raise ValueError(f"blank is {blank}; pass a symbol from 0 to {size - 1}.")
        if not labels.dim() or (labels.numel() and labels.is_floating_point()):
            raise bad_shape(f"labels, of {labels.dtype},", labels, "whole numbers [..., M]")
        longest, checks = labels.size(-1), list[Check]()
        n = as_lengths(lengths, width, device, "frames", least=0, later=checks)
        m = as_lengths(label_lengths, longest, device, "labels", "label_lengths", 0, checks)
        if labels.dim() == 1 and m.dim():
            raise ValueError(
                "labels has one axis, but label_lengths has rows. Pad labels that are joined end "
                "to end into [B, M]; for labels that all rows share, pass labels[None]."
            )
        shapes = {"labels": labels.shape[:-1], "lengths": n.shape, "label_lengths": m.shape}
        broadcast({"emissions": emissions.shape[:-2], **shapes})
        real = torch.arange(longest, device=device) < m[..., None]
        wrong = real & ((labels < 0) | (labels >= size) | (labels == self.blank))

        def explain() -> None:
            if anywhere(wrong):
                raise ValueError(
                    f"labels{first(wrong)} is the blank, or no symbol from 0 to {size - 1}. If it "
                    "is padding, pass label_lengths."
                )

        checks.append((~wrong, explain))
        self.labels, self.label_lengths = labels.long().where(real, self.blank), m
        self._states = _states(self.labels, m, self.blank, width)
        n = track_provenance(n.expand(broadcast(shapes)), origin)
        structure = Frames(((width, size),))
        super().__init__(
            structure, {"emissions": emissions}, n, backend, enumerable, validate_args, checks
        )

    @property
    def emissions(self) -> Tensor:
        return self._table(0)

    @property
    def _engine(self) -> Any:
        return _Aligned(super()._engine, self._states)

    def _usable(self, table: int) -> Tensor:
        width, size = self._scores.structure.shapes[0]
        usable = self._states.usable(self.lengths, width).long()
        symbols = self._states.symbols[..., None, :].expand_as(usable)
        return usable.new_zeros(*usable.shape[:-1], size).scatter_add(-1, symbols, usable) > 0

    def _is_empty(self) -> Tensor:
        return super()._is_empty() & (self.label_lengths == 0)

    def _alike(self, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return lengths, torch.arange(lengths.numel(), device="cpu")

    def _same_rows(self, other: Self) -> Tensor:
        alike = self.labels.size(-1) == other.labels.size(-1) and self.blank == other.blank
        return super()._same_rows(other) & (alike and (self.labels == other.labels).all(-1))

    def _well_formed(self, value: Tensor) -> Tensor:
        fresh = (value != F.pad(value, (1, 0), value=-1)[..., :-1]) & (value != self.blank)
        fresh = fresh & self._real()
        places = fresh.cumsum(-1).clamp(max=self.labels.size(-1))
        expected = F.pad(self.labels, (1, 0)).expand(*places.shape[:-1], -1).gather(-1, places)
        return ((value == expected) | ~fresh).all(-1) & (fresh.sum(-1) == self.label_lengths)
