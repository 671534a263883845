"""A trained model, with everything needed to use it."""

import copy
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
import safetensors.torch
import torch
from torch import nn

from .. import __version__
from ..catalogue import Entry, System, find_entry
from ..data import InputError, Table
from ..data.errors import suggestion
from ..inference.checkpoint import Tensors, assign, to_bytes, weights_of
from ..inference.schedule import batch_sizes
from ..tasks import Example, Task
from ..tasks.conversation import Conversation
from . import folder
from .sources import Source, files_of, open_table

_PER_CALL = ("beam_size", "decoding", "word_bonus", "request_bonus", "untuned")


class Run:
    """What ``train`` and ``load`` return.

    Methods that take ``data`` take a DataFrame, a path, or a corpus name and its ``split``.
    Their ``options`` replace, for one call, those of the run's options that name a column
    (``text_column``) or steer decoding (``beam_size``, ``untuned``).

    :ivar model: the Pyro model, a module that takes a ``batch``.
    :ivar guide: the Pyro guide, likewise.
    :ivar config: the options, a frozen dataclass.
    :ivar interrupted: whether Ctrl-C ended its training.
    """

    def __init__(self, entry: Entry, config: Any, task: Task) -> None:
        self.name, self.config, self.interrupted = entry.name, config, False
        with seeded(config.seed):
            self.model, self.guide = entry.build(config, task)
        self._entry, self._task = entry, task
        self._system = System(config, task, self.model, self.guide)
        self._programs = nn.ModuleDict({"model": self.model, "guide": self.guide})
        self._programs.to(usable_device(config.device)).eval()
        self._history: list[dict[str, Any]] = []

    def __repr__(self) -> str:
        return f"<Run of {self.name}>"

    @property
    def history(self) -> pd.DataFrame:
        """A row for each epoch: its phase, mean loss and development figures."""
        return pd.DataFrame(self._history)

    def batch(self, data: Source, *, labels: bool = True, split: str = "train") -> Any:
        """All of ``data`` as one batch for ``model`` and ``guide``.

        Its labels are observed if ``labels`` is true and every row has one.
        """
        return self._task.collate(self._examples(self._table(data, split), labels))

    def predict(
        self,
        data: Source,
        output: str | PathLike[str] | None = None,
        *,
        confidence: bool = False,
        split: str = "test",
        **options: Any,
    ) -> pd.DataFrame:
        """The rows of ``data``, in order, with ``prediction`` and ``confidence`` added.

        :param output: a file to write too. CoNLL input is written back with its tags filled in.
        :param confidence: whether a CoNLL ``output`` also gets the confidences.
        """
        run = self._using(options)
        table = run._table(data, split)
        if output is not None and Path(output).resolve() in files_of(data):
            raise InputError(f"{output} is the input. Give --output another name.")
        rows = run._predictions(run._examples(table, False))
        answers = pd.DataFrame(rows, index=table.frame.index)
        if table.find("tokens") is not None:
            answers = answers.drop(columns="tokens", errors="ignore")
        if taken := [column for column in answers if column in table.frame]:
            raise InputError(f"{table.name} already has the columns {taken}. Rename or drop them.")
        predicted = pd.concat([table.frame, answers], axis=1)
        if output is not None:
            self._task.write(table, predicted, Path(output), confidence)
        return predicted

    def evaluate(
        self,
        data: Source,
        *,
        split: str = "test",
        accept_terms: bool = False,
        **options: Any,
    ) -> dict[str, float]:
        """The task's figures on the labelled rows of ``data``. Shares run from 0 to 1."""
        run = self._using(options)
        table = run._table(data, split, accept_terms)
        examples = [example for example in run._examples(table, True) if example.label is not None]
        if not examples:
            raise InputError(f"{table.name} has no labelled row. Use predict for unlabelled text.")
        totals: dict[str, float] = defaultdict(float)
        if diagnose := self._entry.diagnose:
            with self._evaluating(), seeded(self.config.seed):
                for _, _, batch in self._batches(examples):
                    for name, values in diagnose(self._system, batch).items():
                        totals[name] += values.sum().item() / len(examples)
        return {**run._measure(examples), **totals, "examples": len(examples)}

    def sample(self, n: int = 5, *, label: Any = None, seed: int | None = None) -> pd.DataFrame:
        """Draw ``n`` texts from a generative model, of the class ``label`` if one is given."""
        if self._entry.sample is None:
            if self._entry.chat is not None:
                raise InputError(f"{self.name} only replies to a user. Use chat or predict.")
            raise InputError(f"{self.name} does not generate text. Use predict.")
        if n < 1:
            raise InputError(f"n (-n) is {n}; ask for 1 or more texts.")
        with self._evaluating(), seeded(int(torch.randint(2**62, ())) if seed is None else seed):
            return pd.DataFrame(self._entry.sample(self._system, n, label))

    def chat(self, **options: Any) -> Conversation:
        """A new conversation with a dialogue model."""
        if (chat := self._entry.chat) is None:
            raise InputError(f"{self.name} is not a dialogue model. Use predict.")
        system = self._using(options)._system

        def respond(*arguments: Any) -> Any:
            with self._evaluating():
                return chat(system, *arguments)

        return Conversation(respond)

    def top_words(self, n: int = 10) -> dict[Any, list[str]]:
        """Each class's most telling words; empty if the model keeps none."""
        with self._evaluating():
            return self._entry.top_words(self._system, n) if self._entry.top_words else {}

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write a folder that ``load`` opens. Only ``train(out=...)`` writes one that resumes."""
        folder.claim(Path(path), overwrite)
        folder.create(Path(path), self._files(weights_of(self._programs)))

    def _files(self, weights: Tensors, **notes: Any) -> dict[str, bytes]:
        manifest = {"format": folder.FORMAT, "version": __version__, "model": self.name, **notes}
        return {
            folder.WEIGHTS: to_bytes(weights),
            folder.HISTORY: folder.to_json(self._history),
            folder.SCHEMA: folder.to_json(self._task.schema, indent=None),
            folder.MANIFEST: folder.to_json({**manifest, "config": asdict(self.config)}),
        }

    def _table(self, data: Source, split: str, accept_terms: bool = False) -> Table:
        table = open_table(self._entry.task, self.config, data, split, accept_terms)
        if table.frame.empty:
            raise InputError(f"{table.name} has no rows. Give at least one.")
        return table

    def _using(self, options: dict[str, Any]) -> "Run":
        """The same weights under other options."""
        given = {name: value for name, value in options.items() if value is not None}
        known = [n for n in asdict(self.config) if n in _PER_CALL or n.endswith("_column")]
        for name in given.keys() - known:
            hint = suggestion(name, known) if known else "Leave it out."
            raise InputError(f"A trained {self.name} takes no option {name!r}. {hint}")
        other = copy.copy(self)
        other.config = replace(self.config, **given)
        other._system = self._system._replace(config=other.config)
        return other

    def _examples(self, table: Table, labels: bool) -> list[Example]:
        return self._task.encode(self._task.parse(self.config, table, labels))

    def _batches(self, examples: Sequence[Example]) -> Iterator[tuple[list[int], Any, Any]]:
        """Row numbers, examples and their batch, which never holds the labels."""
        order = sorted(range(len(examples)), key=lambda i: len(examples[i]))
        remaining = iter(order)
        for size in batch_sizes([len(examples[i]) for i in order], self.config.batch_size):
            numbers = list(islice(remaining, size))
            part = [replace(examples[i], label=None) for i in numbers]
            yield numbers, part, self._task.collate(part)

    def _predictions(self, examples: Sequence[Example]) -> list[dict[str, Any]]:
        rows: dict[int, dict[str, Any]] = {}
        with self._evaluating():
            for numbers, part, batch in self._batches(examples):
                decoded = self._task.decode(self._entry.predict(self._system, batch), part)
                rows.update(zip(numbers, decoded, strict=True))
        return [rows[i] for i in range(len(examples))]

    def _measure(self, examples: Sequence[Example]) -> dict[str, float]:
        return self._task.measure(examples, self._predictions(examples))

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        modes = [(module, module.training) for module in self._programs.modules()]
        self._programs.eval()
        try:
            with torch.no_grad():
                yield
        finally:
            for module, training in modes:
                module.training = training


def load(path: str | PathLike[str], *, device: str = "cpu") -> Run:
    """Open a run folder. Nothing in it is executed."""
    path = Path(path)
    manifest = folder.read_manifest(path)
    usable_device(device)
    with folder.reading(path / folder.MANIFEST):
        entry = find_entry(manifest["model"])
        config = entry.config(**{**manifest["config"], "device": device})
    with folder.reading(path / folder.SCHEMA) as content:
        run = Run(entry, config, entry.task(config, json.loads(content)))
    with folder.reading(path / folder.WEIGHTS) as content:
        assign(weights_of(run._programs), safetensors.torch.load(content))
    with folder.reading(path / folder.HISTORY) as content:
        run._history = json.loads(content)
    return run


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch, and afterwards give the caller's CPU generator back as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield


def usable_device(name: str) -> torch.device:
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError):
        raise InputError(f"torch cannot use the device {name!r} here. Try --device cpu.") from None
