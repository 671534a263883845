"""Variational families: modules that map an input to a distribution over a latent."""

from .exact import ExactGuide
from .gates import ChainGates, DependentGates, Gates, IndependentGates
from .heads import CategoricalHead, GaussianHead

__all__ = [
    "CategoricalHead",
    "ChainGates",
    "DependentGates",
    "ExactGuide",
    "Gates",
    "GaussianHead",
    "IndependentGates",
]
