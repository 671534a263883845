"""Finding the labels that are likely to be wrong."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ....tasks.base import Examples
from .parameters import Built, featurized


def judge(
    system: Built,
    labeled: Examples,
    own_logits: Callable[[Any], Tensor],
    held_out: Callable[[Examples], Tensor],
) -> tuple[list[Any], Tensor]:
    """What the model would answer for each row, and the chance that the row's label is wrong.

    The trained model repeats the labels that it was trained on, so fresh ones judge them. But a
    table with under half as many labels is taken for new data, and the trained model judges it.
    A label that training never saw is wrong, and a class's only text is not judged.

    :param own_logits: from a batch, the trained model's.
    :param held_out: from examples, each one's logits under a model that has not seen it, or NaN.
    """
    task, size = system.task, system.config.batch_size
    starts = range(0, len(labeled), size)
    logits = torch.cat([own_logits(featurized(task, labeled[i : i + size])) for i in starts]).cpu()
    rows = [row for row, example in enumerate(labeled) if task.knows(example.label)]
    chances = torch.ones(len(labeled)).index_fill(0, torch.tensor(rows, dtype=torch.long), 0)
    judged = torch.tensor([row for row in rows if not task.is_none(labeled[row].label)]).long()
    if len(judged) and 2 * len(rows) >= task.schema["labelled"]:
        fresh = torch.full_like(logits, torch.nan)
        fresh[rows] = held_out([labeled[row] for row in rows]).cpu()
        logits, judged = fresh.where(~fresh.isnan(), logits), judged[~fresh[judged, 0].isnan()]
    labels = task.targets([labeled[row] for row in judged.tolist()])
    assert labels is not None
    if not task.multi_label:
        chances[judged] = chances_wrong(logits[judged], labels.cpu().long())
        return [task.labels[number] for number in logits.argmax(1).tolist()], chances
    pairs = torch.stack([torch.zeros_like(logits), logits], -1)[judged].flatten(0, 1)
    each = chances_wrong(pairs, labels.cpu().long().flatten()).view(labels.shape)
    chances[judged] = 1 - (1 - each).prod(1)
    return list(map(task.above_half, logits.sigmoid())), chances


def chances_wrong(logits: Tensor, labels: Tensor) -> Tensor:
    """The probability that each label is wrong, from held-out ``logits [N, C]``.

    A label is the true class, drawn from softmax(scale * logits), unless with some rate it is
    replaced by a class at random. The scale and the rate are averaged over their posterior.
    """
    rates = logits.new_tensor([0.002, 0.005, 0.01, 0.02, 0.04, 0.07, 0.1, 0.15, 0.2, 0.3, 0.4])
    scales, classes = 2 ** torch.arange(-0.5, 2.1, 0.25), logits.size(1)
    own = [(scale * logits).softmax(1).gather(1, labels[:, None])[:, 0] for scale in scales]
    true = torch.stack(own)[:, None]  # [scales, 1, N]
    replaced = rates[:, None] / classes
    likelihoods = (1 - rates[:, None]) * true + replaced
    prior = -(scales.log().to(logits)[:, None] ** 2) / 2
    weights = (likelihoods.log().sum(-1) + prior).flatten().softmax(0)
    return weights @ (replaced * (1 - true) / likelihoods).flatten(0, 1)
