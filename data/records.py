"""JSON files that may open with comment lines, read so that each record knows its line."""

import json
import re
from pathlib import Path
from typing import Any

from .errors import InputError
from .files import read_text, split_lines

_COMMENTS = re.compile(r"(?:[ \t]*(?:#.*)?\n)*")
_BETWEEN = re.compile(r"[\s,]*")


def _content(path: Path) -> str:
    """The file's text, with its opening comments left as blank lines."""
    text = "\n".join(split_lines(read_text(path)))
    text = _COMMENTS.sub(lambda comments: "\n" * comments[0].count("\n"), text, count=1)
    if not text.strip():
        raise InputError(f"{path} is empty. Give a JSON file.")
    return text


def _malformed(path: Path, error: Exception) -> InputError:
    if isinstance(error, InputError):
        return error
    if not isinstance(error, json.JSONDecodeError):
        return InputError(f"{path}: a number is too long, or lists nest too deeply. Simplify it.")
    return InputError(f"{path}, line {error.lineno}: {error.msg}. Give well-formed JSON.")


def read_object(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(_content(path))
    except (ValueError, RecursionError) as error:
        raise _malformed(path, error) from None
    if not isinstance(value, dict):
        raise InputError(f"{path} holds a {type(value).__name__}. Give one JSON object.")
    return value


def read_records(path: Path) -> tuple[list[dict[str, Any]], list[int]]:
    """The objects of a JSON list or of JSON Lines, and the line on which each starts."""
    text, decoder = _content(path), json.JSONDecoder()
    records, lines = [], []
    try:
        if text.lstrip().startswith("["):
            json.loads(text)
            text = text.replace("[", " ", 1).rstrip().removesuffix("]")
        end, counted, line = 0, 0, 1
        while (gap := _BETWEEN.match(text, end)) and gap.end() < len(text):
            line, counted = line + text.count("\n", counted, gap.end()), gap.end()
            record, end = decoder.raw_decode(text, gap.end())
            if not isinstance(record, dict):
                raise InputError(f"{path}, line {line}: not an object. Write each as {{...}}.")
            records.append(record)
            lines.append(line)
    except (ValueError, RecursionError) as error:
        raise _malformed(path, error) from None
    return records, lines
