"""A tagger's predictions: as spans, in a report, in CoNLL's columns and for annotation tools."""

from collections.abc import Mapping, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any

import pandas as pd

from ...data import InputError, Table
from ...data.formats.brat import entity_lines
from ...data.formats.exports import Tool, for_tool, own_columns
from ...data.formats.writing import FolderOutput, Output
from ...data.schemes import Span, outermost
from ...data.tokenizer import Split, Tokens
from ..base import Row
from ..pictures import Passage, Picture


def described(tokens: Sequence[str], confidences: Mapping[Span, float]) -> list[Row]:
    """A row's "spans", in the order of the text. An entity comes before those within it."""
    return [
        span._asdict()
        | {"text": " ".join(tokens[span.start : span.end])}
        | {"confidence": round(min(confidences[span], 1.0), 6)}
        for span in sorted(confidences, key=lambda span: (span.start, -span.end))
    ]


def spans_of(row: Row) -> list[Span]:
    return [Span(x["start"], x["end"], x["label"]) for x in row.get("spans", ())]


def _layers(row: Row) -> list[list[Row]]:
    """Its outermost spans, then those directly within them, and so on."""
    left, layers = dict(zip(spans_of(row), row["spans"], strict=True)), []
    while left:
        layers.append([left.pop(span) for span in outermost(left)])
    return layers


def pictures(row: Row) -> list[Picture]:
    """The text, once for each depth of entities."""
    if "spans" not in row:
        pairs = enumerate(zip(row["confidence"], row["prediction"], strict=True))
        marks = [(i, i + 1, confidence, str(label)) for i, (confidence, label) in pairs]
        return [Passage.of_tokens(row["tokens"], marks)]
    if not row["spans"]:
        return [Passage([row["text"]])]
    if "start_char" in row["spans"][0]:
        read = itemgetter("start_char", "end_char", "confidence", "label")
        return [Passage.marked(row["text"], map(read, layer)) for layer in _layers(row)]
    read = itemgetter("start", "end", "confidence", "label")
    return [Passage.of_tokens(row["tokens"], list(map(read, layer))) for layer in _layers(row)]


def token_notes(row: Row) -> list[dict[str, str]]:
    notes = [{"Confidence": f"{p:.4f}"} for p in row["confidence"]]
    if "spans" in row:
        spans = reversed(row["spans"])  # The outermost has the last word.
        inside = {i: s["confidence"] for s in spans for i in range(s["start"], s["end"])}
        for i, note in enumerate(notes):
            note["SpanConfidence"] = f"{inside[i]:.4f}" if i in inside else "_"
    return notes


def export(tool: Tool, table: Table, predicted: pd.DataFrame, output: Output, split: Split) -> None:
    texts: list[Any] = table.sentences(split)
    if not ("spans" in predicted and all(isinstance(tokens, Tokens) for tokens in texts)):
        raise InputError("--export needs raw text and a model of entities. Leave it out.")
    if isinstance(output, FolderOutput):
        names = table.names if table.by_file else None
        for row, (tokens, spans) in enumerate(zip(texts, predicted["spans"], strict=True)):
            name = Path(f"{table.start + row + 1:06}" if names is None else names[row])
            output.file(name.with_suffix(".txt"), tokens.text)
            output.file(name.with_suffix(".ann"), "".join(entity_lines(tokens.text, spans)))
        return
    others = own_columns(tool, table, [tokens.text for tokens in texts], output)
    parts = zip(texts, predicted["spans"], others, strict=True)
    rows = [for_tool(tool, x.text, x.offsets, spans, other) for x, spans, other in parts]
    output.rows(pd.DataFrame(rows, dtype=object), listed=True)
