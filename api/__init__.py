"""The Python API."""

from .run import Run, load
from .training import train

__all__ = ["Run", "load", "train"]
