"""A trained model, with everything needed to use it."""

import copy
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any, Self

import pandas as pd

from .. import __version__
from ..catalogue import Entry, find_entry
from ..data import InputError, Table
from ..data.writing import writing
from ..inference import parallel
from ..inference.checkpoint import Tensors, assign, from_bytes, to_bytes, weights_of
from ..tasks import Example, Task, pretraining
from ..tasks.conversation import Conversation
from . import folder
from .built import seeded, usable_device, with_rows
from .latents import LatentMethods, fresh_seed
from .report import Report
from .sources import File, Source, open_parts, spare_input
from .specimens import illustrate, model_graph

_ROWS_AT_ONCE = 2000


class Run(LatentMethods):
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
        super().__init__(entry, config, task)
        self.interrupted = False
        self._history: list[dict[str, Any]] = []
        self._specimens: Sequence[Example] = ()  # until they are in the summary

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
        run = self._for_prediction(data, output, options)
        table = run._table(data, split)
        predicted = run._answered(table)
        if output is not None:
            with writing(Path(output)) as out:
                self._task.write(table, predicted, out, confidence)
        return predicted

    def predict_file(
        self, data: Source, output: File, *, confidence: bool = False, **options: Any
    ) -> int:
        """As ``predict``, a part at a time, so that memory does not grow with the file.

        Returns the number of rows. ``output`` appears only once it is whole.
        """
        run, count = self._for_prediction(data, output, options), 0
        with writing(Path(output)) as out:
            for table in open_parts(self._entry.task, run.config, data, "test", _ROWS_AT_ONCE):
                self._task.write(table, run._answered(with_rows(table)), out, confidence)
                count += len(table.frame)
        return count

    def _for_prediction(self, data: Source, output: File | None, options: dict[str, Any]) -> Self:
        if self._task.takes_several and isinstance(data, list | tuple):
            raise InputError("predict answers one file or DataFrame at a time. Call it for each.")
        spare_input(data, output)
        return self._using(options)

    def _answered(self, table: Table) -> pd.DataFrame:
        answers = pd.DataFrame(self._predictions(self._examples(table, False)))
        if table.find("tokens") is not None:
            answers = answers.drop(columns="tokens", errors="ignore")
        return table.beside(answers)

    def evaluate(
        self,
        data: Source,
        *,
        split: str = "test",
        accept_terms: bool = False,
        **options: Any,
    ) -> dict[str, float]:
        """The task's figures, on the labelled rows if it has labels. Shares run from 0 to 1."""
        run = self._using(options)
        table = run._table(data, split, accept_terms)
        examples = self._task.scorable(run._examples(table, True))
        if not examples:
            raise InputError(f"{table.name} has no labelled row. Use predict for unlabelled text.")
        with self._caching():
            diagnosed = self._diagnosed(examples)
            return {**run._measure(examples, True), **diagnosed, "examples": len(examples)}

    def _diagnosed(self, examples: Sequence[Example]) -> dict[str, float]:
        means: dict[str, float] = defaultdict(float)
        if diagnose := self._entry.diagnose:
            with self._evaluating(self.config.seed):
                for _, _, batch in self._batches(examples):
                    for name, values in diagnose(self._system, batch).items():
                        means[name] += values.sum().item() / len(examples)
        return means

    def sample(self, n: int = 5, *, label: Any = None, seed: int | None = None) -> pd.DataFrame:
        """Draw ``n`` texts from a generative model, of the class ``label`` if one is given."""
        if self._entry.sample is None:
            if self._entry.chat is not None:
                raise InputError(f"{self.name} only replies to a user. Use chat or predict.")
            raise InputError(f"{self.name} does not generate text. Use predict.")
        if n < 1:
            raise InputError(f"n (-n) is {n}; ask for 1 or more texts.")
        with self._evaluating(fresh_seed(seed)):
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

    def attention(self, data: Source, *, split: str = "test") -> list[dict[str, pd.DataFrame]]:
        """For each row, its attention weights by name, labelled with the words on both axes.

        A translator follows a row's target if the table has them, and otherwise its own.
        """
        if (attend := self._entry.attention) is None:
            raise InputError(f"{self.name} has no attention to show. Use predict.")
        table = self._table(data, split)
        follows = self._task.name == "translation" and table.find(
            self.config.target_column, "target"
        )
        with self._evaluating():
            return [attend(self._system, e) for e in self._examples(table, bool(follows))]

    def top_words(self, n: int = 10) -> dict[Any, list[str]]:
        """Each class's or topic's most telling words; empty if the model keeps none."""
        with self._evaluating():
            return self._entry.top_words(self._system, n) if self._entry.top_words else {}

    def inspect(self) -> dict[str, Any]:
        """What the run is and what training found, as JSON data.

        A topic model's has "topics", each a list of words with the best first.
        """
        report = {"model": self.name, "config": asdict(self.config), "history": self._history}
        report |= {key: value for key, value in self._illustrated().items() if key != "topics"}
        if self._entry.topics is not None:
            report["topics"] = list(self.top_words().values())
            report["topic_details"] = self._summary.get("topics", [])
        return copy.deepcopy(report)

    def report(self, data: Source | None = None, *, split: str = "test", rows: int = 20) -> Report:
        """Pictures of the run, to display in a notebook or to ``save`` as one HTML file.

        :param data: its first ``rows`` are shown, in place of the few examples that the run keeps.
        """
        found = self.inspect()
        if data is not None:
            parts = open_parts(self._entry.task, self.config, data, split, max(rows, 1))
            examples = self._examples(with_rows(next(parts)), False)[:rows]
            found["examples"] = illustrate(self, examples)
        return Report(found, self._entry.task.name, self._entry.paper)

    def _illustrated(self) -> dict[str, Any]:
        if self._specimens:
            examples, self._specimens = self._specimens, ()
            with self._evaluating(self.config.seed):
                self._summary["graph"] = model_graph(self.model, self._task.collate(examples[:1]))
                self._summary["examples"] = illustrate(self, examples)
        return self._summary

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write a folder that ``load`` opens. Only ``train(out=...)`` writes one that resumes."""
        if parallel.rank():
            return
        folder.claim(Path(path), overwrite)
        self._illustrated()
        folder.create(Path(path), self._files(weights_of(self._programs)) | self._encoder_files())

    def _files(self, weights: Tensors, **notes: Any) -> dict[str, bytes]:
        manifest = {"format": folder.FORMAT, "version": __version__, "model": self.name, **notes}
        return {
            folder.WEIGHTS: to_bytes(weights),
            folder.HISTORY: folder.to_json(self._history),
            folder.SUMMARY: folder.to_json(self._summary),
            folder.SCHEMA: folder.to_json(self._task.schema, indent=None),
            folder.MANIFEST: folder.to_json({**manifest, "config": asdict(self.config)}),
        }

    def _encoder_files(self) -> dict[str, bytes]:
        """These never change, so training writes them once."""
        if (source := self._task.pretrained) is None:
            return {}
        return {
            folder.ENCODER: folder.to_json(source.description, indent=None),
            folder.ENCODER_WEIGHTS: to_bytes(source.frozen()),
        }


def load(path: str | PathLike[str], *, device: str = "cpu") -> Run:
    """Open a run folder. Nothing in it is executed."""
    path = Path(path)
    manifest = folder.read_manifest(path)
    usable_device(device)
    with folder.blaming(path / folder.MANIFEST):
        entry = find_entry(manifest["model"])
        config = entry.config(**{**manifest["config"], "device": device})
    with folder.reading(path / folder.SCHEMA) as content:
        task = entry.task(config, json.loads(content))
    if getattr(config, "encoder", None) or getattr(config, "word_vectors", None):
        with folder.reading(path / folder.ENCODER) as content, seeded(0):
            task.pretrained = pretraining.rebuild(config, json.loads(content))
        with folder.reading(path / folder.ENCODER_WEIGHTS) as content:
            assign(task.pretrained.frozen(), from_bytes(content))
    with folder.blaming(path / folder.SCHEMA):
        run = Run(entry, config, task)
    with folder.reading(path / folder.WEIGHTS) as content:
        assign(weights_of(run._programs), from_bytes(content))
    with folder.reading(path / folder.HISTORY) as content:
        run._history = json.loads(content)
    if (path / folder.SUMMARY).exists():
        with folder.reading(path / folder.SUMMARY) as content:
            run._summary = json.loads(content)
    return run
