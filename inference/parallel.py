"""Data-parallel training under ``torchrun``. With one process, these functions do nothing."""

import atexit
import os
import warnings
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

T = TypeVar("T")
_MOST_SHARED = 2**20  # the largest buffer, in elements, that is broadcast
_joined = False  # A program that makes the group itself has chosen its own devices too.


def join() -> None:
    """Join the other processes, if ``torchrun`` started several. NCCL starts at its first use."""
    global _joined
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized():
        has_gpus = torch.cuda.is_available() and dist.is_nccl_available()
        dist.init_process_group("cpu:gloo,cuda:nccl" if has_gpus else "gloo")
        atexit.register(dist.destroy_process_group)
        _joined = True


def take_device(device: str) -> None:
    """Make "cuda" refer to the GPU of this process's local rank."""
    if _joined and device == "cuda" and torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))


def size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if size() > 1 else 0


def share(items: Sequence[T]) -> Sequence[T]:
    return items[rank() :: size()]


def agreed(value: float) -> float:
    """Return rank 0's value in every process, so that all make the same decision."""
    return summed(value if rank() == 0 else 0.0)


def summed(value: float) -> float:
    return total(torch.tensor(float(value), dtype=torch.float64)).item() if size() > 1 else value


def total(tensor: Tensor) -> Tensor:
    if size() > 1:
        dist.all_reduce(tensor)
    return tensor


def from_first(compute: Callable[[], T]) -> T:
    """Run ``compute`` on rank 0, and broadcast its result or its ``ValueError``."""
    if size() == 1:
        return compute()
    box: list[T | ValueError | None] = [None]
    if rank() == 0:
        try:
            box[0] = compute()
        except ValueError as error:
            box[0] = error
    dist.broadcast_object_list(box)
    if isinstance(box[0], ValueError):
        raise box[0]
    return box[0]  # type: ignore[return-value]


class Synchronized:
    """Runs a loss under ``DistributedDataParallel``, which averages the gradients of ``parts``."""

    def __init__(self, *parts: nn.Module) -> None:
        holder = _Holder(parts)
        saved = holder.state_dict().keys()
        # Larger buffers are constants, or tables whose counts are summed where they are made.
        self.buffers = [
            x for name, x in holder.named_buffers() if name in saved and x.numel() <= _MOST_SHARED
        ]
        self.run: nn.Module = holder
        if size() > 1:
            with warnings.catch_warnings():  # Its successor is not in every supported torch.
                warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated")
                self.run = nn.parallel.DistributedDataParallel(
                    holder, broadcast_buffers=False, find_unused_parameters=True
                )

    def __call__(self, loss: Callable[[], Tensor]) -> Tensor:
        return self.run(loss)

    def share_buffers(self) -> None:
        """Broadcast rank 0's running statistics and counters."""
        for buffer in self.buffers if size() > 1 else ():
            dist.broadcast(buffer, 0)


class _Holder(nn.ModuleList):
    def forward(self, loss: Callable[[], Tensor]) -> Tensor:
        return loss()
