from collections.abc import Hashable
from typing import Any, cast

from pyro import poutine
from torch import Tensor

from ..data import InputError
from ..data.vocabulary import END, RESERVED
from ..inference import TrainingOptions
from ..inference.traces import run
from ..networks import Decoder
from ..networks.autoregressive import SequenceDecoder
from ..networks.decoders import shuffled_ids
from ..tasks import Task
from ..tasks.cuts import truncations, warn_of_cuts
from ..tasks.texts import TextModelling
from .abilities import Rows
from .entry import System


def spell(task: Task, decoder: Decoder, values: Tensor) -> list[str]:
    return [" ".join(task.words.symbols[i] for i in decoder.ids(value)) for value in values]


def spell_bags(task: Task, counts: Tensor) -> list[str]:
    """The words of each row of ``counts [B, V]``, in a random order."""
    symbols = task.words.symbols[len(RESERVED) :]
    return [" ".join(symbols[i] for i in shuffled_ids(row)) for row in counts]


def written(
    task: Task,
    decoder: Decoder,
    values: Tensor,
    log_probs: Tensor | None = None,
    column: str = "text",
) -> Rows:
    """Decodes ``values [B, length]``. A row with no end symbol is truncated, with confidence 0."""
    columns: dict[str, list[Any]] = {column: spell(task, decoder, values)}
    if isinstance(decoder, SequenceDecoder):
        cut = values[:, -1] != END
        if log_probs is not None:
            columns["confidence"] = [round(p, 6) for p in (log_probs.exp() * ~cut).tolist()]
        columns["truncated"] = cut.tolist()
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def reported(rows: Rows) -> Rows:
    warn_of_cuts(truncations(rows), len(rows))
    return rows


def refuse_label(label: Hashable) -> None:
    if label is not None:
        raise InputError("This model has no classes. Leave --label out.")


def sample(
    system: System[TrainingOptions, TextModelling[Any]], count: int, label: Hashable
) -> Rows:
    """Samples texts from a model that has a ``decoder`` and a site named "words"."""
    refuse_label(label)
    _, task, model, _ = system
    words = run(poutine.uncondition(model), task.blank(count))["words"]["value"]
    return reported(written(task, cast(Decoder, model.decoder), words))
