"""Variational families: modules that map an input to a distribution over a latent."""

from .code import CodeGuide, RefinedGuide
from .exact import ExactGuide
from .families import Family, GaussianFamily, SphericalFamily
from .gates import ChainGates, DependentGates, Gates, IndependentGates
from .heads import CategoricalHead, GaussianHead
from .intention import IntentionGuide
from .semi_supervised import ClassAndCodeGuide
from .sequences import PointerGuide, SequenceGuide

__all__ = [
"CodeGuide","RefinedGuide","Family","GaussianFamily","SphericalFamily",
    "CategoricalHead",
    "ChainGates",
    "ClassAndCodeGuide",
    "DependentGates",
    "ExactGuide",
    "Gates",
    "GaussianHead",
    "IndependentGates",
    "IntentionGuide",
    "PointerGuide",
    "SequenceGuide",
]
