"""CoNLL-U and CoNLL column files, read so that they can be written back line for line."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count, dropwhile, islice, repeat
from pathlib import Path
from typing import Any, NamedTuple, Self

import pandas as pd
import regex
from conllu.exceptions import ParseException
from conllu.parser import DEFAULT_FIELDS, parse_id_value

from ..errors import InputError
from ..files import read_lines, split_lines, suffix
from ..tables import TEXT_SUFFIXES, Table, is_table
from ..tokenizer import Split
from .columns import (
    COMMENT,
    DOCUMENT,
    Layout,
    blocks_of,
    has_header,
    is_prose,
    layout_of,
    split_fields,
)
from .reading import table_parts

Column = Sequence[Sequence[str]]  # for each sentence and token
Notes = Sequence[Sequence[dict[str, str]]]
_TELLING_LINES = 5000
_BRAT = regex.compile(r"T\d+\t\S+ \d+ \d+(?:;\d+ \d+)*\t")
TREE_FIELDS = {"upos": 3, "heads": 6, "relations": 7}


@dataclass(frozen=True, kw_only=True)
class ConllTable(Table):
    """A row for each sentence, with the columns ``tokens`` and ``tags``."""

    source: list[str] = field(repr=False)  # the file's lines
    token_lines: list[list[int]] = field(repr=False)  # indices into `source`
    tag_field: int
    universal: bool
    before: int = 0  # the file's lines before `source`
    newline: str = "\n"

    def take(self, rows: list[int]) -> Self:
        """The sentences keep their lines from the first token to the last."""
        source, token_lines = list[str](), []
        for own in map(self.token_lines.__getitem__, rows):
            token_lines.append([len(source) + index - own[0] for index in own])
            source += [*self.source[own[0] : own[-1] + 1], ""]
        return replace(super().take(rows), source=[*source, ""], token_lines=token_lines)

    def where_token(self, row: int, token: int) -> str:
        return f"{self.name}, line {self.before + self.token_lines[row][token] + 1}"

    def column(self, number: int) -> list[list[str]]:
        return [[split_fields(self.source[i])[number] for i in lines] for lines in self.token_lines]

    def fields(self, row: int) -> list[list[str]]:
        return [split_fields(self.source[i]) for i in self.token_lines[row]]

    def filled(
        self,
        answers: Mapping[int, Column],
        notes: Notes | None = None,
        tails: Sequence[Column] | None = None,
    ) -> str:
        """Return the file's text with each column of ``answers`` written into its field.

        ``notes`` go into MISC, or into new columns. ``tails`` replace everything after field ten.
        """
        lines = list(self.source)
        for row, indices in enumerate(self.token_lines):
            for token, index in enumerate(indices):
                fields = split_fields(lines[index])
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
                spaced = "\t" not in lines[index] and " " in lines[index].strip(" ")
                lines[index] = (" " if spaced else "\t").join(fields)
        return self.newline.join(lines)


def read_sentences(path: Path, tag_column: str | None = None) -> Table:
    return next(sentence_parts(path, None, tag_column))


def sentence_parts(
    path: Path, size: int | None = None, tag_column: str | None = None, wide: bool = False
) -> Iterator[Table]:
    """Read a CoNLL-U file, a CoNLL column file or a table, as its suffix and first lines say.

    :param wide: let CoNLL-U have more than ten fields.
    """
    kind = suffix(path)
    if path.is_dir() or (is_table(path) and kind != ".tsv"):
        return table_parts(path, size)
    top = list(islice(read_lines(path), _TELLING_LINES))
    lines = [line.rstrip("\r\n") for line in top]
    if kind == ".ann" or any(map(_BRAT.match, lines[:30])):
        raise InputError(
            f"{path} holds brat's standoff annotations. Give its folder, where a .txt file of the "
            "same name has the text."
        )
    lines = [line for line in lines if not COMMENT.match(line)]
    rows = [split_fields(line) for line in lines if line.strip()]
    first = next((row for row in rows if not row[0].startswith("#")), [])
    universal = kind == ".conllu" or (_ten(first, wide) and first[0].split("-")[0] == "1")
    headed = kind == ".tsv" and has_header(rows)
    if not universal and (headed or (kind in TEXT_SUFFIXES and is_prose(rows, lines))):
        return table_parts(path, size)
    newline = "\r\n" if any(line.endswith("\r\n") for line in top) else "\n"
    read: Callable[..., Table] = partial(_universal, wide=wide)
    if not universal:
        read = partial(_columns, layout=layout_of(path, lines))
    return _parts(path, size, partial(read, tag_column=tag_column), newline)


def _parts(path: Path, size: int | None, read: Any, newline: str) -> Iterator[Table]:
    """Yield tables of ``size`` sentences, cutting only before a sentence or its comments."""
    lines, before, sentences, done, opening = list[str](), 0, 0, 0, True

    def table() -> Table:
        found = read(_Lines(path, split_lines("".join(lines)), before))
        frame = found.frame.set_axis(found.frame.index + done)
        return replace(found, frame=frame, newline=newline, start=done)

    last, counted = 0, False  # where the latest block starts, and whether it has had a token
    for line in read_lines(path):
        if line.strip() and opening:
            last, counted = len(lines), False
        opening = not line.strip()
        if not (opening or counted or line.startswith(("#", DOCUMENT))):
            sentences, counted = sentences + 1, True
            if size is not None and sentences > size:
                lines, rest = lines[:last], lines[last:]
                yield (part := table())
                lines, before, done, sentences = rest, before + last, done + len(part.frame), 1
        lines.append(line)
    yield table()


class _Lines(NamedTuple):
    path: Path
    texts: list[str]
    before: int  # the file's lines before these

    def where(self, index: int) -> str:
        return f"{self.path}, line {self.before + index + 1}"


def with_trees(table: Table) -> Table:
    """Give a CoNLL-U table the columns tokens, upos, heads and relations."""
    if not (isinstance(table, ConllTable) and table.universal):
        return table
    columns: dict[str, Any] = {name: table.column(number) for name, number in TREE_FIELDS.items()}
    return replace(table, frame=table.frame[["tokens"]].assign(**columns))


def as_universal(table: Table, split: Split) -> ConllTable:
    """Return the table itself if it came from CoNLL-U, or else a CoNLL-U version of it."""
    if isinstance(table, ConllTable) and table.universal:
        return table
    lines, sentences = list[str](), []
    for row, (tokens, tags) in enumerate(
        zip(table.sentences(split), table.find("upos") or repeat(None), strict=False)
    ):
        forms = [" ".join(token.split()) or "_" for token in tokens]
        lines += [f"# sent_id = {table.start + row + 1}", f"# text = {' '.join(forms)}"] * bool(
            forms
        )
        sentences.append(list(range(len(lines), len(lines) + len(forms))))
        words = zip(count(1), forms, table.items(tags, row) or repeat("_"))
        lines += [f"{n}\t{form}\t_\t{tag}" + "\t_" * 6 for n, form, tag in words]
        lines += [""] * bool(forms)
    return ConllTable(
        table.frame, source=[*lines, ""], token_lines=sentences, tag_field=3, universal=True
    )


def _ten(fields: list[str], wide: bool) -> bool:
    return len(fields) == 10 or (wide and len(fields) > 10)


def _universal(source: _Lines, tag_column: str | None, wide: bool) -> ConllTable:
    path, lines, _ = source
    column = (tag_column or "upos").lower()
    if column not in ("upos", "xpos", "feats", "deprel"):
        raise InputError(f"{path} is CoNLL-U, so --tag-column is upos, xpos, feats or deprel.")
    sentences = []
    for block in blocks_of(lines):
        words: list[int] = []
        for i in block:
            if lines[i].startswith("#"):
                continue
            fields, where = split_fields(lines[i]), source.where(i)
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
    return _table(source, sentences, 1, DEFAULT_FIELDS.index(column), universal=True)


def _columns(source: _Lines, tag_column: str | None, layout: Layout) -> ConllTable:
    (path, lines, _), (width, word, _) = source, layout
    tokens = ((i for i in block if not lines[i].startswith(DOCUMENT)) for block in blocks_of(lines))
    sentences = [list(dropwhile(lambda i: layout.is_comment(lines[i]), own)) for own in tokens]
    widths = {i: len(split_fields(lines[i])) for sentence in sentences for i in sentence}
    for i, found in widths.items():
        if found != width:
            raise InputError(
                f"{source.where(i)}: {found} fields, but the first token has {width}. Give "
                "each token a line with the same fields, and leave a blank line between sentences."
            )
    first, tagged = word + 2, width > word + 1  # the first column that may hold tags
    column = int(tag_column) if tag_column and tag_column.isdecimal() else width
    if (tag_column and not tag_column.isdecimal()) or (tagged and not first <= column <= width):
        raise InputError(
            f"{path} has no header, so --tag-column is a number from {first} to {width}."
        )
    return _table(source, sentences, word, column - 1 if tagged else width, universal=False)


def _table(
    source: _Lines, blocks: list[list[int]], word: int, tag: int, universal: bool
) -> ConllTable:
    path, lines, before = source
    blocks = [block for block in blocks if block]
    if not blocks:
        raise InputError(f"{path} has no tokens. Give a file with at least one sentence.")
    rows = [[[*split_fields(lines[i]), "_"] for i in block] for block in blocks]
    frame = pd.DataFrame(
        {
            "tokens": [[fields[word] for fields in row] for row in rows],
            "tags": [[fields[tag] for fields in row] for row in rows],
        }
    )
    return ConllTable(
        frame,
        str(path),
        [before + block[0] + 1 for block in blocks],
        fixed_columns=True,
        source=lines,
        token_lines=blocks,
        tag_field=tag,
        universal=universal,
        before=before,
    )
