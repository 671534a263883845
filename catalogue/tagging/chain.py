"""The options and scoring network shared by the CRF taggers."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ...data.options import Rate, Size
from ...distributions import LinearChainCRF
from ...inference.traces import distribution
from ...networks import Encoder, LSTMEncoder
from ...networks.layers import Dropout
from ...tasks import Sentences
from ...tasks.tagging.answers import Tagged, from_chain
from ...tasks.tagging.tokens import TokenTask
from ..entry import System
from ..spelling import WordOptions, embedding


@dataclass(frozen=True, kw_only=True)
class TaggerOptions(WordOptions):
    hidden_size: Size = 96  # units in the hidden layer, and each way in any word BiLSTM
    output_dropout: Rate = 0.5  # dropout on the encoder's states


def bilstm(config: TaggerOptions, task: TokenTask[Any]) -> Encoder:
    return LSTMEncoder(embedding(config, task), config.hidden_size)


class ChainScorer(nn.Module):
    barred: Tensor

    def __init__(self, config: TaggerOptions, task: TokenTask[Any], encoder: Encoder) -> None:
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
        return self.chain(*self.scores(batch), batch)

    def scores(self, batch: Sentences) -> tuple[Tensor, Tensor]:
        """Emissions ``[B, N, C]`` and transitions ``[C+1, C+1]``."""
        return self.emit(self.encoder(batch.text).words), self.transitions

    def chain(self, emissions: Tensor, transitions: Tensor, batch: Sentences) -> LinearChainCRF:
        """Builds the CRF, masking the transitions that the tagging scheme forbids."""
        moves, lengths = transitions.masked_fill(self.barred, -torch.inf), batch.text.lengths
        start, end = moves[0, 1:], moves[1:, 0]
        return LinearChainCRF(emissions, moves[1:, 1:], lengths.clamp(min=1), start=start, end=end)


def predict(system: System, batch: Sentences) -> Tagged:
    """Predicts from the model's CRF, which is the posterior if only the tags are generated."""
    return from_chain(distribution(system.model, batch, "tags"))
