"""What a model declares. Commands, the reference and the common tests derive from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd
from torch import Tensor, nn

from ..inference import Schedule
from ..tasks import Example, Task

Examples = Sequence[Example]
Rows = list[dict[str, Any]]


class System(NamedTuple):
    """An entry, built for one corpus."""

    config: Any
    task: Any
    model: Any
    guide: Any


@dataclass(frozen=True)
class Entry:
    name: str
    paper: str
    task: type[Task]
    config: type  # a frozen dataclass that extends TrainingOptions and the task's options
    estimators: tuple[str, ...]
    build: Callable[[Any, Any], tuple[nn.Module, nn.Module]]  # config, task -> model, guide
    schedule: Callable[[System, Examples, Examples], Schedule]  # (un)labelled
    predict: Callable[[System, Any], Any]  # a batch -> what the task's `decode` takes
    uses_unlabeled: Callable[[Any], bool] = lambda config: False
    diagnose: Callable[[System, Any], dict[str, Tensor]] | None = None  # a batch -> [B] figures
    sample: Callable[[System, int, Any], Rows] | None = None  # count, label
    top_words: Callable[[System, int], dict[Any, list[str]]] | None = None
    chat: Callable[[System, Any, str, int], Any] | None = None  # with the system, a `Responder`
    # Figures in place of the task's. The flag asks for the costly ones too.
    measure: Callable[[System, Examples, bool], dict[str, float]] | None = None
    # From training and development examples, JSON that the run keeps. It holds "warnings".
    summarize: Callable[[System, Examples, Examples], dict[str, Any]] | None = None
    encode: Callable[[System, Any], Tensor] | None = None  # a batch -> codes [B, K]
    topics: Callable[[System, Examples, int, int], Rows] | None = None  # words, documents
    interpolate: Callable[[System, Examples, int], Rows] | None = None  # two texts, steps
    impute: Callable[[System, Example], str] | None = None
    # A prototype, and perhaps a text before and after an edit; how many.
    edit: Callable[[System, Examples, int], Rows] | None = None
    attention: Callable[[System, Example], dict[str, pd.DataFrame]] | None = None
