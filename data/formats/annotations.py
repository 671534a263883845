"""Entities as character offsets, as doccano, Prodigy, spaCy and Label Studio have them."""

import logging
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from numbers import Real
from typing import Any, NamedTuple, cast

import pandas as pd

from ..errors import InputError
from ..tables import Table
from .cells import LISTS, as_list, plain, whole
from .countings import Mark, in_code_points

STUDIO = "annotations", "completions"  # Label Studio's columns of answers
EXPORT = "export_file"  # In a folder of annotators' exports, the column with each row's file.
_USUAL = *STUDIO, "label", "labels", "entities", "ents", "spans"
_OTHERS = "tokens", "sents", "predictions", "drafts", "relations"  # They too have offsets.
_ENDS = ("start_char", "end_char"), ("start_offset", "end_offset"), ("start", "end")
_REFUSED = "rejected or skipped answers left out"
_NAMING = {"label", "labels", "taxonomy"}  # the keys that give a region its type
_ABOUT = {"choices", "rating", "number", "datetime"}  # Label Studio's other answers on a region
_OF_AN_ANSWER = "id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time"
_FEWEST_UNREAD = 10  # rows
_log = logging.getLogger(__name__)


class Annotated(NamedTuple):
    marks: list[Mark] | None  # None if nobody has answered
    left_out: str = ""  # why the row counts for nothing
    passed_over: int = 0  # other annotators' answers, and rejected marks
    nameless: int = 0  # regions with no label
    broken: Sequence[Mark] = ()  # discontinuous entities, each from its start to its end


def with_text(table: Table) -> Table:
    """As raw text: a tool may have put that under another name, and its own tokens beside it."""
    table = making_way(table, ["tokens"])
    if any(table.find(name) is not None for name in ("text", "tokens")):
        return table
    fields: dict[Hashable, list[Any]] = {}
    if table.find("annotation_id") is not None:  # Label Studio's data beside each answer
        own = (x for x in table.frame if x not in _OF_AN_ANSWER and _kind(table, str(x)) == "other")
        fields = {name: table.find(str(name)) or [] for name in own}
    elif (cells := table.find("data")) is not None:
        rows = [cell if isinstance(cell, dict) else {"text": cell} for cell in cells]
        fields = {name: [row.get(name) for row in rows] for own in rows for name in own}
    if not fields:
        return table
    texts = pd.Series(fields[_annotated_field(table, fields)], table.frame.index, object)
    return replace(table, frame=table.frame.assign(text=texts))


def _annotated_field(table: Table, fields: dict[Hashable, list[Any]]) -> Hashable:
    """Of several that hold text, the one that has what the entities quote."""
    if "text" in fields:
        return "text"
    names = [  # Answers about regions quote the text too, in a list that a CSV file has as JSON.
        name
        for name, cells in fields.items()
        if any(isinstance(x, str) and x and not x.startswith('[{"') for x in cells)
    ]
    if len(names) > 1:
        columns = [str(name) for name in table.frame if _kind(table, str(name)) == "marks"]
        rows = enumerate(_answers(table, columns))
        quotes = [
            (i, x.quoted.split("\\n")[0], x.end) for i, y in rows for x in y.marks or () if x.quoted
        ]
        fitting = [
            name
            for name in names
            if all(
                quote in (text := str(fields[name][i])) and end <= 2 * len(text)
                for i, quote, end in quotes
            )
        ]
        names = fitting if len(fitting) == 1 else names
    if len(names) != 1:
        raise InputError(f"{table.name} has the fields {[*fields]}. Name one of them text.")
    return names[0]


def making_way(table: Table, names: Iterable[Hashable]) -> Table:
    """Those of these columns that are a tool's are renamed, as ``given_spans``."""

    def theirs(name: str) -> bool:
        if name == "tokens":  # Beside offsets, even a list of words is not the input.
            return _kind(table, name) == "marks" or bool(marks_columns(table, None))
        return name == "spans" and _kind(table, name) in ("marks", "groups", "empty")

    renamed = {
        name: f"given_{name}" for name in map(str, names) if name in table.frame and theirs(name)
    }
    return replace(table, frame=table.frame.rename(columns=renamed)) if renamed else table


def marks_columns(table: Table, named: str | None) -> list[str]:
    """Those that hold entities as offsets, if the table has its entities so."""
    by_token = any(table.find(name) for name in ("tags", "ner_tags", "heads", "upos"))
    if table.find("text") is None or (by_token and table.find("tokens") and not named):
        return []
    if named:
        return [named] * (_kind(table, named) != "other")
    names = (str(x) for x in table.frame if str(x).lower().removeprefix("given_") not in _OTHERS)
    kinds = {name: _kind(table, name) for name in names}
    for wanted in "marks", "groups", "predicted":
        if found := [name for name, kind in kinds.items() if kind == wanted]:
            return found
    if table.find("tags") is not None:
        return []
    empty = [name for name, kind in kinds.items() if kind == "empty" and name.lower() in _USUAL]
    answered = table.find("annotation_id") or "accept" in (table.find("answer") or ())
    return empty or ["spans"] * bool(answered)


