from typing import Any, Literal, Protocol

import torch
from torch import Tensor, nn

from ..data import InputError, Text
from ..inference import Baseline, ConstantBaseline, LearnedBaseline, LeaveOneOut, ScoreFunction
from ..networks import BagEncoder
from ..tasks import Task

BaselineName = Literal["leave-one-out", "input", "constant", "none"]


class ScoreOptions(Protocol):
    @property
    def baseline(self) -> str: ...
    @property
    def samples(self) -> int: ...


class _BaselineNetwork(nn.Module):
    def __init__(self, num_words: int) -> None:
        super().__init__()
        self.encoder = BagEncoder(torch.ones(num_words), 16)
        self.head = nn.Sequential(nn.Linear(18, 32), nn.ReLU(), nn.Linear(32, 1))

    def forward(self, text: Text) -> Tensor:
        lengths = text.lengths[:, None]
        return self.head(torch.cat([self.encoder.pool(text), lengths / 100, lengths.log1p()], -1))


def score_function(
    site: str, config: ScoreOptions, task: Task, own: Baseline | None = None, **common: Any
) -> ScoreFunction:
    """Builds the objective. ``own`` is used if ``--baseline`` is not a ``BaselineName``."""
    name, samples = config.baseline, config.samples
    baselines: dict[str, Baseline] = {}
    if name == "leave-one-out":
        if samples < 2:
            raise InputError("--baseline leave-one-out needs --samples 2 or more.")
        baselines[site] = LeaveOneOut()
    elif name == "input":
        baselines[site] = LearnedBaseline(_BaselineNetwork(len(task.words)), lambda b: b.text)
    elif name == "constant":
        baselines[site] = ConstantBaseline()
    elif name != "none" and own is not None:
        baselines[site] = own
    return ScoreFunction(baselines, samples, **common)
