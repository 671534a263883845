"""Topics for long texts or short ones, in any language, with or without an encoder.

    topic   ~ Categorical(the topics' sizes, and "none")              [..., B]
    vector  ~ VonMisesFisher(the topic's direction), given an encoder [..., B, D]
    unknown ~ BetaBinomial(the text's content words)                  [..., B]
    theta   ~ Dirichlet(base + 3 at the topic)                        [..., B, K + 1]
    words   ~ BagOfWords(theta @ [beta_1 ... beta_K, the corpus's frequencies])

This is LDA in which each text has a main topic. That decides a short text's proportions, while a
long text's words can outweigh it. The last component is the background, which takes the words that
every topic uses. A text whose main topic is the background fits no topic: its vector is uniform on
the sphere, and most of its words are unknown to the vocabulary. Seed words are pseudo-counts in
their topic's beta.

Variational EM fits the model, from the clusters of ``clusters.py``.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyro
from pyro import poutine
from pyro.distributions import Categorical, Dirichlet
from torch import Tensor, nn

from ....data import InputError
from ....data.options import Count, Passes, PerCall, Rate, Scale, Size
from ....distributions import BagOfWords
from ....inference import TrainingOptions
from ....networks.topics.ranking import above_the_corpus
from ....tasks import EncoderOptions, SeededOptions, SeededTopics, ThemedTexts
from ....tasks.base import Row
from ....tasks.topics.bags import Bag, Shares
from ...abilities import Codes, Figures, Sampling, Summary, Topics, TopWords
from ...entry import Entry
from ...top_words import top_of_vocabulary
from ...topics.bags import counts
from ...topics.descriptions import SCORED_WORDS, describe, sample, word_figures
from . import findings
from .em import schedule
from .parameters import Built, TopicParameters


@dataclass(frozen=True, kw_only=True)
class Config(SeededOptions, EncoderOptions, TrainingOptions):
    num_topics: Size | None = None  # how many, with the seeded ones; by default the data decides
    alpha: Scale = 0.2  # the prior weight of a text's other topics, where its main one has 3
    batch_size: Count = 200  # examples in a batch
    importance_samples: PerCall[Passes] = 10  # draws for the NLL in evaluation
    fine_tune: bool = False  # refused, since this model keeps its encoder frozen
    average: Rate = 0.0  # has no effect, since EM's last weights are its best

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.fine_tune:
            raise InputError("topics keeps its encoder frozen. For --fine-tune, train prodlda.")
        if self.num_topics is not None and self.num_topics < (least := max(2, len(self.seeded))):
            raise InputError(
                f"num_topics (--num-topics) is {self.num_topics}; give {least} or more. It counts "
                "the seeded topics too."
            )
        vars(self)["average"] = 0.0


class TopicModel(TopicParameters):
    def forward(self, batch: ThemedTexts) -> Tensor:
        with pyro.plate("texts", len(batch), dim=-1):
            topic = pyro.sample("topic", Categorical(logits=self.topic_logits()))
            if self.has_vectors:
                with poutine.scale(scale=self.vector_weight):
                    pyro.sample("vector", self.vectors(topic), obs=self.direction(batch))
            pyro.sample("unknown", self.unknown_words(topic, batch), obs=batch.unknown)
            theta = pyro.sample("theta", Dirichlet(self.concentrations()[topic]))
            words = BagOfWords((theta @ self.beta()).log(), self.length)
            return pyro.sample("words", words, obs=counts(batch))


class Guide(nn.Module):
    """q(topic) q(theta | topic), from the model's own E-step. It has no weights of its own."""

    def __init__(self, model: TopicModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: ThemedTexts) -> None:
        found = self.model.expect(batch)
        with pyro.plate("texts", len(batch), dim=-1):
            topic = pyro.sample("topic", Categorical(logits=found.logits))
            pyro.sample("theta", Dirichlet(self.model.concentrations()[topic] + found.counts))


def build(config: Config, task: SeededTopics) -> tuple[TopicModel, Guide]:
    model = TopicModel(task, config.num_topics, config.alpha)
    return model, Guide(model)


def predict(system: Built, batch: Any) -> Shares:
    """The guide's mean of theta, without the background."""
    found = system.model.expect(batch)
    chances = found.logits.softmax(1)
    weights = (chances @ system.model.concentrations() + found.counts)[:, :-1]
    is_read = batch.text.lengths > 0
    if system.model.has_vectors:
        is_read |= batch.unknown > 0
    return Shares(weights / weights.sum(1, keepdim=True), is_read & (chances[:, -1] < 0.5))


def proportions(system: Built, batch: ThemedTexts) -> Tensor:
    return predict(system, batch).proportions


def top_words(system: Built, count: int) -> dict[Hashable, list[str]]:
    beta = system.model.beta()
    scores = above_the_corpus(beta[:-1].log(), beta[-1])
    return dict(enumerate(top_of_vocabulary(system.task, scores, count)))


def measure(system: Built, bags: Sequence[Bag], thorough: bool) -> dict[str, float]:
    listed = word_figures(system.task, top_words(system, SCORED_WORDS), bags if thorough else ())
    return findings.likelihoods(system, bags, thorough) | listed


topics = partial(describe, predict, top_words)


def summarize(system: Built, bags: Sequence[Bag], dev: Sequence[Bag]) -> Row:
    return findings.summarize(system, topics(system, bags, SCORED_WORDS, 0), len(bags))


ENTRY = Entry(
    name="topics",
    job="find the topics of a collection of texts",
    task=SeededTopics,
    config=Config,
    estimators=("pathwise",),
    build=build,
    schedule=schedule,
    predict=predict,
    abilities=[
        Figures(measure),
        Summary(summarize),
        Topics(topics, proportions, lambda system: list(system.config.seeded)),
        TopWords(top_words),
        Codes(proportions),
        Sampling(sample),
    ],
)
