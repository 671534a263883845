from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import pyro
import torch
from torch import Tensor, nn

from ...data.options import Bonus, PerCall, Size, Weight
from ...data.vocabulary import END
from ...guides import PointerGuide
from ...inference import Budget, KLControl, Schedule, Stream
from ...networks import (
    AttentionalDecoder,
    LanguageModel,
    LSTMEncoder,
    Reconstruction,
    WordEmbedding,
)
from ...tasks import Compression, CompressionOptions, Pairs
from ...tasks.base import Examples
from ..abilities import Rows, Sampling, UnlabelledText
from ..entry import Entry, System
from ..estimators import BaselineName, score_function
from .latent_sequences import Part, SequenceOptions, draw, pretrain_then
from .pretrained_prior import PretrainedPrior

_RARITY = 10.0  # Words this frequent are dropped half the time, so the model learns spellings.


@dataclass(frozen=True, kw_only=True)
class Config(CompressionOptions, SequenceOptions):
    # Extractive decoding uses the pointer alone; abstractive may also generate words.
    decoding: PerCall[Literal["extractive", "abstractive"]] = "extractive"
    baseline: BaselineName = "input"  # the score function's baseline
    samples: Size = 1  # compressions drawn for each unlabelled sentence
    kl_weight: Weight = 0.9  # KL weight in an unlabelled sentence's ELBO; the paper has 0.1
    pointer_weight: Weight = 1.0  # weight of the pointer's own supervised loss; the paper has 0
    word_bonus: PerCall[Bonus] = 0.0  # nats that decoding adds for each word; below 0 it shortens
    hidden_size: Size = 64  # width of every network


class CompressionAutoencoder(nn.Module):
    """Auto-encoding sentence compression (Miao and Blunsom, 2016).

    compression ~ a frozen language model                 [..., B, length], observed where known
    sentence    ~ an attentional LSTM(compression)

    The guide is a pointer network over the sentence. The supervised model (FSC) mixes that same
    pointer with a softmax.

    Departures: these suit corpora far smaller than the paper's Gigaword. Each network has one
    narrow layer. The pointer prefers to copy words in order, and also reads their characters. On
    labelled pairs it has a loss of its own, beside that of the mixture. The reconstruction network
    can copy, so at the paper's KL weight of 0.1 the best compression is the whole sentence; our
    default is 0.9. That network is first trained as a language model of all the sentences, and
    shares only its word vectors with the guide. The ELBO on unlabelled text has the weight 0.3,
    where the paper adds the two losses with equal weights. The paper's prior is pre-trained on a
    large corpus of compressions. Ours learns from the labelled ones, or with --prior is a general
    pretrained language model.
    """

    def __init__(self, prior: LanguageModel | PretrainedPrior, reconstruct: Reconstruction) -> None:
        super().__init__()
        self.prior, self.reconstruct = prior, reconstruct

    def forward(self, batch: Pairs) -> Tensor:
        with pyro.plate("pairs", len(batch), dim=-1):
            compression = pyro.sample("compression", self.prior.frozen(batch), obs=batch.target)
            return pyro.sample("sentence", self.reconstruct(compression), obs=batch.source)

    def sentences(self, batch: Pairs) -> None:
        """Pre-trains the word vectors by generating each sentence from an empty compression."""
        empty = torch.full_like(batch.source[:, :1], END)
        with pyro.plate("pairs", len(batch), dim=-1):
            pyro.sample("sentence", self.reconstruct(empty), obs=batch.source)

    def compressions(self, batch: Pairs) -> None:
        """Pre-trains the prior."""
        with pyro.plate("pairs", len(batch), dim=-1):
            pyro.sample("compression", self.prior(shape=(len(batch),)), obs=batch.target)


Built = System[Config, Compression, CompressionAutoencoder, PointerGuide]


def build(config: Config, task: Compression) -> tuple[CompressionAutoencoder, PointerGuide]:
    symbols, size, dropout, rare = task.symbols, config.hidden_size, config.dropout, task.rare_words
    reconstruct = Reconstruction(symbols, size, task.source_length, dropout, "ordered", rare)
    embedding = WordEmbedding(
        task.words, size, dropout, _RARITY, task.characters, pretrained=task.pretrained
    )
    embedding.words.weight = reconstruct.decoder.output.weight = reconstruct.decoder.embed.weight
    encoder = LSTMEncoder(embedding, size)
    pointer = AttentionalDecoder(
        symbols,
        size,
        task.target_length,
        dropout,
        memory_size=encoder.size,
        copying="ordered",
        rare_words=rare,
    )
    own = partial(LanguageModel, symbols, size, task.target_length, dropout, rare_words=rare)
    prior = PretrainedPrior(task) if config.prior else own()
    guide = PointerGuide("compression", encoder, pointer, config.pointer_weight)
    return CompressionAutoencoder(prior, reconstruct), guide


def schedule(system: Built, labeled: Examples, unlabeled: Examples) -> Schedule:
    config, task, model, guide = system
    texts, size, time = [*labeled, *unlabeled], config.batch_size, 0.9 if unlabeled else 3.0
    parts = [
        Part("prior", model.prior, model.compressions, labeled, Budget(200, 3, time=0.2)),
        Part("sentences", model.reconstruct, model.sentences, texts, Budget(200, 4, time=1.2)),
        Part("reconstruction", model.reconstruct, model, labeled, Budget(100, time=0.2)),
        Part("pointer", guide, guide.supervised, labeled, Budget(380, 12, time=time)),
    ]
    streams = [Stream(labeled, size), Stream(unlabeled, size, config.unlabeled_weight)]
    kl = [KLControl(("compression",), end=config.kl_weight)]
    bound = score_function("compression", config, task, kl=kl)
    return pretrain_then(config, parts, [guide, model.reconstruct], bound, streams)


def predict(system: Built, batch: Pairs) -> tuple[Tensor, Tensor]:
    config, guide = system.config, system.guide
    writer = guide.posterior if config.decoding == "extractive" else guide.likelihood
    compressions, log_probs = writer(batch).beam_search(config.beam_size, config.word_bonus)
    return compressions[0], log_probs[0]


def sample(system: Built, count: int, label: Hashable) -> Rows:
    drawn = draw(system, count, label, "compression", "sentence")
    return [{"compression": " ".join(short), "text": " ".join(long)} for short, long in drawn]


ENTRY = Entry(
    name="compression",
    paper="Miao and Blunsom (2016), Language as a Latent Variable: Discrete Generative Models for "
    "Sentence Compression",
    task=Compression,
    config=Config,
    estimators=("score",),
    build=build,
    schedule=schedule,
    predict=predict,
    abilities=[UnlabelledText(lambda config: not config.ignore_unlabeled), Sampling(sample)],
)
