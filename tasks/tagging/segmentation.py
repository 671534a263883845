"""Entities as whole segments."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ...data import InputError, Text, schemes
from ...data.options import Size
from ..base import Example
from .tokens import TaggingOptions, TokenTask


@dataclass(frozen=True, kw_only=True)
class SegmentOptions(TaggingOptions):
    max_segment: Size = 12  # tokens in the longest entity that can be found


@dataclass(frozen=True)
class Segmented:
    text: Text
    segments: Tensor | None  # 0/1 [B, N, K, 1 + types]; label 0 is a token outside entities

    def __len__(self) -> int:
        return len(self.text)


class Segmentation(TokenTask[SegmentOptions, Segmented]):
    name = "segmentation"

    @property
    def types(self) -> list[str]:
        return [tag[2:] for tag in self.tags[1::4]]

    @classmethod
    def screen(cls, config: SegmentOptions, example: Example) -> tuple[Example | None, str]:
        if all(map(schemes.is_span_tag, example.label)):
            sizes = [span.end - span.start for span in schemes.find_spans(example.label)]
            if max(sizes, default=0) > config.max_segment:
                return None, f"an entity is longer than --max-segment {config.max_segment}"
        return example, ""

    @classmethod
    def fit(cls, config: SegmentOptions, examples: Sequence[Example]) -> Self:
        task = super().fit(config, examples)
        if task.scheme is None:
            raise InputError(
                f"Tags such as {task.tags[0]!r} mark no entities. Write them as B-PER, I-PER and "
                "O, or use tagger."
            )
        return task

    def collate(self, examples: Sequence[Example]) -> Segmented:
        text, types = self.spelled(examples, self.characters), self.types
        if any(example.label is None for example in examples):
            return Segmented(text, None)
        segments = np.zeros((*text.real.shape, self.config.max_segment, 1 + len(types)), "float32")
        for row, example in enumerate(examples):
            segments[row, : len(example), 0, 0] = np.equal(self.numbered(example.label), 0)
            for start, end, label in schemes.find_spans(example.label):
                if end - start > self.config.max_segment:
                    raise InputError(
                        f"An entity of {end - start} tokens is longer than this model's "
                        f"--max-segment {self.config.max_segment}. Leave its sentence out."
                    )
                segments[row, start, end - start - 1, 1 + types.index(label)] = 1
        return Segmented(text, torch.from_numpy(segments).to(self.config.device))
