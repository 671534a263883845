"""Reading text files as people save them, and replacing files whole."""

import codecs
import gzip
import io
import logging
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, BinaryIO

from .errors import InputError

LONGEST_LINE = 50_000_000  # characters
_MARKS = {  # UTF-32's little-endian mark starts with UTF-16's.
    (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE): "utf-32",
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "utf-16",
    (codecs.BOM_UTF8,): "utf-8-sig",
}
# UTF-8's accents and punctuation, a run such as other alphabets give, or a byte that it lacks.
_NOT_WINDOWS = re.compile(
    rb"[\xc2\xc3][\x80-\xbf]|\xe2[\x80-\xbf]{2}|[\xa1-\xff]{4}|[\x81\x8d\x8f\x90\x9d]"
)
_log = logging.getLogger(__name__)


def suffix(path: Path) -> str:
    """In lower case, and before any .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_lines(path: Path, legacy: bool = False) -> Iterator[str]:
    """Each line with its end. The file may be gzipped, and is UTF-8, UTF-16 or Windows-1252.

    :param legacy: take whatever is not Unicode for Latin-1, unasked.
    """
    with _reading(path) as stream:
        status = path.stat()
        encoding = _encoding(path, legacy, status.st_mtime_ns, status.st_size)
        text = io.TextIOWrapper(stream, encoding, newline="")
        for number, line in enumerate(iter(partial(text.readline, LONGEST_LINE + 1), ""), 1):
            if len(line) > LONGEST_LINE:
                raise InputError(
                    f"{path}, line {number} has over {LONGEST_LINE:,} characters. Split it up."
                )
            if "\0" in line:
                raise InputError(
                    f"{path}, line {number} has a zero byte: the file is binary, or UTF-16 without "
                    "its byte-order mark. Save it as UTF-8 text."
                )
            yield line


def read_text(path: Path, legacy: bool = False) -> str:
    return "".join(read_lines(path, legacy))


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Each line's number, from 1, and its text without its end."""
    return enumerate((line.rstrip("\r\n") for line in read_lines(path)), 1)


def split_lines(text: str) -> list[str]:
    """Unlike ``str.splitlines``, this leaves form feeds and Unicode separators inside a line."""
    return re.split(r"\r\n|\n|\r", text)


@contextmanager
def _reading(path: Path) -> Iterator[Any]:
    try:
        if path.exists() and not (path.is_file() or path.is_dir()):
            raise InputError(f"{path} is a pipe or a device. Save its content to a file.")
        with path.open("rb") as stream:
            yield gzip.GzipFile(fileobj=stream) if stream.peek(2)[:2] == b"\x1f\x8b" else stream
    except (gzip.BadGzipFile, EOFError, zlib.error, UnicodeError) as error:
        raise InputError(f"{path} is damaged or cut short ({error}). Restore it.") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give the path of a readable file.") from None


@lru_cache(maxsize=8)  # A file may be read in several passes, and is warned of once.
def _encoding(path: Path, legacy: bool, *_version: int) -> str:
    with _reading(path) as stream:
        start = stream.peek(4)[:4]
        for marks, name in _MARKS.items():
            if start.startswith(marks):
                return name
        if start == b"PK\3\4":
            raise InputError(f"{path} is a workbook or a zip archive. Name it .xlsx, or unpack it.")
        stray = unlike = None
        for number, line in enumerate(iter(partial(stream.readline, 4 * LONGEST_LINE), b""), 1):
            if len(line) == 4 * LONGEST_LINE or b"\0" in line:
                return "latin-1"  # Reading it then names the fault.
            if not line.isascii():
                if stray is None and line.decode(errors="ignore").encode() != line:
                    stray = number
                unlike = unlike or _NOT_WINDOWS.search(line)
    if stray is None:
        return "utf-8"
    if legacy:
        return "latin-1"
    if unlike:
        raise InputError(
            f"{path}, line {stray}: not UTF-8, and the file does not look like Windows-1252. It "
            "mixes encodings or has another. Save it as UTF-8."
        )
    _log.warning("%s, line %d: not UTF-8, so the file is read as Windows-1252.", path, stray)
    return "cp1252"


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A stream that takes the place of ``path`` once it is whole, and never before."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. Make room, or choose another path."
        ) from None


def write_file(path: Path, content: bytes) -> None:
    with replacing(path) as stream:
        stream.write(content)
