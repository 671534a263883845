from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Self

from ...data import Words
from ...data.options import Count
from ...data.tokenizer import capitalized, lowered, normalize
from ..base import Example, Row
from ..pairs import Pair, PairOptions, PairTask
from .rouge import rouge, words


@dataclass(frozen=True, kw_only=True)
class CompressionOptions(PairOptions):
    vocabulary_size: Count = 2500  # words with vectors of their own; any word can be copied


class Compression(PairTask[CompressionOptions]):
    name = corpus_task = "compression"
    symbol_kind = Words

    @classmethod
    def fit(cls, config: CompressionOptions, examples: Sequence[Example]) -> Self:
        sources = [example.tokens for example in examples]
        targets = [config.tokenize(e.label) for e in examples if e.label is not None]
        schema = cls._schema(examples, sources, targets, config.vocabulary_size)
        return cls(config, schema | {"words": schema["symbols"]})  # They share their vectors.

    def _target_symbols(self, example: Pair) -> list[str]:
        """A word of the source is spelled as it is there, so that it can be copied."""
        own = {normalize(word): word for word in self._source_symbols(example)}
        return [own.get(normalize(x), lowered(x)) for x in self.config.tokenize(example.label)]

    def _written(self, symbols: list[str], example: Pair) -> str:
        """Words of the source keep its case and spacing."""
        text = example.text or " ".join(example.tokens)
        spans = self.config.tokenize(text).offsets
        source = [normalize(text[start:end]) for start, end in spans]
        spaced = any(character.isspace() for character in text)
        written, cursor, last = "", -1, None
        for symbol in symbols:
            folded = normalize(symbol)
            places = [i for i, word in enumerate(source) if word == folded]
            place = next((i for i in places if i > cursor), places[0] if places else None)
            token, attached = symbol, not (spaced and symbol[0].isalnum())
            if place is not None:
                (start, end), cursor = spans[place], place
                token, touches = text[start:end], bool(text[start - 1 : start].strip())
                attached = touches and (attached or last == place - 1)
            last = place
            written += token if attached or not written else f" {token}"
        return capitalized(written, self.characters) if text[:1].isupper() else written

    def measure(self, examples: Sequence[Example], rows: Sequence[Row]) -> dict[str, float]:
        return rouge_scores(examples, rows)

    def score(self, figures: dict[str, float]) -> float:
        return figures["rouge_1"]


def rouge_scores(examples: Sequence[Example], rows: Sequence[Row]) -> dict[str, float]:
    pairs = list(zip(examples, (row["prediction"] for row in rows), strict=True))
    scores = [rouge(example.label, predicted) for example, predicted in pairs]
    total = max(sum(len(words(example.text)) for example in examples), 1)
    return {
        **{name: fmean(score[name] for score in scores) for name in scores[0]},
        "kept": sum(len(words(predicted)) for _, predicted in pairs) / total,
        "reference_kept": sum(len(words(example.label)) for example in examples) / total,
    }
