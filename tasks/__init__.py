"""Per task: batches, metrics and the form of predictions."""

from .base import Example, Task
from .classification import Classification, DocumentOptions, Documents
from .compression import Compression, CompressionOptions
from .pairs import PairOptions, Pairs
from .parsing import ParsingOptions, SemanticParsing
from .rationales import Explanation, RationaleOptions, Rationales
from .tagging import Sentences, Tagging, TaggingOptions

__all__ = [
    "Classification",
    "Compression",
    "CompressionOptions",
    "DocumentOptions",
    "Documents",
    "Example",
    "Explanation",
    "PairOptions",
    "Pairs",
    "ParsingOptions",
    "RationaleOptions",
    "Rationales",
    "SemanticParsing",
    "Sentences",
    "Tagging",
    "TaggingOptions",
    "Task",
]
