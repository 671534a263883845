"""Everything that training needs to continue, as tensors and JSON."""

import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import chain
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

Tensors = dict[str, Tensor]
_LAYOUT = "layout"


def weights_of(module: nn.Module) -> Tensors:
    """Return parameters and persistent buffers, uncopied. A shared tensor appears once."""
    saved = module.state_dict().keys()
    named = chain(module.named_parameters(), module.named_buffers())
    return {name: tensor.detach() for name, tensor in named if name in saved}


def copied(tensors: Mapping[str, Tensor]) -> Tensors:
    return {name: tensor.clone() for name, tensor in tensors.items()}


def shapes(tensors: Mapping[str, Tensor]) -> set[tuple[str, torch.Size]]:
    return {(name, tensor.shape) for name, tensor in tensors.items()}


def assign(targets: Mapping[str, Tensor], sources: Mapping[str, Tensor]) -> None:
    if different := shapes(targets) ^ shapes(sources):
        raise ValueError(f"the tensor {min(different)[0]!r} does not fit the model")
    for name, target in targets.items():
        target.copy_(sources[name])


def to_bytes(tensors: Mapping[str, Tensor]) -> bytes:
    plain = {name: x.cpu().contiguous() for name, x in tensors.items()}
    return safetensors.torch.save(plain, {"crc32": checksum(plain)})


def from_bytes(content: bytes) -> Tensors:
    tensors = safetensors.torch.load(content)
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    if header.get("__metadata__", {}).get("crc32") != checksum(tensors):
        raise ValueError("its checksum is wrong or missing")
    return tensors


def checksum(tensors: Mapping[str, Tensor]) -> str:
    total = 0
    for name in sorted(tensors):
        total = zlib.crc32(tensors[name].cpu().flatten().view(torch.uint8).numpy().data, total)
    return str(total)


@dataclass
class Progress:
    phase: int = 0
    step: int = 0  # within the phase
    extra_updates: int = 0  # made by the phase's strategy in addition to its steps
    seconds: float = 0.0
    losses: float = 0.0  # summed since the last row of `history`
    scored_step: int = 0  # the step of that row
    best_score: float | None = None
    best_step: int = 0
    history: list[dict[str, Any]] = field(default_factory=list)


@dataclass
class Checkpoint:
    progress: Progress
    sections: dict[str, Tensors]

    def fits(
        self,
        phases: Sequence[str],
        state: Mapping[str, Tensors],
        optimizers: Mapping[str, torch.optim.Optimizer],
    ) -> bool:
        """Return whether this checkpoint matches a schedule's phases, state and optimisers."""
        passed = list(dict.fromkeys(row["phase"] for row in self.progress.history))
        names = phases[: self.progress.phase + 1]
        return (
            len(names) > self.progress.phase
            and passed == [name for name in dict.fromkeys(names) if name in passed]
            and all(shapes(x) == shapes(self.sections.get(key, {})) for key, x in state.items())
            and all(
                _fits_optimizer(optimizers.get(name.removeprefix("adam-")), moments)
                for name, moments in self.sections.items()
                if name.startswith("adam-")
            )
        )

    def to_bytes(self) -> bytes:
        flat = {f"{s}/{name}": x for s, part in self.sections.items() for name, x in part.items()}
        return to_bytes({**flat, "progress": _as_tensor(asdict(self.progress))})

    @classmethod
    def from_bytes(cls, content: bytes) -> "Checkpoint":
        flat = from_bytes(content)
        progress = Progress(**json.loads(flat.pop("progress").numpy().tobytes()))
        sections: dict[str, Tensors] = {}
        for key, tensor in flat.items():
            section, name = key.split("/", 1)
            sections.setdefault(section, {})[name] = tensor
        return cls(progress, sections)


def optimizer_state(optimizer: torch.optim.Optimizer) -> Tensors:
    """Flatten an optimiser's state into tensors. L-BFGS's lists and numbers are stored as JSON."""
    found: Tensors = {}

    def described(part: Any, name: str) -> Any:
        if isinstance(part, Tensor):
            found[name] = part.to_dense() if part.is_sparse else part
            return {"tensor": name}
        if isinstance(part, list):
            return [described(x, f"{name}.{number}") for number, x in enumerate(part)]
        return part

    state = optimizer.state_dict()["state"]
    each = {f"{i}.{key}": x for i, slots in state.items() for key, x in slots.items()}
    layout = {name: described(part, name) for name, part in each.items()}
    if all(isinstance(part, Tensor) for part in each.values()):
        return found
    return copied(found) | {_LAYOUT: _as_tensor(layout)}


def _as_tensor(content: Any) -> Tensor:
    return torch.frombuffer(bytearray(json.dumps(content).encode()), dtype=torch.uint8)


def _fits_optimizer(optimizer: torch.optim.Optimizer | None, tensors: Tensors) -> bool:
    own = [p for group in optimizer.param_groups for p in group["params"]] if optimizer else []
    moments = {name: x for name, x in tensors.items() if name.endswith(".exp_avg")}
    return shapes(moments) <= shapes({f"{i}.exp_avg": p for i, p in enumerate(own)})


def restore_optimizer(optimizer: torch.optim.Optimizer, tensors: Tensors) -> None:
    def built(part: Any) -> Any:
        if isinstance(part, list):
            return list(map(built, part))
        return tensors[part["tensor"]].clone() if isinstance(part, dict) else part

    layout = {name: {"tensor": name} for name in tensors}
    if _LAYOUT in tensors:
        layout = json.loads(tensors[_LAYOUT].numpy().tobytes())
    state: dict[int, dict[str, Any]] = {}
    for name, part in layout.items():
        index, key = name.split(".")
        state.setdefault(int(index), {})[key] = built(part)
    optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
