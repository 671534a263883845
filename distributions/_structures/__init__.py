"""Each kind of structure as a program for the kernels, and as a call to torch-struct."""

from .base import Scores, Structure
from .chains import Chain, Segmentation
from .matrix_tree import MatrixTree
from .trees import Bracketing, ProjectiveTree

__all__ = [
    "Bracketing",
    "Chain",
    "MatrixTree",
    "ProjectiveTree",
    "Scores",
    "Segmentation",
    "Structure",
]
