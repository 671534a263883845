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

import numpy as np
import torch
from numpy import ndarray

from .._kernels.lanes import LANES

_Worker = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_IMPORTED_IN = os.getpid()
_TERMS_A_THREAD = 60_000  # Less work than this does not repay waking a thread.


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
    if count == 1:
        return [task(0)]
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


def split_rows(lengths: ndarray, terms: float) -> list[ndarray]:
    """Each thread's rows, longest first. A group of ``LANES`` rows costs about ``terms``."""
    order, groups = (-lengths).argsort(kind="stable"), -(-len(lengths) // LANES)
    threads = int(min(torch.get_num_threads(), groups, groups * terms / _TERMS_A_THREAD))
    if threads < 2:
        return [order]
    turns = np.arange(len(order)) // LANES % threads
    return [order[turns == index] for index in range(threads)]


def share_rows(task: Callable[[ndarray], Any], lengths: ndarray, terms: float) -> list[Any]:
    orders = split_rows(lengths, terms)
    return in_threads(lambda index: task(orders[index]), len(orders))
