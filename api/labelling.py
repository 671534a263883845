"""A run's methods for the labelling loop: what to label next, and which labels look wrong."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from ..catalogue import LabelIssues
from ..data import InputError, Table
from ..data.options import Count, checked
from ..data.tokenizer import gist, is_word
from ..tasks import Example
from ..tasks.pictures import excerpt
from . import picking
from .built import Built, with_rows
from .destinations import destination
from .folder import Json
from .host import isolated
from .sources import File, Source, input_paths, open_parts

_SEARCHED = 20_000  # rows of a file, for a report
_log = logging.getLogger(__name__)


class LabellingMethods(Built):
    @isolated()
    def to_label(
        self,
        data: Source,
        n: int = 50,
        output: File | None = None,
        *,
        split: str = "train",
        **options: object,
    ) -> pd.DataFrame:
        """The ``n`` unlabelled rows most worth labelling, with their own index.

        They have the columns of ``data``, and an empty one for the label if it has none. A text
        comes once, and not at all if a copy of it has a label.

        :param output: a file to write too. With ``export``, a tagger's has its entities marked.
        """
        run, n, inputs = self._using(options), checked("n", n, Count), input_paths(data)
        path = None if output is None else destination(output, inputs)
        table = run._table(data, split)
        examples = run._examples(table, False)
        doubts = run._doubts(table, examples, labelled=False)
        rows = [
            doubts[place]["number"]
            for place in picking.pick(doubts, n, self._labelled, self.config.seed)
        ]
        if len(rows) < n:
            _log.warning("%s has only %d different unlabelled texts.", table.name, len(rows))
        picked = table.take(rows)
        frame = run._task.to_fill_in(picked)
        if path is not None:
            answers = pd.DataFrame(run._predictions([examples[row] for row in rows]))
            with run._writing(path, inputs) as out:
                run._task.write_to_label(picked, frame, answers, out)
        return frame

    @property
    def _labelled(self) -> int:
        return self._task.schema.get("labelled", 0)

    def _doubts(self, table: Table, examples: Sequence[Example], labelled: bool) -> list[Json]:
        """One for each different text that has a word and no label, or that has one."""
        first, done = dict[str, int](), set[str]()
        has_labels = self._task.have_labels(self.config, table)
        for row, (example, has_label) in enumerate(zip(examples, has_labels, strict=False)):
            if any(map(is_word, example.tokens)):
                first.setdefault(text := gist(example.tokens), row)
                done.update([text] * has_label)
        rows = [row for text, row in first.items() if (text in done) == labelled]
        found, doubts = self._by_piece([examples[row] for row in rows], self._task.doubts), []
        for row, parts in zip(rows, found, strict=True):
            worth = sum(part["worth"] for part in parts) / len(parts)
            doubts.append(parts[0] | {"worth": worth, "number": row})
        return doubts

    def _worth_a_look(self, data: Source, split: str, count: int) -> Json:
        """For a report, the rows to label and the most novel. Labelled ones count if all are."""
        with self._reading.applied():
            table = with_rows(
                next(open_parts(self._entry.task, self.config, data, split, _SEARCHED))
            )
        examples = self._examples(replace(table, frame=table.frame[:_SEARCHED]), False)
        unlabelled = self._doubts(table, examples, labelled=False)
        doubts = unlabelled or self._doubts(table, examples, labelled=True)

        def shown(doubt: Json, *keys: str) -> Json:
            text = excerpt(self._task.shown(examples[row := doubt["number"]]))
            own = {"row": table.place(row), "labelled": not unlabelled, "text": text}
            return own | {key: doubt[key] for key in keys}

        picks = [doubts[place] for place in picking.most_doubtful(doubts, count, self._labelled)]
        novel = sorted(
            (x for x in doubts if x.get("novelty", 0) > 0.95), key=lambda x: -x["novelty"]
        )
        return {
            "to_label": [shown(x, "classes", "chances") for x in picks],
            "unfamiliar": [shown(x, "novelty") for x in novel[:count]],
        }

    @isolated()
    def label_issues(
        self, data: Source, n: int | None = None, *, split: str = "train", **options: object
    ) -> pd.DataFrame:
        """The labelled rows that are likely to be wrong, the likeliest first, with their own index.

        Give it the whole training table, on which it cross-validates. The added columns are
        ``prediction``, ``chance_wrong`` and ``issue``. Every text with two labels is listed.

        :param n: list this many, however likely, beside those with two labels.
        """
        ability, run = self._able(LabelIssues), self._using(options)
        n = None if n is None else checked("n", n, Count)
        table = run._table(data, split)
        table.refuse_taken(["prediction", "chance_wrong", "issue"])
        examples = run._examples(table, True)
        if not (rows := [i for i, e in enumerate(examples) if e.label is not None and e.tokens]):
            raise InputError(f"{table.name} has no labelled row. Label some rows.")
        labeled = [examples[row] for row in rows]
        others = [e for e in examples if e.label is None and e.tokens]
        with self._caching(), self._evaluating():
            guesses, chances = ability.judge(run._system, labeled, others)
        texts, labels = [gist(e.tokens) for e in labeled], defaultdict(set)
        for text, example in zip(texts, labeled, strict=True):
            own = example.label
            labels[text].add(frozenset(own) if isinstance(own, tuple) else own)
        torn = [len(labels[text]) > 1 for text in texts]
        order = chances.argsort(descending=True, stable=True).tolist()
        wanted = set(order[: picking.worth_checking(chances) if n is None else n])
        listed = [i for i in order if i in wanted or torn[i]]
        issues = "the model disagrees", "the same text has another label"
        found = {
            "prediction": pd.Series([guesses[i] for i in listed], dtype=object),
            "chance_wrong": [round(chances[i].item(), 6) for i in listed],
            "issue": [issues[torn[i]] for i in listed],
        }
        return table.take([rows[i] for i in listed]).beside(pd.DataFrame(found))
