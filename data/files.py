import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

from .errors import InputError
from .options import Options, refusal

Quoting = Literal["csv", "none"]
LONGEST_LINE = 50_000_000  # characters
BYTE_ORDER_MARK = "\ufeff"
_UNICODE = "utf-8", "utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be"
UNDECODED = re.compile("[\udc80-\udcff]")


@dataclass(frozen=True, kw_only=True)
class Reading(Options):
    """Options for reading the files of one command. They are not saved with a run."""

    encoding: str | None = None  # of text files, such as cp1252; by default Unicode
    # Whether quotation marks in a TSV file enclose cells (csv) or are text (none). By default,
    # whichever fits the file.
    quoting: Quoting | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            "a".encode("utf-8" if self.encoding is None else self.encoding, "surrogateescape")
        except (LookupError, ValueError):
            raise refusal("encoding", self.encoding, "a name such as utf-8 or cp1252") from None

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
    """Return the file's suffix in lower case, ignoring a final .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_lines(path: Path, encoding: str | None = None, strict: bool = True) -> Iterator[str]:
    """Yield each line, including its line ending. The file may be gzipped.

    :param encoding: by default that of the byte-order mark, then the user's choice, then UTF-8.
    :param strict: if false, undecodable bytes are yielded as ``UNDECODED`` characters.
    """
    with opened(path) as stream:
        encoding = encoding or marked_as(path) or current_reading().encoding or "utf-8"
        text = io.TextIOWrapper(stream, encoding, "surrogateescape", newline="")
        for number, line in enumerate(iter(partial(text.readline, LONGEST_LINE + 1), ""), 1):
            if len(line) > LONGEST_LINE:
                raise InputError(
                    f"{path}, line {number} has over {LONGEST_LINE:,} characters. Split it up."
                )
            if "\0" in line:
                raise InputError(
                    f"{path}, line {number} has a zero byte, so it is not text in {encoding}. If "
                    "it is UTF-16, pass --encoding utf-16-le. If it is a workbook or an archive, "
                    "name it .xlsx or unpack it."
                )
            if strict and not line.isascii() and (found := UNDECODED.search(line)):
                near = line[max(found.start() - 20, 0) : found.end() + 20].strip()
                raise InputError(
                    f"{path}, line {number}: not {encoding}, at {UNDECODED.sub('?', near)!r}. If "
                    "that is a stray character, correct it. If the whole file has another "
                    "encoding, name it: --encoding cp1252 for what Excel saves on Windows in "
                    'Western languages (encoding="cp1252" in Python).'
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
    """Open a file for binary reading, and decompress it if it is gzipped."""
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
