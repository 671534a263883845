"""Frozen option dataclasses that validate their values, and the same checks for arguments."""

import os
import reprlib
import sys
from collections.abc import Iterable
from dataclasses import dataclass, fields
from enum import Enum, auto
from pathlib import Path
from types import UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    NamedTuple,
    TypeVar,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

import msgspec
import numpy as np
from msgspec import Meta

from .errors import InputError

Hint = Any  # a type annotation, as a value
_LARGEST = sys.float_info.max


class Limit(NamedTuple):
    """The range allowed for new input. A run that was saved under wider limits still opens."""

    low: float
    high: float


_FROM_ONE = Meta(ge=1, description="a whole number, 1 or more")
_FROM_ZERO = Meta(ge=0, description="a whole number, 0 or more")
_ABOVE_ZERO = Meta(gt=0, le=_LARGEST, description="a number above 0")
# A threshold or a cap, which costs nothing however large it is.
Count = Annotated[int, _FROM_ONE, Limit(1, 2**63 - 1)]
Natural = Annotated[int, _FROM_ZERO, Limit(0, 2**63 - 1)]
# These take time or memory: passes and updates, the axes of tensors, and layers or rounds.
Passes = Annotated[int, _FROM_ONE, Limit(1, 10**9)]
Steps = Annotated[int, _FROM_ZERO, Limit(0, 10**9)]
Size = Annotated[int, _FROM_ONE, Limit(1, 100_000)]
SizeOrZero = Annotated[int, _FROM_ZERO, Limit(0, 100_000)]
Depth = Annotated[int, _FROM_ONE, Limit(1, 1000)]
DepthOrZero = Annotated[int, _FROM_ZERO, Limit(0, 1000)]
# These enter a model's float32 arithmetic.
Scale = Annotated[float, _ABOVE_ZERO, Limit(1e-9, 10**9)]
Weight = Annotated[
    float, Meta(ge=0, le=_LARGEST, description="a number, 0 or more"), Limit(0, 10**9)
]
Bonus = Annotated[
    float, Meta(ge=-_LARGEST, le=_LARGEST, description="a number"), Limit(-(10**6), 10**6)
]
Positive = Annotated[float, _ABOVE_ZERO]
Rate = Annotated[float, Meta(ge=0, lt=1, description="a number from 0 up to, not including, 1")]
Probability = Annotated[float, Meta(ge=0, le=1, description="a number from 0 to 1")]
Share = Annotated[float, Meta(gt=0, le=1, description="a number above 0 and at most 1")]


class Change(Enum):
    """When an option may differ from what training began with. A subclass inherits the mark."""

    PER_CALL = auto()
    ON_RESUME = auto()


T = TypeVar("T")
PerCall = Annotated[T, Change.PER_CALL]  # at prediction, for one call
OnResume = Annotated[T, Change.ON_RESUME]


@dataclass(frozen=True, kw_only=True)
class Options:
    def __post_init__(self) -> None:
        for name, hint in hints(type(self)).items():
            object.__setattr__(self, name, _converted(name, getattr(self, name), hint))


C = TypeVar("C", bound=Options)


def hints(options: type[Options]) -> dict[str, Hint]:
    """Each option's type, with its range and without its marks."""
    found = get_type_hints(options, include_extras=True)
    return {field.name: _unmarked(found[field.name]) for field in fields(options)}


def _unmarked(hint: Hint) -> Hint:
    if get_origin(hint) is not Annotated:
        return hint
    inner, *notes = get_args(hint)
    notes = [note for note in notes if not isinstance(note, Change)]
    return Annotated[inner, *notes] if notes else inner


def changeable(options: type[Options], when: Change) -> list[str]:
    marked = {
        name
        for base in options.__mro__
        for name, hint in get_type_hints(base, include_extras=True).items()
        if when in getattr(hint, "__metadata__", ())
    }
    return [name for name in hints(options) if name in marked]


def as_flag(name: str) -> str:
    return f"--{name.replace('_', '-')}" if len(name) > 1 else f"-{name}"


def within_limits(options: C, names: Iterable[str]) -> C:
    types = hints(type(options))
    for name in names:
        checked(name, getattr(options, name), types[name])
    return options


def checked(name: str, value: T, hint: Hint) -> T:
    """Return ``value`` converted to the type ``hint``, or raise if it is outside its limits."""
    value = _converted(name, value, hint)
    for limit in getattr(_usual(hint), "__metadata__", ()):
        if isinstance(limit, Limit) and value is not None and not limit.low <= value <= limit.high:
            raise refusal(name, value, f"a number from {limit.low:,} to {limit.high:,}")
    return value


def _converted(name: str, value: Any, hint: Hint) -> Any:
    """``value`` as the plain Python type that ``hint`` names, so that JSON can hold it."""
    plain = value.item() if isinstance(value, np.generic) else value
    plain = os.fspath(plain) if isinstance(plain, os.PathLike) else plain
    if isinstance(plain, str) and "\0" in plain:
        raise refusal(name, value, "a text with no zero byte")
    try:
        return msgspec.convert(plain, hint)
    except (msgspec.ValidationError, UnicodeError):
        raise refusal(name, value, _wanted(_usual(hint))) from None


def flag(name: str, value: object) -> bool:
    """Validate a boolean argument, since a string such as "no" would count as true."""
    return bool(checked(name, value, bool | int | None))


def checked_path(name: str, value: Any) -> Path:
    """Return ``value`` as a ``Path``, or raise if the operating system would reject it."""
    try:
        path = Path(value).expanduser()
        if os.fspath(value):
            path.exists()
            if b"\0" not in os.fsencode(path):
                return path
    except PermissionError as error:
        raise InputError(f"{value}: {error.strerror}. Give another path.") from None
    except (TypeError, ValueError, OSError, RuntimeError):
        pass
    raise refusal(name, value, "the path of a file or folder")


def refusal(name: str, value: object, wanted: str) -> InputError:
    huge = isinstance(value, int) and abs(value) > 10**40  # Python declines to print the largest.
    shown = "too large" if huge else reprlib.repr(value)
    return InputError(f"{name} ({as_flag(name)}) is {shown}; give {wanted}.")


def _usual(hint: Hint) -> Hint:
    return get_args(hint)[0] if get_origin(hint) in (Union, UnionType) else hint


def _wanted(hint: Hint) -> str:
    origin, parts = get_origin(hint), get_args(hint)
    if origin is Literal:
        return "one of " + ", ".join(map(str, parts))
    if origin is Annotated:
        return getattr(parts[1], "description", None) or _wanted(parts[0])
    return f"a {hint.__name__}"
