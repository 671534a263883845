"""Per task: batches, metrics and the form of predictions."""

from .base import Example, Task
from .classification import Classification, DocumentOptions, Documents
from .compression import Compression, CompressionOptions
from .conversation import Conversation, Reply
from .dialogue import DialogueOptions, Dialogues
from .edits import EditOptions, Edits, SentenceEditing
from .language import LanguageModelling, SentenceOptions
from .pairs import PairOptions, Pairs
from .parsing import ParsingOptions, SemanticParsing
from .rationales import Explanation, RationaleOptions, Rationales
from .tagging import Sentences, Tagging, TaggingOptions
from .texts import TextOptions, Texts
from .topics import TopicModelling, TopicOptions
from .turns import Turns

__all__ = [
    "Classification",
    "Compression",
    "CompressionOptions",
    "Conversation",
    "DialogueOptions",
    "Dialogues",
    "DocumentOptions",
    "Documents",
    "EditOptions",
    "Edits",
    "Example",
    "Explanation",
    "LanguageModelling",
    "PairOptions",
    "Pairs",
    "ParsingOptions",
    "RationaleOptions",
    "Rationales",
    "Reply",
    "SemanticParsing",
    "SentenceEditing",
    "SentenceOptions",
    "Sentences",
    "Tagging",
    "TaggingOptions",
    "Task",
    "TextOptions",
    "Texts",
    "TopicModelling",
    "TopicOptions",
    "Turns",
]
