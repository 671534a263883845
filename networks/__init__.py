"""Torch modules with no sample sites."""

from .attention import Attended, ChainAttention, SegmentationAttention, SyntacticAttention
from .attentional import AttentionalDecoder, Memory
from .bag_decoders import BernoulliDecoder, CountDecoder, LinearDecoder
from .decoders import BagDecoder, Decoder
from .encoders import (
    BagEncoder,
    ConvEncoder,
    CountEncoder,
    Encoded,
    Encoder,
    Enriched,
    LastStateEncoder,
    LSTMEncoder,
    PositionEncoder,
    PretrainedEncoder,
    WindowEncoder,
    WordEmbedding,
)
from .generators import LanguageModel, Reconstruction
from .parser import TreeDecoder
from .proportions import RecurrentStickBreaking, Softmax, StickBreaking
from .prototypes import Prototypes
from .sequence_decoders import DilatedDecoder, LSTMDecoder
from .sequences import Sequences
from .topics import FactorisedTopics, FreeTopics, TopicDecoder

__all__ = [
    "Attended",
    "AttentionalDecoder",
    "BagDecoder",
    "BagEncoder",
    "BernoulliDecoder",
    "ChainAttention",
    "ConvEncoder",
    "CountDecoder",
    "CountEncoder",
    "Decoder",
    "DilatedDecoder",
    "Encoded",
    "Encoder",
    "Enriched",
    "FactorisedTopics",
    "FreeTopics",
    "LSTMDecoder",
    "LSTMEncoder",
    "LanguageModel",
    "LastStateEncoder",
    "LinearDecoder",
    "Memory",
    "PositionEncoder",
    "PretrainedEncoder",
    "Prototypes",
    "Reconstruction",
    "RecurrentStickBreaking",
    "SegmentationAttention",
    "Sequences",
    "Softmax",
    "StickBreaking",
    "SyntacticAttention",
    "TopicDecoder",
    "TreeDecoder",
    "WindowEncoder",
    "WordEmbedding",
]
