"""Batches for entity linking. Each row holds consecutive mentions of one document."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...data.linking.mentions import Candidate

SIDE = 50  # words of context on each side of a mention


class Prepared(NamedTuple):
    """An encoded mention. Each word is a key that packs its hash and id, and 0 is padding."""

    candidates: Sequence[Candidate]
    words: np.ndarray  # [3, SIDE]: its own, those before it and those after it
    titles: np.ndarray  # [C, W]
    numbers: Sequence[int]  # [C]: each candidate among the entities with vectors, or 0


@dataclass(frozen=True)
class Linkable:
    """N mentions, each with C candidates among the batch's E entities. Padding is 0."""

    lengths: Tensor  # [B]
    keys: Tensor  # [V]: the batch's words, which `words` and `titles` number
    words: Tensor  # [B, N, 3, SIDE]
    titles: Tensor  # [E, W]
    numbers: Tensor  # [E]
    links: Tensor  # sorted: E * a + b, for each link from entity a to b within a row
    candidates: Tensor  # [B, N, C]
    priors: Tensor  # [B, N, C]
    entities: Tensor | None  # [B, N]: the gold candidate, or -1 where none is gold

    def __len__(self) -> int:
        return len(self.lengths)

    def linked(self, sources: Tensor, targets: Tensor) -> Tensor:
        pairs = sources * len(self.numbers) + targets
        return self.links[torch.searchsorted(self.links, pairs)] == pairs


def word_hash(spelling: str) -> int:
    """The hash that picks a word's fixed vector, so an unseen word still matches itself."""
    return zlib.crc32(spelling.encode("utf-8", "replace")) >> 1 | 1


def in_groups(count: int, most: int) -> list[slice]:
    groups = max(math.ceil(count / most), 1)
    return [slice(count * i // groups, count * (i + 1) // groups) for i in range(groups)]


def collate(
    rows: Sequence[Sequence[Prepared]], gold: Sequence[Sequence[str | None]] | None, device: str
) -> Linkable:
    width = max(max(map(len, rows)), 1)
    size = max((len(mention.candidates) for row in rows for mention in row), default=1) or 1
    words = np.zeros((len(rows), width, 3, SIDE), np.int64)
    candidates = np.zeros((len(rows), width, size), np.int64)
    priors, answers = np.zeros(candidates.shape, np.float32), np.full(candidates.shape[:2], -1)
    titles, numbers, links = list[np.ndarray](), [0], []
    for b, row in enumerate(rows):
        # Each row numbers its entities separately, so that links do not leak between rows.
        own: dict[str, int] = {}
        related = set[tuple[int, tuple[str, ...]]]()
        for n, mention in enumerate(row):
            words[b, n] = mention.words
            for c, candidate in enumerate(mention.candidates):
                if candidate.entity not in own:
                    own[candidate.entity] = len(numbers)
                    titles.append(mention.titles[c])
                    numbers.append(mention.numbers[c])
                candidates[b, n, c], priors[b, n, c] = own[candidate.entity], candidate.prior
                related.add((own[candidate.entity], candidate.links))
                if gold is not None and candidate.entity == gold[b][n]:
                    answers[b, n] = c
        links += [(a, own[name]) for a, names in related for name in names if name in own]
    table = np.stack([0 * titles[0], *titles]) if titles else np.zeros((1, 1), np.int64)
    keys, places = np.unique(np.concatenate([table.ravel(), words.ravel()]), return_inverse=True)
    arrays = (
        np.array([max(len(row), 1) for row in rows]),
        keys,
        places[table.size :].reshape(words.shape),
        places[: table.size].reshape(table.shape),
        np.array(numbers),
        np.unique([a * len(numbers) + b for a, b in links] + [len(numbers) ** 2]),
        candidates,
        priors,
        answers,
    )
    *parts, entities = (torch.from_numpy(array).to(device) for array in arrays)
    return Linkable(*parts, entities=None if gold is None else entities)  # type: ignore[misc]
