"""Detecting the layout of a CoNLL column file from its first lines."""

from itertools import chain, groupby, pairwise
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import regex

from ..errors import InputError

DOCUMENT = "-DOCSTART-"
# These are comments even if they have as many fields as a token has.
COMMENT = regex.compile(r"# ?(?:new(?:doc|par)\b|id \S|[\w.-]+ ?=|[\w.-]+: )")
_NUMBER = regex.compile(r"\d+(?:[-.:_]\d+)*")
_ENDED = regex.compile(r"\w\p{Sentence_Terminal}\W*$")


class Layout(NamedTuple):
    width: int
    word: int  # the token's field: 1 if the first holds its number
    tabbed: bool

    def is_comment(self, line: str) -> bool:
        """Return whether a line above a sentence is a comment, rather than a # or hashtag token."""
        if not line.startswith("#"):
            return False
        fields = split_fields(line)
        if self.word or COMMENT.match(line) or " " in fields[0]:
            return True
        fits = len(fields) == self.width and ("\t" in line) == self.tabbed
        return not fits and (not fields[0].strip("#") or len(fields) > self.width)


def layout_of(path: Path, lines: list[str]) -> Layout:
    """Detect the columns. A first column of token numbers is skipped, and other ids are errors."""
    own = ([lines[i] for i in block] for block in blocks_of(lines))
    sentences = [[x for x in block if not x.startswith(("#", DOCUMENT))] for block in own]
    sample = next(chain(*sentences, filter(str.strip, reversed(lines))), "")
    width, tabbed = max(len(split_fields(sample)), 1), "\t" in sample
    firsts = [[split_fields(line)[0] for line in sentence] for sentence in sentences if sentence]
    longer = [column for column in firsts if len(column) > 1]
    numbers = bool(firsts) and all(map(_NUMBER.fullmatch, chain(*firsts)))
    steps = chain.from_iterable(map(pairwise, longer))
    counted = numbers and all((a + b).isdecimal() and int(b) == int(a) + 1 for a, b in steps)
    if counted and (width > 2 or (width == 2 and longer)):
        return Layout(width, 1, tabbed)
    names = sum(map(len, longer)) > 5 and all(len(set(column)) == 1 for column in longer)
    if width > 2 and (numbers or names):
        raise InputError(
            f"{path}: the first column holds {'numbers' if numbers else 'names'} such as "
            f"{firsts[0][0]!r}, and not words. Put each token first on its line, or after its "
            "number in the sentence, with a blank line between sentences."
        )
    return Layout(width, 0, tabbed)


def split_fields(line: str) -> list[str]:
    if "\t" in line:
        return [cell.strip(" ") or cell for cell in line.rstrip("\t ").split("\t")]
    return [cell for cell in line.split(" ") if cell]


def has_header(rows: list[list[str]]) -> bool:
    """Return whether an early row is a header that names a "text" or "tokens" column.

    If that word is only a token, it has a tag beside it and no later cell contains a space.
    """
    for place, row in enumerate(rows[:30]):
        if {"annotator", "annotation_id"} <= {cell.strip('"') for cell in row}:  # Label Studio's
            return True
        if {"text", "tokens"} & {cell.strip('"').lower() for cell in row}:
            named = len(row) == 1 or "tags" in map(str.lower, row)
            return named or any(" " in cell for later in rows[place + 1 :] for cell in later)
    return False


def is_prose(rows: list[list[str]], lines: list[str]) -> bool:
    """Return whether the lines are running text rather than CoNLL columns. Columns have tabs, or
    multi-line blocks with a nearly constant number of fields and few sentence-final marks."""
    if rows and all("\t" in line.strip() for line in lines if line.strip()):
        return False
    if (sentences := len(blocks_of(lines))) < 2 or sentences > 0.9 * len(rows):
        return True
    widths = pd.Series([len(row) for row in rows]).value_counts(normalize=True)
    ended = sum(bool(_ENDED.search(row[-1])) for row in rows)
    return widths.iloc[0] < 0.9 or ended > len(rows) / 2


def blocks_of(lines: list[str]) -> list[list[int]]:
    runs = groupby(range(len(lines)), key=lambda i: bool(lines[i].strip()))
    return [list(block) for filled, block in runs if filled]
