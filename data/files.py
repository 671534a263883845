"""Reading text files as people save them."""

import gzip
import io
import logging
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Literal

import chardet

from .errors import InputError
from .options import Options, refusal

Quoting = Literal["csv", "none"]
LONGEST_LINE = 50_000_000  # characters
BYTE_ORDER_MARK = "\ufeff"
_UNICODE = "utf-8", "utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be"
_SAMPLE = 2**18  # bytes
UNDECODED = re.compile("[\udc80-\udcff]")
_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Reading(Options):
    """What a user says of the files that one command reads. A run does not keep it."""

    encoding: str | None = None  # of text files, such as cp1250; by default it is guessed
    # Whether quotation marks in a TSV file enclose cells (csv) or are text (none). By default,
    # whichever fits the file.
    quoting: Quoting | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            "a".encode("utf-8" if self.encoding is None else self.encoding, "surrogateescape")
        except (LookupError, ValueError):
            raise refusal("encoding", self.encoding, "a name such as utf-8 or cp1250") from None

    @contextmanager
    def applied(self) -> Iterator[None]:
        before = _READING.set(self)
        try:
            yield
        finally:
            _READING.reset(before)


_READING = ContextVar[Reading]("reading")
_UNSAID = Reading()


def current_reading() -> Reading:
    return _READING.get(_UNSAID)


def suffix(path: Path) -> str:
    """In lower case, and before any .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_lines(path: Path, encoding: str | None = None, strict: bool = True) -> Iterator[str]:
    """Each line with its end. The file may be gzipped.

    :param encoding: where the format fixes it. The user's holds unless there is a byte-order mark.
    :param strict: if not, the bytes that it lacks come as ``UNDECODED`` characters.
    """
    with opened(path) as stream:
        status = path.stat()
        if not encoding and (given := current_reading().encoding) and not marked_as(path):
            encoding = given
        encoding = encoding or _guess(path, status.st_mtime_ns, status.st_size)
        text = io.TextIOWrapper(stream, encoding, "surrogateescape", newline="")
        for number, line in enumerate(iter(partial(text.readline, LONGEST_LINE + 1), ""), 1):
            if len(line) > LONGEST_LINE:
                raise InputError(
                    f"{path}, line {number} has over {LONGEST_LINE:,} characters. Split it up."
                )
            if "\0" in line:
                raise InputError(
                    f"{path}, line {number} has a zero byte, so it is not text in {encoding}. Save "
                    "it as UTF-8 text."
                )
            if strict and not line.isascii() and UNDECODED.search(line):
                raise InputError(
                    f"{path}, line {number}: not {encoding}. Name the file's encoding with "
                    "--encoding (encoding= in Python), or save it as UTF-8."
                )
            yield line.removeprefix(BYTE_ORDER_MARK) if number == 1 else line


def marked_as(path: Path) -> str | None:
    """The encoding of the file's byte-order mark, if it has one."""
    with opened(path) as stream:
        start = stream.read(4)
    return next((x for x in _UNICODE if start.startswith(BYTE_ORDER_MARK.encode(x))), None)


def read_text(path: Path, encoding: str | None = None) -> str:
    return "".join(read_lines(path, encoding))


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Each line's number, from 1, and its text without its end."""
    return enumerate((line.rstrip("\r\n") for line in read_lines(path)), 1)


def split_lines(text: str) -> list[str]:
    """Unlike ``str.splitlines``, this leaves form feeds and Unicode separators inside a line."""
    return re.split(r"\r\n|\n|\r", text)


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """The file's bytes, unzipped."""
    try:
        if path.exists() and not (path.is_file() or path.is_dir()):
            raise InputError(f"{path} is a pipe or a device. Save its content to a file.")
        with path.open("rb") as stream:
            yield gzip.GzipFile(fileobj=stream) if stream.peek(2)[:2] == b"\x1f\x8b" else stream
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is damaged or cut short ({error}). Restore it.") from None
    except UnicodeError as error:
        raise InputError(
            f"{path} is cut short, or in another encoding ({error}). Restore it, or give "
            "--encoding."
        ) from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give the path of a readable file.") from None


@lru_cache(maxsize=8)  # A file may be read in several passes, and its encoding is named once.
def _guess(path: Path, *_version: int) -> str:
    with opened(path) as stream:
        sample = _telling(stream)
    era = chardet.EncodingEra.MODERN_WEB
    name = chardet.detect(sample, encoding_era=era, prefer_superset=True)["encoding"]
    if name is None:
        raise InputError(
            f"{path} does not look like text. If it is a workbook or a zip archive, name it .xlsx "
            "or unpack it. Otherwise give its --encoding."
        )
    if not (sample.isascii() or name.lower().startswith("utf")):
        _log.warning("%s is read as %s, which is a guess. --encoding names another.", path, name)
    return name


def _telling(stream: Any) -> bytes:
    """chardet reads only so much, and lines of plain ASCII would crowd out those that tell."""
    start, lines = stream.read(_SAMPLE), bytearray()
    stream.seek(0)
    if b"\0" not in start:  # Wide characters cannot be cut into lines before they are decoded.
        for line in iter(partial(stream.readline, _SAMPLE), b""):
            lines += b"" if line.isascii() else line
            if len(lines) >= _SAMPLE:
                break
    return bytes(lines) or start
