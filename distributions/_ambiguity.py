"""Detecting ambiguous recurrences, which derive a structure twice or use a cell twice.

No quick test is complete. This one lists all derivations if there are few. Otherwise it samples
them: uniformly, from the union of two samples' cells, and under the user's own scores.
"""

from collections.abc import Callable, Mapping
from functools import lru_cache
from itertools import product
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from ._checks import first
from ._engines.compiled import COMPILED
from ._engines.launch import Launch
from ._structure import Scores
from ._transforms import anywhere, beneath, outside_transforms
from ._written import Written, unpack

BONUS = 1e4  # for each marked cell, so that structures which use fewer of them count for nothing
_TRIALS, _PAIRS, _MIXED = 16, 64, 4  # random draws; pairs of draws, and draws from each pair
_MOST_LISTED, _MOST_CELLS = 5000, 4_000_000  # derivations, and the cells of all their values
_MOST_TERMS = 20_000  # of a recurrence that is searched beyond its random draws
_SMALL_SIZES = 2, 3, 4, 6, 8
_SEARCHED, _REMEMBERED = WeakKeyDictionary[type, list[Mapping[str, int]]](), 32  # sizes, by class


def only(scores: Scores, marks: Tensor) -> Scores:
    """Return scores with ``marks`` as the first table, and zeros for the others."""
    structure = scores.structure
    shape = torch.broadcast_shapes(marks.shape[: -len(structure.shapes[0])], scores.lengths.shape)
    others = [marks.new_zeros(cells) for cells in structure.shapes[1:]]
    return scores._replace(tables=(marks, *others), shape=shape)


def is_structure(engine: Any, scores: Scores, value: Tensor) -> Tensor:
    """Return whether ``value`` is derivable, and raise if it shows the recurrence is ambiguous."""
    structure: Any = scores.structure
    axes, used = -len(structure.shapes[0]), value.detach() > 0
    marks = torch.where(used, BONUS, -torch.inf).double()
    total, (counts,) = engine.expectations(only(scores, marks), 1)
    log_count, names = total - BONUS * used.flatten(axes).sum(-1).double(), structure.layouts[0]
    if anywhere(twice := counts > 1 + 1e-6):
        cells = unpack(names, beneath(twice).reshape(-1, *structure.shapes[0]).any(0))
        name = next(f"{name}{first(x)}" for name, x in cells.items() if x.any())
        raise ValueError(
            f"A structure of {structure.kind.__name__} uses {name} more than once, so 0 and 1 "
            "cannot describe it. Name other tables in `values`, or give that one an axis of "
            "positions."
        )
    if anywhere(log_count > 0.5):
        raise ValueError(
            f"{structure.kind.__name__} derives a structure in several ways that use the same "
            f"cells of {', '.join(name for name, _ in names)}, and would count each. Leave one "
            "way, or add the tables that tell them apart to `values`."
        )
    return log_count > -0.5


def _decoded(scores: Scores, count: int, seed: int = 0) -> Tensor:
    """Sample ``count`` values with a private seed, or decode the best if ``seed`` is negative."""
    choices = Launch(scores).decode(count, seed)[1]
    return (choices >= 0).view(count, *scores.shape, *scores.structure.shapes[0])


def _uniform(structure: Written, goals: Tensor) -> Scores:
    return Scores(structure, tuple(map(torch.zeros, structure.shapes)), goals, goals.shape)


@torch.no_grad()
def search_under(scores: Scores) -> None:
    """Check each row's best structure and one sample for ambiguity."""
    with torch.device("cpu"):
        scores = scores._replace(lengths=scores.lengths.cpu())
        is_structure(COMPILED, scores, torch.cat([_decoded(scores, 1, x) for x in (-1, 0)]))


def search_by_size(
    structure: Written, sizes: Mapping[str, int], resized: Callable[[Mapping[str, int]], Written]
) -> bool:
    """Return whether the recurrence is proved unambiguous at these axis ``sizes``.

    If it is not, also search smaller sizes, with at most one axis left unchanged.
    """
    searched = _SEARCHED.setdefault(structure.kind, [])
    if structure.graph.terms > _MOST_TERMS and any(_is_like(sizes, other) for other in searched):
        return False
    if _search(structure):
        return True
    for most, kept in product(_SMALL_SIZES, ["", *sizes]):
        small = {axis: n if axis == kept else min(n, most) for axis, n in sizes.items()}
        try:
            other = resized(small)
            worthwhile = other.graph.terms <= _MOST_TERMS
        except Exception:  # The recurrence was not written for such a size, and may say so itself.
            continue
        if worthwhile:
            _search(other)
    searched[:] = [*searched[-_REMEMBERED:], sizes]
    return False


def _is_like(sizes: Mapping[str, int], searched: Mapping[str, int]) -> bool:
    """Whether no axis is much longer than in a search that found nothing."""
    return all(
        n <= searched[axis] * (1 + (searched[axis] >= _SMALL_SIZES[-1]))
        for axis, n in sizes.items()
    )


@lru_cache(1024)
def _search(structure: Written) -> bool:
    """Search for ambiguity, and return whether the search was exhaustive."""
    with outside_transforms(), torch.no_grad(), torch.device("cpu"):
        numbers = torch.linspace(-structure.width, structure.width - 1, _TRIALS).clamp(min=0)
        scores = _uniform(structure, structure.width - numbers.long())
        is_structure(COMPILED, scores, _decoded(scores, 1))
        if structure.graph.terms > _MOST_TERMS:
            return False
        if _all_differ(_uniform(structure, torch.arange(structure.width) + 1)):
            return True
        # Two rare patterns seldom meet in one draw, but often among the cells of two.
        scores = _uniform(structure, torch.tensor(structure.width))
        pairs = _decoded(scores, 2 * _PAIRS).unflatten(0, (2, _PAIRS)).any(0)
        is_structure(COMPILED, scores, _decoded(only(scores, pairs.double().log()), _MIXED))
        return False


def _all_differ(scores: Scores) -> bool:
    """Check every derivation for ambiguity, or return False if there are too many."""
    structure, log_count = scores.structure, COMPILED.expectations(scores, 0)[0].max()
    count = max(round(float(log_count.clamp(max=20).exp())), 1)
    if count > _MOST_LISTED or count * structure.width * structure.graph.size > _MOST_CELLS:
        return False
    _, choices = COMPILED.k_best(scores, count)
    is_structure(COMPILED, scores, (choices >= 0).view(count, -1, *structure.shapes[0]))
    return True
