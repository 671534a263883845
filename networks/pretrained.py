"""The interface of pretrained features, and its implementation for word vectors.

A frozen source keeps its tensors out of the model's parameters and state, so that training neither
copies nor saves them. ``frozen`` returns them so that they can be saved once.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..data import InputError
from ..data.formats.vectors import read_vectors
from ..data.hashing import Lookup, hashed, numbered
from ..data.tokenizer import lowered, normalize
from .layers import Dropout

Rows = Sequence[Sequence[str]]
_MOST_VECTORS = 100_000  # from the top of a file, beside those of the training words
_WORD_SCALE = 0.1  # Unscaled, the features and their dropout drown the vectors that they join.


class Pretrained(nn.Module):
    """A source of features or a prior. Its JSON ``description`` rebuilds it, without weights."""

    size: int
    description: dict[str, Any]

    def forward(self, rows: Rows, pooled: bool = False) -> list[Tensor]:
        """Return a ``[words, size]`` tensor for each row, or ``[1, size]`` if ``pooled``."""
        raise NotImplementedError

    def frozen(self) -> dict[str, Tensor]:
        raise NotImplementedError

    @contextmanager
    def caching(self) -> Iterator[None]:
        yield


class WordVectors(Pretrained):
    """Word vectors, looked up as written and then ignoring case. An unknown word gets zeros.

    The description stores hashes of the words, since the list would reveal the training vocabulary.
    """

    def __init__(self, description: dict[str, Any]) -> None:
        super().__init__()
        self.description, self.size = description, description["size"]
        self.numbers = numbered(description["words"])
        self.folded = Lookup[int](description["folded"].items(), 0)
        self.table = torch.zeros(len(description["words"]) + 1, self.size)

    @staticmethod
    def describe(words: Sequence[str], size: int) -> dict[str, Any]:
        lower_first = sorted(enumerate(words, 1), key=lambda item: item[1] != lowered(item[1]))
        folded = {hashed(normalize(word)): number for number, word in reversed(lower_first)}
        return {"words": list(map(hashed, words)), "folded": folded, "size": size}

    @classmethod
    def read(cls, path: Path, words: set[str]) -> "WordVectors":
        found = read_vectors(path, lambda n, word: n < _MOST_VECTORS or normalize(word) in words)
        if words.isdisjoint(map(normalize, found)):
            raise InputError(f"{path} has a vector for no training word. Check its language.")
        table = torch.from_numpy(np.stack(list(found.values())))
        vectors = cls(cls.describe(list(found), table.size(1)))
        vectors.table[1:] = table
        return vectors

    def forward(self, rows: Rows, pooled: bool = False) -> list[Tensor]:
        exact, folded = self.numbers, self.folded
        found = [self.table[[exact[x] or folded[normalize(x)] for x in row]] for row in rows]
        return [x.sum(0, keepdim=True) / max(len(x), 1) for x in found] if pooled else found

    def frozen(self) -> dict[str, Tensor]:
        return {"table": self.table}


class Features(nn.Module):
    """A source's features, standardised and mapped to ``size``."""

    def __init__(self, source: Pretrained, size: int, dropout: float = 0.1) -> None:
        super().__init__()
        self.source, self.dropout = source, Dropout(dropout)
        self.project = nn.Linear(source.size, size)

    def words(self, rows: Rows, width: int, alone: bool = False) -> Tensor:
        """Return ``[B, width, size]``. With ``alone``, each word is encoded without context."""
        if alone:
            numbers = {word: n for n, word in enumerate(dict.fromkeys(x for r in rows for x in r))}
            table = torch.cat(self.source([[word] for word in (*numbers, "")]))
            found = [table[[numbers[word] for word in row]] for row in rows]
        else:
            found = self.source(rows)
        padded = nn.utils.rnn.pad_sequence(found, True)
        return _WORD_SCALE * self._mapped(F.pad(padded, (0, 0, 0, width - padded.size(1))))

    def pooled(self, rows: Rows) -> Tensor:
        return self._mapped(torch.cat(self.source(rows, pooled=True)))

    def _mapped(self, features: Tensor) -> Tensor:
        features = F.layer_norm(features.to(self.project.weight), [self.source.size])
        return self.project(self.dropout(features))
