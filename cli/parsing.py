"""From the command line to one command and its model's options."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from inspect import getdoc

import tyro

from ..catalogue import entries, find_entry
from ..catalogue.registry import add_file
from ..data import InputError
from ..data.errors import suggestion
from ..data.options import as_flag
from ..inference import NonFiniteLoss
from . import commands
from .base import Command
from .chat import Chat
from .options import Flags
from .topic_commands import Prevalence, Rename
from .training import Train

COMMANDS: dict[str, type[Command]] = {
    "list": commands.List,
    "train": Train,
    "evaluate": commands.Evaluate,
    "predict": commands.Predict,
    "suggest": commands.Suggest,
    "consensus": commands.Consensus,
    "inspect": commands.Inspect,
    "prevalence": Prevalence,
    "name": Rename,
    "sample": commands.Sample,
    "encode": commands.Encode,
    "interpolate": commands.Interpolate,
    "impute": commands.Impute,
    "edit": commands.Edit,
    "chat": Chat,
    "warm": commands.Warm,
}


def dispatch(name: str, arguments: list[str]) -> None:
    with errors_as_messages():
        if name not in COMMANDS:
            raise InputError(f"There is no command {name!r}. {suggestion(name, COMMANDS)}")
        _run(name, arguments)


@contextmanager
def errors_as_messages() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        print(f"pyro-nlp: {error}", file=sys.stderr)
        sys.exit(1 if isinstance(error, NonFiniteLoss) else 2)


def _run(name: str, arguments: list[str]) -> None:
    """The flags depend on the models, so the files that bring some are read first."""
    command, prog = COMMANDS[name], f"pyro-nlp {name}"
    common, rest = tyro.cli(
        Command, prog=prog, args=arguments, return_unknown_args=True, add_help=False
    )
    for path in dict.fromkeys(common.entry):
        add_file(path.expanduser())
    about = getdoc(command)
    if command is not Train:  # The catalogue is imported only if a flag may be a model's.
        own = [x.name for x in fields(command)]
        typed = {x.partition("=")[0] for x in rest if x.startswith("-")}
        models = entries().values() if typed - set(map(as_flag, own)) else ()
        flags = Flags.per_call(filter(command.steers, models), own)
    elif rest and not rest[0].startswith("-"):
        entry = find_entry(rest[0])
        entry.refuse_moved(" ".join(rest).replace("=", " ").replace("_", "-"))
        about = entry.paper or f"Our recipe to {entry.job}." * bool(entry.job)
        flags, prog = Flags.for_training(entry), f"{prog} {entry.name}"
    else:
        usage = f"usage: {prog} {{{','.join(entries())}}} [--help] ..."
        if {"-h", "--help"}.isdisjoint(rest):
            raise InputError(f"Name the model first.\n{usage}")
        return print(usage)
    parsed, options = flags.parse(command, prog=prog, description=about, args=arguments)
    return parsed(options)
