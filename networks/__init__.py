"""Torch modules with no sample sites."""

from .attentional import AttentionalDecoder, Memory
from .bag_decoders import BernoulliDecoder, CountDecoder, LinearDecoder
from .decoders import BagDecoder, Decoder
from .encoders import (
    BagEncoder,
    ConvEncoder,
    CountEncoder,
    Encoded,
    Encoder,
    LastStateEncoder,
    LSTMEncoder,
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
    "AttentionalDecoder",
    "BagDecoder",
    "BagEncoder",
    "BernoulliDecoder",
    "ConvEncoder",
    "CountDecoder",
    "CountEncoder",
    "Decoder",
    "DilatedDecoder",
    "Encoded",
    "Encoder",
    "FactorisedTopics",
    "FreeTopics",
    "LSTMDecoder",
    "LSTMEncoder",
    "LanguageModel",
    "LastStateEncoder",
    "LinearDecoder",
    "Memory",
    "Prototypes",
    "Reconstruction",
    "RecurrentStickBreaking",
    "Sequences",
    "Softmax",
    "StickBreaking",
    "TopicDecoder",
    "TreeDecoder",
    "WindowEncoder",
    "WordEmbedding",
]
