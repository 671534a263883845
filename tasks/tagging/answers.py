"""A tagger's answer, read from a chain, a segmentation or a beam."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ...distributions import LinearChainCRF, SemiMarkovCRF


class Tagged(NamedTuple):
    """What a tagging entry's ``predict`` returns. ``from_chain`` and ``from_segments`` make one."""

    best: Tensor  # [B, N]
    marginals: Tensor  # [B, N, C]
    # From a row, a start and an end, the probability that those tokens all have their best tags.
    probability: Callable[[int, int, int], float]
    # For each row, the entities within those of its tags: start, end, type's number, probability.
    inner: Sequence[Sequence[tuple[int, int, int, float]]] = ()


def from_chain(crf: LinearChainCRF) -> Tagged:
    """The best tagging under a CRF, such as a ``HiddenMarkov``'s posterior, and its marginals."""
    best, marginals = crf.mode, crf.marginals
    own = marginals.gather(-1, best[..., None])[..., 0].cpu().numpy()
    pairs: list[Sequence[float]] = []

    def probability(row: int, start: int, end: int) -> float:
        """p(first) * prod p(next | previous), since the chain is Markov."""
        if not pairs:
            steps = (best[:, :-1] * marginals.size(-1) + best[:, 1:])[..., None]
            pairs.extend(crf.edge_marginals.flatten(-2).gather(-1, steps)[..., 0].cpu().numpy())
        odds = pairs[row][start : end - 1] / own[row, start : end - 1]
        return float(own[row, start] * odds.prod())

    return Tagged(best, marginals, probability)


def from_segments(crf: SemiMarkovCRF) -> Tagged:
    """Label 0 is a token outside entities. The tags are O, then B, I, E and S for each type."""
    return from_spans(crf.mode, crf.marginals)


def from_spans(best: Tensor, marginals: Tensor) -> Tagged:
    """From the best segments and all segments' marginals, ``[B, N, K, 1 + types]``."""
    chosen = (best * marginals).sum(-1).cpu()
    return Tagged(
        as_tags(best).argmax(-1),
        as_tags(marginals),
        lambda row, start, end: float(chosen[row, start, end - start - 1]),
    )


def as_tags(segments: Tensor) -> Tensor:
    """From weights on segments ``[..., N, K, 1 + types]``, those on tags ``[..., N, C]``."""
    width, longest = segments.shape[-3:-1]
    single, begins = segments[..., 0, 1:], segments[..., 1:, 1:].sum(-2)
    ends = torch.zeros_like(begins)
    for extra in range(1, min(longest, width)):
        ends[..., extra:, :] += segments[..., :-extra, extra, 1:]
    inside = ((begins - ends).cumsum(-2) - begins).clamp(min=0)
    entities = torch.stack([begins, inside, ends, single], -1).flatten(-2)
    return torch.cat([segments[..., 0, :1], entities], -1)


def from_beam(taggings: Tensor, shares: Tensor, num_tags: int) -> Tagged:
    """:param taggings: ``[K, B, N]``, best first, with their ``shares [K, B]`` of the beam."""
    marginals = (F.one_hot(taggings, num_tags) * shares[..., None, None]).sum(0)
    agree, weights = (taggings == taggings[0]).cpu(), shares.cpu()
    return Tagged(
        taggings[0],
        marginals,
        lambda row, start, end: float((weights[:, row] * agree[:, row, start:end].all(-1)).sum()),
    )
