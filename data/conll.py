"""CoNLL-U and CoNLL column files, read so that they can be written back line for line."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, groupby, repeat
from pathlib import Path
from typing import Any

import pandas as pd
from conllu.exceptions import ParseException
from conllu.parser import DEFAULT_FIELDS, parse_id_value

from .errors import InputError
from .files import read_text, split_lines, write_file
from .tables import JSON_SUFFIXES, Table, read_table

Column = Sequence[Sequence[str]]  # for each sentence and token
Notes = Sequence[Sequence[dict[str, str]]]
TREE_FIELDS = {"upos": 3, "heads": 6, "relations": 7}


@dataclass(frozen=True, kw_only=True)
class ConllTable(Table):
    """A row for each sentence, with the columns ``tokens`` and ``tags``."""

    source: list[str] = field(repr=False)  # the file's lines
    token_lines: list[list[int]] = field(repr=False)  # indices into `source`
    tag_field: int
    universal: bool
    newline: str = "\n"

    def where_token(self, row: int, token: int) -> str:
        return f"{self.name}, line {self.token_lines[row][token] + 1}"

    def column(self, number: int) -> list[list[str]]:
        return [[_fields(self.source[i])[number] for i in lines] for lines in self.token_lines]

    def fields(self, row: int) -> list[list[str]]:
        return [_fields(self.source[i]) for i in self.token_lines[row]]

    def write(
        self,
        path: Path,
        answers: Mapping[int, Column],
        notes: Notes | None = None,
        tails: Sequence[Column] | None = None,
    ) -> None:
        """Write the file with ``answers`` in their fields. ``notes`` join MISC, or add columns.

        ``tails`` replace whatever follows a token's tenth field.
        """
        lines = list(self.source)
        for row, indices in enumerate(self.token_lines):
            for token, index in enumerate(indices):
                fields = _fields(lines[index])
                for number, column in answers.items():
                    fields[number : number + 1] = [column[row][token]]
                if tails:
                    fields[10:] = tails[row][token]
                note = notes[row][token] if notes else {}
                if not self.universal:
                    fields += note.values()
                elif note:
                    kept = [x for x in fields[9].split("|") if x.split("=")[0] not in ("_", *note)]
                    fields[9] = "|".join(kept + [f"{k}={v}" for k, v in note.items() if v != "_"])
                spaced = "\t" not in lines[index] and " " in lines[index].strip()
                lines[index] = (" " if spaced else "\t").join(fields)
        write_file(path, self.newline.join(lines).encode())


def read_sentences(path: Path, tag_column: str | None = None, wide: bool = False) -> Table:
    """Read a CoNLL-U file, a CoNLL column file or a table, as its suffix and content say.

    :param wide: let CoNLL-U have more than ten fields.
    """
    suffix = path.suffix.lower()
    if suffix in (".csv", *JSON_SUFFIXES):
        return read_table(path)
    text = read_text(path)
    lines, newline = split_lines(text), "\r\n" if "\r\n" in text else "\n"
    rows = [_fields(line) for line in lines if line.strip()]
    first = next((row for row in rows if not row[0].startswith("#")), [])
    if suffix == ".conllu" or (_ten(first, wide) and first[0].split("-")[0] == "1"):
        return replace(_universal(path, lines, tag_column, wide), newline=newline)
    if not rows or (suffix == ".tsv" and _is_header(rows[0], lines)):
        return read_table(path)
    if suffix in (".txt", ".text", "") and _is_prose(rows, lines):
        return read_table(path)
    return replace(_columns(path, lines, tag_column), newline=newline)


def read_treebank(path: Path) -> Table:
    """As ``read_sentences``. CoNLL-U has the columns tokens, upos, heads and relations."""
    return with_trees(read_sentences(path))


def with_trees(table: Table) -> Table:
    if not (isinstance(table, ConllTable) and table.universal):
        return table
    columns: dict[str, Any] = {name: table.column(number) for name, number in TREE_FIELDS.items()}
    return replace(table, frame=table.frame[["tokens"]].assign(**columns))


def as_universal(table: Table) -> ConllTable:
    """The table's own file if that is CoNLL-U, or else a new one."""
    if isinstance(table, ConllTable) and table.universal:
        return table
    lines, sentences = list[str](), []
    for row, (tokens, tags) in enumerate(
        zip(table.sentences(), table.find("upos") or repeat(None), strict=False)
    ):
        forms = [" ".join(token.split()) or "_" for token in tokens]
        lines += [f"# sent_id = {row + 1}", f"# text = {' '.join(forms)}"] * bool(forms)
        sentences.append(list(range(len(lines), len(lines) + len(forms))))
        words = zip(count(1), forms, table.items(tags, row) or repeat("_"))
        lines += [f"{n}\t{form}\t_\t{tag}" + "\t_" * 6 for n, form, tag in words]
        lines += [""] * bool(forms)
    return ConllTable(
        table.frame, source=[*lines, ""], token_lines=sentences, tag_field=3, universal=True
    )


