"""Hashing of names, so that a run folder can look a name up without storing it readably."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from hashlib import blake2b, shake_256
from typing import Any, TypeVar

T = TypeVar("T")
# Consonants alone, so that a search of the folder finds no name or number by chance.
_LETTERS, _LENGTH = "bcdfghjklmnpqrst", 14
_AS_LETTERS = (16 * _LETTERS).encode()
_HASH = re.compile(f"#[{_LETTERS}]{{{_LENGTH}}}")


def is_hash(name: str) -> bool:
    return _HASH.fullmatch(name) is not None


@lru_cache(maxsize=2**17)
def hashed(name: str) -> str:
    if is_hash(name):
        return name
    digest = blake2b(_bytes(name), digest_size=_LENGTH).digest()
    return "#" + digest.translate(_AS_LETTERS).decode()


def with_hashed_keys(entries: Mapping[str, T]) -> dict[str, T]:
    return {hashed(name): value for name, value in entries.items()}


class Lookup(dict[str, T]):
    """``lookup[name]`` is the value under that name or its hash, or else ``default``."""

    def __init__(self, entries: Iterable[tuple[str, T]], default: T) -> None:
        super().__init__(entries)
        self.default, self._has_hashes = default, any(map(is_hash, self))

    def __missing__(self, name: str) -> T:
        return self.get(hashed(name), self.default) if self._has_hashes else self.default

    def __contains__(self, name: Any) -> bool:
        return self[name] != self.default


def numbered(names: Iterable[str]) -> Lookup[int]:
    """Number the names from 1. Any other name maps to 0."""
    return Lookup(((name, number) for number, name in enumerate(names, 1)), 0)


def sealed(text: str, key: str) -> str:
    """Obscure ``text`` with a mask derived from ``key``. ``unsealed`` reverses it."""
    return _masked(_bytes(text), key).hex()


def unsealed(text: str, key: str) -> str:
    return _masked(bytes.fromhex(text), key).decode(errors="surrogatepass")


def _masked(content: bytes, key: str) -> bytes:
    mask = shake_256(_bytes(key)).digest(len(content))
    return bytes(a ^ b for a, b in zip(content, mask, strict=True))


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
