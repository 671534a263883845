"""Batches of documents."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from ...data import Text
from ...data.ngrams import Ngrams, SparseRows, tf_idf
from ...data.tokenizer import gist
from ...networks.pretrained import Pretrained
from ..base import Example
from ..reports import Reports

MOST_UNLABELLED = 20_000
_ENCODED_AT_ONCE = 128
_MATCH = 0.5  # the size of a rule's feature


@dataclass(frozen=True)
class Documents:
    text: Text
    labels: Tensor | None  # [B], class numbers or standardised ratings

    def __len__(self) -> int:
        return len(self.text)


@dataclass(frozen=True)
class FeaturizedDocuments(Documents):
    """With the vectors that linear models read. Each kind is made on first use, and kept."""

    idf: Tensor
    inventory: Ngrams
    pretrained: Pretrained | None
    matches: Tensor | None = None  # [B, features]: 1 where a source's rules for a label match
    reports: Reports | None = None

    @cached_property
    def dense(self) -> Tensor:
        """What a regression reads beside the n-grams."""
        if self.matches is None:
            return self.vectors
        return torch.cat([self.vectors, _MATCH * self.matches], 1)

    @cached_property
    def bag(self) -> Tensor:
        """Sparse ``[B, V]``: the TF-IDF weights of the vocabulary's words."""
        return tf_idf(self.text, self.idf)

    @cached_property
    def bag_by_word(self) -> Tensor:
        return self.bag.t().coalesce()

    @cached_property
    def ngrams(self) -> SparseRows:
        """``[B, F]``."""
        return self.inventory.vectors(self.text.tokens or (), self.text.flat.device)

    @cached_property
    def vectors(self) -> Tensor:
        """``[B, D]``: the pretrained features at length 1. Without any, D is 0."""
        rows, size = self.text.tokens or (), self.pretrained.size if self.pretrained else 0
        vectors = self.idf.new_zeros(len(rows), size, device=self.text.flat.device)
        if self.pretrained is not None:
            source = self.pretrained.to(vectors.device)
            for part in self.text.lengths.argsort(stable=True).split(_ENCODED_AT_ONCE):
                found = source([rows[i] for i in part.tolist()], pooled=True)
                vectors[part] = torch.cat(found).to(vectors)
        return F.normalize(vectors, dim=-1)


def pool(examples: Sequence[Example]) -> list[Example]:
    """One of each text, or copies would make a class of their own. Of too many, a checksum chooses,
    and so the order of the rows does not matter."""
    distinct = {gist(example.tokens): example for example in examples}
    order = sorted(distinct, key=lambda text: zlib.crc32(text.encode(errors="replace")))
    return [distinct[text] for text in order[:MOST_UNLABELLED]]
