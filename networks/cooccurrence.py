"""Initial word vectors from the SVD of co-occurrence counts in unlabelled text.

With few labels, most words occur in no labelled text. These vectors put them near words that do.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..data.vocabulary import END, Text
from .encoders import WordEmbedding

Rows = Sequence[Sequence[int]]
_MOST_TOKENS = 2_000_000
_MOST_FACTORS = 32  # The rest of a vector starts at 0, and is free for the task.
_LENGTH = 3.0  # Shorter vectors would soon be trained away.
_OFFSETS = -2, -1, 1, 2


def start_from_text(
    network: nn.Module,
    counting: Callable[[Rows, int, int], Tensor],
    examples: Sequence[Any],
    familiarity: float = 1.0,
) -> None:
    """Initialise the network's ``WordEmbedding`` with the vectors that ``counting`` computes.

    :param familiarity: divides the embedding's ``rarity``, so that rare words are dropped less.
    """
    embedding = next(x for x in network.modules() if isinstance(x, WordEmbedding))
    table, forget = embedding.words.weight.data, embedding.forget
    table.copy_(counting([example.ids for example in examples], *table.shape))
    forget /= forget + familiarity * (1 - forget)


def by_neighbours(rows: Rows, num_words: int, size: int) -> Tensor:
    """Return ``[V, size]`` vectors that are close for words with similar neighbours, as within a
    part of speech. It factorises the square roots of the counts, normalised by row and column."""
    gap = [END] * max(_OFFSETS)
    ids = Text.of([[*row, *gap] for row in _some(rows)], num_words).flat.numpy()
    contexts = [np.roll(ids, -offset) + n * num_words for n, offset in enumerate(_OFFSETS)]
    shape = num_words, len(_OFFSETS) * num_words
    roots = _counted(np.tile(ids, len(_OFFSETS)), np.concatenate(contexts), shape).sqrt()
    words, places = (np.maximum(roots.sum(axis), 1) ** -0.5 for axis in (1, 0))
    return _LENGTH * F.normalize(_factors(roots * words[:, None] * places, size), dim=1)


def by_documents(rows: Rows, num_words: int, size: int) -> Tensor:
    """Return ``[V, size]`` topical word vectors, by latent semantic analysis of TF-IDF weights."""
    from sklearn.feature_extraction.text import TfidfTransformer  # It is slow to import.

    text, weigh = Text.of(_some(rows), num_words), TfidfTransformer(sublinear_tf=True)
    owners = np.arange(len(text)).repeat(text.lengths.numpy())
    table = weigh.fit_transform(_counted(owners, text.flat.numpy(), (len(text), num_words)))
    vectors = _factors(table.T, size) * torch.tensor(weigh.idf_ - 1).float()[:, None]
    usual = vectors.square().sum(1)[text.flat].sum() / max(len(text.flat), 1)
    return _LENGTH * vectors / usual.sqrt().clamp(min=1e-6)


def _some(rows: Rows) -> Rows:
    return rows[:: 1 + sum(map(len, rows)) // _MOST_TOKENS]


def _counted(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> Any:
    from scipy.sparse import csr_array

    return csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape)


def _factors(table: Any, size: int) -> Tensor:
    from sklearn.utils.extmath import randomized_svd

    left = randomized_svd(table.tocsr(), min(size, _MOST_FACTORS, *table.shape), random_state=0)[0]
    return F.pad(torch.tensor(left).float(), (0, size - left.shape[1]))
