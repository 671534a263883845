"""The options, networks and schedule of the semi-supervised VAE."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Literal, Unpack, cast

import torch
from torch import Tensor, nn

from ...data.options import Count, Rate, Scale, Size, Steps, Weight
from ...data.vocabulary import END, RESERVED
from ...guides import ClassAndCodeGuide
from ...inference import (
    Budget,
    Enumerated,
    Group,
    Gumbel,
    KLControl,
    Objective,
    Phase,
    Schedule,
    Stream,
    TrainingOptions,
)
from ...inference.objectives import Common
from ...inference.schedule import epoch_steps, hold
from ...inference.traces import Program
from ...networks import (
    BagDecoder,
    BagEncoder,
    Decoder,
    DilatedDecoder,
    Encoder,
    Enriched,
    LSTMDecoder,
    LSTMEncoder,
    PretrainedEncoder,
    WordEmbedding,
)
from ...networks.autoregressive import DILATIONS
from ...networks.cooccurrence import by_documents, start_from_text
from ...networks.layers import First
from ...tasks import Classification, DocumentOptions, EncoderOptions
from ...tasks.base import Examples
from ..entry import System
from ..estimators import BaselineName, score_function
from ..top_words import top_of_vocabulary


@dataclass(frozen=True, kw_only=True)
class VariationalOptions(DocumentOptions, EncoderOptions, TrainingOptions):
    decoder: Literal["bag", "cnn", "lstm"] = "bag"  # a bag of words, a dilated CNN or an LSTM
    smoothing: Weight = 0.5  # bag: the pseudo-count of each word in each class
    # Whether unknown labels are summed out, relaxed, or sampled for the score function.
    estimator: Literal["enumerate", "gumbel", "score"] = "enumerate"
    baseline: BaselineName = "leave-one-out"  # what the score function subtracts from its reward
    samples: Size = 4  # labels drawn for each text by the score function
    latent_size: Size = 8  # dimensions of the code
    # Weight of the classifier's mean loss on labelled text; 1 for bag, else 20.
    alpha: Weight | None = None
    # Weight of the label's KL, which keeps guesses soft; 3 for bag, else 1.
    label_kl: Scale | None = None
    anneal_steps: Steps = 100  # updates over which the code's KL weight rises to 1
    free_bits: Weight = 0.0  # nats of KL that each of the code's dimensions has free
    batch_size: Count = 64  # examples in a batch
    average: Rate = 0.98  # the saved weights are an average that decays at this rate
    hidden_size: Size = 64  # cnn, lstm: width of encoder and decoder
    field: Literal[3, 7, 15, 63, 125, 187] = 15  # cnn: the receptive field, in words
    max_words: Size = 60  # cnn, lstm: the decoder trains on this many words of each text
    dropout: Rate = 0.3  # cnn, lstm: the dropout rate of encoder and decoder
    softmax: Literal["clustered", "full"] = "clustered"  # cnn, lstm: the first is faster

    def __post_init__(self) -> None:
        super().__post_init__()
        # A neural decoder says little of the class at first, so the labels must hold the guide.
        alpha, label_kl = (1.0, 3.0) if self.decoder == "bag" else (20.0, 1.0)
        usual = {"alpha": alpha, "label_kl": label_kl}
        vars(self).update({name: x for name, x in usual.items() if getattr(self, name) is None})

    @property
    def content_words_only(self) -> bool:
        return self.decoder == "bag"

    @property
    def decoded_words(self) -> float:
        return super().decoded_words if self.decoder == "bag" else self.max_words


class ClassAutoencoder(nn.Module):
    """The parameters. A subclass's ``forward`` is the Pyro model.

    :ivar prior: the logs of the labels' counts.
    """

    prior: Tensor

    def __init__(self, config: VariationalOptions, task: Classification) -> None:
        super().__init__()
        self.decoder, self.latent_size = _decoder(config, task), config.latent_size
        counts = torch.tensor(task.schema["label_counts"])
        self.register_buffer("prior", counts.log(), persistent=False)


Built = System[VariationalOptions, Classification, ClassAutoencoder, ClassAndCodeGuide]


def _decoder(config: VariationalOptions, task: Classification) -> Decoder:
    sizes = len(task.labels), config.latent_size
    if config.decoder == "bag":
        spread = task.schema["documents_with_word"]
        length = max(round(sum(spread) / task.schema["documents"]), 1)
        return BagDecoder(torch.tensor(spread).float(), sizes, length)
    shape = task.words, sum(sizes), config.hidden_size, config.max_words, config.dropout
    clustered = config.softmax == "clustered"
    if config.decoder == "cnn":
        return DilatedDecoder(*shape, DILATIONS[config.field], clustered=clustered)
    return LSTMDecoder(*shape, clustered=clustered)


def _bag_encoder(config: VariationalOptions, task: Classification, size: int) -> Encoder:
    if task.pretrained is None:
        return BagEncoder(task.idf(), size)
    if config.encoder:  # With the words as well, the guide was a point worse on development data.
        return PretrainedEncoder(task.pretrained, size)
    return Enriched(BagEncoder(task.idf(), size), task.pretrained)


def guide_networks(config: VariationalOptions, task: Classification) -> tuple[Encoder, nn.Module]:
    classes, hidden = len(task.labels), config.hidden_size
    if config.decoder == "bag":
        encoder = _bag_encoder(config, task, classes + 2 * config.latent_size)
        classifier: nn.Module = First(classes)
    else:
        encoder = LSTMEncoder(
            WordEmbedding(task.words, hidden, config.dropout, pretrained=task.pretrained), hidden
        )
        classifier = nn.Sequential(
            nn.Linear(2 * hidden, hidden), nn.ReLU(), nn.Linear(hidden, classes)
        )
    return encoder, classifier


def _objective(system: Built, **common: Unpack[Common]) -> Objective:
    config = system.config
    common["kl"] = [
        KLControl(("code",), config.anneal_steps, free_bits=config.free_bits),
        KLControl(("label",), end=config.label_kl or 1.0),
    ]
    if config.estimator == "score":
        return score_function("label", config, system.task, **common)
    if config.estimator == "gumbel":
        return Gumbel(anneal_steps=None, **common)
    return Enumerated(**common)


def _streams(
    labeled: Examples, others: Examples, sizes: tuple[int, int], padded: bool
) -> list[Stream]:
    total, parts = len(labeled) + len(others), zip((labeled, others), sizes, strict=True)
    return [Stream(x, size, len(x) / total, padded) for x, size in parts if x]


def _without_code(system: Built) -> Callable[[Program], Program]:
    return hold("code", system.model.prior.new_zeros(system.config.latent_size))


def schedule(system: Built, labeled: Examples, unlabeled: Examples) -> Schedule:
    own = _bag_schedule if system.config.decoder == "bag" else _sequence_schedule
    return own(system, labeled, unlabeled)


def _sequence_schedule(system: Built, labeled: Examples, unlabeled: Examples) -> Schedule:
    config, _, model, guide = system
    size, rate = config.batch_size, config.learning_rate
    alone, start = [Stream(labeled, size)], Budget(steps=100, time=0.25, warm_up=True)
    first = Phase("labels", _objective(system), alone, start, ["all"])
    last = Phase("all", _objective(system), alone, Budget(steps=2000))
    groups = {"all": Group(nn.ModuleList([model, guide]), rate)}
    if not unlabeled:
        return Schedule(groups, [first, last])
    start_from_text(guide, by_documents, [*labeled, *unlabeled])
    # The decoder first learns the guide's guesses, and then stays ahead of it.
    groups |= {"decoder": Group(model, 3 * rate), "guide": Group(guide, rate / 3)}
    both = _streams(labeled, unlabeled, (max(size // 4, 1), size), padded=True)
    guessed = _objective(system, handler=_without_code(system))
    phases = [
        replace(first, ends_on_average=True),
        Phase("decoder", guessed, both, Budget(200, time=0.5, warm_up=True), ["decoder"], [guide]),
        replace(last, streams=both, groups=["decoder", "guide"]),
    ]
    return Schedule(groups, phases)


def _bag_schedule(system: Built, labeled: Examples, unlabeled: Examples) -> Schedule:
    config, _, model, guide = system
    size, rate = config.batch_size, config.learning_rate

    def streams(others: Examples, size: int) -> list[Stream]:
        return _streams(labeled, others, (size, size), padded=False)

    def smoothing() -> Tensor:
        total = len(labeled) + len(unlabeled)
        return -config.smoothing / total * _class_words(model)[:, END + 1 :].sum()

    def phase(name: str, data: list[Stream], budget: Budget, groups: list[str] | None) -> Phase:
        if not unlabeled:  # Nothing then holds the classifier back from overfitting.
            budget = replace(budget, most_steps=10 * epoch_steps(data))
        # Until the last phase there is one softmax for each class, not one for each class and text.
        handler = None if name == "all" else _without_code(system)
        objective = _objective(system, handler=handler, penalty=smoothing)
        return Phase(name, objective, data, budget, groups)

    by_class, by_code = cast(BagDecoder, model.decoder).weights
    groups = {
        "classes": Group([by_class], 50 * rate),  # A lagging decoder misleads the classifier.
        "guide": Group(guide, 5 * rate),
        "code": Group([by_code], rate),
    }
    large = streams(unlabeled, 4 * size)
    phases = [  # It starts as EM is started: guess from the labels, then fit the guesses.
        phase("labels", streams([], size), Budget(50, time=0.1, warm_up=True), ["guide"]),
        phase("decoder", large, Budget(40, time=0.1, warm_up=True), ["classes"]),
        phase("classes", large, Budget(600), None),
        phase("all", streams(unlabeled, size), Budget(150, time=0.6), None),
    ]
    return Schedule(groups, phases)


def _class_words(model: ClassAutoencoder) -> Tensor:
    """log p(word | label, code = 0), ``[C, V]``."""
    labels = torch.eye(len(model.prior), device=model.prior.device)
    return model.decoder(labels, labels.new_zeros(model.latent_size)).logits


def top_words(system: Built, count: int) -> dict[Hashable, list[str]]:
    """The words that add most to each class's divergence from the average class."""
    if system.config.decoder != "bag":
        return {}
    probs = _class_words(system.model).exp()
    gains = (probs * (probs / probs.mean(0)).log()).nan_to_num(-torch.inf)
    found = top_of_vocabulary(system.task, gains[:, len(RESERVED) :], count)
    return dict(zip(system.task.labels, found, strict=True))
