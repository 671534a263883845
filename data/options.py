"""Frozen option dataclasses that check their own values, and the same check for arguments."""

import os
import reprlib
import sys
from dataclasses import dataclass, fields, make_dataclass
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

import msgspec
import numpy as np
from msgspec import Meta

from .errors import InputError

_LARGEST = sys.float_info.max


def _whole(low: int, high: int) -> Meta:
    return Meta(ge=low, le=high, description=f"a whole number from {low} to {high:,}")


# A threshold or a cap, which costs nothing however large it is.
Count = Annotated[int, _whole(1, 2**63 - 1)]
Natural = Annotated[int, _whole(0, 2**63 - 1)]
# These take time or memory: passes and updates, the axes of tensors, and layers or rounds.
Passes = Annotated[int, _whole(1, 10**9)]
Steps = Annotated[int, _whole(0, 10**9)]
Size = Annotated[int, _whole(1, 100_000)]
SizeOrZero = Annotated[int, _whole(0, 100_000)]
Depth = Annotated[int, _whole(1, 1000)]
DepthOrZero = Annotated[int, _whole(0, 1000)]
Bonus = Annotated[float, Meta(ge=-1e6, le=1e6, description="a number from -1e6 to 1e6")]
Positive = Annotated[float, Meta(gt=0, le=_LARGEST, description="a number above 0")]
# These enter a model's own sums, in 32 bits.
Scale = Annotated[float, Meta(ge=1e-9, le=1e9, description="a number from 1e-9 to 1e9")]
Weight = Annotated[float, Meta(ge=0, le=1e9, description="a number from 0 to 1e9")]
Rate = Annotated[float, Meta(ge=0, lt=1, description="a number from 0 up to, not including, 1")]
Probability = Annotated[float, Meta(ge=0, le=1, description="a number from 0 to 1")]
Share = Annotated[float, Meta(gt=0, le=1, description="a number above 0 and at most 1")]


@dataclass(frozen=True, kw_only=True)
class Options:
    def __post_init__(self) -> None:
        hints = get_type_hints(type(self), include_extras=True)
        for field in fields(self):
            value = checked(field.name, getattr(self, field.name), hints[field.name])
            object.__setattr__(self, field.name, value)


def with_defaults(options: type, **defaults: Any) -> Any:
    """A subclass of ``options`` that differs only in these defaults."""
    hints = get_type_hints(options, include_extras=True)
    changed = [(name, hints[name], value) for name, value in defaults.items()]
    config: Any = make_dataclass("Config", changed, bases=(options,), frozen=True, kw_only=True)
    config.described_by = options
    config.__module__ = sys._getframe(1).f_globals["__name__"]
    return config


def checked(name: str, value: Any, hint: Any) -> Any:
    """``value`` as the plain Python type that ``hint`` names, so that JSON can hold it."""
    plain = value.item() if isinstance(value, np.generic) else value
    plain = os.fspath(plain) if isinstance(plain, os.PathLike) else plain
    if isinstance(plain, str) and "\0" in plain:
        raise refusal(name, value, "a text with no zero byte")
    try:
        return msgspec.convert(plain, hint)
    except (msgspec.ValidationError, UnicodeError):
        raise refusal(name, value, _wanted(hint)) from None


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


def _wanted(hint: Any) -> str:
    origin, parts = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):  # The first is the usual one.
        return _wanted(parts[0])
    if origin is Literal:
        return "one of " + ", ".join(map(str, parts))
    return parts[1].description if origin is Annotated else f"a {hint.__name__}"
