"""Parsing the cells of a table, which hold a value or a list written as text."""

import ast
import datetime
import json
import re
import warnings
from typing import Any

import numpy as np
import pandas as pd

LISTS = list, tuple, set, frozenset, np.ndarray
_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ITEM = _STRING + r"""|[-+]?\d[\d.e+-]*+|None|True|False"""
# Python puts commas between items, and numpy only spaces. Python would join numpy's strings.
_FLAT = re.compile(rf"[\[({{](?:\s*+(?:np\.\w+\((?:{_ITEM})\)|{_ITEM})[\s,]*+)*+[\])}}]")
_ITEMS = re.compile(rf"(?:np\.\w+\()?({_ITEM})")
_LIKE_A_LIST = re.compile(
    r"""(?sx) \[ \s* (?: ["'{\[] | np\. | array\( ) .* \]
    | \[ \S+ (?: (?<=,) \s \S+ )+ \] | \[ [^\s,]+ (?: , [^\s,]+ )+ \]
    | \[ [-\d.\s]+ \s [-\d.\s]* \]"""
)
_UNCLOSED = re.compile(rf"""array\(\[|\[(?:{_STRING})(?:, ?| )["']""")
_TIGHT = re.compile(r"""\S,\s|["']\S+["']""")  # Tokens between spaces have neither.


def absent(cell: Any) -> bool:
    """Whether this is pandas' mark for a missing cell. None is JSON's null, and is kept."""
    return cell is not None and pd.api.types.is_scalar(cell) and pd.isna(cell)


def plain(cell: Any) -> Any:
    """Convert a cell to a Python value: None if empty, and text for a date or a decimal."""
    if isinstance(cell, str):
        return str(cell) if cell.strip() else None
    if cell is None or absent(cell):
        return None
    if isinstance(cell, np.floating):  # As written: 0.1 in 32 bits is 0.1.
        return float(str(cell))
    cell = cell.item() if isinstance(cell, np.generic) else cell
    if isinstance(cell, datetime.datetime) and cell.timetz() == datetime.time():
        return str(cell.date())
    kept = isinstance(cell, int | float | bytes) or not pd.api.types.is_scalar(cell)
    return cell if kept else str(cell)


def whole(cell: Any) -> Any:
    """pandas turns whole numbers into floats when a cell is empty; this turns them back."""
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


class Item(str):
    """The text of a number or boolean in a list, with the original kept as ``value``."""

    value: Any


def as_item(cell: Any) -> str:
    if isinstance(cell, str):
        return cell
    if (value := whole(plain(cell))) is None:
        return "_"
    item = Item(value)
    item.value = value
    return item


def as_list(cell: Any) -> list[Any] | None:
    """Parse a list written by JSON, Python or numpy. Return None if the cell is not a list.

    :raises ValueError: for text that looks like a list, but cannot be read as one.
    """
    if isinstance(cell, LISTS):
        return list(cell)
    text = cell.strip() if isinstance(cell, str) else ""
    brackets = text[:1] + text[-1:]
    if brackets != "[]" and _UNCLOSED.match(text):
        raise ValueError(text)
    if not (brackets == "[]" or (brackets in ("()", "{}") and re.match(r".\S.*?(, |,\))", text))):
        return None
    if text[1] == text[-2] == " " and not _TIGHT.search(text):
        return None
    try:
        return _parsed(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        if _LIKE_A_LIST.fullmatch(text) and not text[1] == text[-2] == " ":
            raise ValueError(text) from None
        return None


def _parsed(text: str) -> list[Any] | None:
    try:
        found = json.loads(text)
    except ValueError:
        if _FLAT.fullmatch(text):
            text = f"[{', '.join(_ITEMS.findall(text))}]"
        with warnings.catch_warnings(action="ignore"):
            found = ast.literal_eval(text)
        if isinstance(found, list) and ... in found:  # numpy leaves out the middle of a long one.
            raise ValueError(text) from None
    return found if isinstance(found, list) else None
