import codecs
import re
from collections.abc import Callable
from itertools import takewhile
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..files import UNDECODED, read_lines


def read_vectors(
    path: Path, wanted: Callable[[int, str], bool] | None = None
) -> dict[str, np.ndarray]:
    """Read a word2vec or GloVe text file: a name and its numbers on each line.

    The file is UTF-8, may start with the two counts, and may have spaces in names. A name that
    word2vec has truncated in the middle of a character is skipped.

    :param wanted: a filter on the line number and name. If it is given, a repeated name keeps its
        first vector instead of raising an error.
    """
    vectors: dict[str, np.ndarray] = {}
    size, stated = 0, False
    for number, line in enumerate(read_lines(path, "utf-8", strict=False), 1):
        text = line.replace("\t", " ").strip(" \r\n")
        name = text.partition(" ")[0]
        if not text or (wanted and 0 < size == text.count(" ") and not wanted(number, name)):
            continue
        cells = [cell for cell in text.split(" ") if cell]
        if not size and len(cells) == 2 and "".join(cells).isdecimal():
            size, stated = int(cells[1]), True
            continue
        size = size or sum(1 for _ in takewhile(_is_number, cells[:0:-1]))
        name, numbers = " ".join(cells[:-size]), cells[-size:]
        if UNDECODED.search(name):
            try:
                codecs.getincrementaldecoder("utf-8")().decode(
                    name.encode(errors="surrogateescape")
                )
            except UnicodeError:
                raise InputError(f"{path}, line {number}: not UTF-8. Save it as that.") from None
            continue
        blank = line[0] == " " and len(cells) == size  # The word is itself a space.
        if blank or (wanted and name and (name in vectors or not wanted(number, name))):
            continue
        try:
            vector = np.array(numbers, np.float32)
        except ValueError:
            vector = np.array([np.nan])
        # With more numbers than the others, a line would seem to have a name that ends in some.
        overlong = len(cells) > size + 1 and re.fullmatch(r"-?\d+\.\d+", cells[-size - 1])
        if (overlong and not stated and "\t" not in line) or not (
            name and len(vector) == size > 0 and np.isfinite(vector).all()
        ):
            raise InputError(
                f"{path}, line {number}: write a name, then as many finite numbers as the other "
                "lines have."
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
