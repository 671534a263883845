"""Tagging for a model that also regenerates the words."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from ...data import Text, Vocabulary
from ...data.options import Count
from ..base import Example, Schema, keep_labels
from .tokens import Sentences, Tagging, TaggingOptions, TokenTask


@dataclass(frozen=True, kw_only=True)
class FewTagsOptions(TaggingOptions):
    labels: Count | None = None  # for experiments: hide the tags of all but this many sentences


@dataclass(frozen=True)
class Regenerated(Sentences):
    forms: Text  # the tokens as written, in the vocabulary of labelled and unlabelled text


class SemiSupervisedTagging(TokenTask[FewTagsOptions, Regenerated]):
    """``words`` holds the labelled text's words, and ``forms`` every token as written."""

    name = "semi-supervised-tagging"

    def __init__(self, config: FewTagsOptions, schema: Schema) -> None:
        super().__init__(config, schema)
        self.forms = Vocabulary(schema["forms"])

    @classmethod
    def hide_labels(cls, config: FewTagsOptions, examples: list[Example]) -> list[Example]:
        return keep_labels(examples, config.labels, config.seed)

    @classmethod
    def fit(cls, config: FewTagsOptions, examples: Sequence[Example]) -> Self:
        forms = Vocabulary.fit(token for example in examples for token in example.tokens)
        labeled = Tagging.fit(config, cls.scorable(examples))
        return cls(config, labeled.schema | {"forms": forms.counts})

    def stored(self) -> Schema:
        return super().stored() | {"forms": self.forms.concealed()}

    def collate(self, examples: Sequence[Example]) -> Regenerated:
        batch, forms = self.sentences(examples), [self.forms.encode(e.tokens) for e in examples]
        return Regenerated(
            batch.text, batch.tags, Text.of(forms, len(self.forms), self.config.device)
        )
