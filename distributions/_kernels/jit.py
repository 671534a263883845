"""How kernels are compiled and cached."""

import logging
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numba
from numba.core import caching
from numba.core.runtime import rtsys

# Numba watches only the file that defines a cached function, not the files that it calls into.
_SOURCES = zlib.crc32(b"".join(p.read_bytes() for p in sorted(Path(__file__).parent.glob("*.py"))))
_log = logging.getLogger(__name__)


def _read_only(locator: type) -> Any:
    """Numba passes over a folder that it cannot write, though an image may have filled it."""
    unchecked = type(locator.__name__, (locator,), {"ensure_cache_path": lambda self: None})
    parts = type("Parts", (caching.CompileResultCacheImpl,), {"_locator_classes": [unchecked]})
    return type("Cache", (caching.FunctionCache,), {"_impl_class": parts})


@cache
def _announce(module: str, kept: bool) -> None:
    _log.warning(
        "pyro-nlp is compiling its kernels (%s), which takes 5 to 30 seconds. %s",
        module,
        "They will be cached; `pyro-nlp warm` compiles them all ahead."
        if kept
        else "To cache them, set NUMBA_CACHE_DIR to a folder that can be written.",
    )


@cache
def _lament(folder: str, cause: str) -> None:
    _log.warning("pyro-nlp cannot cache its kernels in %s: %s.", folder, cause)


class _Cache(caching.NullCache):
    """Numba's own cache, then a read-only one. It says so when neither has a kernel."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    @cached_property
    def writable(self) -> Any:
        try:
            return caching.FunctionCache(self.function)
        except RuntimeError:  # Numba found no writable folder.
            return caching.NullCache()

    @property
    def cache_path(self) -> Any:
        return self.writable.cache_path

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba's own method first imports all that a compiler needs, which takes most of a second.
        rtsys.initialize(target_context)
        if self.cache_path and (found := self.writable._load_overload(sig, target_context)):
            return found
        named = numba.config.CACHE_DIR  # type: ignore[attr-defined]
        locator = caching.UserProvidedCacheLocator if named else caching.InTreeCacheLocator
        with suppress(OSError):
            if found := _read_only(locator)(self.function)._load_overload(sig, target_context):
                return found
        _announce(self.function.__module__.rpartition(".")[2], bool(self.cache_path))
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        try:
            self.writable.save_overload(sig, cres)
        except OSError as error:  # The kernel is compiled, and serves this process all the same.
            _lament(self.cache_path, error.strerror)
            with suppress(OSError):  # Its index may name a file that an older kernel left.
                self.writable.flush()


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """An entry point: compiled at its first call, cached on disk, and run without the GIL."""
    function.__qualname__ += f"_{_SOURCES:08x}"
    compiled: Any = numba.njit(nogil=True, error_model="numpy", **options)(function)
    compiled._cache = _Cache(function)
    return compiled


def bare_kernel(function: Callable[..., Any]) -> Any:
    """An entry point that allocates nothing, and so need count no references to its arrays."""
    return kernel(function, _nrt=False)


def routine(function: Callable[..., Any], **options: Any) -> Any:
    """A part of a kernel. It may not allocate."""
    options.update(_nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)
    return numba.njit(error_model="numpy", **options)(function)


def inline(function: Callable[..., Any]) -> Any:
    return routine(function, forceinline=True)
