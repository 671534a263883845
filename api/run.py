"""A trained model, with everything needed to use it."""

import copy
import logging
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict
from itertools import compress
from os import PathLike
from pathlib import Path
from typing import Self

import pandas as pd

from ..catalogue import (
    AttentionMaps,
    Diagnostics,
    Dialogue,
    Sampling,
    Topics,
    TopWords,
)
from ..catalogue.entry import AnyEntry
from ..data import InputError, Table
from ..data.groups import Period
from ..data.options import Count, Natural, Size, checked, checked_path, flag
from ..inference import TrainingOptions, parallel
from ..inference.checkpoint import Tensors, assign, from_bytes, to_bytes, weights_of
from ..inference.traces import Batch
from ..tasks import Conversation, Example, Reply, Task, pretraining
from ..tasks.cuts import truncations, warn_of_cuts
from . import folder
from .built import with_rows
from .classes import ClassMethods, described
from .consensus import ConsensusMethods
from .destinations import destination
from .folder import Json
from .host import isolated, usable_device
from .labelling import LabellingMethods
from .latents import fresh_seed
from .report import Report
from .saved import saved_config, saved_source, suspect
from .sources import File, Source, all_input_paths, input_paths, open_parts, several_sources
from .specimens import illustrate
from .topic_methods import TopicMethods

_ROWS_AT_ONCE = 2000
_log = logging.getLogger(__name__)


