import copy
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn, Self

import torch
from torch import Tensor
from torch.distributions import register_kl

from . import _memory
from ._checks import as_scores, bad_shape, check_mask
from ._crf import CRF, Backend
from ._derivations import Derivations, FactoredDerivations
from ._semirings import Log, log_product
from ._transforms import untraced
from .tree import is_bracketing

_MOST_FORMED = 2**22  # the most rules that a low-rank grammar's mode will materialise


class _Grammar(CRF):
    """The base of the PCFGs. Its first table, of span scores, is 0 unless masked or perturbed."""

    _noun, _indicators, _cure = "tree", True, "leave out rows of one word, "
    _form = (
        "mark the 2n - 1 nodes of a binary tree by 1, words with a preterminal and the others with "
        "a nonterminal, and the rest by 0"
    )

    def __init__(
        self,
        terminals: Tensor,
        root: Tensor,
        rules: Mapping[str, tuple[Tensor, Sequence[int]]],
        lengths: Tensor | None,
        backend: Backend,
        enumerable: bool,
        validate_args: bool | None,
    ) -> None:
        """``rules`` maps each table's name to the table and its required trailing shape."""
        (width, words), count = terminals.shape[-2:], root.size(-1)
        spans = width, width, count + words
        zeros = torch.zeros((), dtype=terminals.dtype, device=terminals.device).expand(spans)
        tables = {"spans": zeros, "terminals": terminals, "root": root}
        shapes = [spans, (width, words), (count,)]
        for name, (table, shape) in rules.items():
            tables[name] = as_scores(name, table)
            shapes.append(tuple(shape))
            if table.shape[-len(shape) :] != shapes[-1]:
                symbols = f"for {count} nonterminals in root and {words} preterminals in terminals"
                raise bad_shape(name, table, f"[..., {', '.join(map(str, shape))}], {symbols}")
        structure = (Derivations if len(rules) == 1 else FactoredDerivations)(tuple(shapes))
        super().__init__(structure, tables, lengths, backend, enumerable, validate_args)

    @property
    def terminals(self) -> Tensor:
        return self._table(1)

    @property
    def root(self) -> Tensor:
        return self._table(2)

    def constrain(self, allowed: Tensor) -> Self:
        """Return this distribution conditioned on using only the ``allowed`` nodes.

        :param allowed: boolean, shaped like a value. A last axis of size 1 constrains whole spans.
        """
        width, _, size = self.event_shape
        check_mask("allowed", allowed, (width, width, size), (width, width, 1))
        return super().constrain(allowed.expand(*allowed.shape[:-1], size))

    def _well_formed(self, value: Tensor) -> Tensor:
        return is_bracketing(value, self.lengths) & (self.lengths > 1)

    def _rule_scores(self, parent: Tensor, left: Tensor, right: Tensor) -> Tensor:
        """Return the scores of the rules ``parent -> left right``, each given as ``[..., n]``."""
        raise NotImplementedError

    def _score(self, value: Tensor) -> Tensor:
        """Score a tree. Each of the n - 1 gaps between words is the split point of one node."""
        scores, width = self._scores, value.size(-2)
        count, words = scores.structure.sizes[2], scores.structure.shapes[1][1]
        used, symbols = value.max(-1)
        places = torch.arange(width, device=value.device)
        # The widest nodes that end at a word and that start at the next are siblings.
        first = (width - places[:, None]).mul(used > 0).argmax(-2)[..., :-1]
        last = (1 + places).mul(used > 0).argmax(-1)[..., 1:]
        symbols, split = symbols.flatten(-2), places[:-1]
        cells = first * width + last, first * width + split, (split + 1) * width + last
        parent, left, right = (symbols.gather(-1, x) for x in cells)
        real = places < self.lengths[..., None]
        rules = self._rule_scores(parent.clamp(max=count - 1), left, right)
        tags = (symbols[..., :: width + 1] - count).clamp(min=0)
        top = self._at_last(symbols)
        return (
            scores.mean([value.double()])
            + scores.pick(1, places * words + tags).where(real, 0.0).sum(-1)
            + scores.pick(2, top.clamp(max=count - 1))[..., 0]
            + rules.where(real[..., 1:], 0.0).sum(-1)
        )

    def _soft_counts(self, parts: Tensor) -> list[Tensor]:
        """Return the counts of the span, terminal and root tables that soft ``parts`` imply."""
        count = self._scores.structure.sizes[2]
        root = (parts[..., 0, :, :count] * self._is_last()).sum(-2)
        return [parts, parts.diagonal(0, -3, -2).mT[..., count:], root]


