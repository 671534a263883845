"""Finding the labels that are likely to be wrong."""

import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ....data.tokenizer import gist
from ....tasks import ReportedClassification
from ....tasks.base import Examples
from .parameters import Built, featurized

_AT_ONCE = 50_000  # labels
_log = logging.getLogger(__name__)


def judge(
    system: Built,
    labeled: Examples,
    own_logits: Callable[[Any], Tensor],
    held_out: Callable[[Examples, Tensor], Tensor],
) -> tuple[list[Any], Tensor]:
    """What the model would answer for each row, and the chance that the row's label is wrong.

    The trained model repeats the labels that it was trained on, so fresh ones judge them. But a
    table with under half as many labels is taken for new data, and the trained model judges it.
    A label that training never saw is wrong, and a class's only text and texts of no class are not
    judged.

    :param own_logits: from a batch, the trained model's.
    :param held_out: from examples and their weights, each one's held-out logits, or NaN.
    """
    task, size = system.task, system.config.batch_size
    starts = range(0, len(labeled), size)
    logits = torch.cat([own_logits(featurized(task, labeled[i : i + size])) for i in starts]).cpu()
    rows = [row for row, example in enumerate(labeled) if task.knows(example.label)]
    chances = torch.ones(len(labeled))
    chances[rows] = 0
    known = [labeled[row] for row in rows]
    texts = {gist(e.tokens) for e in known if not task.is_none(e.label)}
    if len(texts) > 1 and 2 * len(rows) >= task.schema["labelled"]:
        for _ in range(2):  # Wrong labels vouch for each other, so the second pass discounts them.
            fresh = held_out(known, 0.01 + (1 - chances[rows]) ** 3)
            chances[rows] = _chances(task, known, fresh)
        logits[rows] = fresh.where(~fresh.isnan(), logits[rows])
    else:
        _log.warning(
            "These %d labels are too few to cross-validate, so the trained model judges them. It "
            "overlooks mistakes that it was trained on; for those, give the whole training table.",
            len(labeled),
        )
        chances[rows] = _chances(task, known, logits[rows])
    if task.multi_label:
        return list(map(task.above_half, logits.sigmoid())), chances
    return [task.labels[number] for number in logits.argmax(1).tolist()], chances


def _chances(task: ReportedClassification, examples: Examples, logits: Tensor) -> Tensor:
    found, scored = logits.new_zeros(len(logits)), (~logits[:, 0].isnan()).tolist()
    rows = [i for i, e in enumerate(examples) if scored[i] and not task.is_none(e.label)]
    if not rows or (labels := task.targets([examples[row] for row in rows])) is None:
        return found
    logits, labels = logits[rows], labels.cpu().long()
    if task.multi_label:  # Each label is a choice between two classes.
        pairs = torch.stack([torch.zeros_like(logits), logits], -1).flatten(0, 1)
        found[rows] = 1 - (1 - chances_wrong(pairs, labels.flatten()).view(labels.shape)).prod(1)
    else:
        found[rows] = chances_wrong(logits, labels)
    return found


def chances_wrong(logits: Tensor, labels: Tensor) -> Tensor:
    """The probability that each label is wrong, from held-out ``logits [N, C]``.

    A label is the true class, drawn from softmax(scale * logits), unless with some rate it is
    replaced by a class at random. The scale and the rate are averaged over their posterior.
    """
    rates = logits.new_tensor([0.002, 0.005, 0.01, 0.02, 0.04, 0.07, 0.1, 0.15, 0.2, 0.3, 0.4])
    scales, classes = 2 ** torch.arange(-0.5, 2.1, 0.25), logits.size(1)
    own = [(scale * logits).softmax(1).gather(1, labels[:, None])[:, 0] for scale in scales]
    trues, replaced = torch.stack(own)[:, None], rates[:, None] / classes  # [scales, 1, N]
    parts = trues.split(_AT_ONCE, -1)
    fit = sum(((1 - rates[:, None]) * true + replaced).log().sum(-1) for true in parts)
    weights = (fit - scales.log()[:, None] ** 2 / 2).flatten().softmax(0)
    wrong = (replaced * (1 - true) / ((1 - rates[:, None]) * true + replaced) for true in parts)
    return torch.cat([weights @ part.flatten(0, 1) for part in wrong])
