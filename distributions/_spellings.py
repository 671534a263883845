"""The bytes of a vocabulary's symbols, and an automaton over bytes lifted to those symbols."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ._tables import Moves, require_room

Spelling = bytes | None  # None if the symbol is no text
_BYTE = re.compile("<0x([0-9A-Fa-f]{2})>")
# Byte-level tokenisers write a printable byte as its own character, and the others from 256 on.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTES = {chr(byte): byte for byte in _PRINTABLE}
_BYTES |= {chr(256 + n): x for n, x in enumerate(x for x in range(256) if x not in _PRINTABLE)}
_CHECKED = 200  # tokens


class Spellings(NamedTuple):
    later: Sequence[Spelling]
    first: Sequence[Spelling]  # At the start of a text, a tokeniser may drop a token's space.


def spellings(symbols: Any) -> Spellings:
    if hasattr(symbols, "convert_ids_to_tokens"):
        return _of_tokenizer(symbols)
    is_list = isinstance(symbols, Sequence | np.ndarray) and len(symbols) > 0
    if not (is_list and all(isinstance(x, str | bytes) for x in symbols)):
        raise TypeError("symbols must be a list of strings, or a Hugging Face tokeniser.")
    found = [x.encode() if isinstance(x, str) else x for x in symbols]
    return Spellings(found, found)


def _of_tokenizer(tokenizer: Any) -> Spellings:
    """What each token adds to the decoded text, at its start and after another token."""
    backend = getattr(tokenizer, "backend_tokenizer", None)
    if backend is None:
        raise TypeError("The tokeniser is not a fast one. Load it with use_fast=True.")
    ids = range(max(backend.get_vocab().values()) + 1)
    names, added = list(map(backend.id_to_token, ids)), backend.get_added_tokens_decoder()
    unwritten = {*tokenizer.all_special_ids, *(i for i in added if added[i].special)}
    unwritten |= {i for i in ids if names[i] is None}
    alone = backend.decode_batch([[i] for i in ids], False)
    whole = [i for i in ids if i not in unwritten and alone[i] and "\ufffd" not in alone[i]]
    anchor = next((i for i in whole if alone[i].isalnum()), whole[0])
    pairs = backend.decode_batch([[anchor, i] for i in ids], False)
    later = [text[len(alone[anchor]) :] for text in pairs]
    some = whole[:: 1 + len(whole) // _CHECKED]
    if backend.decode(some, False) != alone[some[0]] + "".join(later[i] for i in some[1:]):
        raise ValueError(
            "This tokeniser's text is not its tokens' texts joined. Pass a list of strings instead."
        )

    def spelled(i: int, text: str) -> Spelling:
        if i in unwritten or "\ufffd" not in text:
            return None if i in unwritten else text.encode()
        if byte := _BYTE.fullmatch(names[i]):  # The token holds part of a character.
            return bytes.fromhex(byte[1])
        return (
            bytes(map(_BYTES.__getitem__, names[i])) if "\ufffd" not in names[i] else text.encode()
        )

    return Spellings(*([spelled(i, texts[i]) for i in ids] for texts in (later, alone)))


def lifted(moves: Moves, symbols: Spellings) -> tuple[Moves, Moves]:
    """The automaton that reads a symbol where ``moves`` reads its bytes: for a whole text, and for
    one that continues another."""
    table, classes = _walked(moves, symbols.later, len(moves.table))
    later = Moves(table, classes, moves.accepting).trimmed()
    if symbols.first == symbols.later:
        return later, later
    opening, own = _walked(moves, symbols.first, 1)  # A new start state reads the first symbol.
    pairs, classes = np.unique(np.stack([classes, opening[0, own]]), axis=1, return_inverse=True)
    table = np.vstack([pairs[1].astype(np.int32), table[:, pairs[0]]])
    accepting = np.append(moves.accepting[0], moves.accepting)
    return Moves(table + (table >= 0), classes.ravel(), accepting).trimmed(), later


def _walked(moves: Moves, symbols: Sequence[Spelling], count: int) -> tuple[np.ndarray, np.ndarray]:
    """Where the symbols lead from the first ``count`` states, and each symbol's column.

    Symbols whose bytes fall in the same classes are walked once, from the states that can start.
    """
    as_classes, size = moves.classes.astype(np.uint8).tobytes(), len(moves.table)
    keys = [None if symbol is None else symbol.translate(as_classes) for symbol in symbols]
    groups: dict[bytes, list[bytes]] = {}
    for key in sorted((x for x in dict.fromkeys(keys) if x is not None), key=len, reverse=True):
        groups.setdefault(key[:1], []).append(key)
    columns: dict[Spelling, int] = {None: 0}
    require_room(count, total := 1 + sum(map(len, groups.values())))
    found = np.full((total, count), -1, np.int32)
    steps = np.pad(moves.table.T, ((0, 0), (0, 1)), constant_values=-1)  # State -1 stays there.
    for first, group in groups.items():
        live = (steps[first[0], :count] >= 0).nonzero()[0] if first else np.arange(count)
        states, lengths = np.tile(live.astype(np.int32), (len(group), 1)), [*map(len, group)]
        spelled = np.frombuffer(b"".join(x.ljust(lengths[0]) for x in group), np.uint8)
        starts = spelled.reshape(len(group), lengths[0]).astype(np.int32) * (size + 1)
        for depth, going in enumerate(np.searchsorted(-np.array(lengths), -np.arange(lengths[0]))):
            states[:going] = steps.take(starts[:going, depth, None] + states[:going])
        found[len(columns) : len(columns) + len(group), live] = states
        columns |= {key: number for number, key in enumerate(group, len(columns))}
    return found.T, np.array([columns[key] for key in keys])
