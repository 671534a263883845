"""Topics that the user may name and seed, in texts that may come with an encoder's vector."""

import json
import logging
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from os.path import expanduser, isfile
from pathlib import Path
from typing import Self

import msgspec
import torch
import torch.nn.functional as F
from torch import Tensor

from ...data import InputError, Table
from ...data.files import read_text, suffix
from ...data.formats.reading import table_parts
from ...data.options import refusal
from ...data.tables import is_table
from ...data.tokenizer import normalize
from ...data.topics.phrases import spelled
from ..base import NO_TOPIC_NAME, Examples
from ..texts import Texts
from .bags import Bag, Bagging
from .words import WordOptions

Seeds = dict[str, list[str] | str]
_FORM = '"Billing: refund, invoice; Delivery: parcel", a file, or in Python a dict of lists'
_COMMAS = re.compile(r"[,;，、；\n]")
_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class SeededOptions(WordOptions):
    # Named topics, each with a few words: "Billing: refund, invoice; Delivery: parcel". A file has
    # a topic on each line, or is JSON or a table with the columns name and words.
    seeds: str | Seeds | None = None

    usual_min_documents = 3  # With more, many short texts would have no known word.

    def __post_init__(self) -> None:
        if not isinstance(self.seeds, str | dict | PathLike | None):
            raise refusal("seeds", self.seeds, _FORM)
        super().__post_init__()
        vars(self)["seeds"] = None if self.seeds is None else _read(self.seeds)

    @property
    def seeded(self) -> dict[str, Sequence[str]]:
        return dict(self.seeds) if isinstance(self.seeds, dict) else {}

    @property
    def wanted(self) -> Sequence[str]:
        return [word for words in self.seeded.values() for word in words]


@dataclass(frozen=True)
class ThemedTexts(Texts):
    unknown: Tensor  # [B]: the content words that the vocabulary lacks
    vectors: Tensor  # [B, D] at length 1. Without an encoder, D is 0.


class SeededTopics(Bagging[SeededOptions]):
    @classmethod
    def fewest_for_dev(cls, config: SeededOptions) -> float:
        return math.inf

    @classmethod
    def fit(cls, config: SeededOptions, examples: Sequence[Bag]) -> Self:
        task = super().fit(config, examples)
        for name, words in config.seeded.items():
            if (missing := [x for x in words if not task.holders(x)]) == words:
                raise InputError(f"No text has any seed of {name!r}: {words}. Give other words.")
            if missing:
                _log.warning("No text has the seeds %s of %r.", missing, name)
        return task

    def holders(self, seed: str) -> list[int]:
        """The numbers of the words and phrases that are the seed, or have it as a part."""
        own, phrases = self.config.phrase(seed), self.wording.phrases.ranks
        whole = (x for x in phrases if any(x[i : i + len(own)] == own for i in range(len(x))))
        wanted = {normalize(spelled(phrase)) for phrase in (own, *whole)}
        return [number for number, word in enumerate(self.symbols) if normalize(word) in wanted]

    def seed_words(self) -> Tensor:
        """``[seeded topics, V]``: 1 at each one's words."""
        found = torch.zeros(len(self.config.seeded), len(self.symbols))
        for row, words in zip(found, self.config.seeded.values(), strict=True):
            row[[number for word in words for number in self.holders(word)]] = 1
        return found

    def parts(self) -> list[list[str]]:
        """Each word, and with a phrase its content words."""
        phrases = {normalize(spelled(x)): x for x in self.wording.phrases.ranks}
        keys, is_content = map(normalize, self.symbols), self.wording.is_content
        return [[key, *filter(is_content, phrases.get(key, ()))] for key in keys]

    def collate(self, examples: Examples) -> ThemedTexts:
        bags, device = super().collate(examples).text, self.config.device
        vectors = bags.repeats.new_zeros(len(bags), 0)
        if self.pretrained is not None:
            vectors = torch.cat(self.pretrained.to(device)(bags.tokens, pooled=True)).to(vectors)
        unknown = bags.repeats.new_tensor([bag.unknown for bag in examples])
        return ThemedTexts(replace(bags, tokens=None), unknown, F.normalize(vectors, dim=-1))


def _read(given: str | Seeds) -> Seeds:
    pairs = list(given.items()) if isinstance(given, dict) else _pairs(given)
    found: dict[str, list[str]] = {}
    for name, words in pairs:
        own = map(str.strip, _COMMAS.split(words) if isinstance(words, str) else words)
        found.setdefault(name.strip(), []).extend(filter(None, own))
    for name in (name for name, words in found.items() if not (name and words)):
        raise InputError(f"The seeded topic {name!r} lacks a name or words. Give {_FORM}.")
    if NO_TOPIC_NAME in found:
        raise InputError(f"{NO_TOPIC_NAME!r} is for texts that fit none. Name the seeds otherwise.")
    return dict(found)


def _pairs(given: str) -> list[tuple[str, list[str] | str]]:
    path = Path(expanduser(given)) if isfile(expanduser(given)) else None
    if path and suffix(path) == ".json":
        try:
            return [*msgspec.convert(json.loads(read_text(path)), Seeds).items()]
        except ValueError as error:
            raise InputError(
                f"{path}: {error}. Give each topic's name its list of words."
            ) from None
    if path and is_table(path):
        return _rows(next(table_parts(path, None, ["name", "words"])))
    lines = (read_text(path) if path else given.replace(";", "\n")).splitlines()
    parts = [re.split("[:：]", line, maxsplit=1) for line in lines]
    for number in (n for n, own in enumerate(parts, 1) if len(own) == 1 and own[0].strip()):
        if path:
            raise InputError(f"{path}, line {number}: write a name, a colon and some words.")
        raise refusal("seeds", given, _FORM)
    return [(own[0], own[1]) for own in parts if len(own) == 2]


def _rows(table: Table) -> list[tuple[str, list[str] | str]]:
    names, words = table.find("name"), table.find("words")
    if names is None or words is None:
        raise InputError(f"{table.name} needs a header with the columns name and words.")
    cells = enumerate(zip(names, words, strict=True))
    return [(str(x or ""), table.listed(own, i) or str(own or "")) for i, (x, own) in cells]
