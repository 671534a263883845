"""Reading tables from CSV, TSV, JSON, workbooks, Parquet, plain text and folders.

Here and in the other readers, a ``size`` gives the file in parts of that many rows.
"""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from ..errors import InputError
from ..files import marked_as, numbered_lines, read_lines, read_text, suffix
from ..tables import JSON_SUFFIXES, TEXT_SUFFIXES, Table, in_parts, sheet_parts, tables_of
from .annotations import EXPORT
from .brat import read_entities
from .delimited import delimited_rows
from .headers import heading, under_header
from .parquet import parquet_tables
from .records import numbered_records
from .workbooks import workbook_tables

_USUAL = "text", "tokens", "source", "question", "tree", "mentions"  # A header has one of these.
FOLDER_SUFFIXES = *TEXT_SUFFIXES, ".md"  # of the texts in a folder
_log = logging.getLogger(__name__)


def read_table(path: Path) -> Table:
    """Read a CSV, TSV, JSON, Excel, Parquet or text file, or a folder, into a ``Table``."""
    return next(table_parts(path))


def table_parts(
    path: Path, size: int | None = None, names: Sequence[str] = _USUAL
) -> Iterator[Table]:
    """Read by suffix. Cells of CSV and TSV files stay text, exactly as typed.

    :param names: the column names that identify a header below title rows.
    """
    kind, wanted = suffix(path), set(map(heading, names))
    if path.is_dir():
        yield from _folder(path, size)
    elif kind == ".xlsx":
        yield from workbook_tables(path, size, wanted)
    elif kind == ".parquet":
        yield from parquet_tables(path, [path], size)
    elif kind in JSON_SUFFIXES:
        yield from json_parts(path, size)
    elif kind not in (".csv", ".tsv", *TEXT_SUFFIXES):
        raise InputError(
            f"{path}: cannot read {kind} as a table. Use .csv, .tsv, .jsonl, .xlsx, .parquet or "
            ".txt."
        )
    elif not any(line.strip() for line in read_lines(path)):
        raise InputError(f"{path} is empty. Give a file with at least one row.")
    elif kind in TEXT_SUFFIXES:
        lines = ((n, [line]) for n, line in numbered_lines(path) if line.strip())
        yield from tables_of(lines, size, ["text"], path, fixed_columns=True)
    else:
        rows, delimiter = delimited_rows(path, wanted)
        header, rows = under_header(path, rows, delimiter)
        for index, cells, fields in sheet_parts(rows, size):
            frame = pd.DataFrame(cells, index, header, object)
            yield Table(frame, str(path), delimiter=delimiter, **fields)


def json_parts(path: Path, size: int | None = None) -> Iterator[Table]:
    records, unit = numbered_records(path)
    return tables_of(records, size, None, path, unit=unit)


def _folder(folder: Path, size: int | None) -> Iterator[Table]:
    """Read a folder of Parquet parts, of text files, or else of annotators' exports in JSON.

    Each text file gives a row with its ``file`` name and its ``text``. It has the ``entities`` of
    brat's file beside it or else, if there are subfolders, its top subfolder as ``label``.
    """
    found = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    names = sorted(n for n in found if not any(part.startswith(".") for part in n.parts))
    # Spark and its kin keep logs and unfinished parts under names with an underscore.
    shown = [name for name in names if not any(part.startswith("_") for part in name.parts)]
    if parts := [folder / name for name in shown if suffix(name) == ".parquet"]:
        for name in (x for x in shown if suffix(x) not in (".parquet", ".md", ".json", ".crc")):
            raise InputError(f"{folder} holds Parquet files, and also {name}. Move that out.")
        yield from parquet_tables(folder, parts, size)
        return
    texts = [name for name in names if suffix(name) in FOLDER_SUFFIXES]
    exports = [x for x in shown if suffix(x) in JSON_SUFFIXES and (folder / x).stat().st_size]
    if exports and not texts:
        yield _exports(folder, exports)
        return
    if not texts:
        raise InputError(f"{folder} holds no .txt or .md file. Give a folder of those, or a table.")
    marks = {name.with_suffix(""): name for name in names if suffix(name) == ".ann"}
    for stem in sorted(marks.keys() - {name.with_suffix("") for name in texts}):
        raise InputError(
            f"{folder / marks[stem]} has no .txt file of its name. Put that beside it."
        )
    if others := len(names) - len(texts) - len(marks):
        _log.warning("%s: left out %d files that are not text.", folder, others)
    labelled = any(len(name.parts) > 1 for name in texts)
    for start, part in in_parts(texts, size):
        frame = pd.DataFrame(index=pd.RangeIndex(start, start + len(part)))
        frame["file"] = [name.as_posix() for name in part]
        frame["text"] = [read_text(folder / name) for name in part]
        if marks:
            entities = [
                own and read_entities(folder / own, text, bool(marked_as(folder / name)))
                for name, text in zip(part, frame["text"], strict=True)
                for own in [marks.get(name.with_suffix(""))]
            ]
            frame["entities"] = pd.Series(entities, frame.index, object)
        elif labelled:
            frame["label"] = ["".join(name.parts[:-1][:1]) for name in part]
        yield Table(frame, str(folder), fixed_columns=True, start=start)


def _exports(folder: Path, names: list[Path]) -> Table:
    """doccano exports a file for each annotator, whose name is nowhere in it."""
    tables = [next(json_parts(folder / name)) for name in names]
    pairs = zip(tables, names, strict=True)
    frames = [x.frame.assign(**{EXPORT: name.with_suffix("").as_posix()}) for x, name in pairs]
    return Table(pd.concat(frames, ignore_index=True), str(folder))
