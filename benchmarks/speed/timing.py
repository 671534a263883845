"""Time every library on every case, in turns, so that a busy spell falls on all alike."""

import statistics
import time
import warnings
from collections.abc import Callable
from typing import Any

import torch

from .contestants import CASES, IN_TORCH, QUANTITIES, Case, ours
from .jitted import synjax
from .page import EXTREME, OURS

PEERS = IN_TORCH | {"SynJax": synjax}
ROUNDS, SECONDS_A_TURN, SLOW = 7, 0.1, 1.0


def quiet_peers() -> None:
    warnings.filterwarnings("ignore", message=".*(arg_constraints|non-tuple sequence).*")


def once(call: Callable[[], Any]) -> float:
    started = time.perf_counter()
    call()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - started


def turn(call: Callable[[], Any]) -> float:
    """The median of as many calls as fill a turn."""
    times = [once(call)]
    while sum(times) < SECONDS_A_TURN:
        times.append(once(call))
    return statistics.median(times)


def best_turns(calls: dict[str, Callable[[], Any]], rounds: int) -> dict[str, float]:
    """Milliseconds for each call."""
    found = dict.fromkeys(calls, float("inf"))
    for index in range(rounds):
        for name, call in calls.items():
            if index == 0 or found[name] < 1000 * SLOW:
                found[name] = min(found[name], round(1000 * turn(call), 3))
    return found


def race(case: Case) -> dict[str, dict[str, Any]]:
    """Milliseconds by quantity and library, or the name of the error that a peer raises."""
    scores = case.scores()
    libraries = {
        OURS: ours(case, scores),
        **{name: make(case, scores) for name, make in PEERS.items()},
        EXTREME: ours(case, [1000 * table for table in scores]),
    }
    expected, results = libraries[OURS][QUANTITIES[0]](), {}
    for quantity in QUANTITIES:
        calls, found = {}, {}
        for name, offered in libraries.items():
            if quantity not in offered:
                continue
            try:
                value = offered[quantity]()
            except (AttributeError, RuntimeError) as error:
                if name not in PEERS:
                    raise
                found[name] = type(error).__name__
                continue
            if quantity == QUANTITIES[0] and name != EXTREME:
                torch.testing.assert_close(value, expected, rtol=1e-4, atol=0)
            calls[name] = offered[quantity]
        results[quantity] = found | best_turns(calls, ROUNDS)
    return results


def shifted() -> dict[str, float | None]:
    """Each library's error in a non-projective log Z when all scores move by +90 and by -200."""
    case, errors = Case("non-projective", (2, 10)), {}
    (arcs,) = case.scores()
    exact = ours(case, [arcs.double()])[QUANTITIES[0]]()
    for name, make in {OURS: ours, **PEERS}.items():
        for shift in (90, -200) if make(case, [arcs]) else ():
            error = (make(case, [arcs + shift])[QUANTITIES[0]]() - exact - 10 * shift).abs().max()
            errors[f"{name} {shift:+}"] = float(error) if error.isfinite() else None
    return errors


def compare(threads: int) -> dict[str, Any]:
    quiet_peers()
    torch.set_num_threads(threads)
    return {"cases": {str(c): race(c) for c in CASES}, "shifted": shifted()}
