from collections import Counter
from dataclasses import dataclass
from typing import Any

import pandas as pd
from typing_extensions import TypeVar

from ...data import Table, Vocabulary
from ...data.formats.annotations import making_way
from ...data.options import Count
from ..base import B, Example, Schema, TokenOptions, keep_labels
from ..running_text import RunningOptions
from ..task import Task


@dataclass(frozen=True, kw_only=True)
class SyntaxOptions(TokenOptions):
    max_length: Count = 100  # longer sentences are left out of training, never of evaluation
    labels: Count | None = None  # for experiments: hide all but this many trees


@dataclass(frozen=True, kw_only=True)
class ParserOptions(SyntaxOptions, RunningOptions):
    pass


C = TypeVar("C", bound=SyntaxOptions, default=SyntaxOptions)


class SyntaxTask(Task[C, B]):
    min_labels_for_dev, shows_words = 200, False
    most_tokens = 1000  # Parsing takes time in the cube of the length.

    def __init__(self, config: C, schema: Schema) -> None:
        super().__init__(config, schema)
        self.characters = Vocabulary(schema["characters"])

    @classmethod
    def hide_labels(cls, config: C, examples: list[Example]) -> list[Example]:
        return keep_labels(examples, config.labels, config.seed)

    @classmethod
    def training_examples(cls, config: C, example: Example, notes: Counter[str]) -> list[Example]:
        return [*example.pieces()]

    def beside(self, table: Table, answers: pd.DataFrame) -> pd.DataFrame:
        return super().beside(making_way(table, answers), answers)

    @classmethod
    def screen(cls, config: C, example: Any) -> tuple[Example | None, str]:
        if len(example.tokens) > config.max_length:
            return None, f"longer than --max-length {config.max_length}"
        return example, ""
