from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, Unpack

import pyro
from torch import Tensor

from ...data import InputError
from ...data.options import Size
from ...inference import FromPrior, Objective, PriorSamples, TrainingOptions
from ...inference.objectives import Common
from ...inference.schedule import in_batches
from ...inference.traces import Batch, Program, run
from ...tasks import Example
from ...tasks.classification.documents import ClassTask
from ..abilities import Figures
from ..entry import System

PAPER = "Kim et al. (2017), Structured Attention Networks"
ESTIMATORS = "marginals", "score"
_DRAWS = 16


@dataclass(frozen=True, kw_only=True)
class StructureOptions(TrainingOptions):
    attention: Literal["structured", "softmax", "sigmoid"] = "structured"  # the layer's kind
    latent: bool = False  # draw the structure at a sample site, in place of its marginals
    samples: Size = 4  # structures drawn for each example under --latent
    backend: Literal["auto", "compiled", "torch", "torch-struct"] = "auto"  # the CRF's back end

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.latent and (self.attention != "structured" or self.samples < 2):
            raise InputError("--latent needs --attention structured, and --samples 2 or more.")


def objective(config: StructureOptions, **common: Unpack[Common]) -> Objective:
    return PriorSamples(config.samples, **common) if config.latent else FromPrior(**common)


S = TypeVar("S", bound=System[StructureOptions, ClassTask[Any]])


def class_figures(predict: Callable[[S, Batch], object]) -> Figures[S]:
    """Classification metrics, plus accuracy averaged over sampled structures if latent."""

    def measure(system: S, examples: Sequence[Example], thorough: bool) -> dict[str, float]:
        config, task, model, _ = system
        ordered, rows, right = list[Example](), [], 0
        for numbers in in_batches(examples, 4 * config.batch_size):
            part = [examples[i] for i in numbers]
            batch = task.collate(part)
            ordered += part
            rows += task.decode(predict(system, batch), part)
            if thorough and config.latent:
                guesses = _mean_probabilities(model, batch).argmax(-1).tolist()
                pairs = zip(guesses, part, strict=True)
                right += sum(str(task.labels[guess]) == str(e.label) for guess, e in pairs)
        sampled = {"sampled_accuracy": right / len(examples)} if thorough and config.latent else {}
        return task.measure(ordered, rows) | sampled

    return Figures(measure)


def _mean_probabilities(model: Program, batch: Batch) -> Tensor:
    with pyro.plate("draws", _DRAWS, dim=-2):
        return run(model, batch)["label"]["fn"].probs.mean(0)
