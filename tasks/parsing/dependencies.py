import logging
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, Self, cast

import pandas as pd
import torch
from torch import Tensor

from ...data import ConllTable, InputError, Table, Text, Vocabulary
from ...data.dependencies import cycle, lifted
from ...data.formats.annotations import with_text
from ...data.formats.conll import TREE_FIELDS, as_universal, sentence_parts, with_trees
from ...data.formats.writing import Output
from ...data.parsing.surface import Written, written
from ...data.tokenizer import Split, Tokens
from .. import metrics
from ..base import Example, Row, Schema
from ..pictures import Arrows, Picture
from ..running_text import Running, cuts_of, joined, placed
from .output import conllu_lines
from .reader import Cutter, WordTagger
from .syntax import ParserOptions, SyntaxTask

_TAGGED_AT_ONCE, _DRAWN = 200, 3  # rows, and sentences of a row in a report
_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class DependencyOptions(ParserOptions):
    ignore_upos: bool = False  # read the words alone, even if the file has parts of speech


class Arcs(NamedTuple):
    heads: Sequence[int]
    relations: Sequence[str]


@dataclass(frozen=True, slots=True)
class Sentence(Running):
    """A sentence labelled with ``Arcs``, or a row of raw text that may hold several sentences."""

    upos: Sequence[str] = ()  # "_" where it is not given
    guessed: bool = False  # whether those are predicted
    written: Sequence[Written] = ()  # in a treebank
    place: str = ""  # the row's location, if it is raw text for the `Cutter` to segment
    whole: bool = False  # whether it must stay one sentence
    joined: Sequence[tuple[int, int]] = ()  # in raw text, the runs of words that are one token

    def part(self, start: int, end: int) -> Self:
        return replace(Running.part(self, start, end), upos=self.upos[start:end], joined=())


@dataclass(frozen=True)
class Treebanked:
    text: Text
    upos: Tensor  # [B, N]; 0 where it is not given
    tree: Tensor | None  # heads, [B, N]
    relations: Tensor | None  # [B, N]

    def __len__(self) -> int:
        return len(self.text)


class Attached(NamedTuple):
    tree: Tensor  # [B, N]
    relations: Tensor  # [B, N]
    confidence: Tensor  # [B, N], in each word's head


