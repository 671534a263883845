"""Structures that users write, on one thread: a chain of many states, and a transducer."""

import statistics
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyro_nlp.distributions import RecurrenceCRF

from .contestants import with_gradient
from .duels import _states
from .page import OURS
from .timing import ROUNDS, best_turns, once


class Tagging(RecurrenceCRF):
    axes = {"emissions": "N, C", "transitions": "C, C"}

    @staticmethod
    def recurrence(chart: Any, emissions: Any, transitions: Any) -> Any:
        prefix = chart.new("prefix", *emissions.shape)
        prefix[0] = emissions[0]
        for t in range(1, len(emissions)):
            prefix[t] = (prefix[t - 1][:, None] * transitions).sum(0) * emissions[t]
        return {t + 1: prefix[t].sum() for t in range(len(emissions))}


def _edges(chart: Any, blank: Any, emit: Any) -> Any:
    """A lattice whose first row and first column are filled."""
    frames, labels = emit.shape
    paths = chart.new("paths", frames, labels + 1)
    paths[0, 0] = 1
    paths[1:, 0] = paths[: frames - 1, 0] * blank[: frames - 1, 0]
    paths[0, 1:] = paths[0, :labels] * emit[0]
    return paths


class WholeArrays(RecurrenceCRF):
    axes = {"blank": "T, U+1", "emit": "T, U"}
    values = ("blank", "emit")

    @staticmethod
    def recurrence(chart: Any, blank: Any, emit: Any) -> Any:
        paths, (frames, labels) = _edges(chart, blank, emit), emit.shape
        waits = paths[: frames - 1, 1:] * blank[: frames - 1, 1:]
        paths[1:, 1:] = waits + paths[1:, :labels] * emit[1:]
        return paths[frames - 1, labels] * blank[frames - 1, labels]


class Antidiagonals(WholeArrays):
    @staticmethod
    def recurrence(chart: Any, blank: Any, emit: Any) -> Any:
        paths, (frames, labels) = _edges(chart, blank, emit), emit.shape
        for both in range(2, frames + labels):
            t = np.arange(max(1, both - labels), min(frames, both))
            u = both - t
            paths[t, u] = paths[t - 1, u] * blank[t - 1, u] + paths[t, u - 1] * emit[t, u - 1]
        return paths[frames - 1, labels] * blank[frames - 1, labels]


class Cells(WholeArrays):
    @staticmethod
    def recurrence(chart: Any, blank: Any, emit: Any) -> Any:
        paths, (frames, labels) = _edges(chart, blank, emit), emit.shape
        for t in range(1, frames):
            for u in range(1, labels + 1):
                paths[t, u] = paths[t - 1, u] * blank[t - 1, u] + paths[t, u - 1] * emit[t, u - 1]
        return paths[frames - 1, labels] * blank[frames - 1, labels]


WAYS = {"whole arrays": WholeArrays, "antidiagonals": Antidiagonals, "cells": Cells}


def _row(time: float, baseline: float) -> dict[str, float]:
    return {"Time": time, "Baseline": baseline, "Ratio": time / baseline}


def _total(kind: Any, tables: list[Tensor]) -> Tensor:
    return with_gradient(kind(*tables).log_partition, tables)


def _lattices(rows: int, frames: int, labels: int) -> dict[str, Any]:
    """A new shape's time is the median of three that each have a frame fewer than the last."""
    known, *new = (
        [torch.randn(rows, frames - less, labels + x, requires_grad=True) for x in (1, 0)]
        for less in range(4)
    )
    found, expected = {}, _total(WholeArrays, known)
    for way, kind in WAYS.items():
        torch.testing.assert_close(_total(kind, known), expected)
        (warm,) = best_turns({way: partial(_total, kind, known)}, ROUNDS).values()
        cold = 1000 * statistics.median(once(partial(_total, kind, tables)) for tables in new)
        name = f"lattice {rows}, {frames}, {labels} by {way}: a new shape, beside a known one"
        found[name] = _row(cold, warm)
    return found


def recurrences(size: int = 256, lattice: tuple[int, int, int] = (8, 400, 80)) -> dict[str, Any]:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    found = {}
    for rows in 32, 8:
        times = _states(Tagging, [(rows, 40, size), (size, size)])
        name = f"chain {rows}, 40, {size}, beside a scaled loop"
        found[name] = _row(times[OURS], times["Scaled loop"])
    return found | _lattices(*lattice)
