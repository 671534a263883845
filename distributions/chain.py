import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Size, Tensor

from ._checks import as_scores, bad_shape, borders, broadcast
from ._crf import CRF, Backend
from ._engines import reference, tagged
from ._kernels import chain
from ._sites import warn_of_steps
from ._structure import Kernel, Scores, Structure
from ._transforms import untraced
from .chart import Chart, Totals, Weights

MOST_TAGS = 127  # With more, BLAS is quicker than the kernel.
_NONE = np.empty((0, 0), np.int64)


class Chain(Structure):
    """Tables: emissions ``[N, C]``, transitions ``[1 or N - 1, C, C]``, start and end ``[C]``."""

    looped = True
    torch_struct = staticmethod(reference.segmentation)

    def recurrence(
        self, chart: Chart, emissions: Weights, transitions: Weights, start: Weights, end: Weights
    ) -> Totals:
        prefix = chart.new("prefix", emissions.shape)
        prefix[0] = start * emissions[0]
        prefix[1:] = (prefix[: self.width - 1, :, None] * transitions).sum(1) * emissions[1:]
        return chart.by_length((prefix * end).sum(1), first=1)

    def kernel(self, depth: int, places: Any = _NONE, tags: Any = _NONE) -> Kernel | None:
        (n, size), steps = self.shapes[0], self.shapes[1][0]
        if steps > 1 or size > MOST_TAGS:
            return None
        layout, slots = (size, places, tags), max(n, size, 3) * (size | 1) | 1
        return Kernel(chain.differentiate, layout, chain.PLANES, slots, n * size * size)