class DependencyParsing(SyntaxTask[DependencyOptions, Treebanked]):
    """An entry's ``predict`` gives an ``Attached``. Training sees projective, one-rooted trees."""

    name = "dependencies"
    corpus_task = "treebank"

    def __init__(self, config: DependencyOptions, schema: Schema) -> None:
        super().__init__(config, schema)
        self.upos = Vocabulary(schema["upos"])
        self.relations: list[str] = schema["relations"]
        self.numbers = {relation: number for number, relation in enumerate(self.relations)}
        self.cutter = schema["cutter"] and Cutter(schema["cutter"])
        self.tagger = schema["tagger"] and WordTagger(schema["tagger"])

    @classmethod
    def read(
        cls, config: DependencyOptions, path: Path, size: int | None = None
    ) -> Iterator[Table]:
        return map(with_trees, sentence_parts(path, size))

    @classmethod
    def parse(cls, config: DependencyOptions, table: Table, labels: bool) -> list[Example]:
        if labels and table.find("heads") is None:
            raise InputError(f"{table.name} has no trees. Give CoNLL-U, or a column named heads.")
        table = with_text(table)
        universal = isinstance(table, ConllTable) and table.universal
        aligned = any(table.find(name) is not None for name in ("heads", "upos"))
        examples: list[Example] = []
        for row, (tokens, upos, arcs) in enumerate(read_arcs(table, labels, config.tokenize)):
            example = Sentence(tokens, arcs, upos=upos)
            if isinstance(tokens, Tokens) and not aligned:
                cuts = cuts_of(config, tokens)
                example = Sentence(tokens, text=tokens.text, cuts=cuts, place=table.where(row))
            elif universal and arcs:
                example = replace(example, written=written(cast(ConllTable, table), row))
            examples.append(example)
        return examples

    @classmethod
    def training_examples(
        cls, config: DependencyOptions, example: Example, notes: Counter[str]
    ) -> list[Example]:
        """Marks each sentence so that the ``Cutter`` may retokenise it but not split it."""
        return [replace(x, whole=True) for x in cast(Sentence, example).pieces()]

    @classmethod
    def screen(cls, config: DependencyOptions, example: Example) -> tuple[Example | None, str]:
        kept, reason = super().screen(config, example)
        if kept is None or example.label is None:
            return kept, reason
        heads, relations = example.label
        if heads.count(0) > 1:
            return None, "more than one word is attached to the root"
        if (projective := lifted(heads)) == heads:
            return example, ""
        return replace(example, label=Arcs(projective, relations)), "crossing arcs were lifted"

    def identity(self, example: Sentence) -> tuple[object, ...]:
        read = not self.config.ignore_upos
        return example.tokens, example.label, (example.upos or ["_"] * len(example)) if read else ()

    @classmethod
    def classes(cls, config: DependencyOptions, example: Example) -> Iterable[Hashable]:
        return example.label.relations

    @classmethod
    def fit(cls, config: DependencyOptions, examples: Sequence[Sentence]) -> Self:
        """Builds vocabularies from parsed sentences only, since other words would go untrained."""
        examples = [example for example in examples if example.label is not None]
        arcs = [arc for e in examples for arc in zip(*e.label, strict=True)]
        roots = {relation for head, relation in arcs if not head}
        inner = {relation for head, relation in arcs if head} or {"dep"}
        tags = () if config.ignore_upos else (tag for e in examples for tag in e.upos if tag != "_")
        schema = cls.vocabularies(examples) | {
            "upos": Vocabulary.fit(tags).counts,
            "cutter": Cutter.fit([e.written for e in examples if e.written], config.language),
            "tagger": WordTagger.fit([e.tokens for e in examples], [e.upos for e in examples]),
            "relations": sorted(roots | inner),
            "root_relations": sorted(roots),
            "inner_relations": sorted(inner),
        }
        return cls(config, schema)

    def stored(self) -> Schema:
        readers = {"cutter": self.cutter, "tagger": self.tagger}
        return super().stored() | {key: own and own.stored() for key, own in readers.items()}

    def allowed(self) -> Tensor:
        """A mask ``[2, L]`` of the relations allowed on root arcs and on other arcs."""
        kinds = self.schema["root_relations"], self.schema["inner_relations"]
        return torch.tensor([[name in kind for name in self.relations] for kind in kinds])

    def encode(self, examples: Iterable[Sentence]) -> list[Example]:
        examples = list(map(self._cut, examples))
        bare = [i for i, e in enumerate(examples) if e.tokens and set(e.upos) <= {"_"}]
        if bare and self.upos.counts and not self.tagger:
            _log.warning("%d rows have no UPOS, without which this parser is weaker.", len(bare))
        for start in range(0, len(bare) if self.tagger else 0, _TAGGED_AT_ONCE):
            rows = bare[start : start + _TAGGED_AT_ONCE]
            parts = [examples[i].tokens[a:b] for i in rows for a, b in examples[i].bounds()]
            tags = chain.from_iterable(self.tagger.tag(parts))
            for i in rows:
                own = list(islice(tags, len(examples[i])))
                examples[i] = replace(examples[i], upos=own, guessed=True)
        return super().encode(examples)

    def _cut(self, example: Sentence) -> Sentence:
        if not (example.place and self.cutter):
            return example
        split = self.config.split_sentences and not example.whole
        words, joined, cuts = self.cutter.cut(example.text, self.config.language, split)
        example = replace(example, tokens=words, joined=joined, cuts=cuts)
        self.refuse_long(example, example.place)
        return example

    def collate(self, examples: Sequence[Sentence]) -> Treebanked:
        def padded(rows: Iterable[Sequence[int]]) -> Tensor:
            return Text.of(list(rows), 0, self.config.device).ids

        text = self.spelled(examples, self.characters)
        upos = padded(self.upos.encode(e.upos or ["_"] * len(e.tokens)) for e in examples)
        if any(example.label is None for example in examples):
            return Treebanked(text, upos, None, None)
        if unseen := {name for e in examples for name in e.label.relations} - self.numbers.keys():
            raise InputError(f"Training never saw {min(unseen)!r}. Leave its sentence out.")
        relations = padded([self.numbers[name] for name in e.label.relations] for e in examples)
        return Treebanked(text, upos, padded(e.label.heads for e in examples), relations)

    def decode(self, output: Attached, examples: Sequence[Example]) -> list[Row]:
        heads, relations, confidence = (part.tolist() for part in output)
        return [
            {
                "tokens": list(example.tokens),
                "prediction": heads[row][: len(example)],
                "predicted_relations": [self.relations[n] for n in relations[row][: len(example)]],
                "confidence": [round(min(p, 1.0), 6) for p in confidence[row][: len(example)]],
            }
            for row, example in enumerate(examples)
        ]

    def joined(self, example: Sentence, rows: Sequence[Row]) -> Row:
        """In raw text, heads are counted through the whole row, and each sentence has a root."""
        row, bounds = joined(example, rows), example.bounds()
        if self.tagger:
            row["predicted_upos"] = list(example.upos) if example.guessed else None
        if example.place and isinstance(words := example.tokens, Tokens):
            starts = [start for start, end in bounds for _ in range(start, end)]
            row["prediction"] = [
                x and x + n for x, n in zip(row["prediction"], starts, strict=True)
            ]
            row["offsets"] = [list(ends) for ends in words.offsets]
            for name, runs in ("sentences", bounds if words else ()), ("multiword", example.joined):
                row[name] = [{"start": a, "end": b, **placed(words, a, b)} for a, b in runs]
        return row

    @staticmethod
    def picture(row: Row) -> list[Picture]:
        pictures: list[Picture] = []
        for found in row.get("sentences", [{"start": 0, "end": None}])[:_DRAWN]:
            own = slice(start := found["start"], found["end"])
            heads = [head and head - start for head in row["prediction"][own]]
            labels, sure = row["predicted_relations"][own], row["confidence"][own]
            pictures.append(Arrows(row["tokens"][own], heads, labels, sure))
        return pictures

    def measure(self, examples: Sequence[Example], rows: Sequence[Row]) -> dict[str, float]:
        predicted = [Arcs(row["prediction"], row["predicted_relations"]) for row in rows]
        return attachment_scores([example.label for example in examples], predicted)

    def score(self, figures: dict[str, float]) -> float:
        return figures["uas"] + figures["las"]

    def write(
        self, table: Table, predicted: pd.DataFrame, output: Output, confidence: bool
    ) -> None:
        if output.tabular:
            return super().write(table, predicted, output, confidence)
        if "multiword" in predicted:
            rows = enumerate(predicted.to_dict("records"), table.start + 1)
            lines = (x for number, row in rows for x in conllu_lines(number, row, confidence))
            return output.text("".join(f"{line}\n" for line in lines))
        heads = [list(map(str, heads)) for heads in predicted["prediction"]]
        relations = predicted["predicted_relations"].tolist()
        notes = [[{"Confidence": f"{p:.4f}"} for p in row] for row in predicted["confidence"]]
        fields = {TREE_FIELDS["heads"]: heads, TREE_FIELDS["relations"]: relations}
        universal = as_universal(table, self.config.tokenize)
        if self.tagger:
            pairs = zip(
                predicted["predicted_upos"], universal.column(TREE_FIELDS["upos"]), strict=True
            )
            fields[TREE_FIELDS["upos"]] = [guessed or given for guessed, given in pairs]
        return output.text(universal.filled(fields, notes if confidence else None))


