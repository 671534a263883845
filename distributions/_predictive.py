"""A workaround for ``Predictive(parallel=True)``, which mistakes event axes for plates.

Samples ``[S, C, C]`` from MCMC or an autoguide reach the model without their plate axes, and would
otherwise be read as one matrix for each row of the batch.
"""

import copy
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pyro.poutine import runtime
from pyro.poutine.condition_messenger import ConditionMessenger
from pyro.poutine.trace_messenger import TraceMessenger
from torch import Size, Tensor
from torch.distributions import Distribution

PLATE = "_num_predictive_samples"


class _Flat(NamedTuple):
    name: str
    value: Tensor
    wanted: Size
    rank: int  # of its batch shape, as it came

    @property
    def missing(self) -> int:
        return len(self.wanted) - self.value.dim()

    def gave(self, tensor: Tensor) -> bool:
        """Return whether the tensor is these samples or, by its shape, is derived from them."""
        if tensor.shape != self.value.shape:
            return False
        sizes = [plate.size for plate in runtime.get_plates() if plate.name != PLATE]
        unlike = len(sizes) >= self.missing and len(tensor) not in sizes
        return unlike or tensor.is_set_to(self.value)


def _flat_samples() -> Iterator[_Flat]:
    stack: Any = runtime._PYRO_STACK
    conditions: Any = [x for x in stack if type(x) is ConditionMessenger]
    given = [name for handler in conditions for name in handler.data]
    traces: Any = [x.trace.nodes for x in stack if type(x) is TraceMessenger] if given else ()
    for site in (nodes[name] for nodes in traces for name in given if name in nodes):
        if any(plate.name == PLATE for plate in site["cond_indep_stack"]):
            value, wanted = site["value"], site["fn"].shape()
            if value.dim() < len(wanted) and value.shape[:1] == wanted[:1] and wanted[0] > 1:
                yield _Flat(site["name"], value, wanted, value.dim() - site["fn"].event_dim)


def aligned(scores: Tensor) -> Tensor:
    """Insert the missing plate axes if ``scores`` come from such samples."""
    for flat in _flat_samples() if runtime.am_i_wrapped() else ():
        if flat.gave(scores):
            return scores[:, *[None] * flat.missing]
    return scores


def aligned_distribution(dist: Distribution) -> Distribution:
    """Insert the missing plate axes if a parameter of ``dist`` comes from such samples."""
    for flat in _flat_samples() if runtime.am_i_wrapped() else ():
        if any(map(flat.gave, _tensors(dist))):
            return _widened(dist, flat.missing)
    return dist


def _tensors(dist: Distribution) -> Iterator[Tensor]:
    for part in vars(dist).values():
        if isinstance(part, Distribution):
            yield from _tensors(part)
        elif isinstance(part, Tensor):
            yield part


def _widened(dist: Distribution, count: int) -> Distribution:
    wider, shape = copy.copy(dist), dist.batch_shape
    wider._batch_shape = shape[:1] + (1,) * count + shape[1:]
    for name, part in vars(dist).items():
        if isinstance(part, Distribution):
            vars(wider)[name] = _widened(part, count)
        elif isinstance(part, Tensor) and part.shape[: len(shape)] == shape:
            vars(wider)[name] = part[:, *[None] * count]
    return wider


def refuse_flat_samples(*shapes: Sequence[int]) -> None:
    """Raise if one of the batch ``shapes`` may still have such samples on its row axis."""
    for flat in _flat_samples():
        whole = flat.rank + flat.missing
        if any(flat.rank <= len(x) < whole and x[-flat.rank] == flat.wanted[0] for x in shapes):
            raise ValueError(
                f"Predictive has put the samples of {flat.name!r} on an axis of rows. Reshape them "
                f"from {list(flat.value.shape)} to {list(flat.wanted)}, or pass parallel=False."
            )
