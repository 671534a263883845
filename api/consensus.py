"""A run's methods for annotators and rules, and their part in training."""

import copy
import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from hashlib import blake2b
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
_BUCKETS = 64
_log = logging.getLogger(__name__)


def open_rules(entry: AnyEntry, rules: Rules) -> list[Rule]:
    if not entry.ability(Consensus):
        able = ", ".join(name for name, other in entries().items() if other.ability(Consensus))
        raise InputError(f"{entry.name} takes no rules. Train one of: {able}.")
    if isinstance(rules, pd.DataFrame):
        return read_rules(Table(rules, "the DataFrame of rules"))
    return read_rules(next(table_parts(checked_path("rules", rules), None, COLUMNS)))


def settle(
    entry: AnyEntry,
    config: TrainingOptions,
    examples: Sequence[Example],
    rules: list[Rule],
) -> tuple[list[Example], Json]:
    """The examples with the consensus as their labels, and what the schema keeps of the sources."""
    task: Any = entry.task
    annotated = _sketch(examples)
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
    sources = found.sources | {"table": found.table, "sketch": annotated}
    return settled + own.unmatched(settled), {"rules": [*map(list, rules)], "sources": sources}


def _sketch(examples: Sequence[Example]) -> list[int]:
    """A MinHash of the annotated texts. It tells much the same table again, but no single text."""
    least = [2**64] * _BUCKETS
    for example in (e for e in examples if e.reports):
        text = "".join(example.tokens).encode(errors="replace")
        value, bucket = divmod(int.from_bytes(blake2b(text, digest_size=8).digest()), _BUCKETS)
        least[bucket] = min(least[bucket], value)
    return [-1 if value == 2**64 else value % 16 for value in least]


def _is_alike(first: list[int], second: list[int]) -> bool:
    """Whether two sketches' tables share about half of their texts, or more."""
    same = [a == b for a, b in zip(first, second, strict=True) if max(a, b) >= 0]
    return 2 * sum(same) > len(same)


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
        labels or tags that are expected to be wrong. On the training table, or much the same, it
        fits the error rates again. The trained model judges any other.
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
        with self._caching(), self._evaluating():
            found = self._refitted(examples)
            rest = [row for row in range(len(examples)) if row not in found]
            task.warn_of_new_labels(others := task.encode(examples[row] for row in rest))
            if others:
                found |= zip(rest, ability.settle(task, others, self._system).rows, strict=True)
        remaining, rows = map(found.__getitem__, range(len(examples))), []
        for example, parts in zip(texts, pieces, strict=True):
            answers = list(islice(remaining, len(parts)))
            doubt = round(sum(x["doubt"] for x in answers), 6)
            row = {k: x for k, x in task.joined(example, answers).items() if k != "trust"}
            rows.append(row | {"doubt": doubt, "annotators": len(example.reports)})
        return distinct._replace(examples=texts), rows

    def _refitted(self, examples: list[Example]) -> dict[int, Json]:
        """The annotated examples' rows, if the model has trained on them and would repeat them."""
        task: Any = self._task
        if "sources" in task.schema and _is_alike(
            task.schema["sources"]["sketch"], _sketch(examples)
        ):
            heard = task.with_rules(self.config, examples, task.rules)
            with suppress(InputError):  # A part of the table may have one class alone.
                own = task.provisional(self.config, heard, task.rules)
                rows = self._able(Consensus).settle(own, own.encode(heard), None).rows
                return {number: rows[number] for number, e in enumerate(examples) if e.reports}
        return {}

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
        if data is None or not task.has_annotators(
            self.config, table := self._table(data, split), True
        ):
            return found
        distinct, rows = self._agreed(table)
        doubtful = [x for x in zip(rows, *distinct[:2], strict=True) if x[1].reports]
        found["to_check"] = [
            {"row": table.place(own[0]), "text": excerpt(task.shown(e)), "doubt": row["doubt"]}
            | {"answers": [[x.source.name, excerpt(task.spoken(e, x))] for x in e.reports]}
            for row, e, own in sorted(doubtful, key=lambda x: -x[0]["doubt"])[:count]
        ]
        return found
