from collections.abc import Sequence
from typing import Any, Self

import torch
import torch.nn.functional as F
from pyro.distributions import Categorical, TorchDistribution, constraints
from torch import Size, Tensor
from torch.distributions.constraints import Constraint

from ._checks import expanded
from ._sites import refuse_infer_discrete
from .anchored import AnchoredCRF, Grammar, cell, span_ends
from .tree import TreeCRF, _crosses

# An unlabelled node is only ever a right child, which gives each tree one binarisation.
_BARE, _LABELLED, _WORD = range(3)
_UNARY = (_BARE, _BARE), (_LABELLED, _BARE), (_LABELLED, _WORD), (_WORD, _WORD)
_BINARY = [(_BARE, left, right) for left in (_LABELLED, _WORD) for right in range(3)]
_GRAMMAR = Grammar(2, 1, _BINARY, _UNARY)


class SpanCRF(TorchDistribution):
    """A CRF over n-ary trees: sets of non-crossing labelled spans that include the whole sentence.

    Values are long ``[B, M]``: at each packed span, 1 + its label, or else 0. Each tree counts
    once, however many ways there are to binarise it.

    :param spans: ``[B, M, L]``.
    """

    arg_constraints: dict[str, Constraint] = {}
    support: Any = constraints.independent(constraints.nonnegative_integer, 1)

    def __init__(self, spans: Tensor, lengths: Tensor) -> None:
        self.spans, self.lengths, self.width = spans, lengths, int((2 * spans.size(1)) ** 0.5)
        self.first, self.last = span_ends(self.width, spans.device)
        self.real = self.last < lengths[:, None]
        self.whole = (self.first == 0) & (self.last == lengths[:, None] - 1)
        super().__init__(Size([len(spans)]), spans.shape[1:2])

    def expand(self, batch_shape: Sequence[int], _instance: object = None) -> Self:
        return expanded(self, batch_shape)

    @property
    def log_partition(self) -> Tensor:
        return self._unlabelled().log_partition

    @property
    def mode(self) -> Tensor:
        return self._best(*self.spans.detach().max(-1), 0.0)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        refuse_infer_discrete(self)
        lead = self._extended_shape(tuple(sample_shape))[:-2]
        nodes, labels = self._unlabelled().sample(lead), Categorical(logits=self.spans).sample(lead)
        return (labels + 1) * ((nodes == 2) | (nodes == 3))

    def score(self, value: Tensor) -> Tensor:
        rows = torch.arange(len(self.spans), device=value.device)[:, None]
        scores = self.spans[rows, cell(self.first, self.last), (value - 1).where(self.real, 0)]
        return scores.where(self.real & (value > 0), 0.0).sum(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        used = (value > 0) & self.real
        formed = (used & self.whole).any(-1) & ~_crosses(self._square(used))
        return (self.score(value) - self.log_partition).where(formed, -torch.inf)

    def marginals_of(self, value: Tensor) -> Tensor:
        """``[B, M]``: the probability of each labelled span of ``value``, and 0 elsewhere."""
        used = (value > 0) & self.real
        labelled = self._unlabelled().unary_marginals(used)[:, 1:3].sum(-1)
        labels = self.spans[used].softmax(-1).gather(-1, value[used][:, None] - 1)[:, 0]
        return labels.new_zeros(used.shape).masked_scatter(used, labelled * labels)

    def hinge(self, gold: Tensor) -> Tensor:
        """Return the structured hinge loss, whose cost counts spans labelled unlike ``gold``."""
        with torch.no_grad():
            right = (gold - 1).clamp(min=0)[..., None], -(gold > 0).to(self.spans)[..., None]
            scores, labels = self.spans.scatter_add(-1, *right).max(-1)
            rival = self._best(scores + 1, labels, (gold > 0).to(scores), cost_of=gold)
        gap = self.score(torch.stack([rival.clamp(min=0), gold]))
        return gap[0] - gap[1] + ((rival != gold) & (rival != 0)).sum(-1)

    def _best(
        self, scores: Tensor, labels: Tensor, bare: Tensor | float, cost_of: Tensor | None = None
    ) -> Tensor:
        """Run CKY, where each node takes its best label or stays unlabelled and scores ``bare``.

        An unlabelled node at which ``cost_of`` has a label is marked -1.
        """
        labelled = (scores > bare) | self.whole
        crf = TreeCRF(self._square(scores.where(labelled, bare))[..., None], self.lengths)
        nodes = crf.mode[:, self.first, self.last, 0] > 0
        return (labels + 1).where(labelled, 0 if cost_of is None else -cost_of.sign()) * nodes

    def _square(self, packed: Tensor) -> Tensor:
        square = packed.new_zeros(*packed.shape[:-1], self.width, self.width)
        square[..., self.first, self.last] = packed
        return square

    def _unlabelled(self) -> AnchoredCRF:
        tops, zeros = F.pad(self.spans.logsumexp(-1, keepdim=True), (1, 0)), self.spans.new_zeros
        size, root = len(tops), self.spans.new_tensor([-torch.inf, 0.0, -torch.inf])
        tables = (
            zeros(size, self.width, 1),
            zeros(tops.shape),
            zeros(size, self.width, len(_BINARY)),
            tops,
            zeros(size, len(_UNARY)),
            root.expand(size, -1),
        )
        return AnchoredCRF(_GRAMMAR, tables, self.lengths)
