import hashlib
import json
import logging
import sys
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress, pairwise
from typing import Any, NamedTuple, Self, cast

import numpy as np
import torch
from torch import Tensor
from typing_extensions import TypeVar

from ...data import Bags, InputError, Table, Words
from ...data.options import Natural
from ...data.tokenizer import Tokens, is_word, lowered, normalize
from ...data.topics.boilerplate import BREAK, without_links
from ...data.topics.phrases import spelled
from ...data.vocabulary import RESERVED, ranked
from ..base import NO_TOPIC, Example, Examples, Row, Schema
from ..pictures import Answer, Passage, Picture
from ..texts import TextModelling, Texts
from .words import Wording, WordOptions

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class TopicOptions(WordOptions):
    # The KL's weight, dropout and thinning are multiplied by min(1, mean known words in a text /
    # this). With shorter texts, or under 5,000 of them, the topics also start from clusters of the
    # texts. 0 turns both off.
    full_length: Natural = 40


class Shares(NamedTuple):
    proportions: Tensor  # [B, K]
    fits: Tensor  # [B]: whether the text has any of the topics

    @classmethod
    def of(cls, output: "Tensor | Shares", bags: Sequence[Example]) -> "Shares":
        """Unless the model says otherwise, a text fits no topic if it has no known word."""
        if isinstance(output, Shares):
            return output
        return cls(output, torch.tensor([len(bag.ids) > 0 for bag in bags]))


@dataclass(frozen=True, slots=True)
class Bag(Example):
    """A document's distinct lower-case ``tokens``. Once encoded, ``repeats`` counts its ``ids``."""

    repeats: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))
    name: Hashable = None  # its file, or its row's index
    prepared: bool = False
    total: int = 0  # of its tokens, or once encoded of its known words
    sequence: Sequence[str] = ()  # its tokens in order, until it is encoded
    unknown: int = 0  # once encoded, its content words that the vocabulary lacks
    unrepeated: str | None = None  # its text without boilerplate, if it has some

    @classmethod
    def of(cls, tokens: Iterable[str], **rest: Any) -> Self:
        sequence = tuple(map(sys.intern, map(lowered, tokens)))
        return cls(tuple(dict.fromkeys(sequence)), sequence=sequence, total=len(sequence), **rest)

    @property
    def size(self) -> int:
        return self.total


W = TypeVar("W", bound=WordOptions, default=WordOptions)


