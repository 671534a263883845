"""A run's methods for annotators and rules, and their part in training."""

import copy
import logging
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import Any

import pandas as pd

from ..catalogue import Consensus, entries
from ..catalogue.entry import AnyEntry
from ..data import InputError, Table
from ..data.formats.reading import table_parts
from ..data.options import checked_path, flag
from ..data.rules import COLUMNS, Rule, read_rules
from ..inference import TrainingOptions
from ..tasks import Example
from ..tasks.pictures import excerpt
from ..tasks.reports import Distinct
from .built import Built
from .destinations import destination
from .folder import Json
from .host import isolated
from .sources import File, Source, input_paths

Rules = pd.DataFrame | File
_log = logging.getLogger(__name__)


def open_rules(entry: AnyEntry, rules: Rules) -> list[Rule]:
    if not entry.ability(Consensus):
        able = ", ".join(name for name, other in entries().items() if other.ability(Consensus))
        raise InputError(f"{entry.name} takes no rules. Train one of: {able}.")
    if isinstance(rules, pd.DataFrame):
        return read_rules(Table(rules, "the DataFrame of rules"))
    return read_rules(next(table_parts(checked_path("rules", rules), None, COLUMNS)))


def settle(
    entry: AnyEntry, config: TrainingOptions, examples: Sequence[Example], rules: list[Rule]
) -> tuple[list[Example], Json]:
    """The examples with the consensus as their labels, and what the schema keeps of the sources."""
    task: Any = entry.task
    if rules:
        rules = task.respelled(config, rules, examples)
        examples = task.with_rules(config, examples, rules)
    own, ability = task.provisional(config, examples, rules), entry.ability(Consensus)
    assert ability is not None
    found = ability.settle(own, own.encode(examples), None)
    settled = [
        e if e.label is not None or not e.reports else own.settled(e, row)
        for e, row in zip(examples, found.rows, strict=True)
    ]
    sources = found.sources | {"table": found.table, "examples": len(examples)}
    return settled, {"rules": [list(rule) for rule in rules], "sources": sources}


class ConsensusMethods(Built):
    @isolated()
    def consensus(
        self,
        data: Source,
        output: File | None = None,
        *,
        confidence: bool = False,
        split: str = "train",
        **options: object,
    ) -> pd.DataFrame:
        """As ``predict``, but a row for each distinct text, given its annotations too.

        The column ``annotators`` counts those who answered, and ``doubt`` is the number of its
        labels or tags that are expected to be wrong. Give it the whole training table, on which it
        fits the error rates again. The trained model judges a table of under half that size.
        """
        run, inputs = self._using(options), input_paths(data)
        path = None if output is None else destination(output, inputs)
        table = run._table(data, split)
        distinct, rows = run._agreed(table)
        task: Any = run._task
        table = task.once_each(table, distinct.rows)
        frame = task.beside(table, pd.DataFrame(rows))
        if path is not None:
            with run._writing(path, inputs) as out:
                task.write(table, frame, out, flag("confidence", confidence))
        return frame

    def _agreed(self, table: Table) -> tuple[Distinct, list[Json]]:
        ability, config, notes = self._able(Consensus), self.config, Counter[str]()
        task: Any = self._task
        distinct = task.by_text(config, table, notes)
        texts = [task.as_whole(e, notes) for e in distinct.examples]
        for note, count in notes.items():
            _log.warning("%s: %d %s.", table.name, count, note)
        pieces = [e.pieces() for e in texts]
        examples = [piece for own in pieces for piece in own]
        trained = task.schema.get("sources", {}).get("examples", task.schema.get("labelled", 0))
        is_whole = trained and 2 * len(examples) >= trained
        with self._caching(), self._evaluating():
            if is_whole and (task.rules or any(e.reports for e in examples)):
                examples = task.with_rules(config, examples, task.rules)
                own = task.provisional(config, examples, task.rules)
                found = ability.settle(own, own.encode(examples), None)
            else:
                own = task
                task.warn_of_new_labels(examples)
                found = ability.settle(task, task.encode(examples), self._system)
        remaining, rows = iter(found.rows), []
        for example, parts in zip(texts, pieces, strict=True):
            answers = list(islice(remaining, len(parts)))
            doubt = round(sum(x["doubt"] for x in answers), 6)
            row = {k: x for k, x in own.joined(example, answers).items() if k != "trust"}
            rows.append(row | {"doubt": doubt, "annotators": len(example.reports)})
        return distinct._replace(examples=texts), rows

    def annotators(self) -> pd.DataFrame:
        """How much each annotator and source of rules marked in training, and how well.

        ``precision``, ``recall`` and their F1, ``reliability``, are estimates against the unknown
        truth. ``agreement`` is the F1 against the other sources, and ``to_check`` has the rows
        where the source is most likely to be wrong.
        """
        self._able(Consensus)
        if "sources" not in self._task.schema:
            raise InputError(
                "This run had no sources to compare. Train on a table whose column annotator names "
                "two or more, or with rules."
            )
        frame = pd.DataFrame(self._task.schema["sources"]["table"]).astype({"agreement": float})
        return frame.set_index("source").rename_axis("annotator")

    def _about_sources(self, data: Source | None, split: str, count: int) -> Json:
        """For a report: the sources and, of the data, the annotated texts in most doubt."""
        if "sources" not in self._task.schema:
            return {}
        task: Any = self._task
        found = {"annotators": copy.deepcopy(task.schema["sources"]["table"])}
        if data is None or not task.has_annotators(table := self._table(data, split), True):
            return found
        distinct, rows = self._agreed(table)
        doubtful = [x for x in zip(rows, *distinct[:2], strict=True) if x[1].reports]
        found["to_check"] = [
            {"row": table.place(own[0]), "text": excerpt(task.shown(e)), "doubt": row["doubt"]}
            | {"answers": [[x.source.name, excerpt(task.spoken(e, x))] for x in e.reports]}
            for row, e, own in sorted(doubtful, key=lambda x: -x[0]["doubt"])[:count]
        ]
        return found
