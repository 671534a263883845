"""The models, one per file, and the API for writing your own."""

from .abilities import (
    Ability,
    AttentionMaps,
    Calibration,
    Codes,
    Consensus,
    Diagnostics,
    Dialogue,
    Editing,
    Figures,
    Imputation,
    Interpolation,
    LabelIssues,
    Sampling,
    Summary,
    Topics,
    TopWords,
    UnlabelledText,
)
from .entry import Entry, System
from .registry import add_entry, entries, find_entry

__all__ = [
    "Ability",
    "AttentionMaps",
    "Calibration",
    "Codes",
    "Consensus",
    "LabelIssues",
    "Diagnostics",
    "Dialogue",
    "Editing",
    "Entry",
    "Figures",
    "Imputation",
    "Interpolation",
    "Sampling",
    "Summary",
    "System",
    "TopWords",
    "Topics",
    "UnlabelledText",
    "add_entry",
    "entries",
    "find_entry",
]
