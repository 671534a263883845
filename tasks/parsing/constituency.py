from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, islice
from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ...data import InputError, Table, Text
from ...data.formats.annotations import with_text
from ...data.formats.writing import Output
from ...data.parsing.brackets import (
    WRAPPERS,
    Bracket,
    Tree,
    escape,
    parse_tree,
    tree_parts,
    write_tree,
)
from ...data.parsing.charts import FOREST, ChainLabels, TreebankGrammar
from ...data.tokenizer import Tokens
from ...distributions.anchored import cell, span_ends
from .. import metrics
from ..base import Example, Row, Schema
from ..pictures import Bars, Picture
from ..running_text import Running, cuts_of, joined
from .syntax import ParserOptions, SyntaxTask

_PUNCTUATION = frozenset({",", ":", "``", "''", "."})  # the tags that EVALB's COLLINS.prm deletes


@dataclass(frozen=True, slots=True)
class Sentence(Example):
    def __len__(self) -> int:
        """A chart grows with the square of the length, so long sentences go in small batches."""
        return len(self.tokens) ** 2 // 4


@dataclass(frozen=True)
class Bracketed:
    text: Text
    tree: Tensor | None  # [B, M]: at each packed span, 1 + its number in the task's code, or 0
    tags: Tensor | None  # [B, N]

    def __len__(self) -> int:
        return len(self.text)


class Parsed(NamedTuple):
    tree: Tensor  # [B, M]
    tags: Tensor  # [B, N]
    confidence: Tensor  # [B, M]: the probability that a span has just these labels


class Constituency(SyntaxTask[ParserOptions, Bracketed]):
    """An entry's ``predict`` gives a ``Parsed``. The words alone are input, never their tags."""

    name = corpus_task = "constituency"
    coding: ClassVar[Any] = ChainLabels

    def __init__(self, config: ParserOptions, schema: Schema) -> None:
        super().__init__(config, schema)
        self.code = self.coding(schema)
        self.tags: list[str] = schema["tags"]

    @classmethod
    def read(cls, config: ParserOptions, path: Path, size: int | None = None) -> Iterator[Table]:
        return tree_parts(path, size)

    @classmethod
    def parse(cls, config: ParserOptions, table: Table, labels: bool) -> list[Example]:
        table, cells = with_text(table), table.find("tree")
        if cells is None and labels:
            raise InputError(f"{table.name} has no trees. Give brackets, or a column named tree.")
        plain = cells is None or any(table.find(name) is not None for name in ("tokens", "text"))
        sentences = table.sentences(config.tokenize) if plain else [[] for _ in table.frame.index]
        examples: list[Example] = []
        for row, tokens in enumerate(sentences):
            given = cells[row] if cells else None
            tree = None if given is None else parse_tree(str(given), table.where(row))
            words = tree.tokens if tree else [escape(token) for token in tokens]
            if tree is None and isinstance(tokens, Tokens):
                words, cuts = Tokens(words, tokens.text, tokens.offsets), cuts_of(config, tokens)
                examples.append(Running(words, text=tokens.text, cuts=cuts))
            else:
                examples.append(Sentence(words, tree if labels and words else None))
        return examples

    @classmethod
    def classes(cls, config: ParserOptions, example: Example) -> Iterable[Hashable]:
        return (label for _, _, label in example.label.brackets)

    @classmethod
    def fit(cls, config: ParserOptions, examples: Sequence[Example]) -> Self:
        trees = [example.label for example in examples]
        schema = cls.vocabularies(examples) | cls.coding.fit(trees)
        schema["tags"] = sorted({tag for tree in trees for tag in tree.tags})
        schema["wrapper"] = Counter(tree.wrapper for tree in trees).most_common(1)[0][0]
        return cls(config, schema)

    def collate(self, examples: Sequence[Example]) -> Bracketed:
        text, device = self.spelled(examples, self.characters), self.config.device
        if any(example.label is None for example in examples):
            return Bracketed(text, None, None)
        charts = np.zeros((len(examples), cell(0, text.real.size(1))), np.int64)
        numbers = {tag: number for number, tag in enumerate(self.tags)}
        try:
            tags = [[numbers[tag] for tag in example.label.tags] for example in examples]
            for row, example in enumerate(examples):
                for (start, end), number in self.code.encode(example.label).items():
                    charts[row, cell(start, end - 1)] = number + 1
        except KeyError as error:
            raise InputError(f"Training never saw {error}. Leave its tree out.") from None
        tree = torch.from_numpy(charts).to(device)
        return Bracketed(text, tree, Text.of(tags, len(self.tags), device).ids)

    def decode(self, output: Parsed, examples: Sequence[Example]) -> list[Row]:
        charts, tags, confidence = (part.cpu().numpy() for part in output)
        first, last = (ends.tolist() for ends in span_ends(tags.shape[1]))
        rows = []
        for row, example in enumerate(examples):
            tokens, found = list(example.tokens), []
            cells = np.flatnonzero(charts[row]) if tokens else ()
            for c in sorted(cells, key=lambda c: (first[c], -last[c])):
                sure = round(min(float(confidence[row, c]), 1.0), 6)
                labels = (x for x in self.code.chains[charts[row, c] - 1] if x != FOREST)
                found += [(first[c], last[c] + 1, label, sure) for label in labels]
            own = [self.tags[number] for number in tags[row, : len(tokens)]]
            tree = Tree(tokens, own, [span[:3] for span in found], self.schema["wrapper"])
            keys = "start", "end", "label", "confidence"
            rows.append(
                {
                    "tokens": tokens,
                    "prediction": write_tree(tree),
                    "confidence": round(fmean([span[3] for span in found] or [0.0]), 6),
                    "spans": [dict(zip(keys, span, strict=True)) for span in found],
                }
            )
        return rows

    def joined(self, example: Example, rows: Sequence[Row]) -> Row:
        """A row of raw text has a tree for each sentence, each on a line."""
        if not isinstance(example, Running):
            return rows[0]
        trees, sure = "\n".join(x["prediction"] for x in rows), fmean(x["confidence"] for x in rows)
        return joined(example, rows) | {"prediction": trees, "confidence": round(sure, 6)}

    @staticmethod
    def picture(row: Row) -> list[Picture]:
        spans = [(x["start"], x["end"], x["confidence"], x["label"]) for x in row["spans"]]
        return [Bars(row["tokens"], spans)]

    def measure(self, examples: Sequence[Example], rows: Sequence[Row]) -> dict[str, float]:
        predicted = [parse_tree(row["prediction"], "a prediction", as_written=True) for row in rows]
        return bracket_scores([example.label for example in examples], predicted)

    def score(self, figures: dict[str, float]) -> float:
        return figures["f1"]

    def write(
        self, table: Table, predicted: pd.DataFrame, output: Output, confidence: bool
    ) -> None:
        if output.tabular:
            return super().write(table, predicted, output, confidence)
        lines = predicted["prediction"].tolist()
        if confidence:
            lines = list(map(_with_confidence, lines, predicted["spans"]))
        return output.text("".join(f"{line}\n" for line in lines))


