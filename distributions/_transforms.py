"""Support for ``torch.compile``, ``torch.func`` and derivatives that the kernels lack."""

import sys
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch._C import _functorch
from torch._functorch import pyfunctorch
from torch.autograd import forward_ad

P = ParamSpec("P")
R = TypeVar("R")
in_torch_func = torch._C._are_functorch_transforms_active


def untraced(function: Callable[P, R]) -> Callable[P, R]:
    """Keep a function out of ``torch.compile``'s trace, without importing the compiler."""
    disabled: Any = torch._disable_dynamo(function)

    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        return (disabled if "torch._dynamo" in sys.modules else function)(*args, **kwargs)

    call.__code__ = call.__code__.replace()  # The compiler counts recompilations by code object.
    return wraps(function)(call)


def transformed(tables: Sequence[Tensor]) -> bool:
    """Return whether forward-mode autograd or ``torch.func`` is active. Both need plain torch."""
    if in_torch_func():
        return True
    dual = forward_ad._current_level >= 0
    return dual and any(forward_ad.unpack_dual(table).tangent is not None for table in tables)


def outside_transforms() -> Any:
    """Return a context that suspends ``torch.func``, for work that depends on no argument."""
    return pyfunctorch.temporarily_clear_interpreter_stack()


def beneath(tensor: Tensor) -> Tensor:
    """Unwrap a tensor from ``vmap`` and other transforms, so that a check can branch on it."""
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return tensor


def anywhere(mask: Tensor) -> bool:
    return bool(beneath(mask).any())


def needs_torch(*grads: Tensor | None) -> bool:
    """Return whether this backward pass is itself being differentiated or batched."""
    return torch.is_grad_enabled() or any(
        _functorch.is_legacy_batchedtensor(grad) or _functorch.is_batchedtensor(grad)
        for grad in grads
        if grad is not None
    )


def gradients_through(
    compute: Callable[..., Sequence[Tensor]],
    tables: Sequence[Tensor],
    grads: Sequence[Tensor | None],
) -> Sequence[Tensor | None]:
    """Run a backward pass by autograd through ``compute``, an equivalent forward pass."""
    graph = torch.is_grad_enabled()
    with torch.enable_grad():  # Views keep apart a tensor that is passed twice.
        own = [t.view_as(t) if t.requires_grad else t.detach().requires_grad_() for t in tables]
        pairs = [pair for pair in zip(compute(*own), grads, strict=True) if pair[1] is not None]
    outputs, weights = zip(*pairs, strict=True)
    return torch.autograd.grad(outputs, own, weights, create_graph=graph, allow_unused=True)


def by_probes(
    compute: Callable[[Sequence[Tensor]], Tensor], tables: Sequence[Tensor], kept: int
) -> tuple[Tensor, list[Tensor]]:
    """Return ``compute(tables)`` and its gradient by the first ``kept``, in any grad mode."""

    def probed(probes: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        total = compute([*map(torch.add, tables, probes), *tables[kept:]])
        return total.sum(), total

    if transformed(tables):
        zeros = [torch.zeros_like(table) for table in tables[:kept]]
        counts, total = (
            torch.func.grad(probed, has_aux=True)(zeros) if kept else ([], compute(tables))
        )
        return total, counts
    tracked = torch.is_grad_enabled() and any(table.requires_grad for table in tables)
    with torch.inference_mode(False), torch.set_grad_enabled(tracked or kept > 0):
        tables = [(table if tracked else table.detach()).clone() for table in tables]
        probes = [torch.zeros_like(table, requires_grad=True) for table in tables[:kept]]
        whole, total = probed(probes)
        counts = torch.autograd.grad(whole, probes, create_graph=tracked) if kept else ()
    return total if tracked else total.detach(), list(counts)


class Mapped(torch.autograd.Function):
    """``search(*tensors)``, which has no gradient, on plain tensors whatever transforms are active.

    The tensors and the results all begin with the same axis, of rows.
    """

    @staticmethod
    def forward(search: Callable[..., tuple[Tensor, ...]], *tensors: Tensor) -> Any:
        return search(*tensors)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.mark_non_differentiable(*output)

    @staticmethod
    def vmap(info: Any, axes: Any, search: Any, *tensors: Tensor) -> Any:
        size = info.batch_size
        joined = [
            (x.expand(size, *x.shape) if axis is None else x.movedim(axis, 0)).flatten(0, 1)
            for x, axis in zip(tensors, axes[1:], strict=True)
        ]
        found = Mapped.apply(search, *joined)
        return tuple(x.unflatten(0, (size, -1)) for x in found), (0,) * len(found)
