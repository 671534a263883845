from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Self

import numpy as np
import torch
from torch import Tensor

from .hashing import Lookup, hashed, is_hash
from .tokenizer import gist, lowered, normalize, visible

UNKNOWN = 0  # Also fills padding, which lengths mark.
END = 1  # Opens and closes a generated text, and a word's spelling.
RESERVED = ("<unk>", "</s>")
FEWEST_TEXTS = 3  # A saved run names no word that fewer different texts hold.
_STOCK_ROWS, _STOCK_SHARE = 10, 0.05
_SPELLED = 12  # A long token is spelled by this many characters from each end.
_REMEMBERED = 100_000  # spellings


class Vocabulary:
    """Symbols and their counts in training, numbered after the two reserved ones.

    :param counts: by symbol or, from a saved run, by its hash.
    :ivar symbols: by number. One that is known only by its hash is shown as unknown.
    """

    def __init__(self, counts: dict[str, int]) -> None:
        self.counts = counts
        self.symbols = [*RESERVED, *(RESERVED[UNKNOWN] if is_hash(x) else x for x in counts)]
        ids = [*enumerate(counts, len(RESERVED))]  # Of two with one key, the commoner is read.
        self._ids = Lookup(((self.key(symbol), i) for i, symbol in reversed(ids)), UNKNOWN)
        self._spellings: dict[str, list[int]] = {}

    @classmethod
    def fit(cls, symbols: Iterable[str], size: int | None = None, min_count: int = 1) -> Self:
        return cls(ranked(cls.merged(Counter(symbols)), size, min_count))

    @staticmethod
    def merged(counts: Counter[str]) -> Counter[str]:
        """Merge the counts of all the forms that share an id."""
        return counts

    @staticmethod
    def key(symbol: str) -> str:
        """Return the normal form by which a symbol is looked up."""
        return symbol

    def __len__(self) -> int:
        return len(self.symbols)

    def __contains__(self, symbol: object) -> bool:
        return self.key(str(symbol)) in self._ids

    def encode(self, symbols: Iterable[str]) -> list[int]:
        return list(map(self._ids.__getitem__, symbols))

    def concealed(self, hides: Callable[[str], bool] = lambda _: True) -> dict[str, int]:
        """Return ``counts`` with hashes in place of the symbols for which ``hides`` is true."""
        found = {}
        for i, (symbol, count) in enumerate(self.counts.items(), len(RESERVED)):
            if hides(key := self.key(symbol)):
                symbol = hashed(key if self._ids[key] == i else f"\0{i}")
            found[symbol] = count
        return found

    def revealed(self, counts: dict[str, int]) -> dict[str, int]:
        """Replace the hashes in ``counts`` by their symbols, where this vocabulary has them."""
        names = {hashed(self.key(symbol)): symbol for symbol in self.counts if symbol not in counts}
        return {names.get(symbol, symbol): count for symbol, count in counts.items()}

    def spelling(self, token: str) -> list[int]:
        """Return the ids of a token's characters, with the end symbol on both sides."""
        if token not in self._spellings:
            if len(self._spellings) >= _REMEMBERED:
                self._spellings.clear()
            word = visible(token)
            short = word if len(word) <= 2 * _SPELLED else word[:_SPELLED] + word[-_SPELLED:]
            self._spellings[token] = [END, *self.encode(short), END]
        return self._spellings[token]

    def frequencies(self) -> Tensor:
        """``[V]`` counts, 0 for the reserved symbols."""
        return torch.tensor([0.0] * len(RESERVED) + list(self.counts.values()))


class Words(Vocabulary):
    """Words, whatever their case. Each is listed under its commonest spelling in lower case."""

    key = staticmethod(normalize)

    @staticmethod
    def merged(counts: Counter[str]) -> Counter[str]:
        forms: dict[str, Counter[str]] = {}
        for token, count in counts.items():
            spelling = lowered(token).replace("i\u0307", "i")  # Python lowers İ to those two.
            spelling = spelling.replace("\u0e4d\u0e32", "\u0e33")  # NFKC splits this Thai vowel.
            forms.setdefault(normalize(token), Counter())[spelling] += count
        # One that occurs as it is comes first, since lowering IŞIK or STRASSE misspells them.
        return Counter(
            {max(x, key=lambda word: (word in counts, x[word])): x.total() for x in forms.values()}
        )

    def encode(self, symbols: Iterable[str]) -> list[int]:
        return super().encode(map(normalize, symbols))


def rare_words(texts: Iterable[Sequence[str]]) -> set[str]:
    """Return the normalised words that are too rare for a saved run to name.

    Copies of a text count once, unless they are common enough to be a stock phrase.
    """
    seen, spread, rows, total = set[int](), Counter[str](), Counter[str](), 0
    for tokens in texts:
        rows.update(words := set(map(normalize, tokens)))
        if (mark := hash(gist(tokens))) not in seen:
            spread.update(words)
        seen.add(mark)
        total += 1
    stock = max(_STOCK_ROWS, _STOCK_SHARE * total)
    return {word for word, count in rows.items() if spread[word] < FEWEST_TEXTS and count < stock}


def ranked(counts: Counter[str], size: int | None = None, min_count: int = 1) -> dict[str, int]:
    """Sort symbols by count, then length, then alphabet. Sorting by first use would let a saved
    vocabulary reveal the training texts."""
    kept = [(symbol, n) for symbol, n in counts.most_common(size) if n >= min_count]
    return dict(sorted(kept, key=lambda item: (-item[1], -len(item[0]), item[0])))


@dataclass(frozen=True)
class Text:
    """B sequences of ids, stored end to end. Padded and bag forms are built only on request."""

    flat: Tensor  # [total tokens]
    lengths: Tensor  # [B]
    num_words: int
    spellings: "Text | None" = None  # the characters of each distinct token
    spelled_as: "Text | None" = None  # each token's row in `spellings`
    tokens: Sequence[Sequence[str]] | None = None  # as written, for a pretrained encoder

    @classmethod
    def of(
        cls, rows: Sequence[Sequence[int]], num_words: int, device: torch.device | str = "cpu"
    ) -> "Text":
        flat = torch.from_numpy(np.fromiter(chain.from_iterable(rows), np.int64))
        return cls(flat.to(device), torch.tensor(list(map(len, rows)), device=device), num_words)

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def real(self) -> Tensor:
        """``[B, N]``, false in padding. N is at least 1, even if every row is empty."""
        width = max(int(self.lengths.max()), 1)
        return torch.arange(width, device=self.flat.device) < self.lengths[:, None]

    @cached_property
    def ids(self) -> Tensor:
        """The padded ids, ``[B, N]``."""
        return self.flat.new_zeros(self.real.shape).masked_scatter(self.real, self.flat)

    @cached_property
    def counts(self) -> Tensor:
        """A sparse ``[B, V]`` bag of the known words."""
        rows = torch.repeat_interleave(self.lengths)
        cells = (rows * self.num_words + self.flat)[self.flat > END]
        cells, counts = cells.unique(return_counts=True)
        return torch.sparse_coo_tensor(
            torch.stack([cells // self.num_words, cells % self.num_words]),
            counts.to(torch.get_default_dtype()),
            (len(self), self.num_words),
            is_coalesced=True,
            check_invariants=False,
        )