class Run(ClassMethods, ConsensusMethods, LabellingMethods, TopicMethods):
    """What ``train`` and ``load`` return.

    Methods that take ``data`` take a DataFrame, a list or Series of texts, a path, or a corpus name
    and its ``split``. Their ``options`` replace, for one call, those of the run's options that are
    marked ``PerCall``, such as the names of columns and what steers decoding. They also take a
    file's ``encoding`` and ``quoting``. Threads may share a run, and take turns. A pickle holds
    what a saved run holds.

    :ivar model: the Pyro model, a module that takes a ``batch``.
    :ivar guide: the Pyro guide, likewise.
    :ivar config: the options, a frozen dataclass.
    :ivar interrupted: whether Ctrl-C ended its training.
    """

    def __init__(self, entry: AnyEntry, config: TrainingOptions, task: Task) -> None:
        super().__init__(entry, config, task)
        self.interrupted = False
        self._history: list[Json] = []

    def __repr__(self) -> str:
        return f"<Run of {self.name}>"

    @isolated()
    def __reduce__(self) -> tuple[object, ...]:
        return _unpickled, (self._whole(),), {"interrupted": self.interrupted}

    @isolated()
    def __deepcopy__(self, memo: dict[int, object]) -> "Run":
        schema = self._task.schema | {"rare": self._task.rare}
        files = copy.deepcopy(
            self._whole() | {folder.SCHEMA: schema, folder.SUMMARY: self._summary}
        )
        other = _opened(files, Path("the copy"), "", self._entry)
        other.interrupted, other._documents = self.interrupted, self._documents
        return other

    @property
    def history(self) -> pd.DataFrame:
        """A row for each epoch: its phase, mean loss and development figures."""
        return pd.DataFrame(self._history)

    @isolated()
    def batch(
        self, data: Source, *, labels: bool = True, split: str = "train", **options: object
    ) -> Batch:
        """All of ``data`` as one batch for ``model`` and ``guide``.

        Raw text comes in sentences, as in training. Its labels are observed if ``labels`` is
        true and every row has one.
        """
        run, labels = self._using(options), flag("labels", labels)
        read = run._task.to_learn_with if labels else run._task.to_learn
        examples = read(run.config, run._table(data, split), False, Counter())
        return run._task.collate(run._task.encode(examples))

    @isolated()
    def predict(
        self,
        data: Source,
        output: str | PathLike[str] | None = None,
        *,
        confidence: bool = False,
        split: str = "test",
        **options: object,
    ) -> pd.DataFrame:
        """The rows of ``data``, in order, with ``prediction`` and ``confidence`` added.

        :param output: a file to write too. CoNLL input is written back with its tags filled in.
        :param confidence: whether a CoNLL ``output`` also gets the confidences.
        """
        run, inputs = self._for_prediction(data, options), input_paths(data)
        path = None if output is None else destination(output, inputs)
        table = run._table(data, split)
        predicted = run._answered(table, cuts := Counter[str]())
        warn_of_cuts(cuts, len(predicted))
        if path is not None:
            with run._writing(path, inputs) as out:
                run._task.write(table, predicted, out, flag("confidence", confidence))
        return table.aligned(predicted)

    @isolated()
    def predict_file(
        self, data: Source, output: File, *, confidence: bool = False, **options: object
    ) -> int:
        """As ``predict``, a part at a time, so that memory does not grow with the file.

        Returns the number of rows. ``output`` appears only once it is whole.
        """
        run, inputs, count = self._for_prediction(data, options), input_paths(data), 0
        confidence, cuts = flag("confidence", confidence), Counter[str]()
        with run._writing(destination(output, inputs), inputs) as out:
            for table in open_parts(self._entry.task, run.config, data, "test", _ROWS_AT_ONCE):
                run._task.write(table, run._answered(with_rows(table), cuts), out, confidence)
                count += len(table.frame)
        warn_of_cuts(cuts, count)
        return count

    def _for_prediction(self, data: Source, options: dict[str, object]) -> Self:
        if several_sources(self._entry.task, data):
            raise InputError("predict answers one file or DataFrame at a time. Call it for each.")
        return self._using(options)

    def _answered(self, table: Table, cuts: Counter[str]) -> pd.DataFrame:
        """:param cuts: counts the rows that a limit has cut."""
        answers = self._predictions(examples := self._examples(table, False))
        cuts.update(self._unread(examples) + truncations(answers))
        return self._task.beside(table, pd.DataFrame(answers))

    def _unread(self, examples: Sequence[Example]) -> Counter[str]:
        return Counter(filter(None, map(self._task.unread, examples)))

    @isolated()
    def evaluate(
        self,
        data: Source,
        *,
        split: str = "test",
        accept_terms: bool = False,
        **options: object,
    ) -> dict[str, float]:
        """The task's figures, on the labelled rows if it has labels. Shares run from 0 to 1."""
        run = self._using(options)
        return run._figures(run._scorable(data, split, accept_terms))

    def _figures(self, examples: Sequence[Example]) -> dict[str, float]:
        warn_of_cuts(self._unread(examples), len(examples))
        with self._caching():
            diagnosed = self._diagnosed(examples)
            return {**self._measure(examples, True), **diagnosed, "examples": len(examples)}

    def _diagnosed(self, examples: Sequence[Example]) -> dict[str, float]:
        means: dict[str, float] = defaultdict(float)
        if own := self._entry.ability(Diagnostics):
            with self._evaluating():
                for _, _, batch in self._batches(examples):
                    for name, values in own.diagnose(self._system, batch).items():
                        means[name] += values.sum().item() / len(examples)
        return means

    @isolated()
    def sample(
        self, n: int = 5, *, label: Hashable = None, seed: int | None = None
    ) -> pd.DataFrame:
        """Draw ``n`` texts from a generative model, of the class ``label`` if one is given."""
        draw, n = self._able(Sampling).draw, checked("n", n, Size)
        with self._evaluating(fresh_seed(seed)):
            return pd.DataFrame(draw(self._system, n, label))

    @isolated()
    def chat(self, **options: object) -> Conversation:
        """A new conversation with a dialogue model."""
        chat, system = self._able(Dialogue).respond, self._using(options)._system

        @isolated()
        def respond(past: object, text: str, count: int) -> tuple[Reply, object]:
            with self._evaluating():
                return chat(system, past, text, count)

        return Conversation(respond)

    @isolated()
    def attention(
        self, data: Source, *, split: str = "test", **options: object
    ) -> list[dict[str, pd.DataFrame]]:
        """For each row, its attention weights by name, labelled with the words on both axes.

        A translator follows a row's target if the table has them, and otherwise its own.
        """
        own, run = self._able(AttentionMaps), self._using(options)
        table = run._table(data, split)
        examples = run._examples(table, own.follows(run.config, table))
        with self._evaluating():
            return [own.maps(run._system, example) for example in examples]

    @isolated()
    def top_words(self, n: int = 10) -> dict[Hashable, list[str]]:
        """Each class's or topic's most telling words; empty if the model keeps none."""
        own, n = self._entry.ability(TopWords), checked("n", n, Count)
        with self._evaluating():
            return own.rank(self._system, n) if own else {}

    @isolated()
    def inspect(
        self,
        data: Source | None = None,
        *,
        split: str = "test",
        rows: int = 20,
        by: str | None = None,
        period: Period | None = None,
        day_first: bool | None = None,
        **options: object,
    ) -> Json:
        """What the run is and what training found, as JSON data.

        A topic model's has "topics", each a list of words with the best first.

        A classifier's has "classes", each with its telling words and any cross-validated scores.

        :param data: adds its first ``rows`` with their predictions, as "examples"; as many that are
            most worth labelling, as "to_label", and most novel, as "unfamiliar"; and to each of the
            "topic_details" its top documents there. Without it, no one's text is shown.
        :param by: a column of ``data``. It adds the rows of ``prevalence``, which also explains
            ``period`` and ``day_first``.
        """
        run, rows = self._using(options), checked("rows", rows, Natural)
        found: Json = {
            "model": self.name,
            "config": asdict(self.config),
            "history": self._history,
        }
        found = copy.deepcopy(found | self._summary | {"examples": []})
        if data is not None:
            with run._reading.applied():
                table = next(open_parts(self._entry.task, run.config, data, split, max(rows, 1)))
            found["examples"] = illustrate(run, run._examples(with_rows(table), False)[:rows])
        if self._task.classifies_texts and (words := self.top_words()):
            found["classes"] = described(words, found.get("confusion", ()))
        if self._task.classifies_texts and self._task.has_classes and data is not None:
            found |= run._worth_a_look(data, split, rows)
        found |= run._about_sources(data, split, rows)
        if self._entry.ability(Topics):
            found |= run._about_topics(data, split, by, period, day_first)
        elif by is not None:
            self._able(Topics)
        return found

    def report(
        self,
        data: Source | None = None,
        *,
        split: str = "test",
        rows: int = 20,
        by: str | None = None,
        period: Period | None = None,
        day_first: bool | None = None,
        **options: object,
    ) -> Report:
        """Pictures of the run, to display in a notebook or to ``save`` as one HTML file.

        :param data: its first ``rows`` are shown with their predictions.
        :param by: a column of ``data``, by which the topics' ``prevalence`` is drawn.
        """
        found = self.inspect(
            data, split=split, rows=rows, by=by, period=period, day_first=day_first, **options
        )
        inputs = all_input_paths(self._entry.task, data)
        return Report(found, self._task.picture, self._entry.paper, inputs)

    @isolated()
    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write a folder that ``load`` opens. Only ``train(out=...)`` writes one that resumes."""
        if parallel.rank():
            return
        files = self._whole()
        with folder.Owner(checked_path("out", path)) as owner:
            owner.claim(files, flag("overwrite", overwrite))
            owner.write(files)
        self._disclose(owner.path)

    def _whole(self) -> folder.Files:
        return self._files(weights_of(self._programs)) | self._fixed_files()

    def _files(self, weights: Tensors, digest: str | None = None) -> folder.Files:
        return {folder.WEIGHTS: to_bytes(weights), folder.HISTORY: self._history} | self._findings(
            digest
        )

    def _findings(self, digest: str | None) -> folder.Files:
        summary = copy.deepcopy(self._summary)
        for topic in summary.get("topics", ()):
            shown = [not self._task.is_rare(word) for word in topic["words"]]
            topic |= {x: [*compress(topic[x], shown)] for x in ("words", "presence") if x in topic}
        return {folder.SUMMARY: summary, folder.MANIFEST: self._manifest(digest)}

    def _manifest(self, digest: str | None) -> Json:
        """:param digest: of the data that a checkpoint may resume with."""
        return {"model": self.name, "data": digest, "config": asdict(self.config)}

    def _fixed_files(self) -> folder.Files:
        """These never change, so training writes them once."""
        files: folder.Files = {folder.SCHEMA: self._task.stored()}
        for role, source in self._task.borrowed.items():
            contents = source.description, to_bytes(source.frozen())
            files.update(zip(folder.BORROWED[role], contents, strict=True))
        return files

    def _disclose(self, path: Path) -> None:
        if kept := self._task.disclosure():
            _log.warning("%s holds %s. Share it only as you would that data.", path, kept)


@isolated()
def load(path: str | PathLike[str], *, device: str = "cpu") -> Run:
    """Open a run folder. Nothing in it is executed."""
    path = checked_path("run", path)
    files = folder.read(path)
    usable_device(checked("device", device, str))
    return _opened(files, path, device)


@isolated()
def rename_saved_topics(path: str | PathLike[str], names: Mapping[int | str, str]) -> None:
    """Rename topics in a run folder. It keeps its checkpoint, unlike one that is saved anew."""
    with folder.Owner(path := checked_path("run", path)) as owner:
        files = owner.resume()
        run = _opened(files, path, "cpu")
        run.rename_topics(names)
        changed = files | run._whole() | run._findings(files[folder.MANIFEST]["data"])
        changed[folder.MANIFEST]["config"]["device"] = files[folder.MANIFEST]["config"]["device"]
        owner.write(changed)


@isolated()
def _unpickled(files: folder.Files) -> Run:
    return _opened(files, Path("the pickle"), "")


def _opened(files: folder.Files, path: Path, device: str, entry: AnyEntry | None = None) -> Run:
    entry, config = saved_config(path, files[folder.MANIFEST], device, entry)
    with folder.blaming(path / folder.SCHEMA, suspect(entry)):
        task = entry.task(config, files[folder.SCHEMA])
    task.borrowed = {x: saved_source(config, x, files, path) for x in pretraining.roles(config)}
    with folder.blaming(path / folder.SCHEMA, suspect(entry)):
        run = Run(entry, config, task)
    with folder.blaming(path / folder.WEIGHTS):
        weights = from_bytes(files[folder.WEIGHTS])
    with folder.blaming(path / folder.WEIGHTS, suspect(entry)):
        assign(weights_of(run._programs), weights)
    run._history, run._summary = files[folder.HISTORY], files[folder.SUMMARY]
    return run
