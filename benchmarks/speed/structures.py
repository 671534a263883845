"""Grammars, siblings, CTC and alignments, each beside its usual implementation, on one thread."""

import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
import torch_struct
from torch import Tensor

from pyro_nlp.distributions import CTC, PCFG, AlignmentCRF, LowRankPCFG, SiblingDependencyCRF

from .contestants import _leaves, _supar, with_gradient
from .duels import _duel
from .footprint import apart, megabytes
from .timing import once, quiet_peers

_NOTHING = -1e9  # The peers' gradients are NaN at -inf.


class Match(NamedTuple):
    """Two calls for log Z and its gradient. Ours takes the distribution's options."""

    peer: Callable[[], Tensor]
    own: Callable[..., Tensor]


def _random(*shapes: Sequence[int], device: str = "cpu") -> list[Tensor]:
    return [torch.randn(*shape, device=device, requires_grad=True) for shape in shapes]


def _match(peer: Callable[..., Tensor], theirs: Any, kind: Any, ours: Any) -> Match:
    return Match(
        lambda: with_gradient(peer(*theirs), theirs),
        lambda **options: with_gradient(kind(*ours, **options).log_partition, ours),
    )


def grammar(rows: int, n: int, shared: bool = True, device: str = "cpu") -> Match:
    lead = () if shared else (rows,)
    tables = _random((rows, n, 60), (*lead, 30, 90, 90), (*lead, 30), device=device)

    def peer(terminals: Tensor, rules: Tensor, root: Tensor) -> Tensor:
        given = terminals, rules.expand(rows, -1, -1, -1), root.expand(rows, -1)
        return torch_struct.SentCFG(given).partition

    return _match(peer, tables, PCFG, tables)


def siblings(rows: int, n: int, device: str = "cpu") -> Match:
    arcs, pairs = tables = _random((rows, n, n + 1), (rows, n, n + 1, n), device=device)
    theirs = _leaves(F.pad(arcs, (0, 0, 1, 0)), F.pad(pairs, (1, 0, 0, 0, 1, 0)))
    kind, lengths = _supar().Dependency2oCRF, torch.full([rows], n, device=device)
    return _match(lambda *x: kind(x, lengths).log_partition, theirs, SiblingDependencyCRF, tables)


def ctc(rows: int, n: int, size: int, count: int, device: str = "cpu") -> Match:
    """Both start from logits, since torch's gradient is right only through a softmax."""
    logits = _random((rows, n, size), device=device)
    labels = torch.randint(1, size, (rows, count), device=device)
    lengths = torch.full([rows], n), torch.full([rows], count)  # torch reads them on the host.
    moved = [x.to(device) for x in lengths]

    def peer(x: Tensor) -> Tensor:
        return -F.ctc_loss(x.log_softmax(-1).transpose(0, 1), labels, *lengths, reduction="none")

    def own(x: Tensor, **options: Any) -> CTC:
        return CTC(x.log_softmax(-1), labels, *moved, **options)

    return _match(peer, logits, own, logits)


def _antidiagonals(steps: Tensor) -> Tensor:
    """The scores are skewed once, so that each antidiagonal is one vectorised step."""
    rows, side, other, _ = steps.shape
    i = torch.arange(side)
    j = torch.arange(side + other - 1)[:, None] - i
    skewed = steps[:, i, j.clamp(0, other - 1)].masked_fill(
        ((j < 0) | (j >= other))[..., None], _NOTHING
    )
    before = steps.new_full((rows, side + 1), _NOTHING)
    last = before.index_fill(1, torch.tensor(1), 0.0)
    for own in skewed.unbind(1)[1:]:
        ways = torch.stack([before[:, :-1], last[:, :-1], last[:, 1:]], -1) + own
        before, last = last, F.pad(ways.logsumexp(-1), (1, 0), value=_NOTHING)
    return last[:, -1]


def _alignment(rows: int, n: int, m: int) -> Match:
    steps = _random((rows, n + 1, m + 1, 3))
    return _match(_antidiagonals, steps, AlignmentCRF, steps)


def peers() -> dict[str, Any]:
    quiet_peers()
    torch.manual_seed(0)
    matches = {
        "`PCFG` 4, 20, one grammar": grammar(4, 20, True),
        "`PCFG` 4, 20, a grammar a row": grammar(4, 20, False),
        "siblings 32, 40": siblings(32, 40),
        "siblings 8, 100": siblings(8, 100),
        "`CTC` 32, 100, 30, 20": ctc(32, 100, 30, 20),
        "`CTC` 16, 400, 1000, 80": ctc(16, 400, 1000, 80),
        "alignment 32, 40, 40": _alignment(32, 40, 40),
        "alignment 8, 200, 200": _alignment(8, 200, 200),
    }
    return {name: _duel(*match, "Peer") for name, match in matches.items()}


def low_rank() -> dict[str, Any]:
    return {"4, 20; 500 and 1,000 symbols at rank 100": apart(__name__)}


if __name__ == "__main__":
    torch.set_num_threads(1)
    given = _random((4, 20, 1000), (500, 100), (100, 1500), (100, 1500), (500,))
    resident = megabytes("VmRSS")
    times = [
        once(lambda: with_gradient(LowRankPCFG(*given).log_partition, given)) for _ in range(5)
    ]
    print(json.dumps({"ms": 1000 * min(times), "peak MB": megabytes("VmHWM") - resident}))
