"""The options and the pretrained networks that a run's files describe."""

from dataclasses import fields
from pathlib import Path

from ..catalogue import find_entry
from ..catalogue.entry import AnyEntry
from ..catalogue.registry import is_catalogued
from ..data import InputError
from ..inference import TrainingOptions
from ..inference.checkpoint import assign, from_bytes
from ..inference.seeding import seeded
from ..networks.pretrained import Pretrained
from ..tasks import pretraining
from . import folder
from .folder import Json


def saved_source(config: TrainingOptions, role: str, files: folder.Files, path: Path) -> Pretrained:
    """A run's own copy of a pretrained network."""
    description, weights = folder.BORROWED[role]
    with folder.blaming(path / description), seeded(0):
        source = pretraining.rebuild(config, role, files[description])
    with folder.blaming(path / weights):
        assign(source.frozen(), from_bytes(files[weights]))
    return source


def saved_config(
    path: Path, manifest: Json, device: str = "", entry: AnyEntry | None = None
) -> tuple[AnyEntry, TrainingOptions]:
    """A run has every option, so that no later default can change it."""
    try:
        entry, options = entry or find_entry(manifest["model"]), manifest["config"]
    except InputError as error:
        raise InputError(f"{path} needs a model that is not here. {error}") from None
    with folder.blaming(path / folder.MANIFEST, suspect(entry)):
        for name in sorted({field.name for field in fields(entry.config)} ^ options.keys()):
            fault = "has the unknown" if name in options else "lacks the"
            raise ValueError(f"it {fault} option {name!r}")
        return entry, entry.config(**options | {"device": device or options["device"]})


def suspect(entry: AnyEntry) -> str:
    """A model from outside the catalogue may have been edited since its run was saved."""
    return "" if is_catalogued(entry) else f"{entry.name} as it is now written"
