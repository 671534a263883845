"""Flags from the fields of models' configs."""

from collections.abc import Collection, Iterable
from dataclasses import field, fields, make_dataclass
from functools import reduce
from inspect import get_annotations
from operator import or_
from typing import Annotated, Any, NotRequired, TypedDict, TypeVar, get_args, get_origin

import tyro
from tyro._docstrings import get_field_docstring  # It has no public reader of a field's comment.
from tyro.conf import FlagCreatePairsOff, OmitArgPrefixes

from ..api.folder import Json
from ..catalogue.entry import AnyEntry
from ..catalogue.registry import FIRST_OPTIONS
from ..data.options import Change, Hint, Options, changeable, hints

T = TypeVar("T")


class Flags:
    """Options as a ``TypedDict``, from which tyro leaves out those that are not typed."""

    def __init__(self) -> None:
        self.hints: dict[str, Hint] = {}
        self.switches: dict[str, bool] = {}  # the defaults of those that take no value
        self.later: set[str] = set()  # those that the help shows under a heading of their own

    @classmethod
    def for_training(cls, entry: AnyEntry) -> "Flags":
        flags, types = cls(), hints(entry.config)
        for option in fields(entry.config):
            about = meaning(entry.config, option.name)
            flags._add(option.name, types[option.name], about, option.default, str(option.default))
        flags.later = flags.hints.keys() - FIRST_OPTIONS
        return flags

    @classmethod
    def per_call(cls, entries: Iterable[AnyEntry], taken: Collection[str]) -> "Flags":
        """Those of any of ``entries``, since the run that is named may be of any."""
        owners: dict[str, list[type[Options]]] = {}
        for config in (entry.config for entry in entries):
            for name in changeable(config, Change.PER_CALL):
                owners.setdefault(name, []).append(config)
        flags = cls()
        for name in sorted(owners.keys() - set(taken)):
            first, types = owners[name][0], tuple(_bare(hints(x)[name]) for x in owners[name])
            default, either = getattr(first, name, None), reduce(or_, types)
            flags._add(name, either, meaning(first, name), default, "the run's")
        return flags

    def _add(self, name: str, hint: Hint, about: str, default: object, shown: str) -> None:
        if any(get_origin(x) is dict for x in get_args(hint)):  # Flags give such an option as text.
            hint = str
        if hint is bool and isinstance(default, bool):
            self.hints[name], self.switches[name] = (
                Annotated[bool, tyro.conf.arg(help=about)],
                default,
            )
        else:
            described = tyro.conf.arg(help=about, help_behavior_hint=f"(default: {shown})")
            self.hints[name] = NotRequired[Annotated[hint, described]]

    def parse(self, command: type[T], **settings: Any) -> tuple[T, Json]:
        """The command's own arguments, and those of these options that were typed.

        :param settings: of ``tyro.cli``.
        """
        own = "command", Annotated[command, tyro.conf.arg(help="")]
        groups = {"model": [x for x in self.hints if x not in self.later]}
        groups |= {"advanced": [x for x in self.hints if x in self.later]} if self.later else {}
        both: Hint = make_dataclass("Both", [own, *(self._group(*x) for x in groups.items())])
        parsed = tyro.cli(both, config=(FlagCreatePairsOff, OmitArgPrefixes), **settings)
        given = {name: x for group in groups for name, x in getattr(parsed, group).items()}
        unflipped = {name for name, usual in self.switches.items() if given[name] == usual}
        return parsed.command, {name: x for name, x in given.items() if name not in unflipped}

    def _group(self, heading: str, names: list[str]) -> tuple[str, Hint, Any]:
        own = {name: self.hints[name] for name in names}
        switches = {name: x for name, x in self.switches.items() if name in own}
        options = TypedDict("Options", own)  # type: ignore[misc]  # noqa: UP013
        return heading, options, field(default_factory=switches.copy)


def meaning(config: type[Options], name: str) -> str:
    """The field's comment. A subclass that only changes a default need not repeat it."""
    owners = (base for base in config.__mro__ if name in get_annotations(base))
    return next(filter(None, (get_field_docstring(base, name, ()) for base in owners)), "")


def _bare(hint: Hint) -> Hint:
    return get_args(hint)[0] if get_origin(hint) is Annotated else hint
