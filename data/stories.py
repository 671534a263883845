"""Questions about stories, in the format of the bAbI tasks (Weston et al., 2015)."""

from pathlib import Path

import pandas as pd

from .errors import InputError
from .files import read_text, split_lines
from .tables import Table, is_table, read_table


def read_stories(path: Path) -> Table:
    """A row for each question: the ``facts`` before it, the ``question``, its ``label``, and the
    numbers, from 0, of the facts that are its ``support``."""
    if is_table(path):
        return read_table(path)
    rows, last, facts = {}, 0, dict[str, str]()
    for n, line in enumerate(split_lines(read_text(path)), 1):
        if not line.strip():
            continue
        number, _, rest = line.lstrip().partition(" ")
        if number not in ("1", str(last + 1)):
            raise InputError(
                f"{path}, line {n}: this line starts with {number[:20]!r}. Number each story's "
                "lines from 1, or give a table with the columns facts, question and label."
            )
        last, facts = int(number), {} if number == "1" else facts
        text, answer, support, *_ = (cell.strip() for cell in (rest + "\t\t").split("\t"))
        if not (answer or text.endswith("?")):
            facts[number] = text
            continue
        if missing := set(support.split()) - facts.keys():
            raise InputError(f"{path}, line {n}: no fact before it has the number {min(missing)}.")
        places = [list(facts).index(item) for item in support.split()]
        rows[n] = list(facts.values()), text, answer, places
    if not rows:
        raise InputError(f"{path} has no question. End one with '?', a tab and its answer.")
    frame = pd.DataFrame(list(rows.values()), columns=["facts", "question", "label", "support"])
    return Table(frame, str(path), list(rows), fixed_columns=True)
