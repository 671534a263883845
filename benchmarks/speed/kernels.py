"""Log Z and its gradient by each hand-written path of the CPU, beside the general one."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any
from unittest.mock import patch

import torch

from pyro_nlp.distributions import (
    PCFG,
    AlignmentCRF,
    Automaton,
    AutomatonCRF,
    DependencyCRF,
    LinearChainCRF,
    LowRankChainCRF,
    TreeCRF,
    _structure,
)
from pyro_nlp.distributions._derivations import Derivations
from pyro_nlp.distributions._engines import spanning
from pyro_nlp.distributions._paths import Paths
from pyro_nlp.distributions.alignment import Alignment
from pyro_nlp.distributions.chain import Chain
from pyro_nlp.distributions.dependency import ProjectiveTree
from pyro_nlp.distributions.low_rank import FactoredChain
from pyro_nlp.distributions.tree import Bracketing

from .contestants import with_gradient
from .timing import ROUNDS, turn

Switch = tuple[Any, str, Any]  # a class, its attribute, and what stands in for that
OWN = "Hand-written"


def _none(*_: Any) -> None:
    return None


def _by_recurrence(_: Any, scores: Any, kept: int, soft: bool = False) -> Any:
    return spanning._stably(scores, kept, spanning._STABLE.expectations)


_CHAIN = [(Chain, "kernel", _none), (Chain, "looped", False)]
_SPANNING = [(spanning.Spanning, "expectations", _by_recurrence)]
_NON_PROJECTIVE = partial(DependencyCRF, projective=False)
_MOVES = torch.randint(32, (32, 17), generator=torch.Generator().manual_seed(0))
_AUTOMATON = Automaton(_MOVES, torch.ones(32).bool())
# A class, its scores' shapes, and the switches that turn its own path off.
CASES: dict[str, tuple[Any, list[tuple[int, ...]], Sequence[Switch]]] = {
    "chain kernel 32, 40, 17": (LinearChainCRF, [(32, 40, 17), (17, 17)], _CHAIN),
    "chain kernel 32, 40, 64": (LinearChainCRF, [(32, 40, 64), (64, 64)], _CHAIN),
    "many states 32, 40, 256": (LinearChainCRF, [(32, 40, 256), (256, 256)], _CHAIN),
    "many states 8, 40, 1000, rank 64": (
        LowRankChainCRF,
        [(8, 40, 1000), (1000, 64), (64, 1000)],
        [(FactoredChain, "looped", False)],
    ),
    "alignment kernel 32, 40, 40": (
        AlignmentCRF,
        [(32, 41, 41, 3)],
        [(Alignment, "kernel", _none)],
    ),
    "automaton kernel 32, 40, 17, 32 states": (
        lambda emissions, transitions: AutomatonCRF(emissions, _AUTOMATON, transitions),
        [(32, 40, 17), (17, 17)],
        [(Paths, "kernel", _none)],
    ),
    "grammar kernel 4, 20": (
        PCFG,
        [(4, 20, 60), (30, 90, 90), (30,)],
        [(Derivations, "kernel", _none)],
    ),
    "non-projective elimination 32, 40": (_NON_PROJECTIVE, [(32, 40, 41)], _SPANNING),
    "plain floats, constituency 32, 40, 1": (
        TreeCRF,
        [(32, 40, 40, 1)],
        [(Bracketing, "gauge", _none)],
    ),
    "plain floats, projective 32, 40": (
        partial(DependencyCRF, projective=True),
        [(32, 40, 41)],
        [(ProjectiveTree, "gauge", _none)],
    ),
}


def _timed(call: Callable[[], Any], switches: Sequence[Switch]) -> tuple[Any, float]:
    """A result, and a turn's milliseconds. No program outlives the switches that shaped it."""
    with ExitStack() as stack:
        for switch in switches:
            stack.enter_context(patch.object(*switch))
        _structure._KEPT.clear()
        stack.callback(_structure._KEPT.clear)
        return call(), 1000 * turn(call)


def _compared(kind: Any, shapes: Any, switches: Sequence[Switch], rounds: int) -> dict[str, float]:
    tables = [torch.randn(*shape, requires_grad=True) for shape in shapes]

    def call(**options: Any) -> Any:
        return with_gradient(kind(*tables, **options).log_partition, tables)

    ways: dict[str, Any] = {OWN: (call, ()), "General": (call, switches)}
    if switches is _SPANNING:  # There, tensors have another method: the determinant.
        ways["Tensors"] = partial(call, backend="torch"), ()
    expected, found = call(), dict.fromkeys(ways, float("inf"))
    for _ in range(rounds):
        for name, way in ways.items():
            total, time = _timed(*way)
            torch.testing.assert_close(total, expected, rtol=1e-4, atol=0)
            found[name] = min(found[name], round(time, 3))
    return found | {"Lead": min(x for name, x in found.items() if name != OWN) / found[OWN]}


def kernels(rounds: int = ROUNDS) -> dict[str, Any]:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    return {name: _compared(*case, rounds) for name, case in CASES.items()}
