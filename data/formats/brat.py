"""brat's folders, in which each text has its entities in a ``.ann`` file of the same name."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..files import numbered_lines

_ENTITY = re.compile(r"T\S*\t(\S+) (\d+ \d+(?:;\d+ \d+)*)(?:\t(.*))?")
_OTHER = re.compile(r"[REAMN#*]\S*\t")  # relations, events, attributes, links and notes


def read_entities(path: Path, text: str, has_mark: bool) -> list[dict[str, Any]]:
    """Each with its ``start``, ``end`` and ``label``. A discontinuous one has ``fragments``.

    :param has_mark: whether the text had a byte-order mark, which the offsets may count.
    """
    found: list[dict[str, Any]] = []
    for number, line in numbered_lines(path):
        if entity := _ENTITY.fullmatch(line):
            parts = sorted([int(x) for x in part.split()] for part in entity[2].split(";"))
            own = {"start": parts[0][0], "end": parts[-1][1], "label": entity[1]}
            broken = any(text[a[1] : b[0]].strip() for a, b in pairwise(parts))
            found.append(own | ({"fragments": parts} if broken else {"text": entity[3]}))
        elif line.strip() and not _OTHER.match(line):
            raise InputError(
                f"{path}, line {number}: this is not brat's format. Write an entity as T1, a tab, "
                "its type, start and end, a tab and its text."
            )
    earlier = [x | {"start": x["start"] - 1, "end": x["end"] - 1} for x in found]
    fitting = (
        sum(text[x["start"] : x["end"]] == x.get("text") for x in y) for y in (found, earlier)
    )
    return earlier if has_mark and next(fitting) < next(fitting) else found


def entity_lines(text: str, spans: Sequence[dict[str, Any]]) -> Iterator[str]:
    """A type has no space, and an entity over several lines has a fragment for each."""
    lines = re.compile(r"\S(?:[^\r\n]*\S)?")
    for number, span in enumerate(spans, 1):
        parts = list(lines.finditer(text, span["start_char"], span["end_char"]))
        places = ";".join(f"{x.start()} {x.end()}" for x in parts)
        label = "_".join(str(span["label"]).split()) or "Entity"
        yield f"T{number}\t{label} {places}\t{' '.join(x[0] for x in parts)}\n"
        yield f"#{number}\tAnnotatorNotes T{number}\tconfidence {span['confidence']}\n"
