"""Which unlabelled rows to label next, and how many labels to check."""

import math
import random
from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import chain, zip_longest

import torch

from ..tasks.base import Row
from ..tasks.classification.foreign import Foreign

_LEAST_SUSPECT = 0.1  # A label with a smaller chance of being wrong is not listed.
_RARELY_FOREIGN = 0.05  # Picks may always have this mean chance of being foreign.


def pick(doubts: Sequence[Row], count: int, labelled: int, seed: int) -> list[int]:
    """The places of the texts to label: of every five, three doubtful ones and two at random.

    Labels on doubtful texts alone mislead cross-validation, which drops what works on the rest.
    """
    doubtful = most_doubtful(doubts, count - 2 * count // 5, labelled)
    others = sorted(set(range(len(doubts))).difference(doubtful))
    random.Random(seed).shuffle(others)
    # Each kind is spread evenly, so that any first part of the list has both.
    spaced = [(n / 3, x) for n, x in enumerate(doubtful)]
    spaced += [((n + 1) / 2, x) for n, x in enumerate(others[: count - len(doubtful)])]
    return [place for _, place in sorted(spaced)]


def most_doubtful(doubts: Sequence[Row], count: int, labelled: int) -> list[int]:
    """The places of the worthiest, from each pair of confused classes in turn.

    Foreign texts are the most doubtful of all, and teach nothing. So a text is discounted by
    its chance of being foreign, until the picks are half as likely to be as the pool's texts are.

    :param labelled: how many labels the model had, by which novelty was measured.
    """
    worth = torch.tensor([row["worth"] for row in doubts], dtype=torch.float64)
    novelty = worth.new_tensor([row.get("novelty", math.nan) for row in doubts])
    deviations = torch.special.ndtri(novelty.clamp(1e-12, 1 - 1e-12))
    foreign = Foreign.among(deviations, labelled)
    chances = foreign.chance(deviations).nan_to_num(0)
    choices = [
        _worthiest(doubts, worth * (1 - chances) ** power, count)
        for power in (0, 1, 2, 4, 8, 16, 32)
    ]
    shares = [chances[picks].sum().item() / max(len(picks), 1) for picks in choices]
    allowed = max(foreign.share / 2, _RARELY_FOREIGN, min(shares) + 0.01)
    return next(picks for picks, share in zip(choices, shares, strict=True) if share <= allowed)


def _worthiest(doubts: Sequence[Row], worth: torch.Tensor, count: int) -> list[int]:
    by_pair: dict[frozenset[Hashable], list[int]] = defaultdict(list)
    for place in worth.argsort(descending=True, stable=True)[: 2 * count].tolist():
        by_pair[frozenset(doubts[place].get("classes", ()))].append(place)
    return [place for place in chain(*zip_longest(*by_pair.values())) if place is not None][:count]


def worth_checking(chances: torch.Tensor) -> int:
    """How many of the likeliest mistakes to list, so that the list's expected F1 is highest."""
    ranked = chances.sort(descending=True).values
    expected = 2 * ranked.cumsum(0) / (torch.arange(1, len(ranked) + 1) + ranked.sum())
    return min(int(expected.argmax()) + 1, int((ranked >= _LEAST_SUSPECT).sum()))