class GrammarParsing(Constituency):
    """Trees are the derivations of the training treebank's grammar."""

    coding = TreebankGrammar


def _with_confidence(text: str, spans: Sequence[dict[str, Any]]) -> str:
    """Each label gets its confidence as a function tag, which scorers strip."""
    labels, lines = (f"{span['label']}-{span['confidence']:.4f}" for span in spans), []
    for tree in (parse_tree(line, "a prediction", as_written=True) for line in text.split("\n")):
        lines.append(write_tree(tree, list(islice(labels, len(tree.brackets))).__getitem__))
    return "\n".join(lines)


def bracket_scores(gold: Sequence[Tree], predicted: Sequence[Tree]) -> dict[str, float]:
    """Labelled bracket F1 by EVALB's conventions. The gold tags say what is punctuation."""
    sides, exact, tags = (set[Hashable](), set[Hashable]()), 0, []
    for number, (true, guess) in enumerate(zip(gold, predicted, strict=True)):
        counted = [tag not in _PUNCTUATION for tag in true.tags]
        bags = [_counted(tree.brackets, [0, *accumulate(counted)]) for tree in (true, guess)]
        for side, bag in zip(sides, bags, strict=True):
            side.update((number, bracket, n) for bracket in bag for n in range(bag[bracket]))
        exact += bags[0] == bags[1]
        tags += [a == b for a, b, kept in zip(true.tags, guess.tags, counted, strict=True) if kept]
    return metrics.overlap(*sides) | {
        "exact_match": metrics.share(exact, len(gold)),
        "tag_accuracy": metrics.share(sum(tags), len(tags)),
    }


def _counted(brackets: Sequence[Bracket], places: Sequence[int]) -> Counter[Bracket]:
    return Counter(
        (places[start], places[end], "ADVP" if label == "PRT" else label)
        for start, end, label in brackets
        if places[start] < places[end] and label not in WRAPPERS
    )