def read_arcs(
    table: Table, trees: bool, split: Split
) -> Iterator[tuple[list[str], list[str], Arcs | None]]:
    """Each row's tokens and parts of speech, and if ``trees`` any tree that it has."""
    names = ["upos", *(["heads", "relations"] if trees else [])]
    columns = {name: table.find(name) for name in names}
    for row, tokens in enumerate(table.sentences(split)):
        given = {}
        for name, cells in columns.items():
            items = table.items(cells and cells[row], row)
            if name == "heads":
                items = " ".join(items).replace(",", " ").split()
            given[name] = items or ["_"] * len(tokens)
            if len(given[name]) != len(tokens):
                raise InputError(
                    f"{table.where(row)}: this sentence has {len(tokens)} tokens and "
                    f"{len(given[name])} {name}. Give one for each token."
                )
        heads = _heads(given["heads"], table, row) if trees else None
        yield tokens, given["upos"], Arcs(heads, given["relations"]) if heads else None


def _heads(given: Sequence[str], table: Table, row: int) -> list[int] | None:
    def where(word: int) -> str:
        return table.where_token(row, word) if isinstance(table, ConllTable) else table.where(row)

    if set(given) <= {"_"}:
        return None
    for word, head in enumerate(given):
        if not (head.isascii() and head.isdecimal() and len(head) < 6 and int(head) <= len(given)):
            raise InputError(
                f"{where(word)}: word {word + 1} has the head {head!r}. Give every word a head "
                f"from 0 to {len(given)}, or give none."
            )
    heads = list(map(int, given))
    if lost := cycle(heads):
        raise InputError(
            f"{where(lost - 1)}: the heads of word {lost} run in a circle. Lead them to head 0."
        )
    return heads


def attachment_scores(gold: Sequence[Arcs], predicted: Sequence[Arcs]) -> dict[str, float]:
    """As the Universal Dependencies scorer counts: every word, and relations without subtypes."""
    sides = gold, predicted
    arcs = [[(h, r.split(":")[0]) for x in side for h, r in zip(*x, strict=True)] for side in sides]
    heads = ([head for head, _ in side] for side in arcs)
    return {"uas": metrics.accuracy(*heads), "las": metrics.accuracy(*arcs)}
