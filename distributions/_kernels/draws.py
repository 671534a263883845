"""Random numbers that depend on a seed and a stream, not on which thread asks (SplitMix64)."""

from typing import Any

import numpy as np

from .jit import inline


@inline
def _mix(state: Any) -> Any:
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@inline
def start(seed: int, stream: int) -> Any:
    return _mix(np.uint64(seed) + _mix(np.uint64(stream)))


@inline
def uniform(state: Any) -> tuple[Any, float]:
    """The next state, and a number in [0, 1)."""
    state += np.uint64(0x9E3779B97F4A7C15)
    return state, (_mix(state) >> np.uint64(11)) * 2.0**-53
