from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import pandas as pd
from typing_extensions import TypeVar

from ...data import InputError, Table, Words
from ...data.files import split_lines
from ...data.options import Count, Size
from ...data.tokenizer import Tokens
from ...data.vocabulary import RESERVED, UNKNOWN
from ..base import B, Example, Row, Schema
from ..texts import TextModelling, TextOptions, Texts

_UNKNOWN = RESERVED[UNKNOWN]


@dataclass(frozen=True, kw_only=True)
class SentenceOptions(TextOptions):
    vocabulary_size: Count = 10_000  # keep this many of the commonest words
    # Rarer words than this are unknown: by default 2, or 1 if the text already marks its unknown
    # words as <unk> or has under 100 sentences.
    min_count: Count | None = None
    max_words: Size = 100  # the decoder trains on this many words of a text, and stops past them


C = TypeVar("C", bound=SentenceOptions, default=SentenceOptions)


class SentenceTask(TextModelling[C, B]):
    """An entry's ``predict`` gives the rows of predictions themselves."""

    most_tokens = 10_000

    @classmethod
    def read(cls, config: C, path: Path, size: int | None = None) -> Iterator[Table]:
        """In a folder, each line of each file is a text."""
        for table in super().read(config, path, size):
            if path.is_dir() and table.fixed_columns:
                files = zip(table.frame.file, map(split_lines, table.frame.text), strict=True)
                rows = [(file, line) for file, lines in files for line in lines if line.strip()]
                table = replace(table, frame=pd.DataFrame(rows, columns=["file", "text"]))
            yield table

    @classmethod
    def parse(cls, config: C, table: Table, labels: bool) -> list[Example]:
        split = str.split if table.prepared else partial(_tokens, config)
        rows = table.tokenized(config.text_column, split=split)
        return [Example(tokens, text=text) for tokens, text in rows]

    @classmethod
    def screen(cls, config: C, example: Example) -> tuple[Example | None, str]:
        cut = f"the decoder trains on their first --max-words {config.max_words}"
        return example, cut if len(example) > config.max_words else ""

    @classmethod
    def fit(cls, config: C, examples: Sequence[Example]) -> Self:
        return cls(config, cls._schema(config, examples))

    @classmethod
    def _schema(cls, config: C, examples: Sequence[Example]) -> Schema:
        counts = Words.merged(Counter(token for example in examples for token in example.tokens))
        marked = counts.pop(_UNKNOWN, 0)
        least = config.min_count or (1 if marked or len(examples) < 100 else 2)
        words = Words.fit(counts.elements(), config.vocabulary_size, least)
        if not words.counts:
            raise InputError(
                f"No word occurs {least} times. Check --text-column, or lower --min-count."
            )
        return {"words": words.counts}

    def blank(self, count: int) -> B:
        return self.collate([Example(())] * count)

    def spell(self, ids: Iterable[int]) -> str:
        return " ".join(self.words.symbols[i] for i in ids)

    def decode(self, output: Iterable[Row], examples: Sequence[Example]) -> list[Row]:
        return list(output)


class LanguageModelling(SentenceTask[SentenceOptions, Texts]):
    name = "sentences"

    def collate(self, examples: Sequence[Example]) -> Texts:
        return Texts(self.text(examples))


def _tokens(config: SentenceOptions, text: str) -> list[str]:
    first, *rest = map(config.tokenize, text.split(_UNKNOWN))
    return Tokens([*first, *(token for part in rest for token in (_UNKNOWN, *part))], text)
