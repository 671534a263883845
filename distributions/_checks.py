import copy
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np
import torch
from pyro.ops.provenance import detach_provenance
from torch import Size, Tensor
from torch.distributions.constraints import Constraint

from ._predictive import aligned, refuse_flat_samples
from ._sites import refuse_moved_particles
from ._transforms import anywhere, beneath, in_torch_func

Check = tuple[Tensor, Callable[[], None]]  # true where all is well, and what raises if it is not
_Distribution = TypeVar("_Distribution", bound=torch.distributions.Distribution)


class Structures(Constraint):
    is_discrete = True

    def __init__(self, check: Callable[[Tensor], Tensor], event_dim: int) -> None:
        self._check, self.event_dim = check, event_dim

    def check(self, value: Tensor) -> Tensor:
        return self._check(value)


def first(wrong: Tensor) -> str:
    """Format the first true position as an index, such as "[2, 0]", for an error message."""
    wrong = beneath(wrong)
    return str(wrong.nonzero()[0].tolist()) if wrong.dim() else ""


def refuse_tracing() -> None:
    """Raise under ``torch.jit.trace``, which would record kernel results as constants."""
    if torch._C._is_tracing():
        raise NotImplementedError(
            "These distributions cannot be traced by torch.jit; use the ELBO without Jit in its "
            "name, or pass jit_compile=False."
        )


def as_scores(name: str, scores: Any, layout: str = "", rank: int = 0) -> Tensor:
    """``scores`` in float32 or wider, with at least ``rank`` axes, none of them empty."""
    if not isinstance(scores, Tensor):
        raise TypeError(f"{name} is a {type(scores).__name__}; pass a torch tensor.")
    refuse_tracing()
    scores = aligned(scores)
    if rank and (scores.dim() < rank or 0 in scores.shape[-rank:]):
        raise bad_shape(name, scores, layout)
    if scores.dtype in (torch.float32, torch.float64):
        return scores
    if scores.dtype == torch.bool or scores.is_complex():
        raise ValueError(f"{name} is {scores.dtype}; pass real scores, with -inf to forbid.")
    return scores.float()


def borders(scores: Tensor, start: Any, end: Any) -> dict[str, Tensor]:
    """The scores of the first label and the last, 0 by default."""
    size, found = scores.size(-1), {}
    for name, given in ("start", start), ("end", end):
        found[name] = scores.new_zeros(size) if given is None else as_scores(name, given)
        if found[name].shape[-1:] != (size,):
            raise bad_shape(name, found[name], f"[..., {size}]")
    return found


def bad_shape(name: str, tensor: Tensor, layout: str) -> ValueError:
    return ValueError(f"{name} has shape {list(tensor.shape)}; pass {layout}.")


def as_lengths(
    lengths: Any,
    width: int,
    device: torch.device,
    unit: str = "tokens",
    name: str = "lengths",
    least: int = 1,
    later: list[Check] | None = None,
) -> Tensor:
    """Return validated lengths. They are always checked, as the kernels do not check bounds.

    :param later: a list to which the check may be added, if it would have to wait for the device.
    """
    if lengths is None:
        return torch.full((), width, dtype=torch.long, device=device)
    if type(lengths) is not Tensor:
        lengths = detach_provenance(lengths)
        later = later if isinstance(lengths, Tensor) else None
        lengths = lengths if isinstance(lengths, Tensor) else torch.tensor(lengths, device="cpu")
    if lengths.is_floating_point() or lengths.dtype == torch.bool:
        raise ValueError(f"{name} is {lengths.dtype}; pass each row's number of {unit}.")
    lengths = lengths.long()

    def explain() -> None:
        given = beneath(lengths)
        if (wrong := (given < least) | (given > width)).any():
            raise ValueError(
                f"{name}{first(wrong)} is {int(given[wrong][0])}, but the scores cover {least} to "
                f"{width} {unit}; pad the scores or correct the length."
            )

    own = lengths.clamp(least, width)  # A copy, so that what was checked cannot change.
    if later is not None and lengths.device == device:
        later.append((own == lengths, explain))
    elif in_torch_func() or not torch.equal(own, lengths):
        explain()
    return own.to(device)


