"""The part of a task that builds vocabularies and batches."""

import copy
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Generic, Self

import pandas as pd

from ..data import Table, Text, Vocabulary, Words
from ..data.hashing import is_hash, with_hashed_keys
from ..data.tokenizer import visible
from ..data.vocabulary import rare_words
from ..networks.pretrained import Pretrained
from .base import B, C, Example, Examples, Schema
from .reading import Reading


class Batching(Reading[C], Generic[C, B]):
    """Learns vocabularies and makes batches. A new task writes ``fit`` and ``collate``.

    ``schema`` is what the task learned from the training data (vocabularies, labels), as JSON. A
    run folder keeps ``stored()``, in which the rare words are hashes.
    """

    from_files: ClassVar[tuple[str, ...]] = ()  # the schema's keys that `other_inputs` covers
    made_up_row: ClassVar[dict[str, Any]] = {"text": "a b"}  # a minimal input to `predict`
    shows_words: ClassVar[bool] = True  # If false, a saved run hashes every word.

    def __init__(self, config: C, schema: Schema) -> None:
        self.config, self.schema = config, schema
        self.words = Words(schema["words"])
        self.rare = set[str](schema.pop("rare", ()))  # the words that `stored` hashes, normalised
        self.borrowed = dict[str, Pretrained]()  # by role; set before the model is built

    @property
    def pretrained(self) -> Pretrained | None:
        """The encoder or the word vectors."""
        return self.borrowed.get("encoder")

    @classmethod
    def fit(cls, config: C, examples: Examples) -> Self:
        raise NotImplementedError

    def collate(self, examples: Examples) -> B:
        """A batch of encoded examples. It has labels if every example has."""
        raise NotImplementedError

    @staticmethod
    def vocabularies(examples: Sequence[Example]) -> Schema:
        """Builds the word and character vocabularies for a schema."""
        tokens = [token for example in examples for token in example.tokens]
        return {
            "words": Words.fit(tokens).counts,
            "characters": Vocabulary.fit("".join(map(visible, tokens)), min_count=2).counts,
        }

    def encode(self, examples: Iterable[Any]) -> list[Example]:
        return [replace(e, ids=self.words.encode(e.tokens)) for e in examples]

    def text(self, examples: Sequence[Example]) -> Text:
        text = Text.of([e.ids for e in examples], len(self.words), self.config.device)
        return replace(text, tokens=[example.tokens for example in examples])

    def spelled(self, examples: Sequence[Example], characters: Vocabulary) -> Text:
        """Like ``text``, but with the characters of each token too."""
        device = self.config.device
        distinct = dict.fromkeys(t for e in examples for t in e.tokens) or [""]
        rows = {token: row for row, token in enumerate(distinct)}
        spellings = list(map(characters.spelling, distinct))
        return replace(
            self.text(examples),
            spellings=Text.of(spellings, len(characters), device),
            spelled_as=Text.of([[rows[t] for t in e.tokens] for e in examples], len(rows), device),
        )

    def made_up(self, count: int) -> B:
        """A batch of ``count`` unlabelled dummy rows."""
        table = Table(pd.DataFrame([self.made_up_row] * count), fixed_columns=True)
        return self.collate(self.encode(self.examples(self.config, table, False)))

    def under(self, config: C, given: Collection[str] = ()) -> Self:
        """A copy of the task with one call's options. ``given`` names those that were passed."""
        other = copy.copy(self)
        other.config = config
        return other

    def with_schema(self, more: Schema) -> Self:
        return type(self)(self.config, self.schema | more) if more else self

    def identity(self, example: Any) -> tuple[object, ...]:
        """The fields that training uses. A run resumes only if these are unchanged."""
        return example.tokens, example.label

    def other_inputs(self) -> str:
        """A fingerprint of other files that ``fit`` read, which must be unchanged to resume."""
        return ""

    def resumed(self, saved: Schema) -> Self:
        """A copy of the task with a checkpoint's vocabularies, so that its weights fit."""
        own = {key: self.schema[key] for key in self.from_files}
        return type(self)(self.config, saved | own | {"words": self.words.revealed(saved["words"])})

    def find_rare(self, examples: Examples) -> set[str]:
        """Returns the words that a run folder must store only as hashes."""
        return rare_words(example.tokens for example in examples) if self.shows_words else set()

    def is_rare(self, word: str) -> bool:
        return not self.shows_words or is_hash(word) or self.words.key(word) in self.rare

    def stored(self) -> Schema:
        """The schema to save, with rare words hashed. A subclass hashes any words that it adds."""
        found = self.schema | {"words": self.words.concealed(self.is_rare)}
        if "characters" in found:
            found["characters"] = with_hashed_keys(found["characters"])
        return found

    def disclosure(self) -> str:
        """A noun phrase for any training data that ``stored`` keeps on purpose."""
        return ""
