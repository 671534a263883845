"""What the tasks that parse sentences share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..data import InputError, Vocabulary
from ..data.options import Count, Options
from .base import Example, Task, keep_labels

_MOST_WORDS = 1000  # Parsing takes time in the cube of the length.


@dataclass(frozen=True, kw_only=True)
class SyntaxOptions(Options):
    max_length: Count = 100  # longer sentences are left out of training, never of evaluation
    labels: Count | None = None  # for experiments: hide all but this many trees


class SyntaxTask(Task):
    min_labels_for_dev = 200

    def __init__(self, config: Any, schema: dict[str, Any]) -> None:
        super().__init__(config, schema)
        self.characters = Vocabulary(schema["characters"])

    @staticmethod
    def check_length(tokens: Sequence[str], where: str) -> None:
        if len(tokens) > _MOST_WORDS:
            raise InputError(
                f"{where}: this sentence has {len(tokens):,} words, and the limit is "
                f"{_MOST_WORDS:,}. Split the text into sentences."
            )

    @classmethod
    def hide_labels(cls, config: Any, examples: list[Example]) -> list[Example]:
        return keep_labels(examples, config.labels, config.seed)

    @classmethod
    def screen(cls, config: Any, example: Example) -> tuple[Example | None, str]:
        if len(example.tokens) > config.max_length:
            return None, f"longer than --max-length {config.max_length}"
        return example, ""
