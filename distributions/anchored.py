"""A CRF over the derivations of a binarised grammar. Its kernels run on the CPU.

The M = N (N + 1) / 2 spans are ordered by last word and then by first word, so that the spans of a
short sentence are a prefix of those of a longer one.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np
import torch
from pyro.distributions import TorchDistribution, constraints
from torch import Size, Tensor
from torch.distributions.constraints import Constraint

from ._checks import as_lengths, expanded, require_structure
from ._engines.launch import new_seed
from ._kernels import anchored
from ._kernels.anchored import Chart, Pairs, Rules, Tables
from ._transforms import untraced


def cell(first: Any, last: Any) -> Any:
    return last * (last + 1) // 2 + first


def span_ends(width: int, device: torch.device | str = "cpu") -> tuple[Tensor, Tensor]:
    last, first = torch.tril_indices(width, width, device=device)
    return first, last


def _pairs(kinds: np.ndarray, shared: np.ndarray, other: np.ndarray) -> Pairs:
    pairs, number = np.unique(np.stack([kinds, shared, other], 1), axis=0, return_inverse=True)
    groups, starts = np.unique(pairs[:, :2], axis=0, return_index=True)
    ends = np.searchsorted(groups[:, 0], [1, 2, 3])
    columns = number.ravel(), pairs[:, 2], groups[:, 1], np.append(starts, len(pairs)), ends
    return Pairs(*(column.astype(np.uint32) for column in columns))


class Grammar:
    """A binarised grammar. Symbols are integers, and phrase labels are numbered before tags.

    :param binary: (parent, left, right) rules. Their scores follow the order of ``self.binary``.
    :param unary: (top, bottom) rules, those over phrases first. Every node uses one, so identity
        rules are included. Duplicates are allowed, and may stand for different chains of labels.
    """

    def __init__(
        self,
        phrases: int,
        tags: int,
        binary: Iterable[Sequence[int]],
        unary: Sequence[Sequence[int]],
    ) -> None:
        self.phrases, self.symbols = phrases, phrases + tags
        self.binary = sorted(map(tuple, binary), key=lambda r: (r[2] >= phrases, r[2], r))
        self.numbers = {rule: number for number, rule in enumerate(self.binary)}
        columns = *zip(*self.binary, strict=True), *zip(*unary, strict=True)
        parent, left, *_ = arrays = [np.array(column, np.uint32) for column in columns]
        wide = {rule[:2] for rule in self.binary if rule[2] < phrases}
        kinds = np.array([2 if b >= phrases else (a, b) not in wide for a, b, _ in self.binary])
        sizes = (
            phrases,
            sum(rule[2] < phrases for rule in self.binary),
            sum(bottom < phrases for _, bottom in unary),
        )
        pairs = _pairs(kinds, parent, left), _pairs(kinds, left, parent)
        self.rules = Rules._make([*arrays, *pairs, *sizes])

    def parts(self, tree: np.ndarray, length: int) -> list[list[int]] | None:
        """Return the cells that a tree uses in each flattened table, or None if it is invalid."""
        parts: Any = Tables._make([] for _ in Tables._fields)
        g = self.rules
        values = tree[: cell(0, length)].tolist()
        used = [value for value in values if value]
        if len(used) != 2 * length - 1 or not 0 < min(used) <= max(used) <= len(g.top):
            return None
        tops, bottoms, pending = g.top.tolist(), g.bottom.tolist(), [(0, length - 1)]
        while pending:
            i, k = pending.pop()
            c = cell(i, k)
            if not values[c] or (bottoms[values[c] - 1] >= self.phrases) != (i == k):
                return None
            top, bottom = tops[values[c] - 1], bottoms[values[c] - 1]
            parts.unaries.append(values[c] - 1)
            parts.root.extend([top] * (k - i + 1 == length))
            parts.tops.extend([c * self.phrases + top] * (top != bottom))
            if i == k:
                parts.words.append(i * (self.symbols - self.phrases) + bottom - self.phrases)
                continue
            j = next((j for j in range(k, i, -1) if values[cell(i, j - 1)]), k)
            left, right = (tops[values[x] - 1] for x in (cell(i, j - 1), cell(j, k)))
            if (rule := self.numbers.get((bottom, left, right))) is None:
                return None
            parts.spans.append(c * self.phrases + bottom)
            parts.splits.append(j * len(self.binary) + rule)
            pending += (i, j - 1), (j, k)
        return list(parts)


class AnchoredCRF(TorchDistribution):
    """A CRF over derivations. A value ``[B, M]`` holds 1 + each span's unary rule, or else 0.

    :param tables: the scores listed in ``Tables``, each with a leading axis B.
    """

    arg_constraints: dict[str, Constraint] = {}
    support: Any = constraints.independent(constraints.nonnegative_integer, 1)

    def __init__(self, grammar: Grammar, tables: Sequence[Tensor], lengths: Tensor) -> None:
        self.grammar, self.tables, self.device = grammar, tuple(tables), tables[0].device
        self.lengths = as_lengths(lengths, tables[0].size(1), self.device).tolist()
        super().__init__(Size([len(lengths)]), tables[1].shape[1:2])

    def expand(self, batch_shape: Sequence[int], _instance: object = None) -> Self:
        return expanded(self, batch_shape)

    @property
    @untraced
    def log_partition(self) -> Tensor:
        """``[B]``. Its gradient is the expected counts, and cannot be differentiated again."""
        return _Inside.apply(self, torch.is_grad_enabled(), *self.tables)

    @property
    def mode(self) -> Tensor:
        return self._decode(1, best=True)[0]

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape = self._extended_shape(tuple(sample_shape))
        return self._decode(shape[:-2].numel(), best=False).view(shape)

    @untraced
    def log_prob(self, value: Tensor) -> Tensor:
        shape = torch.broadcast_shapes(value.shape[:-1], self.batch_shape)
        trees = value.expand(*shape, -1).flatten(0, -2).cpu().numpy()
        score = torch.zeros(len(trees), dtype=self.tables[0].dtype, device=self.device)
        picks: list[list[tuple[int, int, int]]] = [[] for _ in self.tables]
        for number, tree in enumerate(trees):
            row = number % len(self.lengths)
            if (parts := self.grammar.parts(tree, self.lengths[row])) is None:
                score[number] = -torch.inf
            for picked, cells in zip(picks, parts or (), strict=False):
                picked += ((number, row, c) for c in cells)
        for table, picked in zip(self.tables, picks, strict=True):
            owners, rows, places = torch.tensor(picked, device=self.device).long().view(-1, 3).T
            score = score.index_add(0, owners, table.flatten(1)[rows, places])
        return score.view(shape) - self.log_partition

    @untraced
    def unary_marginals(self, spans: Tensor) -> Tensor:
        """Return the unary rules' probabilities at each true cell of ``spans [B, M]``."""
        found = []
        for (weights, chart, _), marked in zip(self._charts(), spans.cpu().numpy(), strict=True):
            slots = np.where(marked, marked.cumsum() - 1, -1)
            found.append(np.zeros((marked.sum(), len(weights.unaries))))
            kept = weights._replace(spans=weights.spans[:0], tops=weights.tops[:0])
            counts, on_top = Tables(*map(np.zeros_like, kept)), np.zeros(chart.top.shape)
            anchored.outside(self.grammar.rules, weights, chart, on_top, counts, slots, found[-1])
        return torch.from_numpy(np.concatenate(found)).to(self.tables[0])

    def _charts(self, best: bool = False) -> Iterator[tuple[Tables, Chart, float]]:
        """Yield each sentence's weights, inside chart and total."""
        tables = [table.detach().cpu() for table in self.tables]
        for row, n in enumerate(self.lengths):
            sizes = n, cell(0, n), n, cell(0, n), None, None
            parts = zip(tables, sizes, strict=True)
            weights = Tables(*(_weights(t[row, :size]) for t, size in parts))
            top, bottom = np.zeros((2, cell(0, n) + anchored.ROWS, self.grammar.symbols))
            chart = Chart(top, bottom, np.zeros(len(top)))
            total = anchored.inside(self.grammar.rules, weights, chart, best)
            # A maximum may pass over a NaN.
            yield weights, chart, total if all(x.max() < np.inf for x in weights) else np.nan

    @untraced
    def _decode(self, count: int, best: bool) -> Tensor:
        trees = np.zeros((count, len(self.lengths), *self.event_shape), np.int64)
        for row, (weights, chart, total) in enumerate(self._charts(best)):
            require_structure(torch.tensor(total), "tree")
            for tree in trees[:, row]:
                seed = -1 if best else int(new_seed())
                anchored.descend(self.grammar.rules, weights, chart, seed, tree)
        return torch.from_numpy(trees).to(self.device)


