"""The run folder: JSON and safetensors, written so that a reader never finds half a file."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..data import InputError
from ..data.errors import MissingExtra
from ..data.files import write_file

FORMAT = 1
MANIFEST, SCHEMA, HISTORY, SUMMARY = "run.json", "schema.json", "history.json", "summary.json"
WEIGHTS, CHECKPOINT = "weights.safetensors", "checkpoint.safetensors"
ENCODER, ENCODER_WEIGHTS, REPORT = "encoder.json", "encoder.safetensors", "report.html"
_FILES = (MANIFEST, SCHEMA, HISTORY, SUMMARY, WEIGHTS, CHECKPOINT, ENCODER, ENCODER_WEIGHTS, REPORT)


def to_json(value: Any, indent: int | None = 1) -> bytes:
    return (json.dumps(value, indent=indent) + "\n").encode()


def claim(folder: Path, overwrite: bool) -> None:
    """Fail now, before any work, if a new run could not be written to ``folder``."""
    if not overwrite and any((folder / name).exists() for name in _FILES[:-1]):
        raise InputError(
            f"{folder} already holds a run. Choose another folder, or pass --resume or "
            "--overwrite (resume=True or overwrite=True in Python)."
        )
    with _writing(folder):
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        tempfile.TemporaryFile(dir=nearest).close()


def create(folder: Path, files: dict[str, bytes]) -> None:
    """Write a whole run, in place of any other. The user's own files in the folder stay."""
    with _writing(folder):
        existed = folder.exists()
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(
            ".tmp", ".", folder if existed else folder.parent
        ) as stage:
            draft = Path(stage) / "run"
            update(draft, files)
            if not existed:
                draft.rename(folder)
                return
            # The manifest goes first and comes back last, so no mixture of two runs ever opens.
            for name in _FILES:
                (folder / name).unlink(missing_ok=True)
            for name in sorted(files, key=lambda name: name == MANIFEST):
                (draft / name).replace(folder / name)


def update(folder: Path, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        write_file(folder / name, content)


def sweep(folder: Path) -> None:
    """Remove the drafts that a killed process left."""
    with _writing(folder):
        for draft in (path for name in _FILES for path in folder.glob(f".{name}.*.tmp")):
            draft.unlink()


def read_manifest(folder: Path) -> dict[str, Any]:
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{folder} holds no run. Give a folder that `pyro-nlp train` wrote.")
    with reading(folder / MANIFEST) as content:
        manifest = json.loads(content)
        newer = manifest["format"] > FORMAT
    if newer:
        raise InputError(f"{folder} has format {manifest['format']}. Upgrade pyro-nlp to open it.")
    return manifest


@contextmanager
def reading(path: Path) -> Iterator[bytes]:
    with blaming(path):
        yield path.read_bytes()


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Whatever goes wrong in making sense of a file is blamed on it."""
    try:
        yield
    except Exception as error:  # JSON of the wrong shape can fail anywhere, in any library.
        if isinstance(error, MissingExtra):
            raise
        raise InputError(
            f"{path} is missing or damaged ({error}). Restore it from a copy, or train again."
        ) from None


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Choose another.") from None
