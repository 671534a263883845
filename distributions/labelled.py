from collections.abc import Sequence
from typing import Any, Self

import torch
from pyro.distributions import Categorical, Independent, TorchDistribution
from pyro.ops.provenance import detach_provenance, get_provenance, track_provenance
from torch import Tensor

from ._checks import as_lengths, as_scores, bad_shape, broadcast, check_mask
from ._semirings import Log
from ._transforms import untraced
from .dependency import Arcs, DependencyCRF


class LabelledDependencyCRF(DependencyCRF):
    """A dependency CRF with labelled arcs. Its values are heads, with the labels summed out.

    Labels are independent given the heads, so a labelled tree is two exact sites::

        heads = pyro.sample("heads", crf)
        labels = pyro.sample("labels", crf.labels(heads))

    :param arcs: ``[..., N, N+1, L]``: word, head, label.
    :param options: those of ``DependencyCRF``.
    """

    def __init__(self, arcs: Tensor, lengths: Tensor | None = None, **options: Any) -> None:
        layout = "[..., N, N+1, L]: word, head, label"
        origin, arcs = get_provenance(arcs), detach_provenance(as_scores("arcs", arcs, layout, 3))
        width = arcs.size(-3)
        if arcs.size(-2) != width + 1:
            raise bad_shape("arcs", arcs, layout)
        sizes = as_lengths(lengths, width, arcs.device, least=0, later=[])  # Checked below.
        broadcast({"arcs": arcs.shape[:-3], "lengths": sizes.shape})
        real = Arcs(((width, width + 1),), True).real(sizes)[..., None]
        self._labelled = arcs.double().where(real, 0.0)
        super().__init__(track_provenance(Log.sum(self._labelled), origin), lengths, **options)
        self._dtype = arcs.dtype

    def _label_logits(self, scores: Tensor) -> Tensor:
        """Normalise over labels. An arc with every label forbidden is made uniform, not NaN."""
        return scores.masked_fill((scores == -torch.inf).all(-1, keepdim=True), 0.0).log_softmax(-1)

    @untraced
    def labels(self, heads: Tensor) -> TorchDistribution:
        """Return the distribution of labels ``[..., N]`` given ``heads``. Padding has label 0."""
        heads, origin = self._unwrap(heads, self.event_shape)
        shape = torch.broadcast_shapes(heads.shape[:-1], self.batch_shape) + self.event_shape
        index = self._read(heads)[0].expand(shape)[..., None, None]
        scores = self._labelled.expand(*shape, -1, -1).take_along_dim(index, -2)[..., 0, :]
        logits = track_provenance(self._tracked(self._label_logits(scores)), origin)
        return _Labels(logits, self._real(), self._validate_args)

    @property
    @untraced
    def labelled_marginals(self) -> Tensor:
        """Each labelled arc's probability, ``[..., N, N+1, L]``."""
        (arcs,) = self._engine.expectations(self._scores, 1)[1]
        return self._result(arcs[..., None] * self._label_logits(self._labelled).exp())

    @property
    @untraced
    def labelled_mode(self) -> tuple[Tensor, Tensor]:
        """The likeliest heads and labels together. ``mode`` is the likeliest heads alone."""
        best = self._scores._replace(tables=(self._labelled.amax(-1),))
        totals, choices = self._engine.best(best)
        self._require_structure(totals)
        heads = self._result(self._values(choices)[0])
        return heads, self.labels(heads).mode

    def constrain(self, allowed: Tensor) -> Self:
        """Condition on boolean ``allowed [..., N, N+1, L]``. An L of 1 constrains whole arcs."""
        *arcs, size = self._labelled.shape[-3:]
        check_mask("allowed", allowed, (*arcs, size), (*arcs, 1))
        given = super().constrain(allowed.any(-1))
        given._labelled = self._labelled.where(detach_provenance(allowed), -torch.inf)
        given._scores = given._scores._replace(tables=(Log.sum(given._labelled),))
        return given


class _Labels(Independent):
    """Padding in a value is ignored, whatever it holds."""

    def __init__(self, logits: Tensor, real: Tensor, validate_args: bool | None) -> None:
        others = torch.arange(logits.size(-1), device=logits.device) > 0
        logits = logits.masked_fill(~real[..., None] & others, -torch.inf)
        super().__init__(Categorical(logits=logits, validate_args=validate_args), 1)
        self._real = real

    def expand(self, batch_shape: Sequence[int], _instance: object = None) -> "_Labels":
        logits = self.base_dist.logits.expand(*batch_shape, -1, -1)
        return _Labels(logits, self._real, self.base_dist._validate_args)

    def log_prob(self, value: Tensor) -> Tensor:
        return super().log_prob(value.where(self._real, 0))
