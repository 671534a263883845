"""Variational families: modules that map an input to a distribution over a latent."""

from .alignment import AlignmentGuide
from .code import CodeGuide, RefinedGuide
from .edits import EditGuide
from .exact import ConsensusGuide, ExactGuide, NoGuide, PriorGuide, Updated
from .families import Family, GaussianFamily, SphericalFamily
from .gates import ChainGates, DependentGates, Gates, IndependentGates
from .heads import CategoricalHead, GaussianHead
from .semi_supervised import ClassAndCodeGuide
from .sequences import PointerGuide, SequenceGuide
from .trees import TreeGuide

__all__ = [
    "AlignmentGuide",
    "CategoricalHead",
    "ChainGates",
    "ClassAndCodeGuide",
    "CodeGuide",
    "ConsensusGuide",
    "DependentGates",
    "EditGuide",
    "ExactGuide",
    "Family",
    "Gates",
    "GaussianFamily",
    "GaussianHead",
    "IndependentGates",
    "NoGuide",
    "PointerGuide",
    "PriorGuide",
    "RefinedGuide",
    "SequenceGuide",
    "SphericalFamily",
    "TreeGuide",
    "Updated",
]
