"""The prior, options and schedule shared by NVLDA and ProdLDA."""

from dataclasses import dataclass
from functools import partial

import torch

from ...data.options import Depth, Rate, Scale, Size
from ...distributions import LogisticNormalDirichlet
from . import bags

PAPER = "Srivastava and Sutton (2017), Autoencoding Variational Inference for Topic Models"


@dataclass(frozen=True, kw_only=True)
class DirichletOptions(bags.BagOptions):
    alpha: Scale = 1.0  # the Dirichlet's concentration; a lower one gives sparser proportions
    hidden_size: Size = 100  # width of the guide's perceptron
    layers: Depth = 2  # layers in that perceptron
    topic_dropout: Rate = 0.2  # dropout on the topic proportions


def laplace_scale(config: DirichletOptions) -> float:
    """The scale of the Laplace approximation to a symmetric Dirichlet, whose mean is 0."""
    return LogisticNormalDirichlet(torch.full((config.num_topics,), config.alpha)).scale[0].item()


schedule = partial(bags.schedule, momentum=0.99)
