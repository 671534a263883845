import importlib.util
import logging
import sys
import traceback
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from pkgutil import walk_packages
from uuid import uuid4

from ..data.errors import InputError, suggestion
from .entry import AnyEntry, Entry

GROUP = "pyro_nlp.models"
_added: dict[str, AnyEntry] = {}
_log = logging.getLogger(__name__)

FOR_TEXTS = "classifier"  # the classifier to start with
# The most commonly changed options, which --help and the manual list first.
FIRST_OPTIONS = {
    *("seed", "device", "epochs", "max_minutes", "encoder", "estimator", "language"),
    *("text_column", "label_column", "tag_column", "source_column", "target_column"),
    *("none_label", "label_separator"),
    *("num_topics", "seeds", "stop_words", "decoder", "select", "ontology", "database"),
}
AS_GIVEN = {"exact_labels": True}  # options under which each spelling of a label is a class
SEVERAL_LABELS = {"multi_label": True}  # those under which a text has any number of labels
FOR_TABLES = {*SEVERAL_LABELS, "label_separator"}  # those that say how a cell holds several


def entries() -> dict[str, AnyEntry]:
    """Returns every model by name, recipes first, including installed and added ones."""
    found = _installed() | _added | catalogued()
    return {name: found[name] for name in sorted(found, key=lambda x: (not found[x].job, x))}


def find_entry(name: str) -> AnyEntry:
    """Returns the entry with this name, or raises ``InputError``."""
    if (
        entry := _import_by_name(name)
        or catalogued().get(name)
        or _added.get(name)
        or _installed().get(name)
    ):
        return entry
    raise InputError(
        f"There is no model {name!r}. {suggestion(name, entries())} For one of your own, install "
        "its package or pass --entry FILE.py; in Python, import its ENTRY and call add_entry."
    )


def add_entry(entry: AnyEntry) -> None:
    """Let ``train`` and ``load`` find ``entry`` by its name, for the rest of this process.

    It replaces an earlier entry of that name. A name from the catalogue is an error.
    """
    _validate(entry)
    _added[entry.name] = entry


def add_file(path: Path) -> None:
    """Run a file that the user has named, and add each entry that it defines."""
    spec = importlib.util.spec_from_file_location(f"entry_{uuid4().hex}", path.absolute())
    if not path.is_file() or spec is None or spec.loader is None:
        raise InputError(f"--entry {path} is not a Python file. Give one that defines an ENTRY.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.resolve().parent))  # last, so sibling files shadow no package
    try:
        spec.loader.exec_module(module)
        found = [x for x in vars(module).values() if isinstance(x, Entry) and not is_catalogued(x)]
        for entry in found:
            add_entry(entry)
    except Exception as error:  # The user's code may raise anything.
        lines = [
            x.lineno for x in traceback.extract_tb(error.__traceback__) if x.filename == spec.origin
        ]
        hint = " Write from pyro_nlp... in place of the dots." * ("relative import" in str(error))
        what = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}."
        raise InputError(f"{path}{f', line {lines[-1]}' if lines else ''}: {what}{hint}") from error
    if not found:
        raise InputError(f"{path} defines no model. End it with ENTRY = Entry(...).")


@cache
def catalogued() -> dict[str, AnyEntry]:
    return {x.ENTRY.name: x.ENTRY for x in map(import_module, _modules()) if hasattr(x, "ENTRY")}


def _modules() -> list[str]:
    package = import_module(__name__.rpartition(".")[0])
    return [found.name for found in walk_packages(package.__path__, f"{package.__name__}.")]


def _import_by_name(name: str) -> AnyEntry | None:
    """Imports only the module named after the entry, to avoid importing the whole catalogue."""
    if catalogued.cache_info().currsize:
        return None
    own = (import_module(x) for x in _modules() if x.endswith(f".{name}".replace("-", "_")))
    return next((x.ENTRY for x in own if hasattr(x, "ENTRY") and x.ENTRY.name == name), None)


def is_catalogued(entry: AnyEntry) -> bool:
    return (_import_by_name(entry.name) or catalogued().get(entry.name)) is entry


@cache
def _installed() -> dict[str, AnyEntry]:
    """Loads the entry points of installed packages, and skips broken ones with a warning."""
    found: dict[str, AnyEntry] = {}
    for point in entry_points(group=GROUP):
        try:
            _validate(entry := point.load())
            if found.setdefault(entry.name, entry) is not entry:
                raise InputError(f"Another package has a model {entry.name}. Uninstall one.")
        except Exception as error:
            _log.warning(
                "Left out the model at %s. %s: %s", point.value, type(error).__name__, error
            )
    return found


def _validate(entry: object) -> None:
    if not isinstance(entry, Entry):
        raise InputError(f"The entry is a {type(entry).__name__}. Give a catalogue.Entry.")
    if entry.name in catalogued() and not is_catalogued(entry):
        raise InputError(f"{entry.name} is a model of the catalogue. Give yours another name.")
