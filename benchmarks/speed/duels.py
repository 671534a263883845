"""The layer, chains with many states, hidden Markov models and long trees, on one thread."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Categorical

from pyro_nlp.distributions import HiddenMarkov, LinearChainCRF, LowRankChainCRF

from .contestants import QUANTITIES, Case, ours, with_gradient
from .timing import ROUNDS, best_turns, once

Call = Callable[[], Any]


def _duel(peer: Call, own: Call, name: str) -> dict[str, float]:
    torch.set_num_threads(1)
    torch.testing.assert_close(own(), peer(), rtol=1e-4, atol=0)
    times = best_turns({name: peer, "pyro-nlp": own}, ROUNDS)
    return times | {"Lead": times[name] / times["pyro-nlp"]}


def _step(layer: Any, emissions: Tensor, tags: Tensor, mask: Tensor) -> Call:
    def step() -> Tensor:
        layer.zero_grad()
        emissions.grad, loss = None, -layer(emissions, tags, mask)
        loss.backward()
        return loss.detach()

    return step


def layers() -> dict[str, Any]:
    from torchcrf import CRF

    from pyro_nlp.networks import CRFLayer

    torch.manual_seed(0)
    found = {}
    for rows, width, size in (32, 40, 17), (1, 20, 17):
        theirs, own = CRF(size, batch_first=True), CRFLayer(size, batch_first=True)
        own.load_state_dict(theirs.state_dict())
        emissions, tags = (
            torch.randn(rows, width, size, requires_grad=True),
            torch.randint(size, (rows, width)),
        )
        steps = (_step(layer, emissions, tags, tags >= 0) for layer in (theirs, own))
        found[f"{rows}, {width}, {size}"] = _duel(*steps, "pytorch-crf")
    return found


def _scaled_loop(emissions: Tensor, *factors: Tensor) -> Tensor:
    """What one writes by hand: float32 products, rescaled at each step, under autograd."""
    matrices, (first, *rest) = [x.exp() for x in factors], emissions.exp().unbind(1)
    sums, total = first, 0.0
    for weights in rest:
        scale = sums.sum(-1, keepdim=True)
        sums, total = sums / scale, total + scale[:, 0].log()
        for matrix in matrices:
            sums = sums @ matrix
        sums = sums * weights
    return total + sums.sum(-1).log()


def _states(kind: Any, shapes: Sequence[Sequence[int]]) -> dict[str, float]:
    tables = [torch.randn(*shape, requires_grad=True) for shape in shapes]
    return _duel(
        lambda: with_gradient(_scaled_loop(*tables), tables),
        lambda: with_gradient(kind(*tables).log_partition, tables),
        "Scaled loop",
    )


def many_states() -> dict[str, Any]:
    torch.manual_seed(0)
    found = {}
    for rows, size in (32, 256), (8, 256), (32, 1000), (8, 1000), (8, 2000):
        found[f"{rows}, 40, {size}"] = _states(LinearChainCRF, [(rows, 40, size), (size, size)])
    for size in 1000, 16_000:
        shapes = (8, 40, size), (size, 64), (64, size)
        found[f"8, 40, {size}, rank 64"] = _states(LowRankChainCRF, shapes)
    return found


def hidden_markov(
    rows: int = 32, width: int = 40, size: int = 45, words: int = 10_000
) -> dict[str, Any]:
    """The likelihood and its gradient, from logits."""
    torch.manual_seed(0)
    shapes, text = ((size,), (size, size), (size, words)), torch.randint(words, (rows, width))
    initial, transitions, emissions = tables = [torch.randn(x, requires_grad=True) for x in shapes]

    def by_hand() -> Tensor:
        start, steps, table = (x.log_softmax(-1) for x in tables)
        return with_gradient(
            LinearChainCRF(table.T[text], steps, start=start).log_partition, tables
        )

    def own() -> Tensor:
        model = HiddenMarkov(initial, transitions, Categorical(logits=emissions))
        return with_gradient(model.log_prob(text), tables)

    return {f"{rows}, {width}, {size}; {words:,} words": _duel(by_hand, own, "By hand")}


def long_trees() -> dict[str, Any]:
    torch.set_num_threads(1)
    found: dict[str, Any] = {}
    for kind, labels in ("constituency", [1]), ("projective", []), ("non-projective", []):
        found[kind] = {}
        for width in 125, 150, 250, 500, 1000:
            case = Case(kind, (1, width, *labels))
            call = ours(case, case.scores())[QUANTITIES[0]]
            found[kind][f"{width:,} words"] = 1000 * min(once(call) for _ in range(3))
    return found
