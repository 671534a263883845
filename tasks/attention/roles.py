from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import pandas as pd
import torch
from torch import Tensor

from ...data import InputError, Table, Text, schemes
from ...data.attention.propositions import proposition_parts, propositions_text
from ...data.dependencies import cycle
from ...data.formats.cells import as_list
from ...data.formats.conll import TREE_FIELDS, Column, as_universal
from ...data.formats.writing import Output
from ...data.options import PerCall
from .. import metrics
from ..base import Example, Row, Schema
from ..parsing.dependencies import Arcs, attachment_scores, read_arcs
from ..parsing.syntax import SyntaxOptions, SyntaxTask
from ..pictures import Arrows, Passage, Picture

Frames = dict[int, list[schemes.Span]]  # each predicate's arguments
_NO_ROLE = ("_", "-", "O", "V", "B-V", "I-V", "")


@dataclass(frozen=True, kw_only=True)
class RoleOptions(SyntaxOptions):
    # What the syntactic head learns: each word's head on its own, a whole tree, or nothing.
    syntax: Literal["heads", "tree", "none"] = "heads"
    given_parse: PerCall[bool] = False  # at prediction, attend along the file's heads
    given_predicates: PerCall[bool] = False  # at prediction, take the file's predicates


@dataclass(frozen=True, slots=True)
class Proposition(Example):
    """A sentence labelled with ``Frames``. ``arcs`` and ``predicates`` are gold or given."""

    upos: Sequence[str] = ()
    arcs: Arcs | None = None
    predicates: Sequence[int] | None = None


@dataclass(frozen=True)
class Propositions:
    text: Text
    tags: Tensor | None  # [B, N]: twice the part of speech, plus 1 for a predicate
    tree: Tensor | None  # heads, [B, N]
    relations: Tensor | None  # [B, N]
    roles: Tensor | None  # [B, P, N], for each predicate in order
    predicates: Tensor | None  # [B, N], true or false

    def __len__(self) -> int:
        return len(self.text)


class Labelled(NamedTuple):
    tags: Tensor
    tree: Tensor | None
    relations: Tensor | None
    predicates: Tensor
    roles: Tensor
    confidence: Tensor  # [B, P, N], in each role


