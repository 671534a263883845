"""The commonest call of all, in one run of the chains' kernel: the log-probability of tags."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._structure import Scores
from .._transforms import gradients_through, needs_torch, transformed
from .base import Unfit
from .launch import Launch


class _Tagged(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, request: Any, *tables: Tensor) -> Tensor:
        scores, kernel, ctx.general, wanted = request
        total, _, ctx.first = (launch := Launch(scores, kernel)).first(0, False, wanted)
        if not np.isfinite(launch.totals).all():
            raise Unfit
        ctx.save_for_backward(*tables)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        tables, backward, ctx.first = ctx.saved_tensors, ctx.first, None
        if backward is None or needs_torch(grad):
            return None, *gradients_through(lambda *x: [ctx.general(*x)], tables, [grad])
        return None, *backward(grad)


def log_prob(scores: Scores, tags: Tensor, general: Callable[..., Tensor], **places: Any) -> Tensor:
    """``tags`` is long ``[..., N]``, with the batch's own shape.

    :param general: the fallback, given the tables, for every input and every order of derivative.
    """
    if not transformed(scores.tables):
        rows = np.array(tags.numpy(), order="C").reshape(-1, scores.structure.width)
        wanted = [table.requires_grad and torch.is_grad_enabled() for table in scores.tables]
        if kernel := scores.structure.kernel(1, tags=rows, **places):  # type: ignore[call-arg]
            try:
                return _Tagged.apply((scores, kernel, general, wanted), *scores.tables)
            except Unfit:
                pass
    return general(*scores.tables)
