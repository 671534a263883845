"""From data and options to a trained run."""

import inspect
import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, replace
from functools import partial
from os import PathLike
from pathlib import Path

import torch
from torch import nn

from ..catalogue import Calibration, Entry, Summary, Topics, add_entry, find_entry
from ..catalogue.entry import AnyEntry
from ..data import InputError
from ..data.errors import suggestion
from ..data.files import Quoting, Reading
from ..data.options import (
    Change,
    Size,
    SizeOrZero,
    as_flag,
    changeable,
    checked,
    checked_path,
    flag,
    hints,
    within_limits,
)
from ..distributions._memory import require
from ..inference import TrainingOptions, parallel
from ..inference.checkpoint import Checkpoint, checksum
from ..inference.seeding import seeded
from ..inference.trainer import Trainer
from ..networks.pretrained import Pretrained
from ..tasks import Example, pretraining
from . import folder, selection
from .consensus import Rules
from .folder import Json
from .host import isolated, usable_device
from .keeping import Keeper
from .run import Run
from .saved import saved_config, saved_source
from .selection import Gathered, Parts
from .sources import Source
from .specimens import model_graph

_log = logging.getLogger(__name__)
findings_log = _log.getChild("findings")  # It warns, since Python shows nothing milder by default.
_COPIES = 6  # of each parameter: itself, its gradient, Adam's two moments, its average and its best


@isolated()
def train(
    model: str | AnyEntry,
    data: Source | None = None,
    *,
    train: Source | None = None,
    dev: Source | None = None,
    unlabeled: Source | None = None,
    rules: Rules | None = None,
    out: str | PathLike[str] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    accept_terms: bool = False,
    quiet: bool = False,
    encoding: str | None = None,
    quoting: Quoting | None = None,
    **options: object,
) -> Run:
    """Train a model. Ctrl-C returns the best model so far.

    :param model: its name, or an ``Entry`` of your own, which ``load`` then finds by its name.
    :param data: a DataFrame, a list of texts, a path or a corpus name; ``train`` is another name
        for it. A model that combines data sets takes a list of those.
    :param dev: data for early stopping. By default the corpus's own, or else a tenth of the
        labelled rows if there are enough.
    :param unlabeled: more text, whose labels are not read.
    :param rules: a table of phrases or regular expressions with their labels, or its path.
    :param out: a folder for checkpoints and the finished run.
    :param resume: continue the run in ``out``, on the same data and with its options.
    :param overwrite: replace the run in ``out``.
    :param accept_terms: agree to a corpus's terms, should it need downloading.
    :param quiet: show no progress bar, and not what training found.
    :param encoding: of the text files, if they are not Unicode.
    :param quoting: whether quotation marks in a TSV file enclose cells, where both readings fit.
    :param options: the model's options, as ``pyro-nlp train MODEL --help`` lists them.
    """
    started, entry = time.monotonic(), entry_of(model, options)
    source = train if data is None else data
    if source is None or (data is not None and train is not None):
        raise InputError("Give the training data once: either --data NAME or --train FILE.")
    flags = {"resume": resume, "overwrite": overwrite, "accept_terms": accept_terms, "quiet": quiet}
    resume, overwrite, accept_terms, quiet = map(flag, flags, flags.values())
    if resume and (out is None or overwrite):
        raise InputError("--resume needs --out to name the run, and excludes --overwrite.")
    parallel.join()
    reading, saved = Reading(encoding=encoding, quoting=quoting), None
    with Keeper(None if out is None else checked_path("out", out)) as keeper:
        if resume:
            saved = keeper.resume()
            config = _resumed_config(entry, options, keeper.path, saved[folder.MANIFEST])
        else:
            config = within_limits(entry.config(**options), options)
            keeper.start(config, overwrite)
        parallel.take_device(config.device)
        usable_device(config.device)
        with reading.applied():
            found = selection.gather(
                entry, config, source, dev, unlabeled, accept_terms, rules=rules
            )
            run, parts, digest = prepare(entry, found, keeper.path, saved)
        _fit(run, parts, keeper, digest, saved, started, quiet)
    for warning in run._summary.get("warnings", ()):
        _log.warning("Warning: %s", warning)
    if not (quiet or parallel.rank()):
        for line in closing_lines(run):
            findings_log.warning("%s", line)
    return run


def closing_lines(run: Run) -> list[str]:
    """What training found, and then the recipe that does the same job, if there is one."""
    recipe = run._entry.recipe
    advice = f"{run.name} is its paper's model. Our best model for this job is the recipe {recipe}."
    return [*run._summary.get("findings", ()), *[advice] * bool(recipe)]


_ARGUMENTS = {*inspect.signature(train).parameters, "entry"} - {"options"}


