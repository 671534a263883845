import hashlib
from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from torch import Tensor

from ...data import InputError, Table, Vocabulary, Words
from ...data.formats.vectors import read_vectors
from ...data.hashing import hashed
from ...data.linking.mentions import Candidate, Mention, read_mentions
from ...data.options import Count, OnResume, PerCall
from ...data.tokenizer import Split, is_content, locate, normalize
from .. import metrics
from ..base import ElisionOptions, Example, Row, Schema
from ..pictures import Answer, Grid, Picture
from ..task import Task
from .batches import SIDE, Linkable, Prepared, collate, in_groups, word_hash

_ENTITY_PREFIX = "ENTITY/"  # as Wikipedia2Vec marks entities among words
_TITLE_WORDS = 8
_FEWEST, _MOST = 30, 1000  # candidates that are considered by default
_NEGLIGIBLE = 0.01  # of a mention's prior


@dataclass(frozen=True, kw_only=True)
class LinkingOptions(ElisionOptions):
    # A word2vec or GloVe text file. By default, vectors are built from the entities' titles.
    entity_vectors: OnResume[str | None] = None
    # Candidates to consider per mention, by prior. By default 30 to 1,000, covering 99% of it.
    max_candidates: PerCall[Count | None] = None
    max_mentions: Count = 64  # mentions linked jointly; a longer document is split evenly


@dataclass(frozen=True, slots=True)
class Document(Example):
    """Its ``tokens`` are its mentions' texts. Its ``label`` has an entity or None for each."""

    mentions: Sequence[Mention] = ()
    prepared: Sequence[Prepared] = field(default=(), repr=False)  # set by `encode`


class Linked(NamedTuple):
    probabilities: Tensor  # [B, N, C]
    kept: Tensor  # [B, N, C]: the candidates that pruning left


