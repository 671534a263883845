"""A CRF over entities that may lie within one another.

It is a constituency CRF whose unmarked brackets are summed out, with one derivation for each set of
entities. So its mode is the likeliest set, and its marginals are the entities' probabilities.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ....distributions import RecurrenceCRF
from ....tasks import Sentences, Tagged
from ....tasks.tagging.answers import as_tags, from_spans
from ....tasks.tagging.reported import nested_width

LENGTHS = 6  # An entity has a bias for its type, for being inner, and for log2 of its length.


class NestedEntities(RecurrenceCRF):
    """An entity is a first token, its length - 1 and a type. ``gaps`` are tokens outside all."""

    axes = {"outer": "N, K, T", "inner": "N, K, T", "gaps": "N"}
    values = ("outer", "inner")

    @staticmethod
    def recurrence(chart: Any, outer: Any, inner: Any, gaps: Any) -> Any:
        n, longest, _ = outer.shape
        # By first token: the entities strictly `within` a span, or those and perhaps the span
        # itself. By last token, from the longest: a last `piece`, an entity or a lone token.
        within, whole, piece = (chart.new(x, n, longest) for x in ("within", "whole", "piece"))
        typed, last = inner.sum(2)[:], longest - 1
        within[:, 0] = 1
        whole[:, 0] = piece[:, last] = (typed[:, 0] + 1)[:]
        for w in range(1, min(longest, n)):
            within[: n - w, w] = (whole[: n - w, :w] * piece[w:, longest - w :]).sum(1)
            piece[w:, last - w] = within[: n - w, w] * typed[: n - w, w]
            whole[: n - w, w] = within[: n - w, w] + piece[w:, last - w]
        prefix, typed = chart.new("prefix", n + 1), outer.sum(2)[:]
        prefix[0] = 1
        for ends in [*np.arange(min(longest, n))[:, None], np.arange(longest, n)]:
            extra = np.arange(min(longest, ends.max(initial=0) + 1))
            first = ends[:, None] - extra
            entity = (prefix[first] * typed[first, extra] * within[first, extra]).sum(1)
            prefix[ends + 1] = prefix[ends] * gaps[ends] + entity
        return chart.by_length(prefix[1:], first=1)


def nested(emissions: Tensor, biases: Tensor, batch: Sentences, longest: int, tilt: Any) -> Any:
    """:param tilt: on the tags of the outermost entities, if any."""
    return _crf(_tables(emissions, biases, longest, tilt), batch)


def log_likelihood(emissions: Tensor, biases: Tensor, batch: Sentences, longest: int) -> Tensor:
    """That of the batch's entities, without the pass by which ``log_prob`` checks its value."""
    assert batch.tags is not None
    tables = _tables(emissions, biases, longest, None)
    scores = torch.stack(tables[:2], 1).flatten(1) * batch.tags
    return scores.sum(1) - _crf(tables, batch).log_partition


def _crf(tables: list[Tensor], batch: Sentences) -> Any:
    return NestedEntities(*tables, batch.text.lengths.clamp(min=1), validate_args=False)


def _tables(emissions: Tensor, biases: Tensor, longest: int, tilt: Any) -> list[Tensor]:
    """An entity scores what its tokens' B, I, E or S tags gain over O, and one of the ``biases``,
    which are ``[2, LENGTHS, T]``."""
    width = nested_width(emissions.size(1))
    longest, padding = min(longest, width), (0, 0, 0, width - emissions.size(1))
    buckets = torch.arange(1, longest + 1, device=biases.device).log2().ceil().long()
    outer_bias, inner_bias = biases[:, buckets.clamp(max=LENGTHS - 1)]
    gains = F.pad(emissions - emissions[..., :1], padding)
    spans, top = _spans(gains, longest), gains if tilt is None else gains + F.pad(tilt, padding)
    outer = spans if tilt is None else _spans(top, longest)
    return [outer + outer_bias, spans + inner_bias, top[..., 0]]


def _spans(tags: Tensor, longest: int) -> Tensor:
    """``[B, N, K, T]``, from ``[B, N, C]``."""
    begin, inside, end, single = tags[..., 1:].unflatten(-1, (-1, 4)).unbind(-1)
    inside, end = (F.pad(x, (0, 0, 0, longest - 1)).unfold(1, longest, 1).mT for x in (inside, end))
    between = F.pad(inside[:, :, 1:].cumsum(2), (0, 0, 1, 0))[:, :, : longest - 1]
    return torch.cat([single[:, :, None], begin[:, :, None] + between + end[:, :, 1:]], 2)


def _segments(outer: Tensor) -> Tensor:
    """With a label 0, for tokens outside every entity."""
    segments = F.pad(outer, (1, 0))
    segments[..., 0, 0] = (1 - as_tags(segments).sum(-1)).clamp(min=0)
    return segments


def outermost_tags(crf: Any, value: Tensor) -> Tensor:
    return as_tags(_segments(crf.split(value)["outer"])).argmax(-1)


def from_nested(crf: Any) -> Tagged:
    """An entity's probability is that of being there, at any depth."""
    best, marginals = crf.split(crf.mode), crf.split(crf.marginals)
    chances = (marginals["outer"] + marginals["inner"]).cpu()
    outer = best["outer"].cpu()
    inner = [
        [(i, i + w + 1, kind, own[i, w, kind].item()) for i, w, kind in row.nonzero().tolist()]
        for row, own in zip(best["inner"], chances, strict=True)
    ]

    def probability(row: int, start: int, end: int) -> float:
        return float(outer[row, start, end - start - 1] @ chances[row, start, end - start - 1])

    tagged = from_spans(_segments(best["outer"]), _segments(marginals["outer"]))
    return tagged._replace(probability=probability, inner=inner)
