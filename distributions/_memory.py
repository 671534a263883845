"""Refuses a request that cannot fit, before anything is allocated."""

import os
from functools import cache
from pathlib import Path

import torch

_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"
CPU = torch.device("cpu")


@cache
def capacity(device: torch.device) -> float:
    """All the memory of a device in bytes, or infinity if it is unknown."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    if device.type != "cpu" or not hasattr(os, "sysconf"):
        return float("inf")
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for name in _CONTAINER_LIMITS:
        try:
            limits.append(int(Path(name).read_text()))
        except (OSError, ValueError):  # No such file, or no limit.
            continue
    return min(limits)


def require(size: float, request: object, device: torch.device = CPU, advice: str = "") -> None:
    """Raise ``MemoryError`` if ``size`` bytes are more than the device has."""
    if size > capacity(device):
        raise MemoryError(
            f"{request} needs about {size / 1e9:,.1f} GB, and {device} has "
            f"{capacity(device) / 1e9:,.1f} GB; {advice or 'use smaller batches or inputs'}."
        )
