import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from .schedule import Group


def optimizer_of(group: Group, kind: Callable[..., Optimizer] | None = None) -> Optimizer:
    """Build a group's optimiser. A parameter's own ``learning_rate`` overrides the group's."""
    is_class = isinstance(getattr(kind, "func", kind), type)
    if kind is not None and (not is_class or "lr" in getattr(kind, "keywords", ())):
        return kind(group.parameters)
    by_rate: dict[float, list[nn.Parameter]] = {}
    for parameter in group.parameters:
        rate = getattr(parameter, "learning_rate", group.learning_rate)
        by_rate.setdefault(rate, []).append(parameter)
    parts = [{"params": parameters, "lr": rate} for rate, parameters in by_rate.items()]
    if kind is None:
        return torch.optim.Adam(parts, betas=(group.momentum, 0.999), fused=True)
    return kind(parts, lr=group.learning_rate)


def needs_closure(optimizer: Optimizer) -> bool:
    """Return whether the optimiser evaluates the loss itself, as L-BFGS does."""
    step: Any = type(optimizer).step
    closure = inspect.signature(step).parameters.get("closure")
    return closure is not None and closure.default is closure.empty


def clip(optimizers: list[Optimizer], most: float) -> torch.Tensor:
    """Clip the joint norm of all gradients to ``most``, and return the norm before clipping."""
    own = [p for o in optimizers for group in o.param_groups for p in group["params"]]
    dense = [x.coalesce().values() if x.is_sparse else x for p in own if (x := p.grad) is not None]
    norm = nn.utils.get_total_norm(dense, foreach=True)
    nn.utils.clip_grads_with_norm_(own, most, norm, foreach=True)
    return norm
