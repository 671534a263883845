"""Per task: batches, metrics and the form of predictions."""

from .autoencoding import FewTagsOptions, Regenerated, SemiSupervisedTagging
from .base import Example, Task
from .classification import Classification, DocumentOptions, Documents
from .compression import Compression, CompressionOptions
from .constituency import Bracketed, Constituency, GrammarParsing, Parsed
from .conversation import Conversation, Reply
from .deletion import Deletion
from .dependencies import Attached, DependencyOptions, DependencyParsing, Treebanked
from .dialogue import DialogueOptions, Dialogues
from .edits import EditOptions, Edits, SentenceEditing
from .language import LanguageModelling, SentenceOptions
from .linking import Linked, Linking, LinkingOptions
from .links import Linkable
from .pairs import PairOptions, Pairs
from .parsing import ParsingOptions, SemanticParsing
from .partial_tagging import PartialOptions, PartialSentences, PartialTagging
from .rationales import Explanation, RationaleOptions, Rationales
from .segmentation import Segmentation, Segmented, SegmentOptions
from .syntax import SyntaxOptions
from .tagging import Sentences, Tagging, TaggingOptions
from .texts import TextOptions, Texts
from .topics import TopicModelling, TopicOptions
from .turns import Turns

__all__ = [
    "Attached",
    "Bracketed",
    "Classification",
    "Compression",
    "CompressionOptions",
    "Constituency",
    "Conversation",
    "Deletion",
    "DependencyOptions",
    "DependencyParsing",
    "DialogueOptions",
    "Dialogues",
    "DocumentOptions",
    "Documents",
    "EditOptions",
    "Edits",
    "Example",
    "Explanation",
    "FewTagsOptions",
    "GrammarParsing",
    "LanguageModelling",
    "Linkable",
    "Linked",
    "Linking",
    "LinkingOptions",
    "PairOptions",
    "Pairs",
    "Parsed",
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
    "SyntaxOptions",
    "Tagging",
    "TaggingOptions",
    "Task",
    "TextOptions",
    "Texts",
    "TopicModelling",
    "TopicOptions",
    "Treebanked",
    "Turns",
]
