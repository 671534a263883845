"""Keeping the caller's torch and Pyro settings out of our work, and ours out of the caller's."""

import csv
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import pyro
import torch
from pyro.poutine.runtime import am_i_wrapped
from torch.distributions import Distribution

from ..data import InputError
from .pyro_modules import own_parameters

# Pyro's handlers, torch's generators and a module's mode belong to the whole process.
_turn = threading.RLock()
_OUT_OF_MEMORY = "can't allocate memory", "out of memory", "size calculation overflowed"


def _free_after_fork() -> None:
    """The thread whose turn it was does not exist in the child."""
    global _turn
    _turn = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_after_fork)


@contextmanager
def isolated() -> Iterator[None]:
    """Around every public call. Threads take turns, under torch's own defaults."""
    with _turn, ExitStack() as stack:
        stack.callback(csv.field_size_limit, csv.field_size_limit())
        stack.callback(Distribution.set_default_validate_args, Distribution._validate_args)
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(own_parameters())
        # Each of these slows every operation under it, so it is entered only where it is needed.
        for device in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            stack.enter_context(torch.autocast(device, enabled=False))
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        if am_i_wrapped():
            stack.enter_context(pyro.poutine.block())
        try:
            yield
        except (MemoryError, RuntimeError) as error:
            if isinstance(error, RuntimeError) and not any(x in str(error) for x in _OUT_OF_MEMORY):
                raise
            raise InputError(
                f"There is too little memory ({str(error).partition(chr(10))[0]}). Lower "
                "--batch-size or the model's sizes, or split up the longest texts."
            ) from None


def usable_device(name: str) -> torch.device:
    if str(name).partition(":")[0] == "mps":
        raise InputError(
            "The device mps has no float64, in which the CRFs and our figures are summed. Use "
            "--device cpu."
        )
    try:
        probe = torch.zeros(1, device=name)
        probe.item()
    except (RuntimeError, AssertionError, ImportError, TypeError, ValueError):
        raise InputError(f"torch cannot use the device {name!r} here. Try --device cpu.") from None
    return probe.device
