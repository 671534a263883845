"""How many operations log Z and its gradient launch on the path that CUDA takes."""

from collections.abc import Callable
from typing import Any

from torch.utils._python_dispatch import TorchDispatchMode

from .contestants import IN_TORCH, QUANTITIES, Case, ours
from .page import OURS
from .timing import quiet_peers

CASES = [
    Case("chain", (32, 40, 64)),
    Case("projective", (32, 40)),
    Case("constituency", (32, 40, 1)),
    Case("non-projective", (32, 40)),
]


class _Counter(TorchDispatchMode):
    launched = 0

    def __torch_dispatch__(
        self, operation: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        self.launched += not operation.is_view
        return operation(*arguments, **options or {})


def _launched(call: Callable[[], Any]) -> int:
    call()
    with _Counter() as counter:
        call()
    return counter.launched


def operations() -> dict[str, Any]:
    """Operations that are not views, in a warm call. The lead is over the peer with the fewest."""
    quiet_peers()
    found = {}
    for case in CASES:
        scores = case.scores()
        offered = {name: make(case, scores) for name, make in IN_TORCH.items()}
        peers = {name: _launched(calls[QUANTITIES[0]]) for name, calls in offered.items() if calls}
        own = _launched(ours(case, scores, backend="torch")[QUANTITIES[0]])
        found[str(case)] = peers | {OURS: own, "Lead": min(peers.values()) / own}
    return found