def entry_of(model: str | AnyEntry, options: Mapping[str, object]) -> AnyEntry:
    """The entry that is given or named, if it has these options."""
    if isinstance(model, Entry):
        add_entry(model)
        model = model.name
    entry = find_entry(checked("model", model, str))
    entry.refuse_moved(" ".join(f"{as_flag(name)} {x}" for name, x in options.items()))
    known = [field.name for field in fields(entry.config)]
    for name in sorted(_ARGUMENTS.intersection(known)):
        raise InputError(f"{entry.name} has an option {name!r}, as train has. Rename the field.")
    for name in options.keys() - known:
        raise InputError(f"{entry.name} has no option {name!r}. {suggestion(name, known)}")
    return entry


def prepare(
    entry: AnyEntry,
    found: Gathered,
    path: Path = Path(),
    saved: folder.Files | None = None,
) -> tuple[Run, Parts, str]:
    """The untrained run, the examples as it reads them, and their digest."""
    config, (labeled, others, held_out), notes, sources = found
    labeled, screened = selection.screen(entry.task, config, labeled, "training")
    others, more = selection.screen(entry.task, config, others, "unlabelled")
    for note, count in entry.task.surplus(config, others).items():
        _log.warning("%d of %d %s.", count, len(others), note)
        more[note] = count
    task = entry.task.fit(config, labeled + others).with_schema(sources)
    if saved is not None:
        task = task.resumed(saved[folder.SCHEMA])
    task.rare = task.find_rare(labeled + others)
    for role in pretraining.roles(config):
        task.borrowed[role] = _source(config, role, labeled + others, path, saved)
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
    run._summary = {"screened": notes | screened | more} if notes or screened or more else {}
    if saved is not None and (names := saved[folder.SUMMARY].get("topic_names")):
        run._summary["topic_names"] = names
    return run, (task.encode(labeled), task.encode(others), task.encode(held_out)), digest


def _source(
    config: TrainingOptions,
    role: str,
    examples: list[Example],
    path: Path,
    saved: folder.Files | None,
) -> Pretrained:
    """A resumed run reads its own copy. One that is named anew is fetched only to be compared."""
    own = None if saved is None else saved_source(config, role, saved, path)
    before = pretraining.name_of(saved[folder.MANIFEST]["config"], role) if saved else None
    if own and before == pretraining.name_of(vars(config), role):
        return own
    with seeded(config.seed):
        found = pretraining.fetch(config, role, examples)
    if own and checksum(own.frozen()) != checksum(found.frozen()):
        raise InputError(
            f"{path} has other pretrained weights. Name none, and it resumes with its own."
        )
    return own or found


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

    if (last := entry.ability(Calibration)) and config.max_minutes:
        left = 1 - last.time(run._system, labeled, held_out)
        config = replace(config, max_minutes=left * config.max_minutes)
    with seeded(config.seed, config.device), run._caching():
        trainer = Trainer(
            run._programs,
            entry.plan(run._system, labeled, others),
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
            if last and not run.interrupted:
                try:
                    run._summary |= last.calibrate(run._system, labeled, others, held_out)
                except KeyboardInterrupt:
                    run.interrupted = True
            if (own := entry.ability(Summary)) and not run.interrupted:
                run._summary |= own.summarize(run._system, labeled, held_out)
            run._summary["graph"] = model_graph(run.model, task.collate([min(labeled, key=len)]))
    run._documents = labeled if entry.ability(Topics) else ()
    keeper.finish(run, digest)


def _resumed_config(entry: AnyEntry, options: Json, path: Path, manifest: Json) -> TrainingOptions:
    if manifest["model"] != entry.name:
        raise InputError(f"That run is of {manifest['model']}. Resume it under that name.")
    before = saved_config(path, manifest)[1]
    if parallel.size() > 1:  # The one GPU that it had is not every process's.
        before = replace(before, device=before.device.partition(":")[0])
    config, free = replace(before, **options), changeable(entry.config, Change.ON_RESUME)
    if pretraining.kind_of(config) != pretraining.kind_of(before):
        raise InputError("That run has another kind of pretrained features, or none. Name none.")
    for name in options.keys() - free:
        if getattr(config, name) != (value := getattr(before, name)):
            raise InputError(f"That run has {name} = {value!r}. Leave it so to resume.")
    return within_limits(config, options.keys() & free)


@contextmanager
def _within_memory(config: TrainingOptions) -> Iterator[None]:
    """Refuses a model as soon as its parameters outgrow the limit, before they are filled in."""
    sizes, device = dict[int, int](), torch.device(config.device)
    axes = [name for name, hint in hints(type(config)).items() if hint in (Size, SizeOrZero)]
    largest = sorted(axes, key=lambda name: getattr(config, name), reverse=True)[:2]
    advice = f"lower its sizes, such as {' and '.join(map(as_flag, largest)) or 'its widths'}"

    def count(_module: nn.Module, _name: str, parameter: nn.Parameter | None) -> None:
        sizes[id(parameter)] = 0 if parameter is None else parameter.nbytes
        require(_COPIES * sum(sizes.values()), "Training this model", device, advice)

    with nn.modules.module.register_module_parameter_registration_hook(count):
        yield
