"""The BiLSTM-CRF tagger."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyro
import torch
from torch import Tensor, nn

from ...data.options import Count, Positive, Rate, Weight
from ...distributions import LinearChainCRF
from ...guides import ExactGuide
from ...inference import Group, Pathwise, Phase, Schedule, Stream, TrainingOptions
from ...inference.schedule import epochs_for
from ...networks import LSTMEncoder, WordEmbedding
from ...networks.layers import Dropout
from ...tasks import Example, Sentences, Tagging, TaggingOptions
from ..entry import Entry, System


@dataclass(frozen=True, kw_only=True)
class Config(TaggingOptions, TrainingOptions):
    batch_size: Count = 16  # examples in a batch
    learning_rate: Positive = 0.003  # of Adam
    average: Rate = 0.999  # the saved weights are a running average that decays at this rate
    embedding_size: Count = 64  # of a word vector
    character_size: Count = 50  # units each way in the character BiLSTM
    hidden_size: Count = 100  # units each way in the word BiLSTM
    dropout: Rate = 0.5  # on the joined word and character vectors
    output_dropout: Rate = 0.5  # on the word BiLSTM's states
    rarity: Weight = 4.0  # a word seen n times is unknown with probability rarity / (rarity + n)


class Scorer(nn.Module):
    """Sentences in, the CRF over their tags out."""

    barred: Tensor

    def __init__(self, config: Config, task: Tagging) -> None:
        super().__init__()
        embedding = WordEmbedding(
            task.words,
            config.embedding_size,
            config.dropout,
            config.rarity,
            task.characters,
            config.character_size,
        )
        self.encoder = LSTMEncoder(embedding, config.hidden_size)
        self.emit = nn.Sequential(
            Dropout(config.output_dropout),
            nn.Linear(self.encoder.size, config.hidden_size),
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


class LSTMCRF(nn.Module):
    """BiLSTM-CRF (Lample et al., 2016).

    tags ~ LinearChainCRF(BiLSTM(word vectors, character BiLSTM), transitions)    [..., B, N]

    Departures: word vectors start at random, not pre-trained, and are smaller and in lower case.
    The character BiLSTM has 50 units each way. Transitions that IOBES forbids are barred, not
    only learned. Any word may become unknown, the rarer the more often. There is dropout
    after the BiLSTM too. Training is by Adam on batches, with averaged weights.
    """

    def __init__(self, scorer: Scorer) -> None:
        super().__init__()
        self.scorer = scorer

    def forward(self, batch: Sentences) -> Tensor:
        with pyro.plate("sentences", len(batch), dim=-1):
            return pyro.sample("tags", self.scorer(batch), obs=batch.tags)


def build(config: Config, task: Tagging) -> tuple[nn.Module, nn.Module]:
    scorer = Scorer(config, task)
    return LSTMCRF(scorer), ExactGuide("tags", "sentences", scorer)


def schedule(system: System, labeled: Sequence[Example], unlabeled: Sequence[Example]) -> Schedule:
    config = system.config
    streams = [Stream(labeled, config.batch_size)]
    epochs = config.epochs or epochs_for(streams, 500, least=30)
    # With the tags observed there is no latent, and the ELBO is the exact log-likelihood.
    return Schedule(
        {"all": Group(list(system.model.parameters()), config.learning_rate)},
        [Phase("likelihood", Pathwise(), streams, epochs)],
    )


ENTRY = Entry(
    name="lstm-crf",
    paper="Lample et al. (2016), Neural Architectures for Named Entity Recognition",
    task=Tagging,
    config=Config,
    estimators=("exact",),
    build=build,
    schedule=schedule,
    predict=lambda system, batch: system.guide.posterior(batch),
)
