"""Semantic roles, in the CoNLL-U of the Universal Proposition Banks.

Column 11 marks the predicates. Then comes a column of roles for each predicate, in order.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from .conll import Column, ConllTable, Notes, as_universal, read_sentences, with_trees
from .errors import InputError
from .tables import Table

Frames = Sequence[dict[str, Any]]  # each a "predicate", which counts from 0, and its "roles"
_PREDICATE = 10


def read_propositions(path: Path) -> Table:
    """As ``read_treebank``, with ``frames``: None for a sentence that has no column 11."""
    table = with_trees(read_sentences(path, wide=True))
    if not (isinstance(table, ConllTable) and table.universal):
        return table
    frames: Any = [_frames(table, row) for row in range(len(table.frame))]
    return replace(table, frame=table.frame.assign(frames=frames))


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


def write_propositions(
    table: Table,
    path: Path,
    fields: dict[int, Column],
    frames: Sequence[Frames],
    notes: Notes | None,
) -> None:
    """Write CoNLL-U with ``fields`` filled in. Column 11 has Y for each predicate."""
    own = as_universal(table)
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
    own.write(path, fields, notes, tails)
