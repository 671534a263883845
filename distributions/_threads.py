"""Runs tasks on the threads that torch is allowed.

After each of torch's parallel operations, its OpenMP workers spin for a while, and threads of our
own would fight them for the cores. So tasks go to those same workers where we can reach them.
OpenMP hangs in a forked child, as Numba's pools do, so child processes use Python's threads.
"""

import ctypes
import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any

import torch

_Worker = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_IMPORTED_IN = os.getpid()


@cache
def _openmp(process: int) -> Any:
    """Return ``GOMP_parallel`` from the OpenMP library that torch has loaded, or None."""
    if process != _IMPORTED_IN or multiprocessing.parent_process():
        return None
    try:
        parallel = ctypes.CDLL(torch._C.__file__).GOMP_parallel
    except (AttributeError, OSError):
        return None
    parallel.argtypes = _Worker, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint
    parallel.restype = None
    return parallel


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), "pyro-nlp")


def in_threads(task: Callable[[int], Any], count: int) -> list[Any]:
    """``task(0)``, ..., ``task(count - 1)``, at once. They should release the GIL."""
    results: list[Future[Any]] = [Future() for _ in range(count)]
    waiting = iter(range(count))

    def work(_: object = None) -> None:
        for index in waiting:
            try:
                results[index].set_result(task(index))
            except BaseException as error:  # A callback cannot raise, so the caller does.
                results[index].set_exception(error)

    # OpenMP rebuilds its team whenever the size changes, and each member must take the GIL once.
    parallel, team = _openmp(os.getpid()), torch.get_num_threads()
    if parallel and team <= 4 * count:
        parallel(_Worker(work), None, team, 0)
        if any(not result.done() for result in results):
            raise KeyboardInterrupt  # Nothing else can escape from `work`, and ctypes swallows it.
    else:
        for _ in range(count - 1):
            _pool(os.getpid()).submit(work)
        work()
    return [result.result() for result in results]
