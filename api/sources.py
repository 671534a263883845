"""Finding the table that a DataFrame, a path or a corpus name stands for."""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from ..data import CORPORA, InputError, Table, find_corpus
from ..data.errors import suggestion
from ..tasks import Task

File = str | PathLike[str]
Source = pd.DataFrame | Table | File | tuple[File, File] | list[Any]


def is_corpus(source: Any) -> bool:
    """A string names a corpus if one is registered under it; a ``Path`` never does."""
    return isinstance(source, str) and source in CORPORA


def spare_input(source: Any, output: File | None) -> None:
    if output is not None and Path(output).resolve() in [p.resolve() for p in _paths(source)]:
        raise InputError(f"{output} is the input. Give --output another name.")


def _paths(source: Any) -> list[Path]:
    """Two aligned files come as a pair, or joined by a comma if no one file has that name."""
    if (
        isinstance(source, tuple)
        and len(source) == 2
        and all(isinstance(x, str | PathLike) for x in source)
    ):
        return [Path(part) for part in source]
    if not isinstance(source, str | PathLike) or is_corpus(source):
        return []
    path, parts = Path(source), str(source).split(",")
    joined = len(parts) == 2 and Path(parts[0]).is_file() and not path.exists()
    return [Path(part) for part in parts] if joined else [path]


def corpus_split(task: type[Task], name: str, split: str, accept_terms: bool) -> Table | None:
    corpus = find_corpus(name)
    if corpus.task not in (kinds := (task.corpus_task, *task.other_corpus_tasks)):
        fitting = [c.name for c in CORPORA.values() if c.task in kinds]
        raise InputError(f"{name} is a {corpus.task} corpus. For this model: {', '.join(fitting)}.")
    return corpus.load(split, accept_terms)


def _several(task: type[Task], source: Any) -> list[Any] | None:
    """The sources in a list, a tuple or names joined by commas, if the task takes several."""
    if not task.takes_several:
        return None
    if isinstance(source, list | tuple) and source:
        return list(source)
    if isinstance(source, str | PathLike) and "," in str(source) and not Path(source).exists():
        return [part if isinstance(source, str) else Path(part) for part in str(source).split(",")]
    return None


def own_dev(task: type[Task], source: Source, accept_terms: bool) -> Table | None:
    """The development data of a corpus, or of several if each has some."""
    tables = []
    for part in (several := _several(task, source)) or [source]:
        if not is_corpus(part) or not (table := corpus_split(task, part, "dev", accept_terms)):
            return None
        tables.append(table)
    return task.combine(tables) if several else tables[0]


def open_table(
    task: type[Task], config: Any, source: Source, split: str, accept_terms: bool = False
) -> Table:
    if paths := _files(task, source):
        return next(_read(task, config, paths, None))
    if several := _several(task, source):
        return task.combine([open_table(task, config, x, split, accept_terms) for x in several])
    if isinstance(source, pd.DataFrame | Table):
        return source if isinstance(source, Table) else Table(source)
    if isinstance(source, list) and not task.needs_labels:
        return Table(pd.DataFrame({"text": source}, dtype=object), "the list", fixed_columns=True)
    if is_corpus(source):
        if (table := corpus_split(task, str(source), split, accept_terms)) is None:
            raise InputError(f"{source} has no {split} split. Use train or test.")
        return table
    raise InputError(
        f"The data is a {type(source).__name__}. Give a DataFrame, a path or a corpus name."
    )


def open_parts(
    task: type[Task], config: Any, source: Source, split: str, size: int
) -> Iterator[Table]:
    """A file comes in parts of ``size`` rows, and anything else whole."""
    if paths := _files(task, source):
        return _read(task, config, paths, size)
    return iter([open_table(task, config, source, split)])


def _files(task: type[Task], source: Source) -> list[Path]:
    paths = [] if _several(task, source) else _paths(source)
    if isinstance(source, str) and paths and source == paths[0].stem and not paths[0].exists():
        raise InputError(
            f"{source!r} is neither a file nor a corpus. {suggestion(source, CORPORA)}"
        )
    return paths


def _read(task: type[Task], config: Any, paths: list[Path], size: int | None) -> Iterator[Table]:
    if len(paths) == 2:
        return task.read_aligned(paths[0], paths[1], size)
    return task.read(config, paths[0], size)