class LinearChainCRF(CRF):
    """A linear-chain CRF over tag sequences y, which are long tensors ``[..., N]``.

        crf = LinearChainCRF(emissions, transitions, lengths)
        loss, best = -crf.log_prob(tags).sum(), crf.mode

    The score of y is the sum of ``emissions[t, y[t]]``, ``transitions[y[t], y[t+1]]`` and the start
    and end scores. A score of ``-inf`` forbids a part. Scores and values past a row's length are
    ignored. Sums are taken in float64, and results are float32 or wider.

    :param emissions: ``[..., N, C]``.
    :param transitions: (from, to) ``[..., C, C]``, or with ``by_step`` ``[..., N-1, C, C]``.
    :param lengths: ``[...]``, each from 0 to N. Every row is full by default.
    :param start: ``[..., C]``, added at the first token.
    :param end: ``[..., C]``, added at each row's last token.
    :param by_step: whether ``transitions`` has an axis of positions, of size 1 or N - 1.
    :param backend: ``"auto"`` is ``"compiled"`` on the CPU and ``"torch"`` elsewhere.
    :param enumerable: whether Pyro may enumerate all C^N taggings.
    """

    _noun, _indicators = "tagging", False
    _form = "tags are whole numbers from 0 to C - 1"

    @untraced
    def __init__(
        self,
        emissions: Tensor,
        transitions: Tensor,
        lengths: Tensor | None = None,
        *,
        start: Tensor | None = None,
        end: Tensor | None = None,
        by_step: bool = False,
        backend: Backend = "auto",
        enumerable: bool = False,
        validate_args: bool | None = None,
    ) -> None:
        emissions = as_scores("emissions", emissions, "[..., N, C]", 2)
        width, size = emissions.shape[-2:]
        tables = {"emissions": emissions, "transitions": as_scores("transitions", transitions)}
        tables |= borders(emissions, start, end)
        self.by_step = by_step
        if by_step or tables["transitions"].shape != (size, size):
            own = {name: tables[name].shape[:-1] for name in ("start", "end")}
            own["lengths"] = Size(() if lengths is None else np.shape(lengths))
            rows = broadcast({"emissions": emissions.shape[:-2], **own})
            tables["transitions"] = _with_steps(tables["transitions"], by_step, rows, width, size)
        shapes = (width, size), (1, *tables["transitions"].shape)[-3:], (size,), (size,)
        super().__init__(Chain(shapes), tables, lengths, backend, enumerable, validate_args)

    @property
    def emissions(self) -> Tensor:
        return self._table(0)

    @property
    def transitions(self) -> Tensor:
        table = self._table(1)
        return table if self.by_step or table.dim() == 2 else table.squeeze(-3)

    @property
    @untraced
    def edge_marginals(self) -> Tensor:
        """p(y[t] = i, y[t+1] = j), ``[..., N-1, C, C]``; differentiable, and 0 in padding."""
        scores = self._scores
        (width, size), (emissions, transitions, *ends) = scores.structure.shapes[0], scores.tables
        steps = max(width - 1, 1), size, size
        structure = replace(scores.structure, shapes=((width, size), steps, (size,), (size,)))
        tables = emissions, transitions.expand(*scores.batch_shape(1), *steps), *ends
        _, counts = self._engine.expectations(
            scores._replace(structure=structure, tables=tables), 2
        )
        return self._result(counts[1][..., : width - 1, :, :])

    def tilt(self, scores: Tensor) -> "LinearChainCRF":
        """This CRF with ``scores [..., N, C]`` added to its emissions.

        If they are each tag's log-likelihood of some evidence, the result is the posterior.
        """
        emissions, transitions = self.emissions + scores, self.transitions
        return LinearChainCRF(
            emissions[(None,) * max(transitions.dim() - emissions.dim() - self.by_step, 0)],
            transitions,
            self.lengths,
            start=self._table(2),
            end=self._table(3),
            by_step=self.by_step,
            backend=self.backend,
            enumerable=self.has_enumerate_support,
            validate_args=self._validate_args,
        )

    @untraced
    def log_prob(self, value: Tensor) -> Tensor:
        scores = self._scores
        plain = type(value) is Tensor and value.dtype == torch.long and value.is_cpu
        if not (
            plain
            and self.backend == "compiled"
            and value.shape == (*scores.shape, *self.event_shape)
        ):
            return super().log_prob(value)

        def general(*tables: Tensor) -> Tensor:
            crf = copy.copy(self)
            crf._scores, crf._provenance = scores._replace(tables=tables), frozenset()
            crf._batch_shape = scores.shape
            return CRF.log_prob(crf, value)

        return self._result(tagged.log_prob(Scores(*scores[:4], self._dtype), value, general))

    def _well_formed(self, value: Tensor) -> Tensor:
        return value.new_ones((), dtype=torch.bool)

    def _score(self, value: Tensor) -> Tensor:
        scores, real = self._scores, self._real()
        steps, size, _ = scores.structure.shapes[1]
        step = torch.arange(value.size(-1) - 1, device=value.device) % steps
        pairs = scores.pick(1, (step * size + value[..., :-1]) * size + value[..., 1:])
        ends = scores.pick(2, value[..., :1]) + scores.pick(3, self._at_last(value))
        return super()._score(value) + pairs.where(real[..., 1:], 0.0).sum(-1) + ends[..., 0]

    def _soft_score(self, parts: Tensor) -> Tensor:
        last = (parts * self._is_last()).sum(-2)
        before, after = parts[..., :-1, :], parts[..., 1:, :]
        if self._scores.structure.shapes[1][0] == 1:
            pairs = (before.mT @ after)[..., None, :, :]
        else:
            pairs = before[..., None] * after[..., None, :]
        return self._scores.soft_mean([parts, pairs, parts[..., 0, :], last])


def _with_steps(transitions: Tensor, by_step: bool, rows: Size, width: int, size: int) -> Tensor:
    """Check ``transitions`` and reshape it to ``[C, C]`` or ``[..., 1 or N - 1, C, C]``."""
    layout = f"[..., {f'{width - 1}, ' * by_step}{size}, {size}]"
    if transitions.dim() < 2 + by_step or not set(transitions.shape[-2:]) <= {1, size}:
        raise bad_shape("transitions", transitions, layout)
    if not by_step and transitions.dim() > 2:
        own, transitions = transitions.shape[:-2], transitions.unsqueeze(-3)
        advice = " For a matrix a step, pass by_step=True."
        broadcast({"the rows": rows, "transitions": own}, advice)
        warn_of_steps("transitions", own, rows, width - 1)
    if (steps := (1, *transitions.shape)[-3]) not in (1, width - 1):
        raise bad_shape("transitions", transitions, layout)
    if steps == 0:  # A one-token chain has no transitions.
        transitions = transitions.sum(-3, keepdim=True)
    if transitions.shape[-2:] != (size, size):
        transitions = transitions.expand(*transitions.shape[:-2], size, size)
    return transitions
