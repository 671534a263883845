"""The tagger's temperature and its F1, from sentences that a model has not trained on.

A CRF that fits its training set is too sure of new text. Dividing its scores by a temperature
leaves the best tagging as it is, and lowers the confidences.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ....data.tokenizer import gist
from ....inference import Budget, Schedule
from ....inference.schedule import epoch_steps, in_batches
from ....inference.trainer import Trainer
from ....tasks import Example, GivenTagging
from ....tasks.base import Examples, Row
from ....tasks.reports import is_witnessed
from ...entry import System
from ..estimates import FEWEST_POOLED, ONLY_RULES, Estimate, Score, estimate

Built = System[Any, GivenTagging, Any, Any]
_FEWEST, _FEWEST_DEV = 50, 20  # sentences, for folds and for development data to serve
_TIME = 0.4  # the folds' share of a time limit
_MOST = 1000  # sentences that are scored
_FOLDS, _BLOCKS = 4, 20
_ONE_FOLD = 600  # From this many sentences one fold is run, and with fewer two.
_EFFORT = 0.62  # the folds' updates together, as a share of the final model's
_SHARPER = 1.2  # The final model trains longer on more, and needs this much more temperature.
_TOGETHER = 4  # Neighbouring sentences share entities, so this many count as one trial.
_TEMPERATURES = [2 ** (step / 2) for step in range(-1, 5)]
_USUAL, _SPREAD = 2.0, 0.2  # the temperature's log-normal prior


def time_share(system: Built, labeled: Examples, dev: Examples) -> float:
    return _TIME if _needs_folds(system, labeled, dev) else 0.0


def _needs_folds(system: Built, labeled: Examples, dev: Examples) -> bool:
    """A fine-tuned encoder has learned from every fold, so it can only use development data."""
    config, held_out = system.config, sum(len(example.pieces()) for example in dev)
    witnessed = sum(map(is_witnessed, labeled))
    return config.calibrate and not config.fine_tune and held_out < _FEWEST <= witnessed


def calibrate(
    build: Callable[[Any, GivenTagging], tuple[nn.Module, nn.Module]],
    plan: Callable[[Built, Examples, Examples], Schedule],
    system: Built,
    labeled: Examples,
    unlabeled: Examples,
    dev: Examples,
) -> Row:
    """Sets the temperature, and estimates F1. ``build`` and ``plan`` are the entry's."""
    config, task, model, _ = system
    if not config.calibrate:
        return {}
    pool = [replace(e, given=()) for e in _some(unlabeled)] * (len(unlabeled) >= FEWEST_POOLED)
    name, parts = "F1" if task.scheme else "accuracy", []
    if folded := _needs_folds(system, labeled, dev):
        folds = list(_folds(build, plan, system, labeled))
        parts = [(x, own, x.task.encode(pool[n :: len(folds)])) for n, (x, own) in enumerate(folds)]
    else:
        own = task.encode(x for e in dev for x in task.training_examples(config, e, Counter()))
        parts = [(system, _some(own), pool)] * (len(own) >= _FEWEST_DEV)
    if not parts and task.rules:
        model.temperature.fill_(_USUAL)
        return {"findings": [ONLY_RULES.format(name, f"{_FEWEST} sentences")]}
    if not parts:
        wanted = "development data" if config.fine_tune else f"{_FEWEST} different tagged sentences"
        return {
            "findings": [f"No {name} is estimated or confidence calibrated: that takes {wanted}."]
        }
    temperature, result = _fit(parts, 1 - 1 / _FOLDS if folded else 1.0)
    model.temperature.fill_(temperature * (_SHARPER if folded else 1.0))
    like = f"on texts like the {'untagged' if pool else 'tagged'} ones"
    if folded and any(e.trust is not None and is_witnessed(e) for e in labeled):
        like = f"against the annotators' consensus, {like}"
    findings = [
        result.sentence(f"{'Cross-validated' if folded else 'Held-out'} {name} {like}"),
        "To improve it, tag the texts that `pyro-nlp suggest` or `run.to_label` picks.",
    ]
    figures = result.figures("cv", name.lower()) | {"temperature": model.temperature.item()}
    return {"figures": figures, "findings": findings}


