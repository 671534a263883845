import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Literal, NamedTuple, Self

import pandas as pd
from torch import Tensor

from ...data import InputError, Table, Text, Vocabulary, Words
from ...data.attention.alignments import Links, read_links, word_numbers, written_links
from ...data.formats.writing import Output
from ...data.options import Count, PerCall
from ...data.tokenizer import JOINER, joined_tokens, space_unspaced, spelled_out
from ...data.vocabulary import END, RESERVED, UNKNOWN
from ..base import Example, Row, Schema
from ..pairs import PairColumns, TextPairs
from .lengths import covering

_MOST_TOKENS = 1000
_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class TranslationOptions(PairColumns):
    vocabulary_size: Count = 20_000  # the most words on each side
    min_count: Count = 2  # rarer words are unknown
    # Pairs with a side of more tokens are left out of training, never of evaluation. By default
    # 100, or as many as keep 95% of the pairs.
    max_length: Count | None = None
    # Make `predict` link the words of given pairs, by this distribution, and not translate.
    align: PerCall[Literal["guide", "prior", "posterior"] | None] = None

    def target_tokens(self, text: str | None) -> list[str]:
        return joined_tokens(text or "", self.tokenize)

    def longer_side(self, pair: Example) -> int:
        return max(len(pair.tokens), len(self.target_tokens(pair.label)))


@dataclass(frozen=True, slots=True)
class SentencePair(Example):
    target: str | None = None  # the target's text: the label, or a text to align
    links: Links | None = None  # the gold alignment, used only in evaluation
    target_ids: Sequence[int] = ()  # set by `encode`

    def __len__(self) -> int:
        return len(self.tokens) + len(self.target_ids)


@dataclass(frozen=True)
class Bitext:
    """A batch of pairs with end symbols. Attending to the source's end means unaligned."""

    text: Text
    target: Text | None
    limits: Tensor  # [B]: the most tokens that a translation of each may have

    def __len__(self) -> int:
        return len(self.text)


class Translated(NamedTuple):
    target: Text
    weights: Tensor  # [W, N]: each target word's attention
    log_probs: Tensor | None  # [B]; None if the targets were given
    truncated: Tensor | None = None  # [B], likewise: whether each has reached its limit


