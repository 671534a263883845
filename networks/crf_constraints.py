"""The transitions that a ``CRFLayer``'s constraints forbid."""

from collections.abc import Mapping, Sequence, Set
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from ..data.schemes import allowed_moves
from ..distributions import Automaton

Names = Sequence[str] | Mapping[int, str] | Mapping[str, int]


def barred_moves(
    constraints: Names | Tensor | Automaton | None, scheme: str | None, size: int
) -> Tensor | None:
    if scheme is not None and isinstance(constraints, Tensor | Automaton | None):
        raise ValueError("scheme needs the tags' names, as constraints=[...].")
    if isinstance(constraints, Automaton) and constraints.num_symbols != size:
        raise ValueError(
            f"constraints reads {constraints.num_symbols} symbols; give it all {size}."
        )
    if isinstance(constraints, Automaton | None):
        return None
    if not isinstance(constraints, Tensor):
        return ~torch.tensor(allowed_moves(_in_order(constraints, size), scheme), device="cpu")
    if constraints.dtype != torch.bool or constraints.shape != (size + 1,) * 2:
        raise ValueError(
            f"constraints is {constraints.dtype} {list(constraints.shape)}; pass the tags' names, "
            f"or a boolean mask {[size + 1] * 2}."
        )
    if constraints.is_meta:
        raise ValueError("constraints is on the meta device; make it with device='cpu'.")
    return ~constraints


def _in_order(names: Any, size: int) -> list[str]:
    if isinstance(names, Set):
        raise ValueError("constraints is a set; pass a list, in the order of the tags' numbers.")
    pairs = names.items() if isinstance(names, Mapping) else enumerate(names)
    by_number: dict[Any, Any] = dict(
        (b, a) if isinstance(b, Integral) else (a, b) for a, b in pairs
    )
    if by_number.keys() != set(range(size)):
        raise ValueError(f"constraints has {len(names)} tags; name all {size}, numbered from 0.")
    return [by_number[number] for number in range(size)]
