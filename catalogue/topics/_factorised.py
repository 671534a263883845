"""What the topic models of Miao et al. (2017) share: all but the map from code to proportions."""

from dataclasses import dataclass
from typing import Any, Literal

from torch import nn

from ...data.options import Count, Weight
from ...networks import FactorisedTopics, TopicDecoder
from ...tasks import TopicModelling
from .._autoencoder import assemble
from ._bags import BagOptions, count_encoder

PAPER = "Miao et al. (2017), Discovering Discrete Latent Topics with Neural Variational Inference"


@dataclass(frozen=True, kw_only=True)
class FactorisedOptions(BagOptions):
    # A topic model mixes the topics' words; a document model mixes their logits.
    decoder: Literal["topic", "document"] = "topic"
    latent_size: Count = 50  # dimensions of the code
    embedding_size: Count = 128  # of word and topic vectors
    diversity: Weight = 0.1  # the reward for wide and even angles between topic vectors


def factorised(
    config: Any, task: TopicModelling, mixer: nn.Module, unbounded: bool = False
) -> tuple[nn.Module, nn.Module]:
    """The model whose ``mixer`` maps the code to log-proportions, and its guide."""
    count = config.num_topics
    decoder = TopicDecoder(
        mixer,
        FactorisedTopics(None if unbounded else count, task.frequencies(), config.embedding_size),
        count,
        task.mean_length(),
        product=config.decoder == "document",
        diversity=config.diversity,
    )
    return assemble(config, count_encoder(config, task, nn.ReLU), decoder, config.latent_size)
