"""Vectors in the text formats of word2vec and GloVe."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from .errors import InputError
from .files import numbered_lines


def read_vectors(
    path: Path, wanted: Callable[[int, str], bool] | None = None
) -> dict[str, np.ndarray]:
    """Each line is a name and its numbers, between spaces. A first line may give the two counts.

    :param wanted: from a line's number and name, whether to keep it. Published word lists also
        repeat some names, and have spaces in others: with this, those lines are skipped.
    """
    vectors: dict[str, np.ndarray] = {}
    size = 0
    for number, line in numbered_lines(path):
        name, _, rest = line.replace("\t", " ").strip(" ").partition(" ")
        if wanted and size and (name in vectors or not wanted(number, name)):
            continue
        cells = [cell for cell in rest.split(" ") if cell]
        if not name or (number == 1 and len(cells) == 1 and (name + cells[0]).isdecimal()):
            continue
        if wanted and 0 < size < len(cells) and not _is_number(cells[0]):
            continue
        size = size or len(cells)
        try:
            vector = np.array(cells, np.float32)
        except ValueError:
            vector = np.array([np.nan])
        if not (len(vector) == size > 0 and np.isfinite(vector).all()):
            raise InputError(
                f"{path}, line {number}: write a name with no spaces, then as many finite numbers "
                "as the other lines have."
            )
        if vectors.setdefault(name, vector) is not vector:
            raise InputError(f"{path}, line {number}: {name} has a vector already. Keep one.")
    if not vectors:
        raise InputError(f"{path} has no vectors. Give a word2vec or GloVe text file.")
    return vectors


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
