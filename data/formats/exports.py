"""Predicted entities as annotation tools import them."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, Literal

from ..tokenizer import Offsets
from .countings import in_graphemes, in_utf16

Tool = Literal["doccano", "doccano-graphemes", "prodigy", "spacy", "label-studio"]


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
        return other | {"text": text, "ents": marks, "tokens": own}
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