class Linking(Task[LinkingOptions, Linkable]):
    """An entry's ``predict`` gives a ``Linked``."""

    name = corpus_task = "linking"
    made_up_row = {"mentions": [{"text": "a", "candidates": ["a", "b"]}]}
    min_labels_for_dev, from_files, shows_words = 100, ("entities",), False

    def __init__(self, config: LinkingOptions, schema: Schema) -> None:
        super().__init__(config, schema)
        self.entities = Vocabulary(dict.fromkeys(schema["entities"], 1))  # those with vectors
        self.vectors: np.ndarray | None = None  # Only `fit` reads them; a saved run has its own.
        # By their ids, the words whose fixed vector is not that of their normalised form.
        self._hashes: dict[int, int] = dict(schema["word_hashes"])

    @classmethod
    def parse(cls, config: LinkingOptions, table: Table, labels: bool) -> list[Example]:
        if (cells := table.find("mentions")) is None:
            raise InputError(f'{table.name} has no "mentions". Give JSON Lines with that field.')
        texts, examples = table.find("text") or [None] * len(cells), list[Example]()
        for row, (cell, text) in enumerate(zip(cells, texts, strict=True)):
            if (listed := table.listed(cell, row)) is None and isinstance(cell, str):
                raise InputError(f"{table.where(row)}: write the mentions as a list in JSON.")
            cell = cell if listed is None else listed
            text = "" if text is None else str(text)
            mentions, gold = read_mentions([] if cell is None else cell, text, table.where(row))
            label = gold if labels and any(gold) else None
            examples.append(Document([m.text for m in mentions], label, text, mentions=mentions))
        return examples

    @classmethod
    def screen(cls, config: LinkingOptions, example: Document) -> tuple[Example | None, str]:
        cut = _cut(config, example)
        return example, cut and f"they {cut}"

    def unread(self, example: Document) -> str:
        return _cut(self.config, example)

    def identity(self, example: Document) -> tuple[object, ...]:
        return example.text, example.mentions, example.label

    @classmethod
    def classes(cls, config: LinkingOptions, example: Example) -> Iterable[Hashable]:
        return ()

    @classmethod
    def fit(cls, config: LinkingOptions, examples: Sequence[Document]) -> Self:
        """Builds the vocabulary from the documents and the titles of their gold entities."""
        words, split = [], config.tokenize
        for example in examples:
            words += _content(example.text or " ".join(example.tokens), split)
            for mention, gold in zip(example.mentions, example.label, strict=True):
                words += (
                    w
                    for c in mention.candidates
                    if c.entity == gold
                    for w in _title(c.title, split)
                )
        given = read_vectors(Path(config.entity_vectors)) if config.entity_vectors else {}
        if any(name.startswith(_ENTITY_PREFIX) for name in given):
            given = {
                n[len(_ENTITY_PREFIX) :]: v
                for n, v in given.items()
                if n.startswith(_ENTITY_PREFIX)
            }
        known = {c.entity for e in examples for m in e.mentions for c in m.candidates}
        if given and known.isdisjoint(given):
            raise InputError(
                f"{config.entity_vectors} has a vector for no candidate. Name its lines as the "
                f"data names entities, such as {min(known, default='')!r}."
            )
        vectors = np.stack(list(given.values())) if given else None
        schema = {"words": Words.fit(words).counts, "entities": list(given), "word_hashes": []}
        task = cls(config, schema | {"vector_size": None if vectors is None else vectors.shape[1]})
        task.vectors = vectors
        return task

    def other_inputs(self) -> str:
        if self.vectors is None:
            return ""
        return hashlib.sha256(self.vectors.tobytes()).hexdigest() + ascii(self.schema["entities"])

    def stored(self) -> Schema:
        return super().stored() | {"entities": list(map(hashed, self.schema["entities"]))}

    def resumed(self, saved: Schema) -> Self:
        task = super().resumed(saved)
        task.vectors = self.vectors
        return task

    def encode(self, examples: Iterable[Document]) -> list[Example]:
        titles, split = dict[str, list[int]](), self.config.tokenize

        def keys(words: Sequence[str]) -> list[int]:
            pairs = zip(words, self.words.encode(words), strict=True)
            return [(self._hashes.get(i) or word_hash(normalize(x))) << 32 | i for x, i in pairs]

        encoded: list[Example] = []
        for example in examples:
            prepared = []
            for mention, sides in zip(example.mentions, _contexts(example, split), strict=True):
                candidates = _considered(self.config, mention)
                for title in (c.title for c in candidates if c.title not in titles):
                    titles[title] = (keys(_title(title, split)) + [0] * _TITLE_WORDS)[:_TITLE_WORDS]
                words = np.zeros((3, SIDE), np.int64)
                for line, side in zip(words, sides, strict=True):
                    line[: len(side)] = keys(side)
                own = np.array([titles[c.title] for c in candidates], np.int64)
                numbers = self.entities.encode(c.entity for c in candidates)
                prepared.append(Prepared(candidates, words, own.reshape(-1, _TITLE_WORDS), numbers))
            encoded.append(replace(example, prepared=prepared))
        return encoded

    def collate(self, examples: Sequence[Document]) -> Linkable:
        labelled = all(example.label is not None for example in examples)
        groups = [(e, part) for e in examples for part in self._groups(e)]
        gold = [e.label[part] for e, part in groups] if labelled else None
        return collate([e.prepared[part] for e, part in groups], gold, self.config.device)

    def shown(self, example: Example) -> str:
        return "".join(" ".join(mention.split()) + "\n" for mention in example.tokens)

    def _groups(self, example: Example) -> list[slice]:
        return in_groups(len(example), self.config.max_mentions)

    def decode(self, output: Linked, examples: Sequence[Document]) -> list[Row]:
        groups = zip(output.probabilities.cpu().numpy(), output.kept.cpu().numpy(), strict=True)
        rows = []
        for example in examples:
            row: Row = {"prediction": [], "confidence": [], "shortlist": []}
            for part, (shares, kept) in zip(self._groups(example), groups, strict=False):
                for i, mention in enumerate(example.prepared[part]):
                    names, best = [c.entity for c in mention.candidates], shares[i].argmax()
                    row["prediction"].append(names[best] if names else None)
                    row["confidence"].append(round(float(shares[i, best]), 6) if names else 0.0)
                    row["shortlist"].append([x for x, k in zip(names, kept[i], strict=False) if k])
            rows.append(row)
        return rows

    @staticmethod
    def picture(row: Row) -> list[Picture]:
        answers = map(Answer, row["prediction"], row["confidence"])
        rows = list(zip(row["text"].splitlines(), answers, strict=True))
        return [Grid(["Mention", "Entity"], rows)]

    def measure(self, examples: Sequence[Document], rows: Sequence[Row]) -> dict[str, float]:
        scored: list[Any] = [
            (gold, guess, [c.entity for c in mention.candidates], shortlist, mention)
            for e, row in zip(examples, rows, strict=True)
            for gold, mention, guess, shortlist in zip(
                e.label, e.mentions, row["prediction"], row["shortlist"], strict=True
            )
            if gold is not None
        ]
        sides = ({(n, x[side]) for n, x in enumerate(scored) if x[side]} for side in (0, 1))
        lost = sum(x[0] in _dropped(self.config, x[4]) for x in scored)
        return metrics.overlap(*sides) | {
            "candidate_recall": metrics.share(sum(x[0] in x[2] for x in scored), len(scored)),
            "cut_by_prior": metrics.share(lost, len(scored)),
            "shortlist_recall": metrics.share(sum(x[0] in x[3] for x in scored), len(scored)),
            "prior_accuracy": metrics.share(sum(x[0] in x[2][:1] for x in scored), len(scored)),
        }

    def score(self, figures: dict[str, float]) -> float:
        return figures["f1"]


