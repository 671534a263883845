from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib import import_module
from typing import Any


class InputError(ValueError):
    """A file, option or run folder cannot be used. The message says where, and what to do."""


class MissingExtra(InputError):
    """A library that only some features need is not installed."""


def suggestion(typed: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else all of them."""
    names = sorted(known)
    if nearest := get_close_matches(typed, names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(names)}."


@contextmanager
def unreadable(path: object, kind: str) -> Iterator[None]:
    """Turn any exception into an ``InputError``, as format libraries raise many kinds."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{path} cannot be read as {kind} ({error}). Save it again.") from None


def optional(module: str, extra: str, purpose: str) -> Any:
    """Import an optional dependency, or raise an error that says how to install it."""
    try:
        return import_module(module)
    except ImportError:
        library = module.partition(".")[0]
        raise MissingExtra(f"{purpose} needs the {extra} extra: pip install {library}") from None
