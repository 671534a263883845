"""A class label's one identity, however a DataFrame or a file spells it."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ..data import InputError, Table
from ..data.formats.cells import plain, whole
from ..data.options import PerCall
from ..data.tokenizer import normalize
from .base import TokenOptions

# A whole number, as pandas writes one beside empty cells.
_WHOLE = re.compile(r"(-?\d+)\.0+|\d(?:\.\d+)?e\+\d\d")
# With three digits after it, a comma may set thousands apart.
_DECIMAL_COMMA = re.compile(r"([-+]?\d+(?=,(?!\d{3}$))|[-+]?0),(\d+)")
_BETWEEN_LABELS = re.compile(r"\s*[,;|#]\s*")


@dataclass(frozen=True, kw_only=True)
class LabelOptions(TokenOptions):
    label_column: PerCall[str] = "label"  # the column that holds the label; an empty cell has none
    exact_labels: bool = False  # keep labels apart that differ only in case, or as 1 and 1.0


def identity(label: Any, exact: bool = False) -> str:
    """What the spellings of one class share."""
    return str(label) if exact else normalize(_as_stored(label))


def with_decimal_point(label: Any) -> str:
    found = _DECIMAL_COMMA.fullmatch(text := str(label).strip())
    return ".".join(found.groups()) if found else text


def _as_stored(label: Any) -> str:
    """Without what saving a table changes: 1 to 1.0, 1.5 to 1,5, and True to TRUE or true."""
    text = with_decimal_point(label)
    if found := _WHOLE.fullmatch(text):
        return found[1] or str(whole(float(text)))
    return text.lower() if text.lower() in ("true", "false") else text


def spellings(labels: Iterable[Any], exact: bool) -> list[list[tuple[Any, int]]]:
    """For each class, its spellings and their counts, the commonest first."""
    classes, values = dict[str, Counter[str]](), dict[str, Any]()
    for label in labels:
        values.setdefault(str(label), label)
        classes.setdefault(identity(label, exact), Counter())[str(label)] += 1
    found = ([(values[text], n) for text, n in own.most_common()] for own in classes.values())
    return sorted(found, key=lambda own: str(own[0][0]))


class Classes:
    """Finds a label's number: by its very spelling, or else by its identity."""

    def __init__(self, labels: Sequence[Any], exact: bool) -> None:
        self._key = _as_stored if exact else identity
        self._spelled = {str(label): number for number, label in enumerate(labels)}
        self._numbers = {self._key(label): number for label, number in self._spelled.items()}

    def number(self, label: Any) -> int | None:
        number = self._spelled.get(str(label))
        return self._numbers.get(self._key(label)) if number is None else number


def read_labels(
    config: LabelOptions, table: Table, labels: bool, joined: bool = False
) -> list[Any]:
    """Each row's label or None. Unless ``labels``, none is read.

    :param joined: whether one label may be others joined, as the answer "milk,key" is.
    """
    if not labels:
        return [None] * len(table.frame)
    return single_labels(config, table, table.require(config.label_column, "label"), joined)


def has_lists(config: LabelOptions, table: Table, cells: Sequence[Any]) -> bool:
    """Whether a cell lists two labels or more. Tools also export a single choice as a list."""
    return any(len(_items(config, table, cell, row) or ()) > 1 for row, cell in enumerate(cells))


def label_sets(
    config: LabelOptions, table: Table, cells: Sequence[Any], separator: str | None
) -> list[tuple[Any, ...] | None]:
    """Each row's labels, or None for an empty cell."""
    found: list[tuple[Any, ...] | None] = []
    lists = [_items(config, table, cell, row) for row, cell in enumerate(cells)]
    if not separator:  # It refuses labels that are joined in some way that nobody has named.
        single_labels(
            config, table, [x if y is None else None for x, y in zip(cells, lists, strict=True)]
        )
    for row, (cell, items) in enumerate(zip(cells, lists, strict=True)):
        if items is None:
            items = str(whole(cell)).split(separator) if separator else [cell]
        own = (_scalar(plain(item), table, row) for item in items)
        distinct = {identity(x, config.exact_labels): x for x in own if x is not None}
        found.append(None if cell is None else tuple(distinct.values()))
    return found


def single_labels(
    config: LabelOptions, table: Table, cells: Sequence[Any], joined: bool = False
) -> list[Any]:
    """The one label of each cell, or None."""
    found = [_label(config, table, cell, row) for row, cell in enumerate(cells)]
    if joined or config.exact_labels:
        return found
    # A class's own name may hold a comma. Labels that are joined also occur alone, or swap places.
    texts = [label for label in dict.fromkeys(found) if label is not None]
    joins = {x: [part for part in _BETWEEN_LABELS.split(identity(x)) if part] for x in texts}
    alone = {identity(label) for label in texts}
    firsts = {parts[0] for parts in joins.values() if parts}
    for label, parts in joins.items():
        if len(parts) > 1 and (alone & set(parts) or firsts & set(parts[1:])):
            raise _several(table, found.index(label), _BETWEEN_LABELS.split(label), written=True)
    # So do numbered classes. Halves are decimals all the same, as stars are.
    for label in (x for x in texts if _DECIMAL_COMMA.fullmatch(str(x)) and table.delimiter != ";"):
        first, second = label.split(",")
        swapped = first != second and f"{second}.{first}" in alone
        if second not in ("0", "5") and ({first, second} <= alone or swapped):
            raise _several(table, found.index(label), [first, second], written=True)
    return found


def _items(config: LabelOptions, table: Table, cell: Any, row: int) -> list[Any] | None:
    return None if config.exact_labels and isinstance(cell, str) else table.listed(cell, row)


def _label(config: LabelOptions, table: Table, cell: Any, row: int) -> Any:
    if (items := _items(config, table, cell, row)) is not None:
        if len(items) > 1:
            raise _several(table, row, items, isinstance(cell, str))
        cell = plain(items[0]) if items else None
    return _scalar(cell, table, row)


def _scalar(cell: Any, table: Table, row: int) -> Any:
    if not isinstance(cell, str | int | float | None):
        raise InputError(
            f"{table.where(row)}: the label is a {type(cell).__name__}. Give one string or number."
        )
    return cell.strip() if isinstance(cell, str) else whole(cell)


def _several(table: Table, row: int, labels: Sequence[Any], written: bool) -> InputError:
    return InputError(
        f"{table.where(row)} has several labels ({', '.join(map(str, labels[:5]))}), but this "
        "model takes one label a row. Keep one, or train classifier on lists of labels or with "
        "--label-separator." + " If that is one class's name, pass --exact-labels." * written
    )
