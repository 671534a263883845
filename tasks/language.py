"""Sentences as sequences of words, to be modelled without labels."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import pandas as pd

from ..data import InputError, Table, Vocabulary, tokenize
from ..data.files import split_lines
from ..data.options import Count
from ..data.tokenizer import normalize
from ..data.vocabulary import RESERVED, UNKNOWN
from .base import Example, Row
from .texts import TextModelling, TextOptions, Texts

_log = logging.getLogger(__name__)
_UNKNOWN = RESERVED[UNKNOWN]


@dataclass(frozen=True, kw_only=True)
class SentenceOptions(TextOptions):
    vocabulary_size: Count = 10_000  # keep this many of the commonest words
    # Rarer words than this are unknown: by default 2, or 1 if the text already marks its unknown
    # words as <unk> or has under 100 sentences.
    min_count: Count | None = None
    max_words: Count = 100  # the decoder models this many words of each text


class LanguageModelling(TextModelling):
    """An entry's ``predict`` gives the rows of predictions themselves."""

    name = "sentences"

    @classmethod
    def read(cls, config: Any, path: Path, size: int | None = None) -> Iterator[Table]:
        """In a folder, each line of each file is a text."""
        for table in super().read(config, path, size):
            if path.is_dir():
                files = zip(table.frame.file, map(split_lines, table.frame.text), strict=True)
                rows = [(file, line) for file, lines in files for line in lines if line.strip()]
                table = replace(table, frame=pd.DataFrame(rows, columns=["file", "text"]))
            yield table

    @classmethod
    def parse(cls, config: Any, table: Table, labels: bool) -> list[Example]:
        split = str.split if table.prepared else _tokens
        examples = [Example(split(text), text=text) for text in table.texts(config.text_column)]
        if long := [row for row, e in enumerate(examples) if len(e) > config.max_words]:
            _log.warning(
                "%s: this and %d other texts are longer than --max-words. The decoder models only "
                "the first %d words of each. Split them into sentences, or raise the limit.",
                *(table.where(long[0]), len(long) - 1, config.max_words),
            )
        return examples

    @classmethod
    def fit(cls, config: Any, examples: Sequence[Example]) -> Self:
        return cls(config, cls._schema(config, examples))

    @classmethod
    def _schema(cls, config: Any, examples: Sequence[Example]) -> dict[str, Any]:
        counts = Counter(normalize(token) for example in examples for token in example.tokens)
        marked = counts.pop(_UNKNOWN, 0)
        least = config.min_count or (1 if marked or len(examples) < 100 else 2)
        words = Vocabulary.fit(counts.elements(), config.vocabulary_size, least)
        if not words.counts:
            raise InputError(
                f"No word occurs {least} times. Check --text-column, or lower --min-count."
            )
        return {"words": words.counts}

    def collate(self, examples: Sequence[Example]) -> Any:
        return Texts(self.text(examples))

    def blank(self, count: int) -> Any:
        return self.collate([Example(())] * count)

    def spell(self, ids: Iterable[int]) -> str:
        return " ".join(self.words.symbols[i] for i in ids)

    def decode(self, output: Any, examples: Sequence[Example]) -> list[Row]:
        return list(output)


def _tokens(text: str) -> list[str]:
    first, *rest = text.split(_UNKNOWN)
    return tokenize(first) + [token for part in rest for token in (_UNKNOWN, *tokenize(part))]
