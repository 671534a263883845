from collections.abc import Callable, Iterable
from functools import cache, cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ._checks import as_lengths, bad_shape, broadcast
from ._patterns import compiled, containing
from ._spellings import lifted, spellings
from ._tables import Moves


class Automaton:
    """A deterministic finite automaton over V symbols, which starts in state 0.

        Automaton.from_regex(r"\\d{4}-\\d\\d-\\d\\d", tokenizer)

    ``a & b`` accepts what both do, ``a | b`` what either does, and ``~a`` what ``a`` does not. It
    keeps one column for all the symbols that act alike, so a large vocabulary costs little. One
    that is built from patterns or from other automata may have at most 20,000 states.

    :param moves: long ``[Q, V]``: each state's next one after each symbol, or -1 if there is none.
    :param accepting: boolean ``[Q]``.
    """

    def __init__(self, moves: Tensor, accepting: Tensor) -> None:
        moves, accepting = (torch.as_tensor(x, device="cpu") for x in (moves, accepting))
        is_whole = not (moves.is_floating_point() or moves.dtype == torch.bool)
        if moves.dim() != 2 or not moves.numel() or not is_whole:
            raise bad_shape(f"moves, of {moves.dtype},", moves, "whole numbers [Q, V]")
        if accepting.dtype != torch.bool or accepting.shape != moves.shape[:1]:
            raise bad_shape(f"accepting, of {accepting.dtype},", accepting, f"bool [{len(moves)}]")
        if (wrong := (moves.long() < -1) | (moves >= len(moves))).any():
            raise ValueError(
                f"moves{wrong.nonzero()[0].tolist()} is {int(moves[wrong][0])}; give a state "
                f"from 0 to {len(moves) - 1}, or -1 for none."
            )
        self._moves = Moves.of(moves.numpy(), np.arange(moves.size(1)), accepting.numpy().copy())
        # `_later` reads on from a prompt, where a first token keeps its space. `_special` symbols
        # are no text.
        self._later, self._special = self._moves, frozenset[int]()

    @classmethod
    def _of(cls, moves: Moves, later: Moves, special: frozenset[int]) -> Self:
        found = cls.__new__(cls)
        found._moves, found._later, found._special = moves, later, special
        return found

    @classmethod
    def _over(cls, moves: Moves, symbols: Any) -> Self:
        spelled = spellings(symbols)
        special = frozenset(i for i, spelling in enumerate(spelled.later) if spelling is None)
        return cls._of(*lifted(moves, spelled), special)

    @classmethod
    def from_regex(cls, pattern: str, symbols: Any) -> Self:
        """Accepts a sequence if its symbols, joined, match all of ``pattern``.

        :param pattern: in the syntax of Rust's regex, which is close to Python's. It has no
            look-around, back-references or word boundaries, and a literal brace must be escaped.
        :param symbols: a list of strings, or a Hugging Face tokeniser. Its special tokens are never
            accepted, and a token may hold part of a character.
        """
        if not isinstance(pattern, str):
            raise TypeError(f"pattern is a {type(pattern).__name__}; pass a string.")
        return cls._over(compiled(pattern), symbols)

    @classmethod
    def from_phrases(
        cls, symbols: Any, *, required: Iterable[str] = (), forbidden: Iterable[str] = ()
    ) -> Self:
        """Accepts a sequence if its text has every ``required`` phrase and no ``forbidden`` one.

        A phrase matches in its own case, and also within a word. Each required one doubles the
        number of states.
        """
        wanted, barred = ([x] if isinstance(x, str) else list(x) for x in (required, forbidden))
        if not all(isinstance(phrase, str) and phrase for phrase in wanted + barred):
            raise ValueError("A phrase is empty or not a string; pass lists of strings.")
        moves = containing(barred).complement() if barred else compiled("(?s).*")
        for phrase in wanted:
            moves = moves.product(containing([phrase])).minimal()
        return cls._over(moves, symbols)

    @property
    def num_states(self) -> int:
        return len(self._moves.table)

    @property
    def num_symbols(self) -> int:
        return len(self._moves.classes)

    @property
    def moves(self) -> Tensor:
        """The whole table ``[Q, V]``, which is made anew on each call."""
        return torch.from_numpy(self._moves.table).long()[:, self._moves.classes]

    @property
    def accepting(self) -> Tensor:
        return torch.tensor(self._moves.accepting, device="cpu")

    def accepts(self, value: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Whether it accepts each sequence of ``value [..., N]``, up to its length."""
        if (value := torch.as_tensor(value)).is_floating_point() and value.numel():
            raise bad_shape(f"value, of {value.dtype},", value, "long [..., N]")
        lengths = as_lengths(lengths, value.size(-1), value.device, "symbols", least=0)
        broadcast({"value": value.shape[:-1], "lengths": lengths.shape})
        return self._accepts(value.long(), lengths)

    def _accepts(self, value: Tensor, lengths: Tensor) -> Tensor:
        own, is_symbol = self._moves.on(value.device), (value >= 0) & (value < self.num_symbols)
        columns, lengths = own.classes[value.where(is_symbol, 0)], lengths[..., None]
        state = torch.zeros_like(lengths)
        for t in range(value.size(-1)):
            fits = is_symbol[..., t, None] & (state >= 0)
            following = own.table[state, columns[..., t, None]].long().where(fits, -1)
            state = following.where(t < lengths, state)
        found = (own.accepting[state] & (state >= 0))[..., 0]
        return found.expand(torch.broadcast_shapes(found.shape, value.shape[:-1]))

    @cached_property
    def _or_empty(self) -> "Automaton":
        return self | Automaton(torch.full((1, self.num_symbols), -1), torch.tensor([True]))

    @property
    def _in_mid_text(self) -> Self:
        is_same = self._later is self._moves
        return self if is_same else self._of(self._later, self._later, self._special)

    def _with(
        self, other: "Automaton", join: Callable[[Moves, Moves], Moves], special: frozenset[int]
    ) -> Self:
        if self.num_symbols != other.num_symbols:
            raise ValueError(
                f"The automata read {self.num_symbols} and {other.num_symbols} symbols; build both "
                "over the same ones."
            )
        join = cache(join)
        return self._of(join(self._moves, other._moves), join(self._later, other._later), special)

    def __and__(self, other: "Automaton") -> Self:
        if not isinstance(other, Automaton):
            return NotImplemented
        return self._with(other, Moves.product, self._special | other._special)

    def __or__(self, other: "Automaton") -> Self:
        if not isinstance(other, Automaton):
            return NotImplemented
        return self._with(other, Moves.union, self._special & other._special)

    def __invert__(self) -> Self:
        return self._with(self, lambda moves, _: moves.complement(self._special), self._special)

    def __repr__(self) -> str:
        return f"Automaton({self.num_states} states, {self.num_symbols} symbols)"
