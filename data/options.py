"""Frozen option dataclasses that check their own values."""

import math
import os
import sys
from dataclasses import dataclass, fields, make_dataclass
from numbers import Integral, Real
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from .errors import InputError


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    wording: str


Count = Annotated[int, Range(1, math.inf, "a whole number, 1 or more")]
Natural = Annotated[int, Range(0, 2**63 - 1, "a whole number, 0 or more")]
Number = Annotated[float, Range(-math.inf, math.inf, "a number")]
Positive = Annotated[float, Range(math.ulp(0), math.inf, "a number above 0")]
Weight = Annotated[float, Range(0, math.inf, "a number, 0 or more")]
Rate = Annotated[float, Range(0, math.nextafter(1, 0), "a number from 0 up to, not including, 1")]
Probability = Annotated[float, Range(0, 1, "a number from 0 to 1")]
Share = Annotated[float, Range(math.ulp(0), 1, "a number above 0 and at most 1")]


@dataclass(frozen=True, kw_only=True)
class Options:
    def __post_init__(self) -> None:
        hints = get_type_hints(type(self), include_extras=True)
        for field in fields(self):
            value = _checked(field.name, getattr(self, field.name), hints[field.name])
            object.__setattr__(self, field.name, value)


def with_defaults(options: type, **defaults: Any) -> Any:
    """A subclass of ``options`` that differs only in these defaults."""
    hints = get_type_hints(options, include_extras=True)
    changed = [(name, hints[name], value) for name, value in defaults.items()]
    config: Any = make_dataclass("Config", changed, bases=(options,), frozen=True, kw_only=True)
    config.described_by = options
    config.__module__ = sys._getframe(1).f_globals["__name__"]
    return config


def _checked(name: str, value: Any, hint: Any) -> Any:
    """``value`` as the plain Python type that ``hint`` names, so that JSON can hold it."""
    origin, parts = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):  # Only `X | None` is used.
        return None if value is None else _checked(name, value, parts[0])
    if origin is Literal:
        if value in parts:
            return value
        wanted = "one of " + ", ".join(map(str, parts))
    elif origin is Annotated:
        kind, bounds = parts
        number = isinstance(value, Integral if kind is int else Real) and type(value) is not bool
        if number and math.isfinite(value) and bounds.low <= value <= bounds.high:
            return kind(value)
        wanted = bounds.wording
    elif hint is str and isinstance(value, os.PathLike):
        return os.fspath(value)
    elif isinstance(value, hint):
        return value
    else:
        wanted = f"a {hint.__name__}"
    raise InputError(f"{name} (--{name.replace('_', '-')}) is {value!r}; give {wanted}.")
