import hashlib
import json
import re
import sys
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from os.path import isfile
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import torch
from torch import Tensor

from ...data import Bags, InputError, Table, Words, tokenize
from ...data.files import read_text
from ...data.options import Count, Natural, OnResume, Share, refusal
from ...data.tokenizer import is_content, is_word, lowered, normalize
from ...data.vocabulary import RESERVED, ranked
from ..base import Example, Examples, Row, Schema
from ..texts import TextModelling, TextOptions, Texts

_NEGATIONS = {"no", "nor", "not", "never", "cannot"}  # They tell classes apart, but not topics.


@dataclass(frozen=True, kw_only=True)
class TopicOptions(TextOptions):
    # "english", "none", or a file of words to leave out. By default English, unless the corpus
    # comes with its own vocabulary.
    stop_words: OnResume[str | None] = None
    # Leave out words in fewer documents than this: by default 5, or fewer under 800 documents.
    min_documents: Count | None = None
    max_share: Share = 0.7  # leave out words in more than this share of 20 or more documents
    vocabulary_size: Count = 5000  # keep this many of the words that are in most documents
    # The KL's weight, dropout and thinning are multiplied by min(1, mean known words in a text /
    # this). With shorter texts, or under 5,000 of them, the topics also start from clusters of the
    # texts. 0 turns both off.
    full_length: Natural = 40


@dataclass(frozen=True, slots=True)
class Bag(Example):
    """A document's distinct lower-case ``tokens``. ``repeats`` counts them, or later ``ids``."""

    repeats: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))
    name: Hashable = None  # its file, or its row's index
    prepared: bool = False
    total: int = 0  # the sum of repeats

    @classmethod
    def of(cls, tokens: Iterable[str], **rest: Any) -> Self:
        counts = Counter(map(lowered, tokens))
        repeats = np.fromiter(counts.values(), np.int32)
        return cls(tuple(map(sys.intern, counts)), repeats=repeats, total=counts.total(), **rest)

    @property
    def size(self) -> int:
        return self.total


class TopicModelling(TextModelling[TopicOptions, Texts]):
    """An entry's ``predict`` gives each document's proportions ``[B, K]``."""

    name = "topics"

    def __init__(self, config: TopicOptions, schema: Schema) -> None:
        super().__init__(config, schema)
        self.symbols = list(self.words.counts)  # as a bag numbers them

    @classmethod
    def parse(cls, config: TopicOptions, table: Table, labels: bool) -> list[Example]:
        split = str.split if table.prepared else config.tokenize
        rows = table.tokenized(config.text_column, split=split)
        return [
            Bag.of(tokens, text=text, name=name, prepared=table.prepared)
            for (tokens, text), name in zip(rows, table.names.tolist(), strict=True)
        ]

    @classmethod
    def fit(cls, config: TopicOptions, examples: Sequence[Bag]) -> Self:
        folded = (dict.fromkeys(map(normalize, bag.tokens)) for bag in examples)
        spread = Counter(word for words in folded for word in words)
        prepared, documents = all(bag.prepared for bag in examples), len(examples)
        least = config.min_documents or (1 if prepared else min(1 + documents // 200, 5))
        most = config.max_share * documents if documents >= 20 else documents
        choice = config.stop_words or ("none" if prepared else "english")
        listed = _stop_words(choice, spread)
        usable = set(filter(is_word, spread)) - listed
        fitting = Counter({word: n for word, n in spread.items() if n <= most and word in usable})
        kept = dict(sorted(ranked(fitting, config.vocabulary_size, least).items()))
        if len(kept) < 2:
            raise InputError(
                f"{len(kept)} words are left of the texts' {len(spread)}. Check --text-column, or "
                "keep more with --min-documents 1, --max-share 1 or --stop-words none."
            )
        counts = Counter[str]()
        for bag in examples:
            counts.update(dict(zip(bag.tokens, bag.repeats.tolist(), strict=True)))
        spelled = {normalize(word): (word, n) for word, n in Words.merged(counts).items()}
        schema = {
            "words": dict(map(spelled.__getitem__, kept)),
            "documents": documents,
            "documents_with_word": list(kept.values()),
            "stop_list": hashlib.sha256(ascii(sorted(listed)).encode()).hexdigest(),
        }
        return cls(config, schema)

    def resumed(self, saved: Schema) -> Self:
        if saved["stop_list"] not in (None, self.schema["stop_list"]):
            raise InputError("That run has other --stop-words. Give it the same ones to resume.")
        return super().resumed(saved)

    def other_inputs(self) -> str:
        return json.dumps(self.words.counts)

    def encode(self, examples: Iterable[Bag]) -> list[Example]:
        encoded: list[Example] = []
        for bag in examples:
            ids = np.array(self.words.encode(bag.tokens), np.int32) - len(RESERVED)
            known, places = np.unique(ids[ids >= 0], return_inverse=True)
            kept = np.bincount(places, bag.repeats[ids >= 0]).astype(np.int32)
            encoded.append(
                replace(bag, ids=cast(Sequence[int], known), repeats=kept, total=int(kept.sum()))
            )
        return encoded

    def collate(self, examples: Examples) -> Texts:
        words, repeats = [bag.ids for bag in examples], [bag.repeats for bag in examples]
        bags = Bags.of(words, repeats, len(self.symbols), self.config.device)
        tokens = [self.config.tokenize(bag.text) for bag in examples] if self.pretrained else None
        return Texts(replace(bags, tokens=tokens))

    def blank(self, count: int) -> Texts:
        return self.collate(self.encode([Bag(())]) * count)

    def frequencies(self) -> Tensor:
        """Each word's relative frequency among the training tokens, ``[V]``."""
        counts = self.words.frequencies()[len(RESERVED) :]
        return counts / counts.sum()

    def shares(self) -> Tensor:
        """The fraction of the training documents that contain each word, ``[V]``."""
        return torch.tensor(self.schema["documents_with_word"]) / self.schema["documents"]

    def mean_length(self) -> int:
        return max(round(sum(self.words.counts.values()) / self.schema["documents"]), 1)

    def relative_length(self) -> float:
        """The mean length of the training texts over ``full_length``, and at most 1."""
        length = sum(self.words.counts.values()) / self.schema["documents"]
        return length / max(length, self.config.full_length)

    def decode(self, output: Tensor, examples: Sequence[Example]) -> list[Row]:
        columns = [f"topic_{number}" for number in range(output.size(1))]
        shares = output.double().round(decimals=6).tolist()
        return [
            {"prediction": best, "confidence": row[best], **dict(zip(columns, row, strict=True))}
            for best, row in zip(output.argmax(-1).tolist(), shares, strict=True)
        ]

    def score(self, figures: dict[str, float]) -> float:
        if (weight := self.relative_length()) < 1:  # The plain ELBO would favour collapse.
            return -figures["reconstruction"] - weight * figures["kl"]
        return -figures.get("perplexity_per_document", -figures["elbo"])


def _stop_words(choice: str, words: Iterable[str]) -> set[str]:
    if choice == "english":
        rest = (w for w in words if not is_content(w) or re.fullmatch("[a-z]|.+'", w))
        return {*rest, *_NEGATIONS, *(w for w in words if w.endswith("n't"))}
    if choice == "none":
        return set()
    if not isfile(choice):
        raise refusal("stop_words", choice, "english, none or a file")
    listed = set(map(normalize, tokenize(read_text(Path(choice)))))
    return listed | {word for word in words if word[-1:] == "'" and word[:-1] in listed}
