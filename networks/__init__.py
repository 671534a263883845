"""Torch modules with no sample sites."""

from .attention.structured import (
    Attended,
    ChainAttention,
    SegmentationAttention,
    SyntacticAttention,
)
from .autoregressive import DilatedDecoder, LSTMDecoder
from .copying import AttentionalDecoder, Memory
from .crf import CRFLayer
from .decoders import BagDecoder, Decoder
from .encoders import (
    BagEncoder,
    ConvEncoder,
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
from .sentences.prototypes import Prototypes
from .sequences import Sequences
from .topics.counts import CountEncoder

__all__ = [
    "Attended",
    "AttentionalDecoder",
    "BagDecoder",
    "BagEncoder",
    "CRFLayer",
    "ChainAttention",
    "ConvEncoder",
    "CountEncoder",
    "Decoder",
    "DilatedDecoder",
    "Encoded",
    "Encoder",
    "Enriched",
    "LSTMDecoder",
    "LSTMEncoder",
    "LanguageModel",
    "LastStateEncoder",
    "Memory",
    "PositionEncoder",
    "PretrainedEncoder",
    "Prototypes",
    "Reconstruction",
    "SegmentationAttention",
    "Sequences",
    "SyntacticAttention",
    "WindowEncoder",
    "WordEmbedding",
]
