from typing import Literal

import torch

from .compiled import COMPILED
from .fused import TRITON, require
from .reference import TORCH_STRUCT
from .tensors import TENSORS

Backend = Literal["auto", "compiled", "torch", "torch-struct", "triton"]
ENGINES = {"compiled": COMPILED, "torch": TENSORS, "torch-struct": TORCH_STRUCT, "triton": TRITON}


def chosen(backend: Backend, device: torch.device) -> Backend:
    if device.type == "mps":
        raise ValueError("The scores are on mps, which lacks float64. Move them to the CPU.")
    if backend == "auto":  # Not Triton, until it has been tested and timed on a GPU.
        return "compiled" if device.type == "cpu" else "torch"
    if backend not in ENGINES or (backend == "compiled" and device.type != "cpu"):
        raise ValueError(
            f"backend is {backend!r}; use 'auto', 'torch', 'torch-struct', 'triton' or, on the "
            "CPU, 'compiled'."
        )
    if backend == "triton":
        require(device)
    return backend
