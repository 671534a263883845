"""The run folder: JSON and safetensors, among which the user may keep files of their own.

One process at a time owns a folder. It drafts a change in a subfolder, and one rename of that
makes the whole change count. The files then move into place, the manifest last. Readers look in
that subfolder first, and the next owner finishes the moves if this one is killed.
"""

import json
import shutil
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from os.path import lexists
from pathlib import Path
from typing import Any, TypedDict
from uuid import uuid4

import filelock
import msgspec

from .. import __version__
from ..catalogue.migration import FORMAT, listed_files, migrate
from ..data import InputError
from ..data.errors import MissingExtra
from ..data.outputs import keep_access, write_file
from ..tasks.pretraining import ROLES

MANIFEST, SCHEMA, HISTORY, SUMMARY = "run.json", "schema.json", "history.json", "summary.json"
WEIGHTS, CHECKPOINT = "weights.safetensors", "checkpoint.safetensors"
ALWAYS, REPORT = (SCHEMA, HISTORY, SUMMARY, WEIGHTS), "report.html"
BORROWED = {role: (f"{role}.json", f"{role}.safetensors") for role in ROLES}  # pretrained networks
_OPTIONAL = {CHECKPOINT, *(name for names in BORROWED.values() for name in names)}
REPORT_OPENING = (
    '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
    '<meta name="viewport" content="width=device-width, initial-scale=1">'
)
_LOCK, _DRAFT, _NEXT = ".pyro-nlp.lock", ".pyro-nlp.draft", "pyro-nlp.next"
Json = dict[str, Any]
_Rows = list[Json]


class _Epoch(TypedDict):
    phase: str
    epoch: float


class _Summary(TypedDict, total=False):
    figures: dict[str, float]
    screened: dict[str, int]
    warnings: list[str]
    findings: list[str]
    confusion: list[tuple[str | float | bool, str | float | bool, int]]
    graph: _Rows
    topics: _Rows
    topic_names: dict[str, str]
    texts: int


_SHAPES = {HISTORY: list[_Epoch], SUMMARY: _Summary}
Files = dict[str, Any]  # by name: JSON data, or a safetensors file's bytes


def read(folder: Path, checkpoint: bool = False) -> Files:
    """The files of one run, in the current format, even while another process replaces them."""
    while True:
        manifest = _manifest(folder)
        try:
            names = _listed(manifest) - ({MANIFEST} if checkpoint else {MANIFEST, CHECKPOINT})
            files = {name: _content(folder, name) for name in sorted(names)}
        except InputError:
            if _manifest(folder) == manifest:
                raise
        else:
            if _manifest(folder) == manifest:
                break
    files[MANIFEST] = manifest
    with blaming(folder):
        migrate(files)
    return files


def own_files(folder: Path) -> set[str]:
    """The names of the run's files; none if the folder holds no run that we can read."""
    try:
        return _listed(_manifest(folder))
    except InputError:
        return set()


def is_own_report(path: Path) -> bool:
    with suppress(OSError):
        page = path.read_bytes() if path.is_file() else b""
        return page.startswith(REPORT_OPENING.encode()) and b'<body><div class="pyro-nlp">' in page
    return False


def _listed(manifest: Json) -> set[str]:
    """A manifest cannot make us touch a file by any other name."""
    return {MANIFEST, *ALWAYS} | _OPTIONAL.intersection(listed_files(manifest))


def _manifest(folder: Path) -> Json:
    if not any(lexists(place / MANIFEST) for place in (folder / _NEXT, folder)):
        raise InputError(f"{folder} holds no run. Give a folder that `pyro-nlp train` wrote.")
    manifest = _content(folder, MANIFEST)
    with blaming(folder / MANIFEST):
        if not (newer := manifest["format"] > FORMAT):
            _listed(manifest)
            if not (isinstance(manifest["model"], str) and isinstance(manifest["config"], dict)):
                raise ValueError("it names no model and options")
    if newer:
        raise InputError(f"{folder} has format {manifest['format']}. Upgrade pyro-nlp to open it.")
    return manifest


def _content(folder: Path, name: str) -> Any:
    with blaming(folder / name):
        try:
            content = (folder / _NEXT / name).read_bytes()
        except FileNotFoundError:
            content = (folder / name).read_bytes()
        if not name.endswith(".json"):
            return content
        msgspec.convert(data := json.loads(content), _SHAPES.get(name, dict))
        return data


