"""Finding the table that a DataFrame, a path or a corpus name stands for."""

from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from ..data import CORPORA, InputError, Table, find_corpus
from ..data.errors import suggestion
from ..tasks import Task

Source = pd.DataFrame | str | PathLike[str]


def is_corpus(source: Any) -> bool:
    """A string names a corpus if one is registered under it; a ``Path`` never does."""
    return isinstance(source, str) and source in CORPORA


def corpus_split(task: type[Task], name: str, split: str, accept_terms: bool) -> Table | None:
    corpus = find_corpus(name)
    if corpus.task != task.corpus_task:
        fitting = [c.name for c in CORPORA.values() if c.task == task.corpus_task]
        raise InputError(f"{name} is a {corpus.task} corpus. For this model: {', '.join(fitting)}.")
    return corpus.load(split, accept_terms)


def open_table(
    task: type[Task], config: Any, source: Source, split: str, accept_terms: bool = False
) -> Table:
    if isinstance(source, pd.DataFrame):
        return Table(source)
    if not isinstance(source, str | PathLike):
        raise InputError(
            f"The data is a {type(source).__name__}. Give a DataFrame, a path or a corpus name."
        )
    if is_corpus(source):
        if (table := corpus_split(task, str(source), split, accept_terms)) is None:
            raise InputError(f"{source} has no {split} split. Use train or test.")
        return table
    path = Path(source)
    if isinstance(source, str) and source == path.stem and not path.exists():
        raise InputError(
            f"{source!r} is neither a file nor a corpus. {suggestion(source, CORPORA)}"
        )
    return task.read(config, path)