class PCFG(_Grammar):
    """The distribution over a sentence's parses under a weighted grammar in Chomsky normal form.

        log_likelihood = PCFG(terminals, rules, root, lengths).log_partition

    The A nonterminals are numbered before the T preterminals. Values and ``marginals`` are
    ``[..., N, N, A+T]``: first word, last word, symbol. A row of one word has no tree. Every method
    is exact.

    :param terminals: ``[..., N, T]``, the log-weight of each word under each preterminal.
    :param rules: ``[..., A, A+T, A+T]``: parent, left child, right child.
    :param root: ``[..., A]``.
    :param lengths: ``[...]``, each from 0 to N. Every row is full by default.
    :param backend: that of ``LinearChainCRF``.
    :param enumerable: whether Pyro may enumerate all trees.
    """

    @untraced
    def __init__(
        self,
        terminals: Tensor,
        rules: Tensor,
        root: Tensor,
        lengths: Tensor | None = None,
        *,
        backend: Backend = "auto",
        enumerable: bool = False,
        validate_args: bool | None = None,
    ) -> None:
        terminals = as_scores("terminals", terminals, "[..., N, T]", 2)
        root = as_scores("root", root, "[..., A]", 1)
        size = root.size(-1) + terminals.size(-1)
        given = {"rules": (rules, (root.size(-1), size, size))}
        super().__init__(terminals, root, given, lengths, backend, enumerable, validate_args)

    @property
    def rules(self) -> Tensor:
        return self._table(3)

    def _rule_scores(self, parent: Tensor, left: Tensor, right: Tensor) -> Tensor:
        size = self.event_shape[-1]
        return self._scores.pick(3, (parent * size + left) * size + right)

    def _soft_score(self, parts: Tensor) -> Tensor:
        """Count a rule as the product of the soft indicators of a node and its two children."""
        count = self._scores.structure.sizes[2]
        self._require_room(parts.shape + (count,), "A soft tree's rules")
        below = torch.einsum("...ija,...kjc->...ikac", parts[..., :count], parts[..., 1:, :, :])
        rules = torch.einsum("...ikb,...ikac->...abc", parts[..., :-1, :], below)
        return self._scores.soft_mean([*self._soft_counts(parts), rules])


