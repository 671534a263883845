from dataclasses import dataclass
from typing import Any, Literal

from ...data.options import Count, Positive, Probability, Rate, Size
from ...inference import Budget, TrainingOptions
from ...networks import DilatedDecoder, LSTMDecoder
from ...networks.autoregressive import DILATIONS, SequenceDecoder
from ...tasks import SentenceOptions, Task


@dataclass(frozen=True, kw_only=True)
class DecoderOptions(SentenceOptions, TrainingOptions):
    decoder: Literal["lstm", "cnn"] = "lstm"  # an LSTM, or causal dilated convolutions
    field: Literal[3, 7, 15, 63, 125, 187] = 15  # cnn: how many words the decoder sees
    embedding_size: Size = 64  # dimensions of a word vector
    hidden_size: Size = 128  # width of encoder and decoder
    dropout: Rate = 0.1  # dropout in the decoder
    word_dropout: Probability = 0.0  # fraction of decoder inputs replaced by <unk> in training
    softmax: Literal["clustered", "full"] = "clustered"  # clustered is faster; both are exact
    learning_rate: Positive = 0.003  # Adam's learning rate
    batch_size: Count = 64  # examples in a batch
    average: Rate = 0.995  # the saved weights are a running average that decays at this rate
    patience: Count = 3  # stop after this many epochs without a better development score


def sequence_decoder(config: DecoderOptions, task: Task, code_size: int) -> SequenceDecoder:
    shape = task.words, code_size, config.hidden_size, config.max_words + 1, config.dropout
    common: dict[str, Any] = {
        "embedding_size": config.embedding_size,
        "word_dropout": config.word_dropout,
        "clustered": config.softmax == "clustered",
    }
    if config.decoder == "cnn":
        return DilatedDecoder(*shape, DILATIONS[config.field], **common)
    return LSTMDecoder(*shape, sets_state=True, **common)


BUDGET = Budget(steps=1000, epochs=20)
