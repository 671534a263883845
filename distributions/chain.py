"""The linear-chain CRF as a Pyro distribution."""

import copy
from typing import Any, Literal

import torch
from pyro.distributions import TorchDistribution, constraints
from pyro.ops.provenance import extract_provenance, track_provenance
from torch import Size, Tensor
from torch.distributions import register_kl

from . import _chain_compiled, _chain_reference
from ._chain_checks import Taggings, check_scores, check_shapes
from ._chain_scores import Chains

_MOST_ENUMERATED = 100_000


class LinearChainCRF(TorchDistribution):
    """Taggings y, with p(y) proportional to exp of

        start[y[0]] + sum_t emissions[t, y[t]] + sum_t transitions[y[t], y[t+1]] + end[y[n-1]].

    A score of ``-inf`` forbids a part. Whatever lies past a row's length, in scores or in
    values, changes nothing. Sums are taken in float64; results are float32 or wider.

    :param emissions: ``[..., N, C]``.
    :param transitions: (from, to) ``[C, C]``, or broadcasting against ``[..., N-1, C, C]``.
    :param lengths: ``[...]``, each from 1 to N. Every row is full by default.
    :param start: ``[..., C]``, added at the first token.
    :param end: ``[..., C]``, added at each row's last token.
    :param backend: ``"auto"`` is ``"compiled"`` on the CPU and ``"torch-struct"`` elsewhere.
    :param enumerable: whether Pyro may enumerate all C^N taggings.
    """

    arg_constraints: dict[str, Any] = {}

    def __init__(
        self,
        emissions: Tensor,
        transitions: Tensor,
        lengths: Tensor | None = None,
        *,
        start: Tensor | None = None,
        end: Tensor | None = None,
        backend: Literal["auto", "compiled", "torch-struct"] = "auto",
        enumerable: bool = False,
        validate_args: bool | None = None,
    ) -> None:
        # Kernels drop the provenance that TraceGraph_ELBO follows, so each result gets it back.
        found = [extract_provenance(x) for x in (emissions, transitions, lengths, start, end)]
        self._provenance: frozenset[str] = frozenset().union(*(origin for _, origin in found))
        plain: list[Any] = [tensor for tensor, _ in found]
        batch_shape, self.lengths = check_shapes(*plain)
        self.emissions, self.transitions, _, self.start, self.end = plain
        on_cpu = emissions.device.type == "cpu"
        if backend not in ("auto", "torch-struct") and not (backend == "compiled" and on_cpu):
            raise ValueError(
                f"backend is {backend!r}; use 'auto', 'torch-struct' or, on the CPU, 'compiled'."
            )
        self.backend = "compiled" if on_cpu and backend != "torch-struct" else "torch-struct"
        self.has_enumerate_support = enumerable
        self._scores_shape = batch_shape  # `expand` widens batch_shape but repeats no work.
        super().__init__(batch_shape, emissions.shape[-2:-1], validate_args=validate_args)
        if self._validate_args:
            check_scores(self.emissions, self.transitions, self.lengths, self.start, self.end)

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> Taggings:
        return Taggings(self.emissions.size(-1), self._real())

    def expand(self, batch_shape: Any, _instance: Any = None) -> "LinearChainCRF":
        batch_shape = Size(batch_shape)
        if torch.broadcast_shapes(self.batch_shape, batch_shape) != batch_shape:
            raise ValueError(f"Cannot expand {list(self.batch_shape)} to {list(batch_shape)}.")
        wider = copy.copy(self)
        wider._batch_shape = batch_shape
        return wider

    @property
    def log_partition(self) -> Tensor:
        """``[...]``; ``-inf`` for a row that allows no tagging."""
        return self._result(self._engine.log_partition(self._chains()))

    @property
    def marginals(self) -> Tensor:
        """p(y[t] = c), ``[..., N, C]``; differentiable, and 0 in padding."""
        return self._result(self._engine.expectations(self._chains())[0])

    @property
    def edge_marginals(self) -> Tensor:
        """p(y[t] = i, y[t+1] = j), ``[..., N-1, C, C]``; differentiable, and 0 in padding."""
        _, edges = self._engine.expectations(self._chains().stepwise())
        return self._result(edges[:, : self.event_shape[0] - 1])

    @property
    def mode(self) -> Tensor:
        """The likeliest tagging, ``[..., N]``."""
        scores, values = self._engine.best(self._chains())
        _require_structure(scores.view(self._scores_shape))
        return self._result(values)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        shape = self._extended_shape(Size(sample_shape))
        chains = self._chains(self.batch_shape)
        log_z, values = self._engine.sample(chains, Size(sample_shape).numel())
        _require_structure(log_z.view(self.batch_shape))
        return self._tracked(values.view(shape))

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self.support.require(value)
        chains = self._chains()
        rows = torch.arange(len(chains.owner), device=value.device).view(*self._scores_shape, 1)
        steps = torch.arange(self.event_shape[0], device=value.device)
        real = self._real()
        tags = torch.where(real, value, 0).long()
        unary = chains.unary[rows, steps, tags]
        pairs = chains.pairs[
            chains.owner[rows], steps[:-1] % chains.pairs.size(1), tags[..., :-1], tags[..., 1:]
        ]
        score = unary.where(real, 0.0).sum(-1) + pairs.where(real[..., 1:], 0.0).sum(-1)
        log_z = self._engine.log_partition(chains).view(self._scores_shape)
        impossible = (tags[..., 0] < 0) | (score == -torch.inf)
        result = (score - log_z).masked_fill(impossible, -torch.inf)
        return self._tracked(result.expand(torch.broadcast_shapes(result.shape, self.batch_shape)))

    def entropy(self) -> Tensor:
        chains = self._chains()
        mean = chains.expected_score(*self._engine.expectations(chains))
        return self._result(self._engine.log_partition(chains) - mean)

    def top_k(self, k: int) -> tuple[Tensor, Tensor]:
        """The best taggings ``[k, ..., N]`` and their log-probabilities ``[k, ...]``.

        Past a row's last tagging come values of -1, with ``-inf``.
        """
        if k < 1:
            raise ValueError(f"k is {k}; ask for at least one tagging.")
        with torch.no_grad():
            values, exists = self._chains(self.batch_shape).top_k(k)
        values = values.masked_fill(~exists[..., None], -1).reshape(self._extended_shape((k,)))
        return self._tracked(values), self.log_prob(values)

    def constrain(self, allowed: Tensor) -> "LinearChainCRF":
        """This distribution given that each token has one of its ``allowed [..., N, C]`` tags."""
        if allowed.dtype != torch.bool or allowed.shape[-2:] != self.emissions.shape[-2:]:
            raise ValueError(
                f"allowed is {allowed.dtype} {list(allowed.shape)}; pass a boolean mask shaped "
                f"like the emissions, {list(self.emissions.shape)}."
            )
        emissions = track_provenance(self.emissions, self._provenance)
        given = LinearChainCRF(
            torch.where(allowed, emissions, -torch.inf),
            self.transitions,
            self.lengths,
            start=self.start,
            end=self.end,
            backend="compiled" if self.backend == "compiled" else "torch-struct",
            enumerable=self.has_enumerate_support,
            validate_args=self._validate_args,
        )
        return given.expand(torch.broadcast_shapes(given.batch_shape, self.batch_shape))

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every tagging, ``[C^n, ..., N]``. Shorter rows' lists are filled with values of -1."""
        if not self.has_enumerate_support:
            raise NotImplementedError("Pass enumerable=True to list a chain's taggings.")
        size, longest = self.emissions.size(-1), int(self.lengths.max())
        if size**longest > _MOST_ENUMERATED:
            raise ValueError(
                f"{size}^{longest} taggings are too many to list (at most {_MOST_ENUMERATED:,}); "
                "use sample, marginals or top_k."
            )
        device = self.lengths.device
        index = torch.arange(size**longest, device=device).view(-1, *[1] * len(self.batch_shape), 1)
        places = size ** torch.arange(self.event_shape[0], device=device).clamp(max=longest)
        values = torch.where(index < size ** self.lengths[..., None], index // places % size, -1)
        return values.expand(self._extended_shape((len(values),))) if expand else values

    @property
    def _engine(self) -> Any:
        return _chain_compiled if self.backend == "compiled" else _chain_reference

    def _real(self) -> Tensor:
        steps = torch.arange(self.event_shape[0], device=self.lengths.device)
        return steps < self.lengths[..., None]

    def _chains(self, shape: Size | None = None) -> Chains:
        """The scores with their batch axes broadcast to ``shape`` and flattened."""
        shape = self._scores_shape if shape is None else shape
        width, size = self.emissions.shape[-2:]
        unary, device = self.emissions.double(), self.emissions.device
        for extra, where in (self.start, 0), (self.end, self.lengths[..., None, None] - 1):
            if extra is not None:
                here = torch.arange(width, device=device)[:, None] == where
                unary = unary + torch.where(here, extra[..., None, :], 0.0)
        pairs = self.transitions.double()
        if pairs.dim() == 2:
            pairs = pairs[None]
        elif pairs.size(-3) == 0:  # Chains of one token, with a matrix for each of no steps.
            pairs = pairs.sum(-3, keepdim=True)
        blocks = pairs.shape[:-3]
        return Chains(
            unary.expand(*shape, width, size).reshape(-1, width, size),
            pairs.reshape(blocks.numel(), *pairs.shape[-3:]).expand(-1, -1, size, size),
            torch.arange(blocks.numel(), device=device).view(blocks).expand(shape).flatten(),
            self.lengths.expand(shape).flatten(),
        )

    def _result(self, flat: Tensor) -> Tensor:
        tail = flat.shape[1:]
        return self._tracked(flat.view(self._scores_shape + tail).expand(self.batch_shape + tail))

    def _tracked(self, result: Tensor) -> Tensor:
        if result.is_floating_point() and self.emissions.dtype != torch.float64:
            result = result.float()
        return track_provenance(result, self._provenance)


def _require_structure(totals: Tensor) -> None:
    if (empty := totals == -torch.inf).any():
        row = f"Row {empty.nonzero()[0].tolist()}" if totals.dim() else "The chain"
        raise ValueError(f"{row} allows no tagging; remove a -inf score or loosen the constraint.")


@register_kl(LinearChainCRF, LinearChainCRF)
def _kl_chain_chain(p: LinearChainCRF, q: LinearChainCRF) -> Tensor:
    if p.emissions.shape[-2:] != q.emissions.shape[-2:] or (p.lengths != q.lengths).any():
        raise ValueError("The KL divergence needs chains with the same lengths and tags.")
    shape = torch.broadcast_shapes(p.batch_shape, q.batch_shape)
    ours, theirs = p._chains(shape), q._chains(shape)
    if ours.pairs.size(1) != theirs.pairs.size(1):
        ours, theirs = ours.stepwise(), theirs.stepwise()
    expected = p._engine.expectations(ours)
    gap = ours.expected_score(*expected) - theirs.expected_score(*expected)
    total = gap - p._engine.log_partition(ours) + q._engine.log_partition(theirs)
    total = total.masked_fill(gap == torch.inf, torch.inf)
    return track_provenance(p._tracked(total.view(shape)), q._provenance)
