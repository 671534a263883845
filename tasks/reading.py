"""The part of a task that reads files into examples."""

import logging
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Generic

from ..data import InputError, Table
from ..data.formats.reading import table_parts
from ..data.options import Options, as_flag
from ..data.tokenizer import is_spaced
from .base import C, Example, Examples, TokenOptions

_log = logging.getLogger(__name__)


class Reading(Generic[C]):
    """Reads tables as examples, and chooses those to train on. A new task writes ``parse``."""

    name: ClassVar[str]
    corpus_task: ClassVar[str]  # the registered corpora that it can read
    min_labels_for_dev: ClassVar[int]  # With fewer, a tenth would be too few to judge a model by.
    other_corpus_tasks: ClassVar[tuple[str, ...]] = ()  # corpora whose text it can read too
    needs_labels: ClassVar[bool] = True  # If not, every text is for training and for evaluation.
    most_tokens: ClassVar[int] = 1_000_000  # in a row
    takes_several: ClassVar[bool] = False  # whether it can `combine` files

    @classmethod
    def parse(cls, config: C, table: Table, labels: bool) -> list[Example]:
        """Returns an example for each row. Labels are read only if ``labels`` is true."""
        raise NotImplementedError

    @classmethod
    def read(cls, config: C, path: Path, size: int | None = None) -> Iterator[Table]:
        """Yields the file in tables of ``size`` rows, or as one table."""
        return table_parts(path, size, ["text", *_columns(config).values()])

    @classmethod
    def advice_on_columns(cls, config: C) -> str:
        return f"Check {' and '.join(map(as_flag, _columns(config))) or 'its columns'}."

    @classmethod
    def read_aligned(cls, sources: Path, targets: Path, size: int | None = None) -> Iterator[Table]:
        raise InputError(f"{sources} and {targets} are two files. For {cls.name}, give one.")

    @classmethod
    def combine(cls, tables: Sequence[Table]) -> Table:
        raise NotImplementedError

    @classmethod
    def adapted(cls, config: C, table: Table) -> C:
        """Returns the config, with any option that depends on the training data filled in."""
        if not isinstance(config, TokenOptions) or config.word_breaks:
            return config
        least = 0.4 if config.unspaced_breaks == "dictionary" else 0.2  # Clauses have spaces too.
        if spaced := is_spaced(table.some_texts(), least):
            _log.info("Words are cut at the spaces. --word-breaks characters would cut them up.")
        return replace(config, word_breaks="spaces" if spaced else config.unspaced_breaks)

    @classmethod
    def examples(cls, config: C, table: Table, labels: bool) -> list[Example]:
        """Calls ``parse``, and raises an error if a row is too long."""
        examples = cls.parse(config, table, labels)
        for row, example in enumerate(examples):
            if example.size > cls.most_tokens:
                cls.refuse_long(example, table.where(row))
        return examples

    @classmethod
    def refuse_long(cls, example: Example, place: str) -> None:
        if example.size > cls.most_tokens:
            raise InputError(
                f"{place} has {example.size:,} tokens, and the limit is {cls.most_tokens:,}. Split "
                "the text up."
            )

    @classmethod
    def training_examples(cls, config: C, example: Any, notes: Counter[str]) -> list[Example]:
        """Turns one row into training examples, and counts in ``notes`` what it changes."""
        return [example]

    @classmethod
    def to_learn(cls, config: C, table: Table, labels: bool, notes: Counter[str]) -> list[Example]:
        rows = cls.examples(config, table, labels)
        return [x for row in rows for x in cls.training_examples(config, row, notes)]

    @classmethod
    def to_learn_with(
        cls, config: C, table: Table, has_rules: bool, notes: Counter[str]
    ) -> list[Example]:
        """The examples of a training table, with their labels or their annotators' reports."""
        return cls.to_learn(config, table, True, notes)

    @classmethod
    def scorable(cls, examples: Iterable[Example]) -> list[Example]:
        """The labelled examples, or all of them if the task needs no labels."""
        return [e for e in examples if e.label is not None or not cls.needs_labels]

    @classmethod
    def have_labels(cls, config: C, table: Table) -> list[bool]:
        """Whether each row has a label, however it is written."""
        return [False] * len(table.frame)

    @classmethod
    def hide_labels(cls, config: C, examples: list[Example]) -> list[Example]:
        """Hides labels as options such as ``--labels`` ask, for few-label experiments."""
        return examples

    @classmethod
    def fewest_for_dev(cls, config: C) -> float:
        """How many labelled rows there must be for a tenth to be held out as dev data."""
        return cls.min_labels_for_dev

    @classmethod
    def screen(cls, config: C, example: Any) -> tuple[Example | None, str]:
        """Returns the example, a changed one or None, and the reason for any change."""
        return example, ""

    @classmethod
    def surplus(cls, config: C, unlabeled: Examples) -> dict[str, int]:
        """Counts the unlabelled examples that training drops as too many, by reason."""
        return {}

    @classmethod
    def classes(cls, config: C, example: Example) -> Iterable[Hashable]:
        """The classes that a labelled example shows, each of which training must see."""
        raise NotImplementedError


def _columns(config: Options) -> dict[str, str]:
    return {option: name for option, name in vars(config).items() if option.endswith("_column")}