def _items(cell: Any) -> list[Any] | None:
    """spaCy has its spans in groups."""
    if isinstance(cell, dict) and all(isinstance(x, LISTS) for x in cell.values()):
        return [item for group in cell.values() for item in group]
    return as_list(cell)


def _kind(table: Table, column: str) -> str:
    kind = "other"
    for cell in table.find(column) or ():
        try:
            items = _items(cell)
        except ValueError:
            return "other"
        if items and isinstance(first := items[0], dict):
            if {"result", *(start for start, _ in _ENDS)}.isdisjoint(first):
                return "other"
            about = _ABOUT & first.keys() or isinstance(first.get("text"), list)
            if about and _NAMING.isdisjoint(first):
                return "other"
            ours = {"start_char", "confidence"} <= first.keys()
            return "groups" if isinstance(cell, dict) else "predicted" if ours else "marks"
        if items:
            numbers = isinstance(first, LISTS) and len(first) and isinstance([*first][0], Real)
            named = numbers and (
                column.lower() in (*_USUAL, "tags") or isinstance([*first][-1], str)
            )
            return "marks" if named else "other"
        kind = kind if items is None else "empty"
    return kind


def read_marks(table: Table, columns: Sequence[str]) -> list[Annotated]:
    """Each row's, from all of ``columns`` and in code points."""
    rows, texts = _answers(table, columns), table.texts("text")
    tasks = defaultdict(list)
    flat = any(_cells(table, "annotation_id"))  # Label Studio's, with a row for each answer
    for row, task in enumerate(_cells(table, "id" if flat else "_input_hash")):
        if task is not None and rows[row].marks is not None:
            tasks[str(task), texts[row], table.annotators and table.annotators[row]].append(row)
    made = list(zip(_cells(table, "created_at"), _cells(table, "annotation_id"), strict=True))
    views = _cells(table, "_view_id")
    for own in (own for own in tasks.values() if len(own) > 1):
        if flat:
            own.sort(key=lambda row: _age(*made[row]))
        _merge(rows, own, None if flat else views)
    marks = in_code_points(table, [row.marks or [] for row in rows])
    rows = [x._replace(marks=x.marks and own) for x, own in zip(rows, marks, strict=True)]
    if columns[0] in STUDIO:  # Label Studio tells which tasks were done.
        return rows
    unread = unread_rows(
        table, [None if x.marks is None else bool(x.marks) for x in rows], "entity"
    )
    return [Annotated(None) if row in unread else own for row, own in enumerate(rows)]


def _cells(table: Table, name: str) -> list[Any]:
    return table.find(name) or [None] * len(table.frame)


def _answers(table: Table, columns: Sequence[str]) -> list[Annotated]:
    rows, sides = [], [_cells(table, name) for name in columns]
    said = zip(_cells(table, "answer"), _cells(table, "annotation_id"), strict=True)
    for row, (answer, done) in enumerate(said):
        given = [side[row] for side in sides if side[row] is not None]
        try:
            items = [item for cell in given for item in cast(list[Any], _items(cell))]
            # An empty list of Label Studio's answers is a task that nobody has done.
            answered = items or (given and columns[0] not in STUDIO) or answer == "accept"
            rows.append(_row(items if answered or done else None, answer, bool(done)))
        except (TypeError, ValueError, KeyError, IndexError, AttributeError, OverflowError):
            raise InputError(
                f"{table.where(row)}: cannot read {str(given[0])[:80]} as entities. Give each a "
                'start, an end and one label, as in [[0, 4, "PLACE"]].'
            ) from None
    return rows


def _age(time: Any, number: Any) -> tuple[int, float]:
    """Orders Label Studio's answers from the oldest. Its flat exports list the newest first."""
    moment = pd.to_datetime(str(time), utc=True, errors="coerce", format="ISO8601")
    return moment.value, float(pd.Series(pd.to_numeric(number, errors="coerce")).fillna(0)[0])


def _merge(rows: list[Annotated], own: list[int], views: list[Any] | None) -> None:
    """One text's answers, from the oldest, become the last. In Prodigy, which has ``views``, a yes
    to one entity and a pass for other types add to the earlier ones; any other corrects them."""
    *earlier, last = own
    marks, later = list(rows[last].marks or ()), [last]

    def types(row: int) -> set[str]:
        return {mark.label for mark in rows[row].marks or ()}

    def corrects(new: int, old: int) -> bool:
        if views is None or views[new] == "review":
            return True
        return views[new] != "ner" and not types(new).isdisjoint(types(old))

    left_out = {}
    for row in reversed(earlier):
        if any(corrects(new, row) for new in later):
            left_out[row] = "answers left out for a later one on the same text"
        else:
            left_out[row] = "answers joined to a later one on the same text"
            taken = {mark[:2] for mark in marks}
            marks[:0] = [mark for mark in rows[row].marks or () if mark[:2] not in taken]
        later.append(row)
    rows[last] = rows[last]._replace(marks=marks)
    for row, reason in left_out.items():
        rows[row] = Annotated(None, reason)


