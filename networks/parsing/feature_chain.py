import base64
import random
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...data.hashing import Lookup, hashed, numbered
from ...distributions import LinearChainCRF

Features = Sequence[Sequence[str]]  # for each position, equally many names
_AT_ONCE, _FEWEST_STEPS = 1500, 60  # positions in a batch, and updates
_RATE, _DROPPED = 0.15, 0.3


class FeatureChain:
    """A linear-chain CRF over named features, small enough to be saved as JSON.

    :param saved: the features' ``names``, their ``weights`` and the ``transitions``.
    """

    def __init__(self, saved: dict[str, Any]) -> None:
        self.saved, self.transitions = saved, torch.tensor(saved["transitions"])
        self._numbers = numbered(saved["names"])
        weights = np.frombuffer(base64.b64decode(saved["weights"]), "<f2").astype(np.float32)
        self.weights = torch.from_numpy(weights).view(1 + len(self._numbers), len(self.transitions))

    @classmethod
    def fit(
        cls, rows: Sequence[Features], labels: Sequence[Sequence[int]], count: int, epochs: int
    ) -> Self:
        """Train by Adagrad, with feature dropout and without the features that occur once."""
        spread = Counter(chain.from_iterable(chain.from_iterable(rows)))
        names = sorted(name for name, times in spread.items() if times > 1)
        numbers = numbered(names)
        ids, golds = [_ids(numbers, row) for row in rows], list(map(torch.tensor, labels))
        weights, steps = (
            torch.zeros(x, count, requires_grad=True) for x in (1 + len(names), count)
        )
        optimizer, parts = torch.optim.Adagrad([weights, steps], _RATE, eps=1e-3), _batches(ids)
        draw, noise = random.Random(0), torch.Generator().manual_seed(0)
        for _ in range(max(epochs, _FEWEST_STEPS // len(parts))):
            for part in draw.sample(parts, len(parts)):
                kept = [
                    ids[i] * (torch.rand(ids[i].shape, generator=noise) > _DROPPED) for i in part
                ]
                gold = nn.utils.rnn.pad_sequence([golds[i] for i in part], True)
                optimizer.zero_grad()
                (-_chain(kept, weights, steps).log_prob(gold).sum()).backward()
                optimizer.step()
        packed = base64.b64encode(weights.detach().numpy().astype("<f2").tobytes()).decode()
        return cls({"names": names, "weights": packed, "transitions": steps.tolist()})

    def stored(self) -> dict[str, Any]:
        return self.saved | {"names": list(map(hashed, self.saved["names"]))}

    def best(
        self, rows: Sequence[Features], barred: Sequence[Tensor] | None = None
    ) -> list[list[int]]:
        """Return each row's best labels. ``barred`` masks forbidden ones, ``[N, C]`` per row."""
        ids, found = [_ids(self._numbers, row) for row in rows], [list[int]() for _ in rows]
        for part in _batches(ids):
            own = None if barred is None else [barred[i] for i in part]
            crf = _chain([ids[i] for i in part], self.weights, self.transitions, own)
            for i, labels in zip(part, crf.mode.tolist(), strict=True):
                found[i] = labels[: len(ids[i])]
        return found


def _ids(numbers: Lookup[int], row: Features) -> Tensor:
    """``[N, K]``, with 0 for an unknown feature."""
    return torch.from_numpy(np.array([[numbers[name] for name in own] for own in row], int))


def _batches(ids: Sequence[Tensor]) -> list[list[int]]:
    parts: list[list[int]] = []
    for i in sorted((i for i, row in enumerate(ids) if len(row)), key=lambda i: len(ids[i])):
        if not parts or len(parts[-1]) * len(ids[i]) >= _AT_ONCE:
            parts.append([])
        parts[-1].append(i)
    return parts


def _chain(
    ids: list[Tensor], weights: Tensor, steps: Tensor, barred: list[Tensor] | None = None
) -> LinearChainCRF:
    lengths = list(map(len, ids))
    scores = F.embedding_bag(torch.cat(ids), weights, mode="sum", padding_idx=0)
    if barred is not None:
        scores = scores.masked_fill(torch.cat(barred), -torch.inf)
    emissions = nn.utils.rnn.pad_sequence(list(scores.split(lengths)), True)
    return LinearChainCRF(emissions, steps, torch.tensor(lengths), validate_args=False)
