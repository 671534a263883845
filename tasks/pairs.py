"""Base classes for sequence-to-sequence tasks."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

from torch import Tensor
from typing_extensions import TypeVar

from ..data import InputError, Table, Text, Vocabulary, Words
from ..data.hashing import is_hash
from ..data.options import Count, PerCall
from ..data.pairs import aligned_parts, pair_parts
from ..data.tokenizer import gist, is_word, lowered, normalize
from ..data.vocabulary import END, FEWEST_TEXTS, RESERVED, UNKNOWN, ranked, rare_words
from ..networks.sequences import padded
from .base import B, ElisionOptions, Example, Examples, Row, Schema, keep_labels
from .task import Task

_MOST_WORDS = 30_000  # that the source's encoder has vectors for
_MOST_RECONSTRUCTED = 80  # words at the start of a source


@dataclass(frozen=True, kw_only=True)
class PairColumns(ElisionOptions):
    source_column: PerCall[str] = "source"  # the column that holds the input
    target_column: PerCall[str] = "target"  # the column that holds the output, if there is one


@dataclass(frozen=True, kw_only=True)
class PairOptions(PairColumns):
    labels: Count | None = None  # for experiments: hide all but this many targets


@dataclass(frozen=True, slots=True)
class Pair(Example):
    """A source labelled with its target's text. ``encode`` sets the last three fields."""

    place: str = "the example"  # its file and line
    source: Sequence[int] = ()  # decoder ids; unlike ``ids``, each unknown word has its own
    target: Sequence[int] | InputError = ()  # or why the model cannot write it
    own_words: Sequence[str] = ()  # the words behind ids beyond the vocabulary

    def written(self) -> Sequence[int]:
        if isinstance(self.target, InputError):
            raise self.target
        return self.target

    def __len__(self) -> int:
        """Batches hold pairs of like length, counting both sides."""
        return len(self.tokens) + (0 if isinstance(self.target, InputError) else len(self.target))


@dataclass(frozen=True)
class Pairs:
    text: Text  # each source and an end symbol, for an encoder
    copyable: Tensor  # [B, N]: what copying each of those tokens writes, or -1
    source: Tensor  # [B, source_length], as a decoder writes it
    target: Tensor | None  # [B, target_length], likewise
    examples: Sequence[Pair] = ()  # which name the ids beyond the vocabulary

    def __len__(self) -> int:
        return len(self.text)


C = TypeVar("C", bound=PairColumns, default=PairColumns)
P = TypeVar("P", bound=PairOptions, default=PairOptions)


class TextPairs(Task[C, B]):
    """Reads a source and a target from each row.

    ``words`` is the vocabulary of the source's encoder, and ``symbols`` that of every decoder. A
    rare word of the training sources is written only where the input at hand has it.
    """

    min_labels_for_dev, most_tokens, shows_words = 2000, 5000, False
    symbol_kind: ClassVar[type[Vocabulary]] = Vocabulary

    def __init__(self, config: C, schema: Schema) -> None:
        super().__init__(config, schema)
        self.symbols = self.symbol_kind(schema["symbols"])

    @classmethod
    def read(cls, config: C, path: Path, size: int | None = None) -> Iterator[Table]:
        return pair_parts(path, size, config.source_column)

    @classmethod
    def read_aligned(cls, sources: Path, targets: Path, size: int | None = None) -> Iterator[Table]:
        return aligned_parts(sources, targets, size)

    @classmethod
    def parse(cls, config: C, table: Table, labels: bool) -> list[Example]:
        # Text to label may come as it would for any other model.
        plain = not labels and table.find(config.source_column, "source") is None
        if plain and table.find("text") is not None:
            sources = table.texts("text")
        else:
            sources = table.texts(config.source_column, "source")
        targets = table.texts(config.target_column, "target") if labels else [""] * len(sources)
        return [
            Pair(config.tokenize(x), y.strip() or None, x.strip(), place=table.where(row))
            for row, (x, y) in enumerate(zip(sources, targets, strict=True))
        ]

    @classmethod
    def classes(cls, config: C, example: Example) -> Iterable[Hashable]:
        return ()

    def find_rare(self, examples: Examples) -> set[str]:
        """Finds rare source words, counting a source with several targets as one text."""
        sources, texts = [gist(e.tokens) for e in examples], dict[str, set[str]]()
        for source, e in zip(sources, examples, strict=True):
            texts.setdefault(source, set()).update(e.tokens, self.config.tokenize(e.label or ""))
        rare = rare_words(sorted(texts[source]) for source in sources)
        return rare & {normalize(token) for e in examples for token in e.tokens}

    def _hides(self, symbol: str) -> bool:
        return is_hash(symbol) or normalize(symbol) in self.rare

    def symbol(self, number: int) -> str:
        """The symbol with this id, or the unknown symbol if a saved run would hash it."""
        found = self.symbols.symbols[number]
        return RESERVED[UNKNOWN] if self._hides(found) else found

    def unnamed(self) -> list[int]:
        """The ids of the symbols that are shown as unknown."""
        return [i for i in range(len(self.symbols)) if self.symbol(i) == RESERVED[UNKNOWN]]

    def stored(self) -> Schema:
        return super().stored() | {"symbols": self.symbols.concealed(self._hides)}

    def disclosure(self) -> str:
        counts = self.symbols.counts.items()
        rare = sum(n < FEWEST_TEXTS and is_word(x) and not self._hides(x) for x, n in counts)
        return f"rare words of the targets ({rare:,}), which the model has to write" * bool(rare)


