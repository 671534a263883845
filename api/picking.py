"""Which unlabelled rows to label next."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import chain, zip_longest

import torch

from ..tasks.base import Row
from ..tasks.classification.foreign import Foreign

_RARELY_FOREIGN = 0.05  # Picks may always have this mean chance of being foreign.


def pick(doubts: Sequence[Row], count: int) -> list[int]:
    """The places of the worthiest, from each pair of confused classes in turn.

    Foreign texts are the most doubtful of all, and teach nothing. So a text is discounted by
    its chance of being foreign, until the picks are half as likely to be as the pool's texts are.
    """
    worth = torch.tensor([row["worth"] for row in doubts], dtype=torch.float64)
    novelty = worth.new_tensor([row.get("novelty", math.nan) for row in doubts])
    deviations = torch.special.ndtri(novelty.clamp(1e-12, 1 - 1e-12))
    foreign = Foreign.among(deviations)
    chances = foreign.chance(deviations).nan_to_num(0)
    for power in 0, 1, 2, 4, 8, 16, 32:
        order = (worth * (1 - chances) ** power).argsort(descending=True, stable=True)
        by_pair: dict[frozenset[Hashable], list[int]] = defaultdict(list)
        for place in order[: 2 * count].tolist():
            by_pair[frozenset(doubts[place].get("classes", ()))].append(place)
        picks = [x for x in chain(*zip_longest(*by_pair.values())) if x is not None][:count]
        if not picks or chances[picks].mean() <= max(foreign.share / 2, _RARELY_FOREIGN):
            break
    return picks