def _considered(config: LinkingOptions, mention: Mention) -> Sequence[Candidate]:
    """The candidates with the highest priors. By default, ties are kept together."""
    candidates, priors = mention.candidates, [c.prior for c in mention.candidates]
    if not priors or priors[0] == priors[-1]:
        return candidates
    if config.max_candidates:
        return candidates[: config.max_candidates]
    needed = sum(tail >= _NEGLIGIBLE for tail in accumulate(reversed(priors)))
    least = priors[: max(needed, _FEWEST)][-1]
    return [c for c in candidates[:_MOST] if c.prior >= least]


def _dropped(config: LinkingOptions, mention: Mention) -> list[str]:
    return [c.entity for c in mention.candidates[len(_considered(config, mention)) :]]


def _cut(config: LinkingOptions, document: Document) -> str:
    dropped = [_dropped(config, mention) for mention in document.mentions]
    if not any(dropped):
        return ""
    lost = any(gold in names for gold, names in zip(document.label or (), dropped, strict=False))
    what = "a gold entity" if lost else "candidates"
    return f"have {what} that the priors rank too low to be chosen; --max-candidates keeps more"


def _content(text: str, split: Split) -> list[str]:
    return list(filter(is_content, split(text)))


def _title(title: str, split: Split) -> list[str]:
    return _content(title, split) or [title]


def _contexts(document: Document, split: Split) -> Iterable[tuple[Sequence[str], ...]]:
    """Each mention's own words, and those before and after it, the nearest first.

    Without running text, the other mentions stand in for it.
    """
    text, places = document.text, [(m.start or 0, m.end or 0) for m in document.mentions]
    if not text:
        places = []
        for mention in document.mentions:
            places.append((len(text), len(text) + len(mention.text)))
            text += mention.text + " . "
    spans = [span for span in locate(text, split(text)) if is_content(text[slice(*span)])]
    words = [text[start:end] for start, end in spans]
    starts, ends = ([span[side] for span in spans] for side in (0, 1))
    for start, end in places:
        first, last = bisect_right(ends, start), bisect_left(starts, end)
        own = _title(text[start:end], split)[:SIDE]
        yield own, words[max(first - SIDE, 0) : first][::-1], words[last : last + SIDE]
