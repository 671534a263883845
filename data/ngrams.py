"""TF-IDF vectors of a text's words, of pieces of those, and of pairs of them."""

import zlib
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, pairwise
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .hashing import hashed, is_hash
from .tokenizer import normalize
from .vocabulary import FEWEST_TEXTS, RESERVED, Text, Vocabulary, ranked

# A feature's name starts with its kind: the constant, a word, a piece or a pair. In a text's
# vector, each kind has this squared length.
_KINDS = {"1": 1.0, "w": 1.0, "c": 1.5, "p": 0.75}
_SIZES, _LONGEST = (3, 4, 5), 30  # characters in a piece, and of a word that are cut into pieces
_SPELLED = 100  # Later words give no pieces: a long text has evidence enough in whole words.
# Different texts that must have a pair, or anything that no labelled text has; and that must have
# each word of a pair. Rarer ones teach little, and would let a saved run spell out a text.
_FEWEST, _FEWEST_TO_PAIR = FEWEST_TEXTS, 10
_ROWS_AT_ONCE = 500
Row = Sequence[str]


def idf(spread: Tensor, documents: int) -> Tensor:
    """Smoothed inverse document frequencies."""
    return ((1 + documents) / (1 + spread)).log() + 1


def tf_idf(text: Text, weights: Tensor, kinds: Tensor | None = None) -> Tensor:
    """Sparse ``[B, V]``, without the reserved ids. Each row, or each kind in it, has length 1."""
    rows, ids = text.counts.indices()
    scores = (1 + text.counts.values().log()) * weights.to(ids.device)[ids]
    parts = rows * len(_KINDS) + (0 if kinds is None else kinds.to(ids.device)[ids])
    squares = scores.new_zeros(len(text) * len(_KINDS)).index_add(0, parts, scores.square())
    places, values = torch.stack([rows, ids - len(RESERVED)]), scores * squares.rsqrt()[parts]
    shape = len(text), text.num_words - len(RESERVED)
    return torch.sparse_coo_tensor(places, values, shape, is_coalesced=True, check_invariants=False)


class SparseRows(NamedTuple):
    """A matrix in compressed rows. An entry takes 8 bytes, and one of torch's COO takes 20."""

    starts: Tensor  # of each row's entries, and then their end
    columns: Tensor
    values: Tensor
    width: int

    def __matmul__(self, dense: Tensor) -> Tensor:
        starts, weights = self.starts[:-1], self.values.to(dense)
        return F.embedding_bag(self.columns, dense, starts, mode="sum", per_sample_weights=weights)

    def transposed(self) -> "SparseRows":
        from scipy.sparse import csr_array  # It sorts by counting, with no copy beside the result.

        height, parts = len(self.starts) - 1, (self.values, self.columns, self.starts)
        found = csr_array(tuple(x.cpu().numpy() for x in parts), (height, self.width)).tocsc()
        own = (torch.from_numpy(x) for x in (found.indptr, found.indices, found.data))
        return SparseRows._make([*(x.to(self.values.device) for x in own), height])


