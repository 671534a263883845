"""Distributions for any Pyro program. They depend on nothing else in this project."""

from .bag_of_words import BagOfWords
from .chain import LinearChainCRF

__all__ = ["BagOfWords", "LinearChainCRF"]
