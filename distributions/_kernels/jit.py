"""How kernels are compiled, cached and spread over threads."""

import os
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from pathlib import Path
from typing import Any

import numba

# Numba watches only the file that defines a cached function, not the files that it calls into.
_SOURCES = zlib.crc32(b"".join(p.read_bytes() for p in sorted(Path(__file__).parent.glob("*.py"))))


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """An entry point: compiled at its first call, cached on disk, and run without the GIL."""
    function.__qualname__ += f"_{_SOURCES:08x}"
    options.update(nogil=True, error_model="numpy")
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # Numba found no writable folder for its cache.
        return numba.njit(**options)(function)


def bare_kernel(function: Callable[..., Any]) -> Any:
    """An entry point that allocates nothing, and so need count no references to its arrays."""
    return kernel(function, _nrt=False)


def routine(function: Callable[..., Any], **options: Any) -> Any:
    """A part of a kernel. It may not allocate."""
    options.update(_nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)
    return numba.njit(error_model="numpy", **options)(function)


def inline(function: Callable[..., Any]) -> Any:
    return routine(function, forceinline=True)


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), "pyro-nlp")


# Threads do not survive a fork. Numba's own pools would hang or abort the child.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def in_threads(task: Callable[[int], Any], threads: int) -> list[Any]:
    """``task(0)``, ..., ``task(threads - 1)``, at once."""
    if threads == 1:
        return [task(0)]
    others = [_pool().submit(task, index) for index in range(1, threads)]
    try:
        return [task(0), *(other.result() for other in others)]
    finally:
        wait(others)
