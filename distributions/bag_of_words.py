from collections.abc import Sequence

import torch
from pyro.distributions import TorchDistribution, constraints
from torch import Size, Tensor
from torch.distributions.constraints import Constraint

from ._checks import as_scores, broadcast, expanded, first
from ._sparse import sparse_product


class _Counts(constraints.Constraint):
    event_dim = 1

    def check(self, value: Tensor) -> Tensor:
        if value.layout == torch.strided:
            return (value >= 0).all(-1)
        value = value.to_sparse_coo().coalesce()
        wrong = value.indices()[0][~(value.values() >= 0)]
        return torch.bincount(wrong, minlength=len(value)) == 0


def _weigh(logits: Tensor, counts: Tensor) -> Tensor:
    """Multiply logits by counts, treating ``-inf`` times 0 as 0."""
    return logits.where(counts > 0, 0.0) * counts


class BagOfWords(TorchDistribution):
    """Words drawn independently from softmax(``logits [..., V]``), given as counts.

    ``log_prob`` is the sum over tokens, with no multinomial coefficient, so documents may differ
    in length. Counts are dense ``[..., V]``, or a sparse matrix ``[B, V]``, which stays sparse.

    :param total_count: how many words ``sample`` draws; ``log_prob`` ignores it.
    """

    arg_constraints: dict[str, Constraint] = {}
    support = _Counts()

    def __init__(
        self, logits: Tensor, total_count: int = 1, validate_args: bool | None = None
    ) -> None:
        logits = as_scores("logits", logits, "[..., V]", 1)
        self.logits, self.total_count = logits.log_softmax(-1), total_count
        super().__init__(logits.shape[:-1], logits.shape[-1:], validate_args=validate_args)
        # One NaN or +inf, or -inf throughout, turns a whole row of the softmax to NaN.
        if self._validate_args and (wrong := self.logits[..., 0].isnan()).any():
            raise ValueError(f"logits{first(wrong)} holds NaN or +inf, or forbids every word.")

    def expand(self, batch_shape: Sequence[int], _instance: object = None) -> "BagOfWords":
        return expanded(self, batch_shape)

    @property
    def mean(self) -> Tensor:
        return (self.total_count * self.logits.exp()).expand(self._extended_shape())

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        logits = self.logits.expand(self.batch_shape + self.event_shape)
        return torch.distributions.Multinomial(self.total_count, logits=logits).sample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        value = value if value.layout == torch.strided else value.to_sparse_coo()
        if value.shape[-1:] != self.event_shape or (value.is_sparse and value.dim() != 2):
            raise ValueError(
                f"value has shape {list(value.shape)}; pass counts of {self.event_shape[0]} "
                "words, dense or as a sparse matrix with a row for each document."
            )
        if self._validate_args and not self.support.check(value).all():
            raise ValueError("value holds a negative or NaN count; counts are 0 or more.")
        shape = broadcast({"logits": self.batch_shape, "value": value.shape[:-1]})
        if not value.is_sparse:
            return _weigh(self.logits, value).sum(-1).expand(shape)
        value = value.coalesce()
        (rows, words), counts = value.indices(), value.values()
        logits = torch.atleast_2d(self.logits)
        if len(value) == 1:
            return _weigh(logits[..., words], counts).sum(-1).expand(shape)
        constant = not (logits.requires_grad or counts.requires_grad)
        if logits.size(-2) == 1 and len(counts) > logits.size(-1) and constant and counts.all():
            # Rows share their logits, as under enumeration. This avoids a [classes, tokens] tensor.
            columns = logits.flatten(0, -2).T.contiguous()
            return sparse_product(value, columns).T.reshape(*logits.shape[:-2], -1).expand(shape)
        cells = words if logits.size(-2) == 1 else rows * logits.size(-1) + words
        terms = _weigh(logits.flatten(-2).index_select(-1, cells), counts)
        totals = terms.new_zeros(Size([*terms.shape[:-1], len(value)]))
        return totals.index_add(-1, rows, terms).expand(shape)
