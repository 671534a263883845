import os

import torch

CPU = torch.device("cpu")
_SETTING, _DEFAULT_GIGABYTES = "PYRO_NLP_MEMORY_GB", 16.0


def capacity(device: torch.device) -> float:
    """The bytes that one request may take: all of a GPU's, and elsewhere a stated limit."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    try:
        return 1e9 * float(os.environ.get(_SETTING) or _DEFAULT_GIGABYTES)
    except ValueError:
        raise ValueError(f"{_SETTING} is {os.environ[_SETTING]!r}; give a number.") from None


def require(size: float, request: object, device: torch.device = CPU, advice: str = "") -> None:
    if size > capacity(device):
        advice = advice or "use smaller batches or inputs"
        advice += f", or raise {_SETTING}" * (device.type != "cuda")
        raise MemoryError(
            f"{request} needs about {size / 1e9:,.1f} GB, and the limit on {device} is "
            f"{capacity(device) / 1e9:,.1f} GB; {advice}."
        )
