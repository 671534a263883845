"""Vectors in the text formats of word2vec and GloVe."""

from pathlib import Path

import numpy as np

from .errors import InputError
from .files import read_text, split_lines


def read_vectors(path: Path) -> dict[str, np.ndarray]:
    """Each line is a name and its numbers, between spaces. A first line may give the two counts."""
    vectors: dict[str, np.ndarray] = {}
    size = 0
    for number, line in enumerate(split_lines(read_text(path)), 1):
        name, *cells = [cell for cell in line.replace("\t", " ").split(" ") if cell] or [""]
        if not name or (number == 1 and len(cells) == 1 and (name + cells[0]).isdecimal()):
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
