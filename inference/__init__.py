"""Objectives, and the one training loop."""

from .baselines import (
    AffineBaseline,
    Baseline,
    ConstantBaseline,
    LearnedBaseline,
    LeaveOneOut,
    ModelBaseline,
)
from .biased import Gumbel, ImplicitMLE, StraightThrough
from .bounds import ImportanceWeighted, PriorSamples, importance_bound
from .distinct import WithoutReplacement
from .kl import KLControl
from .objectives import (
    Enumerated,
    FromPrior,
    Marginalized,
    Objective,
    Pathwise,
    SelfTraining,
)
from .registration import register
from .rewards import ExpectedReward
from .schedule import Budget, Group, Phase, Schedule, Stream, TrainingOptions
from .score_function import ScoreFunction
from .smc import sequential_monte_carlo
from .strategies import Aggressive, Alternating, Periodic, Solved, Strategy
from .structured import ExactEvidence, Surrogate
from .watch import NonFiniteLoss

__all__ = [
    "AffineBaseline",
    "Aggressive",
    "Alternating",
    "Baseline",
    "Budget",
    "ConstantBaseline",
    "Enumerated",
    "ExactEvidence",
    "ExpectedReward",
    "FromPrior",
    "Group",
    "Gumbel",
    "ImplicitMLE",
    "ImportanceWeighted",
    "KLControl",
    "LearnedBaseline",
    "LeaveOneOut",
    "Marginalized",
    "ModelBaseline",
    "NonFiniteLoss",
    "Objective",
    "Pathwise",
    "Periodic",
    "Phase",
    "PriorSamples",
    "Schedule",
    "ScoreFunction",
    "SelfTraining",
    "Solved",
    "StraightThrough",
    "Strategy",
    "Stream",
    "Surrogate",
    "TrainingOptions",
    "WithoutReplacement",
    "importance_bound",
    "register",
    "sequential_monte_carlo",
]
