import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
from torch import Tensor, nn

from ...data import InputError
from ...data.attention.alignments import error_rate
from ...data.errors import suggestion
from ...data.options import Bonus, Count, PerCall, Positive, Rate, Size
from ...data.vocabulary import END
from ...guides import NoGuide, PriorGuide
from ...inference import Budget, TrainingOptions
from ...inference.schedule import in_batches
from ...inference.traces import distribution
from ...networks import LSTMEncoder, SegmentationAttention, WordEmbedding
from ...networks.attention.translator import Translations, Translator
from ...tasks import Bitext, EncoderOptions, Translated, Translation, TranslationOptions
from ...tasks.attention.translation import SentencePair
from ...tasks.cuts import truncations, warn_of_cuts
from ..abilities import Ability, AttentionMaps, Figures
from ..entry import System


@dataclass(frozen=True, kw_only=True)
class TranslatorOptions(TranslationOptions, EncoderOptions, TrainingOptions):
    batch_size: Count = 48  # pairs in a batch
    learning_rate: Positive = 0.003  # Adam's learning rate
    average: Rate = 0.998  # the saved weights are a running average that decays at this rate
    patience: Count = 2  # stop after this many epochs without a better development score
    embedding_size: Size = 128  # size of word vectors and of the layer before the softmax
    hidden_size: Size = 192  # units in the decoder; the encoder has half as many each way
    dropout: Rate = 0.15  # dropout on word vectors, encoder states and the output layer
    beam_size: PerCall[Size] = 10  # hypotheses kept in decoding
    word_bonus: PerCall[Bonus] = 0.8  # nats that decoding adds for each word


def translator(config: TranslatorOptions, task: Translation, **attention: Any) -> Translator:
    embedding = WordEmbedding(
        task.words, config.embedding_size, config.dropout, pretrained=task.pretrained
    )
    nn.init.normal_(embedding.words.weight, std=0.3)
    encoder = LSTMEncoder(embedding, max(config.hidden_size // 2, 1))
    layer = SegmentationAttention(config.hidden_size, encoder.size, **attention)
    return Translator(
        encoder, embedding, layer, task.symbols, config.embedding_size, config.dropout
    )


class TranslationModel(nn.Module):
    translator: Translator

    def translations(self, batch: Bitext, positions: int | None = None) -> Translations:
        """The distribution over whole targets that decoding searches.

        :param positions: a latent alignment is summed over this many of the likeliest.
        """
        raise NotImplementedError

    def read(self, batch: Bitext) -> tuple[Tensor, dict[str, Tensor]]:
        """Returns each target word's log-probability, and the attention weights by name."""
        raise NotImplementedError


Translating = System[TranslatorOptions, Translation, TranslationModel]
BUDGET = Budget(steps=600, epochs=12)


def _attention_weights(system: Translating, batch: Bitext) -> tuple[Tensor, dict[str, Tensor]]:
    log_probs, views = system.model.read(batch)
    if not isinstance(system.guide, NoGuide | PriorGuide):
        views["guide"] = distribution(system.guide, batch, "alignment").probs
    return log_probs, views


def _translated(system: Translating, batch: Bitext) -> tuple[Bitext, Tensor]:
    """Decodes by beam search, but keeps the greedy result if its probability is over a half."""
    config = system.config
    translations = system.model.translations(batch, getattr(config, "positions", None))
    # An unlimited word bonus would reward repeating any loop of probable words.
    rewarded = (2 * max(system.task.length_ratio, 1) * batch.text.lengths + 10).long()
    found, log_probs = translations.beam_search(
        config.beam_size, config.word_bonus, rewarded=rewarded
    )
    greedy, own = translations.beam_search(1)
    sure = (own[0].exp() > 0.5) & ((greedy[0] != END).sum(-1) < batch.limits)
    found = greedy[0].where(sure[:, None], found[0])
    target = system.task.ended(ids[ids != END].tolist() for ids in found)
    return replace(batch, target=target), own[0].where(sure, log_probs[0])


def predict(system: Translating, batch: Bitext) -> Translated:
    if (name := system.config.align) is None:
        batch, log_probs = _translated(system, batch)
        assert batch.target is not None
        weights = system.model.translator(batch.text, batch.target).weights
        return Translated(batch.target, weights, log_probs, batch.target.lengths > batch.limits)
    views = _attention_weights(system, batch)[1]
    if name not in views:
        raise InputError(f"This model has no {name} to --align by. {suggestion(name, views)}")
    assert batch.target is not None
    return Translated(batch.target, views[name], None)


def measure(
    system: Translating, examples: Sequence[SentencePair], thorough: bool
) -> dict[str, float]:
    system = system._replace(config=replace(system.config, align=None))
    task, loss, words = system.task, 0.0, 0
    ordered, rows, gold = list[SentencePair](), [], []
    links = defaultdict[str, list[set[tuple[int, int]]]](list)
    for numbers in in_batches(examples, system.config.batch_size):
        batch = task.collate(part := [examples[i] for i in numbers])
        log_probs, views = _attention_weights(system, batch)
        loss, words = loss - float(log_probs.sum()), words + len(log_probs)
        if not thorough:
            continue
        assert batch.target is not None
        ordered += part
        rows += task.decode(predict(system, batch), part)
        gold += [e.links for e in part if e.links]
        for name, weights in views.items():
            own = zip(part, weights.split(batch.target.lengths.tolist()), strict=True)
            links[name] += [task.links(e.text, e.target or "", x) for e, x in own if e.links]
    figures = {"perplexity": math.exp(min(loss / words, 700))}
    if thorough:
        warn_of_cuts(cuts := truncations(rows), len(rows))
        figures |= task.measure(ordered, rows) | {"truncated": cuts.total() / len(rows)}
    return figures | {f"{name}_aer": error_rate(gold, links[name]) for name in links if gold}


def attention(system: Translating, example: SentencePair) -> dict[str, pd.DataFrame]:
    batch = system.task.collate([example])
    batch = _translated(system, batch)[0] if batch.target is None else batch
    views = _attention_weights(system, batch)[1]
    assert batch.target is not None
    return {name: system.task.labelled(example, batch.target.flat, views[name]) for name in views}


ABILITIES: Sequence[Ability] = (
    Figures(measure),
    AttentionMaps(attention, follows=Translation.has_targets),
)