class RoleLabelling(SyntaxTask[RoleOptions, Propositions]):
    """An entry's ``predict`` gives a ``Labelled``. Roles are BIO tags, even on head words."""

    name = corpus_task = "roles"

    def __init__(self, config: RoleOptions, schema: Schema) -> None:
        super().__init__(config, schema)
        self.upos: list[str] = schema["upos"]
        self.relations: list[str] = schema["relations"]
        self.roles: list[str] = schema["roles"]

    @classmethod
    def read(cls, config: RoleOptions, path: Path, size: int | None = None) -> Iterator[Table]:
        return proposition_parts(path, size)

    @classmethod
    def parse(cls, config: RoleOptions, table: Table, labels: bool) -> list[Example]:
        if config.given_parse and config.syntax == "none":
            raise InputError("A model with --syntax none reads no parse. Leave out --given-parse.")
        trees = (labels or config.given_parse) and table.find("heads") is not None
        cells = table.find("frames") if labels or config.given_predicates else None
        if labels and cells is None:
            raise InputError(f"{table.name} has no roles. Give CoNLL-U with them, or frames.")
        examples: list[Example] = []
        for row, (tokens, upos, arcs) in enumerate(read_arcs(table, trees, config.tokenize)):
            frames = _frames(cells and cells[row], len(tokens), table.where(row))
            needed = tokens and (frames is not None or not labels)
            for name, found in ("parse", arcs), ("predicates", frames):
                if needed and found is None and getattr(config, f"given_{name}"):
                    raise InputError(
                        f"{table.where(row)}: this sentence has no {name}. Fill that in, or leave "
                        f"out --given-{name}."
                    )
            predicates = None if frames is None and tokens else sorted(frames or ())
            label = frames if labels else None
            examples.append(Proposition(tokens, label, upos=upos, arcs=arcs, predicates=predicates))
        return examples

    @classmethod
    def screen(cls, config: RoleOptions, example: Proposition) -> tuple[Example | None, str]:
        if config.syntax != "none" and example.arcs is None:
            return None, "no heads, which all but --syntax none need"
        if config.syntax == "tree" and example.arcs and example.arcs.heads.count(0) > 1:
            return None, "more than one word is attached to the root"
        return super().screen(config, example)

    def identity(self, example: Proposition) -> tuple[object, ...]:
        return example.tokens, example.label, example.upos, example.arcs

    @classmethod
    def classes(cls, config: RoleOptions, example: Example) -> Iterable[Hashable]:
        return [span.label for arguments in example.label.values() for span in arguments]

    @classmethod
    def fit(cls, config: RoleOptions, examples: Sequence[Proposition]) -> Self:
        arguments = [span for e in examples for found in e.label.values() for span in found]
        if not arguments:
            raise InputError("No predicate has an argument. Give sentences with roles.")
        prefixes = "BI" if any(span.end > span.start + 1 for span in arguments) else "B"
        names = sorted({span.label for span in arguments})
        schema = {
            "upos": sorted({tag for e in examples for tag in e.upos}),
            "relations": sorted({x for e in examples if e.arcs for x in e.arcs.relations} or "_"),
            "roles": ["O", *(f"{prefix}-{name}" for name in names for prefix in prefixes)],
        }
        return cls(config, cls.vocabularies(examples) | schema)

    def allowed(self) -> Tensor:
        """Which role may follow which, ``[R, R]``. Role 0 is O, which also opens a sentence."""
        return torch.tensor(
            [[b[0] != "I" or a[1:] == b[1:] for b in self.roles] for a in self.roles]
        )

    def collate(self, examples: Sequence[Proposition]) -> Propositions:
        def padded(rows: Iterable[Sequence[int]]) -> Tensor:
            return Text.of(list(rows), 0, self.config.device).ids

        text = self.spelled(examples, self.characters)
        tree = predicates = None
        if all(e.arcs or not e.tokens for e in examples):
            tree = padded(e.arcs.heads if e.arcs else () for e in examples)
        if all(e.predicates is not None for e in examples):
            given = ((e, e.predicates or ()) for e in examples)
            predicates = padded([i in own for i in range(len(e))] for e, own in given).bool()
        if predicates is None or any(example.label is None for example in examples):
            return Propositions(text, None, tree, None, None, predicates)
        tags = 2 * padded(_numbers(self.upos, e.upos) for e in examples) + predicates
        relations = None
        if tree is not None and self.config.syntax != "none":
            names = (e.arcs.relations if e.arcs else () for e in examples)
            relations = padded(_numbers(self.relations, own) for own in names)
        roles = torch.zeros(
            len(examples), max(int(predicates.sum(1).max()), 1), tags.size(1)
        ).long()
        for row, example in enumerate(examples):
            for slot, word in enumerate(example.predicates or ()):
                own = schemes.write_tags(example.label[word], len(example), "bio")
                roles[row, slot, : len(own)] = torch.tensor(_numbers(self.roles, own))
        return Propositions(text, tags, tree, relations, roles.to(tags.device), predicates)

    def decode(self, output: Labelled, examples: Sequence[Example]) -> list[Row]:
        tags, tree, relations, predicates, roles, confidence = (
            None if part is None else part.tolist() for part in output
        )
        assert tags and predicates and roles and confidence
        rows = []
        for i, example in enumerate(examples):
            size, row = len(example), dict[str, Any](tokens=list(example.tokens))
            words = [word for word in range(size) if predicates[i][word]]
            row["prediction"] = [
                {"predicate": word, "roles": self._written(word, own[:size])}
                for word, own in zip(words, roles[i], strict=False)
            ]
            row["confidence"] = [
                [round(p, 6) for p in x[:size]] for x in confidence[i][: len(words)]
            ]
            row["predicted_upos"] = [self.upos[tag // 2] for tag in tags[i][:size]]
            if tree and relations:
                row["predicted_heads"] = tree[i][:size]
                row["predicted_relations"] = [self.relations[n] for n in relations[i][:size]]
            rows.append(row)
        return rows

    def _written(self, predicate: int, numbers: Sequence[int]) -> list[str]:
        """Formats roles as the training data did: on head words, or as BIO tags."""
        tags = [self.roles[number] for number in numbers]
        if not any(role[0] == "I" for role in self.roles):
            tags = [tag[2:] or "_" for tag in tags]
        if not numbers[predicate]:
            tags[predicate] = "V" if tags[predicate] == "_" else "B-V"
        return tags

    @staticmethod
    def picture(row: Row) -> list[Picture]:
        tokens, parts = row["tokens"], list[Picture]()
        if "predicted_heads" in row:
            heads, relations = row["predicted_heads"], row["predicted_relations"]
            parts.append(Arrows(tokens, heads, relations, [1.0] * len(tokens)))
        for frame, sure in zip(row["prediction"], row["confidence"], strict=True):
            roles = ((i, role) for i, role in enumerate(frame["roles"]) if role not in ("_", "O"))
            parts.append(Passage.of_tokens(tokens, ((i, i + 1, sure[i], x) for i, x in roles)))
        return parts or [Passage([row["text"]])]

    def measure(self, examples: Sequence[Proposition], rows: Sequence[Row]) -> dict[str, float]:
        pairs = list(zip(examples, rows, strict=True))
        guesses = [_frames(row["prediction"], len(e), "") or {} for e, row in pairs]
        sides = [example.label for example in examples], guesses
        figures = metrics.overlap(
            *({(i, p, s) for i, x in enumerate(side) for p in x for s in x[p]} for side in sides)
        )
        words = ({(i, p) for i, frames in enumerate(side) for p in frames} for side in sides)
        figures["predicate_f1"] = metrics.overlap(*words)["f1"]
        if self.config.syntax == "none":
            return figures
        trees = [row["predicted_heads"] for row in rows if row["tokens"]]
        valid = sum(heads.count(0) == 1 and not cycle(heads) for heads in trees)
        figures["valid_trees"] = metrics.share(valid, len(trees))
        parsed = [(e.arcs, Arcs(r["predicted_heads"], r["predicted_relations"])) for e, r in pairs]
        if parsed := [pair for pair in parsed if pair[0]]:
            figures |= attachment_scores(*zip(*parsed, strict=True))
        return figures

    def score(self, figures: dict[str, float]) -> float:
        return figures["f1"]

    def write(
        self, table: Table, predicted: pd.DataFrame, output: Output, confidence: bool
    ) -> None:
        if output.tabular:
            return super().write(table, predicted, output, confidence)
        fields: dict[int, Column] = {
            number: [list(map(str, items)) for items in predicted[f"predicted_{name}"]]
            for name, number in TREE_FIELDS.items()
            if name != "upos" and f"predicted_{name}" in predicted
        }
        notes = [
            [{"Confidence": ",".join(f"{x[i]:.4f}" for x in own) or "_"} for i in range(len(tags))]
            for own, tags in zip(predicted["confidence"], predicted["predicted_upos"], strict=True)
        ]
        frames = predicted["prediction"].tolist()
        universal = as_universal(table, self.config.tokenize)
        return output.text(
            propositions_text(universal, fields, frames, notes if confidence else None)
        )


def _numbers(known: list[str], names: Sequence[str]) -> list[int]:
    if unseen := set(names).difference(known):
        raise InputError(f"Training never saw {min(unseen)!r}. Leave its sentence out.")
    return [known.index(name) for name in names]


def _frames(cell: Any, size: int, where: str) -> Frames | None:
    """A role with no B- or I- before it covers one word. The predicate's own V is no role."""
    if cell is None:
        return None
    frames: Frames = {}
    try:
        if (listed := as_list(cell)) is None:
            raise ValueError
        for frame in listed:
            word, roles = frame["predicate"], frame["roles"]
            roles = roles.split() if isinstance(roles, str) else roles
            if len(roles) != size or word not in range(size) or word in frames:
                raise ValueError
            tags = (
                "O" if x in _NO_ROLE else x if x[:2] in ("B-", "I-") else f"B-{x}" for x in roles
            )
            frames[int(word)] = schemes.find_spans(list(tags))
    except (ValueError, LookupError, TypeError):
        raise InputError(
            f'{where}: write the frames as [{{"predicate": i, "roles": [...]}}], each with a word '
            f"of its own from 0 to {size - 1}, and with {size} roles."
        ) from None
    return frames
