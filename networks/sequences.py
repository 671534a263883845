import copy
from collections.abc import Sequence
from typing import Any, Self

import torch
from pyro.distributions import TorchDistribution, constraints
from pyro.ops.provenance import extract_provenance, track_provenance
from torch import Size, Tensor
from torch.distributions.constraints import Constraint

from ..data.vocabulary import END

State = tuple[Any, ...]  # tensors and lists, each with an item for each sequence being written
_WORTH_A_CALL = 200  # padded steps, which cost about as much as scoring a second group


class Sequences(TorchDistribution):
    """An autoregressive distribution over ids ``[..., length]``, padded with the end symbol.

    It generates at most ``length`` symbols, but ``log_prob`` also scores longer values. A subclass
    flattens its parameters over the batch, and ``rows [R]`` index them. It implements ``_start``
    and ``_step`` for decoding, and ``_score`` for teacher forcing.

    :param origin: the provenance of the parameters, which ``TraceGraph_ELBO`` needs.
    """

    arg_constraints: dict[str, Constraint] = {}
    support = constraints.independent(constraints.nonnegative_integer, 1)

    def __init__(
        self, shape: Size, length: int, device: torch.device, origin: frozenset[Any] = frozenset()
    ) -> None:
        self._rows = torch.arange(shape.numel(), device=device).view(shape)
        self._origin = origin
        super().__init__(shape, Size([length]))

    def _start(self, rows: Tensor) -> State:
        raise NotImplementedError

    def _step(self, rows: Tensor, previous: Tensor, state: State) -> tuple[Tensor, State]:
        """The log-probabilities ``[R, ids]`` of what follows ``previous [R]``."""
        raise NotImplementedError

    def _score(self, rows: Tensor, previous: Tensor, ids: Tensor, real: Tensor) -> Tensor:
        """The log-probability of each of ``ids[real]``. The last three are ``[R, T]``."""
        raise NotImplementedError

    def expand(self, batch_shape: Sequence[int], _instance: object = None) -> Self:
        wider = copy.copy(self)
        wider._batch_shape = Size(batch_shape)
        return wider

    def log_prob(self, value: Tensor) -> Tensor:
        found: Any = extract_provenance(value)
        value, origin = found
        # Axes that only `expand` added repeat the same rows, which are scored once.
        shape = torch.broadcast_shapes(self._rows.shape, value.shape[:-1])
        ids = value.expand(*shape, -1).reshape(shape.numel(), -1)
        previous = torch.cat([torch.full_like(ids[:, :1], END), ids[:, :-1]], -1)
        real = (previous == END).cumsum(-1) == 1
        rows, totals = self._rows.expand(shape).flatten(), torch.zeros((), device=ids.device)
        for group, width in _by_length(real.sum(-1)):
            parts = [part[group, :width] for part in (previous, ids, real)]
            terms, owners = self._score(rows[group], *parts), group[parts[2].nonzero()[:, 0]]
            totals = totals + terms.new_zeros(len(ids)).index_add(0, owners, terms)
        totals = totals.view(shape).expand(torch.broadcast_shapes(shape, self.batch_shape))
        return track_provenance(totals, origin | self._origin)

    @torch.no_grad()
    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape = Size(sample_shape) + self.batch_shape
        rows = self._rows.expand(shape).flatten()
        ids = rows.new_full((len(rows), *self.event_shape), END)
        live, previous = torch.arange(len(rows), device=rows.device), ids[:, 0]
        state = self._start(rows)
        for t in range(ids.size(1)):
            log_probs, state = self._step(rows[live], previous, state)
            ids[live, t] = previous = _draw(log_probs)
            going = (previous != END).nonzero()[:, 0]
            if not len(going):
                break
            live, previous, state = live[going], previous[going], _select(state, going)
        return track_provenance(ids.view(shape + self.event_shape), self._origin)

    @torch.no_grad()
    def beam_search(
        self,
        size: int,
        bonus: float = 0.0,
        allowed: Tensor | None = None,
        best_only: bool = False,
        rewarded: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The ``size`` best sequences that a beam finds, and their log-probabilities.

        Both have a leading axis ``size``, best first, with ``-inf`` past the last sequence. In the
        ranking, each symbol before the end earns ``bonus`` nats.

        :param allowed: ``[length, ids]``, the symbols that each position may have.
        :param best_only: whether to prune a hypothesis once a finished one outscores it. This
            applies only without a bonus, and does not change the best sequence.
        :param rewarded: for each row, how many symbols can earn the bonus; by default all.
        """
        count, (length,), device = self._rows.numel(), self.event_shape, self._rows.device
        # Hypothesis k of row r lies at r * size + k. Only the live ones are extended.
        first = live = size * torch.arange(count, device=device)
        ids = live.new_full((count * size, length), END)
        scores = torch.full((count * size,), -torch.inf, device=device).index_fill(0, live, 0.0)
        previous, state = ids[live, 0], self._start(live // size)
        rewarded = torch.full_like(first, length) if rewarded is None else rewarded.flatten()
        rewarded = rewarded.repeat_interleave(size)
        for t in range(length):
            log_probs, state = self._step(live // size, previous, state)
            if not log_probs.amax(-1).isfinite().all():
                raise RuntimeError("The probabilities of the next symbol are not finite.")
            if allowed is not None:
                log_probs = log_probs.where(allowed[t], -torch.inf)
            if bonus:
                earned = bonus * (t < rewarded[live]).to(log_probs)
                log_probs = log_probs + earned[:, None]
                log_probs[:, END] -= earned
            best, symbols = log_probs.topk(min(size, log_probs.size(1)))
            options = best.new_full((len(ids), best.size(1)), -torch.inf)
            options[:, 0] = scores  # A finished hypothesis competes as it is.
            options[live] = scores[live, None] + best
            written = ids.new_full(options.shape, END).index_copy(0, live, symbols)
            scores, chosen = options.view(count, -1).topk(size)
            chosen = (chosen + first[:, None] * best.size(1)).flatten()
            scores, parents = scores.flatten(), chosen // best.size(1)
            ids = ids[parents]
            written = written.flatten()[chosen]
            if best_only and bonus <= 0:
                ended = (written == END).view(count, size).long()
                scores = scores.where((ended.cumsum(-1) == ended).flatten(), -torch.inf)
            ids[:, t] = written.where(scores.isfinite(), END)
            places = live.new_zeros(len(ids)).index_copy(0, live, torch.arange(len(live)).to(live))
            live = (ids[:, t] != END).nonzero()[:, 0]
            if not len(live):
                break
            previous, state = ids[live, t], _select(state, places[parents[live]])
        scores = scores - bonus * (ids != END).sum(-1).minimum(rewarded)
        rows = self._rows.expand(self.batch_shape)
        return (
            ids.view(count, size, length).transpose(0, 1)[:, rows],
            scores.view(count, size).T[:, rows],
        )


def _by_length(lengths: Tensor) -> list[tuple[Tensor, int]]:
    """Return one (rows, width) group, or two if splitting by length saves enough padding."""
    ascending, order = lengths.sort()
    spared = (ascending[-1] - ascending) * torch.arange(1, len(order) + 1, device=order.device)
    cut = int(spared.argmax()) + 1 if spared.max() > _WORTH_A_CALL else len(order)
    return [(part, int(lengths[part[-1]])) for part in (order[:cut], order[cut:]) if len(part)]


def _draw(log_probs: Tensor) -> Tensor:
    """Sample by the inverse CDF, which needs one random number per row, unlike ``multinomial``."""
    sums = log_probs.exp().cumsum(-1)
    if not (sums[:, -1] > 0).all():
        raise RuntimeError("The probabilities of the next symbol are not finite.")
    level = (1 - torch.rand_like(sums[:, -1:])) * sums[:, -1:]
    return torch.searchsorted(sums, level)[:, 0]


def _select(state: State, index: Tensor) -> State:
    return tuple(
        part[index] if isinstance(part, Tensor) else [part[i] for i in index.tolist()]
        for part in state
    )


def padded(ids: Tensor, real: Tensor, length: int) -> Tensor:
    """Truncate or pad ``ids [B, N]`` to ``length``, as values of ``Sequences``."""
    ids = ids.where(real, END)[:, :length]
    return torch.nn.functional.pad(ids, (0, length - ids.size(1)), value=END)
