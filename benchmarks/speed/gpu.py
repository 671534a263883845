"""Time each back end beside the peers on a GPU, and write results/gpu.json.

On the CPU it is a rehearsal: the cases are tiny, Triton is interpreted, and nothing is written.
"""

import argparse
import json
import sys
import traceback
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from machine import machine

from . import jitted, structures
from .contestants import CASES, IN_TORCH, QUANTITIES, Calls, Case, ours
from .page import BACKENDS, RESULTS, backends_table
from .timing import best_turns, quiet_peers

ROUNDS = 2
# How each is made, the name of its peer, and its sizes.
MATCHES: dict[str, tuple[Any, str, list[tuple[int, ...]]]] = {
    "`CTC`": (structures.ctc, "`ctc_loss`", [(32, 100, 30, 20), (16, 400, 1000, 80)]),
    "`PCFG`": (structures.grammar, "torch-struct", [(4, 20)]),
    "siblings": (structures.siblings, "SuPar", [(32, 40)]),
}


def _contests(device: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each case, with what makes each library's calls. The first library is the reference."""
    tiny = {"chain": (2, 4, 3), "semi-Markov": (2, 4, 2, 3), "constituency": (2, 4, 1)}
    tiny |= {"`CTC`": (2, 5, 4, 2), "`PCFG`": (2, 3)}

    def sized(kind: str, sizes: tuple[int, ...]) -> Case:
        return Case(kind, tiny.get(kind, (2, 4)) if device == "cpu" else sizes)

    for kind, (make, peer, listed) in MATCHES.items():
        for case in dict.fromkeys(sized(kind, sizes) for sizes in listed):
            match = make(*case.sizes, device=device)
            calls = {name: partial(match.own, backend=x) for name, x in BACKENDS.items()}
            calls[peer] = match.peer
            yield str(case), {name: partial(dict, {QUANTITIES[0]: x}) for name, x in calls.items()}
    for case in dict.fromkeys(sized(*case) for case in CASES):
        scores = case.scores(device)
        makers = {name: partial(ours, backend=x) for name, x in BACKENDS.items()} | IN_TORCH
        if jitted.available():
            on_host = device != "cpu" and not jitted.has_gpu()
            makers["SynJax" + " on the CPU" * on_host] = jitted.synjax
        yield str(case), {name: partial(make, case, scores) for name, make in makers.items()}


def _race(makers: dict[str, Any], rounds: int) -> dict[str, dict[str, Any]]:
    """Milliseconds by quantity and library, or the name of the error that a library raises."""
    working: dict[str, Calls] = {quantity: {} for quantity in QUANTITIES}
    errors: dict[str, dict[str, Any]] = {quantity: {} for quantity in QUANTITIES}
    expected = None

    def failed(name: str, quantity: str, error: Exception) -> None:
        errors[quantity][name] = type(error).__name__
        traceback.print_exception(error, limit=None if name in BACKENDS else 0)

    for name, make in makers.items():
        try:
            offered = make()
        except Exception as error:
            failed(name, QUANTITIES[0], error)
            continue
        for quantity, call in offered.items():
            try:
                value = call()
                if quantity == QUANTITIES[0]:
                    expected = value.cpu() if expected is None else expected
                    torch.testing.assert_close(value.cpu(), expected, rtol=1e-4, atol=0)
                working[quantity][name] = call
            except Exception as error:
                failed(name, quantity, error)
    found = {name: best_turns(calls, rounds) | errors[name] for name, calls in working.items()}
    return {name: times for name, times in found.items() if times}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", nargs="?", default="cuda", help="cuda, cuda:N or cpu")
    device = parser.parse_args().device
    found: dict[str, Any] = {"machine": machine("triton", "torch-struct", "supar", "pytorch-crf")}
    if real := device != "cpu":
        if not torch.cuda.is_available():
            parser.error("torch finds no CUDA device; name cpu to rehearse")
        torch.cuda.set_device(torch.device(device).index or 0)  # The clock waits for this one.
        found["gpu"] = torch.cuda.get_device_name()
    quiet_peers()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    cases = found["cases"] = {}
    for name, makers in _contests(device):
        cases[name] = _race(makers, ROUNDS if real else 1)
        print(name, json.dumps(cases[name][QUANTITIES[0]]), flush=True)
        if real:  # After each case, so that a run that is cut short keeps its figures.
            (RESULTS / "gpu.json").write_text(json.dumps(found, indent=1) + "\n")
    for quantity in QUANTITIES:
        print(f"\n{quantity}, in ms:\n\n{backends_table(cases, quantity)}")
    wrong = [
        f"{name} failed on the {quantity} of {case}"
        for case, quantities in cases.items()
        for quantity, times in quantities.items()
        for name in BACKENDS
        if isinstance(times.get(name), str) and times[name] != "MemoryError"  # That is a refusal.
    ]
    sys.exit("\n".join(wrong) or None)


if __name__ == "__main__":
    main()
