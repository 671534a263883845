"""Tagging in which a row may come to prediction with some of its tags."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from ...data import ConllTable, InputError, Table, schemes
from ...data.formats.annotations import marks_columns, with_text
from ...data.formats.writing import Output
from ...data.options import PerCall
from ..base import Example, Examples, Row
from .answers import Tagged
from .documents import Taggable
from .partial import UNKNOWN_TAG, allowed_tags
from .reported import ReportedSentences, ReportedTagging
from .tokens import FeatureOptions, TaggingOptions

_UNKNOWN = {UNKNOWN_TAG, "", "_"}


@dataclass(frozen=True, kw_only=True)
class GivenOptions(FeatureOptions):
    # In predict, keep all of a row's tags or marked entities. A partly tagged row keeps its anyway.
    keep_tags: PerCall[bool] = False


class GivenTagging(ReportedTagging):
    """Only a partly tagged row constrains its prediction by default. A whole tagging is more likely
    a test set's answer, which the prediction must not repeat."""

    @classmethod
    def parse(cls, config: TaggingOptions, table: Table, labels: bool) -> list[Any]:
        assert isinstance(config, GivenOptions)
        examples, table = super().parse(config, table, labels), with_text(table)
        if labels:
            return examples
        if config.keep_tags and marks_columns(table, config.tag_column):
            marked = (e.label or () for e in super().parse(config, table, True))
            taggings = [[UNKNOWN_TAG if tag == "O" else tag for tag in own] for own in marked]
        else:
            cells = table.find(cls.tags_column(config, table), "tags") or ()
            taggings = [_tags(table, cell, row) for row, cell in enumerate(cells)]
        for row, tags in enumerate(taggings):
            missing = sum(tag in _UNKNOWN for tag in tags)
            if missing == len(tags) or not (missing or config.keep_tags):
                continue
            if len(tags) != len(examples[row]):
                raise InputError(
                    f"{table.where(row)}: this row has {len(examples[row])} tokens and {len(tags)} "
                    "tags. Give each token a tag or a ?, or leave the cell empty."
                )
            given = [UNKNOWN_TAG if tag in _UNKNOWN else tag for tag in tags]
            examples[row] = replace(examples[row], given=given, place=table.where(row))
        return examples

    def collate(self, examples: Sequence[Example]) -> ReportedSentences:
        plain = super().collate(examples)
        rows = {i: e for i, e in enumerate(examples) if isinstance(e, Taggable) and e.given}
        if not rows:
            return plain
        allowed = np.ones((*plain.text.real.shape, len(self.tags)), bool)
        for row, example in rows.items():
            for tag in filter(self._is_new, example.given):
                raise InputError(
                    f"{example.place}: training never saw the tag {tag!r}. Write ? in its place."
                )
            allowed[row, : len(example)] = allowed_tags(self, example.given)
        return replace(plain, allowed=torch.from_numpy(allowed).to(self.config.device))

    @classmethod
    def have_labels(cls, config: TaggingOptions, table: Table) -> list[bool]:
        """A file in which nothing at all is marked has not been read."""
        table = with_text(table)
        if marks_columns(table, config.tag_column):
            examples = super().parse(config, table, True)
            marked = any(e.entities for e in examples)
            return [marked and (e.label is not None or bool(e.notes)) for e in examples]
        cells = table.find(cls.tags_column(config, table), "tags") or [None] * len(table.frame)
        taggings = (_tags(table, cell, row) for row, cell in enumerate(cells))
        pairs = zip(taggings, table.sentences(config.tokenize), strict=True)
        return [len(tags) == len(own) and _UNKNOWN.isdisjoint(tags) for tags, own in pairs]

    def doubts(self, output: Tagged, examples: Examples) -> list[Row]:
        """The tags that it expects to get wrong, over the root of the sentence's length."""
        errors = 1 - output.marginals.gather(-1, output.best[..., None])[..., 0].cpu()
        lengths = enumerate(map(len, examples))
        return [{"worth": errors[row, :n].sum().item() / max(n, 1) ** 0.5} for row, n in lengths]

    def write_to_label(
        self, table: Table, rows: pd.DataFrame, answers: pd.DataFrame, output: Output
    ) -> None:
        if self.config.export or (isinstance(table, ConllTable) and output.suffix != ".jsonl"):
            return self.write(table, answers, output, False)
        return super().write_to_label(table, rows, answers, output)

    def _is_new(self, tag: str) -> bool:
        entity = self.scheme and tag != "O" and schemes.is_span_tag(tag)
        return tag != UNKNOWN_TAG and (f"S{tag[1:]}" if entity else tag) not in self.numbers


def _tags(table: Table, cell: object, row: int) -> list[str]:
    """Empty if the cell holds something else, as a column of that name may at prediction."""
    try:
        return table.items(cell, row)
    except InputError:
        return []
