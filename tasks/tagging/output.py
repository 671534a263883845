"""A tagger's predictions for other programs: in CoNLL's columns, and for annotation tools."""

from collections.abc import Hashable
from typing import Any

import pandas as pd

from ...data import InputError, Table
from ...data.formats.cells import plain
from ...data.formats.exports import Tool, for_tool
from ...data.formats.writing import Output
from ...data.tokenizer import Split, Tokens


def token_notes(row: dict[Hashable, Any]) -> list[dict[str, str]]:
    notes = [{"Confidence": f"{p:.4f}"} for p in row["confidence"]]
    if "spans" in row:
        inside = {i: s["confidence"] for s in row["spans"] for i in range(s["start"], s["end"])}
        for i, note in enumerate(notes):
            note["SpanConfidence"] = f"{inside[i]:.4f}" if i in inside else "_"
    return notes


def export(tool: Tool, table: Table, predicted: pd.DataFrame, output: Output, split: Split) -> None:
    ending = ".json" if tool == "label-studio" else ".jsonl"
    if output.suffix != ending:
        raise InputError(f"{tool} imports {ending} files. End the name of {output.path} so.")
    rows, own = (
        [],
        table.frame.drop(columns=["text", "answer"], errors="ignore").to_dict("records"),
    )
    for row, tokens in enumerate(table.sentences(split)):
        if not ("spans" in predicted and isinstance(tokens, Tokens)):
            raise InputError("--export needs raw text and a model of entities. Leave it out.")
        nested = (own[row].get(name) for name in ("meta", "data"))
        cells = own[row] | {
            k: v for part in nested if isinstance(part, dict) for k, v in part.items()
        }
        other = {str(k): v for k, v in cells.items() if isinstance(plain(v), str | int | float)}
        other = {key: value for key, value in other.items() if value != tokens.text}
        rows.append(
            for_tool(tool, tokens.text, tokens.offsets, predicted["spans"].iloc[row], other)
        )
    output.rows(pd.DataFrame(rows, dtype=object), listed=True)