class Bagging(TextModelling[W, Texts]):
    """An entry's ``predict`` gives proportions ``[B, K]``, or those as ``Shares``."""

    name = "topics"

    def __init__(self, config: W, schema: Schema) -> None:
        super().__init__(config, schema)
        self.symbols = list(self.words.counts)  # as a bag numbers them
        self.wording = Wording(schema["wording"])

    @classmethod
    def parse(cls, config: W, table: Table, labels: bool) -> list[Example]:
        split = str.split if table.prepared else config.split
        rows = table.tokenized(config.text_column, split=split)
        if config.clean and not table.prepared:  # A list of tokens has not been split.
            rows = ((x if isinstance(x, Tokens) else _unlinked(x), text) for x, text in rows)
        return [
            Bag.of(tokens, text=text, name=name, prepared=table.prepared)
            for (tokens, text), name in zip(rows, table.names.tolist(), strict=True)
        ]

    @classmethod
    def fit(cls, config: W, examples: Sequence[Bag]) -> Self:
        prepared, documents = all(bag.prepared for bag in examples), len(examples)
        wording, stopped = Wording.fit(config, [bag.sequence for bag in examples], prepared)
        counts, spread = Counter[str](), Counter[str]()
        cleaned = 0
        for bag in examples:
            cleaned += (own := wording.unrepeated(bag.sequence)) is not bag.sequence
            counts.update(words := wording.joined(own))
            spread.update(dict.fromkeys(map(normalize, words), 1))
        if cleaned:
            _log.info("%d texts have boilerplate, which is left out. --no-clean keeps it.", cleaned)
        usual = 1 if prepared else min(1 + documents // 200, config.usual_min_documents)
        least = config.min_documents or usual
        most = config.max_share * documents if documents >= 20 else documents
        usable = set(filter(is_word, spread)) - stopped
        fitting = Counter({word: n for word, n in spread.items() if n <= most and word in usable})
        wanted = {normalize(spelled(config.phrase(x))) for x in config.wanted} & spread.keys()
        chosen = ranked(fitting, config.vocabulary_size, least).keys() | wanted
        if len(kept := {word: spread[word] for word in sorted(chosen)}) < 2:
            raise InputError(
                f"{len(kept)} words are left of the texts' {len(spread)}. Check --text-column, or "
                "keep more with --min-documents 1, --max-share 1 or --stop-words none."
            )
        shown = {normalize(word): (word, n) for word, n in Words.merged(counts).items()}
        schema = {
            "words": dict(map(shown.__getitem__, kept)),
            "documents": documents,
            "documents_with_word": list(kept.values()),
            "stop_list": hashlib.sha256(ascii(sorted(stopped)).encode()).hexdigest(),
            "wording": wording.within(kept.keys() | stopped).schema,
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
            own = self.wording.unrepeated(bag.sequence)
            words = self.wording.joined(own)
            ids = np.array(self.words.encode(words), np.int32) - len(RESERVED)
            known, repeats = np.unique(ids[ids >= 0], return_counts=True)
            rest = None if own is bag.sequence else self._kept_text(bag, own)
            fields: Row = {"repeats": repeats, "total": int(repeats.sum()), "unrepeated": rest}
            fields["unknown"] = sum(map(self.wording.is_content, compress(words, ids < 0)))
            encoded.append(replace(bag, ids=cast(Sequence[int], known), sequence=(), **fields))
        return encoded

    def collate(self, examples: Examples) -> Texts:
        words, repeats = [bag.ids for bag in examples], [bag.repeats for bag in examples]
        bags = Bags.of(words, repeats, len(self.symbols), self.config.device)
        tokens = list(map(self._for_encoder, examples)) if self.pretrained else None
        return Texts(replace(bags, tokens=tokens))

    def _kept_text(self, bag: Bag, kept: Sequence[str]) -> str:
        """The text without the tokens that ``kept`` has replaced by breaks."""
        tokens = cast(Tokens, self.config.split(bag.text))
        if len(tokens) != len(kept):
            return spelled([token for token in kept if token != BREAK])
        starts = [*(start for start, _ in tokens.offsets), len(tokens.text)]
        parts = (tokens.text[a:b] for a, b in pairwise(starts))
        return "".join(compress(parts, (token != BREAK for token in kept))).lstrip(".!?。 ")

    def _for_encoder(self, bag: Bag) -> Sequence[str]:
        text = without_links(bag.text, "") if self.config.clean else bag.text
        return self.config.tokenize(text if bag.unrepeated is None else bag.unrepeated)

    def known_words(self, bags: Iterable[Bag]) -> list[list[str]]:
        """Each encoded document's distinct words and phrases."""
        return [[self.symbols[i] for i in bag.ids] for bag in bags]

    def blank(self, count: int) -> Texts:
        return self.collate(self.encode([Bag(())]) * count)

    def frequencies(self) -> Tensor:
        """Each word's relative frequency among the training tokens, ``[V]``."""
        counts = self.words.frequencies()[len(RESERVED) :]
        return counts / counts.sum()

    def shares(self) -> Tensor:
        """The fraction of the training documents that contain each word, ``[V]``."""
        return torch.tensor(self.schema["documents_with_word"]) / self.schema["documents"]

    def total_words(self) -> int:
        return sum(self.words.counts.values())

    def mean_length(self) -> int:
        return max(round(self.total_words() / self.schema["documents"]), 1)

    def decode(self, output: Tensor | Shares, examples: Sequence[Example]) -> list[Row]:
        output = Shares.of(output, examples)
        shares = output.proportions.double().round(decimals=6)
        columns = [f"topic_{number}" for number in range(shares.size(1))]
        rows = zip(output.fits.tolist(), shares.argmax(-1).tolist(), shares.tolist(), strict=True)
        return [
            {"prediction": best if fits else NO_TOPIC, "confidence": row[best] * fits}
            | dict(zip(columns, row, strict=True))
            for fits, best, row in rows
        ]

    @staticmethod
    def picture(row: Row) -> list[Picture]:
        return [Passage.cut(row["text"]), Answer(row["topic_name"], row["confidence"])]


class TopicModelling(Bagging[TopicOptions]):
    """The task of the autoencoders, whose KL counts for less on short texts."""

    def relative_length(self) -> float:
        """The mean length of the training texts over ``full_length``, and at most 1."""
        length = self.total_words() / self.schema["documents"]
        return length / max(length, self.config.full_length)

    def score(self, figures: dict[str, float]) -> float:
        if (weight := self.relative_length()) < 1:  # The plain ELBO would favour collapse.
            return -figures["reconstruction"] - weight * figures["kl"]
        return -figures.get("perplexity_per_document", -figures["elbo"])


def _unlinked(tokens: Sequence[str]) -> list[str]:
    return [BREAK if without_links(token).strip() == BREAK else token for token in tokens]
