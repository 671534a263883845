import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any, Self

import numpy as np
import pandas as pd

from ..errors import InputError, optional, unreadable
from ..tables import Table

_MODULES = "pyarrow", "pyarrow.dataset", "pyarrow.parquet"
_SPLIT = re.compile(r"(?<![a-z])(train|test|dev|validation)(?![a-z])")


@dataclass(frozen=True, kw_only=True)
class ArrowTable(Table):
    stored: Any = field(repr=False)  # the same rows as pyarrow read them, to be written back

    def take(self, rows: list[int]) -> Self:
        return replace(super().take(rows), stored=self.stored.take(np.array(rows, int)))

    @property
    def has_own_index(self) -> bool:
        return super().has_own_index or self.stored.num_columns > self.frame.shape[1]


def parquet_tables(path: Path, files: Sequence[Path], size: int | None) -> Iterator[Table]:
    """``path`` is the one file, or the folder that holds them. A subfolder a=b gives a column."""
    arrow, datasets = (optional(x, "tables", f"Reading {path}") for x in _MODULES[:2])
    steps = [step for file in files for step in file.relative_to(path).parts]
    splits = {split for step in steps if "=" not in step for split in _SPLIT.findall(step)}
    if len(splits) > 1:
        raise InputError(f"{path} holds the splits {sorted(splits)}. Give the parts of one.")
    names = sorted(map(str, files), key=lambda x: re.sub(r"\d+", lambda n: n[0].zfill(20), x))
    layout = {"partitioning": "hive", "partition_base_dir": str(path)} if path.is_dir() else {}
    keys = [step.split("=", 1) for step in steps if "=" in step and not step.endswith(".parquet")]
    if any(re.fullmatch(r"0\d+", value) for _, value in keys):  # As numbers, 007 would be 7.
        texts = arrow.schema(dict.fromkeys((key for key, _ in keys), arrow.string()))
        layout["partitioning"] = datasets.partitioning(texts, flavor="hive")
    with unreadable(path, "Parquet"):
        data = datasets.dataset(names, **layout)
        if len(names) > 1:  # Otherwise a column that the first part lacks would be dropped.
            schemas = [data.schema, *(part.physical_schema for part in data.get_fragments())]
            schema = arrow.unify_schemas(schemas, promote_options="permissive")
            data = datasets.dataset(names, schema, **layout)
        if size is None or not data.count_rows():
            parts: Any = [data.to_table()]
        else:
            batches = data.to_batches(batch_size=size, batch_readahead=0, fragment_readahead=0)
            parts = (arrow.table(batch) for batch in batches if len(batch))
        start = 0
        for part in parts:
            frame = _frame(arrow, part, start, len(names) == 1)
            yield ArrowTable(frame, str(path), start=start, stored=part)
            start += len(frame)


def _frame(arrow: Any, part: Any, start: int, whole_file: bool) -> pd.DataFrame:
    try:
        frame = part.to_pandas(integer_object_nulls=True)
    except TypeError:  # pandas cannot read its own note of a list's Arrow type.
        frame = part.to_pandas(integer_object_nulls=True, ignore_metadata=True)
    for column in part.schema:
        if arrow.types.is_nested(column.type) and frame.dtypes.get(column.name) == "O":
            frame[column.name] = pd.Series(part[column.name].to_pylist(), frame.index, object)
    # pandas stores an index of evenly spaced numbers as its range, which is the whole file's.
    first = ((part.schema.pandas_metadata or {}).get("index_columns") or [{}])[0]
    if isinstance(first, dict):
        own: dict[str, Any] = {"start": 0, "step": 1, "name": None} | (first if whole_file else {})
        low, high = (own["start"] + own["step"] * n for n in (start, start + len(frame)))
        frame.index = pd.RangeIndex(low, high, own["step"], name=own["name"])
    return frame


class ParquetWriter:
    """Writes Parquet in parts. Columns from Parquet or a DataFrame keep their types. Other columns
    take the type of their first rows, or become text if those are mixed."""

    def __init__(self, path: Path, stream: IO[bytes]) -> None:
        self.path, self.stream = path, stream
        self.arrow, _, self.parquet = (optional(x, "tables", f"Writing {path}") for x in _MODULES)
        self.writer: Any = None

    def add(self, columns: Sequence[str], rows: list[list[Any]], source: Table | None) -> None:
        table = self._own(source)
        first = 0 if table is None or source is None else source.frame.shape[1]
        for place, name in list(enumerate(columns))[first:]:
            array = self._array(name, [row[place] for row in rows])
            table = table.append_column(name, array) if place else self.arrow.table({name: array})
        self.writer = self.writer or self.parquet.ParquetWriter(self.stream, table.schema)
        self.writer.write_table(table)

    def _own(self, source: Table | None) -> Any:
        """The user's own columns and index, if they have types."""
        if isinstance(source, ArrowTable):
            return source.stored
        if type(source) is Table and source.lines is None and not source.fixed_columns:
            with suppress(self.arrow.ArrowException, ValueError, TypeError, OverflowError):
                return self.arrow.Table.from_pandas(source.frame)
        return None

    def _array(self, name: str, cells: Sequence[object]) -> Any:
        arrow, faults = self.arrow, (self.arrow.ArrowException, OverflowError, UnicodeError)
        kind = self.writer.schema.field(name).type if self.writer else None
        if kind != arrow.string():
            with suppress(*faults):
                array = arrow.array(cells)
                if kind or array.type != arrow.null():
                    return array.cast(kind or array.type)
        if kind in (None, arrow.string()):
            with suppress(*faults):
                return arrow.array([x if x is None else str(x) for x in cells], arrow.string())
        raise InputError(
            f"{self.path}: the column {name!r} mixes types, or holds half of a character (a lone "
            "surrogate). Write .jsonl."
        )

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: Any) -> None:
        if self.writer is not None:
            self.writer.close()