def _weights(scores: Tensor) -> np.ndarray:
    """NumPy allocates them, since it asks for huge pages, which fill several times faster."""
    return torch.from_numpy(np.empty(scores.shape)).copy_(scores).exp_().numpy()


class _Inside(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, crf: AnchoredCRF, graph: bool, *tables: Tensor) -> Tensor:
        totals, graph = [], graph and any(ctx.needs_input_grad)
        found = [torch.zeros(t.shape, dtype=t.dtype, device="cpu") for t in tables if graph]
        for row, (weights, chart, total) in enumerate(crf._charts()):
            totals.append(total)
            if graph and np.isfinite(total):
                counts, slots = Tables(*map(np.zeros_like, weights)), np.full(len(chart.top), -1)
                on_top, asked = np.zeros(chart.top.shape), np.zeros((0, 0))
                anchored.outside(crf.grammar.rules, weights, chart, on_top, counts, slots, asked)
                for table, own in zip(found, counts, strict=True):
                    # Subnormal numbers would slow every later product.
                    table[row, : len(own)] = torch.from_numpy(own * (own > 1e-20))
        ctx.save_for_backward(*(table.to(crf.device) for table in found))
        return tables[0].new_tensor(totals)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *(t * grad.view(-1, *[1] * (t.dim() - 1)) for t in ctx.saved_tensors)
