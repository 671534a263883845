"""From data and options to a trained run."""

import hashlib
import logging
import random
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, fields
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from ..catalogue import Entry, find_entry
from ..data import InputError
from ..data.errors import suggestion
from ..inference import parallel
from ..inference.checkpoint import Checkpoint, Tensors, checksum
from ..inference.trainer import Trainer
from ..tasks import Example, Task, pretraining
from . import folder
from .built import seeded, usable_device
from .run import Run
from .sources import Source, open_table, own_dev
from .specimens import specimens

_log = logging.getLogger(__name__)
_MOST_SPLIT_OFF = 2000
_MAY_CHANGE_ON_RESUME = ("epochs", "max_minutes", "patience", "device", "learning_rate")
# Files, whose content is in the digest.
_MAY_MOVE = (
    "ontology",
    "database",
    "paraphrases",
    "grammar",
    "stop_words",
    "entity_vectors",
    "word_vectors",
    "encoder",
)


def train(
    model: str,
    data: Source | None = None,
    *,
    train: Source | None = None,
    dev: Source | None = None,
    unlabeled: Source | None = None,
    out: str | PathLike[str] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    accept_terms: bool = False,
    quiet: bool = False,
    **options: Any,
) -> Run:
    """Train a model of the catalogue. Ctrl-C returns the best model so far.

    :param data: a DataFrame, a path or a corpus name; ``train`` is another name for it.
        ``partial-crf`` takes a list of those.
    :param dev: data for early stopping. By default the corpus's own, or else a tenth of the
        labelled rows if there are enough.
    :param unlabeled: more text, whose labels are not read.
    :param out: a folder for checkpoints and the finished run.
    :param resume: continue the run in ``out``, on the same data and with its options.
    :param overwrite: replace the run in ``out``.
    :param accept_terms: agree to a corpus's terms, should it need downloading.
    :param quiet: show no progress bar.
    :param options: the model's options, as ``pyro-nlp train MODEL --help`` lists them.
    """
    started, entry = time.monotonic(), find_entry(model)
    source = train if data is None else data
    if source is None or (data is not None and train is not None):
        raise InputError("Give the training data once: either --data NAME or --train FILE.")
    path = None if out is None else Path(out)
    parallel.join(str(options.get("device", "cpu")))
    writes, manifest = parallel.rank() == 0, None
    if resume:
        if path is None or overwrite:
            raise InputError("--resume needs --out to name the run, and excludes --overwrite.")
        manifest = parallel.from_first(partial(folder.read_manifest, path))
    elif path is not None:
        parallel.from_first(partial(folder.claim, path, overwrite))
    config = _configure(entry, options, manifest)
    labeled, others, held_out = _gather(entry, config, source, dev, unlabeled, accept_terms)
    labeled, screened = _screen(entry.task, config, labeled, "training")
    others, more = _screen(entry.task, config, others, "unlabelled")
    task = entry.task.fit(config, labeled + others)
    with seeded(config.seed):
        task.pretrained = pretraining.fetch(config, labeled + others)
    digest = _digest(task, labeled, others, held_out)
    if parallel.from_first(lambda: digest) != digest:
        raise InputError("The processes read different data. Give each machine the same files.")
    if manifest is not None and manifest.get("data") != digest:
        raise InputError(
            f"{path} has no checkpoint for this data. Resume with the data that it was trained "
            "on, or start afresh with --overwrite."
        )
    labeled, others, held_out = map(task.encode, (labeled, others, held_out))
    run, written = Run(entry, config, task), resume
    run._summary = {"screened": screened | more} if screened or more else {}

    def validate() -> tuple[float, dict[str, float]]:
        figures = run._measure(held_out)
        return task.score(figures), figures

    def save(checkpoint: Checkpoint, best: Tensors) -> None:
        nonlocal written
        assert path is not None
        if not writes:
            return
        files = {folder.CHECKPOINT: checkpoint.to_bytes(), **run._files(best, data=digest)}
        if written:
            folder.update(path, files)
        else:
            folder.create(path, files | run._encoder_files())
        written = True

    with seeded(config.seed), run._caching():
        trainer = Trainer(
            run._programs,
            entry.schedule(run._system, labeled, others),
            config,
            task.collate,
            validate if held_out else None,
            save if path else None,
            started,
            quiet or not writes,
            held_out,
        )
        if path is not None and resume:
            checkpoint = parallel.from_first(partial(_checkpoint, path))
            with folder.blaming(path / folder.CHECKPOINT):
                trainer.restore(checkpoint)
        run._history = trainer.progress.history
        trainer.fit()
        run.interrupted = trainer.interrupted
        if entry.summarize is not None and not run.interrupted:
            with run._evaluating(config.seed):
                run._summary |= entry.summarize(run._system, labeled, held_out)
    run._specimens = specimens(held_out or labeled)
    if path is not None and writes and not run.interrupted:
        folder.update(path, {folder.SUMMARY: folder.to_json(run._illustrated())})
    for warning in run._summary.get("warnings", ()):
        _log.warning("Warning: %s", warning)
    return run