class LowRankPCFG(_Grammar):
    """A ``PCFG`` with rules[a, b, c] = logsumexp_r(head[a, r] + left[r, b] + right[r, c]).

    ``log_partition``, ``marginals``, ``log_prob``, ``sample`` and ``constrain`` are exact, and
    never materialise the rules. ``mode`` does, and raises if there are more than 2^22, in which
    case use ``approximate_mode``. For ``entropy``, the KL, ``top_k``, ``max_marginals``,
    ``relaxed`` and ``enumerate_support``, call ``dense()`` first.

    :param terminals: ``[..., N, T]``.
    :param head: ``[..., A, R]``.
    :param left: ``[..., R, A+T]``.
    :param right: ``[..., R, A+T]``.
    :param root: ``[..., A]``.
    :param lengths: ``[...]``, each from 0 to N. Every row is full by default.
    """

    @untraced
    def __init__(
        self,
        terminals: Tensor,
        head: Tensor,
        left: Tensor,
        right: Tensor,
        root: Tensor,
        lengths: Tensor | None = None,
        *,
        backend: Backend = "auto",
        validate_args: bool | None = None,
    ) -> None:
        terminals = as_scores("terminals", terminals, "[..., N, T]", 2)
        root = as_scores("root", root, "[..., A]", 1)
        rank = as_scores("head", head, "[..., A, R]", 2).size(-1)
        side = rank, root.size(-1) + terminals.size(-1)
        given: Any = {
            "head": (head, (root.size(-1), rank)),
            "left": (left, side),
            "right": (right, side),
        }
        super().__init__(terminals, root, given, lengths, backend, False, validate_args)

    @untraced
    def dense(self, enumerable: bool = False) -> PCFG:
        """Return the same distribution as a ``PCFG``, with its rules materialised."""
        *rest, head, left, right = self._scores.tables
        (count, rank), size = head.shape[-2:], left.size(-1)
        rows = torch.broadcast_shapes(*(x.shape[:-2] for x in (head, left, right))).numel()
        request = f"A grammar of {count * size**2:,} rules"
        _memory.require(48 * rows * size**2 * (count + rank), request, head.device)
        pairs = (left.double()[..., None] + right[..., None, :]).flatten(-2)
        rules = log_product(head.double(), pairs).unflatten(-1, (size, size))
        grammar: Any = copy.copy(self)
        grammar.__class__ = PCFG
        structure = Derivations((*self._scores.structure.shapes[:3], (count, size, size)))
        grammar._scores = self._scores._replace(structure=structure, tables=(*rest, rules))
        grammar.has_enumerate_support = enumerable
        return grammar

    @property
    def mode(self) -> Tensor:
        if (rules := self._scores.structure.sizes[2] * self.event_shape[-1] ** 2) > _MOST_FORMED:
            raise NotImplementedError(
                f"The exact mode needs all {rules:,} rules. If those fit in memory, use "
                "dense().mode, and otherwise approximate_mode. For the most brackets right in "
                "expectation, take TreeCRF(grammar.marginals.sum(-1, keepdim=True), lengths).mode."
            )
        with torch.no_grad():
            return self.dense().mode

    @property
    def approximate_mode(self) -> Tensor:
        """The best tree when the sum over ranks at each node is replaced by a maximum."""
        return super().mode

    @property
    def max_marginals(self) -> Tensor:
        return self._missing()

    def _missing(self, *_: object, **__: object) -> NoReturn:
        raise NotImplementedError(
            "A LowRankPCFG has no entropy, KL, top_k, max_marginals, relaxed or "
            "enumerate_support, which need its rules. If those fit in memory, use its dense()."
        )

    entropy = top_k = relaxed = enumerate_support = _missing

    def _rule_scores(self, parent: Tensor, left: Tensor, right: Tensor) -> Tensor:
        scores, (rank, size) = self._scores, self._scores.structure.shapes[4]
        ranks = torch.arange(rank, device=parent.device)
        cells = [
            parent[..., None] * rank + ranks,
            *(ranks * size + x[..., None] for x in (left, right)),
        ]
        first, *rest = (scores.pick(i, x.flatten(-2)) for i, x in enumerate(cells, 3))
        return Log.sum(sum(rest, first).unflatten(-1, (parent.size(-1), rank)))

    def _soft_score(self, parts: Tensor) -> Tensor:
        """Exact for 0/1 parts. The gradient treats the log-factors as linear in the parts."""
        count = self._scores.structure.sizes[2]
        finite = [x.detach().double().nan_to_num(0.0, 0.0, 0.0) for x in self._scores.tables]
        head, left, right = finite[3], finite[4].mT, finite[5].mT
        up = parts[..., :count] @ head[..., None, :, :]
        left, right = (parts @ side[..., None, :, :] for side in (left, right))
        self._require_room(up.shape + up.shape[-2:-1], "A soft tree's rules")

        def triples(join: Any, parent: Tensor, left: Tensor, right: Tensor) -> Tensor:
            return join(
                join(parent[..., None, :, :], left[..., :-1, None, :]), right[..., None, 1:, :, :]
            )

        mass = parts.sum(-1, keepdim=True)
        rules = triples(torch.add, up, left, right).logsumexp(-1, keepdim=True)
        linear = (triples(torch.mul, mass, mass, mass) * rules).flatten(-4).sum(-1)
        linear = linear + self._scores._replace(tables=tuple(finite)).soft_mean(
            self._soft_counts(parts)
        )
        return self._score(parts.detach()) + (linear - linear.detach())


register_kl(LowRankPCFG, LowRankPCFG)(LowRankPCFG._missing)
