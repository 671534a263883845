from collections.abc import Iterator
from contextlib import contextmanager

import torch


def reseed(seed: int, device: torch.device | str) -> None:
    """Seed the CPU and ``device`` only. ``torch.manual_seed`` would seed every GPU."""
    torch.default_generator.manual_seed(seed)
    if (device := torch.device(device)).type != "cpu":
        state = torch.Generator(device).manual_seed(seed).get_state()
        torch.get_device_module(device).set_rng_state(state, device)


@contextmanager
def seeded(seed: int, device: torch.device | str = "cpu") -> Iterator[None]:
    """Seed the random generators inside the block, and restore their state afterwards."""
    device = torch.device(device)
    others, kind = ([], "cuda") if device.type == "cpu" else ([device], device.type)
    with torch.random.fork_rng(others, device_type=kind):
        reseed(seed, device)
        yield