def _checkpoint(path: Path) -> Checkpoint:
    folder.sweep(path)
    with folder.reading(path / folder.CHECKPOINT) as content:
        return Checkpoint.from_bytes(content)


def _configure(entry: Entry, options: dict[str, Any], manifest: dict[str, Any] | None) -> Any:
    known = [field.name for field in fields(entry.config)]
    for name in options.keys() - known:
        raise InputError(f"{entry.name} has no option {name!r}. {suggestion(name, known)}")
    if manifest is not None:
        if manifest["model"] != entry.name:
            raise InputError(f"That run is of {manifest['model']}. Resume it under that name.")
        before = asdict(entry.config()) | manifest["config"]  # An older run lacks newer options.
        for name, value in options.items():
            if name not in _MAY_CHANGE_ON_RESUME + _MAY_MOVE and value != before[name]:
                raise InputError(f"That run has {name} = {before[name]!r}. Leave it so to resume.")
        options = before | options
    config = entry.config(**options)
    usable_device(config.device)
    return config


def _gather(
    entry: Entry,
    config: Any,
    source: Source,
    dev: Source | None,
    unlabeled: Source | None,
    accept_terms: bool,
) -> tuple[list[Example], list[Example], list[Example]]:
    """The labelled, unlabelled and development examples."""
    task = entry.task
    table = open_table(task, config, source, "train", accept_terms)
    given = task.examples(config, table, labels=True)
    if empty := sum(not example.tokens for example in given):
        _log.warning("%s: left out %d rows that have no text.", table.name, empty)
        given = [example for example in given if example.tokens]
    examples = task.hide_labels(config, given)
    labeled = task.scorable(examples)
    others = [example for example in examples if example.label is None and task.needs_labels]
    if not labeled and not task.needs_labels:
        raise InputError(f"{table.name} has no row with text. Check --text-column.")
    if not labeled:
        raise InputError(f"{table.name} has no row with both text and a label. Label some rows.")
    if unlabeled is not None:
        extra = open_table(task, config, unlabeled, "train", accept_terms)
        others += [
            example for example in task.examples(config, extra, labels=False) if example.tokens
        ]
    if not task.needs_labels:
        labeled, others = labeled + others, []
    if others and not entry.uses_unlabeled(config):
        _log.warning("%s leaves out the %d unlabelled texts.", entry.name, len(others))
        others = []

    held = None if dev is None else open_table(task, config, dev, "dev", accept_terms)
    # An experiment that hides labels must not lean on the corpus's development labels.
    if held is None and examples is given:
        held = own_dev(task, source, accept_terms)
    if held is None:
        labeled, held_out = _split(task, config, labeled)
    else:
        held_out = task.scorable(task.examples(config, held, labels=True))
        if not held_out:
            wanted = "labelled row" if task.needs_labels else "row"
            raise InputError(f"{held.name} has no {wanted}. Development data needs some.")
    counts = len(labeled), len(others), len(held_out)
    if task.needs_labels:
        _log.info("%d labelled, %d unlabelled and %d development examples", *counts)
    else:
        _log.info("%d training and %d development texts", *counts[::2])
    return labeled, others, held_out


def _screen(
    task: type[Task], config: Any, examples: list[Example], kind: str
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
    task: type[Task], config: Any, labeled: list[Example]
) -> tuple[list[Example], list[Example]]:
    """Hold out a tenth, but never a class's only example."""
    if len(labeled) < task.min_labels_for_dev:
        return labeled, []
    size = min(len(labeled) // 10, _MOST_SPLIT_OFF)
    kept, held_out, seen = [], list[Example](), set[Any]()
    for example in random.Random(config.seed).sample(labeled, len(labeled)):
        classes = set(task.classes(config, example))
        if len(held_out) < size and classes <= seen:
            held_out.append(example)
        else:
            kept.append(example)
            seen |= classes
    return kept, held_out


def _digest(task: Task, *parts: Sequence[Example]) -> str:
    digest = hashlib.sha256(task.other_inputs().encode())
    if task.pretrained is not None:
        digest.update(checksum(task.pretrained.frozen()).encode())
    for number, part in enumerate(parts):
        for example in part:
            digest.update(ascii((number, *task.identity(example))).encode())
    return digest.hexdigest()
