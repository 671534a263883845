"""SynJax under ``jax.jit``. A function's first call compiles it for the case's shapes.

Edges that are a product of a model's separate scores are built inside the compiled function.
"""

import importlib.util
import os
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from .contestants import QUANTITIES, Calls, Case

KINDS = "chain", "semi-Markov", "constituency", "projective", "non-projective"


@lru_cache(maxsize=1)
def _use_threads(count: int) -> None:
    """XLA sizes its pools by ``PJRT_NPROC`` as a backend starts, so a new count needs a restart."""
    from jax.extend.backend import clear_backends

    os.environ["PJRT_NPROC"] = str(count)
    clear_backends()


def _with_serial_lapack(call: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """XLA's threads call SciPy's LAPACK, which would bring a pool of its own to the same cores."""
    from threadpoolctl import ThreadpoolController

    importlib.import_module("scipy.linalg")  # A controller finds only the libraries now loaded.
    return ThreadpoolController().select(user_api="blas").wrap(limits=1)(call)


def _layout(kind: str, scores: Sequence[Tensor]) -> Sequence[Tensor]:
    """SynJax files a segment under its last token, and an arc under its head."""
    if kind == "semi-Markov":
        by_width = [table.roll(extra, 1) for extra, table in enumerate(scores[0].unbind(2))]
        return torch.stack(by_width, 2), scores[1]
    return [pad(scores[0], (0, 0, 1, 0)).mT] if kind.endswith("projective") else scores


def _distribution(kind: str, tables: Sequence[Any]) -> Any:
    import jax.numpy as jnp
    import synjax

    if kind == "constituency":
        return synjax.TreeCRF(*tables)
    if kind.endswith("projective"):
        return synjax.SpanningTreeCRF(
            *tables, directed=True, projective=kind == "projective", single_root_edge=True
        )
    position = jnp.arange(tables[0].shape[1])[:, None, None]
    if kind == "chain":
        emissions, transitions, start, end = tables
        moves = jnp.where(position == 0, start, transitions).at[-1].add(end)
        return synjax.LinearChainCRF(emissions[..., None, :] + moves)
    segments, transitions = tables
    first = position[:, None] == jnp.arange(segments.shape[2])[:, None, None]
    return synjax.SemiMarkovCRF(segments[..., None, :] + jnp.where(first, 0, transitions))


def available() -> bool:
    return importlib.util.find_spec("synjax") is not None


def has_gpu() -> bool:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # torch needs memory too.
    import jax

    return jax.default_backend() == "gpu"


def synjax(case: Case, scores: Sequence[Tensor]) -> Calls:
    """It runs on the scores' GPU if jax has one, and otherwise on the CPU."""
    if case.kind not in KINDS or not available():
        return {}
    import jax

    if on_gpu := scores[0].is_cuda and has_gpu():
        device = jax.devices("gpu")[scores[0].device.index]
    else:
        _use_threads(torch.get_num_threads())
        device = jax.devices("cpu")[0]
    arrays = [table.contiguous().numpy(force=True) for table in _layout(case.kind, scores)]
    inputs = jax.device_put(arrays, device)

    def total(tables: Sequence[Any]) -> tuple[Any, Any]:
        rows = _distribution(case.kind, tables).log_partition()
        return rows.sum(), rows

    with_gradient = jax.jit(jax.value_and_grad(total, has_aux=True))
    mode = jax.jit(lambda tables: _distribution(case.kind, tables).argmax())

    def log_partition() -> Tensor:
        (_, rows), _ = jax.block_until_ready(with_gradient(inputs))
        return torch.from_numpy(np.array(rows))

    if case.kind == "non-projective" and not on_gpu:
        log_partition = _with_serial_lapack(log_partition)
    return {QUANTITIES[0]: log_partition, "mode": lambda: mode(inputs).block_until_ready()}
