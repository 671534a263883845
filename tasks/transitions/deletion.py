from collections.abc import Container, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ...data import Table, Text, Vocabulary
from ...data.tokenizer import Tokens, capitalized, is_word, normalize
from .. import metrics
from ..base import Example, Row, Schema
from ..language.compression import rouge_scores
from ..pairs import PairOptions, PairTask
from ..tagging.answers import Tagged
from ..tagging.tokens import Sentences
from ..task import Task


@dataclass(frozen=True, slots=True)
class Shortened(Example):
    kept: Sequence[int] = ()  # 1 for each token that the compression has


class Deletion(Task[PairOptions, Sentences]):
    """An entry's ``predict`` gives a ``Tagged``, in which tag 1 keeps a token."""

    name = "deletion"
    corpus_task = "compression"
    min_labels_for_dev, shows_words = 200, False
    tags = "drop", "keep"

    def __init__(self, config: PairOptions, schema: Schema) -> None:
        super().__init__(config, schema)
        self.characters = Vocabulary(schema["characters"])

    @classmethod
    def read(cls, config: PairOptions, path: Path, size: int | None = None) -> Iterator[Table]:
        return PairTask.read(config, path, size)

    @classmethod
    def read_aligned(cls, sources: Path, targets: Path, size: int | None = None) -> Iterator[Table]:
        return PairTask.read_aligned(sources, targets, size)

    @classmethod
    def parse(cls, config: PairOptions, table: Table, labels: bool) -> list[Example]:
        return [
            Shortened(
                e.tokens, e.label, e.text, kept=_kept(e.tokens, config.tokenize(e.label or ""))
            )
            for e in PairTask.examples(config, table, labels)
        ]

    @classmethod
    def hide_labels(cls, config: PairOptions, examples: list[Example]) -> list[Example]:
        return PairTask.hide_labels(config, examples)

    @classmethod
    def screen(cls, config: PairOptions, example: Shortened) -> tuple[Example | None, str]:
        kept = (token for token, keep in zip(example.tokens, example.kept, strict=True) if keep)
        if sum(map(is_word, kept)) < sum(map(is_word, config.tokenize(example.label))):
            return None, "the target has a word that deletion cannot give"
        return example, ""

    @classmethod
    def classes(cls, config: PairOptions, example: Example) -> Iterable[Hashable]:
        return ()

    @classmethod
    def fit(cls, config: PairOptions, examples: Sequence[Example]) -> Self:
        return cls(config, cls.vocabularies(examples))

    def collate(self, examples: Sequence[Shortened]) -> Sentences:
        text = self.spelled(examples, self.characters)
        if any(example.label is None for example in examples):
            return Sentences(text, None)
        return Sentences(text, Text.of([e.kept for e in examples], 2, self.config.device).ids)

    def decode(self, output: Tagged, examples: Sequence[Example]) -> list[Row]:
        rows = []
        for row, example in enumerate(examples):
            kept = output.best[row, : len(example)].tolist()
            confidence = round(min(output.probability(row, 0, len(example)), 1.0), 6)
            text = _written(self.config.tokenize(self.shown(example)), kept, self.characters)
            rows.append({"prediction": text, "confidence": confidence, "kept": kept})
        return rows

    def measure(self, examples: Sequence[Shortened], rows: Sequence[Row]) -> dict[str, float]:
        sides = [example.kept for example in examples], [row["kept"] for row in rows]
        kept = (
            {(n, i) for n, x in enumerate(side) for i, k in enumerate(x) if k} for side in sides
        )
        exact = metrics.accuracy(*([tuple(x) for x in side] for side in sides))
        return {**metrics.overlap(*kept), "exact_match": exact, **rouge_scores(examples, rows)}

    def score(self, figures: dict[str, float]) -> float:
        return figures["f1"]


def _kept(source: Sequence[str], target: Sequence[str]) -> list[int]:
    """Aligns target to source, maximising matched words, then symbols, then adjacency."""
    wanted: dict[str, list[int]] = {}
    for j, token in enumerate(target, 1):
        wanted.setdefault(normalize(token), []).append(j)
    # For each match in the target: the best score that ends in it, and the source's tokens used.
    best: dict[int, tuple[int, tuple[int, ...]]] = {0: (0, ())}
    latest: dict[int, tuple[int, tuple[int, ...]]] = {}  # the same, of the last source token alone
    for i, token in enumerate(source):
        gain, found = 10**8 if is_word(token) else 10**4, {}
        for j in wanted.get(normalize(token), ()):
            options = [option for end, option in best.items() if end < j]
            options += [(latest[j - 1][0] + 1, latest[j - 1][1])] if j - 1 in latest else []
            score, used = max(options, key=lambda option: option[0])
            found[j] = score + gain, (*used, i)
        best |= {j: option for j, option in found.items() if option[0] > best.get(j, (0,))[0]}
        latest = found
    used = max(best.values(), key=lambda option: option[0])[1]
    return [int(i in used) for i in range(len(source))]


def _written(tokens: Tokens, kept: Sequence[int], letters: Container[str]) -> str:
    """The kept tokens, with the source's own spacing."""
    text, written, last = tokens.text, "", 0
    for (start, end), keep in zip(tokens.offsets, kept, strict=False):
        if keep:
            touches = text[start - 1 : start].strip() and (
                last == start or not text[start].isalnum()
            )
            spaced = written and not touches and any(map(str.isspace, text))
            written, last = written + " " * bool(spaced) + text[start:end], end
    return capitalized(written, letters) if text[:1].isupper() else written
