"""A chain's sums and best tags, in forms that ``torch.compile``, export and tracing can record.

The tables are emissions ``[B, N, C]``, transitions ``[C, C]``, start and end.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..distributions._checks import insist, require_structure
from ..distributions._engines.choice import ENGINES, chosen
from ..distributions._structure import Scores
from ..distributions._transforms import untraced
from ..distributions.chain import Chain


def is_recorded() -> bool:
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


def scores_of(
    tables: Sequence[Tensor], lengths: Tensor, dtype: torch.dtype = torch.float64
) -> Scores:
    width, size = tables[0].shape[1:]
    structure = Chain(((width, size), (1, size, size), (size,), (size,)))
    return Scores(structure, tuple(tables), lengths, lengths.shape, dtype)


def _engine(lengths: Tensor) -> Any:
    return ENGINES[chosen("auto", lengths.device)]


@untraced
def _sums(tables: Sequence[Tensor], lengths: Tensor, marginals: bool) -> Tensor:
    total, counts = _engine(lengths).expectations(scores_of(tables, lengths), int(marginals))
    return (counts[0] if marginals else total).double()


@torch.library.custom_op("pyro_nlp::chain_sums", mutates_args=())
def _sums_operator(tables: list[Tensor], lengths: Tensor, marginals: bool) -> Tensor:
    return _sums([x.detach() for x in tables], lengths, marginals).contiguous()


@_sums_operator.register_fake
def _(tables: list[Tensor], lengths: Tensor, marginals: bool) -> Tensor:
    return lengths.new_empty(tables[0].shape if marginals else lengths.shape, dtype=torch.float64)


@torch.library.custom_op("pyro_nlp::chain_gradients", mutates_args=())
def _gradients(tables: list[Tensor], lengths: Tensor, marginals: bool, on: Tensor) -> list[Tensor]:
    engine, scores, wanted = _engine(lengths), scores_of(tables, lengths), [True] * len(tables)
    with torch.no_grad():
        if marginals:
            found = engine.second(scores, False, wanted, on.new_zeros(lengths.shape), [on])
        else:
            found = engine.first(scores, 0, False, wanted)[2](on)
    return [x.new_empty(x.shape).copy_(y) for x, y in zip(tables, found, strict=True)]


@_gradients.register_fake
def _(tables: list[Tensor], lengths: Tensor, marginals: bool, on: Tensor) -> list[Tensor]:
    return [table.new_empty(table.shape) for table in tables]


def _keep(ctx: Any, inputs: Any, output: Tensor) -> None:
    tables, lengths, ctx.marginals = inputs
    ctx.save_for_backward(lengths, *tables)


def _backward(ctx: Any, on: Tensor) -> Any:
    lengths, *tables = ctx.saved_tensors
    return _gradients(tables, lengths, ctx.marginals, on), None, None


_sums_operator.register_autograd(_backward, setup_context=_keep)


def sums(tables: list[Tensor], lengths: Tensor, marginals: bool = False) -> Tensor:
    """log Z, or the marginals, in float64."""
    return (_sums_operator if is_recorded() else _sums)(tables, lengths, marginals)


@untraced
def _mode(tables: Sequence[Tensor], lengths: Tensor) -> Tensor:
    totals, (tags,) = _engine(lengths).best(scores_of(tables, lengths))
    insist([(totals > -torch.inf, lambda: require_structure(totals, "tagging"))], lengths.is_cpu)
    return tags.clone()


@torch.library.custom_op("pyro_nlp::chain_mode", mutates_args=())
def _mode_operator(tables: list[Tensor], lengths: Tensor) -> Tensor:
    return _mode(tables, lengths)


@_mode_operator.register_fake
def _(tables: list[Tensor], lengths: Tensor) -> Tensor:
    return lengths.new_empty(tables[0].shape[:2])


def mode(tables: list[Tensor], lengths: Tensor) -> Tensor:
    """The best tags ``[B, N]``, with -1 past each row's length."""
    return (_mode_operator if is_recorded() else _mode)([x.detach() for x in tables], lengths)


def viterbi(tables: list[Tensor], real: Tensor) -> Tensor:
    """The best tags at the ``real`` positions, as two scans of operators that ONNX has."""
    from torch._higher_order_ops import scan

    emissions, transitions, start, end = (x.detach().to(tables[0].dtype) for x in tables)
    tags, real = torch.arange(len(start), device=real.device), real[..., None]
    later = real & (real.long().cumsum(1) > 1)
    emissions = torch.where(later, emissions, emissions + start)

    def forward(best: Tensor, step: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        (emitted, real, later), (reached, before) = step, (best[..., None] + transitions).max(1)
        found = torch.where(later, reached + emitted, emitted)
        found = found - found.amax(1, keepdim=True)  # Small numbers round less.
        return torch.where(real, found, best), torch.where(later, before, tags)

    def backward(tag: Tensor, before: Tensor) -> tuple[Tensor, Tensor]:
        return before.gather(1, tag), tag.clone()

    steps = [x.transpose(0, 1) for x in (emissions, real, later)]
    best, pointers = scan(forward, emissions.new_zeros(emissions.size(0), len(start)), steps)
    _, path = scan(backward, (best + end).argmax(1, keepdim=True), pointers.flip(0))
    return path.flip(0)[..., 0].T
