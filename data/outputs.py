"""Atomic file writing that preserves the target's links, permissions and file type."""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO
from uuid import uuid4

from .errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Yield a stream whose content reaches ``path`` only once it is complete."""
    try:
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name a file to write.")
        status = path.stat() if path.exists() else None
        if status and not (status.st_mode & 0o222 and os.access(path, os.W_OK)):
            raise InputError(f"{path} is read-only. Choose another path.")
        # Renaming would cut off a file's other names, and the process that holds /dev/stdout open.
        held = Path(os.path.abspath(path)).parent in (Path("/dev"), Path("/dev/fd"))
        if status and (held or status.st_nlink > 1 or not stat.S_ISREG(status.st_mode)):
            writer = _copied_into(path, "ab" if held else "wb")
        else:
            writer = _renamed_onto(Path(os.path.realpath(path)), status)
        with writer as stream:
            yield stream
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. Make room, or choose another path."
        ) from None


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a folder that becomes ``path`` once it is complete. No file is ever replaced."""
    try:
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise InputError(f"{path} exists. Name a new folder, or an empty one.")
        real = Path(os.path.realpath(path))
        (draft := real.with_name(f".{uuid4().hex}.tmp")).mkdir(parents=True)
        try:
            yield draft
            draft.replace(real)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. Make room, or choose another path."
        ) from None


def write_file(path: Path, content: bytes) -> None:
    with replacing(path) as stream:
        stream.write(content)


def keep_access(path: Path, status: os.stat_result) -> None:
    """Give ``path`` the owner and mode of the file that it is to replace."""
    if hasattr(os, "chown"):
        for owner in (-1, status.st_gid), (status.st_uid, -1):
            with suppress(OSError):  # Only root may give a file away.
                os.chown(path, *owner)
    # Another group must not gain what the old one had.
    mask = 0o777 if path.stat().st_gid == status.st_gid else 0o707
    with suppress(PermissionError):  # Some file systems have no modes.
        path.chmod(status.st_mode & mask)


@contextmanager
def _copied_into(path: Path, mode: str) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() as draft:
        yield draft
        draft.seek(0)
        with path.open(mode) as target:
            shutil.copyfileobj(draft, target)


@contextmanager
def _renamed_onto(path: Path, status: os.stat_result | None) -> Iterator[IO[bytes]]:
    draft = path.with_name(f".{uuid4().hex}.tmp")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft.touch(0o600 if status else 0o666, exist_ok=False)
    try:
        with draft.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if status:
            keep_access(draft, status)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
