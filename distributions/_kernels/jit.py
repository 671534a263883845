"""How kernels are compiled and cached."""

import zlib
from collections.abc import Callable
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
