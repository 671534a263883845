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
from .entailment import Compared, Entailment, EntailmentOptions
from .language import LanguageModelling, SentenceOptions
from .linking import Linked, Linking, LinkingOptions
from .links import Linkable
from .pairs import PairOptions, Pairs
from .parsing import ParsingOptions, SemanticParsing
from .partial_tagging import PartialOptions, PartialSentences, PartialTagging
from .pretraining import EncoderOptions
from .questions import Answered, QuestionAnswering, QuestionOptions, Stories
from .rationales import Explanation, RationaleOptions, Rationales
from .roles import Labelled, Propositions, RoleLabelling, RoleOptions
from .segmentation import Segmentation, Segmented, SegmentOptions
from .syntax import SyntaxOptions
from .tagging import Sentences, Tagging, TaggingOptions
from .texts import TextOptions, Texts
from .topics import TopicModelling, TopicOptions
from .translation import Bitext, Translated, Translation, TranslationOptions
from .turns import Turns

__all__ = [
    "Answered",
    "Attached",
    "Bitext",
    "Bracketed",
    "Classification",
    "Compared",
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
    "EncoderOptions",
    "Entailment",
    "EntailmentOptions",
    "Example",
    "Explanation",
    "FewTagsOptions",
    "GrammarParsing",
    "Labelled",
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
    "Propositions",
    "QuestionAnswering",
    "QuestionOptions",
    "RationaleOptions",
    "Rationales",
    "Regenerated",
    "Reply",
    "RoleLabelling",
    "RoleOptions",
    "SegmentOptions",
    "Segmentation",
    "Segmented",
    "SemanticParsing",
    "SemiSupervisedTagging",
    "SentenceEditing",
    "SentenceOptions",
    "Sentences",
    "Stories",
    "SyntaxOptions",
    "Tagging",
    "TaggingOptions",
    "Task",
    "TextOptions",
    "Texts",
    "TopicModelling",
    "TopicOptions",
    "Translated",
    "Translation",
    "TranslationOptions",
    "Treebanked",
    "Turns",
]
