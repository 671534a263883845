"""Torch modules with no sample sites."""

from .decoders import BagDecoder, Decoder, DilatedDecoder, LSTMDecoder
from .encoders import BagEncoder, ConvEncoder, Encoded, Encoder, LSTMEncoder, WordEmbedding

__all__ = [
    "BagDecoder",
    "BagEncoder",
    "ConvEncoder",
    "Decoder",
    "DilatedDecoder",
    "Encoded",
    "Encoder",
    "LSTMDecoder",
    "LSTMEncoder",
    "WordEmbedding",
]