class Translation(TextPairs[TranslationOptions, Bitext]):
    """An entry's ``predict`` gives a ``Translated``, and its ``measure`` adds the perplexity.

    Its ``symbols`` keep their case and spacing.
    """

    name = corpus_task = "translation"

    def __init__(self, config: TranslationOptions, schema: Schema) -> None:
        super().__init__(config, schema)
        self.longest_target: int = schema["longest_target"]  # in training, in tokens
        self.length_ratio: float = schema["length_ratio"]  # of all targets to all sources

    @classmethod
    def adapted(cls, config: TranslationOptions, table: Table) -> TranslationOptions:
        if config.max_length:
            return config
        pairs = cls.scorable(cls.parse(config, table, True))
        return replace(config, max_length=covering(map(config.longer_side, pairs), 100))

    @classmethod
    def parse(cls, config: TranslationOptions, table: Table, labels: bool) -> list[Example]:
        pairs = super().parse(config, table, labels or config.align is not None)
        cells = labels and table.find("links") or [None] * len(pairs)
        examples: list[Example] = []
        for row, (pair, cell) in enumerate(zip(pairs, cells, strict=True)):
            target, where = pair.label, table.where(row)
            if config.longer_side(pair) > _MOST_TOKENS:
                raise InputError(
                    f"{where} has over {_MOST_TOKENS:,} tokens. Split it into sentences."
                )
            links = None if cell is None else read_links(str(cell), pair.text, target or "", where)
            given = target if labels else None if config.align is None else target or ""
            label = target if labels else None
            examples.append(SentencePair(pair.tokens, label, pair.text, target=given, links=links))
        return examples

    @staticmethod
    def has_targets(config: TranslationOptions, table: Table) -> bool:
        return bool(table.find(config.target_column, "target"))

    @classmethod
    def screen(cls, config: TranslationOptions, example: Example) -> tuple[Example | None, str]:
        if config.max_length and config.longer_side(example) > config.max_length:
            return None, f"longer than --max-length {config.max_length}"
        return example, ""

    @classmethod
    def fit(cls, config: TranslationOptions, examples: Sequence[Example]) -> Self:
        limits = config.vocabulary_size, config.min_count
        targets = [config.target_tokens(e.label) for e in examples]
        schema: Schema = {
            "words": Words.fit((token for e in examples for token in e.tokens), *limits).counts,
            "symbols": Vocabulary.fit(chain.from_iterable(targets), *limits).counts,
        }
        if not all(schema.values()):
            raise InputError(f"No word occurs {config.min_count} times. Lower --min-count.")
        ratio = sum(map(len, targets)) / sum(len(e.tokens) for e in examples)
        lengths = {"longest_target": max(map(len, targets)), "length_ratio": ratio}
        return cls(config, schema | lengths)

    def limit(self, example: Example) -> int:
        expected = math.ceil(max(self.length_ratio, 1) * (len(example.tokens) + 1))
        return 2 * min(max(self.longest_target, expected), _MOST_TOKENS) + 10

    def encode(self, examples: Iterable[SentencePair]) -> list[Example]:
        encoded: list[Any] = super().encode(examples)
        return [
            replace(e, target_ids=self.symbols.encode(self.config.target_tokens(e.target)))
            for e in encoded
        ]

    def collate(self, examples: Sequence[SentencePair]) -> Bitext:
        text = self.text([Example([*e.tokens, ""], ids=[*e.ids, END]) for e in examples])
        limits = text.lengths.new_tensor(list(map(self.limit, examples)))
        if any(example.target is None for example in examples):
            return Bitext(text, None, limits)
        return Bitext(text, self.ended([e.target_ids for e in examples]), limits)

    def unanswered(self, examples: Sequence[SentencePair]) -> list[Example]:
        return [replace(e, label=None, target=None, target_ids=()) for e in examples]

    def ended(self, targets: Iterable[Sequence[int]]) -> Text:
        return Text.of([[*ids, END] for ids in targets], len(self.symbols), self.config.device)

    def decode(self, output: Translated, examples: Sequence[SentencePair]) -> list[Row]:
        sizes, rows = output.target.lengths.tolist(), list[Row]()
        parts = (x.split(sizes) for x in (output.target.flat, output.weights))
        for row, (example, ids, weights) in enumerate(zip(examples, *parts, strict=True)):
            weights = weights[:-1, : len(example.tokens) + 1]
            cut = output.truncated is not None and bool(example.tokens and output.truncated[row])
            if output.log_probs is None:
                best = weights.max(-1).values
                links = self.links(example.text, example.target or "", weights)
                rows.append({"prediction": written_links(links)})
                confidence = float(best.mean()) if len(best) else 1.0
            else:
                tokens = self._written(example, ids[:-1].tolist(), weights)
                rows.append({"prediction": spelled_out(tokens)})
                confidence = 0.0 if cut else float(output.log_probs[row].exp())
            rows[-1] |= {"confidence": round(min(confidence, 1.0), 6), "truncated": cut}
        return rows

    def _written(self, example: Example, ids: Sequence[int], weights: Tensor) -> list[str]:
        """Spells out a translation, replacing each unknown word by its most attended token."""
        if not example.tokens:
            return []
        attended = (example.tokens[i] for i in weights[:, :-1].argmax(-1).tolist())
        forms = [start + token for token in example.tokens for start in ("", JOINER)]
        own = dict(zip(self.symbols.encode(forms), forms, strict=True)) | {UNKNOWN: ""}
        found = (own.get(i) or self.symbol(i) for i in ids)
        return [y if x == RESERVED[UNKNOWN] else x for x, y in zip(found, attended, strict=True)]

    def links(self, source: str, target: str, weights: Tensor) -> set[tuple[int, int]]:
        """Aligns space-separated words, by each target token's most probable source token."""
        across, down = (word_numbers(text, self.config.tokenize) for text in (source, target))
        chosen = zip(weights.argmax(-1).tolist(), down, strict=False)
        return {(across[i], j) for i, j in chosen if i < len(across)}

    def measure(self, examples: Sequence[Example], rows: Sequence[Row]) -> dict[str, float]:
        from sacrebleu.metrics import BLEU

        predicted = [space_unspaced(row["prediction"]) for row in rows]
        references = [space_unspaced(example.label) for example in examples]
        # Its default tokeniser leaves the punctuation of those scripts on the words beside it.
        unspaced = sum(x != e.label for x, e in zip(references, examples, strict=True))
        scorer = BLEU(force=True, tokenize="zh" if 2 * unspaced > len(examples) else "13a")
        found = scorer.corpus_score(predicted, [references])
        _log.info("sacrebleu %s", scorer.get_signature())
        return {"bleu": found.score / 100, "length_ratio": found.ratio}

    def score(self, figures: dict[str, float]) -> float:
        return -figures["perplexity"]

    def labelled(self, example: SentencePair, ids: Tensor, weights: Tensor) -> pd.DataFrame:
        """One pair's attention, with a row for each target token."""
        rows = self.config.target_tokens(example.target) or map(self.symbol, ids[:-1].tolist())
        index = [*(token.lstrip(JOINER) for token in rows), "</s>"]
        return pd.DataFrame(weights.cpu().numpy(), index, [*example.tokens, "</s>"])

    def write(
        self, table: Table, predicted: pd.DataFrame, output: Output, confidence: bool
    ) -> None:
        if output.tabular:
            return super().write(table, predicted, output, confidence)
        # Blank lines of the input stay blank, so that the two files remain aligned.
        from_lines = table.fixed_columns and table.lines is not None
        for row, text in enumerate(predicted["prediction"]):
            blanks = table.lines[row] - 1 - output.lines if from_lines and table.lines else 0
            output.text("\n" * blanks + f"{text}\n")
        return None
