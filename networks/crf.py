from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributions import Distribution

from ..distributions import Automaton, AutomatonCRF
from ..distributions._checks import Check, first, insist
from ..distributions._engines import tagged
from ..distributions._transforms import anywhere, transformed, untraced
from . import crf_operators as operators
from .crf_constraints import Names, barred_moves

IGNORED = -100
_START = 0.1  # A new score lies within this of 0.
Reduction = Literal["none", "sum", "mean", "token_mean"]


class _Placeholder(nn.Parameter):
    """A meta-device parameter whose ``empty_like`` is initialised as a new layer's would be.

    ``from_pretrained`` creates the weights that a checkpoint lacks by ``empty_like``, and then
    initialises only the layers that it knows.
    """

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            found = function(*args, **kwargs or {})
        return found.uniform_(-_START, _START) if function is torch.empty_like else found


def _parameter(*shape: int) -> nn.Parameter:
    """Create a parameter of zeros rather than an empty one, as some loaders disable ``nn.init``."""
    zeros = torch.zeros(shape)
    return _Placeholder(zeros) if zeros.is_meta else nn.Parameter(zeros)


class CRFLayer(nn.Module):
    """A linear-chain CRF layer that replaces pytorch-crf's ``CRF`` and loads its checkpoints.

        crf = CRFLayer(num_tags, batch_first=True)
        loss, best = -crf(emissions, tags, mask), crf.decode(emissions, mask)

    A position that is masked or has the tag -100 is skipped wherever it lies, so its neighbours
    become adjacent. Results are float32 or wider, even for half-precision emissions.

    :param batch_first: whether tensors are ``[B, N, ...]`` rather than ``[N, B, ...]``.
    :param constraints: the tags' names, such as ``["O", "B-PER", "I-PER"]`` or a Hugging Face
        ``id2label``, to forbid transitions that their scheme does not allow. It may also be a
        boolean ``[C+1, C+1]`` of allowed transitions, where index 0 is the sentence boundary, or
        an ``Automaton`` over the tags, which must accept each row's tags.
    :param scheme: ``"bio"``, ``"iob1"``, ``"iobes"``, ``"bilou"`` or ``"bmes"``. By default it is
        inferred from the names' prefixes, and B and I alone mean BIO.
    """

    barred: Tensor | None
    automaton: Automaton | None = None

    def __init__(
        self,
        num_tags: int,
        batch_first: bool = False,
        *,
        constraints: Names | Tensor | Automaton | None = None,
        scheme: str | None = None,
    ) -> None:
        if num_tags <= 0:
            raise ValueError(f"invalid number of tags: {num_tags}; pass 1 or more.")
        super().__init__()
        self.num_tags, self.batch_first = num_tags, batch_first
        self.start_transitions = _parameter(num_tags)
        self.end_transitions = _parameter(num_tags)
        self.transitions = _parameter(num_tags, num_tags)
        # Not a buffer, which `from_pretrained` would leave unfilled since no checkpoint holds it.
        self.barred = barred_moves(constraints, scheme, num_tags)
        self.automaton = constraints if isinstance(constraints, Automaton) else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for parameter in self.start_transitions, self.end_transitions, self.transitions:
            nn.init.uniform_(parameter, -_START, _START)

    def extra_repr(self) -> str:
        return f"num_tags={self.num_tags}"

    def forward(
        self,
        emissions: Tensor,
        tags: Tensor,
        mask: Tensor | None = None,
        reduction: Reduction = "sum",
    ) -> Tensor:
        """The log-likelihood of ``tags``; the loss is its negative. A row with no token has 0.

        :param reduction: how to reduce the batch. ``"token_mean"`` divides by the tokens scored.
        """
        if reduction not in ("none", "sum", "mean", "token_mean"):
            raise ValueError(f"invalid reduction: {reduction}; use none, sum, mean or token_mean.")
        given, (emissions, real, checks) = emissions, self._by_row(emissions, mask)
        _check_positions("tags", tags, given)
        if tags.is_floating_point():
            raise ValueError(f"tags is {tags.dtype}; pass whole numbers.")
        tags = tags.long() if self.batch_first else tags.long().T
        tables, real = self._tables(emissions), real & (tags != IGNORED)
        if self.automaton is not None:
            found = self._accepted_likelihood(tables, tags, real, checks)
        elif operators.is_recorded() or not all(x.is_cpu for x in (*tables, real)):
            found = self._log_likelihood(tables, tags, real, checks)
        else:
            found = self._in_one_call(tables, tags, real, checks)
        if reduction == "token_mean":
            return found.sum() / real.sum().clamp(min=1)
        return found if reduction == "none" else found.sum() if reduction == "sum" else found.mean()

    def decode(self, emissions: Tensor, mask: Tensor | None = None) -> Any:
        """Each row's best tags, as a list with one for each position that ``mask`` keeps.

        A graph cannot return lists, so under export or tracing this returns ``best_tags``.
        """
        found = self.best_tags(emissions, mask)
        if torch.compiler.is_exporting() or torch.jit.is_tracing():
            return found
        return _as_lists(found if self.batch_first else found.T)

    def best_tags(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """The best tags, shaped like the mask, with -100 at masked positions."""
        emissions, real, checks = self._by_row(emissions, mask)
        tables, found = self._tables(emissions), real.long()
        if self.automaton is not None and _has_positions(real):
            crf, order = self._accepted(tables, real, checks)
            found = crf.mode.gather(1, order.argsort(1))
        elif torch.compiler.is_exporting():
            found = operators.viterbi(tables, real)
        elif torch.jit.is_tracing() and torch.onnx.is_in_onnx_export():
            raise NotImplementedError("To export a CRFLayer to ONNX, pass dynamo=True.")
        elif _has_positions(real):
            _insist(checks)
            tables, lengths, order = _closed_up(tables, real)
            found = operators.mode(tables, lengths).gather(1, order.argsort(1))
        found = found.where(real, IGNORED)
        return found if self.batch_first else found.T

    def marginals(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """Each tag's probability, shaped like ``emissions``; 0 at masked positions."""
        emissions, real, checks = self._by_row(emissions, mask)
        found, *_ = tables = self._tables(emissions)
        if self.automaton is not None and _has_positions(real):
            crf, order = self._accepted(tables, real, checks)
            found = _reordered(crf.marginals, order.argsort(1)) * real[..., None]
        elif _has_positions(real):
            _insist(checks)
            tables, lengths, order = _closed_up(tables, real)
            found = _reordered(operators.sums(tables, lengths, marginals=True), order.argsort(1))
        found = found.to(_result_type(tables))
        return found if self.batch_first else found.transpose(0, 1)

    def _by_row(self, emissions: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor, list[Check]]:
        if not isinstance(emissions, Tensor):
            raise TypeError(f"emissions is a {type(emissions).__name__}; pass a torch tensor.")
        if emissions.dim() != 3:
            raise ValueError(f"emissions must have dimension of 3, got {emissions.dim()}")
        if not torch.jit.is_tracing() and emissions.size(2) != self.num_tags:
            raise ValueError(
                f"expected last dimension of emissions is {self.num_tags}, got {emissions.size(2)}"
            )
        if mask is None:
            mask = torch.ones(emissions.shape[:2], dtype=torch.bool, device=emissions.device)
        _check_positions("mask", mask, emissions)
        real, checks = mask.bool(), []
        if mask.dtype != torch.bool:
            checks.append(
                _refused(real != mask, "mask{} is neither 0 nor 1; mark real positions with 1.")
            )
        return (
            (emissions, real, checks)
            if self.batch_first
            else (emissions.transpose(0, 1), real.T, checks)
        )

    def _tables(self, emissions: Tensor) -> list[Tensor]:
        tables = [emissions, self.transitions, self.start_transitions, self.end_transitions]
        tables = [x if x.dtype in (torch.float32, torch.float64) else x.float() for x in tables]
        if self.barred is not None:
            barred = self.barred.to(tables[1].device)
            if not operators.is_recorded() and not torch.is_inference(barred):
                self.barred = barred  # so that it moves once
            parts = zip(tables[1:], (barred[1:, 1:], barred[0, 1:], barred[1:, 0]), strict=True)
            tables[1:] = [table.masked_fill(own, -torch.inf) for table, own in parts]
        return tables

    @untraced
    def _accepted(
        self, tables: list[Tensor], real: Tensor, checks: list[Check]
    ) -> tuple[AutomatonCRF, Tensor]:
        """The distribution of each row's real positions, and the order that closes them up."""
        assert self.automaton is not None
        _insist(checks)
        (emissions, transitions, start, end), lengths, order = _closed_up(tables, real)
        places = torch.arange(real.size(1), device=real.device)[:, None]
        emissions = emissions + start.where(places == 0, 0.0)
        emissions = emissions + end.where(places == lengths[:, None, None] - 1, 0.0)
        moves = self.automaton
        if not lengths.all():  # A row with no token has nothing to accept.
            moves = moves._or_empty
        return AutomatonCRF(emissions, moves, transitions, lengths), order

    @untraced
    def _accepted_likelihood(
        self, tables: list[Tensor], tags: Tensor, real: Tensor, checks: list[Check]
    ) -> Tensor:
        if not _has_positions(real):
            return tables[0].sum((1, 2))
        crf, order = self._accepted(tables, real, checks)
        tags = tags.gather(1, order)
        advice = "Correct its tags, or loosen the constraints"
        rejected = ~crf.automaton.accepts(tags, crf.lengths)
        _insist([_refused(rejected, f"The automaton rejects the tags of row {{}}. {advice}.")])
        return crf.log_prob(tags)

    @untraced
    def _in_one_call(
        self, tables: list[Tensor], tags: Tensor, real: Tensor, checks: list[Check]
    ) -> Tensor:
        def general(*tables: Tensor) -> Tensor:
            return self._log_likelihood(list(tables), tags, real, [])

        _insist(checks)
        if not real.numel() or transformed(tables):
            return general(*tables)
        places = np.ascontiguousarray((~real.numpy()).argsort(1, kind="stable"))
        scores = operators.scores_of(tables, real.sum(1), _result_type(tables))
        return tagged.log_prob(scores, tags, general, places=places)

    def _log_likelihood(
        self, tables: list[Tensor], tags: Tensor, real: Tensor, checks: list[Check]
    ) -> Tensor:
        def refused(wrong: Tensor, message: str) -> Check:
            return _refused(wrong if self.batch_first else wrong.T, message)

        if not _has_positions(real):
            return tables[0].sum((1, 2))
        wrong = real & ((tags < 0) | (tags >= self.num_tags))
        advice = f"mask that position, or give it {IGNORED}"
        checks = [
            *checks,
            refused(wrong, f"tags{{}} is not from 0 to {self.num_tags - 1}; {advice}."),
        ]
        closed, lengths, order = _closed_up(tables, real)
        tags, kept = tags.where(real & ~wrong, 0).gather(1, order), real.gather(1, order)
        # Tags count from 1 here, and 0 stands for the edge of the sentence.
        path, (emissions, transitions, start, end) = F.pad((tags + 1) * kept, (1, 1)), closed
        if self.barred is not None:
            breaks = self.barred.to(tags.device)[path[:, :-1], path[:, 1:]]
            wrong = (breaks[:, :-1] | (breaks[:, 1:] & (path[:, 2:] == 0))) & kept
            advice = "Correct it, or name the scheme that the tags are in"
            checks.append(
                refused(
                    wrong.gather(1, order.argsort(1)), f"tags{{}} breaks the constraints. {advice}."
                )
            )
        _insist(checks)
        moves = torch.cat([F.pad(start, (1, 0))[None], torch.cat([end[:, None], transitions], 1)])
        emitted = emissions.gather(2, tags[..., None]).double().sum((1, 2))
        score = emitted + moves[path[:, :-1], path[:, 1:]].double().sum(1)
        found = (score - operators.sums(closed, lengths)).masked_fill(
            score == -torch.inf, -torch.inf
        )
        return found.to(_result_type(tables))


def _result_type(tables: Sequence[Tensor]) -> torch.dtype:
    return torch.promote_types(tables[0].dtype, tables[1].dtype)


def _has_positions(real: Tensor) -> bool:
    return torch.jit.is_tracing() or real.size(1) > 0


def _refused(wrong: Tensor, message: str) -> Check:
    def explain() -> None:
        if anywhere(wrong):
            raise ValueError(message.format(first(wrong)))

    return ~wrong, explain


def _insist(checks: Sequence[Check]) -> None:
    if not operators.is_recorded():
        return insist(checks, Distribution._validate_args)
    for fine, _ in checks:
        torch._assert_async(
            fine.all(), "A CRFLayer got a bad tag or mask; run it eagerly to see it."
        )
    return None


@untraced
def _as_lists(tags: Tensor) -> list[list[int]]:
    return [[tag for tag in row if tag != IGNORED] for row in tags.tolist()]


def _reordered(scores: Tensor, order: Tensor) -> Tensor:
    return scores.gather(1, order[..., None].expand_as(scores))


def _closed_up(tables: Sequence[Tensor], real: Tensor) -> tuple[list[Tensor], Tensor, Tensor]:
    """Move each row's real positions to the front. Return the tables, lengths and permutation."""
    order = (~real).byte().argsort(dim=1, stable=True)
    return (
        [_reordered(tables[0].where(real[..., None], 0.0), order), *tables[1:]],
        real.sum(1),
        order,
    )


def _check_positions(name: str, given: Tensor, emissions: Tensor) -> None:
    if not isinstance(given, Tensor):
        raise TypeError(f"{name} is a {type(given).__name__}; pass a torch tensor.")
    if not torch.jit.is_tracing() and given.shape != emissions.shape[:2]:
        raise ValueError(
            f"the first two dimensions of emissions and {name} must match, got "
            f"{tuple(emissions.shape[:2])} and {tuple(given.shape)}"
        )
