"""A text's classes, as doccano, Prodigy, spaCy and Label Studio export them."""

import json
from typing import Any

from ..errors import InputError
from ..tables import Table
from .annotations import STUDIO, newest_answer, unread_rows, with_text
from .cells import LISTS

THEIRS: dict[str, Any] = {
    "labels": LISTS,
    "accept": LISTS,
    "cats": dict,
    **dict.fromkeys(STUDIO, list),
}


def with_tools_text(table: Table) -> Table:
    """With a column ``text``, if Label Studio has put the text elsewhere."""
    nested = any(isinstance(cell, dict) for cell in table.find("data") or ())
    return with_text(table) if nested or table.find("annotation_id") else table


def chosen(table: Table, column: str, warn: bool = False) -> list[Any] | None:
    """Each row's cell of labels, with a tool's form turned into a list. None if it has no column.

    A row that was skipped or rejected, or that nobody has answered, is None. Where the usual
    column is empty, a tool's own serves.

    :param warn: of rows that count as unread.
    """
    columns = {column: own} if (own := table.find(column, "label")) is not None else {}
    for name, kind in THEIRS.items() if column == "label" else ():
        cells = table.find(name) or ()
        if any(isinstance(cell, kind) for cell in cells):
            columns[name] = [cell if isinstance(cell, kind) else None for cell in cells]
    if not columns:
        return None
    labels: list[Any] = [None] * len(table.frame)
    for name, cells in columns.items():
        for row, cell in enumerate(cells):
            try:
                labels[row] = _classes(cell, name) if labels[row] is None else labels[row]
            except (TypeError, ValueError, KeyError, AttributeError):
                raise InputError(
                    f"{table.where(row)}: cannot read {str(cell)[:80]} as labels. Give one string "
                    'or number, or a list such as ["a", "b"].'
                ) from None
    skipped = set[int]()
    if column != "answer" and {"accept", "_input_hash", "_view_id"} & set(table.frame):  # Prodigy
        answers = enumerate(table.find("answer") or ())
        skipped = {row for row, answer in answers if answer in ("reject", "ignore")}
    if {"id", "Comments"} <= set(table.frame):  # doccano gives an unread text an empty list too.
        marked = [None if own is None else own != [] for own in labels]
        skipped = unread_rows(table, marked, "label", warn)
    return [None if row in skipped else own for row, own in enumerate(labels)]


def _classes(cell: Any, column: str) -> Any:
    if isinstance(cell, str) and cell.startswith('{"'):  # an object, in a CSV file
        cell = json.loads(cell)
    if isinstance(cell, dict) and "choices" in cell:  # Label Studio's flat exports
        return list(cell["choices"])
    if isinstance(cell, dict):  # spaCy's scores
        return [name for name, score in cell.items() if score and score >= 0.5] if cell else None
    if column in STUDIO and isinstance(cell, list):
        if (answer := newest_answer(cell)) is None:
            return None
        return [x for part in answer["result"] for x in part.get("value", {}).get("choices", ())]
    return list(cell) if isinstance(cell, LISTS) else cell
