"""Per task: batches, metrics and the form of predictions."""

from .autoencoding import FewTagsOptions, Regenerated, SemiSupervisedTagging
from .base import Example, Task
from .classification import Classification, DocumentOptions, Documents
from .compression import Compression, CompressionOptions
from .conversation import Conversation, Reply
from .dialogue import DialogueOptions, Dialogues
from .edits import EditOptions, Edits, SentenceEditing
from .language import LanguageModelling, SentenceOptions
from .pairs import PairOptions, Pairs
from .parsing import ParsingOptions, SemanticParsing
from .partial_tagging import PartialOptions, PartialSentences, PartialTagging
from .rationales import Explanation, RationaleOptions, Rationales
from .segmentation import Segmentation, Segmented, SegmentOptions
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
    "FewTagsOptions",
    "LanguageModelling",
    "PairOptions",
    "Pairs",
    "ParsingOptions",
    "PartialOptions",
    "PartialSentences",
    "PartialTagging",
    "RationaleOptions",
    "Rationales",
    "Regenerated",
    "Reply",
    "SegmentOptions",
    "Segmentation",
    "Segmented",
    "SemanticParsing",
    "SemiSupervisedTagging",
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
