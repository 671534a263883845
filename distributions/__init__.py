"""Distributions for any Pyro program. They depend on nothing else in this project."""

from . import _divergence  # noqa: F401 (registers the CRFs' KL divergence)
from .bag_of_words import BagOfWords
from .chain import LinearChainCRF
from .dependency import DependencyCRF
from .labelled import LabelledDependencyCRF
from .relaxed import RelaxedCategorical
from .semi_markov import SemiMarkovCRF
from .tree import TreeCRF

__all__ = [
    "BagOfWords",
    "DependencyCRF",
    "LabelledDependencyCRF",
    "LinearChainCRF",
    "RelaxedCategorical",
    "SemiMarkovCRF",
    "TreeCRF",
]
