from typing import Any

import torch
from torch import Tensor

from . import _reference, _triton
from ._checks import as_scores, bad_shape
from ._crf import CRF, Backend
from ._spanning import Spanning
from ._structures import MatrixTree, ProjectiveTree
from ._transforms import untraced


class DependencyCRF(CRF):
    """An arc-factored CRF over dependency trees: a tree's score is the sum of its arcs' scores.

        heads = DependencyCRF(torch.randn(8, 5, 6)).mode  # 8 sentences of 5 words

    Values are heads, long ``[..., N]``, numbered as in CoNLL-U: 0 is the root, and word i of the
    tensor is head i + 1. Self-arcs, and arcs past a row's length, are padding. For labelled arcs,
    see ``LabelledDependencyCRF``.

    :param arcs: ``[..., N, N+1]``: word, head.
    :param lengths: ``[...]``, each from 0 to N. Every row is full by default.
    :param projective: whether crossing arcs are forbidden, including arcs from the root.
    :param single_root: whether exactly one word attaches to the root.
    :param backend: ``"auto"`` is ``"compiled"`` on the CPU and ``"torch-struct"`` elsewhere.
    :param enumerable: whether Pyro may enumerate all trees.
    """

    _noun, _indicators = "tree", False
    _form = (
        "heads run from 0 to the length and form no cycle; crossing arcs need projective=False, "
        "and several roots need single_root=False"
    )

    @untraced
    def __init__(
        self,
        arcs: Tensor,
        lengths: Tensor | None = None,
        *,
        projective: bool = True,
        single_root: bool = True,
        backend: Backend = "auto",
        enumerable: bool = False,
        validate_args: bool | None = None,
    ) -> None:
        arcs = as_arcs(arcs)
        self.projective, self.single_root = bool(projective), bool(single_root)
        kind = ProjectiveTree if projective else MatrixTree
        structure = kind((tuple(arcs.shape[-2:]),), self.single_root)
        super().__init__(structure, {"arcs": arcs}, lengths, backend, enumerable, validate_args)

    @property
    def arcs(self) -> Tensor:
        return self._table(0)

    def _on(self, backend: Any) -> Any:
        if self.projective:
            return backend
        return Spanning(_reference if backend is _triton else backend)

    def _well_formed(self, value: Tensor) -> Tensor:
        return is_tree(value, self.lengths, self.projective, self.single_root)


def as_arcs(arcs: Any) -> Tensor:
    layout = "[..., N, N+1], with the root's scores in column 0"
    arcs = as_scores("arcs", arcs, layout, 2)
    if arcs.size(-1) != arcs.size(-2) + 1:
        raise bad_shape("arcs", arcs, layout)
    return arcs


def is_tree(heads: Tensor, lengths: Tensor, projective: bool, single_root: bool) -> Tensor:
    """Return whether ``heads``, which are from 0 to N with 0 in padding, form a valid tree."""
    words = torch.arange(1, heads.size(-1) + 1, device=heads.device)
    real, above = words <= lengths[..., None], torch.nn.functional.pad(heads, (1, 0))
    for _ in range(heads.size(-1).bit_length()):
        above = above.gather(-1, above)
    formed = (above == 0).all(-1) & (heads <= lengths[..., None]).all(-1)
    if single_root:
        formed = formed & (((heads == 0) & real).sum(-1) == 1)
    if projective:
        low, high = heads.minimum(words), heads.maximum(words) * real
        begins_inside = (low[..., None] < low[..., None, :]) & (low[..., None, :] < high[..., None])
        crossing = begins_inside & (high[..., None] < high[..., None, :])
        formed = formed & ~crossing.flatten(-2).any(-1)
    return formed
