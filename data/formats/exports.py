"""Predicted entities and classes, as annotation tools import them."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, Literal

from ..errors import InputError
from ..schemes import Span, outermost
from ..tables import Table
from ..tokenizer import Offsets
from .cells import plain
from .countings import in_graphemes, in_utf16
from .writing import Output

Record = dict[str, Any]
Tool = Literal["doccano", "doccano-graphemes", "prodigy", "spacy", "label-studio", "brat"]


def own_columns(tool: Tool, table: Table, texts: Sequence[str], output: Output) -> list[Record]:
    """Each row's strings and numbers other than its text, once ``output`` is found to suit."""
    ending = ".json" if tool == "label-studio" else ".jsonl"
    if output.suffix != ending:
        raise InputError(f"{tool} imports {ending} files. End the name of {output.path} so.")
    found, rows = [], table.frame.drop(columns=["text", "answer"], errors="ignore")
    for row, text in zip(rows.to_dict("records") or [{}] * len(texts), texts, strict=True):
        parts = [part for name in ("meta", "data") if isinstance(part := row.get(name), dict)]
        cells = row | {key: value for part in parts for key, value in part.items()}
        own = ((str(k), x) for k, x in cells.items() if isinstance(plain(x), str | int | float))
        found.append({key: value for key, value in own if value != text})
    return found


def classes_for_tool(
    tool: Tool, text: str, row: Record, classes: Sequence[Any], other: Record
) -> Record:
    """One ``row`` of a classifier's predictions."""
    said = row["prediction"]
    chosen = [str(x) for x in (said if isinstance(said, list) else [said]) if x is not None]
    names = list(map(str, classes))
    if tool == "spacy":
        return other | {"text": text, "cats": {name: float(name in chosen) for name in names}}
    if tool == "prodigy":
        options = [{"id": name, "text": name} for name in names]
        return {"text": text, "options": options, "accept": chosen, "meta": other}
    if tool == "label-studio":
        result = {"from_name": "label", "to_name": "text", "type": "choices"}
        answer = {"model_version": "pyro-nlp", "result": [result | {"value": {"choices": chosen}}]}
        score = {"score": row["confidence"]} if chosen else {}
        return {"data": other | {"text": text}, "predictions": [answer | score]}
    return other | {"text": text, "label": chosen}


def for_tool(
    tool: Tool, text: str, places: Offsets, spans: Sequence[dict[str, Any]], other: dict[str, Any]
) -> dict[str, Any]:
    """One row of predictions.

    :param places: of the tokens.
    :param other: the user's own columns.
    """
    marks = [{"start": x["start_char"], "end": x["end_char"], "label": x["label"]} for x in spans]
    if tool in ("doccano", "doccano-graphemes"):
        counts = (in_utf16 if tool == "doccano" else in_graphemes)(text)
        label = [[counts[x["start"]], counts[x["end"]], x["label"]] for x in marks]
        return other | {"text": text, "label": label}
    if tool == "label-studio":
        return _for_studio(text, spans, other)
    tokens = list(_spacy_tokens(text, places))
    if tool == "spacy":
        own = [{key: token[key] for key in ("id", "start", "end")} for token in tokens]
        outer = [x._asdict() for x in outermost(Span(**mark) for mark in marks)]
        nested = {"spans": {"sc": marks}} if len(outer) < len(marks) else {}  # `ents` cannot nest.
        return other | {"text": text, "ents": outer, "tokens": own} | nested
    first, last = ({token[key]: token["id"] for token in tokens} for key in ("start", "end"))
    marks = [x | {"token_start": first[x["start"]], "token_end": last[x["end"]]} for x in marks]
    return {"text": text, "tokens": tokens, "spans": marks, "meta": other}


def _spacy_tokens(text: str, places: Offsets) -> Iterator[dict[str, Any]]:
    """spaCy and Prodigy have a token for every character but one space after a word."""
    ends, number, after_word = sorted({0, len(text)}.union(*places)), 0, False
    runs = re.compile(r"\s+|\S+")
    pieces = [x.span() for a, b in pairwise(ends) for x in runs.finditer(text, a, b)]
    for start, end in pieces:
        start += after_word and text[start] == " "
        after_word = not text[end - 1].isspace()
        if start < end:
            spaced = after_word and text[end : end + 1] == " "
            yield {"text": text[start:end], "start": start, "end": end, "id": number, "ws": spaced}
            number += 1


def _for_studio(
    text: str, spans: Sequence[dict[str, Any]], other: dict[str, Any]
) -> dict[str, Any]:
    results = [
        {
            "id": str(number),
            "from_name": "label",
            "to_name": "text",
            "type": "labels",
            "value": {
                "start": x["start_char"],
                "end": x["end_char"],
                "text": x["text"],
                "labels": [x["label"]],
            },
            "score": x["confidence"],
        }
        for number, x in enumerate(spans)
    ]
    return {
        "data": other | {"text": text},
        "predictions": [{"model_version": "pyro-nlp", "result": results}],
    }
