"""What the taggers with an exact CRF share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ...data.options import Count, Positive, Rate, Weight
from ...distributions import LinearChainCRF
from ...inference import Group, Objective, Phase, Schedule, Stream, TrainingOptions
from ...inference.schedule import epochs_for
from ...networks import Encoder, LSTMEncoder, WordEmbedding
from ...networks.layers import Dropout
from ...tasks import Example, Sentences, Tagging
from ...tasks.taggings import Tagged, from_chain
from ..entry import System


@dataclass(frozen=True, kw_only=True)
class TaggerOptions(TrainingOptions):
    batch_size: Count = 16  # examples in a batch
    learning_rate: Positive = 0.003  # of Adam
    average: Rate = 0.999  # the saved weights are a running average that decays at this rate
    embedding_size: Count = 64  # of a word vector
    character_size: Count = 48  # units each way in the character BiLSTM
    hidden_size: Count = 96  # units in the hidden layer, and each way in any word BiLSTM
    dropout: Rate = 0.5  # on the joined word and character vectors
    output_dropout: Rate = 0.5  # on the encoder's states
    rarity: Weight = 4.0  # a word seen n times is unknown with probability rarity / (rarity + n)


def embedding(config: TaggerOptions, task: Tagging) -> WordEmbedding:
    return WordEmbedding(
        task.words,
        config.embedding_size,
        config.dropout,
        config.rarity,
        task.characters,
        config.character_size,
    )


def bilstm(config: TaggerOptions, task: Tagging) -> Encoder:
    return LSTMEncoder(embedding(config, task), config.hidden_size)


class ChainScorer(nn.Module):
    """Sentences in, the CRF over their tags out."""

    barred: Tensor

    def __init__(self, config: TaggerOptions, task: Tagging, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder
        self.emit = nn.Sequential(
            Dropout(config.output_dropout),
            nn.Linear(encoder.size, config.hidden_size),
            nn.Tanh(),
            nn.Linear(config.hidden_size, len(task.tags)),
        )
        self.register_buffer("barred", ~task.allowed(), persistent=False)
        self.transitions = nn.Parameter(torch.zeros(self.barred.shape))  # 0 is a sentence's edge

    def forward(self, batch: Sentences) -> LinearChainCRF:
        emissions = self.emit(self.encoder(batch.text).words)
        moves = self.transitions.masked_fill(self.barred, -torch.inf)
        lengths = batch.text.lengths.clamp(min=1)
        return LinearChainCRF(
            emissions, moves[1:, 1:], lengths, start=moves[0, 1:], end=moves[1:, 0]
        )


def likelihood(system: System, labeled: Sequence[Example], objective: Objective) -> Schedule:
    config = system.config
    streams = [Stream(labeled, config.batch_size)]
    epochs = config.epochs or epochs_for(streams, 500, least=30)
    return Schedule(
        {"all": Group(list(system.model.parameters()), config.learning_rate)},
        [Phase("likelihood", objective, streams, epochs)],
    )


def predict(system: System, batch: Any) -> Tagged:
    return from_chain(system.guide.posterior(batch))
