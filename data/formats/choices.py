"""A text's classes, as doccano, Prodigy, spaCy and Label Studio export them."""

import json
from typing import Any

from ..errors import InputError
from ..tables import Table
from .annotations import newest_answer

_THEIRS = "labels", "accept", "cats", "annotations", "completions"


def chosen(table: Table, column: str) -> list[Any] | None:
    """Each row's cell of labels, with a tool's form turned into a list. None if it has no column.

    A row that was skipped or rejected, or that nobody has answered, is None.
    """
    name, cells = column, table.find(column, "label")
    if column == "label" and not any(cell is not None for cell in cells or ()):
        found = ((x, own) for x in _THEIRS if (own := table.find(x)) is not None)
        name, cells = next(found, (name, cells))
    if cells is None:
        return None
    answers = table.find("answer") or [None] * len(cells)
    labels = []
    for row, (cell, answer) in enumerate(zip(cells, answers, strict=True)):
        try:
            labels.append(None if answer in ("reject", "ignore") else _classes(cell, name))
        except (TypeError, ValueError, KeyError, AttributeError):
            raise InputError(
                f"{table.where(row)}: cannot read {str(cell)[:80]} as labels. Give one string or "
                'number, or a list such as ["a", "b"].'
            ) from None
    return labels


def _classes(cell: Any, column: str) -> Any:
    if isinstance(cell, str) and cell.startswith('{"'):  # an object, in a CSV file
        cell = json.loads(cell)
    if isinstance(cell, dict) and "choices" in cell:  # Label Studio's flat exports
        return list(cell["choices"])
    if isinstance(cell, dict):  # spaCy's scores
        return [name for name, score in cell.items() if score and score >= 0.5] if cell else None
    if column in _THEIRS[-2:] and cell is not None:  # Label Studio's answers
        if (answer := newest_answer(list(cell))) is None:
            return None
        return [
            x for result in answer["result"] for x in result.get("value", {}).get("choices", ())
        ]
    return cell
