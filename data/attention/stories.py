"""Questions about stories, in the format of the bAbI tasks (Weston et al., 2015)."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..files import numbered_lines
from ..formats.reading import table_parts
from ..tables import Table, is_table, tables_of


def read_stories(path: Path) -> Table:
    return next(story_parts(path))


def story_parts(path: Path, size: int | None = None) -> Iterator[Table]:
    """Yield tables with a row for each question: the preceding ``facts``, the ``question``, its
    ``label``, and the indices of the facts that ``support`` it."""
    if is_table(path) or path.is_dir():
        return table_parts(path, size)
    columns = ["facts", "question", "label", "support"]
    return tables_of(_questions(path), size, columns, path, fixed_columns=True)


def _questions(path: Path) -> Iterator[tuple[int, Any]]:
    asked, last, facts = False, 0, dict[str, str]()
    for n, line in numbered_lines(path):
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
        asked = True
        yield n, (list(facts.values()), text, answer, places)
    if not asked:
        raise InputError(f"{path} has no question. End one with '?', a tab and its answer.")