class Ngrams(Vocabulary):
    """Features, and how many different texts have each. A pair is kept only as a checksum."""

    def __init__(self, counts: dict[str, int]) -> None:
        super().__init__(counts)
        self._idf = idf(self.frequencies(), counts["1"])
        self.constant = list(counts).index("1")  # the column that is 1 for every text
        self.length = (sum(_KINDS.values()) - 1) ** 0.5  # of a text's other columns, at most
        numbers = {kind: number for number, kind in enumerate(_KINDS)}
        self._kinds = torch.tensor([0] * len(RESERVED) + [numbers[name[0]] for name in counts])
        self._lengths = torch.tensor(list(_KINDS.values())).sqrt()[self._kinds[len(RESERVED) :]]

    @classmethod
    def of(cls, labelled: Iterable[Row], others: Iterable[Row], size: int) -> Self:
        """Where there are too many, those of labelled texts are kept first, and of those words."""
        known = {tuple(map(normalize, tokens)) for tokens in labelled}
        spread = _spread(known.union(tuple(map(normalize, tokens)) for tokens in others))
        words = set[str]().union(*known)
        seen = {"1", *(name for word in words for name in (f"w{word}", *_pieces(word)))}
        seen.update(filter(spread.__contains__, (_name(x) for own in known for x in _pairs(own))))
        order = [name for name, count in spread.items() if count >= _FEWEST or name in seen]
        order.sort(key=lambda x: (x not in seen, x[0] not in "1w", -spread[x], x))
        return cls(ranked(Counter({name: spread[name] for name in order[:size]})))

    @staticmethod
    def key(symbol: str) -> str:
        return symbol[1:] if is_hash(symbol[1:]) else symbol

    def stored(self, is_rare: Callable[[str], bool]) -> dict[str, int]:
        """``counts``, with the rare words and every piece as a kind and a hash."""

        def hides(name: str) -> bool:
            return name[0] == "c" or (name[0] == "w" and is_rare(name[1:]))

        return {x[0] + hashed(self.key(x)) if hides(x) else x: n for x, n in self.counts.items()}

    def columns(self) -> dict[str, int]:
        """Each whole word's, or its hash's."""
        return {name[1:]: i for i, name in enumerate(self.counts) if name[0] == "w"}

    def vectors(self, texts: Sequence[Row], device: torch.device) -> SparseRows:
        """``[B, F]``."""
        pieces = cache(lambda word: self.encode(_pieces(word)))

        def ids(tokens: Row) -> list[int]:
            words = list(map(normalize, tokens))
            whole = self.encode(["1", *(f"w{word}" for word in words), *map(_name, _pairs(words))])
            return [*whole, *chain.from_iterable(map(pieces, words[:_SPELLED]))]

        # These grow in place. Parts that were joined at the end would need twice the memory.
        starts, columns, values = array("i", [0]), array("i"), array("f")
        for start in range(0, len(texts), _ROWS_AT_ONCE):
            text = Text.of(list(map(ids, texts[start : start + _ROWS_AT_ONCE])), len(self))
            part = tf_idf(text, self._idf, self._kinds)
            rows, own = part.indices()
            starts.extend((starts[-1] + rows.bincount(minlength=len(text)).cumsum(0)).tolist())
            columns.frombytes(own.int().numpy().tobytes())
            values.frombytes((part.values() * self._lengths[own]).float().numpy().tobytes())
        parts = (torch.from_numpy(np.asarray(x)).to(device) for x in (starts, columns, values))
        return SparseRows._make([*parts, len(self.counts)])

    def as_new(self, rows: SparseRows, taught: Tensor) -> SparseRows:
        """Labelled texts' vectors, had only the ``taught [F]`` features been in labelled texts.

        A rare feature is kept only because a labelled text has it. A new text loses its own, which
        lengthens the rest of its vector.
        """
        device, columns = rows.values.device, rows.columns.long()
        kept = taught | (self.frequencies()[len(RESERVED) :] > _FEWEST).to(device)
        values, kinds = rows.values * kept[columns], self._kinds[len(RESERVED) :].to(device)
        owners = torch.arange(len(rows.starts) - 1, device=device)
        parts = owners.repeat_interleave(rows.starts.diff()) * len(_KINDS) + kinds[columns]
        squares = values.new_zeros(len(owners) * len(_KINDS)).index_add(0, parts, values.square())
        scales = self._lengths.to(device)[columns] * squares.clamp(min=1e-12).rsqrt()[parts]
        return rows._replace(values=values * scales)


def _pieces(word: str) -> list[str]:
    framed = f" {word[:_LONGEST]} "
    return [f"c{framed[i : i + n]}" for n in _SIZES for i in range(len(framed) - n + 1)]


def _pairs(words: Row) -> Iterator[tuple[str, str]]:
    return pairwise(["", *words])


def _name(pair: tuple[str, str]) -> str:
    return f"p{zlib.crc32(' '.join(pair).encode(errors='replace')):x}"


def _spread(texts: set[tuple[str, ...]]) -> Counter[str]:
    """How many texts have each feature. A piece is credited with the texts of all its words."""
    words = Counter(word for text in texts for word in set(text))
    common = {"", *(word for word, count in words.items() if count >= _FEWEST_TO_PAIR)}
    pairs = Counter(x for text in texts for x in set(_pairs(text)) if common.issuperset(x))
    spread = Counter({_name(pair): count for pair, count in pairs.items() if count >= _FEWEST})
    for word, count in words.items():
        spread[f"w{word}"] = count
        for piece in set(_pieces(word)):
            spread[piece] = min(spread[piece] + count, len(texts))
    return spread + Counter({"1": len(texts)})
