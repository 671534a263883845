"""Torch modules with no sample sites."""

from .attentional import AttentionalDecoder, Memory
from .decoders import BagDecoder, Decoder, DilatedDecoder, LSTMDecoder
from .encoders import BagEncoder, ConvEncoder, Encoded, Encoder, LSTMEncoder, WordEmbedding
from .generators import LanguageModel, Reconstruction
from .parser import TreeDecoder
from .sequences import Sequences

__all__ = [
    "AttentionalDecoder",
    "BagDecoder",
    "BagEncoder",
    "ConvEncoder",
    "Decoder",
    "DilatedDecoder",
    "Encoded",
    "Encoder",
    "LSTMDecoder",
    "LSTMEncoder",
    "LanguageModel",
    "Memory",
    "Reconstruction",
    "Sequences",
    "TreeDecoder",
    "WordEmbedding",
]
