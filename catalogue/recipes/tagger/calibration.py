"""The tagger's temperature and its F1, from sentences that a model has not trained on.

A CRF that fits its training set is too sure of new text. Dividing its scores by a temperature
leaves the best tagging as it is, and lowers the confidences.
"""

import math
import signal
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ....data.tokenizer import gist
from ....inference import Schedule
from ....inference.schedule import in_batches
from ....inference.strategies import Step, Strategy
from ....inference.trainer import Trainer
from ....tasks import Example, GivenTagging, from_chain
from ....tasks.base import Examples, Row
from ...entry import System
from ..estimates import Estimate, Score, estimate

Built = System[Any, GivenTagging, Any, Any]
_FEWEST = 50  # sentences, for a temperature and a figure
_MOST = 1000  # sentences that are scored
_FOLDS, _BLOCKS = 4, 20
_ENOUGH = 150  # held-out sentences; with more labels, fewer folds are run
_EFFORT = 0.58  # the folds' updates together, as a share of the final model's
_SHARPER = 1.2  # The final model trains longer on more, and needs this much more temperature.
_TOGETHER = 4  # Neighbouring sentences share entities, so this many count as one trial.
_TEMPERATURES = [2 ** (step / 2) for step in range(-1, 5)]
_USUAL, _SPREAD = 2.0, 0.2  # the temperature's log-normal prior


def needs_folds(labeled: Examples) -> bool:
    """With more sentences, a tenth has been held out as development data."""
    return _FEWEST <= len(labeled) < 1800


class CrossValidation(Strategy):
    """In one step, trains a fresh tagger without each fold, and calibrates the model by them.

    :param build: the entry's.
    :param training: from a system, its sentences and a share of the usual updates, its schedule.
    """

    def __init__(
        self,
        system: Built,
        labeled: Examples,
        unlabeled: Examples,
        build: Callable[[Any, GivenTagging], tuple[nn.Module, nn.Module]],
        training: Callable[[Built, Examples, float], Schedule],
    ) -> None:
        super().__init__()
        self.system, self.labeled, self.unlabeled = system, labeled, unlabeled
        self.build, self.training_of = build, training

    def forward(self, step: Step) -> None:
        enough = sum(len(example.pieces()) for example in step.held_out) >= _FEWEST
        step.solve(float if enough else self._solve)  # Development data serves instead.

    def _solve(self) -> float:
        (config, task, model, _), labeled, parts = self.system, self.labeled, []
        count = min(_FOLDS, math.ceil(_ENOUGH * _FOLDS / len(labeled)))
        config = replace(
            config,
            learning_rate=config.learning_rate * count / _EFFORT,  # to go as far in fewer updates
            epochs=config.epochs and math.ceil(config.epochs * _EFFORT / count),
            max_minutes=config.max_minutes and config.max_minutes / 3 / count,
        )
        for fold in range(count):
            # A fold is runs of neighbouring sentences, since new text is from other documents.
            seen = [
                e for i, e in enumerate(labeled) if _BLOCKS * i // len(labeled) % _FOLDS != fold
            ]
            texts = {gist(e.tokens) for e in seen}
            held_out = [e for e in labeled if gist(e.tokens) not in texts]
            if not held_out or len({tag for e in seen for tag in e.label}) < 2:
                continue
            own = type(task).fit(config, seen)
            own.pretrained = task.pretrained
            other = System(config, own, *self.build(config, own))
            programs = nn.ModuleDict({"model": other.model, "guide": other.guide}).to(config.device)
            schedule = self.training_of(other, own.encode(seen), _EFFORT / count)
            trainer = Trainer(programs, schedule, config, own.collate, quiet=True)
            with torch.enable_grad():
                trainer.fit()
            if trainer.interrupted:  # The trainer round this one must hear of it too.
                signal.raise_signal(signal.SIGINT)
                return 0.0
            pool = _some(self.unlabeled)[fold::count]
            parts.append((other, own.encode(held_out), own.encode(pool)))
        loss = _fit(model, parts, 1 - 1 / _FOLDS) if parts else 0.0
        model.temperature *= _SHARPER if parts else 1
        return loss


