"""A grammar's rules, applied to all the spans of one width at once.

Charts hold float64 logarithms. A step subtracts each vector's maximum, exponentiates and multiplies
with BLAS. If a nonzero sum may have underflowed, the step is repeated in log space.

Words are ``[B, N, T]``. Rules are one grammar, or have a first axis of B too.
"""

from collections.abc import Callable, Sequence
from functools import cached_property

import torch
from torch import Tensor

from . import _memory
from ._structures.semirings import Log
from ._transforms import anywhere

Plus = Callable[[Tensor, int], Tensor]  # a sum of log-weights along an axis: Log.sum, or a maximum
Choose = Callable[[Tensor], Tensor]  # an index along the last axis of log-weights
Halves = tuple[Tensor, Tensor]
_SMALL = 1e-100  # Its cube, in a third derivative, is still a float64.
_TERMS_AT_ONCE = 2**22


def _scaled(logs: Tensor, axis: int = -1) -> tuple[Tensor, Tensor]:
    """Return exp(logs - max) and the maximum."""
    top = logs.detach().amax(axis, keepdim=True)
    return (logs - top.nan_to_num(neginf=0.0)).exp_(), top


def _allowed(logs: Tensor) -> Tensor:
    return logs.detach().masked_fill(logs != -torch.inf, 0.0)


def _logs(
    sums: Tensor, top: Tensor, counts: Callable[[], Tensor], exact: Callable[[], Tensor]
) -> Tensor:
    """Return log(sums) + top, or ``exact()`` if a sum with nonzero ``counts`` is too small."""
    if not anywhere(small := ~(sums > _SMALL)):
        return sums.log() + top
    if anywhere(small & (counts() > 0)):
        return exact()
    return (sums.masked_fill(small, 1.0).log() + top).masked_fill(small, -torch.inf)


