"""JSON files: JSON Lines, or one document. Either may open with comment lines."""

import json
import re
from collections.abc import Iterator
from itertools import chain, dropwhile
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..files import numbered_lines

Lines = Iterator[tuple[int, str]]


def read_object(path: Path) -> dict[str, Any]:
    value = _document(path, _lines(path))
    if not isinstance(value, dict):
        raise InputError(f"{path} holds a {type(value).__name__}. Give one JSON object.")
    return value


def numbered_records(path: Path) -> tuple[Iterator[tuple[int, dict[str, Any]]], str]:
    """Return the numbered objects, and whether the numbers count each "line" or list "item"."""
    number, first = next(lines := _lines(path))
    lines = chain([(number, first)], lines)
    if re.fullmatch(r'(?s)\{.*\}|\[\s*".*\}\s*\]', first.strip()):
        values = ((n, _parsed(path, n, line)) for n, line in lines if line.strip())
        return _objects(path, values, "line"), "line"
    value = _document(path, lines)
    return _objects(path, enumerate(value if isinstance(value, list) else [value], 1)), "item"


def _lines(path: Path) -> Lines:
    lines = dropwhile(lambda line: line[1].strip()[:1] in ("", "#"), numbered_lines(path))
    if (first := next(lines, None)) is None:
        raise InputError(f"{path} is empty. Give a JSON file.")
    return chain([first], lines)


def _document(path: Path, lines: Lines) -> Any:
    numbers, texts = zip(*lines, strict=True)
    return _parsed(path, numbers[0], "\n".join(texts))


def _parsed(path: Path, line: int, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", "a number is too long, or lists nest too deeply")
        raise InputError(
            f"{path}, line {line + getattr(error, 'lineno', 1) - 1}: {cause}. Give well-formed "
            "JSON: one document, or an object on each line."
        ) from None


def _objects(
    path: Path, values: Iterator[tuple[int, Any]], unit: str = "item"
) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, value in values:
        if (record := as_record(value)) is None:
            raise InputError(f"{path}, {unit} {number}: not an object. Write each as {{...}}.")
        yield number, record


def as_record(value: object) -> dict[str, Any] | None:
    """An object, or spaCy's pair of a text and an object."""
    match value:
        case dict():
            return value
        case [str(text), dict(rest)]:
            return {"text": text, **rest}
    return None
