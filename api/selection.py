"""Which examples a run trains on, and which it is judged by."""

import hashlib
import logging
import random
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..catalogue import UnlabelledText
from ..catalogue.entry import AnyEntry
from ..data import InputError
from ..inference import TrainingOptions
from ..inference.checkpoint import checksum
from ..tasks import Example, Task
from .consensus import Rules, open_rules, settle
from .folder import Json
from .sources import Source, open_table, own_dev

Parts = tuple[list[Example], list[Example], list[Example]]  # labelled, unlabelled and development
_MOST_SPLIT_OFF = 2000
_log = logging.getLogger(__name__)


class Gathered(NamedTuple):
    config: TrainingOptions  # with whatever it left to the data
    parts: Parts
    notes: dict[str, int]  # counts of what was changed or left out
    sources: Json  # for the schema: any rules, and the error rates of those and of annotators


def gather(
    entry: AnyEntry,
    config: TrainingOptions,
    source: Source,
    dev: Source | None,
    unlabeled: Source | None,
    accept_terms: bool,
    split_from: int | None = None,
    rules: Rules | None = None,
) -> Gathered:
    """:param split_from: the fewest labelled rows to hold some out of, if not the task's own."""
    task, listed = entry.task, [] if rules is None else open_rules(entry, rules)
    table = open_table(task, config, source, "train", accept_terms)
    config, notes = task.adapted(config, table), Counter[str]()
    given = task.to_learn_with(config, table, bool(listed), notes)
    for note, count in notes.items():
        _log.warning("%s: %d %s.", table.name, count, note)
    if empty := sum(not example.tokens for example in given):
        _log.warning("%s: left out %d rows that have no text.", table.name, empty)
        given = [example for example in given if example.tokens]
    examples = task.hide_labels(config, given)
    labeled = task.scorable(examples)
    others = [example for example in examples if example.label is None and task.needs_labels]
    if not labeled and not task.needs_labels:
        raise InputError(f"{table.name} has no row with text. {task.advice_on_columns(config)}")
    if not (labeled or listed or any(example.reports for example in others)):
        raise InputError(f"{table.name} has no row with both text and a label. Label some rows.")
    if unlabeled is not None:
        extra = open_table(task, config, unlabeled, "train", accept_terms)
        others += [
            example for example in task.to_learn(config, extra, False, notes) if example.tokens
        ]
    if not task.needs_labels:
        labeled, others = labeled + others, []
    agreed, sources = list[Example](), Json()
    if listed or any(example.reports for example in examples):
        found, sources = settle(entry, config, labeled + others, listed)
        labeled, rest = found[: len(labeled)], found[len(labeled) :]
        agreed, others = task.scorable(rest), [e for e in rest if e.label is None]
    if others and not ((own := entry.ability(UnlabelledText)) and own.wanted(config)):
        _log.warning("%s leaves out the %d unlabelled texts.", entry.name, len(others))
        others = []

    held = None if dev is None else open_table(task, config, dev, "dev", accept_terms)
    # An experiment that hides labels must not lean on the corpus's development labels.
    if held is None and examples is given:
        held = own_dev(task, source, accept_terms)
    if held is None:
        least = split_from or task.fewest_for_dev(config)
        labeled, held_out = _split(task, config, labeled, least)
    else:
        held_out = task.scorable(task.examples(config, held, labels=True))
        if not held_out:
            wanted = "labelled row" if task.needs_labels else "row"
            raise InputError(f"{held.name} has no {wanted}. Development data needs some.")
    labeled += agreed
    counts = len(labeled), len(others), len(held_out)
    if task.needs_labels:
        _log.info("%d labelled, %d unlabelled and %d development examples", *counts)
    else:
        _log.info("%d training and %d development texts", *counts[::2])
    return Gathered(config, (labeled, others, held_out), dict(notes), sources)


def screen(
    task: type[Task], config: TrainingOptions, examples: list[Example], kind: str
) -> tuple[list[Example], dict[str, int]]:
    """Those that training can use, and how many were left out or changed for each reason."""
    kept, notes = [], Counter[str]()
    for example, reason in (task.screen(config, example) for example in examples):
        if example is not None:
            kept.append(example)
        if reason:
            notes[f"{kind} examples {'left out' if example is None else 'changed'}: {reason}"] += 1
    for note, count in notes.items():
        _log.warning("%d of %d %s.", count, len(examples), note)
    if examples and not kept:
        raise InputError(f"All {max(notes, key=notes.__getitem__)}. Give some that can be used.")
    return kept, dict(notes)


def _split(
    task: type[Task], config: TrainingOptions, labeled: list[Example], least: float
) -> tuple[list[Example], list[Example]]:
    """Hold out a tenth, but never a class's only example."""
    if len(labeled) < least:
        return labeled, []
    size = min(len(labeled) // 10, _MOST_SPLIT_OFF)
    kept, held_out, seen = [], list[Example](), set[Hashable]()
    for example in random.Random(config.seed).sample(labeled, len(labeled)):
        classes = set(task.classes(config, example))
        if len(held_out) < size and classes <= seen:
            held_out.append(example)
        else:
            kept.append(example)
            seen |= classes
    return kept, held_out


def with_text_labels(examples: Sequence[Example]) -> list[Example]:
    """As a spreadsheet shows them, so that a run from a file resumes from its DataFrame too."""
    return [
        replace(e, label=str(e.label).upper() if isinstance(e.label, bool) else str(e.label))
        if isinstance(e.label, int | float)
        else e
        for e in examples
    ]


def digest(task: Task, *parts: Sequence[Example]) -> str:
    digest = hashlib.sha256(task.other_inputs().encode())
    for source in task.borrowed.values():
        digest.update(checksum(source.frozen()).encode())
    for number, part in enumerate(parts):
        for example in part:
            digest.update(ascii((number, *task.identity(example))).encode())
    return digest.hexdigest()
