"""Reading text files, and replacing files whole."""

import os
import re
from pathlib import Path

from .errors import InputError


def read_text(path: Path, legacy: bool = False) -> str:
    """The file as UTF-8, less any byte-order mark. ``legacy`` admits Latin-1 too."""
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give the path of a readable file.") from None
    try:
        text = raw.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        if not legacy:
            line = raw.count(b"\n", 0, error.start) + 1
            raise InputError(f"{path}, line {line}: not UTF-8. Save the file as UTF-8.") from None
        text = raw.decode("latin-1")
    if "\0" in text:
        raise InputError(f"{path} is binary or UTF-16. Save it as UTF-8 text.")
    return text


def split_lines(text: str) -> list[str]:
    """Unlike ``str.splitlines``, this leaves form feeds and Unicode separators inside a line."""
    return re.split(r"\r\n|\n|\r", text)


def write_file(path: Path, content: bytes) -> None:
    """Replace ``path`` in one step: a reader, or a crash, finds the old file or the new one."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as stream:
                stream.write(content)
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another path.") from None
