"""The likelihood of a document's words, without their order."""

import copy
from typing import Any

import torch
from pyro.distributions import TorchDistribution, constraints
from torch import Size, Tensor


class _Counts(constraints.Constraint):
    event_dim = 1

    def check(self, value: Tensor) -> Tensor:
        if not value.is_sparse:
            return (value >= 0).all(-1)
        value = value.coalesce()
        wrong = value.indices()[0][~(value.values() >= 0)]
        return torch.bincount(wrong, minlength=len(value)) == 0


class BagOfWords(TorchDistribution):
    """Words drawn independently from softmax(``logits [..., V]``), given as counts.

    ``log_prob`` is the sum over tokens, with no multinomial coefficient, so documents may differ
    in length. Counts are dense ``[..., V]``, or a sparse COO matrix ``[B, V]``, which stays sparse.

    :param total_count: how many words ``sample`` draws; ``log_prob`` ignores it.
    """

    arg_constraints: dict[str, Any] = {}
    support = _Counts()

    def __init__(
        self, logits: Tensor, total_count: int = 1, validate_args: bool | None = None
    ) -> None:
        self.logits, self.total_count = logits.log_softmax(-1), total_count
        super().__init__(logits.shape[:-1], logits.shape[-1:], validate_args=validate_args)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "BagOfWords":
        wider = copy.copy(self)
        wider._batch_shape = torch.broadcast_shapes(self.batch_shape, batch_shape)
        return wider

    def sample(self, sample_shape: Any = ()) -> Tensor:
        logits = self.logits.expand(self.batch_shape + self.event_shape)
        return torch.distributions.Multinomial(self.total_count, logits=logits).sample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        if value.shape[-1:] != self.event_shape or (value.is_sparse and value.dim() != 2):
            raise ValueError(
                f"value has shape {list(value.shape)}; pass counts of {self.event_shape[0]} "
                "words, dense or as a sparse matrix with a row for each document."
            )
        if self._validate_args and not self.support.check(value).all():
            raise ValueError("value holds a negative or NaN count; counts are 0 or more.")
        shape = torch.broadcast_shapes(self.batch_shape, value.shape[:-1])
        if not value.is_sparse:
            return (self.logits.where(value > 0, 0.0) * value).sum(-1).expand(shape)
        value = value.coalesce()
        rows, words = value.indices()
        logits = torch.atleast_2d(self.logits)
        if len(value) == 1:
            return (logits[..., words] * value.values()).sum(-1).expand(shape)
        cells = words if logits.size(-2) == 1 else rows * logits.size(-1) + words
        terms = logits.flatten(-2).index_select(-1, cells) * value.values()
        totals = terms.new_zeros(Size([*terms.shape[:-1], len(value)]))
        return totals.index_add(-1, rows, terms).expand(shape)