def calibrate(system: Built, labeled: Examples, unlabeled: Examples, dev: Examples) -> Row:
    """Development sentences serve unless cross-validation has."""
    config, task, model, _ = system
    if not config.calibrate:
        return {}
    name, source = "F1" if task.scheme else "accuracy", "Cross-validated"
    held_out = task.encode(x for e in dev for x in task.training_examples(config, e, Counter()))
    if len(held_out) >= _FEWEST:
        _fit(model, [(system, _some(held_out), _some(unlabeled))], 1.0)
        source = "Held-out"
    if not model.estimate.any():
        reason = f"since that takes {_FEWEST} different tagged sentences"
        return {"findings": [f"No {name} is estimated and nothing is calibrated, {reason}."]}
    result = Estimate(*model.estimate.tolist())
    like = f"on texts like the {'untagged' if unlabeled else 'tagged'} ones"
    findings = [
        result.sentence(f"{source} {name} {like}"),
        "To improve it, tag the texts that `pyro-nlp suggest` or `run.to_label` picks.",
    ]
    figures = result.figures("cv", name.lower()) | {"temperature": model.temperature.item()}
    return {"figures": figures, "findings": findings}


def _some(examples: Examples) -> Examples:
    """At most ``_MOST``, in runs of neighbours from throughout."""
    step = math.ceil(len(examples) / _MOST) or 1
    return [e for row, e in enumerate(examples) if row // _TOGETHER % step == 0]


def _fit(model: Any, parts: Sequence[tuple[Built, Examples, Examples]], share: float) -> float:
    """Sets the model's temperature and estimate, and returns the held-out loss of a sentence.

    :param parts: taggers, each with tagged and untagged sentences that it has not trained on.
    :param share: of the tagged sentences that each has trained on.
    """
    from scipy.interpolate import CubicSpline  # It is slow to import.

    losses = sum(_tried(tagger, own, _TEMPERATURES)[..., 0].sum(1) for tagger, own, _ in parts)
    tried = np.log(_TEMPERATURES)
    logs = np.linspace(tried[0], tried[-1], 101)
    prior = -(((logs - math.log(_USUAL)) / _SPREAD) ** 2) / 2
    evidence = -CubicSpline(tried, losses)(logs) / 2  # halved, since entities recur
    weights = torch.tensor(prior + evidence).softmax(0).numpy()
    model.temperature.fill_(temperature := math.exp(weights @ logs))
    tagged = torch.cat([_tried(tagger, own, [temperature])[0] for tagger, own, _ in parts]).T
    untagged = torch.cat([_tried(tagger, own, [temperature])[0] for tagger, _, own in parts]).T
    pool = _score(*untagged[3:]) if untagged.numel() else None
    found = estimate(_score(*tagged[1:3]), _score(*tagged[3:]), pool, share)
    model.estimate.copy_(torch.tensor(found))
    return tagged[0].mean().item()


def _score(hits: Tensor, totals: Tensor) -> Score:
    groups = torch.arange(len(hits)) // _TOGETHER
    return Score.of(groups.bincount(hits), groups.bincount(totals))


@torch.no_grad()
def _tried(system: Built, examples: Examples, temperatures: Sequence[float]) -> Tensor:
    """``[temperatures, sentences, 5]``: the log loss of the confidences, the numerator and the
    denominator of F1 or accuracy, and what the model expects those two to be."""
    config, task, model, _ = system
    found = torch.zeros(len(temperatures), len(examples), 5)
    starts = [n for n, tag in enumerate(task.tags) if tag[0] in "BS"]
    for numbers in in_batches(examples, 4 * config.batch_size):
        part = [examples[i] for i in numbers]
        batch = task.collate([replace(e, label=None) for e in part])
        emissions, transitions = model.scores(batch)
        for place, temperature in enumerate(temperatures):
            crf = model.network.chain(emissions / temperature, transitions / temperature, batch)
            entities = (crf.marginals[..., starts].sum(-1) * batch.text.real).sum(-1).tolist()
            rows = zip(part, task.decode(from_chain(crf), part), entities, strict=True)
            found[place, numbers] = torch.tensor([[*_counts(task, *row)] for row in rows])
    return found


def _counts(task: GivenTagging, example: Example, row: Row, entities: float) -> Iterator[float]:
    tags = list(map(str, row["prediction"]))
    true, found, pairs = task.compared(replace(example, label=example.label or tags), tags)
    if task.scheme:
        sure, right = [x["confidence"] for x in row["spans"]], [x in true for x in found]
        weight, total, expected = 2, len(true) + len(found), entities + len(found)
    else:
        sure, right = row["confidence"], [a == b for a, b in pairs.values()]
        weight, total, expected = 1, len(tags), len(tags)
    chances = (p if hit else 1 - p for p, hit in zip(sure, right, strict=True))
    yield -sum(math.log(max(p, 1e-3)) for p in chances)
    yield from (weight * sum(right), total, weight * sum(sure), expected)
