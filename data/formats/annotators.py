"""Who gave each answer: a column ``annotator``, or an annotation tool's own field."""

import re
from collections import defaultdict
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd

from ..errors import InputError
from ..tables import Table
from .annotations import EXPORT, STUDIO, is_given
from .cells import plain, whole

# The first that a row has counts. The second and third are Prodigy's.
NAMING = "annotator", "_annotator_id", "_session_id", EXPORT
_STAMP = re.compile(r"\d{4}-\d\d-\d\d_[\d-]+")  # Prodigy's name for a sitting that has none


class Answers(NamedTuple):
    table: Table  # with a row for each answer, and its ``annotators``; None for a trusted row
    rows: list[int]  # each one's row in the table as it was given


def by_annotator(table: Table) -> Answers:
    """A row that holds several people's answers becomes a row for each.

    Label Studio's ground truth and Prodigy's reviews have no annotator, and so are trusted.
    """
    size = len(table.frame)
    naming = [cells for name in NAMING if (cells := table.find(name))]
    column = next((name for name in STUDIO if name in table.frame), None)
    cells, views = (table.find(x) if x else None for x in (column, "_view_id"))
    found: list[tuple[int, Any, Any]] = []
    for row in range(size):
        name = next((own[row] for own in naming if own[row] is not None), None)
        name = None if views and views[row] == "review" else name
        cell = cells[row] if cells else None
        found += [(row, *answer) for answer in _apart(cell) or [(name, cell)]]
    rows, names = [row for row, _, _ in found], [_name(x, table, row) for row, x, _ in found]
    if cells and any(cell is not cells[row] for row, _, cell in found):
        table = table.take(rows)
        own = {column: [cell for _, _, cell in found], "annotator": names}
        changed = {str(k): pd.Series(x, table.frame.index, object) for k, x in own.items()}
        table = replace(table, frame=table.frame.assign(**changed))
    return Answers(replace(table, annotators=names), rows)


def _apart(cell: Any) -> list[tuple[Any, Any]]:
    """Label Studio has a list of answers, and doccano's older files one of everybody's marks."""
    if not (isinstance(cell, list) and all(isinstance(item, dict) for item in cell)):
        return []
    answers = defaultdict[str, list[Any]](list)
    people = dict[str, Any]()
    for item in filter(is_given, cell):
        if (person := item.get("completed_by", item.get("user"))) is None:
            return []
        person = None if item.get("ground_truth") else person
        people[key := repr(person)] = person
        answers[key].append(item)
    return [(people[key], own) for key, own in answers.items()]


def _name(cell: Any, table: Table, row: int) -> str | None:
    if isinstance(cell, dict):  # Label Studio's user
        cell = cell.get("email") or cell.get("id")
    if not isinstance(cell := plain(cell), str | int | float | None):
        raise InputError(
            f"{table.where(row)}: the annotator is a {type(cell).__name__}. Give each annotator's "
            "answer a row of its own, with one name or number."
        )
    name = None if cell is None else str(whole(cell)).strip()
    return "unnamed" if name and _STAMP.fullmatch(name) else name
