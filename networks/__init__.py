"""Torch modules with no sample sites."""

from .attentional import AttentionalDecoder, Memory
from .bag_decoders import BernoulliDecoder, CountDecoder, LinearDecoder
from .proportions import RecurrentStickBreaking, Softmax, StickBreaking
from .topics import FactorisedTopics, FreeTopics, TopicDecoder
from .decoders import BagDecoder, Decoder, DilatedDecoder, LSTMDecoder
from .encoders import BagEncoder, ConvEncoder, CountEncoder, Encoded, Encoder, LSTMEncoder, WordEmbedding
from .generators import LanguageModel, Reconstruction
from .parser import TreeDecoder
from .sequences import Sequences

__all__ = [
"BernoulliDecoder","CountDecoder","LinearDecoder","RecurrentStickBreaking","Softmax","StickBreaking","FactorisedTopics","FreeTopics","TopicDecoder","CountEncoder",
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