def _product(vectors: Tensor, matrix: Tensor, plus: Plus) -> Tensor:
    """``[..., n, K]`` by ``[..., K, M]``, in log space."""
    each = vectors[..., :1, :].numel() * matrix.size(-1)
    if torch.is_grad_enabled():  # Autograd keeps the terms, of this width and of the others.
        size = 8 * each * vectors.size(-2) ** 2
        _memory.require(size, "A grammar with extreme scores", vectors.device)
    parts = vectors.split(max(_TERMS_AT_ONCE // max(each, 1), 1), -2)
    return torch.cat([plus(x[..., None] + matrix[..., None, :, :], -2) for x in parts], -2)


class Matrix:
    """Multiplies log-weights ``[..., n, K]`` by those of a matrix ``[..., K, M]``."""

    def __init__(self, logs: Tensor, plus: Plus = Log.sum) -> None:
        self.logs, self.plus = logs, plus
        self.weights, self.top = _scaled(logs, -2)

    def __call__(self, vectors: Tensor) -> Tensor:
        def exact() -> Tensor:
            return _product(vectors, self.logs, self.plus)

        if self.plus is not Log.sum:
            return exact()
        weights, top = _scaled(vectors)
        sums = weights @ self.weights
        return _logs(
            sums, top + self.top, lambda: _allowed(vectors).exp() @ _allowed(self.logs).exp(), exact
        )


def _extended(halves: Halves | None, left: Tensor, right: Tensor) -> Halves:
    """``[B, n, k, ...]``: for each span of the next width, the shorter ones that start where it
    does, widest last, and those that end where it does, widest first."""
    left, right = left[:, :-1, None], right[:, 1:, None]
    if halves is None:
        return left, right
    return torch.cat([halves[0][:, :-1], left], 2), torch.cat([right, halves[1][:, 1:]], 2)


def square(chart: Sequence[Tensor]) -> Tensor:
    """``[B, first, last, ...]``, from the spans of each width from 1 on."""
    rows, side, size = chart[0].shape
    found = chart[0].new_full((rows, side, side, size), -torch.inf)
    for extra, spans in enumerate(chart):
        found.diagonal(extra, 1, 2).copy_(spans.mT)
    return found


def _blocks(rules: Tensor) -> tuple[Tensor, list[Tensor]]:
    """Split the rules into matrices by the kinds of their children. The first maps two nonterminals
    to the parent. The rest map a preterminal to its sibling and parent, when it is beside a
    preterminal, left of a nonterminal, and right of one."""
    sizes = [rules.size(-3), rules.size(-1) - rules.size(-3)]
    (inner, last), (first, both) = (half.split(sizes, -1) for half in rules.split(sizes, -2))
    return inner.flatten(-2).mT, [x.movedim(-3, -1).flatten(-2) for x in (both, first, last.mT)]


class _Weights:
    """A dense grammar's inside step in probability space. It applies rules to each word once."""

    def __init__(self, words: Tensor, rules: Tensor) -> None:
        weights, top = _scaled(rules.flatten(-2))
        self.top, (self.words, self.scales) = top.mT, _scaled(words)
        self.inner, blocks = _blocks(weights.view(rules.shape))
        # Words come before rows here, so that a run of words is a view that BLAS need not copy.
        self.words = self.words.transpose(0, 1).contiguous()
        self.both, self.first, self.last = (
            (self.words @ x if x.dim() == 2 else (self.words.transpose(0, 1) @ x).transpose(0, 1))
            .contiguous()
            .unflatten(-1, (-1, rules.size(-3)))
            for x in blocks
        )
        self.spans: Halves | None = None
        self.tops, self.seen = _extended(None, self.scales, self.scales), 0

    def __call__(self, chart: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """The next width's sums and their scale, given the nonterminals of each width so far."""
        for inside in chart[self.seen :]:
            weights, top = _scaled(inside)
            self.spans = _extended(self.spans, weights, weights)
            self.tops = _extended(self.tops, top, top)
        self.seen = len(chart)
        shares, top = _scaled(self.tops[0] + self.tops[1], 2)
        if self.spans is None:
            pairs = self.words.roll(-1, 0)[:, :, None] @ self.both
            return pairs[:-1, :, 0].transpose(0, 1), top[:, :, 0] + self.top
        lefts, rights = self.spans
        n, sizes = lefts.size(1), [lefts.size(2) - 1, 1]
        lefts, longest = (lefts * shares[:, :, 1:]).split(sizes, 2)
        widest, rights = rights.split(sizes[::-1], 2)
        self.first, self.last = self.first[:n], self.last[-n:]
        edges = (widest * shares[:, :, :1]).transpose(0, 1) @ self.first
        edges = edges + longest.transpose(0, 1) @ self.last
        sums = edges.squeeze(2).transpose(0, 1) + (lefts.mT @ rights).flatten(-2) @ self.inner
        return sums, top[:, :, 0] + self.top


class _Logs:
    """A dense grammar's inside step in log space."""

    def __init__(self, words: Tensor, rules: Tensor, plus: Plus) -> None:
        self.words, self.plus, (self.inner, blocks) = words, plus, _blocks(rules)
        self.both, self.first, self.last = (
            _product(words, x, plus).unflatten(-1, (-1, rules.size(-3))) for x in blocks
        )
        self.spans: Halves | None = None
        self.seen = 0

    def __call__(self, chart: Sequence[Tensor]) -> Tensor:
        for inside in chart[self.seen :]:
            self.spans = _extended(self.spans, inside, inside)
        self.seen = len(chart)
        if self.spans is None:
            return self.plus(self.both[:, :-1] + self.words[:, 1:, :, None], 2)
        (lefts, rights), n = self.spans, self.spans[0].size(1)
        terms = [self.first[:, :n] + rights[:, :, :1].mT, self.last[:, -n:] + lefts[:, :, -1:].mT]
        if lefts.size(2) > 1:
            pairs = self.plus(lefts[:, :, :-1, :, None] + rights[:, :, 1:, None], 2)
            terms.append(_product(pairs.flatten(-2), self.inner, self.plus)[:, :, None])
        return self.plus(torch.cat(terms, 2), 2)


class Full:
    """One inside pass over a batch, with dense rules ``[A, A + T, A + T]``."""

    def __init__(self, words: Tensor, rules: Sequence[Tensor], plus: Plus) -> None:
        self.words, (self.rules,), self.plus = words, rules, plus

    @cached_property
    def _weights(self) -> _Weights:
        return _Weights(self.words, self.rules)

    @cached_property
    def _counts(self) -> _Weights:
        return _Weights(_allowed(self.words), _allowed(self.rules))

    @cached_property
    def _exact(self) -> _Logs:
        return _Logs(self.words, self.rules, self.plus)

    def wider(self, chart: Sequence[Tensor]) -> Tensor:
        """The next width's sums ``[B, n, A]``, from those of each width from 2 on."""
        if self.plus is not Log.sum:
            return self._exact(chart)
        return _logs(
            *self._weights(chart),
            lambda: self._counts(list(map(_allowed, chart)))[0],
            lambda: self._exact(chart),
        )

    def children(
        self, chart: Tensor, row: Tensor, first: Tensor, parent: Tensor, width: int, choose: Choose
    ) -> Sequence[Tensor]:
        """Choose each node's split (the left child's width minus 1) and children's symbols.

        :param chart: ``[B, first, last, A + T]``.
        """
        rules = self.rules[parent] if self.rules.dim() == 3 else self.rules[row, parent]
        count, numbers = self.rules.size(-3), torch.arange(chart.size(-1), device=row.device)
        words, phrases = slice(count, None), slice(count)
        kinds = [(0, 1, words, phrases), (1, width - 2, phrases, phrases)]
        kinds = (
            [*kinds, (width - 2, width - 1, phrases, words)]
            if width > 2
            else [(0, 1, words, words)]
        )
        row, first, scores, options = row[:, None], first[:, None], [], []
        for low, high, b, c in kinds:
            splits = torch.arange(low, high, device=row.device)
            left = chart[row, first, first + splits, b]
            right = chart[row, first + splits + 1, first + width - 1, c]
            scores.append((left[..., None] + right[:, :, None] + rules[:, None, b, c]).flatten(1))
            options.append(torch.cartesian_prod(splits, numbers[b], numbers[c]))
        return torch.cat(options)[choose(torch.cat(scores, 1))].unbind(1)


class Factored:
    """One inside pass with rank-R rules: head ``[A, R]``, and left and right ``[R, A + T]``.

    Children are combined in rank space (Yang et al., 2021). A maximum picks one rank for each node.
    """

    def __init__(self, words: Tensor, rules: Sequence[Tensor], plus: Plus) -> None:
        self.words, (self.head, *self.sides), self.plus = words, rules, plus
        both, count = torch.cat(torch.broadcast_tensors(*self.sides), -2).mT, self.head.size(-2)
        self.up, self.phrases = Matrix(self.head.mT, plus), Matrix(both[..., :count, :], plus)
        self.leaves, self.ranks = Matrix(both[..., count:, :], plus), list[Tensor]()
        self.spans: Halves | None = None

    def wider(self, chart: Sequence[Tensor]) -> Tensor:
        self.ranks.append(self.phrases(chart[-1]) if chart else self.leaves(self.words))
        self.spans = lefts, rights = _extended(self.spans, *self.ranks[-1].chunk(2, -1))
        return self.up(self.plus(lefts + rights, 2))

    @cached_property
    def _ranks(self) -> Sequence[Tensor]:
        return square(self.ranks).chunk(2, -1)

    def children(
        self, chart: Tensor, row: Tensor, first: Tensor, parent: Tensor, width: int, choose: Choose
    ) -> Sequence[Tensor]:
        def pick(table: Tensor, index: Tensor) -> Tensor:
            return table[index] if table.dim() == 2 else table[row, index]

        (left, right), last = self._ranks, first + width - 1
        ends = first[:, None] + torch.arange(width - 1, device=row.device)
        terms = (
            left[row[:, None], first[:, None], ends] + right[row[:, None], ends + 1, last[:, None]]
        )
        chosen = choose((terms + pick(self.head, parent)[:, None]).flatten(1))
        split, rank = chosen // left.size(-1), chosen % left.size(-1)
        below = chart[row, first, first + split], chart[row, first + split + 1, last]
        return split, *(
            choose(x + pick(side, rank)) for x, side in zip(below, self.sides, strict=True)
        )