class PairTask(TextPairs[P, Pairs]):
    """An entry's ``predict`` gives sequences ``[B, target_length]`` and their log-probabilities.

    A sequence with no end symbol is truncated. So is one that a third tensor ``[B]`` marks.
    """

    def __init__(self, config: P, schema: Schema) -> None:
        super().__init__(config, schema)
        self.characters = Vocabulary(schema["characters"])
        self.source_length: int = schema["source_length"]
        self.target_length: int = schema["target_length"]
        self.rare_words: int = schema["rare_words"]

    @classmethod
    def hide_labels(cls, config: P, examples: list[Example]) -> list[Example]:
        return keep_labels(examples, config.labels, config.seed)

    @classmethod
    def screen(cls, config: P, example: Example) -> tuple[Example | None, str]:
        reason = f"only the source's first {_MOST_RECONSTRUCTED} tokens are reconstructed"
        return example, reason * (len(example.tokens) > _MOST_RECONSTRUCTED)

    @classmethod
    def _schema(
        cls,
        examples: Sequence[Example],
        sources: Sequence[Sequence[str]],
        targets: Sequence[Sequence[str]],
        size: int,
        required: Iterable[str] = (),
    ) -> dict[str, Any]:
        """``symbols`` holds the ``required`` ones and the ``size`` commonest repeated ones."""
        tokens = [token for example in examples for token in example.tokens]
        counts = cls.symbol_kind.merged(Counter(x for side in (*sources, *targets) for x in side))
        symbols = ranked(counts, size, min_count=2)
        symbols |= {symbol: counts[symbol] for symbol in required}
        return {
            "words": Words.fit(tokens, _MOST_WORDS, min_count=2).counts,
            "characters": Vocabulary.fit("".join(tokens), min_count=2).counts,
            "symbols": symbols,
            "rare_words": max(len(counts.keys() - symbols.keys()), 1),
            "source_length": min(2 * max(map(len, sources)), _MOST_RECONSTRUCTED),
            "target_length": 2 * max(map(len, targets)) + 1,
        }

    def _source_symbols(self, example: Example) -> list[str]:
        return [lowered(token) for token in example.tokens]

    def _target_symbols(self, example: Pair) -> list[str] | InputError:
        raise NotImplementedError

    def _copyable(self, example: Pair) -> list[int]:
        return [*example.source, END]

    def encode(self, examples: Iterable[Example]) -> list[Any]:
        return [self._encoded(example) for example in super().encode(examples)]

    def _encoded(self, example: Example) -> Pair:
        if not isinstance(example, Pair):
            example = Pair(example.tokens, example.label, example.text, ids=example.ids)
        own: dict[str, int] = {}

        def number(symbols: list[str]) -> list[int]:
            pairs = zip(symbols, self.symbols.encode(symbols), strict=True)
            size = len(self.symbols)
            return [own.setdefault(x, size + len(own)) if i == UNKNOWN else i for x, i in pairs]

        source = number(self._source_symbols(example))
        found = [] if example.label is None else self._target_symbols(example)
        target = found if isinstance(found, InputError) else number(found)
        return replace(example, source=source, target=target, own_words=list(own))

    def collate(self, examples: Sequence[Pair]) -> Pairs:
        def value(rows: Sequence[Sequence[int]], length: int) -> Tensor:
            text = Text.of(rows, len(self.symbols), self.config.device)
            return padded(text.ids, text.real, length)

        ended = [Example([*e.tokens, ""], ids=[*e.ids, END]) for e in examples]
        text, target = self.spelled(ended, self.characters), None
        if all(example.label is not None for example in examples):
            target = value([example.written() for example in examples], self.target_length)
        copyable = value([self._copyable(example) for example in examples], text.real.size(1))
        source = value([example.source for example in examples], self.source_length)
        return Pairs(text, copyable, source, target, examples)

    def spell_out(self, ids: Sequence[int], example: Pair | None = None) -> list[str]:
        own = {}
        if example is not None:
            own = dict(zip(example.source, self._source_symbols(example), strict=True))
            own |= enumerate(example.own_words, len(self.symbols))
        return [own.get(i) or self.symbol(i) for i in ids if i != END]

    def as_text(self, symbols: Sequence[str]) -> str:
        """A target as a pretrained language model reads it, whatever its source is."""
        return re.sub(r" (?=[.,;:!?%)])|(?<=[($]) ", "", " ".join(symbols))

    def decode(self, output: Sequence[Tensor], examples: Sequence[Pair]) -> list[Row]:
        sequences, log_probs, *marked = output
        cuts = (sequences != END).all(-1) | (marked[0] if marked else False)
        rows = zip(sequences.tolist(), log_probs.exp().tolist(), cuts.tolist(), strict=True)
        return [
            {
                "prediction": self._written(self.spell_out(ids, e), e),
                "confidence": 0.0 if cut else round(p, 6),
                "truncated": cut,
            }
            for (ids, p, cut), e in zip(rows, examples, strict=True)
        ]

    def _written(self, symbols: list[str], example: Pair) -> str:
        raise NotImplementedError