def _folds(
    build: Callable[[Any, GivenTagging], tuple[nn.Module, nn.Module]],
    plan: Callable[[Built, Examples, Examples], Schedule],
    system: Built,
    labeled: Examples,
) -> Iterator[tuple[Built, Examples]]:
    """Fresh taggers, each with sentences that it has not seen.

    A network makes fewer passes than the final one did, with a higher rate and less dropout.
    """
    config, task, _, _ = system
    judged = list(filter(is_witnessed, labeled))  # What rules alone have labelled is no test.
    guessed = [e for e in labeled if not is_witnessed(e)]
    count, share = 1 if len(judged) >= _ONE_FOLD else 2, 1 - 1 / _FOLDS
    usual = plan(system, labeled, ()).phases
    *first, last = (x.budget.resolve(epoch_steps(x.streams), config.epochs) for x in usual)
    epochs = [*first, math.ceil(last * _EFFORT / count / share)]
    config = replace(
        config,
        epochs=None,
        dropout=config.dropout / 2,
        output_dropout=config.output_dropout / 2,
        learning_rate=config.learning_rate * last / epochs[-1] / share,
        max_minutes=config.max_minutes and 0.7 * _TIME * config.max_minutes / count,
    )
    for fold in range(count):
        # A fold is runs of neighbouring sentences, since new text is from other documents.
        seen = [e for i, e in enumerate(judged) if _BLOCKS * i // len(judged) % _FOLDS != fold]
        texts = {gist(e.tokens) for e in seen}
        held_out, seen = [e for e in judged if gist(e.tokens) not in texts], seen + guessed
        if not held_out or len({tag for e in seen for tag in e.label}) < 2:
            continue
        own = type(task).fit(config, seen).with_schema({"rules": task.rules})
        own.borrowed = task.borrowed
        other = System(config, own, *build(config, own))
        programs = nn.ModuleDict({"model": other.model, "guide": other.guide}).to(config.device)
        schedule = plan(other, own.encode(seen), ())
        pairs = zip(schedule.phases, epochs, strict=True)
        phases = [replace(x, budget=Budget(epochs=n, time=x.budget.time)) for x, n in pairs]
        trainer = Trainer(
            programs, replace(schedule, phases=phases), config, own.collate, quiet=True
        )
        trainer.warns = False
        with torch.enable_grad():
            trainer.fit()
        if trainer.interrupted:
            raise KeyboardInterrupt
        yield other, own.encode(held_out)


def _some(examples: Examples) -> Examples:
    """At most ``_MOST``, in runs of neighbours from throughout."""
    step = math.ceil(len(examples) / _MOST) or 1
    return [e for row, e in enumerate(examples) if row // _TOGETHER % step == 0]


def _fit(parts: Sequence[tuple[Built, Examples, Examples]], share: float) -> tuple[float, Estimate]:
    """The temperature's posterior mean, and the score on new text.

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
    temperature = math.exp(weights @ logs)
    tagged = torch.cat([_tried(tagger, own, [temperature])[0] for tagger, own, _ in parts]).T
    untagged = torch.cat([_tried(tagger, own, [temperature])[0] for tagger, _, own in parts]).T
    pool = _score(*untagged[3:]) if untagged.numel() else None
    found = estimate(_score(*tagged[1:3]), _score(*tagged[3:]), pool, share)
    # Folds that have hardly begun to find entities say little of a model that trains longer.
    untrained = share < 1 and tagged[1].sum() < 6
    return temperature, found._replace(low=0.0, high=1.0) if untrained else found


def _score(hits: Tensor, totals: Tensor) -> Score:
    groups = torch.arange(len(hits)) // _TOGETHER
    return Score.of(groups.bincount(hits), groups.bincount(totals))


@torch.no_grad()
def _tried(system: Built, examples: Examples, temperatures: Sequence[float]) -> Tensor:
    """``[temperatures, sentences, 5]``: the log loss of the confidences, the numerator and the
    denominator of F1 or accuracy, and what the model expects those two to be."""
    config, task, model, _ = system
    found = torch.zeros(len(temperatures), len(examples), 5)
    for numbers in in_batches(examples, 4 * config.batch_size):
        part = [examples[i] for i in numbers]
        batch = task.collate([replace(e, label=None, reports=(), trust=None) for e in part])
        emissions, transitions = model.scores(batch)
        for place, temperature in enumerate(temperatures):
            crf = model.crf(emissions / temperature, transitions / temperature, batch)
            entities = _entities(system, crf, batch).tolist()
            rows = zip(part, task.decode(model.tagged(crf), part), entities, strict=True)
            found[place, numbers] = torch.tensor([[*_counts(task, *row)] for row in rows])
    return found


def _entities(system: Built, crf: Any, batch: Any) -> Tensor:
    """How many each sentence is expected to have."""
    if system.model.longest:
        return crf.marginals.sum(-1)
    starts = [n for n, tag in enumerate(system.task.tags) if tag[0] in "BS"]
    return (crf.marginals[..., starts].sum(-1) * batch.text.real).sum(-1)


def _counts(task: GivenTagging, example: Example, row: Row, entities: float) -> Iterator[float]:
    tags = list(map(str, row["prediction"]))
    true, found, pairs = task.comparison(replace(example, label=example.label or tags), row)
    if task.scheme:
        sure, right = [x["confidence"] for x in row["spans"]], [x in true for x in found]
        weight, total, expected = 2, len(true) + len(found), entities + len(found)
    else:
        sure, right = row["confidence"], [a == b for a, b in pairs.values()]
        weight, total, expected = 1, len(tags), len(tags)
    chances = (p if hit else 1 - p for p, hit in zip(sure, right, strict=True))
    yield -sum(math.log(max(p, 1e-3)) for p in chances)
    yield from (weight * sum(right), total, weight * sum(sure), expected)
