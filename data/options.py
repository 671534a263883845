"""Frozen option dataclasses that check their own values, and the same check for arguments."""

import os
import reprlib
import sys
from collections.abc import Iterable
from dataclasses import dataclass, fields, make_dataclass
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

import msgspec
import numpy as np
from msgspec import Meta

from .errors import InputError

_LARGEST = sys.float_info.max


class Limit(NamedTuple):
    """What may be asked for. A run that was saved under wider limits still opens."""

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
# These enter a model's own sums, in 32 bits.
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


@dataclass(frozen=True, kw_only=True)
class Options:
    def __post_init__(self) -> None:
        hints = get_type_hints(type(self), include_extras=True)
        for field in fields(self):
            value = _converted(field.name, getattr(self, field.name), hints[field.name])
            object.__setattr__(self, field.name, value)


def with_defaults(options: type, **defaults: Any) -> Any:
    """A subclass of ``options`` that differs only in these defaults."""
    hints = get_type_hints(options, include_extras=True)
    changed = [(name, hints[name], value) for name, value in defaults.items()]
    config: Any = make_dataclass("Config", changed, bases=(options,), frozen=True, kw_only=True)
    config.described_by = options
    config.__module__ = sys._getframe(1).f_globals["__name__"]
    return config


def within_limits(options: Any, names: Iterable[str]) -> Any:
    """``options``, if those that the user has named are within their limits."""
    hints = get_type_hints(type(options), include_extras=True)
    for name in names:
        checked(name, getattr(options, name), hints[name])
    return options


def checked(name: str, value: Any, hint: Any) -> Any:
    """An argument, as ``hint`` names it and within its limit."""
    value = _converted(name, value, hint)
    for limit in getattr(_usual(hint), "__metadata__", ()):
        if isinstance(limit, Limit) and value is not None and not limit.low <= value <= limit.high:
            raise refusal(name, value, f"a number from {limit.low:,} to {limit.high:,}")
    return value


def _converted(name: str, value: Any, hint: Any) -> Any:
    """``value`` as the plain Python type that ``hint`` names, so that JSON can hold it."""
    plain = value.item() if isinstance(value, np.generic) else value
    plain = os.fspath(plain) if isinstance(plain, os.PathLike) else plain
    if isinstance(plain, str) and "\0" in plain:
        raise refusal(name, value, "a text with no zero byte")
    try:
        return msgspec.convert(plain, hint)
    except (msgspec.ValidationError, UnicodeError):
        raise refusal(name, value, _wanted(_usual(hint))) from None


def flag(name: str, value: Any) -> bool:
    """The text "no" would otherwise be true."""
    return bool(checked(name, value, bool | int | None))


def checked_path(name: str, value: Any) -> Path:
    """A path that the system can be asked about."""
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


def refusal(name: str, value: Any, wanted: str) -> InputError:
    huge = isinstance(value, int) and abs(value) > 10**40  # Python declines to print the largest.
    shown = "too large" if huge else reprlib.repr(value)
    typed = f"--{name.replace('_', '-')}" if len(name) > 1 else f"-{name}"
    return InputError(f"{name} ({typed}) is {shown}; give {wanted}.")


def _usual(hint: Any) -> Any:
    """The X of ``X | None``."""
    return get_args(hint)[0] if get_origin(hint) in (Union, UnionType) else hint


def _wanted(hint: Any) -> str:
    origin, parts = get_origin(hint), get_args(hint)
    if origin is Literal:
        return "one of " + ", ".join(map(str, parts))
    return parts[1].description if origin is Annotated else f"a {hint.__name__}"
