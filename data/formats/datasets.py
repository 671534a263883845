"""Hugging Face data sets, recognised by duck typing so that their library is never imported."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from ..errors import InputError
from ..tables import Table

_SPLITS = {"dev": ("validation", "dev")}


def is_dataset(source: object) -> bool:
    parts = list(source.values()) if isinstance(source, dict) else [source]
    return bool(parts) and all(hasattr(x, "features") and hasattr(x, "to_dict") for x in parts)


def split_of(source: Any, split: str) -> Any:
    return next((source[x] for x in _SPLITS.get(split, (split,)) if x in source), None)


def dataset_table(source: Any, split: str) -> Table:
    """Convert a split to a table, replacing each ``ClassLabel`` by its name and -1 by None."""
    if (dataset := split_of(source, split) if isinstance(source, Mapping) else source) is None:
        raise InputError(f"The DatasetDict has no {split} split, only {list(source)}. Give one.")
    columns = dataset.to_dict()
    for name, feature in dataset.features.items():
        if names := getattr(getattr(feature, "feature", feature), "names", None):
            columns[name] = _named(columns[name], names)
    return Table(pd.DataFrame(columns, dtype=object), "the Dataset")


def _named(cell: Any, names: list[str]) -> Any:
    if isinstance(cell, list):
        return [_named(item, names) for item in cell]
    return None if cell is None or cell < 0 else names[cell]
