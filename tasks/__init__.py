"""Tasks read data, make batches, compute metrics and format predictions."""

from .attention.entailment import Compared, Entailment, EntailmentOptions
from .attention.questions import Answered, QuestionAnswering, QuestionOptions, Stories
from .attention.roles import Labelled, Propositions, RoleLabelling, RoleOptions
from .attention.translation import Bitext, Translated, Translation, TranslationOptions
from .base import Example, TaskOptions
from .classification.batches import Documents, FeaturizedDocuments
from .classification.documents import Classification, DocumentOptions
from .classification.open_set import Classified, OpenClassification, OpenOptions
from .classification.rationales import Explanation, RationaleOptions, Rationales
from .classification.reported import ReportedClassification
from .dialogue import DialogueOptions, Dialogues
from .language.compression import Compression, CompressionOptions
from .language.conversation import Conversation, Reply
from .language.programs import ParsingOptions, SemanticParsing
from .linking.batches import Linkable
from .linking.mentions import Linked, Linking, LinkingOptions
from .pairs import PairOptions, Pairs
from .parsing.constituency import Bracketed, Constituency, GrammarParsing, Parsed
from .parsing.dependencies import Attached, DependencyOptions, DependencyParsing, Treebanked
from .parsing.syntax import ParserOptions, SyntaxOptions
from .pretraining import EncoderOptions, PriorOptions
from .sentences.edits import EditOptions, Edits, SentenceEditing
from .sentences.modelling import LanguageModelling, SentenceOptions
from .tagging.answers import Tagged, from_chain, from_segments
from .tagging.autoencoding import FewTagsOptions, Regenerated, SemiSupervisedTagging
from .tagging.given import GivenOptions, GivenTagging
from .tagging.induction import InductionOptions, TagInduction
from .tagging.partial import PartialOptions, PartialSentences, PartialTagging
from .tagging.reported import ReportedSentences
from .tagging.segmentation import Segmentation, Segmented, SegmentOptions
from .tagging.tokens import FeatureOptions, Sentences, Tagging, TaggingOptions
from .task import Task
from .texts import TextOptions, Texts
from .topics.bags import TopicModelling, TopicOptions
from .topics.seeded import SeededOptions, SeededTopics, ThemedTexts
from .transitions.deletion import Deletion
from .turns import Turns

__all__ = [
    "Answered",
    "Attached",
    "Bitext",
    "Bracketed",
    "Classification",
    "Classified",
    "GivenOptions",
    "GivenTagging",
    "OpenClassification",
    "OpenOptions",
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
    "FeatureOptions",
    "FewTagsOptions",
    "GrammarParsing",
    "InductionOptions",
    "Labelled",
    "LanguageModelling",
    "Linkable",
    "Linked",
    "Linking",
    "LinkingOptions",
    "PairOptions",
    "Pairs",
    "Parsed",
    "ParserOptions",
    "ParsingOptions",
    "PartialOptions",
    "PartialSentences",
    "PartialTagging",
    "FeaturizedDocuments",
    "PriorOptions",
    "Propositions",
    "QuestionAnswering",
    "QuestionOptions",
    "RationaleOptions",
    "Rationales",
    "Regenerated",
    "Reply",
    "ReportedClassification",
    "ReportedSentences",
    "RoleLabelling",
    "RoleOptions",
    "SeededOptions",
    "SeededTopics",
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
    "TagInduction",
    "Tagged",
    "Tagging",
    "TaggingOptions",
    "Task",
    "TaskOptions",
    "TextOptions",
    "Texts",
    "ThemedTexts",
    "TopicModelling",
    "TopicOptions",
    "Translated",
    "Translation",
    "TranslationOptions",
    "Treebanked",
    "Turns",
    "from_chain",
    "from_segments",
]