def insist(checks: Sequence[Check], wait: bool) -> None:
    """Run checks together, with one read from the device if we may ``wait`` for it.

    If not, the device asserts them by itself, as it does the bounds of torch's own indices.
    """
    if not checks:
        return
    flags = [beneath(fine).flatten() for fine, _ in checks]
    fine = (flags[0] if len(flags) == 1 else torch.cat(flags)).all()
    if not wait:
        with suppress(RuntimeError):  # On the CPU it raises at once, and we can then say why.
            torch._assert_async(fine, "A CRF got bad input; pass validate_args=True to see it.")
            return
    for _, explain in () if fine else checks:
        explain()


def broadcast(shapes: Mapping[str, Sequence[int]], advice: str = "") -> Size:
    if len(distinct := {tuple(shape) for shape in shapes.values() if shape}) < 2:
        return Size(distinct.pop() if distinct else ())
    try:
        return Size(np.broadcast_shapes(*distinct))
    except ValueError:
        refuse_flat_samples(*distinct)
        found = ", ".join(f"{name} {list(shape)}" for name, shape in shapes.items() if shape)
        raise ValueError(f"The batch axes do not broadcast: {found}.{advice}") from None


def expanded(distribution: _Distribution, batch_shape: Sequence[int]) -> _Distribution:
    """A copy with a wider batch shape, whose parameters stay as they are."""
    own, shape = distribution.batch_shape, Size(batch_shape)
    if broadcast({"the distribution": own, "batch_shape": shape}) != shape:
        raise ValueError(f"Cannot expand {list(own)} to {list(shape)}.")
    refuse_moved_particles(distribution, own)
    wider = copy.copy(distribution)
    wider._batch_shape = shape
    return wider


def check_mask(name: str, mask: Tensor, *shapes: Sequence[int]) -> None:
    if mask.dtype != torch.bool or all(mask.shape[-len(s) :] != tuple(s) for s in shapes):
        raise ValueError(
            f"{name} is {mask.dtype} {list(mask.shape)}; pass a boolean mask "
            f"[..., {', '.join(map(str, shapes[0]))}]."
        )


def _unexpanded(tensor: Tensor) -> Tensor:
    """A view in which each axis that was expanded has size 1 again."""
    if 0 not in (strides := tensor.stride()):
        return tensor
    return tensor[tuple(slice(None if stride else 1) for stride in strides)]


def is_clean(scores: Tensor) -> bool:
    """Whether a quick look rules out NaN and +inf."""
    if scores.is_cpu and scores.is_contiguous() and not in_torch_func():
        values = scores.detach().numpy()
        return not values.size or values.item(values.argmax()) < math.inf  # It stops at any NaN.
    return float(beneath(_unexpanded(scores.detach())).sum()) < torch.inf


def check_scores(
    name: str, scores: Tensor, real: Callable[[], Tensor], later: list[Check] | None = None
) -> None:
    """Refuse NaN and +inf, except in padding. The check is added to ``later``, if that is given."""

    def explain() -> None:
        own = _unexpanded(scores.detach())
        wrong = ~(own < torch.inf) & real()
        if anywhere(wrong := wrong.sum_to_size(own.shape) > 0):
            raise ValueError(
                f"{name}{first(wrong)} is NaN or +inf; scores are finite, or -inf to forbid."
            )

    if later is not None:
        later.append((_unexpanded(scores.detach()).sum() < torch.inf, explain))
    elif not is_clean(scores):
        explain()


def require_structure(totals: Tensor, noun: str, cure: str = "") -> None:
    """Refuse to decode a row whose total says that it allows nothing, or holds NaN."""
    totals = beneath(totals)
    if (valid := totals > -torch.inf).all():
        return
    row = f"Row {first(~valid)}" if totals.dim() else "The CRF"
    if totals[~valid][0].isnan():
        raise ValueError(f"{row} has a score of NaN or +inf; scores are finite, or -inf.")
    raise ValueError(f"{row} allows no {noun}; {cure}remove a -inf score or loosen the constraint.")
