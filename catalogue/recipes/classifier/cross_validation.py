"""Folds, and the powers of two classifiers that best predict the held-out labels."""

import math
import random
from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor

from ....data.sentences.neighbours import NeighbourIndex
from ....data.tokenizer import gist

_FOLDS = 5
_NEAR = 0.3  # the Jaccard distance within which two texts are near-copies
_ENOUGH, _MOST = 1000, 2000  # held-out rows in all folds, and in one
_LEAST_CHANCE = 0.25  # The second classifier is dropped if the chance that it helps is under this.
_USUAL, _SPREAD = (1.5, 1.0), 0.7  # each weight's log-normal prior, if it stands alone


class Fold(NamedTuple):
    hidden: list[int]  # the rows that training must not see
    scored: list[int]  # of those, one for each text


def near_copies(texts: Sequence[Sequence[str]], classes: Sequence[int]) -> list[str]:
    """A name for each text, which its copies share, and its near-copies of the same class.

    A near-copy, such as a forwarded message, shares at least 70% of their words. Where a whole
    class is four or more near-copies, they are taken for the separate texts of one template.
    """
    names = list(map(gist, texts))
    first = dict(zip(reversed(names), reversed(classes), strict=True))
    order, numbers = sorted(first, key=lambda name: (len(name), name)), dict[str, int]()
    sets = [[numbers.setdefault(x, len(numbers)) for x in name.split()] for name in order]
    leader, members = dict[str, str](), defaultdict[int, list[str]](list)
    for name, (found, distances) in zip(
        order, NeighbourIndex(sets, len(numbers)).search(sets), strict=True
    ):
        near = (order[i] for i in found[distances <= _NEAR])
        leader[name] = next(
            (x for x in near if leader.get(x) == x and first[x] == first[name]), name
        )
        members[first[name]].append(name)
    for own in members.values():
        if len(own) >= 4 and len({leader[name] for name in own}) == 1:
            leader |= {name: name for name in own}
    return [leader[name] for name in names]


def folds(
    texts: Sequence[Hashable], classes: Sequence[int], seed: int, every: bool = False
) -> list[Fold]:
    """Folds that each hide the same share of every class, even where they score less of it. A class
    that had lost more than the others would be guessed too seldom.

    Copies of a text stay together, and a class's only text is hidden in its own fold alone. With
    many labels there are fewer folds, since a part of them tells as much.

    :param every: whether to score every row all the same, copies too.
    """
    groups: dict[int, dict[Hashable, list[int]]] = defaultdict(dict)
    first: dict[Hashable, int] = {}
    for row, (text, label) in enumerate(zip(texts, classes, strict=True)):
        groups[first.setdefault(text, label)].setdefault(text, []).append(row)
    draw, total, dealt = random.Random(seed), len(first), 0
    count = _FOLDS if every else max(_FOLDS, math.ceil(total / _MOST))
    run = count if every else min(count, math.ceil(_ENOUGH * count / total))
    found = [Fold([], []) for _ in range(run)]
    for _, own in sorted(groups.items(), key=lambda item: (len(item[1]) == 1, item[0])):
        order = [own[text] for text in draw.sample(sorted(own, key=repr), len(own))]
        for number, fold in enumerate(found):
            start = (number - dealt) % count
            scored = order[start::count]
            short = math.ceil(len(order) / count) - len(scored)  # 0 or 1, and never from the start
            more = [order[(start - 1) % len(order)]] * (short and len(order) > 1)
            fold.hidden.extend(chain(*scored, *more))
            fold.scored.extend(chain(*scored) if every else (rows[0] for rows in scored))
        dealt += len(order)
    return [fold for fold in found if fold.scored]


class Chosen(NamedTuple):
    weights: Tensor  # [2], of the two classifiers' logits
    guesses: Tensor  # [N], each row's class under the weights that the other rows give


def choose_powers(logits: Tensor, labels: Tensor) -> Chosen:
    """The posterior mean of two weights, given the held-out ``logits [2, N, C]`` of ``labels``.

    The weights both combine and calibrate the classifiers. Under the prior, the first alone has
    probability 1/2, and the second alone and a combination have 1/4 each.
    """
    steps = torch.cat([logits.new_zeros(1), 2 ** torch.arange(-3, 4.1, 0.5).to(logits)])
    grid = torch.cartesian_prod(steps, steps)[1:]
    present = grid > 0
    shared = grid * present.sum(1, keepdim=True) / grid.new_tensor(_USUAL)
    prior = (-((shared.log() / _SPREAD) ** 2) / 2).where(present, 0).sum(1)
    for kind, share in (~present[:, 1], 0.5), (~present[:, 0], 0.25), (present.all(1), 0.25):
        prior[kind] = prior[kind].log_softmax(0) + math.log(share)

    def mean(evidence: Tensor) -> Tensor:
        evidence = prior + evidence
        doubted = evidence.softmax(-1)[..., present[:, 1]].sum(-1, keepdim=True) < _LEAST_CHANCE
        return evidence.masked_fill(doubted & present[:, 1], -math.inf).softmax(-1) @ grid

    terms = _log_likelihoods(logits, labels, grid)
    total = terms.sum(0)
    blended = torch.einsum("nk,knc->nc", mean(total - terms), logits)
    return Chosen(mean(total), blended.argmax(-1))


def _log_likelihoods(logits: Tensor, labels: Tensor, grid: Tensor) -> Tensor:
    """``[N, G]``."""
    gaps = logits - logits.gather(2, labels.expand(2, -1)[..., None])
    terms = [
        -torch.einsum("k,knc->nc", weights, gaps).clamp(min=-40).logsumexp(1) for weights in grid
    ]
    return torch.stack(terms, 1)
