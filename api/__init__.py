"""The Python API."""

from .report import Report
from .run import Run, load
from .training import train

__all__ = ["Report", "Run", "load", "train"]