def write_treebank(
    table: Table, path: Path, heads: Column, relations: Column, notes: Notes | None
) -> None:
    answers = {TREE_FIELDS["heads"]: heads, TREE_FIELDS["relations"]: relations}
    as_universal(table).write(path, answers, notes)


def _fields(line: str) -> list[str]:
    if "\t" in line:
        return [cell.strip(" ") for cell in line.rstrip("\t ").split("\t")]
    return [cell for cell in line.split(" ") if cell]


def _has_breaks(lines: list[str]) -> bool:
    return sum(filled for filled, _ in groupby(bool(line.strip()) for line in lines)) > 1


def _is_header(row: list[str], lines: list[str]) -> bool:
    return bool({"text", "tokens"} & {cell.lower() for cell in row}) and not _has_breaks(lines)


def _is_prose(rows: list[list[str]], lines: list[str]) -> bool:
    """Columns have tabs, or else sentence breaks and (slips apart) one number of fields."""
    if all("\t" in line for line in lines if line.strip()):
        return False
    if not _has_breaks(lines):
        return True
    widths = pd.Series([len(row) for row in rows]).value_counts(normalize=True)
    return widths.iloc[0] < 0.9


def _blocks(lines: list[str]) -> list[list[int]]:
    runs = groupby(range(len(lines)), key=lambda i: bool(lines[i].strip()))
    return [list(block) for filled, block in runs if filled]


def _ten(fields: list[str], wide: bool) -> bool:
    return len(fields) == 10 or (wide and len(fields) > 10)


def _universal(path: Path, lines: list[str], tag_column: str | None, wide: bool) -> ConllTable:
    column = (tag_column or "upos").lower()
    if column not in ("upos", "xpos", "feats", "deprel"):
        raise InputError(f"{path} is CoNLL-U, so --tag-column is upos, xpos, feats or deprel.")
    sentences = []
    for block in _blocks(lines):
        words: list[int] = []
        for i in block:
            if lines[i].startswith("#"):
                continue
            fields, where = _fields(lines[i]), f"{path}, line {i + 1}"
            if not _ten(fields, wide):
                raise InputError(f"{where}: {len(fields)} fields. CoNLL-U has ten, between tabs.")
            try:
                number = parse_id_value(fields[0])
            except ParseException:
                number = None
            if isinstance(number, tuple):  # A multiword token or an empty node.
                continue
            if number != len(words) + 1:
                raise InputError(
                    f"{where}: the ID is {fields[0]!r}, not {len(words) + 1}. Number each "
                    "sentence's words from 1, and put a blank line between sentences."
                )
            words.append(i)
        sentences.append(words)
    return _table(path, lines, sentences, 1, DEFAULT_FIELDS.index(column), universal=True)


def _columns(path: Path, lines: list[str], tag_column: str | None) -> ConllTable:
    sentences = [[i for i in b if not lines[i].startswith("-DOCSTART-")] for b in _blocks(lines)]
    widths = {i: len(_fields(lines[i])) for sentence in sentences for i in sentence}
    width = next(iter(widths.values()), 1)
    for i, found in widths.items():
        if found != width:
            raise InputError(
                f"{path}, line {i + 1}: {found} fields, but the first token has {width}. Give "
                "each token a line with the same fields, and leave a blank line between sentences."
            )
    column = int(tag_column) if tag_column and tag_column.isdecimal() else max(width, 2)
    if (tag_column and not tag_column.isdecimal()) or (width > 1 and not 2 <= column <= width):
        raise InputError(f"{path} has no header, so --tag-column is a number from 2 to {width}.")
    return _table(path, lines, sentences, 0, column - 1 if width > 1 else 1, universal=False)


def _table(
    path: Path, lines: list[str], blocks: list[list[int]], word: int, tag: int, universal: bool
) -> ConllTable:
    blocks = [block for block in blocks if block]
    if not blocks:
        raise InputError(f"{path} has no tokens. Give a file with at least one sentence.")
    rows = [[[*_fields(lines[i]), "_"] for i in block] for block in blocks]
    frame = pd.DataFrame(
        {
            "tokens": [[fields[word] for fields in row] for row in rows],
            "tags": [[fields[tag] for fields in row] for row in rows],
        }
    )
    return ConllTable(
        frame,
        str(path),
        [block[0] + 1 for block in blocks],
        fixed_columns=True,
        source=lines,
        token_lines=blocks,
        tag_field=tag,
        universal=universal,
    )
