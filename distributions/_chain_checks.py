"""What a chain's arguments and values must look like."""

import torch
from torch import Size, Tensor
from torch.distributions.constraints import Constraint


class Taggings(Constraint):
    """A tag from 0 to C - 1 at each real token, or -1 at all of them (a list's filler)."""

    is_discrete = True
    event_dim = 1

    def __init__(self, num_tags: int, real: Tensor) -> None:
        self.num_tags, self.real = num_tags, real

    def check(self, value: Tensor) -> Tensor:
        valid = (value >= 0) & (value < self.num_tags) & (value % 1 == 0)
        return (valid | ~self.real).all(-1) | ((value == -1) | ~self.real).all(-1)

    def require(self, value: Tensor) -> None:
        width = self.real.size(-1)
        if value.shape[-1:] != (width,):
            raise ValueError(f"value has shape {list(value.shape)}; pass tags [..., {width}].")
        if not (valid := self.check(value)).all():
            raise ValueError(
                f"value{_first(~valid)} is outside the support; "
                f"tags are whole numbers from 0 to {self.num_tags - 1}."
            )


def _first(wrong: Tensor) -> str:
    return str(wrong.nonzero()[0].tolist()) if wrong.dim() else ""


def check_shapes(
    emissions: Tensor,
    transitions: Tensor,
    lengths: Tensor | None,
    start: Tensor | None,
    end: Tensor | None,
) -> tuple[Size, Tensor]:
    """The batch shape and the lengths. Always run, since the kernels do not check bounds."""
    if emissions.dim() < 2 or 0 in emissions.shape[-2:]:
        raise ValueError(f"emissions has shape {list(emissions.shape)}; pass [..., N, C].")
    width, size = emissions.shape[-2:]
    steps = transitions.size(-3) if transitions.dim() > 2 else 1
    square = transitions.dim() >= 2 and set(transitions.shape[-2:]) <= {1, size}
    if not square or steps not in (1, width - 1):
        raise ValueError(
            f"transitions has shape {list(transitions.shape)}; pass [{size}, {size}], "
            f"[..., 1, {size}, {size}] for a matrix a row, or [..., {width - 1}, {size}, {size}]."
        )
    lengths = torch.as_tensor(width if lengths is None else lengths, device=emissions.device)
    if lengths.is_floating_point() or lengths.dtype == torch.bool:
        raise ValueError(f"lengths is {lengths.dtype}; pass each row's number of tokens.")
    if (wrong := (lengths < 1) | (lengths > width)).any():
        raise ValueError(
            f"lengths{_first(wrong)} is {int(lengths[wrong][0])}, but the scores cover 1 to "
            f"{width} tokens; pad the scores or correct the length."
        )
    shapes = {
        "emissions": emissions.shape[:-2],
        "transitions": transitions.shape[:-3],
        "lengths": lengths.shape,
    }
    for name, scores in ("start", start), ("end", end):
        if scores is not None:
            if scores.shape[-1:] != (size,):
                raise ValueError(f"{name} has shape {list(scores.shape)}; pass [..., {size}].")
            shapes[name] = scores.shape[:-1]
    try:
        return torch.broadcast_shapes(*shapes.values()), lengths.long()
    except RuntimeError:
        found = ", ".join(f"{name} {list(shape)}" for name, shape in shapes.items())
        raise ValueError(f"The batch axes do not broadcast: {found}.") from None


@torch.no_grad()
def check_scores(
    emissions: Tensor,
    transitions: Tensor,
    lengths: Tensor,
    start: Tensor | None,
    end: Tensor | None,
) -> None:
    """Refuse NaN and +inf, except in padding."""
    named = {"emissions": emissions, "transitions": transitions, "start": start, "end": end}
    for name, scores in named.items():
        if scores is None or not scores.numel() or scores.max() < torch.inf:
            continue
        wrong = ~(scores < torch.inf)
        real = torch.arange(emissions.size(-2), device=lengths.device) < lengths[..., None]
        if name == "emissions":
            wrong = wrong & real[..., None]
        elif name == "transitions":
            wrong = wrong & real[..., 1:, None, None]
        if wrong.any():
            raise ValueError(
                f"{name}{_first(wrong)} is NaN or +inf; scores are finite, or -inf to forbid."
            )
