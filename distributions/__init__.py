"""Distributions for any Pyro program. They depend on nothing else in this project."""

from . import _divergence  # noqa: F401 (registers the CRFs' KL divergence)
from ._warming import warm_up
from .alignment import AlignmentCRF
from .automaton import Automaton
from .automaton_crf import AutomatonCRF
from .bag_of_words import BagOfWords
from .chain import LinearChainCRF
from .chart import Chart, Weights
from .ctc import CTC
from .dependency import DependencyCRF
from .grammar import PCFG, LowRankPCFG
from .hard import ImplicitCRF, StraightThroughCRF
from .hidden_markov import HiddenMarkov
from .labelled import LabelledDependencyCRF
from .language_model import LanguageModel
from .logistic_normal import LogisticNormalDirichlet, SoftmaxNormal
from .low_rank import LowRankChainCRF
from .pairwise import PairwiseCRF
from .recurrence import RecurrenceCRF
from .relaxed import RelaxedCategorical, RelaxedCRF
from .semi_markov import SemiMarkovCRF
from .sibling import SiblingDependencyCRF
from .sphere import HypersphericalUniform, VonMisesFisher
from .tree import TreeCRF

__all__ = [
    "CTC",
    "PCFG",
    "AlignmentCRF",
    "Automaton",
    "AutomatonCRF",
    "BagOfWords",
    "Chart",
    "DependencyCRF",
    "HiddenMarkov",
    "HypersphericalUniform",
    "ImplicitCRF",
    "LabelledDependencyCRF",
    "LanguageModel",
    "LinearChainCRF",
    "LogisticNormalDirichlet",
    "LowRankChainCRF",
    "LowRankPCFG",
    "PairwiseCRF",
    "RecurrenceCRF",
    "RelaxedCRF",
    "RelaxedCategorical",
    "SemiMarkovCRF",
    "SiblingDependencyCRF",
    "SoftmaxNormal",
    "StraightThroughCRF",
    "TreeCRF",
    "VonMisesFisher",
    "Weights",
    "warm_up",
]
