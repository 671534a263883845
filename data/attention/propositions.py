"""Semantic roles, in the CoNLL-U of the Universal Proposition Banks.

Column 11 marks the predicates. Then comes a column of roles for each predicate, in order.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..formats.conll import Column, ConllTable, Notes, sentence_parts, with_trees
from ..tables import Table

Frames = Sequence[dict[str, Any]]  # each a "predicate", which counts from 0, and its "roles"
_PREDICATE = 10


def read_propositions(path: Path) -> Table:
    return next(proposition_parts(path))


def proposition_parts(path: Path, size: int | None = None) -> Iterator[Table]:
    """A treebank with ``frames``: None for a sentence that has no column 11."""
    for table in map(with_trees, sentence_parts(path, size, wide=True)):
        if isinstance(table, ConllTable) and table.universal:
            frames: Any = [_frames(table, row) for row in range(len(table.frame))]
            table = replace(table, frame=table.frame.assign(frames=frames))
        yield table


def _frames(table: ConllTable, row: int) -> Frames | None:
    cells = [fields[_PREDICATE:] for fields in table.fields(row)]
    if not any(cells):
        return None
    predicates = [i for i, own in enumerate(cells) if own[:1] not in ([], ["_"], ["-"])]
    for i, own in enumerate(cells):
        spare = own[1 + len(predicates) :]
        if len(own) <= len(predicates) or set(spare) - {"_"}:
            raise InputError(
                f"{table.where_token(row, i)}: {_PREDICATE + len(own)} fields, but there are "
                f"{len(predicates)} predicates. Give 11 fields, and one for each predicate."
            )
    return [
        {"predicate": word, "roles": [own[column] for own in cells]}
        for column, word in enumerate(predicates, 1)
    ]


def propositions_text(
    own: ConllTable, fields: dict[int, Column], frames: Sequence[Frames], notes: Notes | None
) -> str:
    """CoNLL-U with ``fields`` filled in. Column 11 has Y for each predicate."""
    tails = [
        [
            [
                "Y" if any(f["predicate"] == i for f in found) else "_",
                *(f["roles"][i] for f in found),
            ]
            for i in range(len(lines))
        ]
        for found, lines in zip(frames, own.token_lines, strict=True)
    ]
    return own.filled(fields, notes, tails)
