"""Per task: batches, metrics and the form of predictions."""

from .base import Example, Task
from .classification import Classification, DocumentOptions, Documents
from .rationales import Explanation, RationaleOptions, Rationales
from .tagging import Sentences, Tagging, TaggingOptions

__all__ = [
    "Classification",
    "DocumentOptions",
    "Documents",
    "Example",
    "Explanation",
    "RationaleOptions",
    "Rationales",
    "Sentences",
    "Tagging",
    "TaggingOptions",
    "Task",
]
