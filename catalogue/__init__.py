"""The models. Each is one file, which defines an ``ENTRY``, in its family's folder."""

from functools import cache
from importlib import import_module
from pkgutil import walk_packages

from ..data.errors import InputError, suggestion
from .entry import Entry, System

__all__ = ["Entry", "System", "entries", "find_entry"]


@cache
def entries() -> dict[str, Entry]:
    modules = (import_module(found.name) for found in walk_packages(__path__, f"{__name__}."))
    listed = (module.ENTRY for module in modules if hasattr(module, "ENTRY"))
    return {entry.name: entry for entry in sorted(listed, key=lambda entry: entry.name)}


def find_entry(name: str) -> Entry:
    if name not in entries():
        raise InputError(f"There is no model {name!r}. {suggestion(name, entries())}")
    return entries()[name]
