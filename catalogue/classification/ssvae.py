"""Classifying with few labels and much text: a mixture of classes, or the semi-supervised VAE."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import pyro
import torch
import torch.nn.functional as F
from pyro import poutine
from pyro.distributions import Categorical, Normal, OneHotCategorical
from torch import Tensor

from ...data import InputError
from ...data.options import as_flag
from ...data.vocabulary import RESERVED
from ...distributions import BagOfWords, VonMisesFisher
from ...guides import BlendGuide, ClassAndCodeGuide
from ...inference import Schedule, importance_bound
from ...inference.traces import Program, run
from ...networks.decoders import observable, shuffled_ids
from ...tasks import Classification, Documents, Example, Profiles
from ...tasks.base import Examples, Row
from ..abilities import Diagnostics, Rows, Sampling, Summary, TopWords, UnlabelledText
from ..entry import Entry, System
from ..generation import spell
from . import mixtures, variational
from .standing import standing
from .variational import OWN_OPTIONS, VariationalOptions

CONCENTRATION = 10.0  # Far below the true one, since a vector's dimensions are not independent.


@dataclass(frozen=True, kw_only=True)
class Config(VariationalOptions):
    ignore_unlabeled: bool = False  # train on the labelled texts alone, for comparison

    def __post_init__(self) -> None:
        super().__post_init__()
        asked = [x for x in OWN_OPTIONS if getattr(self, x) != getattr(type(self), x)]
        decoder = self.decoder or ("bag" if asked else "mixture")
        if decoder == "mixture" and asked:
            raise InputError(f"The mixture takes no {as_flag(asked[0])}. Give --decoder bag.")
        defaults = {
            "mixture": {"smoothing": 0.1},
            "bag": {"smoothing": 0.5, "alpha": 1.0, "label_kl": 3.0},
            # A neural decoder says little of the class at first, so the labels must hold the guide.
        }.get(decoder, {"alpha": 20.0, "label_kl": 1.0})
        chosen = {name: value for name, value in defaults.items() if getattr(self, name) is None}
        vars(self).update(chosen, decoder=decoder, average=self.average * (decoder != "mixture"))

    @property
    def content_words_only(self) -> bool:
        return self.decoder in ("mixture", "bag")

    @property
    def profiled(self) -> bool:
        return self.decoder == "mixture"

    @property
    def decoded_words(self) -> float:
        return self.max_words if self.decoder in ("cnn", "lstm") else super().decoded_words


class Mixture(mixtures.ClassProfiles):
    """Each class has its own words (Nigam et al., 2000). This is the default.

    label  ~ Categorical(prior)                       [..., B], observed where known
    vector ~ VonMisesFisher(the class's direction)    [..., B, D], given pretrained features
    words  ~ BagOfWords(the class's words)            [..., B, V]

    EM fits it to all texts, with extra weight on the labelled ones. Its posterior is exact, and is
    a good classifier only if the classes are what the texts mostly differ by. So the guide blends
    it with a regression that knows the labels alone, as far as held-out labels bear it out.

    Departures from the VAE below: there is no code, and a word counts by its TF-IDF weight.
    Function words are left to the regression, which also reads pieces and pairs of words.
    """

    def forward(self, batch: Profiles) -> Tensor:
        with pyro.plate("documents", len(batch), dim=-1):
            label = pyro.sample("label", Categorical(logits=self.prior), obs=batch.labels)
            if len(self.centre) > 1:
                vectors = VonMisesFisher(self.directions[label], CONCENTRATION)
                pyro.sample("vector", vectors, obs=self.direction(batch))
            words = BagOfWords(self.words[label], self.length)
            return pyro.sample("words", words, obs=observable(batch.bag))


class SemiSupervisedVAE(variational.ClassAutoencoder):
    """Semi-supervised VAE for text (Kingma et al., 2014; Yang et al., 2017).

    label ~ OneHotCategorical(the labels' frequencies)    [..., B, C], observed where known
    code  ~ Normal(0, I)                                  [..., B, K]
    words ~ decoder(label, code)

    Departures: this model takes --decoder bag, cnn or lstm. Without one, ssvae is a mixture of
    classes with no code, which EM fits. Labels are enumerated by default, where Yang et al. relax
    them. The CNN and LSTM decoders have the paper's guide, but it is bidirectional and smaller, and
    its word vectors start from latent semantic analysis of the text, not from a language model.
    They train only on a text's first words. The bag decoder is a smoothed bag of the distinct
    content words, with a linear classifier over TF-IDF or an encoder's features, and extra weight
    on the label's KL. Each decoder first learns the guide's guesses with the code held at 0, lest
    that explain the topics.
    """

    def forward(self, batch: Documents) -> Tensor:
        known = batch.labels
        if known is not None:
            known = F.one_hot(known, len(self.prior)).to(self.prior.dtype)
        origin = self.prior.new_zeros(self.latent_size)
        with pyro.plate("documents", len(batch), dim=-1):
            label = pyro.sample("label", OneHotCategorical(logits=self.prior), obs=known)
            code = pyro.sample("code", Normal(origin, 1.0).to_event(1))
            words = self.decoder(label, code)
            return pyro.sample("words", words, obs=self.decoder.value(batch.text))


Built = System[Config, Classification, Any, Any]  # either model, with its own guide


def build(
    config: Config, task: Classification
) -> tuple[Mixture, BlendGuide] | tuple[SemiSupervisedVAE, ClassAndCodeGuide]:
    labelled = sum(task.schema["label_counts"])
    if config.profiled:
        mixture = Mixture(task, config.smoothing or 0.0)
        regression = mixtures.regression(task, encoded=bool(config.encoder))
        return mixture, BlendGuide(regression, mixture, labelled)
    model, networks = SemiSupervisedVAE(config, task), variational.guide_networks(config, task)
    alpha = (config.alpha or 0.0) * task.schema["documents"] / labelled
    return model, ClassAndCodeGuide(*networks, len(task.labels), config.latent_size, alpha)


def schedule(system: Built, labeled: Examples, unlabeled: Examples) -> Schedule:
    return (mixtures if system.config.profiled else variational).schedule(
        system, labeled, unlabeled
    )


def top_words(system: Built, count: int) -> dict[Hashable, list[str]]:
    return (mixtures if system.config.profiled else variational).top_words(system, count)


def summarize(system: Built, *_: Examples) -> Row:
    return standing(system.task, system.guide) if system.config.profiled else {}


def sample(system: Built, count: int, label: Hashable) -> Rows:
    config, task, model, _ = system
    story: Program = poutine.uncondition(model)
    if label is not None:
        chosen = torch.full((count,), task.number(label), device=model.prior.device)
        chosen = chosen if config.profiled else F.one_hot(chosen, len(task.labels)).float()
        story = poutine.condition(story, data={"label": chosen})
    sites = run(story, task.collate([Example(())] * count))
    labels, words = sites["label"]["value"], sites["words"]["value"]
    if config.profiled:
        symbols = task.words.symbols[len(RESERVED) :]
        texts = [" ".join(symbols[i] for i in shuffled_ids(row)) for row in words]
    else:
        labels, texts = labels.argmax(-1), spell(task, model.decoder, words)
    pairs = zip(labels.tolist(), texts, strict=True)
    return [{"label": task.labels[number], "text": text} for number, text in pairs]


def diagnose(system: Built, batch: Documents) -> dict[str, Tensor]:
    if isinstance(batch, Profiles):
        return {"nll_bound": -mixtures.word_evidence(system.model, batch)}
    return {"nll_bound": -importance_bound(system.model, system.guide, batch, 10, at_once=2)}


ENTRY = Entry(
    name="ssvae",
    paper="Yang et al. (2017), Improved Variational Autoencoders for Text Modeling using Dilated "
    "Convolutions",
    task=Classification,
    config=Config,
    estimators=("enumerate", "gumbel", "score"),
    build=build,
    schedule=schedule,
    predict=lambda system, batch: system.guide.probabilities(batch),
    abilities=[
        UnlabelledText(lambda config: not config.ignore_unlabeled),
        Diagnostics(diagnose),
        Sampling(sample),
        Summary(summarize),
        TopWords(top_words),
    ],
)