@contextmanager
def blaming(path: Path, suspect: str = "") -> Iterator[None]:
    """Whatever goes wrong in making sense of a file is blamed on it, or on a likelier suspect."""
    try:
        yield
    except (MissingExtra, MemoryError):
        raise
    except Exception as error:  # JSON of the wrong shape can fail anywhere, in any library.
        if suspect:
            raise InputError(
                f"{path} does not fit {suspect} ({error}). Use the code that trained it, or train "
                "again."
            ) from None
        raise InputError(
            f"{path} is missing or damaged ({error}). Restore it from a copy, or train again."
        ) from None


class Owner(ExitStack):
    """The right to write one folder, from ``claim`` to the end of the ``with`` block."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self._kept: set[str] = set()  # the files that the next change may leave as they are
        self._outdates = False  # whether that change makes a report of the folder's run stale

    def claim(self, names: Collection[str], overwrite: bool = False) -> None:
        """Fail now, before any work, if a new run of these files could not be written."""
        self._lock()
        if own_files(self.path) and not overwrite:
            raise InputError(
                f"{self.path} already holds a run. Choose another folder, or pass --resume or "
                "--overwrite (resume=True or overwrite=True in Python)."
            )
        self._spare({MANIFEST, *names})

    def resume(self) -> Files:
        """Claim the run that is there, and read it with its checkpoint."""
        _manifest(self.path)
        self._lock()
        self._kept = own_files(self.path)
        return read(self.path, checkpoint=True)

    def write(self, files: Files) -> None:
        """Replace these files, the manifest among them, all at once. A new run's first change
        also removes what is left of the run before it."""
        names, draft = self._kept | files.keys(), self.path / _DRAFT
        # The stamp tells a reader that the folder changed while it read.
        ours = {"format": FORMAT, "version": __version__, "stamp": uuid4().hex}
        files = files | {MANIFEST: ours | {"files": sorted(names - {MANIFEST})} | files[MANIFEST]}
        self._spare(names)
        with self._writing():
            try:
                draft.mkdir()
                for name, content in files.items():
                    if (old := self.path / name).exists():
                        (draft / name).touch(0o600)
                    write_file(draft / name, _encoded(name, content))
                    if old.exists():
                        keep_access(draft / name, old.stat())
                draft.rename(self.path / _NEXT)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
            self._settle()
        if self._outdates and is_own_report(self.path / REPORT):
            with suppress(OSError):
                (self.path / REPORT).unlink()
        self._kept, self._outdates = names, False

    def _lock(self) -> None:
        with self._writing():
            places = self.path, *self.path.absolute().parents
            self.callback(_remove_empty, [place for place in places if not lexists(place)])
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                self.enter_context(filelock.FileLock(self.path / _LOCK, timeout=0))
            except filelock.Timeout:
                raise InputError(
                    f"Another process is writing a run to {self.path}. Wait for it, or choose "
                    "another folder."
                ) from None
            self.callback(_remove_lock, self.path / _LOCK)
            shutil.rmtree(self.path / _DRAFT, ignore_errors=True)
            self._settle()
        self._outdates = bool(own_files(self.path))

    def _spare(self, names: Collection[str]) -> None:
        for name in sorted(set(names) - own_files(self.path)):
            if lexists(self.path / name):
                raise InputError(
                    f"{self.path / name} is no part of a run that this release can read, and a "
                    "run needs its name. Move it, or choose another folder."
                )

    def _settle(self) -> None:
        """Move a change that already counts into place."""
        if not (change := self.path / _NEXT).exists():
            return
        if (change / MANIFEST).exists():
            with suppress(OSError, ValueError, LookupError, TypeError):  # There may be no old run.
                old = _listed(json.loads((self.path / MANIFEST).read_bytes()))
                for name in old - _listed(_manifest(self.path)):
                    (self.path / name).unlink(missing_ok=True)
            for path in sorted(change.iterdir(), key=lambda path: path.name == MANIFEST):
                path.replace(self.path / path.name)
        change.rmdir()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(
                f"Cannot write to {self.path}: {error.strerror}. Choose another."
            ) from None


def _encoded(name: str, content: object) -> bytes:
    if isinstance(content, bytes):
        return content
    return (json.dumps(content, indent=None if name in (SCHEMA, *_OPTIONAL) else 1) + "\n").encode()


def _remove_lock(path: Path) -> None:
    """While it is held: filelock starts again if the file that it has locked is gone."""
    with suppress(OSError):
        path.unlink()


def _remove_empty(folders: list[Path]) -> None:
    with suppress(OSError):
        for folder in folders:
            folder.rmdir()