def unread_rows(
    table: Table, marked: Sequence[bool | None], what: str, warn: bool = True
) -> set[int]:
    """doccano gives an empty list both for a text with no mark and for one that nobody has read.

    A stretch of those is unread if chance would not have made it: at an end of the file or, since
    real texts without marks cluster, elsewhere only if it is a fifth of the file too.

    :param marked: whether each row has a mark, or None if it has no list.
    """
    said = zip(_cells(table, "answer"), _cells(table, "annotation_id"), strict=True)
    named = (name is not None for name in _cells(table, "annotator"))
    read = [x == "accept" or bool(done) or y for (x, done), y in zip(said, named, strict=True)]
    files = defaultdict[str, list[int]](list)
    for row, name in enumerate(_cells(table, EXPORT)):
        files[str(name)] += [row] * (marked[row] is not None)
    found = (_unread(table, own, marked, read, what, warn) for own in files.values())
    return set[int]().union(*found)


def _unread(
    table: Table,
    answered: list[int],
    marked: Sequence[bool | None],
    read: list[bool],
    what: str,
    warn: bool,
) -> set[int]:
    total, count, unread = len(answered), sum(bool(marked[row]) for row in answered), set[int]()
    for empty, group in groupby(answered, lambda row: not (marked[row] or read[row])):
        size = len(own := list(group))
        outer = own[0] == answered[0] or own[-1] == answered[-1]
        if empty and size >= (_FEWEST_UNREAD if outer else max(5 * _FEWEST_UNREAD, total / 5)):
            chance = sum(math.log1p(-count / (total - i)) for i in range(size))
            if chance < math.log(1e-4 if outer else 1e-9):
                unread.update(own)
                _log.log(
                    logging.WARNING if warn else logging.DEBUG,
                    "%s: this row and the next %d have no %s, and count as unlabelled. If they "
                    'were read, give each the field "answer": "accept".',
                    *(table.where(own[0]), size - 1, what),
                )
    return unread


def newest_answer(answers: list[dict[str, Any]]) -> dict[str, Any] | None:
    """Of Label Studio's answers to a task, the ground truth or else the newest but a skip."""
    given = list(filter(is_given, answers))
    given.sort(key=lambda x: (bool(x.get("ground_truth")), _age(x.get("created_at"), 0)))
    return given[-1] if given else None


def is_given(answer: dict[str, Any]) -> bool:
    return not (answer.get("was_cancelled") or answer.get("skipped"))


def _row(items: list[Any] | None, answer: object, from_studio: bool) -> Annotated:
    if answer in ("reject", "ignore"):
        return Annotated(None, _REFUSED)
    if items is None:
        return Annotated(None)
    passed_over = 0
    if items and isinstance(items[0], dict) and "result" in items[0]:  # Label Studio's answers
        if (newest := newest_answer(items)) is None:
            return Annotated(None, _REFUSED)
        passed_over = sum(map(is_given, items)) - 1
        items = [x["value"] for x in newest["result"] if "start" in x.get("value", ())]
        from_studio = True
    nameless, objects = 0, [x for x in items if isinstance(x, dict)]
    if from_studio or any("labels" in x for x in objects):
        # A region has an item for each of its answers. A taxonomy names it if nothing else does.
        regions = defaultdict(list)
        for item in objects:
            regions[item.get("start"), item.get("end")].append(item)
        named = [
            [x for x in own if x.get("labels") or x.get("label")]
            or [x for x in own if x.get("taxonomy")]
            for own in regions.values()
        ]
        items = [x for x in items if isinstance(x, LISTS)] + [x for own in named for x in own]
        nameless = named.count([])
    kept = [x for x in items if not (isinstance(x, dict) and x.get("answer") == "reject")]
    marks, broken = list[Mark](), list[Mark]()
    for item in kept:
        (broken if isinstance(item, dict) and item.get("fragments") else marks).extend(_marks(item))
    return Annotated(marks, "", passed_over + len(items) - len(kept), nameless, broken)


def _marks(item: Any) -> Iterator[Mark]:
    if isinstance(item, dict):
        start, end = [(item[a], item[b]) for a, b in _ENDS if a in item][0]
        leaves = [path[-1] for path in item.get("taxonomy", ())]
        labels = [item["label"]] if "label" in item else leaves or item["labels"]
        quoted = item.get("text")
    else:
        (start, end, *labels), quoted = item, None
    if isinstance(labels, str) or not len(labels) or any(float(x) % 1 for x in (start, end)):
        raise ValueError
    for label in labels[: None if isinstance(item, dict) else 1]:
        if not isinstance(label := whole(plain(label)), str | int):
            raise TypeError
        yield Mark(
            int(start), int(end), str(label).strip(), quoted if isinstance(quoted, str) else None
        )
