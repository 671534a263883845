"""From data and options to a trained run."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..catalogue import Entry, find_entry
from ..data import InputError
from ..data.errors import suggestion
from ..data.files import Quoting, Reading
from ..data.options import checked, checked_path, flag, within_limits
from ..distributions._memory import require
from ..inference import parallel
from ..inference.checkpoint import Checkpoint
from ..inference.seeding import seeded
from ..inference.trainer import Trainer
from ..tasks import pretraining
from . import folder, selection
from .host import guest, usable_device
from .keeping import Keeper
from .run import Run, saved_config
from .selection import Parts
from .sources import Source
from .specimens import model_graph

_log = logging.getLogger(__name__)
_COPIES = 6  # of each parameter: itself, its gradient, Adam's two moments, its average and its best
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


@guest()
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
    encoding: str | None = None,
    quoting: Quoting | None = None,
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
    :param encoding: of the text files, in place of a guess for each.
    :param quoting: whether quotation marks in a TSV file enclose cells, where both readings fit.
    :param options: the model's options, as ``pyro-nlp train MODEL --help`` lists them.
    """
    started, entry = time.monotonic(), find_entry(checked("model", model, str))
    source = train if data is None else data
    if source is None or (data is not None and train is not None):
        raise InputError("Give the training data once: either --data NAME or --train FILE.")
    flags = {"resume": resume, "overwrite": overwrite, "accept_terms": accept_terms, "quiet": quiet}
    resume, overwrite, accept_terms, quiet = map(flag, flags, flags.values())
    if resume and (out is None or overwrite):
        raise InputError("--resume needs --out to name the run, and excludes --overwrite.")
    known = [field.name for field in fields(entry.config)]
    for name in options.keys() - known:
        raise InputError(f"{entry.name} has no option {name!r}. {suggestion(name, known)}")
    parallel.join(str(options.get("device", "cpu")))
    reading, saved = Reading(encoding=encoding, quoting=quoting), None
    with Keeper(None if out is None else checked_path("out", out)) as keeper:
        if resume:
            saved = keeper.resume()
            config = _resumed_config(entry, options, keeper.path, saved[folder.MANIFEST])
        else:
            config = within_limits(entry.config(**options), options)
            keeper.start(config, overwrite)
        usable_device(config.device)
        with reading.applied():
            parts = selection.gather(entry, config, source, dev, unlabeled, accept_terms)
            run, parts, digest = _prepare(entry, config, parts, keeper.path, saved)
        _fit(run, parts, keeper, digest, saved, started, quiet)
    for warning in run._summary.get("warnings", ()):
        _log.warning("Warning: %s", warning)
    return run


def _prepare(
    entry: Entry, config: Any, parts: Parts, path: Path, saved: folder.Files | None
) -> tuple[Run, Parts, str]:
    """The untrained run, the examples as it reads them, and their digest."""
    labeled, others, held_out = parts
    labeled, screened = selection.screen(entry.task, config, labeled, "training")
    others, more = selection.screen(entry.task, config, others, "unlabelled")
    task = entry.task.fit(config, labeled + others)
    if saved is not None:
        task = task.resumed(saved[folder.SCHEMA])
    with seeded(config.seed):
        task.pretrained = pretraining.fetch(config, labeled + others)
    digest = selection.digest(task, labeled, others, held_out)
    if parallel.from_first(lambda: digest) != digest:
        raise InputError("The processes read different data. Give each machine the same files.")
    before = saved[folder.MANIFEST]["data"] if saved else digest
    if before != digest and before != selection.digest(
        task, *map(selection.with_text_labels, (labeled, others, held_out))
    ):
        raise InputError(
            f"{path} has no checkpoint for this data. Resume with the data that it was trained "
            "on, or start afresh with --overwrite."
        )
    with _within_memory(config):
        run = Run(entry, config, task)
    run._summary = {"screened": screened | more} if screened or more else {}
    return run, (task.encode(labeled), task.encode(others), task.encode(held_out)), digest


def _fit(
    run: Run,
    parts: Parts,
    keeper: Keeper,
    digest: str,
    saved: folder.Files | None,
    started: float,
    quiet: bool,
) -> None:
    (labeled, others, held_out), entry, config, task = parts, run._entry, run.config, run._task

    def validate() -> tuple[float, dict[str, float]]:
        figures = run._measure(held_out)
        return task.score(figures), figures

    with seeded(config.seed, config.device), run._caching():
        trainer = Trainer(
            run._programs,
            entry.schedule(run._system, labeled, others),
            config,
            task.collate,
            validate if held_out else None,
            partial(keeper.save, run, digest) if keeper.is_kept else None,
            started,
            quiet or parallel.rank() > 0,
            held_out,
        )
        if saved is not None:
            with folder.blaming(keeper.path / folder.CHECKPOINT):
                trainer.restore(Checkpoint.from_bytes(saved[folder.CHECKPOINT]))
        run._history = trainer.progress.history
        trainer.fit()
        run.interrupted = trainer.interrupted
        with run._evaluating():
            if entry.summarize is not None and not run.interrupted:
                run._summary |= entry.summarize(run._system, labeled, held_out)
            run._summary["graph"] = model_graph(run.model, task.collate([min(labeled, key=len)]))
    run._documents = labeled if entry.topics is not None else ()
    keeper.finish(run, digest)


def _resumed_config(
    entry: Entry, options: dict[str, Any], path: Path, manifest: dict[str, Any]
) -> Any:
    if manifest["model"] != entry.name:
        raise InputError(f"That run is of {manifest['model']}. Resume it under that name.")
    before = saved_config(path, manifest)[1]
    config = replace(before, **options)
    for name in options.keys() - {*_MAY_CHANGE_ON_RESUME, *_MAY_MOVE}:
        if getattr(config, name) != (value := getattr(before, name)):
            raise InputError(f"That run has {name} = {value!r}. Leave it so to resume.")
    return within_limits(config, options.keys() & _MAY_CHANGE_ON_RESUME)


@contextmanager
def _within_memory(config: Any) -> Iterator[None]:
    """Refuses a model as soon as its parameters outgrow the limit, before they are filled in."""
    sizes, device = dict[int, int](), torch.device(config.device)

    def count(_module: nn.Module, _name: str, parameter: nn.Parameter | None) -> None:
        sizes[id(parameter)] = 0 if parameter is None else parameter.nbytes
        advice = "lower its sizes, such as --hidden-size and --latent-size"
        require(_COPIES * sum(sizes.values()), "Training this model", device, advice)

    with nn.modules.module.register_module_parameter_registration_hook(count):
        yield
